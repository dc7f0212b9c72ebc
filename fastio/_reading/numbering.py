"""Shards or datasets end to end, numbered as one. Each is a member."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def starts_of(counts: Sequence[int]) -> Indices:
    return np.cumsum([0, *counts], dtype=np.int64)[:-1]


def by_member(starts: Indices, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """For each member that is asked for: its number, the indices within it, and their positions."""
    members = starts.searchsorted(indices, "right") - 1
    order = members.argsort(kind="stable")
    members = members[order]
    within = indices[order] - starts[members]
    cuts = [0, *((members[1:] != members[:-1]).nonzero()[0] + 1).tolist(), len(members)]
    for start, stop in zip(cuts, cuts[1:] if len(members) else (), strict=False):
        yield int(members[start]), within[start:stop], order[start:stop]


def gather(starts: Indices, indices: Indices, read: Callable[[int, Indices], Any]) -> list[Any]:
    """What `read(member, indices within it)` gives, in the order of `indices`."""
    if len(starts) == 1:
        return list(read(0, indices))
    values: list[Any] = [None] * len(indices)
    for member, within, positions in by_member(starts, indices):
        for position, value in zip(positions.tolist(), read(member, within), strict=True):
            values[position] = value
    return values
