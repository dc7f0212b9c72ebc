"""Nulls among numbers. A table's null floats never come here: the core makes them NaN."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from fastio._base.layouts import Name
from fastio._batching.conversions import item
from fastio._batching.fields import BatchField, Where, batched_dtype, is_listed
from fastio._batching.nested import are_single, describe
from fastio._batching.rule import Converter

_SEQUENCES, _NUMBERS = (list, tuple), frozenset([bool, int, float])


def _without_nulls(
    field: BatchField, null: Any, wanted: Any, name: Name, values: list[Any], where: Where
) -> list[Any]:
    """The values with `null` for each null, or else with NaN. `wanted` is the rule's dtype."""
    is_flat = are_single(values)
    rows = [row for row, v in enumerate(values) if v is None or (not is_flat and _has_null(v))]
    if not rows:
        return values
    stored = _stored_dtype(field)
    has_lists = not is_flat and any(isinstance(v, list | tuple) or np.ndim(v) for v in values)
    has_lists |= any(t.kind == "object" and t.rank and t.dtype is not None for t in field.types)
    if null is None:
        if has_lists and any(values[row] is None for row in rows):
            row = next(row for row in rows if values[row] is None)
            raise _refusal(name, None, "holds lists", "makes it an empty one", where(row))
        if stored is None:  # Python's numbers do not say which type they were meant to have.
            takes_nan = is_float(wanted) or any(map(_has_float, values))
        else:
            takes_nan = is_float(stored)
        if not takes_nan:
            advice = "says what stands for it, as does fill= of ds.stack"
            raise _refusal(name, values[rows[0]], "only floats have NaN", advice, where(rows[0]))
        null = math.nan
    if stored is not None:
        try:
            item(null, stored)
        except ValueError as error:
            if wanted is None:
                cause = f"has a null, but {error}; dtype= can widen it"
                raise ValueError(f"{where(rows[0])}: field {name!r} {cause}") from None
            stored = np.result_type(stored, np.array(null).dtype)
            values = [np.asarray(v, stored) if hasattr(v, "dtype") else v for v in values]
    values = list(values)
    for row in rows:
        values[row] = [] if has_lists and values[row] is None else _replaced(values[row], null)
        if stored is not None:
            with contextlib.suppress(TypeError, ValueError):  # What is no array is refused next.
                values[row] = np.array(values[row], stored)[()]
    return values


def converter_of(
    field: BatchField, then: Converter, null: Any = None, dtype: Any = None
) -> Converter:
    """One that replaces the nulls first."""

    def convert(name: Name, values: list[Any], where: Where) -> list[Any]:
        return then(name, _without_nulls(field, null, dtype, name, values, where), where)

    return convert


def without_nans(null: Any, name: Name, values: list[Any], where: Where) -> list[Any]:
    """Arrays of floats as integers, with `null` for each NaN."""
    integers = []
    for row, value in enumerate(values):
        exact = np.where(np.isnan(value), null, np.asarray(value, np.float64))
        with np.errstate(invalid="ignore"):
            integers.append(exact.astype(np.int64))
        if not np.array_equal(integers[-1], exact):
            raise ValueError(f"{where(row)}: field {name!r} holds a value that is no integer")
    return integers


def has_floats(field: BatchField) -> bool:
    return any(is_float(type_.dtype) for type_ in field.types)


def is_float(dtype: Any) -> bool:
    return dtype is not None and "float" in dtype.name


def _stored_dtype(field: BatchField) -> np.dtype[Any] | None:
    """That of the column, or of the arrays beside the nulls. None for Python's numbers."""
    for type_ in field.types:
        if type_.kind == "object" and type_.dtype is not None:
            return type_.dtype
    stored = [t for t in field.types if t.kind in ("array", "scalar") and not is_listed(t)]
    return batched_dtype(stored[0]) if stored else None


def _has_null(value: Any) -> bool:
    if not isinstance(value, _SEQUENCES):
        return value is None
    return not _NUMBERS.issuperset(map(type, value)) and any(map(_has_null, value))


def _has_float(value: Any) -> bool:
    is_list = isinstance(value, list | tuple)
    return any(map(_has_float, value)) if is_list else isinstance(value, float | np.floating)


def _replaced(value: Any, null: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_replaced(one, null) for one in value]
    return null if value is None else value


def _refusal(name: Name, value: Any, others: str, effect: str, place: str) -> ValueError:
    return ValueError(
        f"{place}: field {name!r} has {describe(value)}, but {others};"
        f" collate={{{name!r}: Pad(null=0)}} {effect}"
    )
