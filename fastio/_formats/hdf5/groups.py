"""record="group": each child of the root is a record."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name
from fastio._base.names import natural_key
from fastio._base.sequences import LazySequence
from fastio._core import File
from fastio._formats.base import Shard
from fastio._formats.hdf5 import library
from fastio._formats.hdf5.contents import Access, links_in
from fastio._formats.hdf5.through_h5py import handle_for, read_dataset, read_group
from fastio._formats.listing import Listing
from fastio._storage.source import Source
from fastio.errors import FormatError


class GroupsShard(Shard):
    def __init__(
        self,
        source: Source,
        stored: File,
        root: Any,
        access: Access,
        fields: tuple[Name, ...] | None,
    ) -> None:
        ordered = sorted(links_in(root.id), key=natural_key)
        self._names = Listing(source, ((name, 0, 0) for name in ordered))
        super().__init__(source, len(ordered))
        self.watch(stored)
        self.keys = LazySequence(self.count, self._names.names)
        self._stored, self._fields = stored, fields
        self._handle = handle_for(source, self.version, access)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        records, kinds = [], library.h5py()
        for name, number in zip(self._names.names(numbers), numbers.tolist(), strict=True):
            self._stored.check(number)
            with library.errors_of(self.path, number):
                opened = self._handle.get()
                child = opened.access.open(opened.root.id, name)
                if not isinstance(child, kinds.h5d.DatasetID | kinds.h5g.GroupID):
                    raise FormatError(f"{name!r} is neither a group nor a dataset")
                if isinstance(child, kinds.h5g.GroupID):
                    records.append(read_group(child, fields or self._fields, opened.access))
                else:
                    records.append(read_dataset(child, name, opened.access))
                opened.require_uncut()
        return records
