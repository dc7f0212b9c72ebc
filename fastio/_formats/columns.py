"""Records that are a row of each of several arrays, as HDF5 and npz files hold them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import some_of
from fastio._base.layouts import Field, Name, layout_of
from fastio._core import Columns, File, Span
from fastio.errors import FormatError


class Column(NamedTuple):
    """An array's rows, where the core can find them."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of a row
    offsets: Any  # where each block of rows starts
    block_rows: int | None = None  # None if all rows are in one block
    # For blocks that are one compressed row each: their sizes, and a function that gives a block's
    # contents or raises CorruptDataError.
    sizes: Any = None
    decompress: Callable[[bytes], bytes] | None = None


def array_field(name: Name, dtype: np.dtype[Any], rank: int) -> Field:
    return Field(name, "array" if rank else "scalar", dtype, rank)


def segment_of(file: File, form: str, count: int, columns: Mapping[Any, Column]) -> Columns:
    fields = [
        array_field(name, column.dtype, len(column.shape)) for name, column in columns.items()
    ]
    return Columns(file, layout_of(form, fields), count, list(columns.values()))


def contiguous_rows(file: File, column: Column, numbers: NDArray[np.int64]) -> list[Any]:
    """Rows of a column of one block, for a shard whose other fields need Python."""
    dtype, shape, start = column.dtype, column.shape, column.offsets[0]
    step = math.prod(shape) * dtype.itemsize
    if shape:
        return [Span(file, start + number * step, dtype, shape) for number in numbers.tolist()]
    first = int(numbers.min(initial=2**62))
    nbytes = (int(numbers.max(initial=0)) + 1 - first) * step
    if 0 < nbytes <= 1024 * len(numbers):  # They lie so close that one read is quicker.
        values = np.ndarray(nbytes // step, dtype, file.read(start + first * step, nbytes, first))
        return list(values[numbers - first])
    items = [file.read(start + number * step, step, number) for number in numbers.tolist()]
    return list(np.ndarray(len(numbers), dtype, bytearray().join(items)))


def records_of(columns: Mapping[Any, Sequence[Any]], count: int) -> list[dict[Any, Any]]:
    records: list[dict[Any, Any]] = [{} for _ in range(count)]
    for name, values in columns.items():
        for record, value in zip(records, values, strict=True):
            record[name] = value
    return records


def common_rows(
    shapes: Mapping[Any, Sequence[int] | None], noun: str, others: str = "'file'"
) -> int:
    """The count of records, where each is a row of every one of these named arrays."""
    counts = {}
    advice = f"record={others} reads samples that are stored whole"
    for name, shape in shapes.items():
        if not shape:
            raise FormatError(f"the {noun} {name!r} has no rows: it is a single value; {advice}")
        counts[name] = int(shape[0])
    if len(set(counts.values())) > 1:
        firsts = {count: name for name, count in reversed(counts.items())}.values()
        names = (
            list(counts)
            if len(counts) <= 6
            else list({**dict.fromkeys(reversed(firsts)), **counts})
        )
        listed = some_of([f"{name} has {counts[name]:,}" for name in names], 6)
        raise FormatError(
            f"the {noun}s differ in their rows ({listed}); choose some with fields=, or {advice}"
        )
    return max(counts.values(), default=0)
