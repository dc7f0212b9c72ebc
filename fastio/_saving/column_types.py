"""The types of a function's columns, which must be the same in every batch.

A type is a phrase such as "list of number (uint16)". What None or an empty list leaves open is left
off its end, and so is the dtype of Python's numbers.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastio._codecs.columns import Columns, as_lists, is_arrow
from fastio._saving.chunks import RecordsError

Types = dict[str, str]

_WORDS = {bool: "bool", int: "number", float: "number", str: "text", bytes: "bytes"}


def _of_dtype(dtype: np.dtype[Any]) -> str:
    words = {"b": "bool", "U": "text", "S": "bytes", "O": "", "M": "datetime", "m": "timedelta"}
    return words.get(dtype.kind, f"number ({dtype.name})")


def _type_of(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return "list of " * value.ndim + (_of_dtype(value.dtype) if value.size else "")
    if isinstance(value, list | tuple):
        return "list of " + _type_of(next((item for item in value if item is not None), None))
    if isinstance(value, Mapping):
        return "dict"
    for kind in type(value).__mro__:
        if kind in _WORDS or kind.__module__ == "datetime":
            return _WORDS.get(kind, kind.__name__)
    return "" if value is None else type(value).__name__


def _samples(values: list[Any]) -> Iterable[Any]:
    """One value of each type, found with little Python for each."""
    kinds = dict(zip(map(type, values), values, strict=True))
    for kind, sample in kinds.items():
        if kind not in (np.ndarray, list, tuple):
            yield sample
            continue
        own = values if len(kinds) == 1 else [value for value in values if type(value) is kind]
        if kind is np.ndarray:
            own = list(filter(operator.attrgetter("size"), own))
            keys: Iterable[Any] = map(operator.attrgetter("dtype", "ndim"), own)
        else:
            own = list(filter(None, own))
            keys = map(type, map(operator.itemgetter(0), own))
        yield from dict(zip(keys, own, strict=True)).values() if own else [[]]


def _common(name: str, old: str, new: str) -> str:
    short, long = sorted([old, new], key=len)
    is_open = not short or short.endswith(("list of ", "number"))
    if short == long or (is_open and long.startswith(short)):
        return long
    old, new = (text.removesuffix(" of ") for text in (old, new))
    raise RecordsError(
        f"column {name!r} changes from {old} to {new}; give it one type, with None where a record"
        " has no value"
    )


def types_of(columns: Columns, exact: bool = True) -> Types:
    """Unless `exact`, all numbers are of one type."""
    types = {}
    for name, values in columns.items():
        if is_arrow(values):
            values = as_lists({name: values.drop_null()[:1]})[name]
        types[name] = ""
        for sample in values[:1] if isinstance(values, np.ndarray) else _samples(values):
            own = _type_of(sample)
            types[name] = _common(name, types[name], own if exact else own.partition(" (")[0])
    return types


def joined_types(old: Types | None, new: Types | None) -> Types | None:
    """Raises unless they agree. With no columns at all, a batch says nothing."""
    if not old or not new or old == new:
        return old or new
    if old.keys() != new.keys():
        raise RecordsError(
            f"the columns change from {list(old)} to {list(new)}; give the same in every batch,"
            " with None where a record has no value"
        )
    return {name: _common(name, old[name], new[name]) for name in old}
