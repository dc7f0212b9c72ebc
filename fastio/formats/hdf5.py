"""HDF5 files. A record is a row of each dataset, or one of the datasets named 0, 1, ..."""

from __future__ import annotations

import math
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Source, Span, Stride, Table
from fastio._hdf5 import columns, contents, library
from fastio._hdf5.placement import Chunked, Contiguous, locate
from fastio._layout import Name, layout_of
from fastio._limits import UNPACKED_BYTES
from fastio.errors import FormatError
from fastio.formats.base import Options, Probe, Shard

OPTIONS = ()

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MIN_USER_BLOCK = 512


def sniff(probe: Probe) -> bool:
    if probe.head.startswith(_MAGIC):
        return True
    return probe.size > _MIN_USER_BLOCK and _has_magic(Source(probe.path, "pread"))


def _has_magic(source: Source) -> bool:
    """It follows the user block, whose size is zero or a power of two."""
    offset = 0
    while offset + len(_MAGIC) <= source.size:
        if source.read(offset, len(_MAGIC)) == _MAGIC:
            return True
        offset = max(2 * offset, _MIN_USER_BLOCK)
    return False


def open_shard(path: str, options: Options) -> Shard:
    source = Source(path, options.io)
    with library.errors_of(path):
        if not _has_magic(source):
            raise FormatError("it is not an HDF5 file, or is damaged at its start")
        with library.open_file(path) as file:
            if file.mode != "r":
                library.flush_writers(file)
                source = Source(path, options.io)
            library.require_same(file, path, (source.size, source.mtime_ns))
            by_name = any(isinstance(name, str) for name in options.fields or ())
            count = 0 if by_name else contents.numbered_count(file)
            if count:
                return NumberedShard(source, file, count, options.verify)
            return RowsShard(source, file, options)


def compare(shards: Sequence[Shard]) -> None:
    filled = [shard for shard in shards if shard.count]
    for shard in filled[1:]:
        here, there = shard.field_names() or [], filled[0].field_names() or []
        if set(here) != set(there):
            raise FormatError(
                f"{shard.path} has the fields {here} but {filled[0].path} has {there};"
                " choose some with fields=, or leave a shard out with exclude="
            )


def _is_native(dtype: np.dtype[Any], rank: int) -> bool:
    # A lone string batches as a list by every other route, and shards must agree.
    return rank > 0 or dtype.kind != "S"


def _field(name: Name, dtype: np.dtype[Any], rank: int) -> tuple[Name, str, Any, int]:
    return name, "array" if rank else "scalar", dtype, rank


class RowsShard(Shard):
    def __init__(self, source: Source, file: Any, options: Options) -> None:
        datasets = contents.columns_of(file, options.fields)
        super().__init__(source.path, contents.row_count(datasets), (source.size, source.mtime_ns))
        self._columns: dict[Any, columns.Column] = {}
        self._shapes = {}
        handle = None
        native, packed = {}, {}
        for slot, (name, dataset) in enumerate(datasets.items()):
            where = locate(file, dataset, source)
            self._shapes[name] = (*dataset.shape, *dataset.dtype.shape)[1:]
            if isinstance(where, Contiguous):
                self._columns[name] = columns.ContiguousColumn(source, where)
                native[name] = where.dtype, where.offset
            elif isinstance(where, Chunked):
                column = columns.ChunkedColumn(source, name, where, options.verify)
                self._columns[name] = column.keep_last_band()
                if (rows := column.packed_rows()) is not None:
                    native[name], packed[slot] = (where.dtype, 0), rows
            else:
                handle = handle or columns.handle_for(source)
                self._columns[name] = columns.LibraryColumn(source, handle, name, dataset)
        fields = [_field(name, kept[0], len(self._shapes[name])) for name, kept in native.items()]
        if len(native) == len(datasets) and all(_is_native(*field[2:]) for field in fields):
            bases, shapes = [base for _, base in native.values()], list(self._shapes.values())
            layout = layout_of("dict", fields)
            self.segment = Stride(source, layout, self.count, bases, shapes, packed)
            self.gil_free = not packed

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        wanted = numbers.tolist()
        records: list[dict[Name, Any]] = [{} for _ in wanted]
        for name, column in self._columns.items():
            if fields is None or name in fields:
                columns.require_room(self.path, name, column, wanted)
                for record, row in zip(records, column.rows(wanted), strict=True):
                    record[name] = row
        return records

    def field_names(self) -> list[Name]:
        return list(self._columns)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        shape = self._shapes.get(name) if isinstance(name, str) else None
        return np.full(self.count, shape[0], np.int64) if shape else None


class NumberedShard(Shard):
    def __init__(self, source: Source, file: Any, count: int, verify: bool) -> None:
        super().__init__(source.path, count, (source.size, source.mtime_ns))
        self._source = source
        self._verify = verify
        self._handle = columns.handle_for(source)
        # Where each record is, pickled, so as to keep no object for it.
        self._places = bytearray()
        self._bounds = np.zeros(count + 1, np.int64)
        self._lengths = np.full(count, -1, np.int64)
        native = []
        for number in range(count):
            where = locate(file, file[str(number)], source)
            self._places += pickle.dumps(where, 5)
            self._bounds[number + 1] = len(self._places)
            if where is not None and where.shape:
                self._lengths[number] = where.shape[0]
            if isinstance(where, Contiguous) and _is_native(where.dtype, len(where.shape)):
                native.append(where)
        if len(native) == count:
            self.segment = _table(source, native)
            self._places.clear()

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        return list(map(self._record, numbers.tolist()))

    def field_names(self) -> list[Name]:
        return [0]

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        return self._lengths

    def _record(self, number: int) -> Any:
        where = pickle.loads(self._places[self._bounds[number] : self._bounds[number + 1]])
        if isinstance(where, Contiguous):
            span = Span(self._source, where.offset, where.dtype, where.shape)
            return span if where.shape else span.read(number)[()]
        with library.errors_of(self.path, number):
            dataset = where or self._handle.get()[0][str(number)]
            if math.prod(dataset.shape or ()) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
                raise FormatError(UNPACKED_BYTES.refusal("the dataset"))
            if where is None:
                columns.check_chunk_size(dataset)
                value = columns.read_with_h5py(dataset, ())
                library.require_uncut(self._handle.get()[0], self.path, self._source.size)
                return value
        return columns.read_whole(self._source, number, where, self._verify)


def _table(source: Source, records: list[Contiguous]) -> Table:
    kinds: dict[tuple[np.dtype[Any], int], int] = {}
    which = [kinds.setdefault((where.dtype, len(where.shape)), len(kinds)) for where in records]
    layouts = [layout_of("single", [_field(0, *kind)]) for kind in kinds]
    dims = [size for where in records for size in where.shape]
    return Table(source, layouts, [where.offset for where in records], dims, which)
