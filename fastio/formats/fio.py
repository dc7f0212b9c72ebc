"""fastio's own format."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Catalog
from fastio._fio import structs
from fastio._fio.chain import follow_chain, shard_name
from fastio._fio.contents import Contents, looks_like_fio
from fastio._layout import Hidden, Name
from fastio.errors import corrupt
from fastio.formats.base import LazySequence, Options, Probe, Shard

OPTIONS = ()


def sniff(probe: Probe) -> bool:
    # An empty file has no content to go by, and must not pass for an empty dataset.
    if probe.is_dir or probe.size:
        return not probe.is_dir and looks_like_fio(probe.head)
    return probe.path.endswith(".fio")


class FioShard(Shard):
    def __init__(self, contents: Contents, verify: bool) -> None:
        super().__init__(contents.path, contents.count, contents.preamble.file_id)
        self.contents = contents
        self.segment = contents.frames
        self.metadata = contents.metadata()
        self.gil_free = not contents.directory.packed
        self.fields_known = not contents.directory.inline
        if not contents.slot.flags & (structs.CLOSED | structs.LIVE):
            self.incomplete = (
                f"its saver is running or did not finish; it has {self.count:,} records"
            )
        names = {field.name for layout in contents.directory.layouts for field in layout.fields}

        def column(name: Hidden) -> Sequence[Any] | None:
            if name not in names:
                return None
            catalog = Catalog([contents.frames], [contents.count], verify)
            return LazySequence(contents.count, functools.partial(catalog.read_hidden, name=name))

        self.keys, self.properties = column(Hidden.KEY), column(Hidden.PROPERTIES)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        columns: list[Any] = self.contents.directory.columns or []
        if name not in columns:
            return None
        stored = self.contents.column(1 + columns.index(name))
        lengths = np.full(self.count, -1, np.int64)
        np.copyto(lengths[: len(stored)], stored, where=stored != structs.NO_LENGTH)
        return lengths

    def fingerprint(self) -> str:
        return self.contents.preamble.file_id.hex()


def open_shard(path: str, options: Options) -> FioShard:
    return FioShard(Contents(path, options.io), options.verify)


def arrange(
    shards: list[FioShard], options: Options, excluded: Callable[[str], bool]
) -> list[FioShard]:
    """The shards that a sharded saver has committed, in order, if none is missing."""
    sharded = [shard for shard in shards if shard.contents.preamble.parts]
    if not sharded:
        return shards
    folder, parts = os.path.dirname(sharded[0].path), sharded[0].contents.preamble.parts
    by_part: dict[int, dict[int, Contents]] = {}
    for shard in shards:
        preamble = shard.contents.preamble
        if preamble.parts != parts or not preamble.part < parts:
            raise corrupt(shard.path, f"it was not saved with {sharded[0].path}, of {parts} parts")
        twin = by_part.setdefault(preamble.part, {}).setdefault(preamble.shard, shard.contents)
        if twin is not shard.contents:
            raise corrupt(shard.path, f"it is the same shard of the same part as {twin.path}")

    opened = {shard.path: shard for shard in shards}
    ordered = []
    for part in range(parts):
        if part not in by_part and excluded(os.path.join(folder, shard_name(part, parts, 0))):
            continue
        found = by_part.get(part, {})
        chain = [
            opened.get(contents.path) or FioShard(contents, options.verify)
            for contents in follow_chain(folder, part, parts, found, options.io, excluded)
        ]
        for shard in chain:  # An append can change the metadata only from the last shard on.
            shard.metadata = {**shard.metadata, **chain[-1].metadata}
        ordered += chain
    return ordered
