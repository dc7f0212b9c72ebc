"""From rules and the types in a batch to a recipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fastio._base.layouts import Name, missing_field
from fastio._base.limits import UNPACKED_BYTES
from fastio._base.records import Single, join_record
from fastio._base.traits import Outline
from fastio._batching.assembly import assembler
from fastio._batching.fields import BatchField, fields_of, outlines_of, stored_dtype
from fastio._batching.images.outputs import holds_encoded, image_output, is_image, only_image_field
from fastio._batching.images.values import as_encoded
from fastio._batching.nested import as_arrays, refuse_mix
from fastio._batching.offsets import is_offsets
from fastio._batching.outputs import Output, add_shift_by, output_for
from fastio._core import Projection, Recipe
from fastio.errors import FormatError


def _outputs(
    rules: Any, form: str, fields: dict[Name, BatchField], where: Callable[[int], str]
) -> dict[Name, Output]:
    if not isinstance(rules, dict):
        ruled: list[Name] = []
        if rules is not None:
            ruled = [name for name, f in fields.items() if f.is_numeric() and f.rank()]
            ruled = ruled or [name for name, f in fields.items() if f.is_bytes()]
            if not ruled:
                raise ValueError(f"{where(0)}: no field holds arrays or flat lists for {rules}")
        chosen = set(ruled)
        return {
            n: output_for(f, n, rules if n in chosen else None, False) for n, f in fields.items()
        }

    outputs: dict[Name, Output] = {}
    left_out = {rule.source for rule in rules.values() if is_image(rule)} - rules.keys()
    for position, name in enumerate({**fields, **rules}):
        rule = rules.get(name)
        source = _field(name if rule is None else _source(name, rule), fields, where)
        if form != "dict" and isinstance(name, int) and name != position:
            raise ValueError(f"the rule named {name} would be at position {len(outputs)}")
        if is_image(rule):
            outputs[name] = image_output(source, name, rules)
        elif name not in left_out:
            outputs[name] = output_for(source, name, rule, True)
        if (counted := getattr(rule, "shift_by", None)) is not None:
            add_shift_by(outputs[name], source, _field(counted, fields, where), rule)
    return outputs


def _source(name: Name, rule: Any) -> Name:
    return name if rule.source is None else rule.source


def _field(name: Name, fields: dict[Name, BatchField], where: Callable[[int], str]) -> BatchField:
    if name not in fields:
        raise ValueError(f"{where(0)}: for a rule, {missing_field(name, fields)}")
    return fields[name]


def _by_values(
    rules: Any, outlines: list[Outline], fields: dict[Name, BatchField]
) -> Recipe | None:
    """Where only the values can settle the types: a recipe that makes new records of them."""
    named = rules.items() if isinstance(rules, dict) else ()
    ruled: set[Name | None] = {_source(name, rule) for name, rule in named}
    ruled |= {getattr(rule, "shift_by", None) for _, rule in named}
    steps = {
        name: as_arrays if name in ruled else refuse_mix
        for name, field in fields.items()
        if field.has_objects() and (name in ruled or field.has_numbers())
    }
    for source in {_source(name, rule) for name, rule in named if is_image(rule)} & fields.keys():
        if not holds_encoded(fields[source]):
            steps[source] = as_encoded
    if not steps:
        return None
    form, names = outlines[0].form, list(fields)

    def assemble(built: list[Any], where: Callable[[int], str]) -> list[Any]:
        columns = [
            steps[n](n, values, where) if n in steps else values
            for n, values in zip(names, built, strict=True)
        ]
        records = [
            join_record(form, dict(zip(names, row, strict=True)))
            for row in zip(*columns, strict=True)
        ]
        return list(map(Single, records)) if form == "single" else records

    accepted = [(list(fields[name].types), ()) for name in outlines[0].sorted_names]
    outputs = [Output(name, field.selected) for name, field in fields.items()]
    return Recipe([(outlines, ()), *accepted], outputs, assemble, gives_records=True)


def compile_recipe(
    rules: Any, variants: Sequence[Projection], where: Callable[[int], str]
) -> Recipe:
    """`where(k)` names a record of variant k, for errors; the recipe does not keep it."""
    offsets = {}
    if isinstance(rules, dict):
        offsets = {name: rule for name, rule in rules.items() if is_offsets(rule)}
        rules = {name: rule for name, rule in rules.items() if name not in offsets}
    outlines = outlines_of(variants, where)
    form, fields = outlines[0].form, fields_of(variants, outlines, where)
    # Each output keeps an item to pad with, and an empty array can claim items of any size.
    nbytes = sum(max(stored_dtype(t).itemsize for t in f.types) for f in fields.values())
    if nbytes > max(UNPACKED_BYTES.get(), 2**20):
        raise FormatError(UNPACKED_BYTES.refusal("the size of its dtypes"))
    if is_image(rules):
        rules = {only_image_field(fields): rules}
    if (recipe := _by_values(rules, outlines, fields)) is not None:
        return recipe
    outputs = _outputs(rules, form, fields, where)
    optional = {name: field.optional_types() for name, field in fields.items()}
    for output in outputs.values():
        optional[output.source] = [t for t in optional[output.source] if t in output.inputs]
    accepted = [
        (fields[name].required_types(), optional[name]) for name in outlines[0].sorted_names
    ]
    return Recipe(
        [(outlines, []), *accepted], list(outputs.values()), assembler(form, outputs, offsets)
    )
