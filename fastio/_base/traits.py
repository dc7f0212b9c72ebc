"""What a recipe is keyed on: the names of a record's selected fields, and each one's type.

The core compares these by address, so they compare by identity here too. Equal ones are nearly
always one object. Where they are not, a recipe is only compiled once more.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fastio._base.layouts import Field, Name


class Outline:
    __slots__ = ("form", "names", "sorted_names")

    def __init__(self, form: str, names: tuple[Name, ...], sorted_names: tuple[Name, ...]) -> None:
        self.form, self.names = form, names
        self.sorted_names = sorted_names  # the same for every order of the names


class FieldType:
    __slots__ = ("dtype", "kind", "rank")

    def __init__(self, kind: str, dtype: np.dtype[Any] | None, rank: int) -> None:
        self.kind, self.dtype, self.rank = kind, dtype, rank


@functools.lru_cache(maxsize=4096)
def outline_of(form: str, names: tuple[Name, ...]) -> Outline:
    # A decoded record's names can be of any type.
    in_order = sorted(names, key=lambda n: (True, n) if isinstance(n, str) else (False, repr(n)))
    return Outline(form, names, tuple(in_order))


@functools.lru_cache(maxsize=4096)
def _shared_type(kind: str, dtype: np.dtype[Any] | None, rank: int, no_dtype: bool) -> FieldType:
    return FieldType(kind, dtype, rank)


def type_of(field: Field) -> FieldType:
    return _shared_type(field.kind, field.dtype, field.rank, field.dtype is None)
