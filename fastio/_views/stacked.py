"""The view behind `ds.stack`. Tables keep the vectors in the cache, and others stack each batch."""

from __future__ import annotations

import fnmatch
import functools
import numbers
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastio._base.checks import field_names
from fastio._base.dtypes import as_dtype
from fastio._base.failures import place, some_of
from fastio._base.field_paths import top_field
from fastio._base.layouts import Layout, Name, layout_of
from fastio._batching.conversions import item
from fastio._batching.nested import are_single
from fastio._batching.stacks import Numbers, Stack
from fastio._core import Merging, Request, values_in
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.replacing import Replacing, replaced_names, single_values
from fastio._views.stored import Stored
from fastio._views.table_fields import at_tables
from fastio.collate import collation
from fastio.errors import FastioError


def stacked(parent: Reader, name: str, patterns: Any, dtype: Any, fill: Any) -> Reader:
    if not isinstance(name, str):
        raise TypeError(f"stack takes the new field's name first, and then the columns: {name!r}")
    dtype = as_dtype(dtype)
    if dtype.kind not in "iuf" or not dtype.isnative or dtype.itemsize > 8:
        raise ValueError(f"dtype must be one of NumPy's integers or floats, not {dtype}")
    if fill is not None:
        if not isinstance(fill, numbers.Real):
            raise ValueError(f"fill must be a number, not {fill!r}")
        fill = np.frombuffer(item(fill, dtype), dtype)[0].item()
    fields = parent.fields()
    stack = Stack(
        name, _matching(field_names(patterns), fields), dtype, fill if fill == fill else None
    )
    parent.check_fields(stack.columns)
    replaced_names(dict.fromkeys(fields), stack.columns, [name])
    in_tables = at_tables(parent, functools.partial(_in_table, stack), {name, *stack.columns})
    return Stacked(parent, stack) if in_tables is None else in_tables


def _matching(patterns: Iterable[Any], fields: list[Any]) -> tuple[str, ...]:
    """A column that is named goes where it is, even if a pattern matches it too."""
    names, columns = dict.fromkeys(fields), []
    named = {one for one in patterns if top_field(one, names) in names}
    for pattern in patterns:
        if pattern in named:
            columns.append(pattern)
            continue
        matched = fnmatch.filter([name for name in names if isinstance(name, str)], str(pattern))
        if not matched:
            listed = some_of(list(map(repr, names)), 20) or "none"
            raise ValueError(f"no field is named or matches {pattern!r}; the fields are {listed}")
        columns += [name for name in matched if name not in named]
    if twice := [name for name, count in Counter(columns).items() if count > 1]:
        raise ValueError(f"the field {twice[0]!r} is matched by two patterns")
    return tuple(columns)


def _in_table(stack: Stack, table: Stored) -> Reader | None:
    fields = table.fields()
    shard: Any = table.files.shard(int(np.argmax(table.files.counts)))
    try:
        members = shard.members((*table.selection, stack.columns))
    except ValueError as error:
        raise ValueError(f"{shard.path}: {error}") from None
    for name, member in members.items():
        kinds = [tree.kind for tree in member.trees()]
        if member.as_field()[0].kind != "scalar" and (kinds[-1] != "null" or "list" in kinds):
            raise ValueError(f"{shard.path}: {_no_number(name, member.trees()[-1].describe())}")
    # The lengths of a column that was left out would be taken for those of a stack of its name.
    is_hidden = stack.name in shard.columns and stack.name not in fields
    if is_hidden or not shard.is_worth_stacking(members.values()):
        return None
    names = replaced_names(dict.fromkeys(fields), stack.columns, [stack.name])
    making: list[Any] = [stack if name == stack.name else name for name in names]
    return table.select(tuple(making)).select(tuple(names))


def _no_number(name: Name, what: str) -> str:
    return f"stack takes columns of single numbers, but field {name!r} holds {what}"


class Stacked(Replacing):
    def __init__(self, parent: Reader, stack: Stack) -> None:
        super().__init__(parent, stack.columns, [stack.name])
        self._stack = stack

    def _made(self, records: Request, indices: Indices) -> list[Any]:
        try:
            chosen = Request(len(indices), collation({}))
            _choosing(self.inputs).merge(chosen, [records], None)
            batch = chosen.batch()
        except ValueError as error:
            if isinstance(error, FastioError):
                raise
            batch = {}  # The values say what is wrong, unless that was only a null.
        columns: list[Numbers] = []
        for name in self.inputs:
            values = batch.get(name)
            if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
                columns.append((values, None))
            else:
                columns.append(self._numbers(name, values_in(records, name), indices))
        rows = self._stack.rows_of(columns, lambda row: self.place_of(indices[row]))
        return [single_values(rows)]

    def _numbers(self, name: Name, values: list[Any], indices: Indices) -> Numbers:
        filled = [0 if value is None else value for value in values]
        if not are_single(values) or (column := np.array(filled)).dtype.hasobject:
            for value, index in zip(filled, indices, strict=True):
                if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
                    where = place(*self.place_of(index))
                    raise ValueError(f"{where}: {_no_number(name, f'{value!r:.40}')}")
            column = np.array(filled)
        if column.dtype.kind == "f" and self._stack.dtype.kind != "f":
            column = np.array(filled, np.longdouble)  # A float64 would round 64-bit integers.
        return column, np.array([value is None for value in values])

    def describe(self) -> str:
        return f"{self.parent.describe()} with {self._stack.name!r} stacked"


@functools.lru_cache(maxsize=16)
def _choosing(names: tuple[Name, ...]) -> Merging:
    """What makes rows of only these fields of others."""

    def describe(layouts: list[Layout], numbers: list[dict[Name, int]]) -> Any:
        kept = {name: numbers[0][name] for name in names if name in numbers[0]}
        fields = [layouts[0].fields[f]._replace(name=name) for name, f in kept.items()]
        return layout_of("dict", fields), [(0, f) for f in kept.values()]

    return Merging(describe, ())
