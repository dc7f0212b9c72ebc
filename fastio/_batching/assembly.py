"""From the arrays that the core has built to the dict, tuple or array that the user gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._batching.attention import attention_finisher
from fastio._batching.fields import Unlisted, Where
from fastio._batching.outputs import Output
from fastio._batching.rule import Finisher, add_output
from fastio._core import EXTRAS


def assembler(
    form: str, outputs: dict[Any, Output], finishers: list[Finisher | None]
) -> Callable[[list[Any], Where], Any]:
    """The function from the core's list to the batch.

    Both have all the outputs, and then their extras in the order of EXTRAS.
    """
    places = {name: at for at, name in enumerate(outputs)}
    extras = [(e, one) for e in EXTRAS for one in outputs.values() if e in one.extras]
    twins = []  # Several fields may name one extra, as one rule for all does, if they agree.
    for at, (extra, output) in enumerate(extras, len(outputs)):
        name = output.extras[extra]
        if name in outputs:
            raise ValueError(f"the further output {name!r} would hide the field of that name")
        if name in places and extra not in ("crops", "decoded"):
            twins.append((name, places[name], at))
        else:
            add_output(places, name, at)
    swapped = [n for n, one in outputs.items() if one.mode != "list" and not one.dtype.isnative]
    unlisted = [name for name in places if isinstance(name, Unlisted)]
    for_attention = attention_finisher(outputs, places) if form == "dict" else None
    steps = [finish for finish in (*finishers, for_attention) if finish is not None]
    named = list(places.items())

    def finished(built: list[Any], where: Where) -> dict[Any, Any]:
        for name, one, other in twins:
            if not np.array_equal(built[one], built[other]):
                raise ValueError(f"the fields that share the output {name!r} differ in length")
        batch = {name: built[at] for name, at in named}
        for name in swapped:  # The core swaps only units of 2, 4 and 8 bytes.
            native = batch[name].view(batch[name].dtype.newbyteorder("="))
            native[...] = batch[name].copy()
            batch[name] = native
        for finish in steps:
            finish(batch, where)
        for hidden in unlisted:
            del batch[hidden]
        return batch

    is_plain = not (twins or swapped or steps or unlisted)

    def as_tuple(built: list[Any], where: Where) -> Any:
        values = built if is_plain else list(finished(built, where).values())
        return values[0] if form == "single" and len(values) == 1 else tuple(values)

    return finished if form == "dict" else as_tuple


def with_extras(batch: Any, extras: dict[Any, Any]) -> Any:
    """The batch with further outputs. Any but a dict becomes a tuple, with them at its end."""
    if type(batch) is not dict:
        return (*(batch if type(batch) is tuple else [batch]), *extras.values())
    for name, value in extras.items():
        add_output(batch, name, value)
    return batch
