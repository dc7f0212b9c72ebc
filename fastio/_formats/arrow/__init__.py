"""Arrow's IPC files and streams, Feather 2, and the folders of Hugging Face's `datasets`."""

from __future__ import annotations

import contextlib
from typing import Any

from fastio._base.failures import errors_in, unsupported
from fastio._formats.arrow.contents import MAGIC
from fastio._formats.arrow.shard import ArrowShard
from fastio._formats.base import Options, Probe, Shard
from fastio._formats.tables.messages import CONTINUATION, SCHEMA, Flat
from fastio._formats.tables.shard import TableFormat
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_SUFFIXES = (".arrow", ".arrows", ".stream", ".ipc")


def _is_indices(shard: Any) -> bool:
    """`datasets` keeps the order of a shuffle or a filter in such a file."""
    return shard.names == ["indices"] and all(
        c.description == "uint64" for c in shard.columns.values()
    )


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
        with errors_in(source.path):
            return ArrowShard(source, options)

    def check(self, shards: Any, options: Options) -> Options | None:
        for shard in shards:
            if _is_indices(shard) and shard.source.name.startswith(("cache-", "indices", "tmp")):
                raise unsupported(
                    shard.path,
                    "it holds the indices of a shuffle or a filter by datasets, and no data;"
                    " save_to_disk writes the records themselves",
                )
        return super().check(shards, options)


FORMAT = Arrow()
