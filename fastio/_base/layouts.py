"""What a record is made of: its form, and each field's name, kind, dtype and rank."""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastio._base.dtypes import dtype_from_json, dtype_to_json
from fastio._base.field_paths import follow_path, member_of
from fastio._base.limits import FIELDS, MAX_RANK
from fastio.errors import FormatError


class Hidden(enum.Enum):
    """The names of what is stored beside a record's fields, and their numbers in a schema."""

    KEY = -1
    PROPERTIES = -2


Name = str | int | Hidden
# The arguments of each `select` in turn. Positions are renumbered by one, so they can't be merged.
Selection = tuple[tuple[Name, ...], ...]

FORMS = ("dict", "list", "tuple", "single")
KINDS = (
    "array",
    "scalar",  # a NumPy scalar
    "number",  # a Python number
    "list",  # a flat list of one type of Python number; an empty one has no dtype
    "tuple",
    "mixed-list",  # a flat list of other numbers: their values, then a byte each for their types
    "mixed-tuple",
    "bytes",
    "str",
    "object",  # anything nested, and None
    "encoded",  # a tar's member whose kind only decoding can tell; no schema has it
)
_NUMBER_DTYPES = ("|b1", "<i4", "<i8", "<u8", "<f8", "<c16")


class Field(NamedTuple):
    name: Name
    kind: str
    dtype: np.dtype[Any] | None
    rank: int


class Layout:
    """Shared by all records that differ only in their dimensions. Get one from `layout_of`."""

    __slots__ = ("core", "fields", "form")

    def __init__(self, form: str, fields: tuple[Field, ...]) -> None:
        self.form = form
        self.fields = fields
        self.core: Any = None  # the core keeps its own view of the fields here

    def __reduce__(self) -> tuple[Any, ...]:
        return layout_of, (self.form, self.fields)

    def field_numbers(self) -> dict[Name, int]:
        """The number of each field that a reader sees, by its name."""
        return {
            one.name: f for f, one in enumerate(self.fields) if not isinstance(one.name, Hidden)
        }

    def select(self, selection: Selection) -> dict[Name, tuple[Any, ...]]:
        """By the name that a reader sees: a field's number, and then the steps that lead into it.

        Each step is a `top` and a `name` for `member_of`.
        """
        places = {name: (f,) for name, f in self.field_numbers().items()}
        return select_fields(places, self.form, selection, lambda place, *step: (*place, step))

    def to_json(self) -> dict[str, Any]:
        fields = [
            [
                name.value if isinstance(name, Hidden) else name,
                kind,
                None if dtype is None else dtype_to_json(dtype),
                rank,
            ]
            for name, kind, dtype, rank in self.fields
        ]
        return {"form": self.form, "fields": fields}


@functools.lru_cache(maxsize=4096)
def _shared(form: str, fields: tuple[tuple[Any, ...], ...]) -> Layout:
    return Layout(form, tuple(Field(*field[:4]) for field in fields))


def layout_of(form: str, fields: Iterable[tuple[Name, str, Any, int]]) -> Layout:
    """The layout with these (name, kind, dtype, rank) fields, usually the same object each time.

    Lists, tuples and single values name their fields 0, 1, ... A row of a 1-d array is a "scalar"
    of rank 0; "bytes" has no dtype and rank 1.
    """
    # np.dtype("f8") == None is true, so the cache's key also says whether the dtype is None.
    return _shared(form, tuple((*field, field[2] is None) for field in fields))


def layout_from_json(value: Any) -> Layout:
    """The layout that a file describes. Raises ValueError unless the core can safely follow it."""
    try:
        form, entries = value["form"], value["fields"]
        if len(entries) > FIELDS.get():
            raise FormatError(FIELDS.refusal(f"a record of {len(entries):,} fields"))
        fields = [
            Field(
                Hidden(name) if name in (-1, -2) else name,
                kind,
                None if dtype is None else dtype_from_json(dtype),
                rank,
            )
            for name, kind, dtype, rank in entries
        ]
        names = [field.name for field in fields if not isinstance(field.name, Hidden)]
        if form == "dict":
            named = all(type(name) is str for name in names)
        else:
            named = names == list(range(1 if form == "single" else len(names)))
        unique = len({field.name for field in fields}) == len(fields)
        if form in FORMS and named and unique and all(map(_is_sound, fields)):
            return layout_of(form, fields)
    except (TypeError, KeyError):
        pass
    raise ValueError("a schema is malformed")


@functools.lru_cache(maxsize=4096)
def layout_from_text(text: bytes) -> Layout:
    try:
        return layout_from_json(json.loads(text))
    except RecursionError:
        raise ValueError("a schema is nested too deeply") from None


def _is_sound(field: Field) -> bool:
    name, kind, dtype, rank = field
    if type(rank) is not int or type(name) not in (str, int, Hidden):
        return False
    if kind in ("array", "scalar"):
        return dtype is not None and 0 <= rank <= (MAX_RANK if kind == "array" else 0)
    if kind == "number":
        return dtype is not None and dtype.str in _NUMBER_DTYPES and rank == 0
    if kind in ("list", "tuple"):
        return (dtype is None or dtype.str in _NUMBER_DTYPES) and rank == 1
    if kind in ("mixed-list", "mixed-tuple"):
        return dtype is not None and dtype.kind in "biuf" and dtype.isnative and rank == 1
    return kind in ("bytes", "str", "object") and dtype is None and rank == 1


def select_fields(
    entries: Mapping[Name, Any], form: str, selection: Selection, inside: Any = member_of
) -> dict[Name, Any]:
    """The entries are a record's values, or whatever else `inside` can follow a path into."""
    for names in selection:
        kept = [entries[n] if n in entries else follow_path(n, entries, inside) for n in names]
        entries = dict(zip(names, kept, strict=True) if form == "dict" else enumerate(kept))
    return dict(entries)
