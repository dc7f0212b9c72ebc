"""`Pad` and `Pack`, the rules for fields that hold arrays."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.dtypes import as_dtype
from fastio._base.layouts import Name
from fastio._base.limits import MAX_RANK
from fastio._batching.conversions import item, type_code
from fastio._batching.fields import BatchField, Fields, Where, is_empty_list, stored_dtype
from fastio._batching.fills import default_fill, meaning_of
from fastio._batching.nested import as_arrays
from fastio._batching.nulls import converter_of, has_floats, is_float, without_nans
from fastio._batching.outputs import Output, array_output
from fastio._batching.rule import Batch, Context, Converter, Finisher, Rule


class _ArrayRule(Rule):
    max_length: int | None
    dtype: Any
    shift: float
    axis: int | None

    @property
    def _cuts(self) -> bool:
        return self.max_length is not None

    def _checked(self) -> dict[str, Any]:
        if not isinstance(self.shift, numbers.Real) or not abs(self.shift) < 2**64:
            raise ValueError(f"shift must be a real number below 2**64 in size, not {self.shift!r}")
        options: dict[str, Any] = {"dtype": None if self.dtype is None else as_dtype(self.dtype)}
        if self.max_length is not None:
            options["max_length"] = checked_int("max_length", self.max_length, 0, of_rule=True)
        if self.axis is not None:
            options["axis"] = checked_int("axis", self.axis, -MAX_RANK, of_rule=True)
        return options

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        return converter_of(field, as_arrays, None, self.dtype) if field.has_objects() else None

    def _array_output(self, source: BatchField, mode: str, needs_axis: bool) -> Output:
        output = array_output(source, mode, self.dtype, self.shift)
        output.extras, output.max_length = self._core_extras(), self.max_length
        if not output.rank and (needs_axis or output.extras or self._cuts):
            raise source.error("is a single number, so it has no axis to pad, cut or pack")
        if self.axis and not -output.rank <= self.axis < output.rank:
            raise source.error(f"has {output.rank} dimensions, so it has no axis={self.axis}")
        output.axis = (self.axis or 0) % max(output.rank, 1)
        return output


@dataclass(frozen=True)
class Pad(_ArrayRule):
    """Stack a field's arrays, padded to the largest on every axis.

        batch = ds.batch([0, 1], {"tokens": fastio.Pad(dtype="int64", mask="attention_mask")})

    Args:
        value: What pads. By default 0, but -100 for integers with "label", "labels" or "tags" as a
            word of their name, unless "mask" is one too. A rule that is given alone, for all
            fields, leaves masks their 0, and labels their -100 unless its value is negative.
        side: "right" or "left": where on `axis` the padding goes.
        max_length: Keeps only so many, from the start of `axis`.
        length: A fixed width, or a list of widths of which the smallest that fits is used.
        multiple_of: Rounds the width up.
        dtype: Converts the data. To an integer, that must be exact.
        shift: Is added to the data, after `dtype`, and not to the padding.
        lengths: Names an int64 output of each record's length on `axis`.
        mask: Names a bool output that is false for the padding on `axis`.
        source: The field to build this output from, if it has another name.
        axis: The one that the options above act on; by default the first. `lengths` and `mask`
            need it where records differ only on another.
        null: What a null or NaN becomes. Without it a null float is NaN, and a null integer raises.
    """

    value: Any = None
    side: str = "right"
    _: KW_ONLY
    max_length: int | None = None
    length: int | Sequence[int] | None = None
    multiple_of: int = 1
    dtype: Any = None
    shift: float = 0
    lengths: str | int | None = None
    mask: str | int | None = None
    source: str | int | None = None
    axis: int | None = None
    null: float | None = None

    _sources = ("source",)
    _extras: ClassVar = {"lengths": "lengths", "mask": "mask"}

    def _checked(self) -> dict[str, Any]:
        if self.side not in ("left", "right"):
            raise ValueError(f"side must be 'left' or 'right', not {self.side!r}")
        if self.null is not None and not isinstance(self.null, numbers.Real | np.bool_):
            raise ValueError(f"null must be a number, not {self.null!r}")
        if self.null is not None and self.value != self.value and self.null == self.null:
            raise ValueError("null= replaces every NaN, so value= can't be one")
        options = super()._checked()
        options["multiple_of"] = checked_int("multiple_of", self.multiple_of, 1, of_rule=True)
        if self.length is not None:
            widths = self._widths()
            if not widths:
                raise ValueError("length must hold at least one width")
            if self.multiple_of != 1:
                raise ValueError("give length or multiple_of, not both")
            options["length"] = widths if isinstance(self.length, Iterable) else widths[0]
        return options

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        nulls: dict[Name, str] = {}
        for name, rule in rules.items() if self.null is not None else ():
            if isinstance(rule, Pad) and rule.null is not None:
                source, null = rule._reads(name)["source"], repr(rule._stored_null())
                if nulls.setdefault(source, null) != null:
                    raise ValueError(f"the rules that read {source!r} must agree on null=")

    def _spread(self, fields: Fields) -> dict[Name, Rule]:
        """Its `null` is for single numbers too, as its other options are not."""
        spread: dict[Name, Rule] = dict.fromkeys(self._choose(fields), self)
        for name, field in fields.items() if self.null is not None else ():
            if name not in spread and field.has_numbers():
                is_single = any(not type_.rank for type_ in field.types)
                spread[name] = Pad(null=self.null) if is_single else self
        return spread

    def _stored_null(self) -> Any:
        """What the core then shifts to `null`."""
        return self.null if self.null is None or not self.shift else self.null - self.shift

    def _converter(self, option: str, field: BatchField) -> Converter | None:
        null = self._stored_null()
        if field.has_objects():
            return converter_of(field, self._as_numbers, null, self.dtype)
        return self._as_numbers if self._makes_integers_of_nan() and has_floats(field) else None

    def _makes_integers_of_nan(self) -> bool:
        return self.null is not None and self.dtype is not None and self.dtype.kind in "biu"

    def _as_numbers(self, name: Name, values: list[Any], where: Where) -> list[Any]:
        values = as_arrays(name, values, where)
        if self._makes_integers_of_nan() and any(value.dtype.kind == "f" for value in values):
            return without_nans(self._stored_null(), name, values, where)
        return values

    def _finisher(self, name: Name) -> Finisher | None:
        def replace_nans(batch: Batch, where: Where) -> None:
            if is_float((array := batch[name]).dtype):
                array[array != array] = self.null

        return None if self.null is None else replace_nans

    def _widths(self) -> tuple[int, ...]:
        widths = self.length if isinstance(self.length, Iterable) else [self.length]
        return tuple(sorted(checked_int("length", width, 0, of_rule=True) for width in widths))

    def _outputs(self, context: Context) -> dict[Any, Output]:
        name, source = context.name, context.fields["source"]
        output = self._array_output(source, "pad", self.length is not None or self.multiple_of > 1)
        output.pad_left, output.multiple_of = self.side == "left", self.multiple_of
        output.widths = () if self.length is None else self._widths()
        output.axis_must_vary = self.axis is None and bool(output.extras)
        meaning = meaning_of(name) or meaning_of(source.name)
        if self.value is not None and not (meaning and context.is_alone):
            output.fill = _own_item(self.value, output)
            return {name: output}
        stored = {stored_dtype(type_).kind for type_ in source.types if not is_empty_list(type_)}
        is_integer = output.dtype.kind in "iu" or (bool(stored) and stored <= set("iu"))
        try:
            output.fill = item(default_fill(meaning, is_integer, self.value), output.dtype)
        except ValueError as error:  # It is an error only for a batch that needs padding.
            output.fill_problem = (
                f"{error}, which pads labels; give it a rule with dtype='int64', or with a value of"
                f" its own, as in collate={{{name!r}: Pad(dtype='int64'), ...}}"
            )
        return {name: output}


@dataclass(frozen=True)
class Pack(_ArrayRule):
    """Join a field's arrays along one axis, with no padding.

        batch = ds.batch([0, 1], {"tokens": fastio.Pack(offsets="cu_seqlens")})

    Args:
        max_length: Keeps only so many of each, from the start of `axis`.
        dtype: Converts the data. To an integer, that must be exact.
        shift: Is added to the data, after `dtype`.
        first: Replaces each record's first element: -100, for labels.
        lengths: Names an int64 output of each record's length.
        offsets: Names an int32 output of where each record starts, and then the total.
        positions: Names an int64 output that counts from 0 in each record.
        source: The field to build this output from, if it has another name.
        axis: The one to join along. The others must agree.
        shift_by: For graphs, a field whose lengths in the records before are added to the data.
        segments: Names an int64 output of each element's record in the batch.
    """

    max_length: int | None = None
    dtype: Any = None
    _: KW_ONLY
    shift: float = 0
    first: Any = None
    lengths: str | int | None = None
    offsets: str | int | None = None
    positions: str | int | None = None
    source: str | int | None = None
    axis: int = 0
    shift_by: str | int | None = None
    segments: str | int | None = None

    _sources = ("source", "shift_by")
    _extras: ClassVar = {name: name for name in ("lengths", "offsets", "positions", "segments")}

    def _checked(self) -> dict[str, Any]:
        if self.shift_by is not None and self.first is not None:
            raise ValueError("give first or shift_by, not both")
        checked_int("axis", self.axis, of_rule=True)  # Unlike Pad's, it can't be None.
        return super()._checked()

    def _prepare(self, rules: dict[Name, Rule]) -> None:
        if self.shift_by in rules and rules[self.shift_by]._cuts:
            raise ValueError("shift_by= counts whole records, so their rule can't cut them")

    def _outputs(self, context: Context) -> dict[Any, Output]:
        output = self._array_output(context.fields["source"], "pack", True)
        output.shape_advice = f"Pack needs all axes but {output.axis or 'the first'} to agree"
        if self.first is not None:
            output.first = _own_item(self.first, output)
        if self.shift_by is not None:
            _shift_by(output, context.fields["shift_by"])
        return {context.name: output}


def _own_item(value: Any, output: Output) -> bytes:
    try:
        return item(value, output.dtype)
    except ValueError as error:
        raise output.source.error(f"does not fit its rule: {error}; dtype= can widen it") from None


def _shift_by(output: Output, counted: BatchField) -> None:
    if output.dtype.kind not in "iu" or not output.dtype.isnative:
        cause = f"holds {output.dtype}, and shift_by= is for integers; dtype= converts"
        raise output.source.error(cause)
    if any(not type_.rank or type_.kind == "str" for type_ in counted.types):
        raise counted.error("has no first axis for shift_by= to count")
    output.shift_by = counted.selected, type_code(output.dtype)
    output.unfit_note += f" once shifted by the lengths of {counted.name!r}; dtype= can widen it"
