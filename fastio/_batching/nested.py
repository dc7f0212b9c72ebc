"""Fields that hold dicts, nested lists or None, where a rule or their neighbours call for numbers.

Their type does not say what is in them, so each value is looked at in Python.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import reworded
from fastio._base.field_paths import member_of
from fastio._base.layouts import Name
from fastio._base.limits import MAX_RANK
from fastio._batching.fields import Unlisted, Where

_NUMBERS = (int, float, complex, np.number, np.bool_)
_OF_PYTHON = frozenset([bool, int, float])
_OF_NUMPY = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")
_SINGLE = _OF_PYTHON | _OF_NUMPY | {type(None)}


def are_single(values: Iterable[Any]) -> bool:
    """Whether each is one real number or a null, so that none needs a closer look."""
    return _SINGLE.issuperset(map(type, values))


def members(top: str, path: Unlisted, values: list[Any], where: Where) -> list[Any]:
    """What a path names inside each value of the field `top`."""
    found: list[Any] = []
    try:
        for value in values:
            found.append(member_of(value, top, path.name))
    except ValueError as error:
        raise reworded(error, ValueError(f"{where(len(found))}: for a rule, {error}")) from None
    return found


def as_arrays(name: Name, values: list[Any], where: Where) -> list[Any]:
    """The values with an array for each list, in one dtype, as flat lists would get."""
    if (converted := _all_at_once(values)) is not None:
        return converted
    arrays = {}
    for row, value in enumerate(values):
        if type(value) in _OF_NUMPY:
            continue
        if isinstance(value, np.ma.MaskedArray):
            cause = "holds a masked array, which no rule fits; its .filled() gives a plain one"
            raise ValueError(f"{where(row)}: field {name!r} {cause}")
        if not isinstance(value, np.ndarray | np.number | np.bool_) or value.dtype.hasobject:
            array = _as_array(value)
            if array is None:
                raise ValueError(
                    f"{where(row)}: field {name!r} holds {describe(value)}, which no rule fits"
                )
            arrays[row] = array
    if not arrays:
        return values
    filled = [array for array in arrays.values() if array.size]
    filled = filled or [value for value in values if isinstance(value, np.ndarray)]
    dtype = np.result_type(*{array.dtype for array in filled} or [np.int64])
    deepest = max([*filled, *arrays.values()], key=lambda array: array.ndim)
    values = list(values)
    for row, array in arrays.items():
        if not array.size:  # `[]` shows neither its dtype nor its inner axes.
            array = np.empty(array.shape + deepest.shape[array.ndim :], dtype)
        values[row] = array.astype(dtype, copy=False)
    if dtype.kind in "fc" and any(map(_would_round, arrays.values())):
        # Left in their own dtypes, they are refused, unless the rule names one to convert them to.
        for row, array in arrays.items():
            values[row] = array if array.size else values[row]
    return values


def _all_at_once(values: list[Any]) -> list[Any] | None:
    """As `as_arrays`, for Python's numbers, or lists that differ only in length. Else None."""
    kinds = set(map(type, values))
    if kinds <= _OF_PYTHON:
        column = _as_array(values)
        return None if column is None else list(column)
    joined = _as_array(list(itertools.chain.from_iterable(values))) if kinds == {list} else None
    if joined is None or not joined.size:
        return None
    bounds = itertools.accumulate(map(len, values), initial=0)
    return [joined[start:stop] for start, stop in itertools.pairwise(bounds)]


def _would_round(array: NDArray[Any]) -> bool:
    """Whether it holds an integer that is too large for floats."""
    if array.dtype.kind not in "iu" or not array.size:
        return False
    return max(int(array.max()), -int(array.min())) > 2**53


def refuse_mix(name: Name, values: list[Any], where: Where) -> list[Any]:
    """For a field with no rule of its own, which some records have numbers in."""
    if are_single(values) and type(None) not in map(type, values):
        return as_arrays(name, values, where)
    is_flat = [isinstance(v, np.ndarray) or getattr(_as_array(v), "ndim", 2) < 2 for v in values]
    if all(is_flat) and not any(isinstance(value, np.ma.MaskedArray) for value in values):
        return as_arrays(name, values, where)
    row = is_flat.index(False) if False in is_flat else 0
    others = (k for k, flat in enumerate(is_flat) if flat and np.size(values[k]))
    other = next(map(where, others), "its column")
    raise ValueError(
        f"{where(row)}: field {name!r} has {describe(values[row])} where {other} has numbers"
    )


def _as_array(value: Any) -> NDArray[Any] | None:
    """None unless it is a regular nest of numbers that one dtype holds exactly."""
    try:
        array = np.array(value)
    except (ValueError, TypeError, OverflowError):
        return None
    if array.dtype.kind not in "biufc" or array.ndim > MAX_RANK:
        return None
    if array.dtype == np.float64 and (large := np.abs(array) >= 2**53).any():
        # NumPy would round its own integers to compare them with floats.
        given = [int(v) if isinstance(v, np.integer) else v for v in np.array(value, object)[large]]
        return array if given == array[large].tolist() else None
    return array


def describe(value: Any) -> str:
    """What a value is that makes no array, in the words of one who wrote it."""
    level, depth = [value], 0
    while level and depth <= MAX_RANK and len(level) < 2**20:
        for item in level:
            if not isinstance(item, (list, tuple, np.ndarray, *_NUMBERS)):
                kinds = {type(None): "None (a null)", str: "text", bytes: "bytes"}
                what = kinds.get(type(item), f"a {type(item).__name__}")
                return f"a list with {what} in it" if depth else what
            if isinstance(item, int) and not -(2**63) <= item < 2**64:
                return "an integer too large for 64 bits"
        lists = [item for item in level if isinstance(item, list | tuple) or np.ndim(item)]
        if lists and (len(lists) < len(level) or len(set(map(len, lists))) > 1):
            return "nested lists of unequal length"
        level, depth = [inner for item in lists for inner in item], depth + 1
    if _as_array(value) is not None or level:
        return "nested lists"
    return "a large integer beside floats or negative numbers, and no dtype holds both exactly"
