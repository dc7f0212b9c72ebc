"""The order of `shuffle="blocks"`. Saved states depend on it, so it never changes.

The seed alone deals the blocks to lanes of equal length. Each epoch shuffles a lane's blocks, and
then its records within windows of a few blocks. The positions of an epoch go round the lanes, in
an order that spreads any stretch of them evenly over all. A step is sorted by lane before it is cut
among the ranks, so each rank keeps to its own lanes, in every epoch.
"""

from __future__ import annotations

import functools
import zlib
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.keys import LANE_BLOCKS, LANE_RECORDS, LANES, random_words, shuffle_key
from fastio._core import permute, shuffled_in_windows
from fastio._loading.orders import Order
from fastio._views.numbering import Indices

IN_USE_NBYTES = 2**31
_MOST_LANES, _MOST_WINDOW = 256, 8
# Each byte with its bits reversed. Its high bits are the lane of a position that ends in it.
_TURNS = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(_MOST_LANES)], np.uint8)


def turns_of(positions: Indices) -> Any:
    """What a step is sorted by."""
    return _TURNS[positions & 255]


@functools.lru_cache(maxsize=8)
def _sorted_step(phase: int, size: int) -> Indices:
    """The places in a step that starts at a position that is `phase` modulo 256, by lane."""
    return turns_of(np.arange(phase, phase + size)).argsort(kind="stable")


# All lanes end to end, as `shuffled_in_windows` takes them: where each window starts, the key of
# the shuffle within windows, where each block starts, and its first record.
_Layout = tuple[Indices, int, Indices, Indices]


class BlockLanes(Order):
    """Every record once, from a few blocks at a time."""

    in_use_nbytes: int
    n_lanes: int
    run = 1

    def __init__(self, blocks: Blocks, in_use_nbytes: int = IN_USE_NBYTES) -> None:
        self.blocks = blocks
        sizes = blocks.nbytes.tolist()
        # The mean size of the block that a random byte lies in.
        block_nbytes = sum(size * size for size in sizes) // max(sum(sizes), 1)
        self.n_lanes = min(_MOST_LANES, 1 << max(len(sizes), 1).bit_length() - 1)
        self.window = _MOST_WINDOW
        while self.n_lanes * self.window * block_nbytes > in_use_nbytes and self.n_lanes > 1:
            if self.window > 1:
                self.window //= 2
            else:
                self.n_lanes //= 2
        self.in_use_nbytes = min(self.n_lanes * self.window * block_nbytes, sum(sizes))
        # Of all that the order depends on, but for a view's choice of records.
        checksum = zlib.crc32(np.append(blocks.bounds, [self.n_lanes, self.window]).data)
        super().__init__(int(blocks.bounds[-1]), {"order": "blocks", "blocks": checksum})
        self.stride = self.n_lanes
        self._lanes = _TURNS[: self.n_lanes].astype(np.int64) * self.n_lanes // _MOST_LANES
        # Reversing bits undoes itself, so `_lanes` also gives each lane's first position.
        lengths = -((self._lanes - self.size) // self.n_lanes)
        self._lane_starts = lengths.cumsum() - lengths
        self._recent: dict[tuple[int, int], _Layout] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recent": {}}

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        return self._records_at(seed, epoch, np.arange(start, stop))

    def deal(self, seed: int, epoch: int, start: int, size: int, own: slice) -> tuple[Indices, Any]:
        places = _sorted_step(start % _MOST_LANES, size)[own] + start
        return self._records_at(seed, epoch, places), places

    def _records_at(self, seed: int, epoch: int, positions: Indices) -> Indices:
        laid_out = self._recent.get((seed, epoch))
        if laid_out is None:
            laid_out = self._lay_out(seed, epoch)
            self._recent = {**dict(list(self._recent.items())[-1:]), (seed, epoch): laid_out}
        rounds, turns = positions // self.n_lanes, positions & self.n_lanes - 1  # a power of two
        found = shuffled_in_windows(self._lane_starts[self._lanes[turns]] + rounds, *laid_out)
        return found if self.blocks.order is None else self.blocks.order[found]

    def _lay_out(self, seed: int, epoch: int) -> _Layout:
        bounds = self.blocks.bounds
        dealt = permute(len(bounds) - 1, shuffle_key(seed, LANES), 0, len(bounds) - 1)
        counts = np.diff(bounds)[dealt]
        block_starts = counts.cumsum() - counts
        # A block that crosses into the next lane is cut there.
        starts = np.union1d(block_starts, self._lane_starts)
        within = block_starts.searchsorted(starts, "right") - 1
        firsts = bounds[dealt[within]] + starts - block_starts[within]
        counts = np.diff(starts, append=self.size)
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
        windows = np.append(starts[is_first], self.size)
        return windows, shuffle_key(seed, LANE_RECORDS, epoch), starts, firsts
