"""Which record comes at each position of an epoch, and which rank takes it.

A position counts what all ranks together have been handed, so it means the same on every rank and
under any world size. Saved states hold positions, so no order ever changes.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fastio._base.keys import STAND_INS, WEIGHTED, random_words, shuffle_key
from fastio._core import permute
from fastio._loading.ranks import Ranks, Share
from fastio._views.numbering import Indices

if TYPE_CHECKING:
    from fastio._loading.by_shards import ByShards

epoch_key = functools.lru_cache(maxsize=64)(shuffle_key)  # Each step asks for it.

NEAR = 256  # positions on either side, among which a bad record's stand-in is sought
TRIES_NEAR = 8


@dataclass(slots=True, eq=False, repr=False)
class Need:
    """Records that a pass takes from for a while, and that are best fetched together."""

    records: Callable[[], Indices]
    nbytes: int
    is_planned: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Job:
    """One rank's batch in one step."""

    indices: Any
    places: Any  # of its rows in the epoch, for their random seeds; or of the first of a run
    position: int  # once this step is handed over
    is_last: bool
    is_repeat: bool  # whether this rank would have had nothing
    needs: Sequence[Need] = ()  # where the order knows them
    neighbours: Any = None  # of a user's sampler, which stand-ins are taken from
    skipped: dict[int, tuple[int, Exception]] = field(default_factory=dict)  # by row, the record

    def place_of(self, row: int) -> int:
        return int(self.places + row if np.ndim(self.places) == 0 else self.places[row])


class Order:
    """A function of the seed, the epoch and the position. It keeps no place of its own.

    A subclass calls `__init__` and writes `records`. Samplers, loaders, ranks and resumes follow
    from that. The attributes and the methods under "Optional" have defaults.
    """

    counts_batches = False  # whether a position is a whole batch, and not a record
    has_short_batch = False  # whether its last position is a batch that `drop_last` drops
    items_per_position = 1  # of its sampler
    is_seeded = True  # whether the seed and the epoch decide it
    is_fixed = False  # whether it is the same in every epoch, as for an evaluation
    is_full_shuffle = False  # whether any record may come at any time
    in_use_nbytes: int | None = None  # of blocks at a time, where it goes by blocks
    n_lanes: float = 1  # that those blocks are dealt to
    # How many neighbouring records it takes at once; 0 if it goes through them in order, and None
    # if that is not known.
    run: int | None = None
    stride = 1  # between the positions whose records lie near each other
    share: Share | None = None  # where it holds one rank's records only

    def __init__(self, size: int, identity: dict[str, Any], **settings: Any) -> None:
        """A state must agree with `identity`, and in mid-epoch with the `settings` too."""
        self.size, self.identity, self.settings = size, identity, settings

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        """Those at these positions. An order of batches is asked for one at a time."""
        raise NotImplementedError

    # Optional

    def deal(self, seed: int, epoch: int, start: int, size: int, own: slice) -> tuple[Indices, Any]:
        """A rank's records and their places: `own` of the step of `size` positions from `start`.

        An order may rearrange the step first, to keep each rank to its own blocks.
        """
        first = start + own.start
        places = first << 32 if self.counts_batches else first
        return self.records(seed, epoch, first, start + own.stop), places

    def for_loader(self, dataset: Sized, batch_size: int) -> Order:
        """A sampler's order as a loader takes it. Raises if it does not fit the dataset."""
        return self

    def check(self, ranks: Ranks) -> None:
        """Raises if a pass could not deal it out to these ranks."""

    def chances(self, bounds: Indices) -> Any:
        """The share of its draws that fall before each of these records; None if they are even."""
        return None

    def choices(self, world_size: int | None) -> dict[str, Any]:
        """What it chooses by the world size at a run's start, and a state must therefore keep."""
        return {}

    def begin(self, world_size: int | None) -> None:
        """A pass begins, so its `choices` are made for good."""

    def restore(self, state: Mapping[str, Any], strict: bool) -> None:
        """Takes over a state's `choices`, or raises."""

    def stand_in(self, seed: int, epoch: int, job: Job, row: int, attempt: int) -> int:
        """A record to try in place of a bad one, by the seed and the row's place alone.

        It is one that the order gives too, and at first one that is at hand.
        """
        place = job.place_of(row)
        word = stand_in_word(seed, epoch, place, attempt)
        if self.counts_batches:  # Its own batch has records of like length, or neighbours.
            batch = place >> 32 if attempt < TRIES_NEAR else (word >> 32) % self.size
            records = self.records(seed, epoch, batch, batch + 1)
            return int(records[word % len(records)])
        positions = range(self.size)
        if attempt < TRIES_NEAR and not self.is_full_shuffle:
            positions, nth = positions[place % self.stride :: self.stride], place // self.stride
            positions = positions[max(nth - NEAR, 0) : nth + NEAR + 1]
        position = positions[word % len(positions)]
        return int(self.records(seed, epoch, position, position + 1)[0])

    # Derived

    def count(self, ranks: Ranks) -> int:
        """This rank's batches in a whole epoch."""
        return ranks.count_steps(self._end(ranks))

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        end, step = self._end(ranks), ranks.step
        own, least = ranks.share(step), ranks.least_step
        for after in range(start + step, end + 1, step):
            indices, places = self.deal(seed, epoch, after - step, step, own)
            yield Job(indices, places, after, end - after < least, False)
        rest = max(end - start, 0) % step
        if ranks.takes_part(rest):
            indices, places = self.deal(seed, epoch, end - rest, rest, ranks.share(rest))
            yield Job(indices, places, end, True, ranks.rank >= rest)

    def _end(self, ranks: Ranks) -> int:
        return self.size - (self.has_short_batch and ranks.drop_last)


