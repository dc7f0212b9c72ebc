"""Records that are a row of each of several arrays, as HDF5 and npz files hold them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastio._base.failures import some_of
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Field, Name, layout_of
from fastio._base.names import template
from fastio._core import Columns, File, Request, Span, catalog_of
from fastio._formats.base import Fields, Numbers, Shard
from fastio._storage.source import Source
from fastio.errors import FormatError


class Column:
    """An array whose rows have this `shape`."""

    # Where the core can find the rows: the start of each block of `block_rows` of them, or of all.
    offsets: Any = None
    block_rows: int | None = None
    # For blocks that are one compressed row each: their sizes, and a function that gives a block's
    # contents or raises CorruptDataError.
    sizes: Any = None
    decompress: Callable[[bytes], bytes] | None = None

    band_rows = 1  # how many rows are best read together

    def __init__(self, dtype: np.dtype[Any], shape: Sequence[int]) -> None:
        self.dtype, self.shape = dtype, tuple(shape)
        self.row_nbytes = math.prod(shape) * dtype.itemsize

    def rows(self, numbers: Numbers) -> list[Any]:
        """As the values of `Shard.read`."""
        raise NotImplementedError

    def between(self, start: int, stop: int) -> np.ndarray:
        """These rows as one array, for a column that goes into the cache."""
        raise NotImplementedError

    def nbytes_of(self, numbers: Numbers) -> Any:
        """Each row's size, or one for all."""
        return min(self.row_nbytes, 2**40)


class ContiguousColumn(Column):
    def __init__(self, file: File, dtype: np.dtype[Any], shape: Sequence[int], offset: int) -> None:
        super().__init__(dtype, shape)
        self._file, self.offsets = file, [offset]

    def rows(self, numbers: Numbers) -> list[Any]:
        file, start, step = self._file, self.offsets[0], self.row_nbytes
        if self.shape:
            return [Span(file, start + n * step, self.dtype, self.shape) for n in numbers.tolist()]
        first, stop = int(numbers.min(initial=2**62)), int(numbers.max(initial=0)) + 1
        if 0 < (stop - first) * step <= 1024 * len(numbers):  # So close, one read is quicker.
            return list(self.between(first, stop)[numbers - first])
        items = [file.read(start + number * step, step, number) for number in numbers.tolist()]
        return list(np.ndarray(len(numbers), self.dtype, bytearray().join(items)))

    def between(self, start: int, stop: int) -> np.ndarray:
        step = self.row_nbytes
        data = self._file.read(self.offsets[0] + start * step, (stop - start) * step, start)
        return np.ndarray((stop - start, *self.shape), self.dtype, data)


class Items:
    """`count` items of `nbytes` each, end to end from `offset`, which the core gathers."""

    def __init__(self, file: File, offset: int, nbytes: int, count: int) -> None:
        column = ContiguousColumn(file, np.dtype(np.uint8), (nbytes,), offset)
        self._catalog = catalog_of(segment_of(file, "single", count, {0: column}), False)

    def fetch(self, numbers: Numbers) -> np.ndarray:
        request = Request(len(numbers))
        request.add(self._catalog, numbers)
        return request.fetch()[0]


class ArraysShard(Shard):
    """A record is a dict of a row of each column, or without `is_dict` the row of the only one."""

    index_nbytes = 0
    n_examples = 3

    def __init__(
        self, source: Source, count: int, columns: dict[Any, Column], is_dict: bool = True
    ) -> None:
        super().__init__(source, count)
        self.columns, self._is_dict = columns, is_dict
        # What the file holds beside its rows, for `samples.py`. None stands for all but a number.
        self.single_values: dict[str, Any] = {}

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        if not self._is_dict:
            return self.rows_of(next(iter(self.columns)), numbers)
        names = top_fields(fields or (), self.columns)
        records: list[dict[Any, Any]] = [{} for _ in range(len(numbers))]
        for name in names if names and self.columns.keys() >= set(names) else self.columns:
            for record, value in zip(records, self.rows_of(name, numbers), strict=True):
                record[name] = value
        return records

    def rows_of(self, name: Any, numbers: Numbers) -> list[Any]:
        return self.columns[name].rows(numbers)

    def sizes(self, numbers: Numbers) -> Numbers:
        each = (column.nbytes_of(numbers) for column in self.columns.values())
        return sum(each, np.zeros_like(numbers))

    def field_names(self) -> list[Name] | None:
        return list(self.columns) if self._is_dict else None

    def likeness(self) -> object:
        shapes = [(name, one.shape, one.dtype) for name, one in self.columns.items()]
        return template(self.path), self.count.bit_length(), shapes, list(self.single_values)

    def lengths(self, name: Name) -> Numbers | None:
        shape = self.columns[name].shape if name in self.columns else ()
        return np.full(self.count, shape[0], np.int64) if shape else None


def array_field(name: Name, dtype: np.dtype[Any], rank: int) -> Field:
    return Field(name, "array" if rank else "scalar", dtype, rank)


def segment_of(file: File, form: str, count: int, columns: Mapping[Any, Column]) -> Columns:
    """For columns that have `offsets`."""
    fields = [array_field(name, one.dtype, len(one.shape)) for name, one in columns.items()]
    return Columns(file, layout_of(form, fields), count, list(columns.values()))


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
        # A long list is cut, so it starts with one name for each count.
        firsts = {count: name for name, count in reversed(counts.items())}
        names = counts if len(counts) <= 6 else dict.fromkeys([*reversed(firsts.values()), *counts])
        listed = some_of([f"{name} has {counts[name]:,}" for name in names], 6)
        raise FormatError(
            f"the {noun}s differ in their rows ({listed}); choose some with fields=, or {advice}"
        )
    return max(counts.values(), default=0)
