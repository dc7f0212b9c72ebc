"""The rows of a chunked dataset, read without libhdf5."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastio._base.failures import corrupt
from fastio._core import File, joined_chunks
from fastio._formats.base import Numbers
from fastio._formats.columns import Column
from fastio._formats.hdf5.filters import Undoing
from fastio._formats.hdf5.placement import Chunked, grid_of
from fastio.errors import CorruptDataError

# A band's number, where its rows go, which of them are wanted, and the record that errors name.
_Band = tuple[int, Any, Any, int]

_FEW_NBYTES = 2**24  # More are put together chunk by chunk, which takes half the memory.


class ChunkedColumn(Column):
    """A band is the chunks that share their rows: one, unless chunks split the inner axes."""

    def __init__(self, stored: File, name: str, where: Chunked, verify: bool) -> None:
        super().__init__(where.dtype, where.shape[1:])
        self._stored, self._where, self.band_rows = stored, where, where.chunk_shape[0]
        self._grid = grid_of(self.shape, where.chunk_shape[1:])
        nbytes = math.prod(where.chunk_shape) * where.dtype.itemsize
        self._undo = Undoing(name, where.filters, nbytes, verify)
        self._band_nbytes = nbytes * math.prod(self._grid)

    def offer_to_core(self) -> None:
        """It reads rows that each lie whole in a chunk that is plain, or is that row alone."""
        where = self._where
        if where.fill is None and self.shape == where.chunk_shape[1:]:
            if not where.filters:
                self.offsets, self.block_rows = where.table[1], self.band_rows
            elif self.band_rows == 1 and not where.table[3].any():
                self.offsets, self.sizes = where.table[1], where.table[2]
                self.block_rows, self.decompress = 1, self._undo

    def rows(self, numbers: Numbers) -> list[Any]:
        by_band: dict[int, list[int]] = {}
        for position, band in enumerate((numbers // self.band_rows).tolist()):
            by_band.setdefault(band, []).append(position)
        within, bands = numbers % self.band_rows, []
        for band, positions in by_band.items():
            chosen = positions if len(positions) > 1 else positions[0]  # A list would be slower.
            bands.append((band, chosen, within[chosen], int(numbers[positions[0]])))
        return list(self.assemble(bands, len(numbers)))

    def between(self, start: int, stop: int) -> np.ndarray:
        step, bands = self.band_rows, []
        first_band, stop_band = start // step, -(-stop // step)
        if self._where.fill is None and (stop_band - first_band) * self._band_nbytes <= _FEW_NBYTES:
            return self._whole_bands(first_band, stop_band)[start % step :][: stop - start]
        for band in range(first_band, stop_band):
            first, last = max(start, band * step), min(stop, (band + 1) * step)
            within = slice(first - band * step, last - band * step)
            bands.append((band, slice(first - start, last - start), within, first))
        return self.assemble(bands, stop - start)

    def _whole_bands(self, start: int, stop: int) -> np.ndarray:
        """Their rows, from their chunks, none of which may be missing."""
        dtype, _, chunk_shape, _, table, _ = self._where
        band_chunks = math.prod(self._grid)
        entries = table[1:, start * band_chunks : stop * band_chunks].T.tolist()
        numbers = (k // band_chunks * self.band_rows for k in itertools.count(start * band_chunks))
        chunks = list(map(self._chunk, entries, numbers))
        shape = (stop - start) * self.band_rows, *self.shape
        return np.ndarray(shape, dtype, joined_chunks(chunks, shape, chunk_shape, dtype.itemsize))

    def assemble(self, bands: Iterable[_Band], count: int) -> np.ndarray:
        dtype, _, chunk_shape, _, table, fill = self._where
        # As plain bytes, since NumPy would copy a struct member by member.
        item = np.dtype(f"V{dtype.itemsize}") if dtype.names else dtype
        out = np.empty((count, *self.shape), item)
        if fill is not None:
            pattern = np.frombuffer(fill, item)
            out.reshape(-1, len(pattern))[:] = pattern
        places, band_chunks = table[0].data, math.prod(self._grid)
        for band, positions, within, number in bands:
            # Only the chunks that are stored: a file may claim billions that are not.
            first = band * band_chunks
            start = bisect.bisect_left(places, first)
            for entry in range(start, bisect.bisect_left(places, first + band_chunks, start)):
                target, kept = self._window(places[entry] - first)
                data = self._chunk(table[1:, entry].tolist(), number)
                values = np.ndarray(chunk_shape, item, data)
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

    def _chunk(self, entry: list[int], number: int) -> bytes:
        offset, nbytes, mask = entry
        data = self._stored.read(offset, nbytes, number)
        try:
            return self._undo(data, mask)
        except CorruptDataError as error:
            raise corrupt(self._stored.name, error.cause, number) from error


def read_whole(stored: File, number: int, where: Chunked, verify: bool) -> np.ndarray:
    """The dataset that is record `number`, read as the only row of one with a further axis."""
    where = where._replace(shape=(1, *where.shape), chunk_shape=(1, *where.chunk_shape))
    return ChunkedColumn(stored, str(number), where, verify).assemble([(0, 0, 0, number)], 1)[0]
