"""A field as the records of one batch have it, and what they must agree on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastio._base.failures import bad_record
from fastio._base.layouts import Field, Name
from fastio._base.traits import FieldType, Outline, type_of
from fastio._batching.conversions import as_gathered
from fastio._core import Projection

Where = Callable[[int], str]  # names the record of a row or of a variant, for an error

_PYTHON_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}


def _list_types(*dtypes: str | None) -> list[FieldType]:
    return [
        type_of(Field(0, kind, None if dtype is None else np.dtype(dtype), 1))
        for dtype in dtypes
        for kind in ("list", "tuple")
    ]


@dataclass(frozen=True)
class Unlisted:
    """The name of a field or an output that only rules use. The user's batch does not have it."""

    name: Any

    def __repr__(self) -> str:
        return repr(self.name)


@dataclass(eq=False, repr=False)
class BatchField:
    """`types` has each type that it has in the batch, with the first variant that has it."""

    name: Name
    selected: int  # its place among the sorted names
    types: dict[FieldType, int]
    where: Where

    def error(self, cause: str, variant: int = 0) -> ValueError:
        return ValueError(f"{self.where(variant)}: field {self.name!r} {cause}")

    def agree(self, describe: Callable[[FieldType], Any], advice: str = "") -> Any:
        """What `describe` gives for every type. An empty list agrees with anything."""
        found = [(k, describe(t)) for t, k in self.types.items() if not is_empty_list(t)]
        for k, value in found:
            if value != found[0][1]:
                other = f"{self.where(found[0][0])} has {found[0][1]}"
                raise self.error(f"has {value} where {other}{advice}", k)
        return found[0][1] if found else None

    def is_numeric(self) -> bool:
        listed = "bytes" if any(t.kind == "bytes" for t in self.types) else "text"
        return self.agree(lambda t: listed if is_listed(t) else "numbers") != listed

    def has_objects(self) -> bool:
        """Whether it holds None or a nested value, of which the type says nothing more."""
        return any(t.kind == "object" for t in self.types)

    def has_numbers(self) -> bool:
        """An object has a dtype where it is a null in a column of numbers."""
        return any(
            t.dtype is not None if t.kind == "object" else not (is_listed(t) or is_empty_list(t))
            for t in self.types
        )

    def is_bytes(self) -> bool:
        return all(t.kind == "bytes" for t in self.types)

    def rank(self) -> int:
        rank = next(iter(self.types)).rank
        for t, k in self.types.items():
            if t.rank != rank:
                raise self.error(f"has {t.rank} dimensions where {self.where(0)} has {rank}", k)
        return rank

    def dtype(self) -> np.dtype[Any]:
        python = [_PYTHON_DTYPES[stored_dtype(t).kind] for t in self.types if _is_python(t)]
        promoted = np.result_type(*python) if python else np.dtype("int64")
        found = self.agree(
            lambda t: promoted if _is_python(t) else as_gathered(stored_dtype(t)),
            "; a rule with dtype= would convert them",
        )
        return promoted if found is None else found

    def optional_types(self) -> list[FieldType]:
        """The types that a batch may have or lack with no change to its recipe."""
        integers = _list_types(None, "int32", "int64")  # which all give int64, alone or together
        if all(t in integers for t in self.types):
            return integers
        return (
            _list_types(None) if all(t.rank == 1 and not is_listed(t) for t in self.types) else []
        )

    def required_types(self) -> list[FieldType]:
        optional = self.optional_types()
        return [t for t in self.types if t not in optional]


Fields = dict[Any, BatchField]


def stored_dtype(type_: FieldType) -> np.dtype[Any]:
    return np.dtype("uint8") if type_.dtype is None else type_.dtype


def batched_dtype(type_: FieldType) -> np.dtype[Any]:
    """What it becomes by itself, under a rule with no dtype."""
    if is_empty_list(type_):
        return np.dtype(np.int64)
    stored = stored_dtype(type_)
    return np.dtype(_PYTHON_DTYPES[stored.kind]) if _is_python(type_) else as_gathered(stored)


def is_empty_list(type_: FieldType) -> bool:
    return type_.kind in ("list", "tuple") and type_.dtype is None


def _is_python(type_: FieldType) -> bool:
    """Whether it holds Python numbers, whose stored dtype is only a detail of storage."""
    if type_.kind.startswith("mixed"):
        return stored_dtype(type_).name in ("bool", "int64", "float64")
    return type_.kind in ("number", "list", "tuple") and type_.dtype is not None


def is_listed(type_: FieldType) -> bool:
    """Whether it batches as a list of values, unless it has a rule."""
    if type_.kind in ("bytes", "str", "object"):
        return True
    return type_.rank == 0 and stored_dtype(type_).kind in "SU"


def _form(outline: Outline) -> str:
    return "tuple" if outline.form == "list" else outline.form


def outlines_of(variants: Sequence[Projection], where: Where) -> list[Outline]:
    """The distinct outlines. Raises unless they have one form and the same names."""
    outlines: dict[Outline, None] = {}
    first = variants[0].traits[0]
    for k, variant in enumerate(variants):
        if variant.problem is not None:
            raise bad_record(ValueError(f"{where(k)}: {variant.problem}"))
        outline = variant.traits[0]
        outlines[outline] = None
        if _form(outline) != _form(first):
            other = f"{where(0)} a {_form(first)} one"
            raise bad_record(ValueError(f"{where(k)} is a {_form(outline)} record but {other}"))
        if outline.sorted_names != first.sorted_names:
            if differing := set(first.names) ^ set(outline.names):
                name = min(differing, key=repr)
                has, lacks = (0, k) if name in first.names else (k, 0)
                cause = f"{where(lacks)} lacks field {name!r}, which {where(has)} has"
                if instead := differing - set(variants[has].traits[0].names):
                    both = name, min(instead, key=repr)
                    cause += f"; a rule that decodes takes either one under source={both}"
                else:
                    cause += "; ds.select can leave the field out"
                raise bad_record(ValueError(cause))
            raise ValueError(f"{where(k)} and {where(0)} have fields whose names differ in type")
    return list(outlines)


def fields_of(variants: Sequence[Projection], outlines: Sequence[Outline], where: Where) -> Fields:
    """In the order of the batch's keys, which must not depend on the order of its records."""
    outline = min(outlines, key=lambda outline: repr(list(outline.names)))
    fields = {n: BatchField(n, at, {}, where) for at, n in enumerate(outline.sorted_names)}
    for k, variant in enumerate(variants):
        for field, type_ in zip(fields.values(), variant.traits[1:], strict=True):
            field.types.setdefault(type_, k)
    return {name: fields[name] for name in outline.names}
