"""A file whose records are the children of its root, each whole."""

from __future__ import annotations

import math
import pickle
from typing import Any

import numpy as np

from fastio._base.failures import unsupported
from fastio._base.layouts import Name, layout_of
from fastio._base.limits import UNPACKED_BYTES
from fastio._base.names import natural_key
from fastio._base.sequences import LazySequence
from fastio._core import File, Span, Table
from fastio._formats.base import Fields, Numbers, Options, Shard
from fastio._formats.columns import array_field
from fastio._formats.hdf5.chunks import read_whole
from fastio._formats.hdf5.contents import Access, links_in
from fastio._formats.hdf5.elsewhere import readable
from fastio._formats.hdf5.packing import packing_of
from fastio._formats.hdf5.placement import Contiguous, is_native, locate
from fastio._formats.hdf5.through_h5py import Reader, read_child
from fastio._formats.listing import Listing
from fastio._storage.source import Source


class GroupsShard(Shard):
    """record="group": they may be groups or datasets, of any names. h5py reads them."""

    def __init__(self, source: Source, stored: File, access: Access, options: Options) -> None:
        ordered = sorted(links_in(access.root.id), key=natural_key)
        super().__init__(source, len(ordered))
        self._names = Listing(source, ((name, 0, 0) for name in ordered)).names
        self.keys = LazySequence(self.count, self._names)
        self.watch(stored)
        self._reader, self._fields = Reader(source, stored, self.version, options), options.fields

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        named = zip(self._names(numbers), numbers.tolist(), strict=True)
        fields = fields or self._fields
        return [self._reader.read(number, read_child, name, fields) for name, number in named]


class NumberedShard(Shard):
    """They are datasets named 0, 1, ... h5py reads only those that can't be located."""

    def __init__(self, source: Source, stored: File, access: Access, options: Options) -> None:
        super().__init__(source, count := len(access.root))
        self._stored, self._verify = stored, options.verify
        self.watch(stored)
        self._reader = Reader(source, stored, self.version, options)
        # Where each record is, pickled, so as to keep no object for it.
        self._places = bytearray()
        self._bounds = np.zeros(count + 1, np.int64)
        self._lengths = np.full(count, -1, np.int64)
        native = []
        for number in range(count):
            dataset = access.root[name := str(number)]
            is_packed = packing_of(dataset.id, name, access.decode) is not None
            where = None if is_packed else locate(access.file, dataset, stored)
            if where is None:
                access.reach.require_link(access.root.id, dataset.id, name)
                readable(dataset, access.reach, name)
            elif where.shape:
                self._lengths[number] = where.shape[0]
            self._places += pickle.dumps(where, 5)
            self._bounds[number + 1] = len(self._places)
            if isinstance(where, Contiguous) and is_native(where.dtype, len(where.shape)):
                native.append(where)
        if len(native) == count:
            self.segment = _table(stored, native)
            self._places.clear()

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        return list(map(self._record, numbers.tolist()))

    def field_names(self) -> list[Name]:
        return [0]

    def lengths(self, name: Name) -> Numbers:
        return self._lengths

    def _record(self, number: int) -> Any:
        where = pickle.loads(self._places[self._bounds[number] : self._bounds[number + 1]])
        if where is None:
            return self._reader.read(number, read_child, str(number))
        if isinstance(where, Contiguous):
            span = Span(self._stored, where.offset, where.dtype, where.shape)
            return span if where.shape else span.read(number)[()]
        if math.prod(where.shape) * where.dtype.itemsize > UNPACKED_BYTES.get():
            raise unsupported(self.path, UNPACKED_BYTES.refusal("the dataset"), number)
        return read_whole(self._stored, number, where, self._verify)


def _table(stored: File, records: list[Contiguous]) -> Table:
    kinds: dict[tuple[np.dtype[Any], int], int] = {}
    which = [kinds.setdefault((where.dtype, len(where.shape)), len(kinds)) for where in records]
    layouts = [layout_of("single", [array_field(0, *kind)]) for kind in kinds]
    dims = [size for where in records for size in where.shape]
    return Table(stored, layouts, [where.offset for where in records], dims, which)
