"""The order of `shuffle="blocks"`. Saved states depend on it, so it never changes.

The seed alone deals the blocks to lanes of equal length. Each epoch shuffles a lane's blocks, and
then its records within windows of a few blocks. The positions of an epoch go round the lanes, in
an order that spreads any stretch of them evenly over all. A step is sorted by lane before it is cut
among the ranks, so each rank keeps to its own lanes, in every epoch.
"""

from __future__ import annotations

import functools
import zlib
from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.keys import LANE_BLOCKS, LANE_RECORDS, LANES, random_words, shuffle_key
from fastio._core import permute, shuffled_in_windows
from fastio._views.numbering import Indices

IN_USE_NBYTES = 2**31
_MOST_LANES, _MOST_WINDOW = 256, 8
# Each byte with its bits reversed. Its high bits are the lane of a position that ends in it.
_TURNS = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(_MOST_LANES)], np.uint8)


def turns_of(positions: Indices) -> Any:
    """What a step is sorted by."""
    return _TURNS[positions & 255]


@functools.lru_cache(maxsize=8)
def sorted_step(phase: int, size: int) -> Indices:
    """The places in a step that starts at a position that is `phase` modulo 256, by lane."""
    return turns_of(np.arange(phase, phase + size)).argsort(kind="stable")


class _Epoch(NamedTuple):
    """All lanes end to end, as `shuffled_in_windows` takes them."""

    windows: Indices
    key: int
    starts: Indices
    firsts: Indices


class Lanes:
    def __init__(self, blocks: Blocks, in_use_nbytes: int = IN_USE_NBYTES) -> None:
        self.blocks = blocks
        self.count, n_blocks = int(blocks.bounds[-1]), len(blocks.nbytes)
        sizes = blocks.nbytes.tolist()
        block_nbytes = sum(size * size for size in sizes) // max(sum(sizes), 1)  # a byte's own
        self.n_lanes = min(_MOST_LANES, 1 << max(n_blocks, 1).bit_length() - 1)
        self.window = _MOST_WINDOW
        while self.n_lanes * self.window * block_nbytes > in_use_nbytes and self.n_lanes > 1:
            if self.window > 1:
                self.window //= 2
            else:
                self.n_lanes //= 2
        self.in_use_nbytes = min(self.n_lanes * self.window * block_nbytes, sum(sizes))
        self._lanes = _TURNS[: self.n_lanes].astype(np.int64) * self.n_lanes // _MOST_LANES
        # Reversing bits undoes itself, so `_lanes` also gives each lane's first position.
        lengths = -((self._lanes - self.count) // self.n_lanes)
        self._lane_starts = lengths.cumsum() - lengths
        self._recent: dict[tuple[int, int], _Epoch] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recent": {}}

    def checksum(self) -> int:
        """Of all that the order depends on, but for a view's choice of records."""
        return zlib.crc32(np.append(self.blocks.bounds, [self.n_lanes, self.window]).data)

    def records(self, seed: int, epoch: int, positions: Indices) -> Indices:
        laid_out = self._recent.get((seed, epoch))
        if laid_out is None:
            laid_out = self._lay_out(seed, epoch)
            self._recent = {**dict(list(self._recent.items())[-1:]), (seed, epoch): laid_out}
        rounds, turns = np.divmod(positions, self.n_lanes)
        found = shuffled_in_windows(self._lane_starts[self._lanes[turns]] + rounds, *laid_out)
        return found if self.blocks.order is None else self.blocks.order[found]

    def _lay_out(self, seed: int, epoch: int) -> _Epoch:
        bounds = self.blocks.bounds
        dealt = permute(len(bounds) - 1, shuffle_key(seed, LANES), 0, len(bounds) - 1)
        counts = np.diff(bounds)[dealt]
        block_starts = counts.cumsum() - counts
        # A block that crosses into the next lane is cut there.
        starts = np.union1d(block_starts, self._lane_starts)
        within = block_starts.searchsorted(starts, "right") - 1
        firsts = bounds[dealt[within]] + starts - block_starts[within]
        counts = np.diff(starts, append=self.count)
        lanes = self._lane_starts.searchsorted(starts, "right") - 1

        words = random_words(shuffle_key(seed, LANE_BLOCKS, epoch), 0, len(starts))
        order = np.lexsort((words, lanes))
        firsts, counts = firsts[order], counts[order]
        starts = counts.cumsum() - counts
        # Windows of 1, 2 and 4 blocks let an epoch begin soon. The next differs by lane, so that
        # from then on the lanes do not all need new blocks at once.
        nth = np.arange(len(lanes)) - lanes.searchsorted(lanes)
        ramp = self.window - 1
        is_first = np.where(
            nth <= ramp, nth & (nth + 1) == 0, (nth - ramp - lanes) % self.window == 0
        )
        windows = np.append(starts[is_first], self.count)
        return _Epoch(windows, shuffle_key(seed, LANE_RECORDS, epoch), starts, firsts)
