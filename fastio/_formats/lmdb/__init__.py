"""An LMDB database, as a folder or a single file. Each value is a record."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._codecs import decode_all
from fastio._formats.base import RECORD, Format, Option, Options, Probe, Shard
from fastio._formats.lmdb.btree import is_lmdb
from fastio._formats.lmdb.database import Database, open_tree
from fastio._formats.lmdb.groups import GroupsShard
from fastio._formats.lmdb.order import cached_records
from fastio._formats.opaque import CODEC
from fastio._formats.ranges import in_groups
from fastio._storage.source import Source

DATA_NAME = "data.mdb"


class ValuesShard(Database):
    def __init__(self, source: Source, options: Options) -> None:
        file, tree = open_tree(source, options)
        entries = cached_records(file, tree, options)
        super().__init__(source, len(entries.sizes), file, tree, entries)
        self.keys = LazySequence(self.count, self._keys.read)
        self.encoded = self._values.catalog
        self._decode = self._decoder(range(self.count), options)
        if options.extra.get("order") == "numeric":
            self.version += " numeric"

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        stored = in_groups(self._values.read, numbers, self._sizes)
        return decode_all(self._decode, stored, self.path, numbers)

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64] | None:
        return None if self._has_users_codec else self._sizes[numbers]


class Lmdb(Format):
    options = (CODEC, RECORD, Option("order", "key or numeric.", metavar="ORDER"))
    records = ("row", "group")

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return probe.source.child(DATA_NAME).is_file()
        return is_lmdb(probe.head)

    def open(self, source: Source, options: Options) -> Shard:
        order = options.extra.get("order")
        if order not in (None, "key", "numeric"):
            raise ValueError(f"order must be 'key' or 'numeric', not {order!r}")
        kind = GroupsShard if options.extra.get("record") == "group" else ValuesShard
        return kind(source.child(DATA_NAME) if source.is_folder() else source, options)


FORMAT = Lmdb()
