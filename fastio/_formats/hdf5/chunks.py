"""The rows of a chunked dataset, read without libhdf5."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt
from fastio._core import File
from fastio._formats.columns import Column
from fastio._formats.hdf5 import filters
from fastio._formats.hdf5.placement import Chunked, grid_of
from fastio.errors import CorruptDataError

_MAX_KEPT_NBYTES = 2**26
_MAX_KEPT_COLUMNS = 256


# The band that each column read last, so that reading row by row does not unpack it each time:
# its size, its number and its chunks.
_kept: dict[object, tuple[int, int, list[bytes]]] = {}


class ChunkedColumn:
    """A band is the chunks that share their rows: one, unless chunks split the inner axes."""

    first_record = 0  # what errors call row 0

    def __init__(self, stored: File, name: str, where: Chunked, verify: bool) -> None:
        self._stored = stored
        self._name = name
        self._where = where
        self._verify = verify
        # A memoryview gives Python ints, and is quicker than NumPy at a few items.
        self._offsets, self._sizes, self._masks = (column.data for column in where.table[1:])
        self._grid = grid_of(where.shape[1:], where.chunk_shape[1:])
        self._band_chunks = math.prod(self._grid)
        self._band_rows = where.chunk_shape[0]
        self._chunk_nbytes = math.prod(where.chunk_shape) * where.dtype.itemsize
        self._steps = filters.undoing(where.filters, 0, self._chunk_nbytes, verify)
        self._whole_rows = where.fill is None and where.shape[1:] == where.chunk_shape[1:]
        self._key: object = None
        self.row_nbytes = math.prod(where.shape[1:]) * where.dtype.itemsize

    def keep_last_band(self) -> ChunkedColumn:
        nbytes = self._band_chunks * self._chunk_nbytes
        if self._band_rows > 1 and self._where.filters and nbytes <= _MAX_KEPT_NBYTES // 2:
            self._key = object()
            weakref.finalize(self, _kept.pop, self._key, None)
        return self

    def located(self) -> Column | None:
        """For the core, if each row lies whole in one chunk that is plain, or is that row alone."""
        dtype, shape, _, used, (_, offsets, sizes, masks), _ = self._where
        if self._whole_rows and not used:
            return Column(dtype, shape[1:], offsets, self._band_rows)
        if self._whole_rows and self._band_rows == 1 and not masks.any():
            return Column(dtype, shape[1:], offsets, 1, sizes, self._decompress)
        return None

    def rows(self, numbers: NDArray[np.int64]) -> list[Any]:
        return list(self.block(numbers.tolist()))

    def block(self, numbers: list[int]) -> NDArray[Any]:
        dtype, shape = self._where.dtype, (len(numbers), *self._where.shape[1:])
        if not self._whole_rows:
            return self._from_tiles(numbers, shape)
        step, band_rows = self.row_nbytes, self._band_rows
        pieces: list[Any]
        if not self._where.filters:
            read, offsets = self._stored.read, self._offsets
            pieces = [
                read(offsets[n // band_rows] + n % band_rows * step, step, n) for n in numbers
            ]
        else:
            pieces = [None] * len(numbers)
            for band, positions in self._by_band(numbers):
                (chunk,) = self._band(band, range(band, band + 1), numbers[positions[0]])
                for position in positions:
                    start = numbers[position] % band_rows * step
                    pieces[position] = chunk[start : start + step]
        return np.ndarray(shape, dtype, bytearray().join(pieces))

    def _by_band(self, numbers: list[int]) -> Iterator[tuple[int, list[int]]]:
        bands: dict[int, list[int]] = {}
        for position, number in enumerate(numbers):
            bands.setdefault(number // self._band_rows, []).append(position)
        return iter(bands.items())

    def _from_tiles(self, numbers: list[int], shape: tuple[int, ...]) -> NDArray[Any]:
        dtype, _, chunk_shape, _, table, fill = self._where
        # As plain bytes, since NumPy would copy a struct member by member.
        item = np.dtype(f"V{dtype.itemsize}" if dtype.names else dtype)
        out = np.empty(shape, item)
        if fill is not None:
            pattern = np.frombuffer(fill, item)
            out.reshape(-1, len(pattern))[:] = pattern
        for band, positions in self._by_band(numbers):
            # Only the chunks that are stored: a file may claim billions that are not.
            first = band * self._band_chunks
            entries = range(*table[0].searchsorted([first, first + self._band_chunks]))
            within = np.array([numbers[position] % self._band_rows for position in positions])
            rows: Any = (positions[0], within[0]) if len(within) == 1 else (positions, within)
            chunks = self._band(band, entries, numbers[positions[0]])
            places = (table[0, entries.start : entries.stop] - first).tolist()
            for chunk, tile in zip(chunks, places, strict=True):
                target, kept = self._window(tile)
                values = np.ndarray(chunk_shape, item, chunk)
                out[(rows[0], *target)] = values[(rows[1], *kept)]
        return out.view(dtype)

    def _window(self, tile: int) -> tuple[list[slice], list[slice]]:
        """Where a band's chunk lies in a row, and the part of it that does not overhang."""
        target, kept = [], []
        for axis in range(len(self._grid), 0, -1):
            tile, along = divmod(tile, self._grid[axis - 1])
            step = self._where.chunk_shape[axis]
            target.append(slice(along * step, (along + 1) * step))
            kept.append(slice(self._where.shape[axis] - along * step))
        return target[::-1], kept[::-1]

    def _band(self, band: int, entries: range, number: int) -> Any:
        """The band's chunks. Those of a band too large to keep come one at a time."""
        if self._key is None:
            return (self._chunk(entry, number) for entry in entries)
        kept = _kept.get(self._key)
        if kept is not None and kept[1] == band:
            return kept[2]
        chunks = [self._chunk(entry, number) for entry in entries]
        _kept[self._key] = self._band_chunks * self._chunk_nbytes, band, chunks
        if kept is None:
            _trim_kept()
        return chunks

    def _chunk(self, entry: int, number: int) -> bytes:
        number += self.first_record
        data = self._stored.read(self._offsets[entry], self._sizes[entry], number)
        try:
            return self._decompress(data, self._masks[entry])
        except CorruptDataError as error:
            raise corrupt(self._stored.name, error.cause, number) from error

    def _decompress(self, data: bytes, mask: int = 0) -> bytes:
        steps, nbytes = self._steps, self._chunk_nbytes
        if mask:
            steps = filters.undoing(self._where.filters, mask, nbytes, self._verify)
        try:
            for step in steps:
                data = step(data)
            if len(data) != nbytes:
                raise CorruptDataError(f"it holds {len(data):,} bytes instead of {nbytes:,}")
        except CorruptDataError as error:
            cause = f"a chunk of {self._name!r} is damaged: {error.cause}"
            raise CorruptDataError(cause) from error
        return data


def read_whole(stored: File, number: int, where: Chunked, verify: bool) -> NDArray[Any]:
    """The dataset that is record `number`, read as the only row of one with a further axis."""
    where = where._replace(shape=(1, *where.shape), chunk_shape=(1, *where.chunk_shape))
    column = ChunkedColumn(stored, str(number), where, verify)
    column.first_record = number
    return column.block([0])[0]


def _trim_kept() -> None:
    total = 0
    for count, (key, kept) in enumerate(reversed(_kept.copy().items())):
        total += kept[0]
        if total > _MAX_KEPT_NBYTES or count >= _MAX_KEPT_COLUMNS:
            _kept.pop(key, None)
