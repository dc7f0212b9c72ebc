"""What a loader reads: the batches of one rank, from any position in any epoch.

A position counts what all ranks together have been handed, so it means the same on every rank and
under any world size. It is in records for the loader's own orders, and in batches for a sampler.
"""

from __future__ import annotations

import array
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import shuffle_kind
from fastio._base.keys import shuffle_key
from fastio._core import crc32c, permute
from fastio._loading import other_samplers, same_data
from fastio._loading.cursor import Replayed
from fastio._loading.lanes import Lanes, sorted_step
from fastio._loading.ranks import Ranks
from fastio._loading.sampling import DrawSampler, Sampler
from fastio.dataset import reader_of
from fastio.samplers import BucketSampler, ChunkSampler, MixSampler


class Job(NamedTuple):
    indices: Any
    position: int  # once this step is handed over
    is_last: bool
    # Where its rows are in the epoch's order: each one's place, or the first of a run of places.
    # Where whole batches are dealt, it is the batch's place.
    places: Any
    is_repeat: bool = False  # whether this rank would have had nothing


class Order(ABC):
    identity: dict[str, Any]  # what a state must agree on
    settings: dict[str, Any]  # and, in mid-epoch, this too
    sampler: Sampler[Any] | None = None  # where one of fastio's gives the order

    width = 1  # what a rank's batch adds to the position
    items_per_position = 1  # of `sampler`
    is_fixed = False  # whether it lists records in one order for all epochs, as for an evaluation
    is_seeded = True  # whether the seed and the epoch decide it
    share: other_samplers.Share | None = None  # where it holds one rank's records only
    is_full_shuffle = True
    in_use_nbytes: int | None = None  # of blocks at a time, where it goes by blocks

    def check(self, ranks: Ranks) -> None:  # noqa: B027
        """Raises if a pass could not deal it out to these ranks."""

    @abstractmethod
    def end(self) -> int | None:
        """The position at an epoch's end, where it is known."""

    @abstractmethod
    def count(self, ranks: Ranks) -> int:
        """This rank's batches in a whole epoch."""

    @abstractmethod
    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]: ...


def _steps(start: int, end: int, width: int, ranks: Ranks) -> Iterator[tuple[Any, ...]]:
    """Deals positions `start` to `end`, `width` to a rank in each step.

    Gives each step's start and stop, this rank's start and stop, `is_last` and `is_repeat`.
    """
    step = width * ranks.world_size
    rest = (end - start) % step
    tail = end - rest
    last = tail if ranks.drop_last else end
    offset = ranks.rank * width
    for at in range(start, tail, step):
        yield at, at + step, at + offset, at + offset + width, at + step >= last, False
    if ranks.takes_part(rest):
        first, stop = ranks.share(rest)
        yield tail, end, tail + first, tail + stop, True, ranks.rank >= rest


def _deal(
    stretch: Callable[[int, int], Any], start: int, end: int, width: int, ranks: Ranks
) -> Iterator[Job]:
    for _, after, first, stop, is_last, is_repeat in _steps(start, end, width, ranks):
        yield Job(stretch(first, stop), after, is_last, first, is_repeat)


class RecordOrder(Order):
    """Every record once, shuffled or as stored."""

    def __init__(self, dataset: Sized, batch_size: int, shuffle: bool) -> None:
        self._dataset = dataset
        self._batch_size = batch_size
        self._shuffle = shuffle
        self.identity = {"order": "shuffled" if shuffle else "sequential"}
        self.settings = {}
        self.is_full_shuffle = shuffle

    @property
    def width(self) -> int:  # type: ignore[override]
        return self._batch_size

    @property
    def is_fixed(self) -> bool:  # type: ignore[override]
        return self.identity["order"] == "sequential"

    @property
    def is_seeded(self) -> bool:  # type: ignore[override]
        return not self.is_fixed

    def end(self) -> int:
        return len(self._dataset)

    def count(self, ranks: Ranks) -> int:
        return ranks.steps(self.end(), self._batch_size)

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        size = self.end()
        stretch: Callable[[int, int], Any] = partial(np.arange, dtype=np.int64)
        if self._shuffle:
            stretch = partial(permute, size, shuffle_key(seed, epoch))
        return _deal(stretch, min(start, size), size, self._batch_size, ranks)


class BlockOrder(RecordOrder):
    """Every record once, from a few blocks at a time."""

    def __init__(self, dataset: Sized, batch_size: int) -> None:
        super().__init__(dataset, batch_size, False)
        self._lanes = Lanes(reader_of(dataset).blocks())
        self.identity = {"order": "blocks", "blocks": self._lanes.checksum()}
        self.in_use_nbytes = self._lanes.in_use_nbytes

    def end(self) -> int:
        return self._lanes.count

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        steps = _steps(min(start, self.end()), self.end(), self._batch_size, ranks)
        for at, after, first, stop, is_last, is_repeat in steps:
            places = sorted_step(at % 256, after - at)[first - at : stop - at] + at
            yield Job(self._lanes.records(seed, epoch, places), after, is_last, places, is_repeat)


