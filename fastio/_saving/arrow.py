"""Records and columns as pyarrow's tables, for Parquet and for other libraries."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastio._base.extras import require
from fastio._base.layouts import Hidden
from fastio._base.records import split_record
from fastio._codecs.columns import Columns, is_arrow
from fastio._formats import TABLE_FORMATS
from fastio._formats.parquet_notes import HIDDEN_COLUMNS
from fastio._formats.tables.promotion import converted
from fastio._formats.tables.shard import TableShard
from fastio._saving.chunks import Chunk, RecordsError, records_name
from fastio._saving.column_types import types_of
from fastio._saving.copying import Copier, entries_of
from fastio._saving.stored_tables import StoredTables, is_in_order
from fastio._views.concat import Concat
from fastio._views.merged import Merged, is_table
from fastio._views.reader import Reader
from fastio._views.stored import Stored
from fastio._views.subset import Subset
from fastio.collate import collation

_ROWS_AT_ONCE = 4096
_READS_AT_ONCE = 16  # each of which is about half a megabyte at most
_MOST_CELLS = 2**20
_MOST_OFFSET = 2**31 - 1
_KEPT_NBYTES = 256 << 20
_is_flat = re.compile(r"(large_)?(string|binary)|u?int\d+|float|double|bool").fullmatch


def pyarrow(module: str = "") -> Any:
    return require(f"pyarrow.{module}".rstrip("."), "Arrow or Parquet")


def columns_of(records: list[Any]) -> dict[Any, list[Any]]:
    """With None where a record lacks a field that others have."""
    if set(map(type, records)) != {dict}:
        records = [split_record(record)[1] for record in records]
    names = {name: None for names in dict.fromkeys(map(tuple, records)) for name in names}
    return {name: [record.get(name) for record in records] for name in names}


def declared_types(reader: Reader, with_members: bool = False) -> dict[str, Any]:
    """Arrow's types of the fields that are columns of tables, as they are stored.

    `with_members` adds the fields that lie inside a column, with None for a type.
    """
    if isinstance(reader, Stored) and reader.files.format in TABLE_FORMATS:
        shard = reader.files.shard(int(np.argmax(reader.files.counts)))
        if isinstance(shard, TableShard):
            with contextlib.suppress(ValueError):  # Only the values can tell what a path leads to.
                members = shard.members(reader.selection).items()
                return {
                    name: None if one.path else one.column.plain_type
                    for name, one in members
                    if with_members or not one.path
                }
    if isinstance(reader, Merged):
        found = [declared_types(one, with_members) for name, one in reader.members if name is None]
        chosen = reader.selection[-1] if reader.selection else None
        return {n: t for one in found for n, t in one.items() if chosen is None or n in chosen}
    if isinstance(reader, Subset | Concat) and reader.parents:
        first, *others = (declared_types(parent, with_members) for parent in reader.parents)
        return {n: t for n, t in first.items() if all((n, t) in one.items() for one in others)}
    return {}


def list_and_number_columns(reader: Reader) -> set[str]:
    """The tables' columns whose values come as NumPy's, where datasets gives Python's."""
    return {
        name
        for name, type_ in declared_types(reader, with_members=True).items()
        if "string" not in str(type_) and "binary" not in str(type_)
    }


def flat_columns(reader: Reader) -> list[str]:
    """If it is a table, those columns whose values pyarrow gives as a function gets them."""
    types = declared_types(reader)
    if not (types and is_in_order(reader) and is_table(reader)):
        return []
    return [name for name, type_ in types.items() if _is_flat(str(type_))]


def _from_numpy(array: Any) -> Any:
    """It copies, since a function may use its array again."""
    pa = pyarrow()
    if array.ndim > 1:
        items = _from_numpy(array.reshape(len(array) * array.shape[1], *array.shape[2:]))
        return _lists(items, np.full(len(array), array.shape[1]))
    is_extended = array.dtype.kind == "V" and not array.dtype.names  # bfloat16 and its kin
    return pa.array(array.astype(np.float32 if is_extended else array.dtype.newbyteorder("=")))


def _lists(items: Any, lengths: Any, nulls: Any = None) -> Any:
    pa = pyarrow()
    offsets, mask = pa.array(np.append(0, lengths.cumsum()), pa.int32()), None
    if nulls is not None and nulls.any():
        mask = pa.array(nulls)
    return pa.ListArray.from_arrays(offsets, items, mask=mask)


