"""A file whose records are its datasets, which are named 0, 1, ..."""

from __future__ import annotations

import math
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name, layout_of
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, Span, Table
from fastio._formats.base import Shard
from fastio._formats.columns import array_field
from fastio._formats.hdf5 import library
from fastio._formats.hdf5.chunks import read_whole
from fastio._formats.hdf5.contents import Access
from fastio._formats.hdf5.elsewhere import readable, require_link
from fastio._formats.hdf5.packing import packing_of
from fastio._formats.hdf5.placement import Contiguous, is_native, locate
from fastio._formats.hdf5.through_h5py import (
    handle_for,
    read_dataset,
)
from fastio._storage.source import Source
from fastio.errors import FormatError


class NumberedShard(Shard):
    def __init__(
        self, source: Source, stored: File, file: Any, access: Access, count: int, verify: bool
    ) -> None:
        super().__init__(source, count)
        self._stored = stored
        self._verify = verify
        self.watch(stored)
        self._handle = handle_for(source, self.version, access)
        # Where each record is, pickled, so as to keep no object for it.
        self._places = bytearray()
        self._bounds = np.zeros(count + 1, np.int64)
        self._lengths = np.full(count, -1, np.int64)
        native, root = [], access.root(file)
        for number in range(count):
            dataset = root[name := str(number)]
            is_packed = packing_of(dataset.id, name, access.decode) is not None
            where = None if is_packed else locate(file, dataset, stored)
            if where is None:
                require_link(root.id, dataset.id, access.reach, name)
                readable(dataset, access.reach, name)
            self._places += pickle.dumps(where, 5)
            self._bounds[number + 1] = len(self._places)
            if where is not None and where.shape:
                self._lengths[number] = where.shape[0]
            if isinstance(where, Contiguous) and is_native(where.dtype, len(where.shape)):
                native.append(where)
        if len(native) == count:
            self.segment = _table(stored, native)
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
            span = Span(self._stored, where.offset, where.dtype, where.shape)
            return span if where.shape else span.read(number)[()]
        with library.errors_of(self.path, number):
            if where is None:
                self._stored.check(number)
                opened = self._handle.get()
                dataset = opened.root[name := str(number)]
                require_link(opened.root.id, dataset.id, opened.access.reach, name)
                value = read_dataset(dataset.id, name, opened.access)
                opened.require_uncut()
                return value
            if math.prod(where.shape) * where.dtype.itemsize > UNPACKED_BYTES.get():
                raise FormatError(UNPACKED_BYTES.refusal("the dataset"))
        return read_whole(self._stored, number, where, self._verify)


def _table(stored: File, records: list[Contiguous]) -> Table:
    kinds: dict[tuple[np.dtype[Any], int], int] = {}
    which = [kinds.setdefault((where.dtype, len(where.shape)), len(kinds)) for where in records]
    layouts = [layout_of("single", [array_field(0, *kind)]) for kind in kinds]
    dims = [size for where in records for size in where.shape]
    return Table(stored, layouts, [where.offset for where in records], dims, which)
