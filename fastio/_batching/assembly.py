"""From the arrays that the core has built to the dict, tuple or array that the user gets."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastio._batching.attention import attention_finisher
from fastio._batching.fields import Unlisted, Where
from fastio._batching.outputs import Output
from fastio._batching.rule import Batch, Finisher, add_output
from fastio._core import EXTRAS


def assembler(
    form: str, outputs: dict[Any, Output], order: list[Any], finishers: list[Finisher | None]
) -> Callable[[list[Any], Where], Any]:
    """The function from the core's list to the batch.

    Both have all the outputs, and then their extras in the order of EXTRAS. The core has the
    outputs in the given `order`.
    """
    extras = [(e, n) for e, n in itertools.product(EXTRAS, order) if e in outputs[n].extras]
    # In the batch's order, each with its place in the core's list.
    names = dict.fromkeys(outputs, 0) | {name: at for at, name in enumerate(order)}
    arrays = {name: output for name, output in outputs.items() if output.mode != "list"}
    steps: list[Finisher] = [partial(_swap, n) for n in arrays if not arrays[n].dtype.isnative]
    for extra, (owner, output) in itertools.product(EXTRAS, outputs.items()):
        if (name := output.extras.get(extra)) is None:
            continue
        if name in outputs:
            raise ValueError(f"the further output {name!r} would hide the field of that name")
        # Several fields may name one extra, as one rule for all does, if they agree.
        is_twin = name in names and output.mode != "decode"
        own_name = Unlisted((name, len(names))) if is_twin else name
        add_output(names, own_name, len(order) + extras.index((extra, owner)))
        if is_twin:
            steps.append(partial(_compare, name, own_name))
    for_attention = attention_finisher(outputs, names) if form == "dict" else None
    steps += [finish for finish in (*finishers, for_attention) if finish is not None]
    steps += [partial(_drop, name) for name in names if isinstance(name, Unlisted)]
    places = list(names.items())
    is_plain = not steps and form != "dict" and order == list(outputs)

    def assemble(built: list[Any], where: Where) -> Any:
        if not is_plain:
            batch = {name: built[at] for name, at in places}
            for finish in steps:
                finish(batch, where)
            if form == "dict":
                return batch
            built = list(batch.values())
        return built[0] if form == "single" and len(built) == 1 else tuple(built)

    return assemble


def _swap(name: Any, batch: Batch, where: Where) -> None:
    """The core swaps only units of 2, 4 and 8 bytes."""
    native = batch[name].view(batch[name].dtype.newbyteorder("="))
    native[...] = batch[name].copy()
    batch[name] = native


def _compare(name: Any, twin: Unlisted, batch: Batch, where: Where) -> None:
    if not np.array_equal(batch[name], batch[twin]):
        raise ValueError(f"the fields that share the output {name!r} differ in length")


def _drop(name: Unlisted, batch: Batch, where: Where) -> None:
    del batch[name]


def with_extras(batch: Any, extras: dict[Any, Any]) -> Any:
    """The batch with further outputs. Any but a dict becomes a tuple, with them at its end."""
    if type(batch) is not dict:
        return (*(batch if type(batch) is tuple else [batch]), *extras.values())
    for name, value in extras.items():
        add_output(batch, name, value)
    return batch
