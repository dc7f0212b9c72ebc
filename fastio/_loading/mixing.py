"""The order of a `MixSampler`. Saved states depend on it, so it never changes.

Draws come in rounds of 1,024. A formula says how many each part has given before any round, and a
keyed permutation says whose turn each draw of the round is. A part's j-th draw is place `j % n` of
the permutation that the seed, the part and `j // n` pick, or of that epoch of its lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.keys import MIX_RECORDS, MIX_TURNS, shuffle_key
from fastio._core import permute
from fastio._loading.lanes import Lanes, turns_of
from fastio._views.numbering import Indices

ROUND = 1024
_WHOLE = 2**46  # Shares are rounded to this, so that 0.7 and 0.3 mix as 7 and 3 do.


class Mix:
    def __init__(
        self,
        sizes: Sequence[int],
        weights: NDArray[np.float64],
        shuffle: bool,
        start: Sequence[int],
        lanes: Sequence[Lanes] = (),
    ) -> None:
        self.lanes = lanes
        self.sizes, self.shuffle, self.start = list(sizes), shuffle, list(start)
        exact = list(map(Fraction, weights.tolist()))
        total = sum(exact)
        self.shares = [max(round(_WHOLE * weight / total), int(weight > 0)) for weight in exact]
        self._firsts = [0, *itertools.accumulate(sizes)]
        self._latest: tuple[int, int, Indices] | None = None  # a seed, a round and its draws

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}

    def _before(self, number: int) -> list[int]:
        """What each part has given before a round."""
        given = _divide(number * ROUND, self.shares)
        return [first + count for first, count in zip(self.start, given, strict=True)]

    def _turns(self, seed: int, number: int) -> tuple[list[int], list[int], Indices]:
        """What each part has given before the round and after it, and each draw's part."""
        before, after = self._before(number), self._before(number + 1)
        parts = np.repeat(
            np.arange(len(before)), [b - a for a, b in zip(before, after, strict=True)]
        )
        return before, after, parts[permute(ROUND, shuffle_key(seed, MIX_TURNS, number), 0, ROUND)]

    def counts(self, seed: int, draws: int) -> list[int]:
        number, rest = divmod(draws, ROUND)
        before, _, turns = self._turns(seed, number)
        more = np.bincount(turns[:rest], minlength=len(before)).tolist()
        return [a + b for a, b in zip(before, more, strict=True)]

    def _round(self, seed: int, number: int) -> Indices:
        """Its draws, and with lanes a second row of their turns."""
        latest = self._latest
        if latest is not None and latest[:2] == (seed, number):
            return latest[2]
        before, after, turns = self._turns(seed, number)
        records = []
        for part, (draw, stop, size) in enumerate(zip(before, after, self.sizes, strict=True)):
            while draw < stop:
                lap, first = divmod(draw, size)
                last = min(size, first + stop - draw)
                records.append(self._of_part(seed, part, lap, first, last))
                draw += last - first
        draws = np.empty((2, ROUND) if self.lanes else ROUND, np.int64)
        narrow = turns.astype(np.min_scalar_type(len(before)))  # which NumPy sorts by counting
        draws[..., narrow.argsort(kind="stable")] = np.concatenate(records, -1)
        self._latest = seed, number, draws
        return draws

    def _of_part(self, seed: int, part: int, lap: int, first: int, last: int) -> Indices:
        if self.lanes:
            places = np.arange(first, last)
            within = self.lanes[part].records(shuffle_key(seed, MIX_RECORDS, part), lap, places)
            return np.stack([within + self._firsts[part], turns_of(places)])
        key = shuffle_key(seed, MIX_RECORDS, part, lap)
        within = (
            permute(self.sizes[part], key, first, last) if self.shuffle else np.arange(first, last)
        )
        return within + self._firsts[part]

    def stretch(self, seed: int, start: int, stop: int) -> Indices:
        """Draws `start` to `stop`, as record numbers of the parts end to end, and any turns."""
        number, first = divmod(start, ROUND)
        pieces = [self._round(seed, number)[..., first : first + stop - start]]
        for later in range(number + 1, -(-stop // ROUND)):
            pieces.append(self._round(seed, later)[..., : stop - later * ROUND])
        return np.concatenate(pieces, -1) if len(pieces) > 1 else pieces[0]

    def take(self, seed: int, first: int, offsets: Indices) -> Indices:
        """The draws that lie these offsets after draw `first`."""
        base, rest = divmod(first, ROUND)
        rounds, places = np.divmod(offsets + rest, ROUND)
        order = rounds.argsort(kind="stable")
        draws = np.empty(len(offsets), np.int64)
        for chosen in (
            np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1) if len(order) else ()
        ):
            found = self._round(seed, base + int(rounds[chosen[0]]))
            draws[chosen] = (found[0] if self.lanes else found)[places[chosen]]
        return draws


def _divide(count: int, shares: Sequence[int]) -> list[int]:
    """Halving keeps a part within half a draw per level of its share, and takes none back."""
    if len(shares) == 1 or not count:
        return [count] * len(shares)
    half = len(shares) // 2
    total = sum(shares)
    left = (2 * count * sum(shares[:half]) + total) // (2 * total)
    return _divide(left, shares[:half]) + _divide(count - left, shares[half:])