class DrawOrder(RecordOrder):
    """A sampler's draws, which are dealt as records are."""

    sampler: DrawSampler

    def __init__(self, sampler: DrawSampler, batch_size: int) -> None:
        super().__init__(sampler, batch_size, True)
        self.sampler, self.identity = sampler, sampler._identity
        self.in_use_nbytes = sampler._in_use_nbytes
        self.is_full_shuffle = self.identity.get("shuffle", True) is True

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        dealing = min(start, self.end()), self.end(), self._batch_size, ranks
        if self.in_use_nbytes is None:
            yield from _deal(partial(self.sampler._draws, seed, epoch), *dealing)
            return
        for at, after, first, stop, is_last, is_repeat in _steps(*dealing):
            draws, turns = self.sampler._draws_and_turns(seed, epoch, at, after)
            own = turns.argsort(kind="stable")[first - at : stop - at]
            yield Job(draws[own], after, is_last, own + at, is_repeat)


class ChunkOrder(Order):
    """A ChunkSampler's indices, cut into batches."""

    sampler: ChunkSampler
    is_full_shuffle = False

    def __init__(self, sampler: ChunkSampler, batch_size: int) -> None:
        self.sampler = sampler
        self._batch_size = batch_size
        self.identity = sampler._identity
        self.settings = {**sampler._settings, "batch_size": batch_size}

    @property
    def items_per_position(self) -> int:  # type: ignore[override]
        return self._batch_size

    def end(self) -> int:
        return _batches(len(self.sampler), self._batch_size, False)

    def count(self, ranks: Ranks) -> int:
        return ranks.steps(_batches(len(self.sampler), self._batch_size, ranks.drop_last), 1)

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        key, size, rows = shuffle_key(seed, epoch), len(self.sampler), self._batch_size
        end = _batches(size, rows, ranks.drop_last)

        def batch(first: int, stop: int) -> Any:
            return self.sampler._stretch(key, first * rows, min(stop * rows, size))

        return _deal(batch, min(start, end), end, 1, ranks)


class BucketOrder(Order):
    """A BucketSampler's batches."""

    sampler: BucketSampler

    def __init__(self, sampler: BucketSampler) -> None:
        self.sampler = sampler
        self.identity = sampler._identity
        self.settings = sampler._settings

    def end(self) -> int:
        return len(self.sampler)

    def _usable(self, ranks: Ranks) -> int:
        fixed_rows = self.sampler.batch_size is not None
        return self.sampler._full_batches if ranks.drop_last and fixed_rows else self.end()

    def count(self, ranks: Ranks) -> int:
        return ranks.steps(self._usable(ranks), 1)

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        key, end = shuffle_key(seed, epoch), self._usable(ranks)
        return _deal(
            lambda first, _: self.sampler._batch(key, first), min(start, end), end, 1, ranks
        )


