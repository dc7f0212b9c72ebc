"""A file whose records are a row of each dataset."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, blocks_of
from fastio._base.failures import unsupported
from fastio._base.layouts import Name
from fastio._base.limits import BATCH_BYTES, UNPACKED_BYTES
from fastio._core import Catalog, File, Segment, catalog_of
from fastio._formats.base import Options
from fastio._formats.columns import Column, contiguous_rows, records_of, segment_of
from fastio._formats.hdf5 import contents
from fastio._formats.hdf5.cached import (
    MOST_NBYTES,
    Runs,
    cached,
    fits_cache,
    is_regular,
    rows_in_block,
)
from fastio._formats.hdf5.chunks import ChunkedColumn
from fastio._formats.hdf5.conventions import other_convention, sign_of_samples
from fastio._formats.hdf5.elsewhere import readable
from fastio._formats.hdf5.library import errors_of
from fastio._formats.hdf5.packing import packing_of
from fastio._formats.hdf5.placement import Contiguous, is_native, locate
from fastio._formats.hdf5.through_h5py import LibraryColumn, handle_for
from fastio._formats.samples import ArraysShard
from fastio._storage.cache.entries import stamp_of
from fastio._storage.cache.pieces import Decoded
from fastio._storage.source import Source
from fastio.errors import FormatError

_LARGE_ROW_NBYTES = 2**14  # From here on, a call for each row costs little beside its bytes.
_SMALL_ROW_NBYTES = 2**10
_LARGE_DATASET_NBYTES = 2**32
_KEPT_SEGMENTS = 16


class RowsShard(ArraysShard):
    def __init__(
        self, source: Source, stored: File, file: Any, access: contents.Access, options: Options
    ) -> None:
        root, self._access = access.root(file), access
        found = contents.all_datasets(root, access) if options.fields is None else {}
        is_unasked = found and options.extra.get("record") is None
        if is_unasked and (
            cause := other_convention(root, found) or sign_of_samples(found, access.group)
        ):
            raise FormatError(cause)
        datasets = (
            contents.named_datasets(root, options.fields, access)
            if options.fields
            else contents.with_rows(found)
        )
        count = contents.row_count(datasets)
        super().__init__(source, count)
        self.has_own_blocks, self.index_nbytes = True, 0
        self.watch(stored)
        self._stored = stored
        self.kinds, self.single_values = {}, _single_values(found) if is_unasked else {}
        self._columns: dict[Any, Callable[[NDArray[np.int64]], list[Any]]] = {}
        self._row_nbytes: dict[str, int] = {}  # in memory
        self._located: dict[str, Column] = {}
        self._runs: dict[str, Runs] = {}  # of the datasets that the cache can hold
        self._slow: set[str] = set()  # those that are better read from there
        self._contiguous: set[str] = set()
        self._segments: dict[tuple[str, ...], Segment | None] = {}
        self._handle, self._verify = handle_for(source, self.version, access), options.verify
        self.shapes = {}
        heap_nbytes = stored.size - sum(data.id.get_storage_size() for data in datasets.values())
        for name, dataset in datasets.items():
            self._add(name, file, dataset, heap_nbytes // max(count, 1))
        version = options.verify, access.decode, access.group
        self._version = (stamp_of(stored), *version) if self._slow else None
        self.segment = self._segment_for(tuple(datasets))
        self.gil_free = all(map(is_regular, self._runs.values())) and (
            isinstance(self.segment, Decoded)
            or not any(column.decompress for column in self._located.values())
        )
        for name in self._slow if self.segment is None else ():
            if (segment := self._segment_for((name,))) is not None:
                catalog = catalog_of(segment, False)
                self._columns[name] = functools.partial(_cached_rows, catalog, name)

    def _add(self, name: str, file: Any, dataset: Any, heap_nbytes: int) -> None:
        """`heap_nbytes` is the most that values of variable length can take, in the mean row."""
        stored, packing = self._stored, packing_of(dataset.id, name, self._access.decode)
        where = locate(file, dataset, stored) if packing is None else None
        self.shapes[name] = (*dataset.shape, *dataset.dtype.shape)[1:]
        self.kinds[name] = dataset.dtype.base.kind
        if isinstance(where, Contiguous):
            column = self._located[name] = Column(where.dtype, where.shape[1:], [where.offset])
            nbytes = self._row_nbytes[name] = math.prod(column.shape) * column.dtype.itemsize
            self._contiguous.add(name)
            run = functools.partial(_contiguous_run, stored, column, nbytes)
            self._runs[name] = Runs(column.dtype, column.shape, nbytes, 1, run)
            self._columns[name] = functools.partial(contiguous_rows, stored, column)
            return
        reader: ChunkedColumn | LibraryColumn
        if where is None:
            readable(dataset, self._access.reach, name)
            reader = LibraryColumn(stored, self._handle, name, file, dataset, packing, heap_nbytes)
        else:
            reader = ChunkedColumn(stored, name, where, self._verify)
            if (located := reader.located()) is not None:
                self._located[name] = located
        self._columns[name], self._row_nbytes[name] = reader.rows, reader.row_nbytes
        if (runs := reader.runs()) is not None:
            self._runs[name] = runs
            if _is_slow(runs, self._located.get(name), self.count):
                self._slow.add(name)

    def _segment_for(self, names: tuple[str, ...]) -> Segment | None:
        segment = self._segments.get(names)
        if segment is None:
            if len(self._segments) >= _KEPT_SEGMENTS:
                self._segments.clear()
            segment = self._segments[names] = self._new_segment(names)
        return segment

    def _new_segment(self, names: tuple[str, ...]) -> Segment | None:
        located = {n: self._located[n] for n in names if n in self._located and n not in self._slow}
        if len(located) == len(names) and all(
            is_native(column.dtype, len(column.shape)) for column in located.values()
        ):
            return segment_of(self._stored, "dict", self.count, located)
        runs = {name: self._runs[name] for name in names if name in self._runs}
        # The others go into the cache with the slow ones, unless that would waste much of it.
        slow_nbytes = sum(runs[name].row_nbytes for name in runs if name in self._slow)
        other_nbytes = sum(column.row_nbytes for column in runs.values()) - slow_nbytes
        is_worth_it = slow_nbytes and other_nbytes <= max(slow_nbytes, _SMALL_ROW_NBYTES)
        if is_worth_it and len(runs) == len(names) and fits_cache(runs.values(), self.count):
            return cached(self._stored, self.count, runs, self._version)
        return None

    def segment_of(self, fields: tuple[Name, ...]) -> Segment | None:
        wanted = set(fields)
        names = tuple(name for name in self._columns if name in wanted)
        return self._segment_for(names) if names and isinstance(self.segment, Decoded) else None

    def cached_nbytes(self, fields: tuple[Name, ...] | None) -> int:
        names = {name for name in self._runs if fields is None or name in fields}
        if self.segment is None or not names & self._slow:
            names &= self._slow
        return self.count * sum(self._row_nbytes[name] for name in names)

    def blocks(self) -> Blocks:
        """Whole bands of the largest chunks, among all datasets that have a row for each record."""
        found = []
        with errors_of(self.path), contextlib.suppress(FormatError):
            for dataset in contents.stored_datasets(self._handle.get().file).values():
                if dataset.shape and dataset.shape[0] == self.count and not dataset.dtype.hasobject:
                    nbytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
                    found.append(((dataset.chunks or (1,))[0], nbytes))
        bands, row_nbytes = [band for band in found if band[0] > 1], sum(n for _, n in found)
        rows = rows_in_block(bands, row_nbytes)[1]
        # Rows of variable length are not counted, and may be most of the file.
        is_most = self._stored.size // 2 <= self.count * row_nbytes <= MOST_NBYTES
        if not (bands and is_most):
            return super().blocks()
        counts = np.diff(np.append(np.arange(0, self.count, rows), self.count))
        return blocks_of(counts, counts * row_nbytes)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        self._stored.check(numbers[0] if len(numbers) else None)  # h5py would not.
        columns, wanted = {}, set(self._columns if fields is None else fields)
        for name, rows in self._columns.items():
            if name in wanted:
                if name not in self._contiguous:  # whose rows the file's size bounds
                    _require_room(self.path, name, self._row_nbytes[name], numbers)
                columns[name] = rows(numbers)
        return records_of(columns, len(numbers))

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.full_like(numbers, min(sum(self._row_nbytes.values()), 2**40))

    def field_names(self) -> list[Name]:
        return list(self._columns)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        shape = self.shapes.get(name) if isinstance(name, str) else None
        return np.full(self.count, shape[0], np.int64) if shape else None


def _single_values(datasets: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, dataset in itertools.islice(datasets.items(), 64):
        if dataset.shape == ():
            with contextlib.suppress(OSError, TypeError, ValueError):  # It is in no record.
                values[name] = dataset[()].item() if dataset.dtype.kind in "biuf" else None
    return values


def _is_slow(runs: Runs, located: Column | None, count: int) -> bool:
    if located is not None and not located.decompress:
        return False
    if runs.band_rows > 1:
        return True
    # Its rows can be read alone. Once they outgrow the cache, that is much the quicker way.
    is_small = runs.row_nbytes < (_LARGE_ROW_NBYTES if located is None else _SMALL_ROW_NBYTES)
    return is_small and count * runs.row_nbytes <= _LARGE_DATASET_NBYTES


def _contiguous_run(stored: File, column: Column, nbytes: int, start: int, stop: int) -> Any:
    data = stored.read(column.offsets[0] + start * nbytes, (stop - start) * nbytes, start)
    return np.ndarray((stop - start, *column.shape), column.dtype, data)


def _cached_rows(catalog: Catalog, name: str, numbers: NDArray[np.int64]) -> list[Any]:
    return [record[name] for record in catalog.read(numbers)]


def _require_room(path: str, name: str, row_nbytes: int, numbers: NDArray[np.int64]) -> None:
    if row_nbytes * len(numbers) < 2**20:  # not worth a look at the environment
        return
    for limit, count, what in (
        (UNPACKED_BYTES, 1, "a row"),
        (BATCH_BYTES, len(numbers), "a batch"),
    ):
        if row_nbytes * count > limit.get():
            raise unsupported(path, limit.refusal(f"{what} of {name!r}"), numbers[0])
