"""Guessing how large records are, to read a steady number of bytes at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastio import _formats


def weigh(value: Any, seen: set[int] | None = None) -> int:
    """Roughly the bytes of data in a record. A long list is judged by its first item."""
    if isinstance(value, np.ndarray | np.generic):
        return value.nbytes
    if isinstance(value, bytes | str):
        return len(value)
    seen = set() if seen is None else seen
    # A pickled container may be shared many times over, or hold itself.
    if not isinstance(value, dict | list | tuple) or id(value) in seen:
        return 8
    seen.add(id(value))
    if isinstance(value, dict) or len(value) <= 16:
        items = value.values() if isinstance(value, dict) else value
        return sum([weigh(item, seen) for item in items])
    return len(value) * weigh(value[0], seen)


class Pace:
    """How many records to take at once, so that they come to about `nbytes`."""

    def __init__(self, nbytes: int, most: int) -> None:
        self.step = 1
        self._nbytes = nbytes
        self._most = most

    def took(self, count: int, nbytes: int) -> None:
        fitting = self._nbytes * count // max(nbytes, 1)
        self.step = max(min(fitting, 2 * self.step, self._most), 1)


def reading_pace(formats: Sequence[str]) -> Pace:
    # Unless records are of one size, small ones may be followed by huge ones.
    even = all(_formats.load(name).has_even_records for name in formats)
    return Pace(4 << 20, 4096) if even else Pace(1 << 20, 64)