def _plain(value: Any) -> Any:
    """Without NumPy's values, of which pyarrow takes only some."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist()) if value.dtype.hasobject else value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _from_list(values: list[Any], declared: Any) -> Any:
    pa = pyarrow()
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {np.ndarray}:
        rows = [row for row in values if row is not None]
        filled = [row for row in rows if row.size] or rows
        are_alike = len({(row.dtype, row.shape[1:]) for row in filled}) == 1
        are_lists = are_alike and all(row.ndim for row in rows)
        if are_lists and (filled[0].ndim == 1 or len(filled) == len(rows)):
            lengths = np.array([0 if row is None else len(row) for row in values])
            nulls = np.array([row is None for row in values])
            array = _lists(_from_numpy(np.concatenate(filled)), lengths, nulls)
            return array if declared is None else _as_declared(array, declared)
    if declared is not None:
        return pa.array(values, declared)
    if len(kinds) == 1 and issubclass(next(iter(kinds)), np.number) and None not in values:
        return _from_numpy(np.array(values))
    try:
        array = pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return pa.array(_plain(values))
    # pyarrow would drop the nanoseconds of pandas' times.
    has_times = any(issubclass(kind, datetime.datetime | datetime.timedelta) for kind in kinds)
    if has_times and any(getattr(v, "nanosecond", getattr(v, "nanoseconds", 0)) for v in values):
        is_moment = pa.types.is_timestamp(array.type)
        type_ = pa.timestamp("ns", array.type.tz) if is_moment else pa.duration("ns")
        return pa.array(values, type_)
    return array


def _as_declared(array: Any, declared: Any) -> Any:
    pa = pyarrow()
    if not isinstance(declared, pa.BaseExtensionType):
        return array.cast(declared)
    return array


def table_of(columns: Columns, declared: Mapping[str, Any] | None = None) -> Any:
    pa, arrays = pyarrow(), {}
    for name, values in columns.items():
        try:
            if is_arrow(values):  # A copy: a slice would pickle with all that it is a slice of.
                arrays[name] = pa.concat_arrays(getattr(values, "chunks", None) or [values])
            elif isinstance(values, np.ndarray):
                arrays[name] = _from_numpy(values)
            else:
                arrays[name] = _from_list(values, (declared or {}).get(name))
        except (pa.ArrowException, OverflowError) as error:
            raise RecordsError(f"Arrow can't hold the values of {name!r}: {error}") from None
    return pa.table(arrays)


def joined_schema(schemas: Iterable[Any]) -> Any:
    """Every column, in a type that holds the values of all."""
    pa = pyarrow()
    try:
        return pa.unify_schemas(list(dict.fromkeys(schemas)), promote_options="permissive")
    except pa.ArrowException as error:
        raise RecordsError(f"a field has types that no one column can hold: {error}") from None


def widened(table: Any, schema: Any) -> Any:
    pa = pyarrow()
    if table.schema.equals(schema):
        return table
    columns = []
    for field in schema:
        is_there = field.name in table.schema.names
        chunks = table[field.name].chunks if is_there else [pa.nulls(len(table))]
        try:
            chunks = [
                one if one.type == field.type else converted(one, field.type, (field.name,), {})
                for one in chunks
            ]
        except (ValueError, pa.ArrowException):
            cause = (
                f"{field.name!r} has to be {field.type} for some values, which can't hold others"
            )
            raise RecordsError(cause) from None
        columns.append(pa.chunked_array(chunks, field.type))
    return pa.table(columns, schema=schema)


def _number_fields(reader: Reader) -> list[str]:
    """Those that hold one number of one dtype in every record, and so are columns in a batch."""
    # A table's nulls would come as NaN.
    has_tables = any(files.format in TABLE_FORMATS for files, _ in reader.shard_sets())
    types: Any = reader.field_types() if reader.native and not has_tables else None
    return [
        name
        for name, (_, kind, dtype, _) in (types or {}).items()
        if isinstance(name, str) and kind in ("scalar", "number") and dtype.kind in "biuf"
        if (kind, dtype.kind) != ("number", "u")  # A batch has Python's integers as int64.
    ]


class TableCopier:
    """An `Encode` that gives the records as they are, as tables."""

    def __init__(self, reader: Reader, with_hidden: bool, copier: Copier | None = None) -> None:
        """`copier` may change each record."""
        self._reader, self._copier = reader, copier or Copier(reader)
        self._hidden = [name for name in Hidden if with_hidden and reader.has(name)]
        self.declared = {} if self._copier.change else declared_types(reader)
        is_as_stored = self.declared and not self._hidden
        self._stored = StoredTables(reader, _KEPT_NBYTES) if is_as_stored else None
        # Numbers are read as batches. The other fields, or else the first, are read as records.
        self._numbers = [] if self._copier.change else _number_fields(reader)
        self._names = list(reader.field_types() or ()) if self._numbers else []
        if self._numbers == self._names:
            self._numbers = self._numbers[1:]
        self._by_record = self._by_batch = reader
        if self._numbers:
            numbers = set(self._numbers)
            self._by_record = reader.select(tuple(n for n in self._names if n not in numbers))
            self._by_batch = reader.select(tuple(self._numbers))

    def empty(self) -> Any:
        return pyarrow().schema(self.declared.items()).empty_table()

    def __call__(self, run: range) -> Iterator[Chunk]:
        for table in self._stored.tables(run) if self._stored else ():
            if table.schema.names != list(self.declared):
                break
            yield Chunk(table_of(dict(zip(self.declared, table.columns, strict=True))), len(table))
            run = run[len(table) :]
        entries: list[Any] = []
        reads = entries_of(self._by_record, np.arange(run.start, run.stop), self._hidden)
        for count, some in enumerate(reads, 1):
            entries += some
            is_full = count % _READS_AT_ONCE == 0 or len(entries) * len(self._numbers) > _MOST_CELLS
            if is_full or len(entries) == len(run):
                yield Chunk(self._table(entries, run[: len(entries)]), len(entries))
                entries, run = [], run[len(entries) :]

    def _table(self, entries: list[Any], run: range) -> Any:
        records, *hidden = map(list, zip(*entries, strict=True))
        numbers = self._by_batch.request(run, collation({})).batch() if self._numbers else {}
        try:
            if self._copier.change:
                records = list(map(self._copier.change, records))
            if set(map(type, records)) != {dict}:
                records = [self._copier.split(record)[1] for record in records]
            columns = {str(name): values for name, values in columns_of(records).items()}
            if numbers:
                columns = {
                    str(n): numbers[n] if n in numbers else columns[str(n)] for n in self._names
                }
            for name, values in zip(Hidden, hidden, strict=True):
                if name in self._hidden:
                    columns.setdefault(HIDDEN_COLUMNS[name], values)
            # pyarrow would take text among bytes for bytes, and a time among dates for a date.
            types_of({n: v for n, v in columns.items() if n not in self.declared}, exact=False)
            return table_of(columns, self.declared)
        except ValueError as error:
            raise RecordsError(f"{records_name(self._reader, run)}: {error}") from None


def _tables(reader: Reader, copier: TableCopier) -> Iterator[Any]:
    yield copier.empty()
    for start in range(0, reader.count, _ROWS_AT_ONCE * 16):
        for chunk in copier(range(reader.count)[start : start + _ROWS_AT_ONCE * 16]):
            yield chunk.data


def _schema_of(reader: Reader, schemas: list[Any]) -> Any:
    """The first schema has only what is declared, so it must not decide the columns' order."""
    return joined_schema(schemas[1:] + schemas[:1])


