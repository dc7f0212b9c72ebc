"""The one reader of files: any number of shards of any format, numbered as one."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, joined
from fastio._base.failures import place
from fastio._base.layouts import Hidden, Name, Selection, missing_field
from fastio._base.records import select_record, split_record
from fastio._base.sequences import LazySequence
from fastio._core import Request, by_member, read_spans
from fastio._formats.base import Shard
from fastio._reading.numbering import Indices, gather
from fastio._reading.reader import Marks, Place, Reader, Route, digest
from fastio._reading.shard_set import ShardSet
from fastio._storage import bulk
from fastio.errors import FastioError

_SEARCHED_RECORDS = 1000


class Stored(Reader):
    def __init__(self, files: ShardSet, selection: Selection = ()) -> None:
        self.files = files
        self.selection = selection
        self.count = sum(files.counts)
        self.native = files.native

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.files, self.selection)

    def _decode(self, shard: Shard, numbers: Indices, for_batch: bool = False) -> list[Any]:
        read = shard.read_for_batch if for_batch else shard.read
        if not self.selection:
            return read(numbers, None)
        records = read(numbers, self.selection[0])
        for k, record in enumerate(records):
            try:
                records[k] = select_record(record, self.selection)
            except ValueError as error:
                raise ValueError(f"{place(shard.path, numbers[k])}: {error}") from None
        return records

    def read(self, indices: Indices) -> list[Any]:
        catalog = self.files.catalog(self.selection)
        if self.files.located:
            return catalog.read(indices)
        if len(indices) > 1:
            self.fetch_ahead(indices)  # from all shards at once
        shards = self.files.shards()

        def read_shard(k: int, numbers: Indices) -> list[Any]:
            if shards[k].segment is not None:
                return catalog.read(numbers + self.files.starts[k])
            return list(map(read_spans, self._decode(shards[k], numbers), numbers.tolist()))

        return gather(self.files.starts, indices, read_shard)

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        if self.files.located:
            request = Request(len(indices))
            self.fill(request, indices, None)
            return request.stream(nbytes)
        if len(indices) == 1:
            return self.read(indices)
        shards, sizes = self.files.shards(), np.empty(len(indices), np.int64)
        for k, numbers, positions in by_member(self.files.starts, indices):
            known = shards[k].sizes(numbers)
            sizes[positions] = nbytes if known is None else known
        return self.read(indices[: max(sizes.cumsum().searchsorted(nbytes), 1)])

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        catalog = self.files.catalog(self.selection)
        if self.files.located:
            request.add(catalog, indices, rows)
            return
        self.fetch_ahead(indices)  # from all shards at once
        shards = self.files.shards()
        for k, numbers, positions in by_member(self.files.starts, indices):
            shard, targets = shards[k], positions if rows is None else rows[positions]
            if shard.segment is None:
                request.put(self._decode(shard, numbers, True), targets, shard.path, numbers)
            else:
                request.add(catalog, indices[positions], targets)

    def fetch_ahead(self, indices: Indices) -> None:
        if not self.files.is_remote:
            return
        catalog = self.files.catalog(self.selection)
        parts = [(catalog, indices)]
        if not self.files.located:
            shards, parts = self.files.shards(), []
            for k, numbers, positions in by_member(self.files.starts, indices):
                if shards[k].segment is not None:
                    parts.append((catalog, indices[positions]))
                elif (encoded := shards[k].expect(numbers)) is not None:
                    parts.append(encoded)
        request, done = Request(sum(len(numbers) for _, numbers in parts)), 0
        for catalog, numbers in parts:
            request.add(catalog, numbers, np.arange(done, done := done + len(numbers)))
        request.fetch_ahead()

    def route(self) -> Route | None:
        return Route(((self.files, self.selection),), None) if self.files.located else None

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Stored(self.files, (*self.selection, names))

    def fields(self, quickly: bool = False) -> list[Name]:
        shards = [shard for shard in self.files.shards() if shard.count] or self.files.shards()
        names: dict[Name, None] = {}
        for shard in shards:
            listed = shard.field_names() if quickly or self.selection else shard.all_field_names()
            if listed is None and shard.segment is not None:
                listed = [
                    name for layout in shard.segment.layouts for name in layout.field_numbers()
                ]
            if listed is None:
                return super().fields()
            names.update(dict.fromkeys(listed))
        if not self.selection:
            return list(names)
        by_position = all(isinstance(name, int) for name in self.selection[-1])
        return list(range(len(self.selection[-1])) if by_position else self.selection[-1])

    def check_fields(self, names: Sequence[Name]) -> None:
        shards = self.files.shards()
        if not (self.count and all(shard.fields_known for shard in shards)):
            return
        present = dict.fromkeys(self.fields())
        if not (
            self.selection
            or all(shard.segment or shard.field_names() for shard in shards if shard.count)
        ):
            # Without a schema, those are only the first record's.
            for index in range(1, self.count):
                if present.keys() >= set(names) or index > _SEARCHED_RECORDS:
                    return
                with contextlib.suppress(FastioError):  # It is raised when the record is read.
                    present.update(dict.fromkeys(split_record(self.read(np.array([index]))[0])[1]))
        for name in names:
            if name not in present:
                raise ValueError(f"{self.files.paths[0]}: {missing_field(name, present)}")

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        stored = name
        for names in reversed(self.selection):
            if isinstance(stored, int) and 0 <= stored < len(names):
                stored = names[stored]
        lengths = np.full(self.count, -1, np.int64)
        files = self.files
        shards = files.shards()

        def fill_in(k: int) -> None:
            start, count = files.starts[k], files.counts[k]
            if count and (known := shards[k].lengths(stored)) is not None:
                lengths[start : start + count] = known[:count]

        if files.is_remote:
            bulk.in_threads(fill_in, len(shards), files.format == "fio")
        else:
            for k in range(len(shards)):
                fill_in(k)
        unknown = np.flatnonzero(lengths < 0)
        lengths[unknown] = self.measure(name, unknown)
        return lengths

    def locate(self, index: int) -> list[Place]:
        k = int(self.files.starts.searchsorted(index, "right")) - 1
        return [(self.files.paths[k], index - int(self.files.starts[k]), None, None)]

    def has(self, name: Hidden) -> bool:
        return any(_column(shard, name) is not None for shard in self.files.shards())

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        shards = self.files.shards()

        def read_shard(k: int, numbers: Indices) -> list[Any]:
            column = _column(shards[k], name)
            if isinstance(column, LazySequence):
                return column.fetch(numbers)
            return [None if column is None else column[number] for number in numbers.tolist()]

        return gather(self.files.starts, indices, read_shard)

    def metadata(self) -> dict[str, Any]:
        return self.files.metadata()

    def fingerprint(self) -> str:
        return digest(self.count, *filter(None, (s.fingerprint() for s in self.files.shards())))

    def marks(self) -> Marks:
        pairs = zip(self.files.shards(), self.files.counts, strict=True)
        return Marks([f"{count} {shard.sample}" for shard, count in pairs], [])

    def blocks(self) -> Blocks:
        pairs = zip(self.files.shards(), self.files.counts, strict=True)
        return joined([shard.blocks().of_view(range(count)) for shard, count in pairs])

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return [(self.files, self.selection)]

    def describe(self) -> str:
        first, more = self.files.paths[0], len(self.files.paths) - 1
        return f"{self.files.format} {first!r}" + (f" and {more:,} more" if more else "")

    def close(self) -> None:
        self.files.close()


def _column(shard: Shard, name: Hidden) -> Sequence[Any] | None:
    return shard.keys if name is Hidden.KEY else shard.properties
