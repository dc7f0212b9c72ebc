"""The rows of a chunked dataset, read without libhdf5."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt
from fastio._core import File
from fastio._formats.columns import Column
from fastio._formats.hdf5 import filters
from fastio._formats.hdf5.cached import Runs
from fastio._formats.hdf5.placement import Chunked, grid_of
from fastio.errors import CorruptDataError

# A band's number, where its rows go, which of them are wanted, and the record that errors name.
_Band = tuple[int, Any, Any, int]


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
        self.row_nbytes = math.prod(where.shape[1:]) * where.dtype.itemsize

    def runs(self) -> Runs:
        where = self._where
        return Runs(where.dtype, where.shape[1:], self.row_nbytes, self._band_rows, self.run)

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
            return self._from_tiles(self._scattered(numbers), shape)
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
                chunk = self._chunk(band, numbers[positions[0]])
                for position in positions:
                    start = numbers[position] % band_rows * step
                    pieces[position] = chunk[start : start + step]
        return np.ndarray(shape, dtype, bytearray().join(pieces))

    def run(self, start: int, stop: int) -> NDArray[Any]:
        step, bands = self._band_rows, []
        for band in range(start // step, -(-stop // step)):
            first, last = max(start, band * step), min(stop, (band + 1) * step)
            within = slice(first - band * step, last - band * step)
            bands.append((band, slice(first - start, last - start), within, first))
        return self._from_tiles(bands, (stop - start, *self._where.shape[1:]))

    def _scattered(self, numbers: list[int]) -> Iterator[_Band]:
        for band, positions in self._by_band(numbers):
            within = np.array([numbers[position] % self._band_rows for position in positions])
            rows: Any = (positions[0], within[0]) if len(within) == 1 else (positions, within)
            yield band, rows[0], rows[1], numbers[positions[0]]

    def _by_band(self, numbers: list[int]) -> Iterator[tuple[int, list[int]]]:
        bands: dict[int, list[int]] = {}
        for position, number in enumerate(numbers):
            bands.setdefault(number // self._band_rows, []).append(position)
        return iter(bands.items())

    def _from_tiles(self, bands: Iterable[_Band], shape: tuple[int, ...]) -> NDArray[Any]:
        dtype, _, chunk_shape, _, table, fill = self._where
        # As plain bytes, since NumPy would copy a struct member by member.
        item = np.dtype(f"V{dtype.itemsize}" if dtype.names else dtype)
        out = np.empty(shape, item)
        if fill is not None:
            pattern = np.frombuffer(fill, item)
            out.reshape(-1, len(pattern))[:] = pattern
        for band, positions, within, number in bands:
            # Only the chunks that are stored: a file may claim billions that are not.
            first = band * self._band_chunks
            entries = range(*table[0].searchsorted([first, first + self._band_chunks]))
            places = (table[0, entries.start : entries.stop] - first).tolist()
            for entry, tile in zip(entries, places, strict=True):
                target, kept = self._window(tile)
                values = np.ndarray(chunk_shape, item, self._chunk(entry, number))
                out[(positions, *target)] = values[(within, *kept)]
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
