"""fastio's own format."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.classes import joint_classes
from fastio._base.failures import corrupt
from fastio._base.layouts import Hidden, Name
from fastio._base.records import merged
from fastio._base.sequences import LazySequence
from fastio._core import Request, catalog_of
from fastio._formats.base import Format, Options, Probe, Shard
from fastio._formats.fio.chain import follow_chain, shard_name
from fastio._formats.fio.contents import Contents, looks_like_fio
from fastio._formats.fio.structs import BLOCK_BYTES, CLOSED, LIVE, NO_LENGTH
from fastio._storage import bulk
from fastio._storage.source import Source
from fastio.errors import FastioError


class FioShard(Shard):
    index_nbytes = 0

    def __init__(self, contents: Contents, verify: bool) -> None:
        super().__init__(contents.source, contents.count)
        self.contents = contents
        self.segment = contents.frames
        self.version = contents.preamble.file_id.hex()
        self.gil_free = not contents.directory.compressed
        self.has_all_fields = not contents.directory.inline
        if not contents.slot.flags & (CLOSED | LIVE):
            self.incomplete = (
                f"its saver is running or did not finish; it has {self.count:,} records"
            )
        names = {field.name for layout in contents.directory.layouts for field in layout.fields}

        def column(name: Hidden) -> Sequence[Any] | None:
            if name not in names:
                return None
            catalog = catalog_of(contents.frames, verify)
            return LazySequence(contents.count, functools.partial(catalog.read_hidden, name=name))

        self._all_names: tuple[Name, ...] | None = None
        self.keys, self.properties = column(Hidden.KEY), column(Hidden.PROPERTIES)

    def all_field_names(self) -> tuple[Name, ...]:
        if self._all_names is None:  # Some frames carry their own schema.
            layouts = dict.fromkeys(self.contents.directory.layouts)
            catalog = catalog_of(self.contents.frames, False)
            for start in range(0, self.count, 4096):
                numbers = np.arange(start, min(start + 4096, self.count))
                request = Request(len(numbers))
                request.add(catalog, numbers)
                layouts.update(dict.fromkeys(request.layouts()))
            self._all_names = tuple({n: None for layout in layouts for n in layout.field_numbers()})
        return self._all_names

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        columns: list[Any] = self.contents.directory.columns or []
        if name not in columns:
            return None
        stored = self.contents.column(1 + columns.index(name))
        lengths = np.full(self.count, -1, np.int64)
        np.copyto(lengths[: len(stored)], stored, where=stored != NO_LENGTH)
        return lengths

    def nbytes(self) -> int:
        return self.contents.frames.file.size


class Fio(Format):
    opens_by_headers = True

    def sniff(self, probe: Probe) -> bool:
        # An empty file has no content to go by, and must not pass for an empty dataset.
        if probe.is_folder or probe.size:
            return not probe.is_folder and looks_like_fio(probe.head)
        return probe.source.name.lower().endswith(".fio")

    def open(self, source: Source, options: Options) -> FioShard:
        return FioShard(Contents(source, options.io), options.verify)

    def arrange(self, shards: list[FioShard], options: Options) -> list[FioShard]:
        """The shards that a sharded saver has committed, in order, if none is missing."""
        sharded = [shard for shard in shards if shard.contents.preamble.parts]
        if not sharded:
            return shards
        folder, parts = sharded[0].source.parent, sharded[0].contents.preamble.parts
        by_part: dict[int, dict[int, Contents]] = defaultdict(dict)
        for shard in shards:
            preamble = shard.contents.preamble
            if preamble.parts != parts or not preamble.part < parts:
                raise corrupt(
                    shard.path, f"it was not saved with {sharded[0].path}, of {parts} parts"
                )
            twin = by_part[preamble.part].setdefault(preamble.shard, shard.contents)
            if twin is not shard.contents:
                raise corrupt(shard.path, f"it is the same shard of the same part as {twin.path}")

        opened = {shard.path: shard for shard in shards}
        ordered, excluded = [], options.exclusion
        for part in sorted(by_part) if options.partial else range(parts):
            if part not in by_part and excluded(folder.child(shard_name(part, parts, 0)).path):
                continue
            found = by_part[part]
            chain = follow_chain(folder, part, parts, found, options.io, excluded, options.partial)
            ordered += [opened.get(one.path) or FioShard(one, options.verify) for one in chain]
        return ordered

    def check(self, shards: Sequence[FioShard], options: Options) -> None:
        # Not in `open`: a worker opens the files again, perhaps while a later job appends to them.
        unfinished = [shard.path for shard in shards if shard.contents.is_unfinished_job]
        if unfinished and not options.partial:
            raise corrupt(
                unfinished[0],
                "the job that saves it is running or did not finish; run that to its end, or"
                " give partial=True to read what it has committed",
            )
        if len(shards) > 1:
            with contextlib.suppress(FastioError):  # Damaged metadata raises when it is asked for.
                _classes(shards)

    def metadata(self, shards: Sequence[FioShard]) -> dict[str, Any]:
        last = {_saver_of(shard): shard.contents for shard in shards}
        # An append changes the metadata only from the last shard on, so that one comes first.
        ranked = [one for shard in shards for one in (last[_saver_of(shard)], shard.contents)]
        return merged(one.metadata() for one in _with_distinct_metadata(ranked)) | _classes(shards)


def _with_distinct_metadata(files: list[Contents]) -> list[Contents]:
    """The first with each metadata block. A saver gives all its shards equal ones."""
    places = {one.file: [(one.slot.metadata, one.slot.metadata + BLOCK_BYTES)] for one in files}
    bulk.prepare_reads(places)
    distinct: dict[Any, Contents] = {}
    for one in files:
        distinct.setdefault(one.metadata_checksum(), one)
    return list(distinct.values())


def _classes(shards: Sequence[FioShard]) -> dict[str, Any]:
    """Raises if two savers number their classes differently."""
    last = {_saver_of(shard): shard.contents for shard in shards if shard.contents.slot.metadata}
    distinct = _with_distinct_metadata(list(last.values())) if len(last) > 1 else []
    return joint_classes((one.path, one.metadata()) for one in distinct) if distinct[1:] else {}


def _saver_of(shard: FioShard) -> Hashable:
    preamble = shard.contents.preamble
    return (shard.source.parent.path, preamble.part) if preamble.parts else shard.path


FORMAT = Fio()
