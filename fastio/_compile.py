"""From rules and the layouts in a batch to a recipe: every decision about what a batch holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastio._convert import Conversion, as_gathered, conversion, item
from fastio._core import Recipe
from fastio._layout import Field, Layout, Name, Selection, missing_field
from fastio._limits import UNPACKED_BYTES
from fastio.errors import FormatError

_EXTRAS = ("lengths", "mask", "offsets", "positions")  # in the order that the core builds them
_PYTHON_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}


@dataclass
class Output:
    """What the core builds from one field. `slots` and `inputs` have an entry per variant."""

    source: Name
    slots: list[int]
    mode: str = "list"
    rank: int = 0
    dtype: Any = None
    inputs: list[tuple[int, Conversion]] = field(default_factory=list)
    extras: dict[str, Name] = field(default_factory=dict)
    same_shape: bool = False
    pad_left: bool = False
    max_length: int | None = None
    multiple_of: int = 1
    widths: tuple[int, ...] = ()
    fill: bytes = b""
    first: bytes | None = None
    shift_note: str = ""

    @property
    def shape_advice(self) -> str:
        if self.mode == "pack":
            return "Pack needs all axes but the first to agree"
        return "give it a rule that says how to pad it"


@dataclass
class _Column:
    """One field, as each variant has it."""

    name: Name
    slots: list[int]
    fields: list[Field]
    where: Callable[[int], str]

    def error(self, cause: str, variant: int = 0) -> ValueError:
        return ValueError(f"{self.where(variant)}: field {self.name!r} {cause}")

    def agree(self, trait: Callable[[Field], Any], advice: str = "") -> Any:
        """The trait that all have. An empty list has whatever its neighbours do."""
        found = [(k, trait(f)) for k, f in enumerate(self.fields) if not _is_empty_list(f)]
        for k, value in found:
            if value != found[0][1]:
                other = f"{self.where(found[0][0])} has {found[0][1]}"
                raise self.error(f"has {value} where {other}{advice}", k)
        return found[0][1] if found else None

    def is_numeric(self) -> bool:
        listed = "text, bytes, None or a nested value"
        return self.agree(lambda f: listed if _is_listed(f) else "numbers") != listed

    def is_bytes(self) -> bool:
        return all(f.kind == "bytes" for f in self.fields)

    def rank(self) -> int:
        if any(f.rank != self.fields[0].rank for f in self.fields):
            k = next(k for k, f in enumerate(self.fields) if f.rank != self.fields[0].rank)
            other = f"{self.where(0)} has {self.fields[0].rank}"
            raise self.error(f"has {self.fields[k].rank} dimensions where {other}", k)
        return self.fields[0].rank

    def dtype(self) -> np.dtype[Any]:
        python = [_PYTHON_DTYPES[_stored(f).kind] for f in self.fields if _is_python(f)]
        promoted = np.result_type(*python) if python else np.dtype("int64")
        found = self.agree(
            lambda f: promoted if _is_python(f) else as_gathered(_stored(f)),
            "; a rule with dtype= would convert them",
        )
        return promoted if found is None else found


def _stored(entry: Field) -> np.dtype[Any]:
    return np.dtype("uint8") if entry.dtype is None else entry.dtype


def _is_empty_list(entry: Field) -> bool:
    return entry.kind in ("list", "tuple") and entry.dtype is None


def _is_python(entry: Field) -> bool:
    """Whether it holds Python numbers, whose stored dtype is only a detail of storage."""
    if entry.kind.startswith("mixed"):
        return _stored(entry).name in ("bool", "int64", "float64")
    return entry.kind in ("number", "list", "tuple") and entry.dtype is not None


def _is_listed(entry: Field) -> bool:
    if entry.kind in ("bytes", "str", "object"):
        return True
    return entry.rank == 0 and _stored(entry).kind in "SU"


def _columns(
    variants: Sequence[tuple[Layout, Selection]], where: Callable[[int], str]
) -> tuple[str, dict[Name, _Column]]:
    forms = ["tuple" if layout.form == "list" else layout.form for layout, _ in variants]
    slots: list[dict[Name, int]] = []
    for k, (layout, selection) in enumerate(variants):
        try:
            slots.append(layout.slots(selection))
        except ValueError as error:
            raise ValueError(f"{where(k)}: {error}") from None
        if forms[k] != forms[0]:
            raise ValueError(f"{where(k)} is a {forms[k]} record but {where(0)} a {forms[0]} one")
        for has, lacks in ((0, k), (k, 0)):
            for name in slots[has].keys() - slots[lacks].keys():
                raise ValueError(f"{where(lacks)} lacks field {name!r}, which {where(has)} has")
    # Variants come in no set order, and a batch's keys should.
    names = min(slots, key=lambda named: repr(list(named)))
    columns = {}
    for name in names:
        places = [named[name] for named in slots]
        fields = [layout.fields[at] for (layout, _), at in zip(variants, places, strict=True)]
        columns[name] = _Column(name, places, fields, where)
    return forms[0], columns


def _output(column: _Column, rule: Any, same_shape: bool) -> Output:
    output = Output(column.name, column.slots, same_shape=same_shape and rule is None)
    if rule is None and not column.is_numeric():
        return output
    for k, entry in enumerate(column.fields):
        if _is_listed(entry) and entry.kind != "bytes":
            raise column.error("holds text or a nested value, which no rule fits", k)
    output.mode = "pack" if hasattr(rule, "first") else "pad"
    output.rank = column.rank()
    wanted, shift = getattr(rule, "dtype", None), getattr(rule, "shift", 0)
    output.dtype = column.dtype() if wanted is None else wanted
    output.shift_note = f" once shifted by {shift}" if shift else ""
    for k, entry in enumerate(column.fields):
        try:
            stored = output.dtype if _is_empty_list(entry) else _stored(entry)
            output.inputs.append((stored.itemsize, conversion(stored, output.dtype, shift)))
        except ValueError as error:
            raise column.error(f"does not fit its rule: {error}", k) from None
    try:
        output.fill = item(getattr(rule, "value", 0), output.dtype)
        if getattr(rule, "first", None) is not None:
            output.first = item(rule.first, output.dtype)
    except ValueError as error:
        raise column.error(f"does not fit its rule: {error}; dtype= can widen it") from None
    if rule is not None:
        _shape(output, rule)
        shaped = output.extras or output.widths or output.max_length is not None
        if not output.rank and (shaped or output.mode == "pack" or output.multiple_of != 1):
            raise column.error("is a single number, so it has no axis to pad, cut or pack")
    return output


def _shape(output: Output, rule: Any) -> None:
    named = {extra: getattr(rule, extra, None) for extra in _EXTRAS}
    output.extras = {extra: name for extra, name in named.items() if name is not None}
    output.max_length = rule.max_length
    if output.mode == "pad":
        output.pad_left, output.multiple_of = rule.side == "left", rule.multiple_of
        if rule.length is not None:
            output.widths = (rule.length,) if isinstance(rule.length, int) else rule.length


def _outputs(
    rules: Any, form: str, columns: dict[Name, _Column], where: Callable[[int], str]
) -> dict[Name, Output]:
    if not isinstance(rules, dict):
        ruled: list[Name] = []
        if rules is not None:
            ruled = [name for name, c in columns.items() if c.is_numeric() and c.rank()]
            ruled = ruled or [name for name, c in columns.items() if c.is_bytes()]
            if not ruled:
                raise ValueError(f"{where(0)}: no field holds arrays or flat lists for {rules}")
        return {n: _output(c, rules if n in ruled else None, False) for n, c in columns.items()}

    outputs: dict[Name, Output] = {}
    for name in {**columns, **rules}:
        rule = rules.get(name)
        source = name if rule is None or rule.source is None else rule.source
        if source not in columns:
            raise ValueError(f"{where(0)}: for a rule, {missing_field(source, columns)}")
        if form != "dict" and isinstance(name, int) and name != len(outputs):
            raise ValueError(f"the rule named {name} would be at position {len(outputs)}")
        outputs[name] = _output(columns[source], rule, True)
    return outputs


def _assembler(form: str, outputs: dict[Name, Output]) -> Callable[[list[Any]], Any]:
    """The function from the core's list, each output followed by its extras, to the batch."""
    places: dict[Name, int] = {}
    extras: list[tuple[int, Name, int]] = []
    unswapped: list[int] = []
    for name, output in outputs.items():
        at = places[name] = len(places) + len(extras)
        if output.mode != "list" and not output.dtype.isnative:
            unswapped.append(at)
        for extra, extra_name in output.extras.items():
            if extra_name in outputs:
                raise ValueError(f"{extra}={extra_name!r} would hide the field of that name")
            extras.append((_EXTRAS.index(extra), extra_name, len(places) + len(extras)))
    # One rule for several fields names each extra several times, which is fine if they agree.
    twins = [
        (name, places[name], at) for _, name, at in sorted(extras, key=lambda extra: extra[0])
        if places.setdefault(name, at) != at
    ]  # fmt: skip
    named, order = list(places.items()), list(places.values())

    def assemble(built: list[Any]) -> Any:
        for name, one, other in twins:
            if not np.array_equal(built[one], built[other]):
                raise ValueError(f"the fields that share the output {name!r} differ in length")
        for at in unswapped:
            native = built[at].view(built[at].dtype.newbyteorder("="))
            native[...] = built[at].copy()
            built[at] = native
        if form == "dict":
            return {name: built[at] for name, at in named}
        if form == "single" and len(order) == 1:
            return built[0]
        return tuple([built[at] for at in order])

    return assemble


def compile_recipe(
    rules: Any, variants: Sequence[tuple[Layout, Selection]], where: Callable[[int], str]
) -> Recipe:
    """`where(k)` names a record of variant k, for errors; the recipe does not keep it."""
    form, columns = _columns(variants, where)
    # Each output keeps an item to pad with, and an empty array can claim items of any size.
    nbytes = sum(max(_stored(f).itemsize for f in c.fields) for c in columns.values())
    if nbytes > max(UNPACKED_BYTES.get(), 2**20):
        raise FormatError(f"{where(0)}: {UNPACKED_BYTES.refusal('the size of its dtypes')}")
    outputs = _outputs(rules, form, columns, where)
    return Recipe(variants, list(outputs.values()), _assembler(form, outputs))
