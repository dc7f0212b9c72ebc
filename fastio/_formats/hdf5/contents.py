"""Which datasets of a file make its records."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastio._base.failures import some_of
from fastio._base.layouts import Name, missing_field
from fastio._base.limits import DEPTH, FIELDS
from fastio._formats.base import Options
from fastio._formats.columns import common_rows
from fastio._formats.hdf5.conventions import other_convention, sign_of_samples
from fastio._formats.hdf5.elsewhere import Reach, require_link
from fastio._formats.hdf5.library import h5py
from fastio.errors import FormatError

_MAX_ROWS = 2**48  # so that the shards' counts add up within int64


class Access(NamedTuple):
    """What the options say of how a file's datasets are reached and read."""

    reach: Reach
    decode: bool | None
    group: str  # which is taken for the root

    @classmethod
    def of(cls, file: Any, options: Options) -> Access:
        decode, group = options.extra.get("decode"), options.extra.get("group") or "/"
        if not isinstance(group, str):
            raise TypeError(f"group must be a str, not {group!r}")
        reach = Reach(None, bool(options.extra.get("external")))
        return cls(reach, None if decode is None else bool(decode), group).for_file(file)

    def for_file(self, file: Any) -> Access:
        name = file.filename  # A file object has its repr here, and a path is absolute.
        return self._replace(reach=Reach(name if name[:1] == "/" else None, self.reach.is_trusted))

    def root(self, file: Any) -> Any:
        if self.group == "/":
            return file
        found = self.open(file.id, self.group)
        if not isinstance(found, h5py().h5g.GroupID):
            raise FormatError(f"it has no group {self.group!r}; its root has {some_of(list(file))}")
        return h5py().Group(found)

    def open(self, group_id: Any, name: str) -> Any:
        """The object at this path from the group, or None if there is none."""
        library, path = h5py(), encoded(name)
        try:
            found = library.h5o.open(group_id, path)
        except KeyError:
            self._require_absent(group_id, name)
            return None
        require_link(group_id, found, self.reach, name)
        return found

    def _require_absent(self, group_id: Any, name: str) -> None:
        """libhdf5 has one error for damage, a missing name, and a link to a missing file."""
        path, links = encoded(name), group_id.links
        try:
            kind = links.get_info(path).type
        except (KeyError, RuntimeError, ValueError):
            return
        if kind == h5py().h5l.TYPE_EXTERNAL:
            self.reach.require_path(name)
            file, inner = (text.decode(errors="replace") for text in links.get_val(path))
            raise FormatError(
                f"its {name!r} is a link to {inner!r} in {file}, which is missing or can't be"
                " opened; put it back, or leave the link out with fields="
            )
        if kind == h5py().h5l.TYPE_HARD:
            h5py().h5o.open(group_id, path)  # It is damaged, and this says how.


def encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def links_in(group_id: Any) -> dict[str, bool]:
    """The names in a group, and whether each is a hard link, which stays in the file."""
    links: dict[str, bool] = {}
    hard = h5py().h5l.TYPE_HARD

    def note(name: bytes, info: Any) -> None:
        links[name.decode("utf-8", "surrogateescape")] = info.type == hard

    group_id.links.iterate(note, info=True)
    return links


def numbered_count(root: Any) -> int:
    """How many datasets the root holds, if they are named 0, 1, ... and it holds nothing else."""
    count = len(root)
    kind = h5py().Dataset
    with contextlib.suppress(RuntimeError):  # for a link to a missing file, which is named later
        names = map(str, range(count))
        if all(name in root and root.get(name, getclass=True) is kind for name in names):
            return count
    return 0


def with_rows(datasets: dict[str, Any]) -> dict[str, Any]:
    """Those that make a record, where no fields are named."""
    kept = {name: dataset for name, dataset in datasets.items() if dataset.shape} or datasets
    if len({dataset.shape[0] for dataset in kept.values() if dataset.shape}) > 1:
        return {name: data for name, data in kept.items() if not _is_bare_dimension(data)} or kept
    return kept


def _is_bare_dimension(dataset: Any) -> bool:
    """netCDF makes an empty dataset for a dimension that has no variable of its own."""
    name = dataset.attrs.get("NAME") if dataset.is_scale else None
    return isinstance(name, bytes) and name.startswith(b"This is a netCDF dimension but not")


def named_datasets(root: Any, fields: Sequence[Name], access: Access) -> dict[str, Any]:
    columns = {}
    for name in fields:
        found = access.open(root.id, name) if isinstance(name, str) and name else None
        if not isinstance(found, h5py().h5d.DatasetID):
            stored = stored_datasets(root)
            causes = [
                missing_field(name, stored)
                if len(stored) <= 100
                else f"there is no field {name!r}",
                other_convention(root, stored) or sign_of_samples(stored, access.group),
            ]
            raise FormatError("; ".join(map(str, filter(None, causes))))
        columns[str(name)] = h5py().Dataset(found, readonly=True)
    return columns


def row_count(columns: dict[str, Any]) -> int:
    count = common_rows(
        {name: dataset.shape for name, dataset in columns.items()}, "dataset", "'group' or 'file'"
    )
    if count > _MAX_ROWS:
        raise FormatError(f"its datasets claim {count:,} rows, and fastio reads {_MAX_ROWS:,}")
    return count


def all_datasets(root: Any, access: Access) -> dict[str, Any]:
    kind = h5py().Dataset
    return {name: kind(found, readonly=True) for name, found in datasets_below(root.id, access)}


def datasets_below(group_id: Any, access: Access) -> Iterator[tuple[str, Any]]:
    """Each dataset's id, under every path that leads to it, but for paths that loop."""
    library, links = h5py(), links_in(group_id)
    left, root = FIELDS.get() - len(links), None
    pending = [("", group_id, iter(links.items()))]  # the groups above the next link
    while pending:
        if left < 0:
            raise _too_many()
        prefix, group, rest = pending[-1]
        for name, is_hard in rest:
            found = library.h5o.open(group, encoded(name)) if is_hard else access.open(group, name)
            if isinstance(found, library.h5d.DatasetID):
                yield prefix + name, found
            elif isinstance(found, library.h5g.GroupID):
                root = library.h5g.open(group_id, b"/") if root is None else root
                if found == root or any(found == above for _, above, _ in pending):
                    continue
                if len(pending) > DEPTH.get():
                    raise FormatError(DEPTH.refusal("the nesting of its groups"))
                left -= len(links := links_in(found))
                pending.append((f"{prefix}{name}/", found, iter(links.items())))
                break
        else:
            pending.pop()


def stored_datasets(root: Any) -> dict[str, Any]:
    """Each dataset once, by a path of hard links. It opens no other file."""
    h5o = h5py().h5o
    paths: list[bytes] = []
    limit = FIELDS.get()

    def note(path: bytes, info: Any) -> bool | None:
        if info.type == h5o.TYPE_DATASET:
            paths.append(path)
        return len(paths) > limit or None

    if h5o.visit(root.id, note, info=True):
        raise _too_many()
    return {path.decode("utf-8", "surrogateescape"): root[path] for path in paths}


def _too_many() -> FormatError:
    return FormatError(
        FIELDS.refusal("the number of its datasets")
        + "; record='group' reads a sample from each child of the root, or of group="
    )
