"""The order of a `MixSampler`. Saved states depend on it, so it never changes.

Draws come in rounds of 1,024. A formula says how many each part has given before any round, and a
keyed permutation says whose turn each draw of the round is. A part's j-th draw is place `j % n` of
the permutation that the seed, the part and `j // n` pick, or of that epoch of its lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Sized
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.keys import MIX_RECORDS, MIX_TURNS, shuffle_key
from fastio._core import permute
from fastio._loading.lanes import IN_USE_NBYTES, BlockLanes, turns_of
from fastio._loading.orders import Order
from fastio._loading.same_data import are_reordered
from fastio._views.items import Items
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, digest
from fastio.dataset import Dataset, reader_of

ROUND = 1024
_WHOLE = 2**46  # Shares are rounded to this, so that 0.7 and 0.3 mix as 7 and 3 do.


class MixedDraws(Order):
    """Draws from parts end to end. Each epoch goes on from the last."""

    def __init__(
        self,
        parts: Sequence[Sized],
        weights: NDArray[np.float64],
        size: int,
        shuffle: bool | str,
        start: list[int],
    ) -> None:
        self.parts, self._sizes, self._start = parts, list(map(len, parts)), start
        self._firsts = [0, *itertools.accumulate(self._sizes)]
        self._shares = shares_of(weights)
        self._latest: tuple[int, int, Indices] | None = None  # a seed, a round and its draws
        self._lanes: list[BlockLanes] = []
        self.is_full_shuffle, self.run = shuffle is True, int(bool(shuffle))
        # A fingerprint is made of this, so its keys keep their order.
        identity: dict[str, Any] = {"order": "mix", "records": self._firsts[-1]}
        identity.update(parts=self._sizes, shuffle=shuffle, start=start)
        if shuffle == "blocks":
            readers = readers_of(parts)
            self._lanes = [BlockLanes(r.blocks(), IN_USE_NBYTES // len(parts)) for r in readers]
            identity["blocks"] = digest(*(lanes.identity["blocks"] for lanes in self._lanes))
            self.in_use_nbytes = sum(lanes.in_use_nbytes for lanes in self._lanes)
            each = zip(self._shares, self._lanes, strict=True)
            self.n_lanes = _WHOLE / sum(share / lanes.n_lanes for share, lanes in each)
        super().__init__(size, {**identity, "weights": digest(*self._shares), "size": size})

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        return self._draws(seed, epoch * self.size + start, stop - start)[0]

    def deal(self, seed: int, epoch: int, start: int, size: int, own: slice) -> tuple[Indices, Any]:
        if not self._lanes:
            return super().deal(seed, epoch, start, size, own)
        draws, turns = self._draws(seed, epoch * self.size + start, size)
        places = turns.argsort(kind="stable")[own]
        return draws[places], places + start

    def for_loader(self, dataset: Sized, batch_size: int) -> Order:
        check_parts(self.parts, dataset)
        return self

    def chances(self, bounds: Indices) -> Any:
        shares = np.cumsum([0, *self._shares], dtype=np.float64)
        return np.interp(bounds, self._firsts, shares / shares[-1])

    def records_at(self, seed: int, epoch: int, positions: Indices) -> Indices:
        base, rest = divmod(epoch * self.size, ROUND)
        rounds, places = np.divmod(positions + rest, ROUND)
        order = rounds.argsort(kind="stable")
        records = np.empty(len(positions), np.int64)
        for chosen in np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1):
            if len(chosen):
                number = base + int(rounds[chosen[0]])
                records[chosen] = self._round(seed, number)[0][places[chosen]]
        return records

    def counts(self, seed: int, draws: int) -> list[int]:
        """What each part has given after this many."""
        number, rest = divmod(draws, ROUND)
        before, _, parts = self._schedule(seed, number)
        more = np.bincount(parts[:rest], minlength=len(before)).tolist()
        return [a + b for a, b in zip(before, more, strict=True)]

    def _given_before(self, number: int) -> list[int]:
        given = _divide(number * ROUND, self._shares)
        return [first + count for first, count in zip(self._start, given, strict=True)]

    def _schedule(self, seed: int, number: int) -> tuple[list[int], list[int], Indices]:
        """What each part has given before a round and after it, and each draw's part."""
        before, after = self._given_before(number), self._given_before(number + 1)
        counts = [b - a for a, b in zip(before, after, strict=True)]
        parts = np.repeat(np.arange(len(counts)), counts)
        return before, after, parts[permute(ROUND, shuffle_key(seed, MIX_TURNS, number), 0, ROUND)]

    def _draws(self, seed: int, start: int, count: int) -> Indices:
        """A row of their records and, with lanes, a second of what a step is sorted by."""
        number, first = divmod(start, ROUND)
        pieces = [self._round(seed, number)[:, first : first + count]]
        for later in range(number + 1, -(-(start + count) // ROUND)):
            pieces.append(self._round(seed, later)[:, : start + count - later * ROUND])
        return np.concatenate(pieces, 1) if len(pieces) > 1 else pieces[0]

    def _round(self, seed: int, number: int) -> Indices:
        latest = self._latest
        if latest is not None and latest[:2] == (seed, number):
            return latest[2]
        before, after, parts = self._schedule(seed, number)
        pieces = []
        for part, (draw, stop, size) in enumerate(zip(before, after, self._sizes, strict=True)):
            while draw < stop:
                lap, first = divmod(draw, size)
                last = min(size, first + stop - draw)
                pieces.append(self._of_part(seed, part, lap, first, last))
                draw += last - first
        narrow = parts.astype(np.min_scalar_type(len(before)))  # which NumPy sorts by counting
        draws = np.empty((2 if self._lanes else 1, ROUND), np.int64)
        draws[:, narrow.argsort(kind="stable")] = np.concatenate(pieces, -1)
        self._latest = seed, number, draws
        return draws

    def _of_part(self, seed: int, part: int, lap: int, first: int, last: int) -> Indices:
        if self._lanes:
            key = shuffle_key(seed, MIX_RECORDS, part)
            within = self._lanes[part].records(key, lap, first, last)
            return np.stack([within + self._firsts[part], turns_of(np.arange(first, last))])
        if not self.is_full_shuffle:
            return np.arange(first, last) + self._firsts[part]
        key = shuffle_key(seed, MIX_RECORDS, part, lap)
        return permute(self._sizes[part], key, first, last) + self._firsts[part]


def shares_of(weights: NDArray[np.float64]) -> list[int]:
    exact = list(map(Fraction, weights.tolist()))
    total = sum(exact)
    return [max(round(_WHOLE * weight / total), int(weight > 0)) for weight in exact]


def readers_of(parts: Sequence[Sized]) -> list[Reader]:
    return [reader_of(part) if isinstance(part, Dataset) else Items(part, None) for part in parts]


def check_parts(parts: Sequence[Sized], dataset: Sized) -> None:
    if are_reordered(parts, dataset):
        raise ValueError(
            "the dataset joins the MixSampler's parts in another order, so the weights would go"
            " to other records; give fastio.concat and the sampler the same list"
        )


def _divide(count: int, shares: Sequence[int]) -> list[int]:
    """What each part has given of `count` draws.

    Dividing by halves keeps a part within half a draw of its share for each level, and no part's
    result falls as `count` grows.
    """
    if len(shares) == 1 or not count:
        return [count] * len(shares)
    half = len(shares) // 2
    total = sum(shares)
    left = (2 * count * sum(shares[:half]) + total) // (2 * total)
    return _divide(left, shares[:half]) + _divide(count - left, shares[half:])
