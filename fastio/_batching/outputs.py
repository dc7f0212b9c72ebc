"""What the core builds from one field, under one rule."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastio._base.layouts import Name
from fastio._base.traits import FieldType
from fastio._batching.conversions import Conversion, conversion, item, type_code
from fastio._batching.fields import BatchField, is_empty_list, is_listed, stored_dtype
from fastio._batching.fills import default_fill, meaning_of
from fastio._core import EXTRAS


@dataclass
class Output:
    """What the core builds from one field."""

    source: Name
    selected: int
    mode: str = "list"
    rank: int = 0
    axis: int = 0
    dtype: Any = None
    # By the field's type: the size of a stored item, and how it is converted.
    inputs: dict[FieldType, tuple[int, Conversion]] = field(default_factory=dict)
    extras: dict[str, Name] = field(default_factory=dict)
    same_shape: bool = False
    axis_must_vary: bool = False
    pad_left: bool = False
    max_length: int | None = None
    multiple_of: int = 1
    widths: tuple[int, ...] = ()
    fill: bytes | None = b""
    fill_problem: str = ""  # why it has none
    first: bytes | None = None
    shift_by: tuple[int, int] | None = None  # the fields of fio_shift_by
    image: Any = None  # an ImagePlan
    unfit_note: str = ""  # ends the error for a value that does not fit

    @property
    def shape_advice(self) -> str:
        if self.mode == "pack":
            return f"Pack needs all axes but {self.axis or 'the first'} to agree"
        return "give it a rule that says how to pad it"


def output_for(source: BatchField, name: Name, rule: Any, is_own: bool) -> Output:
    """`is_own` says that rules were given by name, so that `rule` is this output's alone."""
    output = Output(source.name, source.selected, same_shape=is_own and rule is None)
    if rule is None and not source.is_numeric():
        return output
    for type_, k in source.types.items():
        if is_listed(type_) and type_.kind != "bytes":
            raise source.error("holds text, which no rule fits", k)
    output.mode = "pack" if hasattr(rule, "first") else "pad"
    output.rank = source.rank()
    wanted, shift = getattr(rule, "dtype", None), getattr(rule, "shift", 0)
    output.dtype = source.dtype() if wanted is None else wanted
    output.unfit_note = f" once shifted by {shift}" if shift else ""
    if wanted is None and output.dtype == np.float64 and not shift:
        output.unfit_note = " exactly, beside floats; a rule with dtype='float64' would round it"
    for type_, k in source.types.items():
        try:
            output.inputs[type_] = _input(type_, output.dtype, shift, wanted is None)
        except ValueError as error:
            raise source.error(f"does not fit its rule: {error}", k) from None
    for type_ in source.optional_types():
        with contextlib.suppress(ValueError):  # Then a batch that has it gets the error above.
            output.inputs[type_] = _input(type_, output.dtype, shift, wanted is None)
    try:
        if output.mode == "pad":
            _choose_fill(output, source, name, None if rule is None else rule.value, is_own)
        elif rule.first is not None:
            output.first = item(rule.first, output.dtype)
    except ValueError as error:
        raise source.error(f"does not fit its rule: {error}; dtype= can widen it") from None
    if rule is not None:
        _shape(output, rule)
        shaped = output.extras or output.widths or output.max_length is not None
        if not output.rank and (shaped or output.mode == "pack" or output.multiple_of != 1):
            raise source.error("is a single number, so it has no axis to pad, cut or pack")
        if rule.axis and not -output.rank <= rule.axis < output.rank:
            raise source.error(f"has {output.rank} dimensions, so it has no axis={rule.axis}")
        output.axis = (rule.axis or 0) % max(output.rank, 1)
        output.axis_must_vary = rule.axis is None and bool(output.extras)
    return output


def _choose_fill(output: Output, source: BatchField, name: Name, value: Any, is_own: bool) -> None:
    meaning = meaning_of(name) or meaning_of(source.name)
    if value is not None and (is_own or meaning is None):
        output.fill = item(value, output.dtype)
        return
    dtypes = (output.dtype, *(stored_dtype(t) for t in source.types if not is_empty_list(t)))
    is_integer = dtypes[0].kind in "iu" or all(dtype.kind in "iu" for dtype in dtypes[1:] or dtypes)
    try:
        output.fill = item(default_fill(meaning, is_integer, value), output.dtype)
    except ValueError as error:
        output.fill = None  # It is an error only for a batch that needs padding.
        output.fill_problem = (
            f"{error}, which pads labels; give it a rule with dtype='int64', or with a value of its"
            f" own, as in collate={{{name!r}: Pad(dtype='int64'), ...}}"
        )


def add_shift_by(output: Output, source: BatchField, counted: BatchField, rule: Any) -> None:
    if output.dtype.kind not in "iu" or not output.dtype.isnative:
        raise source.error(f"holds {output.dtype}, and shift_by= is for integers; dtype= converts")
    if any(not type_.rank or type_.kind == "str" for type_ in counted.types):
        raise counted.error("has no first axis for shift_by= to count")
    output.shift_by = counted.selected, type_code(output.dtype)
    output.unfit_note += f" once shifted by the lengths of {rule.shift_by!r}; dtype= can widen it"


def _input(
    type_: FieldType, dtype: np.dtype[Any], shift: float, is_unasked: bool
) -> tuple[int, Conversion]:
    """Integers become floats unasked where other records have floats. That must round none."""
    stored = dtype if is_empty_list(type_) else stored_dtype(type_)
    how = conversion(stored, dtype, shift)
    if is_unasked and stored.kind in "iu" and stored.itemsize == 8 and dtype == np.float64:
        least = -(2**53) if stored.kind == "i" else 0
        how = how._replace(bounded=True, low=least % 2**64, high=2**53)
    return stored.itemsize, how


def _shape(output: Output, rule: Any) -> None:
    named = {extra: getattr(rule, extra, None) for extra in EXTRAS}
    output.extras = {extra: name for extra, name in named.items() if name is not None}
    output.max_length = rule.max_length
    if output.mode == "pad":
        output.pad_left, output.multiple_of = rule.side == "left", rule.multiple_of
        if rule.length is not None:
            output.widths = (rule.length,) if isinstance(rule.length, int) else rule.length
