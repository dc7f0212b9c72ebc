"""A field's name is a path: "a.b" names `b` inside the field `a`.

Names may hold dots themselves, so at each level the longest one that is there wins. A field that
is called "a.b" therefore hides what is inside "a", and a segment can offer a struct's member as a
field of its own just by naming it so.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

from fastio._base.failures import bad_record


def top_field(name: Any, names: Container[Any]) -> Any:
    """The one of `names` that `name` is, or lies inside. If there is none, `name` itself."""
    top = name
    while top not in names:
        if not isinstance(top, str) or "." not in top:
            return name
        top = top.rpartition(".")[0]
    return top


def top_fields(wanted: Iterable[Any], names: Container[Any]) -> tuple[Any, ...]:
    """What must be read of `names` to give the fields `wanted`, each once."""
    return tuple({top_field(name, names): None for name in wanted})


def member_of(value: Any, top: str, name: str) -> Any:
    """What `name` names inside `value`, which is the field `top`.

    The members of a null are null, and those of a list are a list.
    """
    if name == top or value is None:
        return value
    rest = name[len(top) + 1 :]
    if type(value) is dict and rest in value:  # the usual case, and this runs for each record
        return value[rest]
    if isinstance(value, list | tuple):
        return [member_of(item, top, name) for item in value]
    struct_names = getattr(getattr(value, "dtype", None), "names", None)
    keys = value if isinstance(value, Mapping) else struct_names or ()
    key = top_field(rest, keys)
    if key not in keys:
        raise missing_field(name, [f"{top}.{key}" for key in keys], f"those inside {top!r}")
    return member_of(value[key], f"{top}.{key}", name)


def follow_path(name: Any, entries: Mapping[Any, Any], inside: Any = member_of) -> Any:
    top = top_field(name, entries)
    if top not in entries:
        raise missing_field(name, entries)
    return inside(entries[top], top, name)


def missing_field(name: Any, names: Iterable[Any], which: str = "the fields") -> ValueError:
    listed = ", ".join(map(repr, names)) or "none"
    return bad_record(ValueError(f"there is no field {name!r}; {which} are {listed}"))
