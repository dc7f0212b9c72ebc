"""What the shards of a database share, however its entries make records."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastio._base.failures import refused
from fastio._codecs import values
from fastio._codecs.values import Decoder
from fastio._core import File, crc32c
from fastio._formats.base import Options, Shard
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.order import Values, keys_of
from fastio._formats.opaque import decoder_for
from fastio._storage.source import Source


def open_tree(source: Source, options: Options) -> tuple[File, Tree]:
    values.check(options.extra.get("codec"), values.GENERAL)
    file = source.open(options.io, growing=True)
    file.watch(0, 0)  # Its meta pages are compared after each read, wherever its path leads.
    return file, Tree(file)


class Database(Shard):
    _has_users_codec = False  # which runs only for a record that is asked for, and never ahead

    def __init__(
        self, source: Source, count: int, file: File, tree: Tree, entries: Entries
    ) -> None:
        super().__init__(source, count)
        self.version = f"{source.open('pread').watch()} {crc32c(b''.join(tree.metas)):08x}"
        self._keys = keys_of(file, tree, entries)
        if named := self._keys.read(np.flatnonzero(entries.sizes < 0)[:5]):
            names = ", ".join(repr(name.rstrip(b"\0").decode(errors="replace")) for name in named)
            raise refused(self.path, f"holds named databases ({names}), which are not supported")
        self._sizes = entries.sizes
        self._values = Values(file, tree, entries.offsets, entries.sizes)

    def _decoder(self, rows: Any, options: Options) -> Decoder:
        self._has_users_codec = callable(options.extra.get("codec"))
        firsts = (
            self._values.read(np.array([row], np.int64))[0] for row in rows[: values.GUESS_RECORDS]
        )
        return decoder_for(self.path, options, values.GENERAL, firsts)[1]
