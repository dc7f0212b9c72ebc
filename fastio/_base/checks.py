"""Checks of the arguments that users give."""

from __future__ import annotations

import operator
from numbers import Integral
from typing import Any, SupportsIndex

import numpy as np

from fastio._base.layouts import Name


def checked_int(name: str, value: Any, least: int | None = None, *, of_rule: bool = False) -> int:
    """`value` as a Python int, or an error that names the option.

    Any bad option of a rule is a ValueError, and the core must be able to add two of them.
    """
    if isinstance(value, bool) or not isinstance(value, Integral if of_rule else SupportsIndex):
        if of_rule:
            raise ValueError(f"{name} must be a whole number, not {value!r}")
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if (least is not None and number < least) or (of_rule and number >= 2**62):
        ceiling = " and below 2**62" if of_rule else ""
        raise ValueError(f"{name} must be at least {least}{ceiling}, not {number}")
    return number


def field_names(fields: Any) -> tuple[Name, ...]:
    listed = [fields] if isinstance(fields, str | int | np.integer) else list(fields)
    names = tuple(
        name if isinstance(name, str | bytes) else operator.index(name) for name in listed
    )
    if not names or len(set(names)) < len(names):
        raise ValueError(f"fields must name at least one field, each once, not {fields!r}")
    return names  # type: ignore[return-value]


def shuffle_kind(shuffle: Any, lanes: Any = None) -> bool | str:
    if isinstance(shuffle, str) and shuffle not in ("blocks", "shards"):
        raise ValueError(f"shuffle must be True, False, 'blocks' or 'shards', not {shuffle!r}")
    kind = str(shuffle) if isinstance(shuffle, str) else bool(shuffle)
    if lanes is not None and kind != "shards":
        raise ValueError(f"lanes= is for shuffle='shards', not shuffle={kind!r}")
    return kind
