"""Which datasets of a file make its records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastio._base.layouts import Name, missing_field
from fastio._base.limits import FIELDS
from fastio._formats.columns import common_rows
from fastio._formats.hdf5.library import h5py
from fastio.errors import FormatError

_MAX_ROWS = 2**48  # so that the shards' counts add up within int64


def encoded(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def numbered_count(file: Any) -> int:
    """How many datasets the root holds, if they are named 0, 1, ... and it holds nothing else."""
    count = len(file)
    kind = h5py().Dataset
    numbered = all(
        str(number) in file and file.get(str(number), getclass=True) is kind
        for number in range(count)
    )
    return count if numbered else 0


def columns_of(file: Any, fields: Sequence[Name] | None) -> dict[str, Any]:
    """The datasets that `fields` names, or else all that have rows."""
    if fields is None:
        found = _all_datasets(file)
        with_rows = {name: dataset for name, dataset in found.items() if dataset.shape}
        return with_rows or found
    columns = {}
    for name in fields:
        # A dangling link counts as absent. Damage raises when the fields are listed.
        dataset = file.get(encoded(name)) if isinstance(name, str) and name else None
        if not isinstance(dataset, h5py().Dataset):
            raise FormatError(str(missing_field(name, _all_datasets(file))))
        columns[str(name)] = dataset
    return columns


def row_count(columns: dict[str, Any]) -> int:
    count = common_rows({name: dataset.shape for name, dataset in columns.items()}, "dataset")
    if count > _MAX_ROWS:
        raise FormatError(f"its datasets claim {count:,} rows, and fastio reads {_MAX_ROWS:,}")
    return count


def _all_datasets(file: Any) -> dict[str, Any]:
    """Each dataset once, by a path of hard links: the walk neither loops nor leaves the file."""
    h5o = h5py().h5o
    paths: list[bytes] = []
    limit = FIELDS.get()

    def note(path: bytes, info: Any) -> bool | None:
        if info.type == h5o.TYPE_DATASET:
            paths.append(path)
        return len(paths) > limit or None

    if h5o.visit(file.id, note, info=True):
        raise FormatError(FIELDS.refusal("the number of its datasets"))
    return {path.decode("utf-8", "surrogateescape"): file[path] for path in paths}
