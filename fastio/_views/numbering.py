"""Shards or datasets end to end, numbered as one. Each is a member."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import by_member

Indices = NDArray[np.int64]


def starts_of(counts: Sequence[int]) -> Indices:
    return np.cumsum([0, *counts], dtype=np.int64)[:-1]


def in_stretches(count: int, most: int = 16384) -> Iterator[Indices]:
    """The numbers below `count`, a few at a time."""
    for start in range(0, count, most):
        yield np.arange(start, min(start + most, count))


def spread(count: int, most: int) -> Indices:
    """Up to `most` record numbers, from all over."""
    return np.linspace(0, count - 1, min(count, most), dtype=np.int64)


def gather(starts: Indices, indices: Indices, read: Callable[[int, Indices], Any]) -> list[Any]:
    """What `read(member, indices within it)` gives, in the order of `indices`."""
    if len(starts) == 1:
        return list(read(0, indices))
    values: list[Any] = [None] * len(indices)
    for member, within, positions in by_member(starts, indices):
        for position, value in zip(positions.tolist(), read(member, within), strict=True):
            values[position] = value
    return values
