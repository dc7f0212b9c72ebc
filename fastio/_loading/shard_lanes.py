"""One dataset's shards, dealt to lanes. Saved states depend on it, so it never changes.

The seed alone lays the shards in a *line*, which is cut into lanes of equal length. Neighbouring
ranks get neighbouring lanes, so two nodes share only the shard at the cut between them. A *piece*
is what a lane has of one shard. Each lap shuffles a lane's pieces, a piece's blocks, and the
records within windows of a few blocks.

Only the line needs a look at every shard. A shard's blocks are asked for when a lane comes to it.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastio._base.keys import SHARD_BLOCKS, SHARD_PIECES, SHARD_RECORDS, random_words, shuffle_key
from fastio._base.shards import Shards
from fastio._core import permute, shuffled_in_windows
from fastio._loading.turns import Turns
from fastio._views.numbering import Indices

WINDOW_NBYTES = 2**24
_MOST_PER_RANK, _GRAINS_PER_RANK_NBYTES = 16, 2**31
_LARGE_NBYTES, _CUT_NBYTES = 2**32, 2**29  # A shard of the first size counts as some of the second.
# A grain that is needed in two places may be fetched twice. That is let happen to one in this many.
_GRAINS_PER_CUT = 16
_REMEMBERED = 256


class Stretches:
    """What is dealt: shards, or parts of very large ones. None of this depends on the seed."""

    def __init__(self, shards: Shards) -> None:
        self.shards, self.count = shards, int(shards.bounds[-1])
        counts, used, grains = np.diff(shards.bounds), shards.used, shards.grains
        cuts = used // np.maximum(_CUT_NBYTES, _GRAINS_PER_CUT * grains) * (used >= _LARGE_NBYTES)
        cuts = np.clip(cuts, 1, counts)
        self.shard = np.repeat(np.arange(len(cuts)), cuts)
        nth = np.arange(len(self.shard)) - (cuts.cumsum() - cuts)[self.shard]
        each, extra = (values[self.shard] for values in np.divmod(counts, cuts))
        self.firsts, self.counts = nth * each + np.minimum(nth, extra), each + (nth < extra)
        # Neighbours with one number stay together, where a row reaches from one into the next.
        self.runs = np.arange(len(self.shard))
        if shards.spills:
            held = np.where(grains > 0, used // np.maximum(grains, 1), _GRAINS_PER_CUT)
            held = np.clip(held, 1, _GRAINS_PER_CUT)[self.shard]
            self.runs = (held.cumsum() - held) // _GRAINS_PER_CUT
        self.nbytes = int(used.sum())
        self.checksum = zlib.crc32(np.concatenate([shards.bounds, used, grains, self.runs]).data)
        self.blocks_in = functools.lru_cache(_MOST_PER_RANK * 2)(shards.blocks_in)

    def lanes_per_rank(self) -> int:
        """A power of two, which is lower where much must be fetched to read one record."""
        lanes, used, grains = _MOST_PER_RANK, self.shards.used, self.shards.grains
        while lanes > 1 and 2 * used[grains > _GRAINS_PER_RANK_NBYTES // lanes].sum() > self.nbytes:
            lanes //= 2
        return lanes


class Piece(NamedTuple):
    """Its places count from 0, in the order in which its blocks come."""

    shard: int
    windows: Indices  # where each starts, and then the end
    key: int  # of the shuffle within windows
    starts: Indices  # of each block
    firsts: Indices  # each block's first place among the shards'
    window_nbytes: Indices
    order: Indices | None  # the shards'

    def shuffled(self, places: Indices) -> Indices:
        found = shuffled_in_windows(places, self.windows, self.key, self.starts, self.firsts)
        return found if self.order is None else self.order[found]

    def shuffled_run(self, window: int, start: int, stop: int) -> Indices:
        """What `shuffled` gives for neighbours in one window, several times as fast."""
        first, last = self.windows[window : window + 2].tolist()
        key = (self.key + window) % 2**64
        return self.stored(permute(last - first, key, start - first, stop - first) + first)

    def stored(self, places: Indices) -> Indices:
        """The records at these places before their windows are shuffled."""
        blocks = self.starts.searchsorted(places, "right") - 1
        found = places + (self.firsts - self.starts)[blocks]
        return found if self.order is None else self.order[found]


class Lane(NamedTuple):
    """One lap of one lane. Its places count from 0, in the order in which its pieces come."""

    start: int  # in the line
    stop: int
    pieces: Indices  # their numbers in the line
    bounds: Indices  # where each starts, and then the end
    is_forward: bool


class Window(NamedTuple):
    """The places from `start` to `stop` of a lane, which are shuffled among themselves."""

    piece: Piece
    shift: int  # the piece's first place in the lane
    number: int  # in the piece
    start: int
    stop: int


class Line:
    """Safe across threads."""

    def __init__(self, stretches: Stretches, lanes: int, key: int) -> None:
        self.stretches, self.n_lanes, self._key = stretches, lanes, key
        self.turns = Turns(lanes, stretches.count)
        sizes = np.bincount(stretches.runs)
        runs = permute(len(sizes), key, 0, len(sizes))
        shifts = sizes.cumsum()[runs] - sizes[runs].cumsum()
        self._dealt = np.arange(len(stretches.runs)) + shifts.repeat(sizes[runs])
        self._runs = stretches.runs[self._dealt]
        self._bounds = np.append(0, stretches.counts[self._dealt].cumsum())
        self.start_of = functools.lru_cache(_REMEMBERED)(self._start_of)
        self.lane = functools.lru_cache(_REMEMBERED)(self._lane)
        self.piece = functools.lru_cache(_REMEMBERED)(self._piece)

    def _start_of(self, lane: int) -> int:
        return self.turns.before(lane, self.stretches.count)

    def shard_at(self, number: int, lap: int, place: int) -> int:
        lane = self.lane(number, lap)
        piece = lane.pieces[lane.bounds.searchsorted(place, "right") - 1]
        return int(self.stretches.shard[self._dealt[piece]])

    def window_at(self, number: int, lap: int, place: int) -> Window:
        bounds = self.lane(number, lap).bounds
        nth = int(bounds.searchsorted(place, "right")) - 1
        piece, shift = self.piece(number, lap, nth), int(bounds[nth])
        window = int(piece.windows.searchsorted(place - shift, "right")) - 1
        start, stop = piece.windows[window : window + 2].tolist()
        return Window(piece, shift, window, shift + start, shift + stop)

    def records(self, number: int, lap: int, places: Indices) -> Indices:
        """Those at any places of a lane."""
        bounds, found = self.lane(number, lap).bounds, np.empty_like(places)
        for nth, which in groups_of(bounds.searchsorted(places, "right") - 1):
            found[which] = self.piece(number, lap, nth).shuffled(places[which] - bounds[nth])
        return found

    def _lane(self, number: int, lap: int) -> Lane:
        start, stop = self.start_of(number), self.start_of(number + 1)
        first, last = self._bounds.searchsorted([start, stop - 1], "right") - 1
        is_forward = (number + lap) % 2 == 0
        ends = (
            self._shared_ends(int(first), start, stop)[0],
            self._shared_ends(last, start, stop)[1],
        )
        key = shuffle_key(self._key, SHARD_PIECES, lap, number)
        order = _shuffled(key, self._runs[first : last + 1], ends, is_forward)
        counts = np.diff(np.clip(self._bounds[first : last + 2], start, stop))[order]
        return Lane(start, stop, order + first, np.append(0, counts.cumsum()), is_forward)

    def _shared_ends(self, piece: int, start: int, stop: int) -> tuple[bool, bool]:
        """Whether a lane's start and its stop cut this piece, where a grain is much of the lane."""
        stretches = self.stretches
        grain = int(stretches.shards.grains[stretches.shard[self._dealt[piece]]])
        is_coarse = _GRAINS_PER_CUT * grain * self.n_lanes > stretches.nbytes
        first, last = self._bounds[piece : piece + 2].tolist()
        return is_coarse and first < start, is_coarse and stop < last

    def _piece(self, number: int, lap: int, nth: int) -> Piece:
        lane, stretches = self.lane(number, lap), self.stretches
        piece, shards = int(lane.pieces[nth]), stretches.shards
        dealt = self._dealt[piece]
        shard, shift = int(stretches.shard[dealt]), stretches.firsts[dealt] - self._bounds[piece]
        start, stop = np.clip(self._bounds[piece : piece + 2], lane.start, lane.stop) + shift
        bounds, nbytes, _ = stretches.blocks_in(shard)
        first, last = bounds.searchsorted([start, stop - 1], "right") - 1
        bounds, nbytes = np.clip(bounds[first : last + 2], start, stop), nbytes[first : last + 1]

        runs, ends = np.arange(len(nbytes)), (False, False)
        if 0 < shards.grains[shard] < shards.nbytes[shard]:  # Its blocks are fetched whole.
            runs //= _GRAINS_PER_CUT if shards.spills else 1
            ends = self._shared_ends(piece, lane.start, lane.stop)
        key = shuffle_key(self._key, SHARD_BLOCKS, lap, number, piece)
        order = _shuffled(key, runs, ends, lane.is_forward)
        counts = np.diff(bounds)[order]
        starts = counts.cumsum() - counts
        width = max(WINDOW_NBYTES * len(nbytes) // max(int(nbytes.sum()), 1), 1)
        leading = _window_starts(len(nbytes), width, key, nth == 0)
        return Piece(
            shard,
            np.append(starts[leading], stop - start),
            shuffle_key(key, SHARD_RECORDS),
            starts,
            bounds[order] + shards.bounds[shard],
            np.add.reduceat(nbytes[order], leading),
            shards.order,
        )


def _shuffled(key: int, runs: Indices, ends: tuple[bool, bool], is_forward: bool) -> Indices:
    """An order for items, in which the neighbours of one run stay together.

    `ends` says whether the first and the last are shared with the lanes on either side. Those come
    first and last, or the other way round. Lanes go forward and backward in turn, so both that
    share an item need it at the same time, and a node fetches it once.
    """
    numbers = np.append(0, (runs[1:] != runs[:-1]).cumsum())
    words = (random_words(key, 0, int(numbers[-1]) + 1) >> np.uint64(2)).astype(np.int64)[numbers]
    sign = 1 if is_forward else -1
    for is_shared, end, word in zip(ends, (0, -1), (-sign << 62, sign << 62), strict=True):
        if is_shared:
            words[numbers == numbers[end]] = word
    return np.lexsort((sign * np.arange(len(runs)), words))


def _window_starts(count: int, width: int, key: int, is_first: bool) -> Indices:
    """The first block of each window.

    Windows of 1, 2, 4 and so on let a lap begin soon. The next has any size, so that from then on
    the lanes do not all need new blocks at once.
    """
    starts = [0]
    while is_first and starts[-1] + 1 < width and 2 * starts[-1] + 1 < count:
        starts.append(2 * starts[-1] + 1)
    later = starts[-1] + 1 + key % width if count - starts[-1] > width else count
    return np.append(starts, np.arange(later, count, width))


def groups_of(numbers: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct number, and where it is."""
    order = numbers.argsort(kind="stable")
    for which in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(which):
            yield int(numbers[which[0]]), which
