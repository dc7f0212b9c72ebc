"""Shards or datasets end to end, numbered as one. Each is a member."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import by_member

Indices = NDArray[np.int64]


def starts_of(counts: Sequence[int]) -> Indices:
    return np.cumsum([0, *counts], dtype=np.int64)[:-1]


def gather(starts: Indices, indices: Indices, read: Callable[[int, Indices], Any]) -> list[Any]:
    """What `read(member, indices within it)` gives, in the order of `indices`."""
    if len(starts) == 1:
        return list(read(0, indices))
    values: list[Any] = [None] * len(indices)
    for member, within, positions in by_member(starts, indices):
        for position, value in zip(positions.tolist(), read(member, within), strict=True):
            values[position] = value
    return values
