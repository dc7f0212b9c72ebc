"""A file of columns, and the format of such files."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, merged_groups
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Name, Selection
from fastio._base.limits import FIELDS
from fastio._base.partitions import values_in
from fastio._core import File, Nesting, Request, Segment, Strips, catalog_of
from fastio._formats.base import CLASSES, Fields, Format, Numbers, Option, Options, Shard
from fastio._formats.tables.agreement import common_schema
from fastio._formats.tables.columns import Column
from fastio._formats.tables.decoder import Decoder, piece_version
from fastio._formats.tables.labels import class_names, common_class_names, new_labels
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.members import Member, StackedColumn, members_of, nesting_of
from fastio._formats.tables.row_groups import RowGroups
from fastio._storage.cache.entries import stamp_of
from fastio._storage.cache.pieces import Decoded
from fastio._storage.source import Source
from fastio.errors import FormatError

_LENGTHS_AT_ONCE = 16384
_KEPT_SEGMENTS = 32
_LARGE_NBYTES = 2**28  # of a record batch that is not worth copying whole


class TableShard(Shard):
    """Plain arrays are read in place, and all else is decoded into the cache."""

    index_nbytes = 0

    def __init__(self, source: Source, groups: RowGroups, options: Options) -> None:
        super().__init__(source, int(groups.counts.sum()))
        self.schema, self.has_own_blocks = groups.schema, not groups.is_plain
        self._groups = groups
        self._version = self._watch(groups.file), options.verify
        self._starts = np.append(0, groups.counts.cumsum())
        self._firsts = merged_groups(groups.counts.tolist(), groups.nbytes.tolist())

        pa, found = pyarrow(), values_in(source.path)
        with decoding("the schema"):
            self._constants = {
                name: pa.scalar(found.get(name)).cast(kind)
                for name, kind in options.partitions
                if name not in self.schema.names
            }
            fields = [*self.schema, *(pa.field(n, v.type) for n, v in self._constants.items())]
            self.names = [field.name for field in fields]
            if len(fields) > FIELDS.get():
                raise FormatError(FIELDS.refusal(f"a table of {len(fields):,} columns"))
            wanted = set(top_fields(options.fields or self.names, set(self.names)))
            self._stored = {field.name: Column(field) for field in fields if field.name in wanted}
        for name, count in Counter(self.names).items():
            if count > 1 and name in wanted:
                cause = f"it has {count} columns named {name!r}; fields= can leave them out"
                raise FormatError(cause)
        self.version += "".join(f" {value}" for value in self._constants.values())
        self._nodes = groups.locate(c for n, c in self._stored.items() if n not in self._constants)
        stored_names = {p: n for p, n in class_names(self.schema).items() if p[0] in wanted}
        classes = options.extra.get("classes")
        self.class_names, self._labels = new_labels(stored_names, classes, self.count)
        self.read_as(options.schema)

    def _watch(self, file: File) -> Any:
        """Gives the stamp that its pieces depend on."""
        self.watch(file)
        return stamp_of(file)

    def read_as(self, schema: bytes | None) -> None:
        """Sets the columns' types. `schema` is as in `Options`."""
        self.columns = dict(self._stored if schema is None else _columns_of(schema))
        for name, column in self._stored.items():
            if name in self.columns and column.description == self.columns[name].description:
                self.columns[name] = column
        self._segments: dict[Any, Segment] = {}  # by selection, and by what that comes to
        self.segment = self._new_segment(self.members(()))

    def members(self, selection: Selection) -> dict[Any, Member]:
        return members_of(self.columns, selection)

    def selected(self, selection: Selection) -> tuple[Segment, Selection]:
        if (segment := self._segments.get(selection)) is not None:
            return segment, ()
        try:
            members = self.members(selection)
        except ValueError as error:
            if all(isinstance(name, str | bytes | int) for names in selection for name in names):
                return super().selected(selection)  # Reading says which record lacks it.
            raise ValueError(f"{self.path}: {error}") from None
        segment = self._segment_with(members)
        self._segments[selection] = segment
        return segment, ()

    def segment_of(self, fields: tuple[Name, ...]) -> Segment | None:
        return self._segment_with(self.members((tuple(self.chosen(fields)),)))

    def _segment_with(self, members: dict[Any, Member]) -> Segment:
        key = tuple(members.items())
        if self.segment is not None and key == tuple(self.members(()).items()):
            return self.segment
        if len(self._segments) > _KEPT_SEGMENTS:
            self._segments.clear()
        if (segment := self._segments.get(key)) is None:
            segment = self._segments[key] = self._new_segment(members)
        return segment

    def _is_in_place(self, member: Member) -> bool:
        name = member.column.name
        if name not in self._nodes or self._stored[name] is not member.column:
            return False
        # Values that are no arrays are read one by one, and a store would be asked for each.
        is_slow = self._groups.file.is_fetched and member.as_field()[1] is None
        if is_slow and self._groups.nbytes.max(initial=0) < _LARGE_NBYTES:
            return False
        return not any(path[0] == name for path in self._labels)

    def _new_segment(self, members: dict[Any, Member]) -> Segment:
        used = {member.column: None for member in members.values()}
        stacks = [column for column in used if isinstance(column, StackedColumn)]
        # The pieces of all columns then serve every choice among them.
        takes_all = self._groups.is_by_row and not stacks
        columns = [one for one in self.columns.values() if takes_all or one in used] + stacks
        nesting = nesting_of(columns, members)
        if all(map(self._is_in_place, members.values())) and not takes_all:
            none = np.zeros((len(self._starts) - 1, 0, 3), np.int64)
            nodes = np.concatenate([none, *(self._nodes[column.name] for column in columns)], 1)
            return Strips(self._groups.file, nesting, self._starts, nodes)
        decoder, version = self._decoder(columns)
        return self._decoded(decoder, nesting, version)

    def _decoder(self, columns: list[Column]) -> tuple[Decoder, Any]:
        """And all that what it gives depends on."""
        stacks = [column for column in columns if isinstance(column, StackedColumn)]
        read = {*columns, *(column for stack in stacks for column in stack.inputs)}
        pairs = {n: (self._stored.get(n, c), c) for n, c in self.columns.items() if c in read}
        constants = {name: value for name, value in self._constants.items() if name in pairs}
        labels = {path: numbers for path, numbers in self._labels.items() if path[0] in pairs}
        decoder = Decoder(self._groups, list(pairs.values()), columns, constants, labels)
        return decoder, piece_version(self._version, columns, constants, labels)

    def block_as_table(
        self, number: int, selection: Selection, most_nbytes: int
    ) -> tuple[range, Any]:
        """The records of the block that has this one, and those as pyarrow's table, past the cache.

        Raises ValueError where the usual way must read them.
        """
        members, starts = self.members(selection), self._starts
        block = int(starts[self._firsts].searchsorted(number, "right")) - 1
        groups = range(*self._firsts[block : block + 2].tolist())
        is_large = self._groups.nbytes[groups].sum() > most_nbytes
        if is_large or any(member.path for member in members.values()):
            raise ValueError("it is too large, or a field lies inside a column")
        pa, names, batches = pyarrow(), list(map(str, members)), []
        decoder, _ = self._decoder([member.column for member in members.values()])
        for _, arrays in decoder.arrays(groups):
            with decoding("its block of rows"):
                batches.append(pa.record_batch(arrays, names=names))
                batches[-1].validate(full=True)
            if (most_nbytes := most_nbytes - batches[-1].nbytes) < -_LARGE_NBYTES:
                raise ValueError("it decodes to far more than it says")
        records = range(starts[groups.start], starts[groups.stop])
        if sum(map(len, batches)) != len(records):
            raise ValueError("it decodes to other rows than it says")
        return records, pa.Table.from_batches(batches)

    def _decoded(self, decoder: Decoder, nesting: Nesting, version: Any) -> Segment:
        calls = decoder.strips, decoder.places, decoder.passed
        return Decoded(self._groups.file, nesting, self._starts, self._firsts, version, *calls)

    def is_worth_stacking(self, members: Iterable[Member]) -> bool:
        """Not where their pieces would copy far more than them, of what could be read in place."""
        shares = self._groups.shares
        own = sum(shares.get(name, 0) for name in {member.column.name for member in members})
        return not self._groups.is_plain or 4 * own >= sum(shares.get(n, 0) for n in self.columns)

    def field_names(self) -> list[Name]:
        return list(self.columns)

    def lengths(self, name: Name) -> Numbers | None:
        if name not in self.columns:
            return None
        catalog = catalog_of(self.selected(((name,),))[0], False)
        lengths = np.empty(self.count, np.int64)
        for start in range(0, self.count, _LENGTHS_AT_ONCE):
            numbers = np.arange(start, min(start + _LENGTHS_AT_ONCE, self.count))
            request = Request(len(numbers))
            request.add(catalog, numbers)
            lengths[numbers] = request.lengths(name)
        return lengths

    def blocks(self) -> Blocks:
        return self._groups.blocks() if self.has_own_blocks else super().blocks()

    def grain_nbytes(self) -> int:
        groups = self._groups
        return 0 if groups.is_plain else groups.file.size // max(len(groups.blocks().nbytes), 1)

    def likeness(self) -> object:
        return bool(self.count), self.names, self.schema.serialize().to_pybytes()

    def cached_nbytes(self, fields: Fields) -> int:
        is_stored = self.columns.keys() >= set(top_fields(fields or (), self.columns))  # or stacked
        groups, names = self._groups, self.chosen(fields if is_stored else None)
        total = sum(groups.shares.values())
        share = sum(groups.shares.get(name, 0) for name in names) / total if total else 1
        is_in_place = is_stored and all(self._is_in_place(Member(self.columns[n])) for n in names)
        decoded = 0 if is_in_place else int(groups.nbytes.sum())
        return int(decoded * share) + int(super().cached_nbytes(fields) * share)


@functools.lru_cache(maxsize=4)
def _columns_of(schema: bytes) -> dict[str, Column]:
    pa = pyarrow()
    return {field.name: Column(field) for field in pa.ipc.read_schema(pa.py_buffer(schema))}


class TableFormat(Format):
    options: tuple[Option, ...] = (CLASSES,)
    takes_partitions = opens_by_headers = True

    def check(self, shards: Sequence[Any], options: Options) -> Options | None:
        """Shards whose types differ are read as one type, also by whoever opens them again."""
        if (schema := common_schema(shards, options.fields)) is not None:
            for shard in shards:
                shard.read_as(schema)
        common_class_names(shards)
        return None if schema is None else dataclasses.replace(options, schema=schema)

    def metadata(self, shards: Sequence[Any]) -> dict[str, Any]:
        names = {".".join(path): list(own) for path, own in common_class_names(shards).items()}
        return {"class_names": names} if names else {}
