"""One IPC file or stream. Plain arrays are read in place, and others decoded into the cache."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.failures import corrupt
from fastio._core import Segment, Strips
from fastio._formats.arrow.contents import Contents
from fastio._formats.base import Options, Shard
from fastio._formats.tables.columns import Column, nesting_of
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.messages import nodes_of, tables_of
from fastio._formats.tables.shard import TableShard
from fastio._formats.tables.types import is_encoded, is_exotic, types_in
from fastio._storage.source import Source

Extents = dict[str, tuple[range, range]]  # each column's arrays and buffers, among a batch's

_LARGE_NBYTES = 2**28  # of a record batch that is not worth copying whole
_USUAL_RATIO = 2  # of a compressed batch; no header gives its real size


class ArrowShard(TableShard):
    def __init__(self, source: Source, options: Options) -> None:
        pyarrow(path=source.path)
        contents = Contents(source.open(options.io), options.partial)
        batches, schema = contents.batches, contents.schema
        with decoding("its schema"):
            extents, totals = _extents_of(contents)
            is_compressed = any(batch.is_compressed for batch in batches)
            is_plain = extents is not None and not (is_compressed or contents.is_big_endian)
            self.has_own_blocks = not is_plain or any(is_encoded(field.type) for field in schema)
        counts = np.array([batch.count for batch in batches], np.int64)
        nbytes = contents.places[:, 2] * (_USUAL_RATIO if is_compressed else 1)
        decode = functools.partial(_decode, contents, extents)
        places = functools.partial(_places, contents, extents)
        super().__init__(source, contents.file, options, schema, (counts, nbytes), decode, places)
        self._nodes: dict[str, Any] = {}
        if extents is not None:
            arrays, buffers = (table[self._groups] for table in tables_of(batches, *totals))
            bodies = contents.places[self._groups, 1:]
            for name, (own_arrays, own_buffers) in extents.items():
                own = arrays[:, own_arrays], buffers[:, own_buffers]
                self.shares[name] = max(int(own[1][..., 1].sum()), 0)
                if is_plain and name in self.columns and not self.columns[name].is_encoded:
                    nodes, sound = nodes_of(
                        self.columns[name].tree, counts[self._groups], *own, bodies
                    )
                    for first in self._starts[:-1][~sound][:1]:
                        cause = f"the buffers of column {name!r} do not fit their record batch"
                        raise corrupt(self.path, f"{cause}, so the file is damaged", first)
                    self._nodes[name] = nodes
        contents.batches = []
        self.begin(options.schema)

    def in_place(self, columns: list[Column]) -> Segment | None:
        if not all(column.name in self._nodes for column in columns):
            return None
        # Values that are no arrays are read one by one, and a store would be asked for each.
        has_objects = any(column.nest is None for column in columns)
        if self._file.is_fetched and has_objects and self._nbytes.max(initial=0) < _LARGE_NBYTES:
            return None
        none = np.zeros((len(self._groups), 0, 3), np.int64)
        nodes = np.concatenate([none, *(self._nodes[column.name] for column in columns)], 1)
        return Strips(self._file, nesting_of(columns), self._starts, nodes)

    def blocks(self) -> Blocks:
        return super().blocks() if self.has_own_blocks else Shard.blocks(self)


def _extents_of(contents: Contents) -> tuple[Extents | None, tuple[int, int]]:
    """And the totals. None if the number of buffers is not the same in every batch or version."""
    extents, is_ = {}, pyarrow().types
    n_arrays = n_buffers = 0
    for field in contents.schema:
        firsts = n_arrays, n_buffers
        for type_ in types_in(field.type):
            if is_exotic(type_) or (contents.is_old and is_.is_union(type_)):
                return None, (0, 0)
            n_arrays += 1
            n_buffers += _own_buffers(type_)
        extents[field.name] = range(firsts[0], n_arrays), range(firsts[1], n_buffers)
    return extents, (n_arrays, n_buffers)


def _own_buffers(type_: Any) -> int:
    is_ = pyarrow().types
    if is_.is_union(type_):
        return 2 if type_.mode == "dense" else 1
    return 0 if is_.is_null(type_) else type_.num_buffers


def _places(
    contents: Contents, extents: Extents | None, batches: list[int], names: list[str]
) -> list[tuple[int, int]]:
    wanted = None if extents is None else {k for name in names for k in extents[name][1]}
    return [place for batch in batches for place in contents.places_of(batch, wanted)]


def _decode(
    contents: Contents, extents: Extents | None, batches: list[int], names: list[str]
) -> Iterator[Any]:
    ipc = pyarrow().ipc
    wanted = None if extents is None else {k for name in names for k in extents[name][1]}
    numbers = sorted(map(contents.schema.get_field_index, names))
    options = ipc.IpcReadOptions(included_fields=numbers, use_threads=False)
    for batch in batches:
        stream = contents.as_stream(batch, wanted)
        with decoding("its record batch"):
            yield from ipc.open_stream(stream, options=options)
