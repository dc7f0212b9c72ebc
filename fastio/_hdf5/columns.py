"""The rows of one dataset, by each of the three ways to reach them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Source, Span
from fastio._hdf5 import filters
from fastio._hdf5.contents import encoded
from fastio._hdf5.library import (
    Handle,
    errors_of,
    h5py,
    open_file,
    require_one_file,
    require_same,
    require_uncut,
)
from fastio._hdf5.placement import Chunked, Contiguous, filters_of, grid_of
from fastio._limits import BATCH_BYTES, UNPACKED_BYTES
from fastio.errors import CorruptDataError, FormatError, corrupt, place

_MAX_KEPT_NBYTES = 2**26
_MAX_KEPT_COLUMNS = 256


class Column:
    # What a row takes in memory, where the size of the file does not bound that.
    row_nbytes = 0

    def rows(self, numbers: list[int]) -> list[Any]:
        raise NotImplementedError


def require_room(path: str, name: str, column: Column, numbers: list[int]) -> None:
    if column.row_nbytes * len(numbers) < 2**20:  # not worth a look at the environment
        return
    for limit, count, what in (
        (UNPACKED_BYTES, 1, "a row"),
        (BATCH_BYTES, len(numbers), "a batch"),
    ):
        if column.row_nbytes * count > limit.get():
            raise FormatError(f"{place(path, numbers[0])}: {limit.refusal(f'{what} of {name!r}')}")


class ContiguousColumn(Column):
    """For a file whose other datasets keep it from being one native segment."""

    def __init__(self, source: Source, where: Contiguous) -> None:
        self._source = source
        self._where = where
        self._step = math.prod(where.shape[1:]) * where.dtype.itemsize

    def rows(self, numbers: list[int]) -> list[Any]:
        source, step, (dtype, shape, start) = self._source, self._step, self._where
        if len(shape) > 1:
            return [Span(source, start + number * step, dtype, shape[1:]) for number in numbers]
        items = [source.read(start + number * step, step, number) for number in numbers]
        return list(np.frombuffer(bytearray().join(items), dtype))


# The band that each column read last, so that reading row by row does not unpack it each time:
# its size, its number and its chunks.
_kept: dict[object, tuple[int, int, list[bytes]]] = {}


class ChunkedColumn(Column):
    """A band is the chunks that share their rows: one, unless chunks split the inner axes."""

    first_record = 0  # what errors call row 0

    def __init__(self, source: Source, name: str, where: Chunked, verify: bool) -> None:
        self._source = source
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

    def packed_rows(self) -> tuple[Any, Any, filters.Step] | None:
        """What the core needs to fetch the rows itself, if each is a chunk like all the others."""
        _, offsets, sizes, masks = self._where.table
        if self._whole_rows and self._band_rows == 1 and not masks.any():
            return offsets, sizes, self._unpack
        return None

    def rows(self, numbers: list[int]) -> list[Any]:
        return list(self.block(numbers))

    def block(self, numbers: list[int]) -> NDArray[Any]:
        dtype, shape = self._where.dtype, (len(numbers), *self._where.shape[1:])
        if not self._whole_rows:
            return self._from_tiles(numbers, shape)
        step, band_rows = self.row_nbytes, self._band_rows
        pieces: list[Any]
        if not self._where.filters:
            read, offsets = self._source.read, self._offsets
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
        data = self._source.read(self._offsets[entry], self._sizes[entry], number)
        try:
            return self._unpack(data, self._masks[entry])
        except CorruptDataError as error:
            raise corrupt(self._source.path, error.args[0], number) from error

    def _unpack(self, data: bytes, mask: int = 0) -> bytes:
        steps, nbytes = self._steps, self._chunk_nbytes
        if mask:
            steps = filters.undoing(self._where.filters, mask, nbytes, self._verify)
        try:
            for step in steps:
                data = step(data)
            if len(data) != nbytes:
                raise CorruptDataError(f"it holds {len(data):,} bytes instead of {nbytes:,}")
        except CorruptDataError as error:
            cause = f"a chunk of {self._name!r} is damaged: {error.args[0]}"
            raise CorruptDataError(cause) from error
        return data


def read_whole(source: Source, number: int, where: Chunked, verify: bool) -> NDArray[Any]:
    """The dataset that is record `number`, read as the only row of one with a further axis."""
    where = where._replace(shape=(1, *where.shape), chunk_shape=(1, *where.chunk_shape))
    column = ChunkedColumn(source, str(number), where, verify)
    column.first_record = number
    return column.block([0])[0]


def _trim_kept() -> None:
    total = 0
    for count, (key, kept) in enumerate(reversed(_kept.copy().items())):
        total += kept[0]
        if total > _MAX_KEPT_NBYTES or count >= _MAX_KEPT_COLUMNS:
            _kept.pop(key, None)


def handle_for(source: Source) -> Handle:
    """Its value is the h5py file, and a dict for the datasets that are in use."""
    return Handle(_reopen, source.path, (source.size, source.mtime_ns))


def _reopen(path: str, stamp: tuple[int, int]) -> tuple[Any, dict[str, Any]]:
    file = open_file(path)
    require_same(file, path, stamp)
    return file, {}


def check_chunk_size(dataset: Any) -> None:
    """libhdf5 unpacks a whole chunk to read any of it."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal(f"a chunk of {dataset.name!r}"))


def read_with_h5py(dataset: Any, selection: Any) -> Any:
    try:
        return dataset[selection]
    except OSError:
        for number, _, _, name in filters_of(dataset.id.get_create_plist()):
            if not h5py().h5z.filter_avail(number):
                raise FormatError(
                    f"{dataset.name!r} needs the HDF5 filter {number} {name[:40]!r}, which h5py"
                    " lacks; importing the package hdf5plugin adds the usual ones"
                ) from None
        raise


class LibraryColumn(Column):
    def __init__(self, source: Source, handle: Handle, name: str, dataset: Any) -> None:
        check_chunk_size(dataset)
        self._path = source.path
        self._size = source.size
        self._handle = handle
        self._name = name
        self.row_nbytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize

    def rows(self, numbers: list[int]) -> list[Any]:
        with errors_of(self._path):
            file, datasets = self._handle.get()
            if self._name not in datasets:
                dataset = file[encoded(self._name)]
                require_one_file(file, dataset)
                datasets[self._name] = dataset
        dataset, rows = datasets[self._name], [None] * len(numbers)
        # In order, so that libhdf5 still has a chunk when its next row is asked for.
        for position in sorted(range(len(numbers)), key=numbers.__getitem__):
            with errors_of(self._path, numbers[position]):
                rows[position] = read_with_h5py(dataset, numbers[position])
        require_uncut(file, self._path, self._size)
        return rows
