"""A file of columns, and the format of such files."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, blocks_of, merged_groups
from fastio._base.failures import some_of
from fastio._base.layouts import Name
from fastio._base.limits import FIELDS, UNPACKED_BYTES
from fastio._base.partitions import values_in
from fastio._core import File, Request, Segment, catalog_of
from fastio._formats.base import CLASSES, Format, Option, Options, Shard
from fastio._formats.tables import messages
from fastio._formats.tables.agreement import common_class_names, common_schema
from fastio._formats.tables.annotations import class_names, renumbered
from fastio._formats.tables.columns import Column, nesting_of
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.promotion import Path, converted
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


class TableShard(Shard):
    """Its groups of rows have these `counts`, and take about these `nbytes` once decoded."""

    has_own_blocks, index_nbytes = True, 0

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
        super().__init__(source, int(counts.sum()))
        self.watch(file)
        self._file, self._decode, self._version = file, decode, (stamp_of(file), options.verify)
        self._places, self.schema = places, schema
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
            self._stored = {field.name: Column(field) for field in chosen}
        self.columns = self._stored  # as they are read, which `begin` may change
        for name, count in Counter(field.name for field in chosen).items():
            if count > 1:
                raise FormatError(
                    f"it has {count} columns named {name!r}; fields= can leave them out"
                )
        self.version += "".join(f" {value}" for value in self._constants.values())
        self.class_names = {p: n for p, n in class_names(schema).items() if p[0] in self.columns}
        self._labels: dict[Path, list[int]] = {}  # the new number of each, where they change
        if (classes := options.extra.get("classes")) is not None:
            self._renumber(classes)

    def _renumber(self, classes: Any) -> None:
        """Each ClassLabel whose names are all among `classes` takes their order."""
        if not isinstance(classes, list | tuple) or len(set(classes)) < len(classes):
            raise ValueError(f"classes must be a list of names, each once, not {classes!r:.80}")
        numbers = {name: number for number, name in enumerate(classes)}
        unlisted = {
            path: [name for name in names if name not in numbers]
            for path, names in self.class_names.items()
        }
        if self.count and all(unlisted.values()):
            lacking = min(unlisted.values(), key=len, default=None)
            raise FormatError(
                f"classes= does not list {some_of(list(map(repr, lacking)))}"
                if lacking
                else "classes= renumbers a ClassLabel of Hugging Face's datasets, but it has none"
            )
        for path in (path for path, names in unlisted.items() if not names):
            labels = [numbers[name] for name in self.class_names[path]]
            self.class_names[path] = list(classes)
            if labels != list(range(len(labels))):
                self._labels[path] = labels

    def begin(self, schema: bytes | None) -> None:
        """Once a subclass is ready for `in_place`. `schema` is as in `Options`."""
        if schema is not None:
            self.columns = dict(_columns_of(schema))
            for name, column in self._stored.items():
                if name in self.columns and column.description == self.columns[name].description:
                    self.columns[name] = column
        self._segments.clear()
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
        labels = {p: n for p, n in self._labels.items() if any(c.name == p[0] for c in columns)}
        is_as_stored = not labels and all(self._stored.get(c.name) is c for c in columns)
        if is_as_stored and not constants and (segment := self.in_place(columns)) is not None:
            return segment
        groups = self._groups, np.diff(self._starts)
        finish = functools.partial(_finished, self._stored, labels)
        decode = functools.partial(_strips, self._decode, groups, columns, constants, finish)
        # Another pyarrow may give a column another type.
        types = [(c.name, t.kind, t.offset_nbytes, t.size) for c in columns for t in c.tree.walk()]
        described = [column.description for column in columns]
        version = self._version, types, described, list(map(str, constants.values())), labels
        names = [column.name for column in columns if column.name not in constants]
        ranges = functools.partial(_ranges, self._places, self._groups, names)
        return Decoded(
            self._file, nesting_of(columns), self._starts, self._firsts, version, decode, ranges
        )

    def field_names(self) -> list[Name]:
        return list(self.columns)

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        catalog = catalog_of(self.segment_of((name,)), False)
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


@functools.lru_cache(maxsize=4)
def _columns_of(schema: bytes) -> dict[str, Column]:
    pa = pyarrow()
    return {field.name: Column(field) for field in pa.ipc.read_schema(pa.py_buffer(schema))}


def _finished(
    stored: dict[str, Column], labels: dict[Path, list[int]], column: Column, array: Any
) -> Any:
    """A decoded array, as `column` is to be read."""
    own = stored[column.name]
    changes = {
        path: functools.partial(renumbered, numbers)
        for path, numbers in labels.items()
        if path[0] == column.name
    }
    array = own.plain(array)
    if own is column and not changes:
        return array
    return converted(array, column.plain_type, (column.name,), changes)


def _ranges(places: Places, groups: Any, names: list[str], runs: range) -> list[tuple[int, int]]:
    return places(groups[runs.start : runs.stop].tolist(), names) if names else []


def _strips(
    decode: Decode,
    groups: tuple[Any, Any],
    columns: list[Column],
    constants: dict[str, Any],
    finish: Callable[[Column, Any], Any],
    runs: range,
) -> Iterator[Strip]:
    pa, nbytes = pyarrow(), 0
    numbers, counts = (column[runs.start : runs.stop].tolist() for column in groups)
    names = [column.name for column in columns if column.name not in constants]
    batches: Iterable[Any] = decode(numbers, names) if names else map(range, counts)
    for batch in batches:
        with decoding("its block of rows"):
            arrays = [
                finish(column, batch.column(column.name))
                if column.name in names
                else finish(column, _repeated(constants[column.name], len(batch)))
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
    options: tuple[Option, ...] = (CLASSES,)
    takes_partitions = opens_by_headers = True

    def check(self, shards: Sequence[Any], options: Options) -> Options | None:
        """Shards whose types differ are read as one type, also by whoever opens them again."""
        if (schema := common_schema(shards, options.fields)) is not None:
            for shard in shards:
                shard.begin(schema)
        common_class_names(shards)
        return None if schema is None else dataclasses.replace(options, schema=schema)

    def metadata(self, shards: Sequence[Any]) -> dict[str, Any]:
        names = {".".join(path): list(own) for path, own in common_class_names(shards).items()}
        return {"class_names": names} if names else {}