def to_arrow(reader: Reader) -> Any:
    if isinstance(reader, Subset) and not is_in_order(reader) and is_in_order(reader.parent):
        # A shuffled table is read in its own order, with no Python for each row.
        numbers, places = np.unique(reader.in_parent(np.arange(reader.count)), return_inverse=True)
        table = to_arrow(Subset(reader.parent, numbers))
        # `take` joins a column's chunks, under 32-bit offsets. Where repeated rows make those of a
        # list overflow, it raises nothing, and an item may be one bit.
        repeats = int(np.bincount(places).max(initial=1))
        if table.nbytes * (8 * repeats if repeats > 1 else 1) <= _MOST_OFFSET:
            with contextlib.suppress(pyarrow().ArrowException):
                return table.take(places)
        del table
    tables = list(_tables(reader, TableCopier(reader, with_hidden=False)))
    schema = _schema_of(reader, [table.schema for table in tables])
    return pyarrow().concat_tables([widened(table, schema) for table in tables[1:] or tables])


def to_stream(reader: Reader) -> Any:
    """A RecordBatchReader. Its schema comes first, which may take a pass over the records."""
    copier = TableCopier(reader, with_hidden=False)
    kept: list[Any] | None = None
    if copier.declared and list(copier.declared) == reader.fields(quickly=True):
        schema = copier.empty().schema
    else:
        kept, schemas, nbytes = [], dict[Any, None](), 0
        for table in _tables(reader, copier):
            schemas[table.schema], nbytes = None, nbytes + table.nbytes
            kept = None if kept is None or nbytes > _KEPT_NBYTES else [*kept, table]
        schema = _schema_of(reader, list(schemas))
    tables = _tables(reader, copier) if kept is None else kept
    batches = (batch for table in tables for batch in widened(table, schema).to_batches())
    return pyarrow().RecordBatchReader.from_batches(schema, batches)
