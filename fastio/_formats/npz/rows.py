"""A .npy or .npz file whose records are a row of each array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name
from fastio._codecs import npy
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.columns import Column, common_rows, contiguous_rows, records_of, segment_of
from fastio._formats.npz.archive import BUFFER, StoredArray, member_data
from fastio._formats.npz.objects import ObjectRows, RaggedRows, load_objects, rows_of
from fastio._formats.ranges import Rows
from fastio._formats.samples import ArraysShard
from fastio._storage import cache
from fastio._storage.source import Source

ReadRows = Callable[[NDArray[np.int64]], list[Any]]


class NpzShard(ArraysShard):
    def __init__(
        self,
        source: Source,
        stored: File,
        data: File,
        options: Options,
        form: str,
        arrays: dict[Name, StoredArray],
    ) -> None:
        """The `arrays` lie in `data`, which is `stored` or was made of it."""
        count = common_rows({name: array.header.shape for name, array in arrays.items()}, "array")
        super().__init__(source, count)
        self.index_nbytes = 0
        self.watch(stored)
        self._form = form
        self.kinds = {name: array.header.dtype.kind for name, array in arrays.items()}
        self.single_values = {}
        self.shapes = {name: array.header.shape[1:] for name, array in arrays.items()}
        raw = {name: array for name, array in arrays.items() if not array.header.dtype.hasobject}
        file, offsets = _in_one_file(data, options.io, raw)
        self._raw_nbytes = sum(array.nbytes for array in raw.values()) // max(count, 1)
        self._columns: dict[Name, ReadRows] = {}
        located: dict[Name, Column] = {}
        for name, array in arrays.items():
            if name not in raw:
                objects = load_objects(stored, array, options.allow_pickle)
                self._columns[name] = rows_of(objects, array.nbytes, form == BUFFER)
            elif _is_scattered(array.header):
                self._columns[name] = _fortran_rows(file, offsets[name], array.header)
            else:
                located[name] = Column(array.header.dtype, self.shapes[name], [offsets[name]])
                self._columns[name] = functools.partial(contiguous_rows, file, located[name])
        if located and len(located) == len(arrays):
            self.segment = segment_of(file, form, self.count, located)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        if self._form != "dict":
            return self._columns[0](numbers)
        names = list(self._columns)
        if fields and all(name in self._columns for name in fields):
            names = list(fields)
        return records_of({name: self._columns[name](numbers) for name in names}, len(numbers))

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        objects = (
            rows for rows in self._columns.values() if isinstance(rows, ObjectRows | RaggedRows)
        )
        return sum(
            (rows.sizes(numbers) for rows in objects), np.full_like(numbers, self._raw_nbytes)
        )

    def field_names(self) -> list[Name] | None:
        return list(self._columns) if self._form == "dict" else None

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        shape = None if self._form == BUFFER else self.shapes.get(name)
        return np.full(self.count, shape[0], np.int64) if shape else None


def _in_one_file(
    stored: File, io: str, arrays: dict[Name, StoredArray]
) -> tuple[File, dict[Name, int]]:
    """A file that holds all of `arrays` unpacked, and where each starts in it."""
    if not any(array.compressed for array in arrays.values()):
        return stored, {name: array.offset for name, array in arrays.items()}
    offsets, end = {}, 0
    for name in sorted(arrays, key=str):
        offsets[name], end = end, end + arrays[name].nbytes

    def unpack() -> Iterator[bytes]:
        for name in offsets:
            yield from member_data(stored, arrays[name])

    plain = cache.unpacked(stored, io, unpack, repr(offsets))
    return plain, {name: offsets[name] for name in arrays}


def _is_scattered(header: npy.Header) -> bool:
    return header.fortran and sum(size > 1 for size in header.shape) > 1 and header.data_nbytes > 0


def _fortran_rows(stored: File, offset: int, header: npy.Header) -> ReadRows:
    dtype, (count, *shape) = header.dtype, header.shape
    size = math.prod(shape)
    elements = Rows(stored, offset, dtype.itemsize, count * size)

    def read(numbers: NDArray[np.int64]) -> list[Any]:
        firsts = (np.arange(size) * count).reshape(shape[::-1]).T.ravel()  # of row 0, in C order
        step = max(1, 2**16 // size)  # the core keeps some tens of bytes for each piece
        rows: list[Any] = []
        for start in range(0, len(numbers), step):
            chosen = numbers[start : start + step]
            data = elements.fetch((firsts[:, None] + chosen).ravel()).view(dtype)
            rows += [row.reshape(shape).copy() for row in data.reshape(size, -1).T]
        return rows

    return read
