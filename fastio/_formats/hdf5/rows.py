"""A file whose records are a row of each dataset.

A column's rows come from the file through the core where they can, else from the cache where they
are slow to reach, and else from the column itself at each read.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, blocks_of
from fastio._base.failures import unsupported
from fastio._base.layouts import Field, Name
from fastio._base.limits import BATCH_BYTES, UNPACKED_BYTES
from fastio._core import Catalog, File, Segment, catalog_of
from fastio._formats.base import Fields, Numbers, Options
from fastio._formats.columns import ArraysShard, Column, ContiguousColumn, segment_of
from fastio._formats.hdf5 import contents
from fastio._formats.hdf5.cached import MOST_NBYTES, cached, field_of, rows_in_block
from fastio._formats.hdf5.chunks import ChunkedColumn
from fastio._formats.hdf5.contents import Access
from fastio._formats.hdf5.conventions import misreading
from fastio._formats.hdf5.direct import DirectColumn
from fastio._formats.hdf5.elsewhere import readable
from fastio._formats.hdf5.packing import packing_of
from fastio._formats.hdf5.placement import Contiguous, is_native, locate
from fastio._formats.hdf5.through_h5py import LibraryColumn, Reader
from fastio._storage.cache.entries import stamp_of
from fastio._storage.cache.pieces import Decoded
from fastio._storage.source import Source
from fastio.errors import FormatError

_LARGE_ROW_NBYTES = 2**14  # From here on, a call for each row costs little beside its bytes.
_SMALL_ROW_NBYTES = 2**10
_LARGE_DATASET_NBYTES = 2**32


class RowsShard(ArraysShard):
    has_own_blocks = True

    def __init__(self, source: Source, stored: File, access: Access, options: Options) -> None:
        found = contents.chosen_datasets(access, options.fields)
        is_unasked = found and options.fields is None and options.extra.get("record") is None
        if is_unasked and (cause := misreading(access.root, found, access.group)):
            raise FormatError(cause)
        datasets = found if options.fields else contents.with_rows(found)
        super().__init__(source, contents.row_count(datasets), {})
        self.single_values = _single_values(found) if is_unasked else {}
        self.watch(stored)
        self._stored, self._reader = stored, Reader(source, stored, self.version, options)
        self._cacheable: dict[str, Field] = {}
        self._sizes = {name: data.id.get_storage_size() for name, data in datasets.items()}
        heap_nbytes = stored.size - sum(self._sizes.values())
        for name, dataset in datasets.items():
            self._add(name, dataset, access, options.verify, heap_nbytes // max(self.count, 1))
        self._slow = {
            name
            for name in self._cacheable
            if _is_slow(self.columns[name], self.count, stored.size)
        }
        self._version = self._slow and stamp_of(stored), options.verify, access.decode, access.group
        self.segment = self._new_segment(self.columns)
        self.gil_free = all(field.kind != "object" for field in self._cacheable.values()) and (
            isinstance(self.segment, Decoded)
            or not any(column.decompress for column in self.columns.values())
        )
        # Where the columns make no segment together, the core still reads those that it can.
        self._catalogs: dict[str, Catalog] = {}
        for name, column in self.columns.items() if self.segment is None else ():
            segment = self._new_segment([name]) if name in self._slow else None
            if segment is None and column.block_rows:
                segment = segment_of(stored, "dict", self.count, {name: column})
            if segment is not None:
                self._catalogs[name] = catalog_of(segment, False)

    def _add(self, name: str, dataset: Any, access: Access, verify: bool, heap_nbytes: int) -> None:
        unpack = packing_of(dataset.id, name, access.decode)
        where = locate(access.file, dataset, self._stored) if unpack is None else None
        # The cache would not see a change to another file.
        is_elsewhere = where is None and (
            dataset.id.fileno != access.file.id.fileno or dataset.is_virtual or dataset.external
        )
        column: Column
        if where is None:
            readable(dataset, access.reach, name)
            # Where no chunk was ever written, libhdf5 gives any number for the size of one.
            if is_elsewhere or unpack is not None or not self._sizes[name]:
                column = LibraryColumn(self._reader, name, dataset, unpack, heap_nbytes)
            else:
                column = DirectColumn(
                    self._reader, name, dataset, heap_nbytes, self._stored, verify
                )
        elif isinstance(where, Contiguous):
            column = ContiguousColumn(self._stored, where.dtype, where.shape[1:], where.offset)
        else:
            column = ChunkedColumn(self._stored, name, where, verify)
            column.offer_to_core()
        self.columns[name] = column
        if not is_elsewhere and (field := field_of(name, column)):
            self._cacheable[name] = field

    def _new_segment(self, names: Collection[str]) -> Segment | None:
        columns = {name: self.columns[name] for name in names}
        if self._slow.isdisjoint(names):
            is_located = all(_is_located(column) for column in columns.values())
            return segment_of(self._stored, "dict", self.count, columns) if is_located else None
        # The others go into the cache with the slow ones, unless that would waste much of it.
        slow_nbytes = sum(columns[name].row_nbytes for name in self._slow.intersection(names))
        other_nbytes = sum(column.row_nbytes for column in columns.values()) - slow_nbytes
        is_worth_it = slow_nbytes and other_nbytes <= max(slow_nbytes, _SMALL_ROW_NBYTES)
        if not (is_worth_it and self._cacheable.keys() >= set(names)):
            return None
        fields = {self._cacheable[name]: column for name, column in columns.items()}
        return cached(self._stored, self.count, fields, self._version)

    def segment_of(self, fields: tuple[Name, ...]) -> Segment | None:
        names = self.chosen(fields)
        is_narrower = isinstance(self.segment, Decoded) and 0 < len(names) < len(self.columns)
        return self._new_segment(names) if is_narrower else None

    def cached_nbytes(self, fields: Fields) -> int:
        names = set(self.chosen(fields))
        if self.segment is None or not names & self._slow:
            names &= self._slow
        decoded = self.count * sum(self.columns[name].row_nbytes for name in names)
        return super().cached_nbytes(fields) + decoded

    def blocks(self) -> Blocks:
        """Whole bands of the largest chunks, among all datasets that have a row for each record."""
        found = self._reader.read(None, _bands, self.count)
        bands, row_nbytes = [band for band in found if band[0] > 1], sum(n for _, n in found)
        rows = rows_in_block(bands, row_nbytes)[1]
        # Rows of variable length are not counted, and may be most of the file.
        is_most = self._stored.size // 2 <= self.count * row_nbytes <= MOST_NBYTES
        if not (bands and is_most):
            return super().blocks()
        counts = np.diff(np.append(np.arange(0, self.count, rows), self.count))
        return blocks_of(counts, counts * row_nbytes)

    def rows_of(self, name: str, numbers: Numbers) -> list[Any]:
        column = self.columns[name]
        nbytes = column.row_nbytes * len(numbers)
        # The file's size bounds contiguous rows. Small ones are not worth a look at the limits.
        if nbytes >= 2**20 and not isinstance(column, ContiguousColumn):
            path, number = self.path, int(numbers[0])
            if column.row_nbytes > UNPACKED_BYTES.get():
                raise unsupported(path, UNPACKED_BYTES.refusal(f"a row of {name!r}"), number)
            if nbytes > BATCH_BYTES.get():
                raise unsupported(path, BATCH_BYTES.refusal(f"a batch of {name!r}"), number)
        if name in self._catalogs:
            return [record[name] for record in self._catalogs[name].read(numbers)]
        return column.rows(numbers)


def _bands(access: Access, count: int) -> list[tuple[int, int]]:
    """The rows in a chunk and the bytes in a row, of each plain dataset that has `count` rows."""
    found = []
    with contextlib.suppress(FormatError):
        for dataset in contents.stored_datasets(access.file).values():
            if dataset.shape and dataset.shape[0] == count and not dataset.dtype.hasobject:
                nbytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
                found.append(((dataset.chunks or (1,))[0], nbytes))
    return found


def _single_values(datasets: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, dataset in itertools.islice(datasets.items(), 64):
        if dataset.shape == ():
            with contextlib.suppress(OSError, TypeError, ValueError):  # It is in no record.
                values[name] = dataset[()].item() if dataset.dtype.kind in "biuf" else None
    return values


def _is_located(column: Column) -> bool:
    return column.offsets is not None and is_native(column.dtype, len(column.shape))


def _is_slow(column: Column, count: int, file_nbytes: int) -> bool:
    if column.offsets is not None and not column.decompress:
        # The core leaves lone strings to Python, unless they are cached with the other columns.
        return not _is_located(column) and file_nbytes <= _LARGE_DATASET_NBYTES
    if column.band_rows > 1:
        return True
    # Its rows can be read alone. Once they outgrow the cache, that is much the quicker way.
    is_small = column.row_nbytes < (_SMALL_ROW_NBYTES if column.decompress else _LARGE_ROW_NBYTES)
    return is_small and count * column.row_nbytes <= _LARGE_DATASET_NBYTES
