"""Which datasets of a file make its records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastio._base.layouts import Name, missing_field
from fastio._base.limits import FIELDS
from fastio._formats.columns import common_rows
from fastio._formats.hdf5.conventions import other_convention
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


def named_datasets(file: Any, fields: Sequence[Name]) -> dict[str, Any]:
    columns = {}
    for name in fields:
        # A dangling link counts as absent. Damage raises when the fields are listed.
        dataset = file.get(encoded(name)) if isinstance(name, str) and name else None
        if not isinstance(dataset, h5py().Dataset):
            found = all_datasets(file)
            cause = (
                missing_field(name, found) if len(found) <= 100 else f"there is no field {name!r}"
            )
            raise FormatError("; ".join(map(str, [cause, *other_convention(file, found)])))
        columns[str(name)] = dataset
    return columns


def row_count(columns: dict[str, Any]) -> int:
    count = common_rows(
        {name: dataset.shape for name, dataset in columns.items()}, "dataset", "'group' or 'file'"
    )
    if count > _MAX_ROWS:
        raise FormatError(f"its datasets claim {count:,} rows, and fastio reads {_MAX_ROWS:,}")
    return count


def all_datasets(file: Any) -> dict[str, Any]:
    return {name: file[path] for name, path in dataset_paths(file.id).items()}


def dataset_paths(group_id: Any) -> dict[str, bytes]:
    """Each dataset once, by a path of hard links: the walk neither loops nor leaves the file."""
    h5o = h5py().h5o
    paths: list[bytes] = []
    limit = FIELDS.get()

    def note(path: bytes, info: Any) -> bool | None:
        if info.type == h5o.TYPE_DATASET:
            paths.append(path)
        return len(paths) > limit or None

    if h5o.visit(group_id, note, info=True):
        raise FormatError(
            FIELDS.refusal("the number of its datasets")
            + "; record='group' reads a sample from each"
        )
    return {path.decode("utf-8", "surrogateescape"): path for path in paths}
