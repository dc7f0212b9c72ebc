"""Handing work down to Arrow's and Parquet's columns, through the views that lie above them."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Collection
from typing import Any

from fastio._base.extras import imported
from fastio._base.field_paths import top_field
from fastio._batching.fields import Unlisted
from fastio._formats import TABLE_FORMATS
from fastio._views.reader import Reader
from fastio._views.stored import Stored
from fastio.collate import Collation

_MOST_KEPT = 16

_for_rules: weakref.WeakKeyDictionary[Reader, dict[Collation, Reader | None]]
_for_rules = weakref.WeakKeyDictionary()


def at_tables(
    reader: Reader,
    change: Callable[[Stored], Reader | None],
    touched: Collection[Any],
    keeps_names: bool = False,
) -> Reader | None:
    """The same view of tables in which only the fields `touched` are changed.

    None if `change` gives that, or if the view has other records or itself depends on those fields.
    A change that `keeps_names`, and takes any table, also goes to the members of a merge.
    """
    if isinstance(reader, Stored):
        return change(reader) if reader.files.format in TABLE_FORMATS else None
    inner = functools.partial(at_tables, change=change, touched=touched, keeps_names=keeps_names)
    if keeps_names and isinstance(reader, imported("fastio._views.merged").Merged):
        return reader.with_members(inner)
    concat = imported("fastio._views.concat").Concat
    renumbered = imported("fastio._views.renumbered").Renumbered
    passes = getattr(reader, "passes", None)
    if not (isinstance(reader, concat | renumbered) or (passes and passes(touched))):
        return None
    parents: list[Any] = list(map(inner, reader.parents))
    if not parents or None in parents:
        return None
    if isinstance(reader, concat):
        return concat(parents, reader.nesting)
    changed = copy.copy(reader) if passes else object.__new__(type(reader))
    vars(changed).update(vars(changed) or vars(reader), parent=parents[0], parents=tuple(parents))
    return changed


def for_rules(reader: Reader, collation: Collation) -> Reader:
    """One that gives the same batches, and has the members that the rules read as fields."""
    if not (collation.decodes or isinstance(collation.rules, dict)):
        return reader
    known = _for_rules.get(reader)
    if known is None or len(known) > _MOST_KEPT:
        known = _for_rules[reader] = {}
    if collation not in known:
        known[collation] = _with_members(reader, collation.rules)
    found = known[collation]
    return reader if found is None else found


def _with_members(reader: Reader, rules: Any) -> Reader | None:
    if not any(files.format in TABLE_FORMATS for files, _ in reader.shard_sets()):
        return None
    if not isinstance(rules, dict):
        change = functools.partial(_chosen, [], None, ())
        return at_tables(reader, change, ()) if reader.native else None
    reads = [(rule, *read) for name, rule in rules.items() for read in rule._reads(name).items()]
    if any(isinstance(path, tuple) for _, _, path in reads):  # Alternatives choose for themselves.
        return None
    if not reader.native and any("." in str(path) for _, _, path in reads):
        return None
    fields = dict.fromkeys(reader.fields(quickly=True) if reader.native else ())  # No map is run.
    filled = _with_nulls_filled(reader, reads, fields)
    paths = [p for _, _, p in reads if p not in fields and top_field(p, fields) in fields]
    decoded = {p for rule, option, p in reads if rule._decodes and option == "source"}
    others = {p for rule, option, p in reads if not (rule._decodes and option == "source")}
    if not (paths or decoded):
        return filled
    change = functools.partial(_chosen, paths, decoded - others, decoded | others)
    touched = {top_field(path, fields) for path in paths}
    found = at_tables(reader if filled is None else filled, change, touched, not paths)
    return filled if found is None else found


def _with_nulls_filled(reader: Reader, reads: list[Any], fields: Collection[Any]) -> Reader | None:
    """One whose tables give `Pad`'s `null` themselves, in the fields that no other rule reads."""
    plain = {path for rule, _, path in reads if getattr(rule, "null", None) is None}
    nulls = {p: rule._stored_null() for rule, _, p in reads if p in fields and p not in plain}

    def change(table: Stored) -> Reader:
        filled, names = imported("fastio._formats.tables.members").Filled, tuple(table.fields())
        marked = tuple(filled(name, nulls[name]) if name in nulls else name for name in names)
        return table.select(marked).select(names)

    return at_tables(reader, change, nulls, True) if nulls else None


def _chosen(paths: list[str], decoded: Any, read: Collection[Any], table: Stored) -> Reader | None:
    """`decoded` is None for a rule that is given alone."""
    encoded = imported("fastio._formats.tables.members").Encoded
    fields = dict.fromkeys(table.fields())
    tops = {top_field(path, fields) for path in paths}
    if not fields.keys() >= tops:
        return None
    names = [
        encoded(name, decoded is None) if decoded is None or name in decoded else name
        for name in fields
        if name in read or name not in tops
    ]
    chosen = table.select((*names, *map(Unlisted, dict.fromkeys(paths))))  # type: ignore[arg-type]
    return chosen if paths else chosen.select(tuple(fields))
