"""What pads a field whose own rule gives no value. Its name decides."""

from __future__ import annotations

import numbers
import re
from typing import Any

from fastio._base.layouts import Name

IGNORED = -100  # the label that torch's losses leave out

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def meaning_of(name: Name) -> str | None:
    """Either "mask" or "labels", if a word of the name says so."""
    words = {word.lower() for word in _WORD.findall(name)} if isinstance(name, str) else set()
    if words & {"mask", "masks"}:
        return "mask"
    return "labels" if words & {"label", "labels", "tags"} else None


def default_fill(meaning: str | None, is_integer: bool, shared: Any) -> Any:
    """`shared` is the value that was given for all fields at once, or None."""
    if meaning == "mask":
        return 0
    if meaning == "labels" and is_integer:
        is_no_class = isinstance(shared, numbers.Real) and shared < 0
        return shared if is_no_class else IGNORED
    return 0 if shared is None else shared