def is_by_shards(order: Order) -> TypeGuard[ByShards]:
    return "shards" in (order.identity["order"], order.identity.get("shuffle"))


def stand_in_word(seed: int, epoch: int, place: int, attempt: int) -> int:
    return shuffle_key(seed, STAND_INS, epoch, place, attempt)


class Permutation(Order):
    """Every record once, shuffled or as stored."""

    def __init__(self, size: int, shuffle: bool) -> None:
        super().__init__(size, {"order": "shuffled" if shuffle else "sequential"})
        self.is_seeded = self.is_full_shuffle = shuffle
        self.is_fixed, self.run = not shuffle, int(shuffle)

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        if self.is_fixed:
            return np.arange(start, stop, dtype=np.int64)
        return permute(self.size, epoch_key(seed, epoch), start, stop)


class Chunks(Order):
    """Runs of neighbours: the runs shuffled, and the short one last."""

    def __init__(self, size: int, chunk_size: int) -> None:
        super().__init__(size, {"order": "chunks", "records": size}, chunk_size=chunk_size)
        self.run = chunk_size

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        key, width = epoch_key(seed, epoch), self.settings["chunk_size"]
        runs = self.size // width
        first, last = start // width, (stop - 1) // width
        if first == last:
            chosen = first if first == runs else int(permute(runs, key, first, first + 1)[0])
            shift = (chosen - first) * width
            return np.arange(start + shift, stop + shift, dtype=np.int64)
        order = permute(runs, key, first, min(last + 1, runs))
        if last == runs:
            order = np.append(order, runs)
        run, within = np.divmod(np.arange(start, stop, dtype=np.int64), width)
        return order[run - first] * width + within

    def for_loader(self, dataset: Sized, batch_size: int) -> Order:
        return Batches(self, batch_size)


class Batches(Order):
    """An order of records, cut into batches so that ranks take each one whole."""

    counts_batches = True

    def __init__(self, order: Order, batch_size: int) -> None:
        size = -(-order.size // batch_size)
        super().__init__(size, order.identity, **order.settings, batch_size=batch_size)
        self._order, self.items_per_position, self.run = order, batch_size, order.run
        self.has_short_batch = order.size % batch_size > 0

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        rows, order = self.items_per_position, self._order
        return order.records(seed, epoch, start * rows, min(stop * rows, order.size))


class WeightedDraws(Order):
    """Draws with replacement."""

    is_full_shuffle, run = True, 1

    def __init__(self, weights: NDArray[np.float64], size: int) -> None:
        self._ends = np.cumsum(weights / weights.max())  # Their own sum could overflow.
        identity = {"order": "weighted", "records": len(weights), "size": size}
        super().__init__(size, {**identity, "weights": zlib.crc32(self._ends.data)})

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        words = random_words(epoch_key(seed, WEIGHTED, epoch), start, stop)
        # Below 1 by enough that no product rounds up to the total, past the last weight above 0.
        fractions = (words >> np.uint64(12)) * 2.0**-52
        drawn = self._ends.searchsorted(fractions * self._ends[-1], "right")
        return drawn.astype(np.int64, copy=False)

    def chances(self, bounds: Indices) -> Any:
        return np.where(bounds > 0, self._ends[bounds - 1], 0) / self._ends[-1]