class IteratedOrder(Order):
    """Any other iterable of indices, or (without `batch_size`) of batches. A resume replays it."""

    is_full_shuffle = False  # as far as is known
    is_seeded = False
    _has_begun = False

    def __init__(self, source: Iterable[Any], batch_size: int | None) -> None:
        self._source = source
        self._batch_size = batch_size
        self.identity = {"order": "batch_sampler" if batch_size is None else "sampler"}
        rows = getattr(source, "batch_size", None) if batch_size is None else batch_size
        self.settings = {"batch_size": rows if type(rows) is int else None}

    @property
    def is_fixed(self) -> bool:  # type: ignore[override]
        return other_samplers.is_fixed(self._source)

    @property
    def share(self) -> other_samplers.Share | None:  # type: ignore[override]
        return other_samplers.share_of(self._source)

    def check(self, ranks: Ranks) -> None:
        if ranks.world_size == 1:
            return
        if (share := self.share) is not None:
            raise ValueError(
                f"{share.name} already gives each rank its share, which the loader "
                "would split again; drop the sampler, or pass world_size=1"
            )
        if (sampler := other_samplers.unseeded_layer(self._source)) is not None:
            raise ValueError(
                f"{type(sampler).__name__} has no generator, so each rank may take its share of"
                " another order, and some records would never come; drop the sampler, since the"
                " loader shuffles, or use one of fastio's, or give it"
                " generator=torch.Generator().manual_seed(0) on every rank"
            )

    def end(self) -> None:
        return None

    def count(self, ranks: Ranks) -> int:
        if not isinstance(self._source, Sized):
            raise TypeError("the loader has no length, since its sampler has none")
        return ranks.steps(_batches(len(self._source), self._batch_size or 1, ranks.drop_last), 1)

    def jobs(self, seed: int, epoch: int, start: int, ranks: Ranks) -> Iterator[Job]:
        world_size = ranks.world_size
        for sampler in (self._source, getattr(self._source, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
        batches = self._batches(ranks.drop_last)
        checksum = _checksum(islice(batches, start), 0)
        # One state serves all ranks, so a share is known by how it was cut, not by its indices.
        share = self.share
        cut = None if share is None else _checksum([[share.world_size], [share.seed or 0]], 0)
        if isinstance(start, Replayed) and start.checksum not in (cut, checksum):
            raise ValueError(
                "the sampler does not repeat the order that the state was saved in, so the rest of"
                " this epoch would repeat some records and skip others; a sampler must take its"
                " order from set_epoch alone, and load_state_dict(state, strict=False) goes on"
                " without that"
            )
        # One step is read ahead, to know the epoch's last batch when it is handed over.
        step = list(islice(batches, world_size))
        if not step and self._has_begun and isinstance(self._source, Iterator):
            raise ValueError(
                f"the sampler is a {type(self._source).__name__} that an earlier pass has used up,"
                " so this epoch would be empty; pass a list, or an object with __iter__"
            )
        self._has_begun = True
        while len(step) == world_size:
            start, checksum = start + world_size, _checksum(step, checksum)
            position = Replayed.at(start, cut or checksum)
            place = start - world_size + ranks.rank
            try:
                following = list(islice(batches, world_size))
            except Exception:
                yield Job(step[ranks.rank], position, False, place)
                raise
            goes_on = len(following) >= (world_size if ranks.drop_last else 1)
            yield Job(step[ranks.rank], position, not goes_on, place)
            step = following
        if ranks.takes_part(len(step)):
            own = ranks.share(len(step))[0]
            position = Replayed.at(start + len(step), cut or _checksum(step, checksum))
            yield Job(step[own], position, True, start + own, ranks.rank >= len(step))

    def _batches(self, drop_last: bool) -> Iterator[list[Any]]:
        if self._batch_size is None:
            for batch in self._source:
                if not isinstance(batch, Iterable):
                    raise TypeError(
                        f"batch_sampler must yield lists of indices, not {batch!r}; "
                        "a sampler of single indices goes in sampler="
                    )
                # A copy, since a batch sampler may refill one list.
                yield batch.tolist() if hasattr(batch, "tolist") else list(batch)
            return
        indices = iter(self._source)
        while batch := list(islice(indices, self._batch_size)):
            if len(batch) == self._batch_size or not drop_last:
                yield batch


def _checksum(batches: Iterable[list[Any]], checksum: int) -> int:
    for batch in batches:
        with contextlib.suppress(TypeError, OverflowError):  # Reading the batch says what is wrong.
            checksum = crc32c(array.array("q", batch), checksum)
    return checksum


def _batches(size: int, batch_size: int, drop_last: bool) -> int:
    return size // batch_size if drop_last else -(-size // batch_size)


def choose_order(
    dataset: Sized,
    batch_size: int,
    shuffle: Any,
    sampler: Iterable[Any] | None,
    batch_sampler: Iterable[Any] | None,
) -> Order:
    if sampler is not None and batch_sampler is not None:
        raise ValueError("give sampler or batch_sampler, not both")
    if isinstance(sampler, BucketSampler):
        raise ValueError("a BucketSampler yields whole batches: pass it as batch_sampler=")
    if isinstance(batch_sampler, ChunkSampler | DrawSampler):
        raise ValueError(
            f"a {type(batch_sampler).__name__} yields single indices: pass it as sampler="
        )
    source = batch_sampler if sampler is None else sampler
    shuffle = shuffle_kind(shuffle)
    if source is None and shuffle == "blocks":
        return BlockOrder(dataset, batch_size)
    if source is None:
        return RecordOrder(dataset, batch_size, shuffle)
    if not (hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
        raise TypeError(f"a sampler must be iterable, not {type(source).__name__}")
    # A subclass with an __iter__ of its own has an order of its own.
    if isinstance(source, (ChunkSampler, BucketSampler, DrawSampler)) and (
        type(source).__iter__ is Sampler.__iter__
    ):
        if source._identity["records"] != len(dataset):
            raise ValueError(
                f"the {type(source).__name__} was made for {source._identity['records']:,} "
                f"records, but the dataset has {len(dataset):,}"
            )
        if isinstance(source, MixSampler) and same_data.are_reordered(source._parts, dataset):
            raise ValueError(
                "the dataset joins the MixSampler's parts in another order, so the weights would go"
                " to other records; give fastio.concat and the sampler the same list"
            )
        if isinstance(source, DrawSampler):
            return DrawOrder(source, batch_size)
        if isinstance(source, ChunkSampler):
            return ChunkOrder(source, batch_size)
        return BucketOrder(source)
    return IteratedOrder(source, None if sampler is None else batch_size)
