"""What the core builds from one field, under one rule."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastio._base.failures import warn
from fastio._base.layouts import Name
from fastio._base.traits import FieldType
from fastio._batching.conversions import Conversion, conversion, item, type_code
from fastio._batching.fields import BatchField, is_empty_list, is_listed, stored_dtype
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
    pad_left: bool = False
    max_length: int | None = None
    multiple_of: int = 1
    widths: tuple[int, ...] = ()
    fill: bytes = b""
    first: bytes | None = None
    shift_by: tuple[int, int] | None = None  # the fields of fio_shift_by
    image: Any = None  # an ImagePlan
    shift_note: str = ""
    # Called for a batch whose records differ in shape, with a bit set for each axis that varies.
    when_varying: Callable[[int], None] | None = None

    @property
    def shape_advice(self) -> str:
        if self.mode == "pack":
            return f"Pack needs all axes but {self.axis or 'the first'} to agree"
        return "give it a rule that says how to pad it"


def output_for(source: BatchField, rule: Any, same_shape: bool) -> Output:
    output = Output(source.name, source.selected, same_shape=same_shape and rule is None)
    if rule is None and not source.is_numeric():
        return output
    for type_, k in source.types.items():
        if is_listed(type_) and type_.kind != "bytes":
            raise source.error("holds text, which no rule fits", k)
    output.mode = "pack" if hasattr(rule, "first") else "pad"
    output.rank = source.rank()
    wanted, shift = getattr(rule, "dtype", None), getattr(rule, "shift", 0)
    output.dtype = source.dtype() if wanted is None else wanted
    output.shift_note = f" once shifted by {shift}" if shift else ""
    for type_, k in source.types.items():
        try:
            output.inputs[type_] = _input(type_, output.dtype, shift)
        except ValueError as error:
            raise source.error(f"does not fit its rule: {error}", k) from None
    for type_ in source.optional_types():
        with contextlib.suppress(ValueError):  # Then a batch that has it gets the error above.
            output.inputs[type_] = _input(type_, output.dtype, shift)
    try:
        output.fill = item(getattr(rule, "value", 0), output.dtype)
        if getattr(rule, "first", None) is not None:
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
        output.axis = rule.axis % max(output.rank, 1)
    output.when_varying = _doubt(output, getattr(rule, "value", 0), is_named=same_shape)
    return output


def add_shift_by(output: Output, source: BatchField, counted: BatchField, rule: Any) -> None:
    if output.dtype.kind not in "iu" or not output.dtype.isnative:
        raise source.error(f"holds {output.dtype}, and shift_by= is for integers; dtype= converts")
    if any(not type_.rank or type_.kind == "str" for type_ in counted.types):
        raise counted.error("has no first axis for shift_by= to count")
    output.shift_by = counted.selected, type_code(output.dtype)
    output.shift_note += f" once shifted by the lengths of {rule.shift_by!r}; dtype= can widen it"


def _doubt(output: Output, value: Any, is_named: bool) -> Callable[[int], None] | None:
    """The warning for padding that is as asked, but would silently spoil a loss."""
    name, axis = output.source, output.axis
    if (
        name == "labels"
        and output.mode == "pad"
        and not is_named
        and output.dtype.kind in "iu"
        and value >= 0
    ):
        return lambda varying: warn(
            f"'labels' vary in length and are padded with {value}, which a loss takes for a class;"
            " give them a rule of their own, such as collate={'labels': Pad(-100), ...}"
        )

    def check_mask(varying: int) -> None:
        if not varying >> axis & 1:
            warn(
                f"the mask of {name!r} covers axis {axis}, but the records differ on axis"
                f" {varying.bit_length() - 1}, so it does not show the padding; choose with axis="
            )

    return check_mask if "mask" in output.extras and output.rank > 1 else None


def _input(type_: FieldType, dtype: np.dtype[Any], shift: float) -> tuple[int, Conversion]:
    stored = dtype if is_empty_list(type_) else stored_dtype(type_)
    return stored.itemsize, conversion(stored, dtype, shift)


def _shape(output: Output, rule: Any) -> None:
    named = {extra: getattr(rule, extra, None) for extra in EXTRAS}
    output.extras = {extra: name for extra, name in named.items() if name is not None}
    output.max_length = rule.max_length
    if output.mode == "pad":
        output.pad_left, output.multiple_of = rule.side == "left", rule.multiple_of
        if rule.length is not None:
            output.widths = (rule.length,) if isinstance(rule.length, int) else rule.length
