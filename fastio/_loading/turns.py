"""Whose turn each position is, among parts or lanes. Saved states depend on it.

The takers are halved again and again, and each fork deals the positions that reach it to its two
sides as evenly as can be. So any stretch of positions spreads evenly over the takers, and what
one of them has had after any count is found in a few steps, with no table.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._views.numbering import Indices


class Run(NamedTuple):
    """A taker's turns `start` to `stop` in a stretch, and those of them that are wanted."""

    taker: int
    start: int
    stop: int
    wanted_start: int
    wanted_stop: int


class _Fork(NamedTuple):
    first: int  # of its takers
    last: int  # the one after them
    lap: int  # the positions after which it deals in the same way again


class Turns:
    """Takers with equal weights, which are dealt anew after each `lap` of positions."""

    def __init__(self, takers: int, lap: int) -> None:
        self._root = _Fork(0, takers, lap)

    def _middle(self, fork: _Fork) -> int:
        """Odd factors are split first. Then a step of `m * world_size` positions gives each rank
        exactly m of its own lanes' records, where it has a power of two of those.
        """
        count = fork.last - fork.first
        twos = count & -count
        return fork.first + (count // twos // 2 * twos or count // 2)

    def _weight(self, first: int, last: int) -> int:
        return last - first

    def _split(self, fork: _Fork, *counts: Any) -> list[Any]:
        """Its two sides, and how many of each count went left. A count may be an array."""
        middle = self._middle(fork)
        left, total = self._weight(fork.first, middle), self._weight(fork.first, fork.last) or 1

        def within_lap(count: Any) -> Any:
            rounds, rest = divmod(count, total)
            return rounds * left + _rounded(rest, left, total)

        left_lap, lap = within_lap(fork.lap), fork.lap or 1
        sides = _Fork(fork.first, middle, left_lap), _Fork(middle, fork.last, fork.lap - left_lap)
        return [*sides, *(count // lap * left_lap + within_lap(count % lap) for count in counts)]

    def before(self, taker: int, count: int) -> int:
        """How many of the first `count` positions went to the takers before this one."""
        fork, found = self._root, 0
        while fork.first < taker < fork.last:
            left, right, to_left = self._split(fork, count)
            if taker < right.first:
                fork, count = left, to_left
            else:
                fork, count, found = right, count - to_left, found + to_left
        return found + count * (taker == fork.last)

    def runs(self, start: int, stop: int, own: slice) -> list[Run]:
        """With the positions `start` to `stop` sorted by taker, the takers that `own` falls in."""
        found, pending = [], [(self._root, start, stop, 0)]
        while pending:
            fork, start, stop, passed = pending.pop()
            low, high = max(own.start - passed, 0), min(own.stop - passed, stop - start)
            if low >= high:
                continue
            if fork.last - fork.first == 1:
                found.append(Run(fork.first, start, stop, start + low, start + high))
                continue
            left, right, first, last = self._split(fork, start, stop)
            pending.append((right, start - first, stop - last, passed + last - first))
            pending.append((left, first, last, passed))
        return found

    def takers(self, positions: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each taker of some of these: which of its turns they are, and which of `positions`."""
        pending = [(self._root, positions, np.arange(len(positions)))]
        while pending:
            fork, turns, which = pending.pop()
            if not len(turns):
                continue
            if fork.last - fork.first == 1:
                yield fork.first, turns, which
                continue
            left, right, before, after = self._split(fork, turns, turns + 1)
            is_left = after > before
            pending.append((right, (turns - before)[~is_left], which[~is_left]))
            pending.append((left, before[is_left], which[is_left]))


class WeightedTurns(Turns):
    """The weights must sum to less than 2**50."""

    def __init__(self, weights: Sequence[int]) -> None:
        self._sums = [0, *itertools.accumulate(weights)]
        super().__init__(len(weights), self._sums[-1])

    def _middle(self, fork: _Fork) -> int:
        return (fork.first + fork.last) // 2

    def _weight(self, first: int, last: int) -> int:
        return self._sums[last] - self._sums[first]


def _rounded(count: Any, left: int, total: int) -> Any:
    """`count * left / total`, exactly, with halves rounded up."""
    if type(count) is int:
        return (2 * count * left + total) // (2 * total)
    # The products wrap round in int64, but their difference is small, and so is right.
    guess = (count * (left / total)).astype(np.int64)
    return guess + (2 * count * left + total - 2 * guess * total) // (2 * total)
