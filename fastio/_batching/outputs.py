"""What the core builds from one field."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastio._base.layouts import Name
from fastio._base.traits import FieldType
from fastio._batching.conversions import Conversion, conversion
from fastio._batching.fields import BatchField, is_empty_list, is_listed, stored_dtype
from fastio._core import Decoder


@dataclass(eq=False, repr=False)
class Output:
    """A fio_output. In the mode "list", the batch gets the field's values as they are."""

    source: BatchField
    mode: str = "list"  # or "pad", "pack" or "decode"
    rank: int = 0
    dtype: Any = None
    axis: int = 0
    # By the field's type: the size of a stored item, and how it is converted.
    inputs: dict[FieldType, tuple[int, Conversion]] = field(default_factory=dict)
    extras: dict[str, Name] = field(default_factory=dict)  # the names of the wanted EXTRAS
    same_shape: bool = False
    axis_must_vary: bool = False
    pad_left: bool = False
    max_length: int | None = None
    multiple_of: int = 1
    widths: tuple[int, ...] = ()
    fill: bytes | None = None
    first: bytes | None = None
    shift_by: tuple[int, int] | None = None  # the fields of fio_shift_by
    decoder: Decoder | None = None
    # The ends of errors: for a row that needs a fill, a shape that differs, and an unfit value.
    fill_problem: str = ""
    shape_advice: str = "give it a rule that says how to pad it"
    unfit_note: str = ""


def array_output(source: BatchField, mode: str, dtype: Any = None, shift: float = 0) -> Output:
    """One that copies a field's numbers. Without a dtype, they keep their own."""
    for type_, k in source.types.items():
        if is_listed(type_) and type_.kind != "bytes":
            raise source.error("holds text, which no rule fits", k)
    output = Output(source, mode, source.rank(), source.dtype() if dtype is None else dtype)
    if shift:
        output.unfit_note = f" once shifted by {shift}"
    elif dtype is None and output.dtype == np.float64:
        output.unfit_note = " exactly, beside floats; a rule with dtype='float64' would round it"
    for type_, k in source.types.items():
        try:
            output.inputs[type_] = _input(type_, output.dtype, shift, dtype is None)
        except ValueError as error:
            raise source.error(f"does not fit its rule: {error}", k) from None
    for type_ in source.optional_types():
        with contextlib.suppress(ValueError):  # Then a batch that has it gets the error above.
            output.inputs[type_] = _input(type_, output.dtype, shift, dtype is None)
    return output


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
