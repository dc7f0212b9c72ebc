"""Blocks of rows of the datasets that h5py reads, decoded here from their stored bytes.

libhdf5 is only asked for each chunk, so opening lists none. It still reads all that is unusual.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._core import File, heap_values, joined_chunks
from fastio._formats.base import Numbers
from fastio._formats.columns import ContiguousColumn
from fastio._formats.hdf5 import filters
from fastio._formats.hdf5.library import h5py
from fastio._formats.hdf5.placement import filters_of, is_misplaced, plain_dtype
from fastio._formats.hdf5.through_h5py import LibraryColumn, Reader
from fastio.errors import CorruptDataError

_HEAP_ID = np.dtype("V16")  # what a dataset stores for a value of variable length
_LEAST_CHUNK_NBYTES = 2**12  # libhdf5 is quicker over smaller ones.
_MOST_NBYTES = 2**26  # of chunks that are held at once, beside their rows

# Gives the rows from a start to a stop as they are stored, or None to leave them to libhdf5.
_Stored = Callable[[int, int], "np.ndarray | None"]


class _Chunks:
    def __init__(
        self, reader: Reader, name: str, dataset: Any, dtype: np.dtype[Any], undo: filters.Undoing
    ) -> None:
        self._reader, self._name, self._dtype, self._undo = reader, name, dtype, undo
        self._shape, self._chunk_shape = dataset.shape[1:], dataset.chunks
        self._starts = list(map(range, itertools.repeat(0), self._shape, self._chunk_shape[1:]))
        self._nbytes = math.prod(self._chunk_shape) * dtype.itemsize

    def between(self, start: int, stop: int) -> np.ndarray | None:
        step, dtype = self._chunk_shape[0], self._dtype
        bands = range(start - start % step, stop, step)
        nbytes = len(bands) * math.prod(map(len, self._starts)) * self._nbytes
        # libhdf5 keeps the chunks of which a block takes little, for the next.
        if not 0 < nbytes <= _MOST_NBYTES or len(bands) * step > 3 * (stop - start):
            return None
        try:
            stored = self._reader.read(start, self._fetch, bands)
        except CorruptDataError:  # Perhaps a chunk was never written.
            return None
        # A writer may ask for edge chunks to be left unfiltered, which their masks do not tell.
        if self._undo.steps and any(not m and len(data) in (0, self._nbytes) for m, data in stored):
            return None
        chunks = [self._undo(data, mask) for mask, data in stored]
        shape = len(bands) * step, *self._shape
        joined = joined_chunks(chunks, shape, self._chunk_shape, dtype.itemsize)
        return np.ndarray(shape, dtype, joined)[start % step :][: stop - start]

    def _fetch(self, access: Any, bands: range) -> list[tuple[int, bytes]]:
        read = access.dataset(self._name).id.read_direct_chunk
        return list(map(read, itertools.product(bands, *self._starts)))


class DirectColumn(LibraryColumn):
    """For a dataset that has some bytes in the file `stored`, and whose values are not packed."""

    def __init__(
        self, reader: Reader, name: str, dataset: Any, heap_nbytes: int, stored: File, verify: bool
    ) -> None:
        super().__init__(reader, name, dataset, None, heap_nbytes)
        self._file, self._base = stored, dataset.file.userblock_size
        self._values: _Stored | None = None
        self._ids: _Stored | None = None
        dtype = _HEAP_ID if _has_heap_ids(dataset) else plain_dtype(dataset)
        if dtype is _HEAP_ID and not dataset.chunks:
            if (offset := dataset.id.get_offset()) is not None:
                self._ids = ContiguousColumn(stored, dtype, (), offset).between
        elif dtype is not None and not dtype.shape and dataset.chunks and not is_misplaced(dataset):
            nbytes = math.prod(dataset.chunks) * dtype.itemsize
            steps = filters.undoable(filters_of(dataset.id.get_create_plist()))
            if steps is not None and (nbytes >= _LEAST_CHUNK_NBYTES or dtype is _HEAP_ID):
                undo = filters.Undoing(name, steps, nbytes, verify)
                between = _Chunks(reader, name, dataset, dtype, undo).between
                self._ids, self._values = (between, None) if dtype is _HEAP_ID else (None, between)

    def between(self, start: int, stop: int) -> np.ndarray:
        values = self._values(start, stop) if self._values else None
        return super().between(start, stop) if values is None else values

    def end_to_end(self, start: int, stop: int, item: Any) -> tuple[Numbers, np.ndarray]:
        dtype, file = np.dtype(np.uint8 if item is None else item), self._file
        with contextlib.suppress(CorruptDataError):
            if self._ids and (ids := self._ids(start, stop)) is not None:
                data, is_text = ids.tobytes(), item is None
                bounds, values = heap_values(file, data, self._base, dtype.itemsize, is_text)
                return bounds, values.view(dtype)
        return super().end_to_end(start, stop, item)


def _has_heap_ids(dataset: Any) -> bool:
    """Whether each row is one string, or one flat array whose stored bytes are its numbers."""
    library, stored = h5py(), dataset.id.get_type()
    item = library.check_vlen_dtype(dataset.dtype)
    if (
        item is None
        or dataset.ndim != 1
        or dataset.file.id.get_create_plist().get_sizes() != (8, 8)
    ):
        return False
    if isinstance(item, np.dtype):
        return item.kind in "iuf" and stored.get_super().equal(library.h5t.py_create(item))
    return isinstance(stored, library.h5t.TypeStringID)
