"""The one reader of files: any number of shards of any format, numbered as one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.failures import place, reworded
from fastio._base.field_paths import missing_field, top_field, top_fields
from fastio._base.layouts import Field, Hidden, Layout, Name, Selection
from fastio._base.records import select_record, split_record
from fastio._base.sequences import LazySequence
from fastio._base.shards import Shards
from fastio._core import Catalog, Request, by_member, read_spans, request_of
from fastio._formats.base import Shard
from fastio._storage import cache
from fastio._storage.cache import room
from fastio._views.field_types import common_types
from fastio._views.lengths import MOST_PRIVATE_RECORDS, Lengths
from fastio._views.numbering import Indices, gather
from fastio._views.reader import Place, Reader, Route, Signature, digest
from fastio._views.shard_set import ShardSet
from fastio._views.stored_lengths import StoredLengths
from fastio.collate import Collation
from fastio.errors import FastioError

_SEARCHED_RECORDS = 1000


class Stored(Reader):
    def __init__(self, files: ShardSet, selection: Selection = ()) -> None:
        super().__init__(sum(files.counts))
        self.files, self.selection, self.native = files, selection, files.native
        self._handles = files.handles(selection)
        opener = functools.partial(files.segments, selection)
        self._catalog = Catalog(self._handles, files.counts, opener)
        self._is_in_place = files.has_segments and not files.has_copies
        if files.has_segments:  # A frame of Python less is a tenth of the time.
            vars(self)["item"] = self._catalog.item

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.files, self.selection)

    def _by_shard(self, indices: Indices) -> Iterator[tuple[Shard, Indices, Indices]]:
        """The shards that hold these, each with their numbers in it and their places here."""
        groups = by_member(self.files.starts, indices)
        self.files.prepare([k for k, _, _ in groups])
        return ((self.files.shard(k), numbers, places) for k, numbers, places in groups)

    def _decode(self, shard: Shard, numbers: Indices, for_batch: bool = False) -> list[Any]:
        read = shard.read_for_batch if for_batch else shard.read
        if not self.selection:
            return read(numbers, None)
        records = read(numbers, self.selection[0])
        for k, record in enumerate(records):
            try:
                records[k] = select_record(record, self.selection)
            except ValueError as error:
                placed = ValueError(f"{place(shard.path, numbers[k])}: {error}")
                raise reworded(error, placed) from None
        return records

    def read(self, indices: Indices) -> list[Any]:
        if self.files.has_segments:
            return self._catalog.read(indices)
        if len(indices) > 1 and self.files.is_remote:
            self.fetch_ahead(indices)  # from all shards at once

        def read_shard(k: int, numbers: Indices) -> list[Any]:
            shard = self.files.shard(k)
            if shard.segment is not None:
                return self._catalog.read(numbers + self.files.starts[k])
            return list(map(read_spans, self._decode(shard, numbers), numbers.tolist()))

        return gather(self.files.starts, indices, read_shard)

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        if self.files.has_segments:
            return self.filled(indices).stream(nbytes)
        if len(indices) == 1:
            return self.read(indices)
        sizes = np.empty(len(indices), np.int64)
        for shard, numbers, positions in self._by_shard(indices):
            known = shard.sizes(numbers)
            sizes[positions] = nbytes if known is None else known
        return self.read(indices[: max(sizes.cumsum().searchsorted(nbytes), 1)])

    def request(self, indices: Any, collation: Collation) -> Request:
        if self._is_in_place and not collation.decodes:
            return request_of(self._catalog, indices, collation)
        return super().request(indices, collation)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        if self.files.has_segments:
            request.add(self._catalog, indices, rows)
            if self.files.has_copies:
                cache.make_way()
            return
        if self.files.is_remote:
            self.fetch_ahead(indices)  # from all shards at once
        for shard, numbers, positions in self._by_shard(indices):
            targets = positions if rows is None else rows[positions]
            if shard.segment is None:
                request.put(self._decode(shard, numbers, True), targets, shard.path, numbers)
            else:
                request.add(self._catalog, indices[positions], targets)

    def fetch_ahead(self, indices: Indices) -> None:
        files = self.files
        if files.has_copies:  # Opening such a shard is all that it needs.
            owners = files.starts.searchsorted(indices, "right") - 1
            held, needed = files.descriptions.held, np.unique(owners).tolist()
            files.prepare(needed)
            for k in needed if held[needed].sum() <= room.bound() // 2 else ():
                files.shard(k)
            indices = indices[held[owners] == 0]
        if not files.is_remote or not len(indices):
            return
        parts = [(self._catalog, indices)]
        if not self.files.has_segments:
            parts = []
            for shard, numbers, positions in self._by_shard(indices):
                if shard.segment is not None:
                    parts.append((self._catalog, indices[positions]))
                elif (encoded := shard.expect(numbers)) is not None:
                    parts.append(encoded)
        request, done = Request(sum(len(numbers) for _, numbers in parts)), 0
        for catalog, numbers in parts:
            request.add(catalog, numbers, np.arange(done, done := done + len(numbers)))
        request.fetch_ahead()

    def route(self) -> Route | None:
        return Route(((self.files, self.selection),), None) if self.files.has_segments else None

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Stored(self.files, (*self.selection, names))

    def fields(self, quickly: bool = False) -> list[Name]:
        self.files.require_open()
        described = self.files.descriptions
        traits = described.traits_with_records()
        if any(one.fields is None for one in traits):
            first = (traits[0].layouts or ())[:1]
            if self.count and first and self._has_stored_names(first):
                return list(first[0].select(self.selection))
            return super().fields()
        if self.selection:
            by_position = all(isinstance(name, int) for name in self.selection[-1])
            return list(range(len(self.selection[-1])) if by_position else self.selection[-1])
        lists = [one.fields for one in traits]
        if not quickly and not all(one.has_all_fields for one in traits):
            each = ((k, described.traits_of(k)) for k in np.flatnonzero(described.counts).tolist())
            lists = [
                one.fields if one.has_all_fields else self.files.shard(k).all_field_names()
                for k, one in each
            ]
        return list({name: None for names in dict.fromkeys(lists) for name in names or ()})

    def check_fields(self, names: Sequence[Name]) -> None:
        described = self.files.descriptions
        if not (self.count and all(one.has_all_fields for one in described.traits)):
            return
        present = dict.fromkeys(self.fields())
        has_no_schema = any(one.fields is None for one in described.traits_with_records())
        if has_no_schema and not self.selection:
            # Without a schema, those are only the first record's.
            for layout in (layout for one in described.traits for layout in one.layouts or ()):
                present.update(dict.fromkeys(layout.field_numbers()))
            for index in range(1, self.count):
                if present.keys() >= set(top_fields(names, present)) or index > _SEARCHED_RECORDS:
                    return
                with contextlib.suppress(FastioError):  # It is raised when the record is read.
                    present.update(dict.fromkeys(split_record(self.read(np.array([index]))[0])[1]))
        for name in names:
            if top_field(name, present) not in present:
                raise ValueError(f"{self.files.paths[0]}: {missing_field(name, present)}")

    def _has_stored_names(self, layouts: Sequence[Layout]) -> bool:
        """Whether all that it selects are fields of these, and lie inside none."""
        try:
            selected = [layout.select(self.selection) for layout in layouts]
        except ValueError:
            return False
        return all(len(place) == 1 for places in selected for place in places.values())

    def field_types(self) -> dict[Name, Field] | None:
        traits = self.files.descriptions.traits_with_records()
        layouts = list({layout: None for one in traits for layout in one.layouts or ()})
        if not all(one.layouts for one in traits) or not self._has_stored_names(layouts):
            return None
        return common_types(layouts, self.selection)

    def _stored_name(self, name: Name) -> Name | None:
        """None for what is inside a field, whose lengths no index has."""
        for names in reversed(self.selection):
            if isinstance(name, int) and 0 <= name < len(names):
                name = names[name]
        seen = {*self.selection, *(one.fields or () for one in self.files.descriptions.traits)}
        return name if all(top_field(name, names) == name for names in seen) else None

    def lists_lengths(self, name: Name) -> bool:
        index = self.files.index
        return index is not None and self._stored_name(name) in index.summaries

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        if self.lists_lengths(name):
            return self.stretches(name).whole()
        if (stored := self._stored_name(name)) is None:
            return super().lengths(name)
        lengths, files = np.full(self.count, -1, np.int64), self.files
        found = files.visit(lambda k, shard: shard.lengths(stored) if shard.count else None, True)
        for start, count, known in zip(files.starts, files.counts, found, strict=True):
            if known is not None:
                lengths[start : start + count] = known[:count]
        unknown = np.flatnonzero(lengths < 0)
        lengths[unknown] = self.measure(name, unknown)
        return lengths

    def stretches(self, name: Name) -> Lengths:
        stored = self._stored_name(name)
        if stored is None or not (self.files.is_described or self.count > MOST_PRIVATE_RECORDS):
            return super().stretches(name)
        self.check_fields([name])
        return StoredLengths(self.files, stored, functools.partial(self.measure, name)).lengths()

    def locate(self, index: int) -> list[Place]:
        k = int(self.files.starts.searchsorted(index, "right")) - 1
        return [(self.files.paths[k], index - int(self.files.starts[k]), None, None)]

    def has(self, name: Hidden) -> bool:
        self.files.require_open()
        return any(name in one.hidden for one in self.files.descriptions.traits)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        def read_shard(k: int, numbers: Indices) -> list[Any]:
            column = self.files.shard(k).hidden(name)
            if isinstance(column, LazySequence):
                return column.fetch(numbers)
            return [None if column is None else column[number] for number in numbers.tolist()]

        return gather(self.files.starts, indices, read_shard)

    def metadata(self) -> dict[str, Any]:
        return self.files.metadata()

    def fingerprint(self) -> str:
        versions = self.files.descriptions.versions if self.files.format == "fio" else ()
        return digest(self.count, *versions)

    def signature(self) -> Signature:
        each = zip(self.files.counts, self.files.descriptions.versions, strict=True)
        return Signature([f"{count} {version}" for count, version in each], [])

    def blocks(self) -> Blocks:
        return self.files.blocks()

    def shards(self) -> Shards:
        return self.files.as_shards()

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return [(self.files, self.selection)]

    def describe(self) -> str:
        first, more = self.files.paths[0], len(self.files.paths) - 1
        return f"{self.files.format} {first!r}" + (f" and {more:,} more" if more else "")
