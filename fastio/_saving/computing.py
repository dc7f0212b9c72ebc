"""Calling a user's function on batches of records, and encoding what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastio._base.keys import row_seeds
from fastio._base.randomness import begin_row, in_loader
from fastio._codecs.columns import Columns, as_lists, checked_columns
from fastio._formats.fio.frames import FrameBuffer
from fastio._saving import arrow
from fastio._saving.chunks import Chunk, RecordsError, records_name, runs_of
from fastio._saving.column_types import types_of
from fastio._saving.parcels import add_note
from fastio._saving.stored_tables import StoredTables
from fastio._saving.tokenizing import TextError, Tokenize
from fastio._views.mapped import RandomlyMapped
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio.collate import Collation

_BLOCK_NBYTES = 128 << 20  # of a table, that every worker may hold
_OF_NUMPY = (np.ndarray, np.number, np.bool_)


def _seeds(indices: Indices) -> Any:
    """By the record's number alone, so that no way of running the job changes a random choice."""
    return row_seeds(0, 0, indices, indices)


class Seeded(Reader):
    """Gives each record's seed to the random maps below it."""

    def read(self, indices: Indices) -> list[Any]:
        records = []
        with in_loader():
            for row, seed in enumerate(_seeds(indices).tolist()):
                begin_row(seed)
                records += self.parents[0].read(indices[row : row + 1])
        return records

    def describe(self) -> str:
        return self.parents[0].describe()


def seeded(reader: Reader) -> Reader:
    is_random = any(isinstance(one, RandomlyMapped) for one in reader.ancestry())
    return Seeded(reader.count, reader) if is_random else reader


class Computer:
    """An `Encode` that gives a chunk for each batch. Its runs begin where a batch does."""

    def __init__(
        self,
        reader: Reader,
        function: Callable[[Any], Any],
        batch_size: int,
        collation: Collation | None,
        format: str,
        compress: bool,
    ) -> None:
        self._function, self._batch_size, self._collation = function, batch_size, collation
        self._format, self._compress = format, compress
        self._from_tables: set[str] = set()
        if isinstance(function, Tokenize):
            reader.check_fields(function._fields)
            reader = reader.select(function._fields)
        elif collation is None:
            self._from_tables = arrow.list_and_number_columns(reader)
        self._reader = reader
        self._stored: StoredTables | None = None
        self._others: Reader | None = None  # the columns that `_stored` does not have
        if collation is None and (flat := arrow.flat_columns(reader)):
            self._names = reader.fields(quickly=True)
            others = tuple(name for name in self._names if name not in flat)
            self._stored = StoredTables(
                reader.select(tuple(flat)) if others else reader, _BLOCK_NBYTES
            )
            self._others = reader.select(others) if others else None

    def __call__(self, run: range) -> Iterator[Chunk]:
        return map(self._chunk, runs_of(run, self._batch_size))

    def empty(self) -> Any:
        return arrow.table_of({})

    def _chunk(self, run: range) -> Chunk:
        batch = self._read(run)
        try:
            result = self._function(batch)
        except TextError as error:
            raise RecordsError(f"{self._name(run[error.row :][:1])}: {error.cause}") from None
        except Exception as error:
            add_note(error, f"The function was given {self._name(run)}.")
            if isinstance(error, StopIteration):  # which would pass for the end of the run
                raise RuntimeError("the function raised StopIteration") from error
            raise
        try:
            columns = checked_columns(result)
            types = types_of(columns)
            return Chunk(self._encoded(columns), len(run), types)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else RecordsError
            raise kind(f"the function's result for {self._name(run)}: {error}") from None

    def _name(self, run: range) -> str:
        return records_name(self._reader, run)

    def _read(self, run: range) -> Any:
        tables = list(self._stored.tables(run)) if self._stored else []
        indices = np.arange(run.start, run.stop)
        if sum(map(len, tables)) == len(run) and len({t.schema for t in tables}) == 1:
            columns = arrow.pyarrow().concat_tables(tables).to_pydict()
            if self._others is None:
                return columns
            columns |= self._lists(self._others, indices)
            return {name: columns[name] for name in self._names}
        if self._collation is not None:
            request = self._reader.request(indices, self._collation)
            if self._collation.is_random:
                request.seed(_seeds(indices))
            return request.batch()
        return self._lists(self._reader, indices)

    def _lists(self, reader: Reader, indices: Indices) -> dict[Any, list[Any]]:
        columns = arrow.columns_of(reader.read(indices))
        # datasets gives lists, and code that was written for it would misread `ids + [end]`.
        for name in self._from_tables & columns.keys():
            columns[name] = [v.tolist() if isinstance(v, _OF_NUMPY) else v for v in columns[name]]
        return columns

    def _encoded(self, columns: Columns) -> Any:
        if self._format == "parquet":
            return arrow.table_of(columns)
        buffer, lists = FrameBuffer(self._compress), as_lists(columns)
        buffer.frames.append_columns(list(lists), list(lists.values()))
        return buffer.take()
