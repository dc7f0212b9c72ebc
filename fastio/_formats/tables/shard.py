"""A file of columns, and the rules for several of them."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, blocks_of, merged_groups
from fastio._base.failures import some_of, unsupported
from fastio._base.layouts import Name, missing_field
from fastio._base.limits import FIELDS, UNPACKED_BYTES
from fastio._base.partitions import values_in
from fastio._core import Catalog, File, Request, Segment
from fastio._formats.base import Format, Options, Shard
from fastio._formats.tables import messages
from fastio._formats.tables.columns import Column, nesting_of
from fastio._formats.tables.library import decoding, pyarrow
from fastio._storage.cache.entries import stamp_of
from fastio._storage.cache.pieces import Decoded, Strip
from fastio._storage.source import Source
from fastio.errors import FormatError

# From the numbers of some groups of rows, and the names of some columns, to record batches.
Decode = Callable[[list[int], list[str]], Iterable[Any]]
# From the same to the starts and stops of the bytes that they are decoded from.
Places = Callable[[list[int], list[str]], list[tuple[int, int]]]

_LENGTHS_AT_ONCE = 16384
_KEPT_SEGMENTS = 16
_split_of = re.compile(r"(?:.*-)?(train|test|validation)(?:-\d{5}-of-\d{5}.*|\.arrow)").fullmatch


class TableShard(Shard):
    """Its groups of rows have these `counts`, and take about these `nbytes` once decoded."""

    def __init__(
        self,
        source: Source,
        file: File,
        options: Options,
        schema: Any,
        groups: tuple[NDArray[np.int64], NDArray[np.int64]],
        decode: Decode,
        places: Places,
    ) -> None:
        counts, nbytes = groups
        super().__init__(source, int(counts.sum()), file.identity)
        self.watch(file)
        self._file, self._decode, self._version = file, decode, (stamp_of(file), options.verify)
        self._places = places
        self._groups = np.flatnonzero(counts)
        self._starts = np.append(0, counts[self._groups].cumsum())
        self._nbytes = nbytes[self._groups]
        self._firsts = merged_groups(counts[self._groups].tolist(), self._nbytes.tolist())
        self.shares: dict[str, int] = {}  # of the bytes, by column, where that is known
        self._segments: dict[tuple[str, ...], Segment] = {}

        pa = pyarrow()
        with decoding("the schema"):
            fields, found = list(schema), values_in(source.path)
            self._constants = {
                name: pa.scalar(found.get(name)).cast(kind)
                for name, kind in options.partitions
                if name not in schema.names
            }
            fields += [pa.field(name, value.type) for name, value in self._constants.items()]
            self.names = [field.name for field in fields]
            if len(fields) > FIELDS.get():
                raise FormatError(FIELDS.refusal(f"a table of {len(fields):,} columns"))
            chosen = [f for f in fields if options.fields is None or f.name in options.fields]
            self.columns = {field.name: Column(field) for field in chosen}
        for name, count in Counter(field.name for field in chosen).items():
            if count > 1:
                raise FormatError(
                    f"it has {count} columns named {name!r}; fields= can leave them out"
                )
        self.sample += "".join(f" {value}" for value in self._constants.values())

    def begin(self) -> None:
        """Once a subclass is ready for `in_place`."""
        self.segment = self.segment_of(tuple(self.columns))

    def in_place(self, columns: list[Column]) -> Segment | None:
        """A segment that reads these straight from the file, if they lie there as plain arrays."""
        return None

    def segment_of(self, fields: tuple[Name, ...]) -> Segment:
        names = tuple(name for name in self.columns if name in fields)
        segment = self._segments.get(names)
        if segment is None:
            if len(self._segments) >= _KEPT_SEGMENTS:
                self._segments.clear()
            segment = self._segments[names] = self._new_segment([self.columns[n] for n in names])
        return segment

    def _new_segment(self, columns: list[Column]) -> Segment:
        constants = {c.name: self._constants[c.name] for c in columns if c.name in self._constants}
        if not constants and (segment := self.in_place(columns)) is not None:
            return segment
        groups = self._groups, np.diff(self._starts)
        decode = functools.partial(_strips, self._decode, groups, columns, constants)
        # Another pyarrow may give a column another type.
        types = [(c.name, t.kind, t.offset_nbytes, t.size) for c in columns for t in c.tree.walk()]
        version = self._version, types, list(map(str, constants.values()))
        names = [column.name for column in columns if column.name not in constants]
        ranges = functools.partial(_ranges, self._places, self._groups, names)
        return Decoded(
            self._file, nesting_of(columns), self._starts, self._firsts, version, decode, ranges
        )

    def field_names(self) -> list[Name]:
        return list(self.columns)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        catalog = Catalog([(self.segment_of((name,)), self.count, False, ())])
        lengths = np.empty(self.count, np.int64)
        for start in range(0, self.count, _LENGTHS_AT_ONCE):
            numbers = np.arange(start, min(start + _LENGTHS_AT_ONCE, self.count))
            request = Request(len(numbers))
            request.add(catalog, numbers)
            lengths[start : start + len(numbers)] = request.lengths(name)
        return lengths

    def blocks(self) -> Blocks:
        totals = np.append(0, self._nbytes.cumsum())
        return blocks_of(np.diff(self._starts[self._firsts]), np.diff(totals[self._firsts]))

    def cached_nbytes(self, fields: tuple[Name, ...] | None) -> int:
        names = [name for name in self.columns if fields is None or name in fields]
        if not isinstance(self.segment_of(tuple(names)), Decoded):
            return 0
        return int(self._nbytes.sum() * self._share_of(names))

    def fetched_nbytes(self, fields: tuple[Name, ...] | None) -> int:
        names = [name for name in self.columns if fields is None or name in fields]
        return int(self._file.size * self._share_of(names))

    def _share_of(self, names: list[str]) -> float:
        total = sum(self.shares.values())
        return sum(self.shares.get(name, 0) for name in names) / total if total else 1


def _ranges(places: Places, groups: Any, names: list[str], runs: range) -> list[tuple[int, int]]:
    return places(groups[runs.start : runs.stop].tolist(), names) if names else []


def _strips(
    decode: Decode,
    groups: tuple[Any, Any],
    columns: list[Column],
    constants: dict[str, Any],
    runs: range,
) -> Iterator[Strip]:
    pa, nbytes = pyarrow(), 0
    numbers, counts = (column[runs.start : runs.stop].tolist() for column in groups)
    names = [column.name for column in columns if column.name not in constants]
    batches: Iterable[Any] = decode(numbers, names) if names else map(range, counts)
    for batch in batches:
        with decoding("its block of rows"):
            arrays = [
                column.plain(batch.column(column.name))
                if column.name in names
                else _repeated(constants[column.name], len(batch))
                for column in columns
            ]
            nbytes += sum(array.get_total_buffer_size() for array in arrays)
            if nbytes > UNPACKED_BYTES.get():
                raise FormatError(UNPACKED_BYTES.refusal("its block of rows, once decoded,"))
            message = pa.record_batch(arrays, names=[c.name for c in columns]).serialize()
        yield Strip(len(batch), message, _nodes_in(message, len(batch), columns))


def _repeated(value: Any, count: int) -> Any:
    if count * (4 + len(str(value))) > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("its block of rows, once decoded,"))
    return pyarrow().repeat(value, count)


def _nodes_in(message: Any, count: int, columns: list[Column]) -> NDArray[np.int64]:
    body = 8 + int.from_bytes(message[4:8].to_pybytes(), "little")
    batch = messages.batch_of(messages.Flat(message[8:body].to_pybytes()).table(2))
    arrays, buffers = (np.frombuffer(raw, np.int64).reshape(1, -1, 2) for raw in batch[1:3])
    bodies, nodes = np.array([[body, message.size - body]]), [np.zeros((0, 3), np.int64)]
    for column in columns:
        n_arrays, n_buffers = messages.extent_of(column.tree)
        own = arrays[:, :n_arrays], buffers[:, :n_buffers]
        nodes.append(messages.nodes_of(column.tree, np.array([count]), *own, bodies)[0][0])
        arrays, buffers = arrays[:, n_arrays:], buffers[:, n_buffers:]
    return np.concatenate(nodes)


class TableFormat(Format):
    generation = 1
    takes_partitions = opens_by_headers = True

    def arrange(
        self, shards: list[Any], options: Options, excluded: Callable[[str], bool]
    ) -> list[Any]:
        splits = {m[1]: s for s in shards if (m := _split_of(s.source.name))}
        if len(splits) > 1:
            shards[0].doubts.append(
                f"the splits {some_of(list(splits))} of {shards[0].source.parent.path} are read as"
                " one dataset; choose one with a glob such as '*train*', or with exclude="
            )
        return shards

    def compare(self, shards: Sequence[Any], options: Options) -> list[str]:
        for shard in shards:
            for name in set(options.fields or ()).difference(shard.names):
                raise unsupported(shard.path, str(missing_field(name, shard.names)))
            first = shards[0]
            for name in {**first.columns, **shard.columns}:
                here, there = (
                    one.columns[name].description if name in one.columns else "absent"
                    for one in (shard, first)
                )
                if here != there:
                    raise unsupported(
                        shard.path,
                        f"its column {name!r} is {here}, but in {first.path} it is {there};"
                        " fields= can choose the columns that all shards agree on",
                    )
        return []
