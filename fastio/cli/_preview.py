"""Values as short text for people."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ITEMS = 8


class Start(NamedTuple):
    """The first values of an array, and the shape of all of it."""

    values: NDArray[Any]
    shape: Sequence[int]


class _Preview(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxdict = _ITEMS
        self.maxstring = self.maxother = 200

    def repr1(self, value: Any, level: int) -> str:
        if isinstance(value, np.ndarray | Start):
            array = value.values if isinstance(value, Start) else value
            items = [self.repr1(item, level - 1) for item in array.flat[:_ITEMS]]
            more = ", ..." if array.size > _ITEMS else ""
            return f"{array.dtype}{list(value.shape)} [{', '.join(items)}{more}]"
        if isinstance(value, np.generic):
            plain = value.dtype.kind in "SUV" and value.dtype.isbuiltin != 2
            return self.repr1(value.item(), level) if plain else str(value)
        if isinstance(value, bytes):
            return repr(value[:48]) + ("..." if len(value) > 48 else "")
        if isinstance(value, int) and value.bit_length() > 2000:  # too long for repr
            return f"<an int of {value.bit_length():,} bits>"
        return super().repr1(value, level)

    def repr_dict(self, value: Any, level: int) -> str:  # The base class sorts the keys.
        if level <= 0 and value:
            return "{...}"
        pairs = zip(range(_ITEMS), value.items(), strict=False)
        items = [f"{self.repr1(k, level - 1)}: {self.repr1(v, level - 1)}" for _, (k, v) in pairs]
        return "{" + ", ".join(items + ["..."] * (len(value) > _ITEMS)) + "}"


def preview(value: Any) -> str:
    text = _Preview().repr(value)
    for kinds, shown, unit in ((str, 198, "characters"), (bytes, 48, "bytes")):
        if isinstance(value, kinds) and len(value) > shown:  # type: ignore[arg-type]
            return f"{text} ({len(value):,} {unit})"
    if isinstance(value, list | tuple | dict) and len(value) > _ITEMS:
        return f"{text} ({len(value):,} items)"
    return text
