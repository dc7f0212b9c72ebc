"""The one reader of files: any number of shards of any format, numbered as one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastio import formats
from fastio._core import Catalog, Request, read_spans
from fastio._layout import Hidden, Name, Selection, select_record
from fastio._readers import (
    Indices,
    Reader,
    by_part,
    digest,
    gather,
    merged,
    require_fields,
    starts_of,
)
from fastio.errors import place, replaced
from fastio.formats.base import LazySequence, Options, Shard

CLOSED = "the dataset is closed"


class ShardSet:
    """Open shards. Pickled, it is their paths and identities, and opens them at its first use."""

    def __init__(self, format: str, options: Options, shards: Sequence[Shard]) -> None:
        self.format = format
        self.options = options
        self.paths = [shard.path for shard in shards]
        self.identities = [shard.identity for shard in shards]
        self.counts = [shard.count for shard in shards]
        self.starts = starts_of(self.counts)
        self.located = all(shard.segment is not None for shard in shards)
        self.native = self.located and all(shard.gil_free for shard in shards)
        self.closed = False
        self._open: tuple[Sequence[Shard], Catalog] | None = self._catalogue(shards)

    def _catalogue(self, shards: Sequence[Shard]) -> tuple[Sequence[Shard], Catalog]:
        segments = [shard.segment for shard in shards]
        return shards, Catalog(segments, self.counts, self.options.verify)

    def __getstate__(self) -> dict[str, Any]:
        if self.closed:
            raise ValueError(CLOSED)
        return {**vars(self), "_open": None}

    def get(self) -> tuple[Sequence[Shard], Catalog]:
        """The caller's references keep the files open, whatever another thread closes."""
        opened = self._open
        if self.closed:
            raise ValueError(CLOSED)
        if opened is None:  # Two threads may both get here; a lock would not survive a fork.
            shards = [self._reopen(k) for k in range(len(self.paths))]
            opened = self._open = self._catalogue(shards)
        return opened

    def _reopen(self, k: int) -> Shard:
        shard = formats.load(self.format).open_shard(self.paths[k], self.options)
        if shard.identity != self.identities[k] or shard.count < self.counts[k]:
            raise replaced(self.paths[k])
        return shard

    def close(self) -> None:
        self.closed = True
        self._open = None


@functools.lru_cache(maxsize=256)
def _shared(selection: Selection) -> Selection:
    """The core tells selections apart by address, so equal ones should be one object."""
    return selection


class Stored(Reader):
    def __init__(self, files: ShardSet, selection: Selection = ()) -> None:
        self.files = files
        self.selection = _shared(selection)
        self.count = sum(files.counts)
        self.native = files.native

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.files, self.selection)

    def _decode(self, shard: Shard, numbers: Indices) -> list[Any]:
        if not self.selection:
            return shard.read(numbers, None)
        records = shard.read(numbers, self.selection[0])
        for k, record in enumerate(records):
            try:
                records[k] = select_record(record, self.selection)
            except ValueError as error:
                raise ValueError(f"{place(shard.path, numbers[k])}: {error}") from None
        return records

    def read(self, indices: Indices) -> list[Any]:
        shards, catalog = self.files.get()
        if self.files.located:
            return catalog.read(indices, self.selection)

        def read_shard(k: int, numbers: Indices) -> list[Any]:
            if shards[k].segment is not None:
                return catalog.read(numbers + self.files.starts[k], self.selection)
            return list(map(read_spans, self._decode(shards[k], numbers), numbers.tolist()))

        return gather(self.files.starts, indices, read_shard)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        shards, catalog = self.files.get()
        if self.files.located:
            request.add(catalog, indices, rows, self.selection)
            return
        for k, numbers, positions in by_part(self.files.starts, indices):
            shard, targets = shards[k], positions if rows is None else rows[positions]
            if shard.segment is None:
                request.put(self._decode(shard, numbers), targets, shard.path, numbers)
            else:
                request.add(catalog, indices[positions], targets, self.selection)

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Stored(self.files, (*self.selection, names))

    def fields(self) -> list[Name]:
        shards = [shard for shard in self.files.get()[0] if shard.count] or self.files.get()[0]
        names: dict[Name, None] = {}
        for shard in shards:
            listed = shard.field_names()
            if listed is None and shard.segment is not None:
                listed = [name for layout in shard.segment.layouts for name in layout.slots()]
            if listed is None:
                return super().fields()
            names.update(dict.fromkeys(listed))
        if not self.selection:
            return list(names)
        by_position = all(isinstance(name, int) for name in self.selection[-1])
        return list(range(len(self.selection[-1])) if by_position else self.selection[-1])

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.count and all(shard.fields_known for shard in self.files.get()[0]):
            try:
                require_fields(names, self.fields())
            except ValueError as error:
                if type(error) is not ValueError:
                    raise
                raise ValueError(f"{self.files.paths[0]}: {error}") from None

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        stored = name
        for names in reversed(self.selection):
            if isinstance(stored, int) and 0 <= stored < len(names):
                stored = names[stored]
        lengths = np.full(self.count, -1, np.int64)
        files = self.files
        for shard, start, count in zip(files.get()[0], files.starts, files.counts, strict=True):
            known = shard.lengths(stored) if count else None
            if known is not None:
                lengths[start : start + count] = known[:count]
        unknown = np.flatnonzero(lengths < 0)
        lengths[unknown] = self.measure(name, unknown)
        return lengths

    def has(self, name: Hidden) -> bool:
        return any(_column(shard, name) is not None for shard in self.files.get()[0])

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        shards = self.files.get()[0]

        def read_shard(k: int, numbers: Indices) -> list[Any]:
            column = _column(shards[k], name)
            if isinstance(column, LazySequence):
                return column.fetch(numbers)
            return [None if column is None else column[number] for number in numbers.tolist()]

        return gather(self.files.starts, indices, read_shard)

    def metadata(self) -> dict[str, Any]:
        return merged([shard.metadata for shard in self.files.get()[0]])

    def fingerprint(self) -> str:
        return digest(self.count, *filter(None, (s.fingerprint() for s in self.files.get()[0])))

    def describe(self) -> str:
        first, more = self.files.paths[0], len(self.files.paths) - 1
        return f"{self.files.format} {first!r}" + (f" and {more:,} more" if more else "")

    def close(self) -> None:
        self.files.close()


def _column(shard: Shard, name: Hidden) -> Sequence[Any] | None:
    return shard.keys if name is Hidden.KEY else shard.properties
