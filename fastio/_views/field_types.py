"""What the layouts of a dataset's records agree on."""

from __future__ import annotations

from collections.abc import Sequence

from fastio._base.layouts import Field, Layout, Name, Selection
from fastio._base.traits import type_of
from fastio._batching.fields import batched_dtype, is_empty_list, is_listed


def is_array(field: Field) -> bool:
    """Whether it batches as one, as a flat list of numbers does too."""
    return bool(field.rank) and not is_listed(type_of(field))


def common_types(layouts: Sequence[Layout], selection: Selection) -> dict[Name, Field] | None:
    """As `Reader.field_types`. None unless they have the same names, and agree on each array."""
    selected = [
        {name: layout.fields[f] for name, (f,) in layout.select(selection).items()}
        for layout in layouts
    ]
    if not selected or any(fields.keys() != selected[0].keys() for fields in selected):
        return None
    types = {}
    for name in selected[0]:
        fields = [fields[name] for fields in selected]
        typed = [field for field in fields if not is_empty_list(type_of(field))] or fields
        if any(map(is_array, fields)):
            if not all(map(is_array, fields)):
                return None
            kinds = {Field(name, "array", batched_dtype(type_of(one)), one.rank) for one in typed}
            if len(kinds) > 1:
                return None
            types[name] = kinds.pop()
        elif all(field[1:] == fields[0][1:] for field in fields):
            types[name] = fields[0]._replace(name=name)
        else:
            types[name] = Field(name, "object", None, 1)
    return types
