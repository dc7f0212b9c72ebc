"""Arrow's IPC files and streams, Feather 2, and the folders of Hugging Face's `datasets`."""

from __future__ import annotations

import contextlib
from typing import Any

from fastio._base.failures import unsupported
from fastio._formats.arrow.batches import Batches
from fastio._formats.arrow.contents import MAGIC, Contents
from fastio._formats.base import Options, Probe, Shard
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.messages import CONTINUATION, SCHEMA, Flat
from fastio._formats.tables.shard import TableFormat, TableShard
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_SUFFIXES = (".arrow", ".arrows", ".stream", ".ipc")


class Arrow(TableFormat):
    def sniff(self, probe: Probe) -> bool:
        head = probe.head
        if head.startswith(MAGIC):
            return True
        is_named = probe.source.name.lower().endswith(_SUFFIXES)
        if not (head.startswith(CONTINUATION) or is_named):
            return False
        with contextlib.suppress(CorruptDataError):
            return Flat(head[8 if head.startswith(CONTINUATION) else 4 :]).number(1, "B") == SCHEMA
        return is_named and head.startswith(CONTINUATION)

    def open(self, source: Source, options: Options) -> Shard:
        pyarrow(path=source.path)
        contents = Contents(source.open(options.io), options.partial)
        return TableShard(source, Batches(contents), options)

    def check(self, shards: Any, options: Options) -> Options | None:
        for shard in shards:
            types = [column.description for column in shard.columns.values()]
            is_indices = shard.names == ["indices"] and set(types) <= {"uint64"}
            if is_indices and shard.source.name.startswith(("cache-", "indices", "tmp")):
                raise unsupported(
                    shard.path,
                    "it holds the indices of a shuffle or a filter by datasets, and no data;"
                    " save_to_disk writes the records themselves",
                )
        return super().check(shards, options)


FORMAT = Arrow()
