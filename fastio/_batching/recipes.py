"""From rules and the types in a batch to a recipe."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fastio._base.failures import bad_record
from fastio._base.field_paths import missing_field, top_field
from fastio._base.layouts import Name
from fastio._base.limits import UNPACKED_BYTES
from fastio._batching.arrays import Pad
from fastio._batching.assembly import assembler
from fastio._batching.fields import Fields, Unlisted, Where, fields_of, outlines_of, stored_dtype
from fastio._batching.nested import members, refuse_mix
from fastio._batching.nulls import converter_of
from fastio._batching.outputs import Output
from fastio._batching.rule import Context, Converter, Rule
from fastio._core import Projection, Recipe
from fastio.errors import FormatError


def compile_recipe(
    rules: Rule | dict[Name, Rule] | None, variants: Sequence[Projection], where: Where
) -> Recipe:
    """`where(k)` names a record of variant k, for errors."""
    outlines = outlines_of(variants, where)
    form, fields = outlines[0].form, fields_of(variants, outlines, where)
    # Each output keeps an item to pad with, and an empty array can claim items of any size.
    nbytes = sum(max(stored_dtype(t).itemsize for t in f.types) for f in fields.values())
    if nbytes > max(UNPACKED_BYTES.get(), 2**20):
        raise FormatError(UNPACKED_BYTES.refusal("the size of its dtypes"))
    named = rules._spread(fields) if isinstance(rules, Rule) else rules or {}
    in_order = [fields[name] for name in outlines[0].sorted_names]
    accepted: list[Any] = [(outlines, ())]  # the required and the optional traits

    if converters := _converters(named, fields, where):
        accepted += [(list(field.types), ()) for field in in_order]
        loaded = [Output(fields[source]) for source, _ in converters.values()]
        steps = {name: convert for name, (_, convert) in converters.items()}
        return Recipe(accepted, loaded, functools.partial(_converted, steps), gives_fields=True)

    if isinstance(rules, Rule) and not named:
        raise ValueError(f"{where(0)}: no field holds arrays or flat lists for {rules}")
    outputs, late = _outputs(rules, named, form, fields)
    optional = {field.name: field.optional_types() for field in in_order}
    for output in outputs.values():
        if output.mode != "list":
            name = output.source.name
            optional[name] = [type_ for type_ in optional[name] if type_ in output.inputs]
    accepted += [(field.required_types(), optional[field.name]) for field in in_order]
    finishers = [rule._finisher(name) for name, rule in named.items()]
    order = sorted(outputs, key=late.__contains__)
    built = [outputs[name] for name in order]
    return Recipe(accepted, built, assembler(form, outputs, order, finishers))


def _converters(
    rules: dict[Name, Rule], fields: Fields, where: Where
) -> dict[Any, tuple[Name, Converter]]:
    """The fields that Python must make first, each with the field that it is made from."""
    found: dict[Any, tuple[Name, Converter]] = {
        name: (name, converter_of(f, refuse_mix))
        for name, f in fields.items()
        if f.has_objects() and f.has_numbers() and not (name in rules or isinstance(name, Unlisted))
    }
    # Those that decode come last, since another rule of the same field can take their bytes.
    for name, rule in sorted(rules.items(), key=lambda item: item[1]._decodes):
        for option, path in rule._reads(name).items():
            if field := fields.get(path) or fields.get(Unlisted(path)):
                if convert := rule._converter(option, field):
                    found[field.name] = field.name, convert
            elif (top := top_field(path, fields)) in fields:
                found[Unlisted(path)] = top, functools.partial(members, top)
            else:
                cause = f"for a rule, {missing_field(path, fields)}"
                raise bad_record(ValueError(f"{where(0)}: {cause}"))
    return found


def _converted(steps: dict[Any, Converter], loaded: list[Any], where: Where) -> dict[Any, Any]:
    pairs = zip(steps.items(), loaded, strict=True)
    return {name: convert(name, values, where) for (name, convert), values in pairs}


def _outputs(
    given: Any, rules: dict[Name, Rule], form: str, fields: Fields
) -> tuple[dict[Any, Output], set[Any]]:
    """In the batch's order, and the names of those that follow others."""

    def context_of(name: Name) -> Context:
        sources = {o: fields.get(p) or fields[Unlisted(p)] for o, p in reads[name].items()}
        leader = None if (like := rules[name]._follows) is None else context_of(like)
        return Context(name, sources, rules, given is rules[name], leader)

    reads = {name: paths for name, rule in rules.items() if (paths := rule._reads(name))}
    left_out = {paths["source"] for name, paths in reads.items() if rules[name]._hides_source}
    left_out |= {name for source in left_out if isinstance(source, tuple) for name in source}
    # A rule that reaches inside a field takes its place, so that a struct's rest need not be read.
    left_out |= {
        top_field(p, fields) for own in reads.values() for p in own.values() if p not in fields
    }
    listed = [name for name in {**fields, **reads} if not isinstance(name, Unlisted)]
    outputs: dict[Any, Output] = {}
    late: set[Any] = set()
    for position, name in enumerate(listed):
        if form != "dict" and isinstance(name, int) and name != position:
            raise ValueError(f"the rule named {name} would be at position {len(outputs)}")
        if name in reads:
            outputs |= (own := rules[name]._outputs(context_of(name)))
            late.update(() if rules[name]._follows is None else own)
        elif name in left_out:
            continue
        elif fields[name].is_numeric():
            outputs |= Pad()._outputs(Context(name, {"source": fields[name]}, rules, True))
            outputs[name].same_shape = given is not None  # It might not line up with the others.
        else:
            outputs[name] = Output(fields[name])
    return outputs, late
