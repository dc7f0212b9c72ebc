"""The order of `shuffle="shards"`. Saved states depend on it, so it never changes.

The positions go to the parts by their weights, and a part's go round its lanes. A step is sorted
by part and lane before it is cut among the ranks, so each rank keeps to its own lanes, and looks at
no others. A loader's own order is that of one part, with a lap for each epoch.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.keys import SHARDS, shuffle_key
from fastio._loading.orders import Job, Order, stand_in_word
from fastio._loading.processes import group_rank
from fastio._loading.ranks import Ranks
from fastio._loading.shard_lanes import WINDOW_NBYTES, Line, Stretches, groups_of
from fastio._loading.turns import Run, Turns, WeightedTurns
from fastio._loading.walkers import Taken, Walker
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, digest

_MOST_LANES = 2**24
_TRIES_IN_WINDOW, _TRIES_IN_LANE = 4, 16

Stretch = tuple[int, int, int, int]  # a lane, a lap, and places of it from a start to a stop


class ByShards(Order):
    """Every record once, from a few shards at a time.

    Its lanes are those that were given, or else those of a loaded state, or else the default for
    the world size of its first pass.
    """

    run, window_nbytes = 1, WINDOW_NBYTES

    def __init__(self, reader: Reader, lanes: int | None) -> None:
        self._set_parts([reader], [1], [0])
        self._given: Any = None if lanes is None else [checked_lanes(lanes)]
        super().__init__(reader.count, {"order": "shards", "layout": self._layout()})

    def _set_parts(self, readers: Sequence[Reader], shares: list[int], start: list[int]) -> None:
        self._readers, self._shares, self._start = readers, shares, start
        self._firsts = [0, *itertools.accumulate(reader.count for reader in readers)]
        self._parts = WeightedTurns(shares)
        self._kept: list[int] | None = None
        self._lines: dict[int, tuple[int, Line]] = {}  # by part, with the seed

    def __getstate__(self) -> dict[str, Any]:
        return {**{k: v for k, v in vars(self).items() if k != "stretches"}, "_lines": {}}

    @functools.cached_property
    def stretches(self) -> list[Stretches]:
        return [Stretches(reader.shards()) for reader in self._readers]

    def _layout(self) -> str:
        return digest(*(part.checksum for part in self.stretches))

    # How many lanes

    def lanes_on(self, world_size: int | None) -> list[int]:
        """Each part's. None stands for the size of the process group."""
        return self._kept or self._given or self._default_lanes(world_size or group_rank()[1])

    def _default_lanes(self, world_size: int) -> list[int]:
        return [self.stretches[0].lanes_per_rank() * world_size]

    def begin(self, world_size: int | None) -> None:
        self._kept = self.lanes_on(world_size)

    def choices(self, world_size: int | None) -> dict[str, Any]:
        return {"lanes": self.lanes_on(world_size)[0]}

    def restore(self, state: Mapping[str, Any], strict: bool) -> None:
        saved = [saved_lanes(state.get("lanes"))]
        if self._given not in (None, saved) and state["position"] and strict:
            raise ValueError(
                f"the state was saved with lanes={saved[0]}, and here lanes={self._given[0]};"
                " they can change only between epochs, so leave lanes= out"
            )
        self._kept = self._given or saved

    # Which records

    def _line(self, seed: int, part: int, lanes: int) -> Line:
        found = self._lines.get(part)
        if found is None or (found[0], found[1].n_lanes) != (seed, lanes):
            line = Line(self.stretches[part], lanes, shuffle_key(seed, SHARDS, part))
            found = self._lines[part] = seed, line
        return found[1]

    def given_by(self, part: int, draws: int) -> int:
        """How many records a part has given after this many draws, counted from epoch 0."""
        before = self._parts.before
        return self._start[part] + before(part + 1, draws) - before(part, draws)

    def _own(
        self, seed: int, lanes: list[int], first: int, size: int, own: slice
    ) -> Iterator[tuple[int, Line, Iterable[Stretch]]]:
        """What `own` of the step of `size` draws from `first` on takes of each part."""
        for part, start, stop, low, high in self._parts.runs(first, first + size, own):
            line, shift = self._line(seed, part, lanes[part]), self._start[part]
            yield (
                part,
                line,
                _stretches(line, start + shift, stop - start, low - start, high - start),
            )

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        return self.records_at(seed, epoch, np.arange(start, stop))

    def records_at(self, seed: int, epoch: int, positions: Indices) -> Indices:
        lanes, found = self.lanes_on(None), np.empty(len(positions), np.int64)
        for part, draws, of_part in self._parts.takers(positions + epoch * self.size):
            line = self._line(seed, part, lanes[part])
            for lane, turns, of_lane in line.turns.takers(draws + self._start[part]):
                laps, places = np.divmod(turns, line.start_of(lane + 1) - line.start_of(lane))
                for lap, which in groups_of(laps):
                    records = line.records(lane, lap, places[which])
                    found[of_part[of_lane[which]]] = records + self._firsts[part]
        return found

    def shards_in_use(
        self, seed: int, epoch: int, start: int, ranks: Ranks, first_rank: int, count: int
    ) -> list[tuple[int, int]]:
        """The part and the shard that each lane of so many ranks is in, at this position."""
        lanes = self.lanes_on(ranks.world_size)
        size = min(max(sum(lanes), ranks.world_size), self.size - start)
        own = slice(*(size * rank // ranks.world_size for rank in (first_rank, first_rank + count)))
        found = {
            (part, lane): line.shard_at(lane, lap, place)
            for part, line, taken in self._own(seed, lanes, epoch * self.size + start, size, own)
            for lane, lap, place, _ in taken
        }
        return [(part, shard) for (part, _), shard in found.items()]

    def count(self, ranks: Ranks) -> int:
        full, rest = divmod(self.size, ranks.step)
        return full + (self._last_share(ranks, self.lanes_on(ranks.world_size), rest) is not None)

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        lanes, step, end = self.lanes_on(ranks.world_size), ranks.step, self.size
        first, own, least = epoch * end, ranks.share(step), ranks.least_step
        walkers: dict[tuple[int, int], Walker] = {}
        first_lap = functools.cache(functools.partial(self._first_lap, epoch))

        def job(start: int, size: int, own: slice, position: int, is_repeat: bool = False) -> Job:
            taken = Taken()
            for part, line, found in self._own(seed, lanes, first + start, size, own):
                for lane, lap, low, high in found:
                    walker = walkers.get((part, lane))
                    if walker is None or walker.lap != lap:
                        shift = (lap - first_lap(part)) * line.stretches.count
                        walker = Walker(line, lane, lap, self._firsts[part], shift)
                        walkers[part, lane] = walker
                    walker.take(low, high, taken)
            indices, places = np.concatenate(taken.records), np.concatenate(taken.places)
            return Job(indices, places, position, end - position < least, is_repeat, taken.needs)

        for after in range(start + step, end + 1, step):
            yield job(after - step, step, own, after)
        rest = max(end - start, 0) % step
        last = self._last_share(ranks, lanes, rest)
        if last is None:
            return
        if last.start < last.stop:
            yield job(end - rest, rest, last, end)
        elif end - rest >= step:  # It repeats a record of its own, since any other is a new shard.
            yield job(end - rest - step, step, slice(own.start, own.start + 1), end, True)
        else:
            row = min(last.start, rest - 1)
            yield job(end - rest, rest, slice(row, row + 1), end, True)

    def _first_lap(self, epoch: int, part: int) -> int:
        """A row's place is that in its part's line, with the laps since this one end to end."""
        return self.given_by(part, epoch * self.size) // self._readers[part].count

    def _last_share(self, ranks: Ranks, lanes: list[int], rest: int) -> slice | None:
        """This rank's part of a short last step, if it has a batch there. Empty, it repeats one.

        The ranks that get a row more are spread evenly. Were they the first, as in other orders,
        each rank's rows would lie in the lanes of another node.
        """
        each, extra = divmod(lanes[0], ranks.world_size)
        cuts = ranks.rank, ranks.rank + 1
        if len(lanes) == 1 and not extra and each.bit_count() == 1 and self.is_one_lap():
            before = Turns(lanes[0], self.size).before
            low, high = (
                before(k * each, self.size) - before(k * each, self.size - rest) for k in cuts
            )
        else:
            low, high = (rest * k // ranks.world_size for k in cuts)
        has_batch = rest > 0 and not ranks.drop_last and (ranks.even or low < high)
        return slice(low, high) if has_batch else None

    def is_one_lap(self) -> bool:
        return self.size == self._firsts[-1] and not any(self._start)

    def stand_in(self, seed: int, epoch: int, job: Job, row: int, attempt: int) -> int:
        """One of the same window, which costs no fetch; then of the lane; then of the part."""
        part = bisect.bisect_right(self._firsts, int(job.indices[row])) - 1
        line = self._line(seed, part, self.lanes_on(None)[part])
        count, place = line.stretches.count, int(job.places[row])
        word = stand_in_word(seed, epoch, place, attempt)
        if attempt >= _TRIES_IN_LANE:
            return self._firsts[part] + word % count
        lap, place = self._first_lap(epoch, part) + place // count, place % count
        number = bisect.bisect_right(range(line.n_lanes), place, key=line.start_of) - 1
        lane = line.lane(number, lap)
        low, high = 0, lane.stop - lane.start
        if attempt < _TRIES_IN_WINDOW:
            *_, low, high = line.window_at(number, lap, place - lane.start)
        (record,) = line.records(number, lap, np.array([low + word % (high - low)]))
        return self._firsts[part] + int(record)


def checked_lanes(lanes: Any) -> int:
    if (count := checked_int("lanes", lanes, 1)) > _MOST_LANES:
        raise ValueError(f"lanes must be at most {_MOST_LANES:,}, not {count:,}")
    return count


def saved_lanes(lanes: Any) -> int:
    if type(lanes) is not int or not 0 < lanes <= _MOST_LANES:
        raise ValueError(f"this is not a state from state_dict(): its 'lanes' is {lanes!r}")
    return lanes


@functools.lru_cache(maxsize=64)
def _round_runs(lanes: int, phase: int, size: int, low: int, high: int) -> list[Run]:
    """Within a lap, each round gives every lane one turn. Most loaders have only a few phases."""
    return Turns(lanes, lanes).runs(phase, phase + size, slice(low, high))


def _stretches(line: Line, start: int, size: int, low: int, high: int) -> Iterable[Stretch]:
    """Rows `low` to `high` of a part's `size` draws from `start` on, sorted by lane."""
    lap, place = divmod(start, line.stretches.count)
    if place + size <= line.stretches.count:
        rounds, phase = divmod(place, line.n_lanes)
        runs = _round_runs(line.n_lanes, phase, size, low, high)
        return [(lane, lap, first + rounds, last + rounds) for lane, _, _, first, last in runs]
    found = []
    for lane, _, _, first, last in line.turns.runs(start, start + size, slice(low, high)):
        length = line.start_of(lane + 1) - line.start_of(lane)
        for lap in range(first // length, (last - 1) // length + 1):
            found.append(
                (lane, lap, max(first - lap * length, 0), min(last - lap * length, length))
            )
    return found
