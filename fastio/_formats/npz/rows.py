"""A .npy or .npz file whose records are a row of each array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastio._core import File
from fastio._formats.base import Numbers, Options
from fastio._formats.columns import Column, ContiguousColumn, Items
from fastio._formats.npz.appended import in_one_file
from fastio._formats.npz.archive import StoredArray
from fastio._formats.npz.objects import ObjectColumn


def unpacked(stored: File, arrays: dict[Any, StoredArray], io: str) -> dict[Any, StoredArray]:
    """Where one is compressed, all move into one copy, since a segment has one file."""
    raw = {n: arrays[n] for n in sorted(arrays, key=str) if not arrays[n].header.dtype.hasobject}
    if not any(array.compressed for array in raw.values()):
        return arrays
    offsets, end = {}, 0
    for name, array in raw.items():
        offsets[name], end = end, end + array.nbytes
    copy = in_one_file(stored, io, list(raw.values()), repr(offsets))
    return arrays | {n: StoredArray(copy, a.header, offsets[n], a.nbytes) for n, a in raw.items()}


def column_of(array: StoredArray, options: Options, as_lists: bool) -> Column:
    """For an array of objects, or one that is not compressed."""
    header = array.header
    if header.dtype.hasobject:
        return ObjectColumn(array, options.allow_pickle, as_lists)
    if header.fortran and sum(size > 1 for size in header.shape) > 1 and header.data_nbytes:
        return _FortranColumn(array)
    return ContiguousColumn(array.file, header.dtype, header.shape[1:], array.offset)


class _FortranColumn(Column):
    """Each row's elements are scattered over the whole array."""

    def __init__(self, array: StoredArray) -> None:
        dtype, (self._count, *shape) = array.header.dtype, array.header.shape
        super().__init__(dtype, shape)
        self._items = Items(array.file, array.offset, dtype.itemsize, math.prod(array.header.shape))

    def rows(self, numbers: Numbers) -> list[Any]:
        shape, size = self.shape, math.prod(self.shape)
        firsts = (np.arange(size) * self._count).reshape(shape[::-1]).T.ravel()  # of row 0
        step = max(1, 2**16 // size)  # The core keeps some tens of bytes for each item.
        rows: list[Any] = []
        for start in range(0, len(numbers), step):
            chosen = numbers[start : start + step]
            data = self._items.fetch((firsts[:, None] + chosen).ravel()).view(self.dtype)
            rows += [row.reshape(shape).copy() for row in data.reshape(size, -1).T]
        return rows
