"""A table that is in memory, or that another library has mapped. It is read where it lies."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastio._base.field_paths import top_fields
from fastio._core import File, Nesting, Segment, Strips
from fastio._formats.base import Fields, Options, Probe, Shard
from fastio._formats.tables.columns import Column
from fastio._formats.tables.decoder import Decoder, nodes_of
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.row_groups import RowGroups
from fastio._formats.tables.shard import TableFormat, TableShard
from fastio._storage.local import LocalSource
from fastio._storage.source import Source

_BATCH_ROWS = 2**16  # at most, which bounds what decoding or stacking one takes
_SAMPLED_ROWS, _SAMPLED_NBYTES = 64, 2**22


class Held:
    """What a worker gets in place of a path. `table` is pyarrow's, or that of `datasets`, which
    pickles as the names of its files. `owner` is kept only so that the table does not change.
    """

    def __init__(self, name: str, table: Any, metadata: Any = None, owner: Any = None) -> None:
        self.name, self._table, self._metadata, self._owner = name, table, metadata, owner

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.name, self._table, self._metadata)

    def __repr__(self) -> str:
        return self.name

    def table(self) -> Any:
        table = self._table if isinstance(self._table, pyarrow().Table) else self._table.table
        return table if self._metadata is None else table.replace_schema_metadata(self._metadata)


class _Batches(RowGroups):
    is_plain = True

    def __init__(self, held: Held, fields: Fields) -> None:
        pa, table = pyarrow(), held.table()
        with decoding("the table"):
            table.validate()  # Nothing else keeps the core within its buffers.
            self.sample = _sample_of(table)
            batches = [batch for batch in table.to_batches(_BATCH_ROWS) if batch.num_rows]
            wanted = set(top_fields(fields or table.column_names, set(table.column_names)))
            columns = {k: Column(f) for k, f in enumerate(table.schema) if f.name in wanted}
            self.schema = table.schema
            for k, column in columns.items():
                if column.is_encoded:  # Once, and not for each choice of fields.
                    self.schema = self.schema.set(k, column.declared.with_type(column.plain_type))
            names = [column.name for column in columns.values()]
            self._batches = [
                pa.record_batch([c.plain(batch.column(k)) for k, c in columns.items()], names=names)
                for batch in batches
            ]
        self.file, self.shares = File(held.name, memory=self._batches), {}
        self.counts = np.array([batch.num_rows for batch in batches], np.int64)
        self.nbytes = self.counts * self.sample[1] // max(self.sample[0], 1)

    def decode(self, groups: range, names: list[str]) -> Iterable[Any]:
        return self._batches[groups.start : groups.stop]

    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        return []


def _sample_of(table: Any) -> tuple[int, int, int]:
    """Of rows from all over: their number, the size of their text, and its checksum."""
    count = nbytes = 0
    checksum = zlib.crc32(ascii(table.column_names).encode())
    for row in np.linspace(0, len(table) - 1, min(len(table), _SAMPLED_ROWS), dtype=np.int64):
        if nbytes < _SAMPLED_NBYTES:
            with contextlib.suppress(ValueError, ArithmeticError, LookupError):  # Python has none.
                text = ascii(table.slice(row, 1).to_pylist()).encode()
                count, nbytes, checksum = count + 1, nbytes + len(text), zlib.crc32(text, checksum)
    return count, nbytes, checksum


class _MemoryShard(TableShard):
    _groups: _Batches

    def _watch(self, file: File) -> None:
        self.version = f"{self.count}:{self._groups.sample[2]:08x}"
        self._made: dict[Any, Any] = {}  # Stacks are made once, for all choices of other fields.

    def _decoded(self, decoder: Decoder, nesting: Nesting, version: Any) -> Segment:
        made: list[Any] = []
        file, nodes = File(self.path, memory=made), []
        for k, (_, arrays) in enumerate(decoder.arrays(range(len(self._starts) - 1))):
            pairs = zip(decoder.columns, arrays, strict=True)
            made.append([self._made.setdefault((k, c.name, c.description), a) for c, a in pairs])
            nodes.append(
                nodes_of(made[-1], decoder.columns, lambda b: b.address - file.start, made)
            )
        return Strips(file, nesting, self._starts, np.array(nodes, np.int64))

    def nbytes(self) -> int:
        return int(self._groups.nbytes.sum())

    def cached_nbytes(self, fields: Fields) -> int:
        return 0


class Memory(TableFormat):
    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, source: Source, options: Options) -> Shard:
        held = options.extra["table"]
        return _MemoryShard(LocalSource(held.name), _Batches(held, options.fields), options)


FORMAT = Memory()
