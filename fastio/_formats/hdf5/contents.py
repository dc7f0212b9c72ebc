"""Which datasets of a file make its records."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from fastio._base.failures import some_of
from fastio._base.field_paths import missing_field
from fastio._base.layouts import Name
from fastio._base.limits import DEPTH, FIELDS
from fastio._formats.base import Fields, Options
from fastio._formats.columns import common_rows
from fastio._formats.hdf5.conventions import misreading
from fastio._formats.hdf5.elsewhere import Reach
from fastio._formats.hdf5.library import h5py
from fastio.errors import FormatError

_MAX_ROWS = 2**48  # so that the shards' counts add up within int64


class Access:
    """An h5py file, with what the options say of how its datasets are reached and read."""

    def __init__(self, file: Any, options: Options) -> None:
        decode, self.group = options.extra.get("decode"), options.extra.get("group") or "/"
        if not isinstance(self.group, str):
            raise TypeError(f"group must be a str, not {self.group!r}")
        self.decode = None if decode is None else bool(decode)
        name = file.filename  # A file object has its repr here, and a path is absolute.
        self.reach = Reach(name if name[:1] == "/" else None, bool(options.extra.get("external")))
        self.file = self.root = file
        if self.group != "/":
            found = self.open(file.id, self.group)
            if not isinstance(found, h5py().h5g.GroupID):
                names = some_of(list(file))
                raise FormatError(f"it has no group {self.group!r}; its root has {names}")
            self.root = h5py().Group(found)

    def open(self, group_id: Any, name: str) -> Any:
        """The object at this path from the group, or None if there is none."""
        try:
            found = h5py().h5o.open(group_id, encoded(name))
        except KeyError:
            self._require_absent(group_id, name)
            return None
        self.reach.require_link(group_id, found, name)
        return found

    def datasets(self, group_id: Any, fields: Sequence[Name]) -> dict[Any, Any]:
        """The id of the dataset that each of `fields` is, or is a member of. None for no such."""
        found = {}
        for name in fields:
            top, one = name, None
            while isinstance(top, str) and top and (one := self.open(group_id, top)) is None:
                top = top.rpartition(".")[0]
            is_dataset = isinstance(one, h5py().h5d.DatasetID)
            found[top if is_dataset else name] = one if is_dataset else None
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


def chosen_datasets(access: Access, fields: Fields) -> dict[str, Any]:
    """Those that `fields` names, or else all."""
    root = access.root
    found = access.datasets(root.id, fields) if fields else dict(datasets_below(root.id, access))
    if missing := [name for name, one in found.items() if one is None]:
        stored, cause = stored_datasets(root), f"there is no field {missing[0]!r}"
        cause = str(missing_field(missing[0], stored)) if len(stored) <= 100 else cause
        sign = misreading(root, stored, access.group)
        raise FormatError(f"{cause}; {sign}" if sign else cause)
    return {name: h5py().Dataset(one, readonly=True) for name, one in found.items()}


def row_count(datasets: dict[str, Any]) -> int:
    shapes = {name: dataset.shape for name, dataset in datasets.items()}
    count = common_rows(shapes, "dataset", "'group' or 'file'")
    if count > _MAX_ROWS:
        raise FormatError(f"its datasets claim {count:,} rows, and fastio reads {_MAX_ROWS:,}")
    return count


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
