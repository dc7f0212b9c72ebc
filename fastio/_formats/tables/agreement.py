"""What the shards of one table must agree on, and what they are read as where they differ."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastio._base.failures import unsupported
from fastio._base.field_paths import missing_field, top_field
from fastio._formats.base import Fields
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.promotion import promoted
from fastio.errors import FormatError

if TYPE_CHECKING:
    from fastio._formats.tables.shard import TableShard

_CHOOSE = "fields= can choose the columns that all shards agree on"


def common_schema(shards: Sequence[TableShard], chosen: Fields) -> bytes | None:
    """The columns that all are to be read as. None if they are stored alike."""
    filled = [shard for shard in shards if shard.count] or shards[:1]  # The others have no say.
    for shard in filled:
        for name in chosen or ():
            if top_field(name, shard.names) not in shard.names:
                raise unsupported(shard.path, str(missing_field(name, shard.names)))
    if len({tuple((c.name, c.description) for c in s.columns.values()) for s in shards}) < 2:
        return None
    names = {name: None for shard in filled for name in shard.columns}
    fields = [field for name in names if (field := _common_field(filled, name)) is not None]
    return bytes(pyarrow().schema(fields).serialize())


def _common_field(shards: Sequence[TableShard], name: str) -> Any | None:
    """None for a column to leave out."""
    firsts: dict[str, TableShard] = {}  # by the column's type
    for shard in shards:
        column = shard.columns.get(name)
        firsts.setdefault("absent" if column is None else column.description, shard)
    having = [shard for shard in firsts.values() if name in shard.columns]
    if "absent" in firsts:
        if _is_pandas_index(having[0].schema, name):
            return None
        raise _misfit(name, *sorted([firsts["absent"], having[0]], key=shards.index))
    field = promoted([shard.columns[name] for shard in having])
    if field is None:
        typed = [shard for shard in having if shard.columns[name].tree.kind != "null"]
        first = typed[0].columns[name]
        others = (shard for shard in typed if promoted([first, shard.columns[name]]) is None)
        raise _misfit(name, typed[0], next(others, typed[-1]))
    return field


def _misfit(name: str, first: TableShard, other: TableShard) -> FormatError:
    here, there = (
        shard.columns[name].description if name in shard.columns else "absent"
        for shard in (other, first)
    )
    is_apart = first.columns.keys().isdisjoint(other.columns)
    advice = "open each, and fastio.merge puts them side by side" if is_apart else _CHOOSE
    return unsupported(
        other.path, f"its column {name!r} is {here}, but in {first.path} it is {there}; {advice}"
    )


def _is_pandas_index(schema: Any, name: str) -> bool:
    """pandas stores its index as a column only where it is no range."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        if name in json.loads(schema.metadata[b"pandas"])["index_columns"]:
            return True
    return re.fullmatch(r"__index_level_\d+__", name) is not None
