"""What the shards of one table must agree on, and what they are read as where they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastio._base.failures import some_of, unsupported
from fastio._base.layouts import Name, missing_field
from fastio._formats.tables.annotations import is_pandas_index
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.promotion import Path, promoted
from fastio.errors import FormatError

if TYPE_CHECKING:
    from fastio._formats.tables.shard import TableShard

_CHOOSE = "fields= can choose the columns that all shards agree on"


def common_schema(shards: Sequence[TableShard], chosen: Sequence[Name] | None) -> bytes | None:
    """The columns that all are to be read as. None if they are stored alike."""
    filled = _filled(shards)
    for shard in filled:
        for name in chosen or ():
            if name not in shard.names:
                raise unsupported(shard.path, str(missing_field(name, shard.names)))
    if len({tuple((c.name, c.description) for c in s.columns.values()) for s in shards}) < 2:
        return None
    names = {name: None for shard in filled for name in shard.columns}
    fields = [field for name in names if (field := _common_field(filled, name)) is not None]
    return bytes(pyarrow().schema(fields).serialize())


def _filled(shards: Sequence[TableShard]) -> Sequence[TableShard]:
    """A shard with no rows has no say."""
    return [shard for shard in shards if shard.count] or shards[:1]


def _common_field(shards: Sequence[TableShard], name: str) -> Any | None:
    """None for a column to leave out."""
    firsts: dict[str, TableShard] = {}  # by the column's type
    for shard in shards:
        column = shard.columns.get(name)
        firsts.setdefault("absent" if column is None else column.description, shard)
    having = [shard for shard in firsts.values() if name in shard.columns]
    if "absent" in firsts:
        if is_pandas_index(having[0].schema, name):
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


def common_class_names(shards: Sequence[TableShard]) -> dict[Path, list[str]]:
    """Raises unless each label has one name in all shards. Some may lack the last classes."""
    longest: dict[Path, TableShard] = {}
    for shard in _filled(shards):
        for path, names in shard.class_names.items():
            first = longest.setdefault(path, shard)
            known = first.class_names[path]
            if names[: len(known)] != known[: len(names)]:
                k = next(k for k, name in enumerate(names) if name != known[k])
                every = {n: None for one in shards for n in one.class_names.get(path, ())}
                raise unsupported(
                    shard.path,
                    f"in its {'.'.join(path)!r}, the label {k} is {names[k]!r}, but in"
                    f" {first.path} it is {known[k]!r}; classes= takes all the names"
                    f" ({some_of(list(map(repr, every)), 10)}), and numbers them in that order",
                )
            if len(names) > len(known):
                longest[path] = shard
    return {path: shard.class_names[path] for path, shard in longest.items()}
