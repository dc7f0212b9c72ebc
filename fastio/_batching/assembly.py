"""From the arrays that the core has built to the dict, tuple or array that the user gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._base.layouts import Name, missing_field
from fastio._batching.attention import finishing_step
from fastio._batching.offsets import offsets_of
from fastio._batching.outputs import Output
from fastio._core import EXTRAS


def assembler(
    form: str, outputs: dict[Name, Output], offsets: dict[Name, Any]
) -> Callable[[list[Any]], Any]:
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
            extras.append((EXTRAS.index(extra), extra_name, len(places) + len(extras)))
    for order_of_extra, name, _ in extras:
        if (
            EXTRAS[order_of_extra] in ("boxes", "decoded")
            and [e[1] for e in extras].count(name) > 1
        ):
            raise ValueError(f"the name {name!r} comes twice in the batch")
    # One rule for several fields names each extra several times, which is fine if they agree.
    twins = [
        (name, places[name], at) for _, name, at in sorted(extras, key=lambda extra: extra[0])
        if places.setdefault(name, at) != at
    ]  # fmt: skip
    sources: list[tuple[Name, int]] = []
    for name, rule in offsets.items():
        if rule.source not in places:
            raise ValueError(f"for Offsets, {missing_field(rule.source, places)}")
        for k, made in enumerate([name] if rule.longest is None else [name, rule.longest]):
            if made in places:
                raise ValueError(f"the name {made!r} comes twice in the batch")
            places[made] = len(outputs) + len(extras) + 2 * len(sources) + k
        sources.append((rule.source, places[rule.source]))
    named, order = list(places.items()), list(places.values())
    finish = finishing_step(outputs, places)

    def assemble(built: list[Any]) -> Any:
        for name, one, other in twins:
            if not np.array_equal(built[one], built[other]):
                raise ValueError(f"the fields that share the output {name!r} differ in length")
        for at in unswapped:
            native = built[at].view(built[at].dtype.newbyteorder("="))
            native[...] = built[at].copy()
            built[at] = native
        for source, at in sources:
            built += offsets_of(source, built[at])
        if form == "dict":
            batch = {name: built[at] for name, at in named}
            return batch if finish is None else finish(batch)
        if form == "single" and len(order) == 1:
            return built[0]
        return tuple([built[at] for at in order])

    return assemble


def with_extras(batch: Any, extras: dict[Any, Any]) -> Any:
    """The batch with further outputs. Any but a dict becomes a tuple, with them at its end."""
    if type(batch) is not dict:
        return (*(batch if type(batch) is tuple else [batch]), *extras.values())
    for name in extras.keys() & batch.keys():
        raise ValueError(f"the name {name!r} comes twice in the batch")
    return batch | extras
