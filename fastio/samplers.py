"""Orders other than a plain shuffle: in runs, by length, mixed from several parts, or by weight.

Any stretch of an epoch is computed from the seed and the epoch alone, so a resume replays nothing
and a rank computes only its own batches. The orders are fixed for good: states depend on them.
"""

from __future__ import annotations

import functools
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sized
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._base.blocks import even_blocks
from fastio._base.checks import checked_int, shuffle_kind
from fastio._base.keys import WEIGHTED, random_words, shuffle_key
from fastio._core import permute
from fastio._loading.lanes import IN_USE_NBYTES, Lanes
from fastio._loading.mixing import Mix
from fastio._loading.sampling import AT_ONCE, DrawSampler, Sampler
from fastio._views.numbering import Indices
from fastio._views.reader import digest
from fastio._views.renumbered import Drawn
from fastio.dataset import Dataset, concat, dataset_of, reader_of

__all__ = ["BucketSampler", "ChunkSampler", "MixSampler", "WeightedSampler"]

_SPREAD = 32  # a pool's lengths lie within one part in this many of its longest
_LEAST_TRADED = 8  # by each of two batches, so that a deal hardly ever comes twice


class ChunkSampler(Sampler[int]):
    """Indices in runs of `chunk_size` neighbours: the runs shuffled, the short one last.

    `data` is anything with a length. With `chunk_size` equal to the batch size, each batch is one
    run, which suits data that is sorted by size and disks that seek slowly.
    """

    def __init__(self, data: Sized, chunk_size: int, *, seed: int = 0) -> None:
        self._size = len(data)
        self._chunk_size = checked_int("chunk_size", chunk_size, 1)
        identity = {"order": "chunks", "records": self._size}
        super().__init__(seed, identity, {"chunk_size": self._chunk_size})

    def __len__(self) -> int:
        return self._size

    def _items(self, seed: int, epoch: int, start: int) -> Iterator[int]:
        key = shuffle_key(seed, epoch)
        for first in range(start, self._size, AT_ONCE):
            yield from self._stretch(key, first, min(first + AT_ONCE, self._size)).tolist()

    def _stretch(self, key: int, start: int, stop: int) -> Indices:
        """Positions `start` to `stop` of the order that `key` gives."""
        width = self._chunk_size
        runs = self._size // width
        first, last = start // width, (stop - 1) // width
        if first >= runs:
            return np.arange(start, stop, dtype=np.int64)
        if first == last:
            shift = (int(permute(runs, key, first, first + 1)[0]) - first) * width
            return np.arange(start + shift, stop + shift, dtype=np.int64)
        chosen = permute(runs, key, first, min(last + 1, runs))
        if last == runs:
            chosen = np.append(chosen, runs)
        run, within = np.divmod(np.arange(start, stop, dtype=np.int64), width)
        return chosen[run - first] * width + within


class MixSampler(DrawSampler):
    """Indices into `fastio.concat(parts)`, drawn from each part in the share that its weight gives.

    An epoch is `size` draws, and the next goes on from it. No record of a part comes again until
    all of that part have come. `start` is what `counts` gave, to carry on under other weights.
    """

    def __init__(
        self,
        parts: Iterable[Sized],
        weights: ArrayLike,
        *,
        size: int | None = None,
        seed: int = 0,
        shuffle: bool | Literal["blocks"] = True,
        start: Iterable[int] | None = None,
    ) -> None:
        if isinstance(parts, Dataset):
            raise TypeError("MixSampler takes a list of datasets, not one")
        self._parts = list(parts)
        sizes, checked = list(map(len, self._parts)), _checked_weights(weights, "part")
        begun = (
            [0] * len(sizes)
            if start is None
            else [checked_int("start", count, 0) for count in start]
        )
        for name, given in (("weights", checked), ("counts in start", begun)):
            if len(given) != len(sizes):
                raise ValueError(f"there are {len(sizes):,} parts but {len(given):,} {name}")
        for part, (count, weight) in enumerate(zip(sizes, checked, strict=True)):
            if weight and not count:
                raise ValueError(f"part {part} is empty, but has the weight {weight}")
        options = {"parts": sizes, "shuffle": shuffle_kind(shuffle), "start": begun}
        lanes = []
        if options["shuffle"] == "blocks":
            lanes = [_lanes_of(part, IN_USE_NBYTES // len(sizes)) for part in self._parts]
            options["blocks"] = digest(*(one.checksum() for one in lanes))
            self._in_use_nbytes = sum(one.in_use_nbytes for one in lanes)
        self._mix = Mix(sizes, checked, bool(shuffle), begun, lanes)
        options["weights"] = digest(*self._mix.shares)
        super().__init__(seed, size, {"order": "mix", "records": sum(sizes), **options})

    def _draws(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        found = self._draws_and_turns(seed, epoch, start, stop)
        return found[0] if self._mix.lanes else found

    def _draws_and_turns(self, seed: int, epoch: int, start: int, stop: int) -> Any:
        return self._mix.stretch(seed, epoch * self._size + start, epoch * self._size + stop)

    def counts(self, draws: int) -> list[int]:
        """How many each part has given after this many draws from epoch 0, `start` included."""
        return self._mix.counts(self.seed, checked_int("draws", draws, 0))

    def dataset(self, epoch: int = 0) -> Dataset:
        """That epoch's draws as a view, for a trainer that takes no sampler."""
        draw = functools.partial(
            self._mix.take, self.seed, checked_int("epoch", epoch, 0) * self._size
        )
        identity = self._identity, self.seed, int(epoch)
        return dataset_of(Drawn(reader_of(concat(self._parts)), self._size, draw, identity))  # type: ignore[arg-type]


def _lanes_of(part: Sized, in_use_nbytes: int) -> Lanes:
    blocks = reader_of(part).blocks() if isinstance(part, Dataset) else even_blocks(len(part), 0)
    return Lanes(blocks, in_use_nbytes)


class WeightedSampler(DrawSampler):
    """`size` indices an epoch, drawn with replacement, each record as often as its weight says."""

    def __init__(self, weights: ArrayLike, size: int | None = None, *, seed: int = 0) -> None:
        checked = _checked_weights(weights, "record")
        self._ends = np.cumsum(checked / checked.max())  # Their sum could overflow.
        identity = {
            "order": "weighted",
            "records": len(checked),
            "weights": zlib.crc32(self._ends.data),
        }
        super().__init__(seed, size, identity)

    def _draws(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        words = random_words(shuffle_key(seed, WEIGHTED, epoch), start, stop)
        # Below 1 by enough that no product rounds up to the total, past the last weight above 0.
        fractions = (words >> np.uint64(12)) * 2.0**-52
        return self._ends.searchsorted(fractions * self._ends[-1], "right").astype(
            np.int64, copy=False
        )


def _checked_weights(weights: ArrayLike, noun: str) -> NDArray[np.float64]:
    checked = np.asarray(weights, np.float64)
    if checked.ndim != 1:
        raise ValueError(f"weights must hold one number per {noun}, not have shape {checked.shape}")
    for k in np.flatnonzero(~(np.isfinite(checked) & (checked >= 0)))[:1]:
        raise ValueError(
            f"{noun} {k} has the weight {checked[k]}; a weight is finite and at least 0"
        )
    if not checked.any():
        raise ValueError("at least one weight must be above 0")
    return checked


class _Pool(NamedTuple):
    """Neighbours in length, which every epoch deals anew into batches of `rows`."""

    start: int
    size: int
    rows: int
    settled: int  # in a pool of two batches, the records at each end that stay in theirs


class BucketSampler(Sampler[list[int]]):
    """Batches of records of like length, with other members and in another order each epoch.

    `batch_size` bounds a batch's rows, and `max_tokens` its rows times its longest record. Give
    either or both. `len` is the same in every epoch.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        seed: int = 0,
    ) -> None:
        if batch_size is None and max_tokens is None:
            raise ValueError("BucketSampler needs batch_size, max_tokens or both")
        if batch_size is not None:
            batch_size = checked_int("batch_size", batch_size, 1)
        if max_tokens is not None:
            max_tokens = checked_int("max_tokens", max_tokens, 1)
        sizes = _checked_lengths(lengths, max_tokens)
        identity = {"order": "buckets", "records": len(sizes), "lengths": zlib.crc32(sizes.data)}
        super().__init__(seed, identity, {"batch_size": batch_size, "max_tokens": max_tokens})

        # accelerate takes this for the size of every batch but the last, and drops any other.
        self.batch_size = batch_size if max_tokens is None else None
        self._by_length = np.argsort(sizes, kind="stable").astype(np.int64, copy=False)
        self._pools = _pools(sizes[self._by_length], batch_size, max_tokens)
        self._firsts = [0]  # each pool's first batch, then the count of all
        for pool in self._pools:
            self._firsts.append(self._firsts[-1] - (-pool.size // pool.rows))
        short = any(pool.size % pool.rows for pool in self._pools)
        self._full_batches = self._firsts[-1] - short

    @property
    def sampler(self) -> BucketSampler:
        """This object: Lightning and accelerate call `batch_sampler.sampler.set_epoch`."""
        return self

    def __len__(self) -> int:
        return self._firsts[-1]

    def _items(self, seed: int, epoch: int, start: int) -> Iterator[list[int]]:
        key = shuffle_key(seed, epoch)
        for position in range(start, len(self)):
            yield self._batch(key, position).tolist()

    def _batch(self, key: int, position: int) -> Indices:
        """The batch at `position` of the order that `key` gives. The one short batch is last."""
        if position < self._full_batches:
            position = int(permute(self._full_batches, key, position, position + 1)[0])
        number = bisect_right(self._firsts, position) - 1
        start, size, rows, settled = self._pools[number]
        pool, place = self._by_length[start : start + size], position - self._firsts[number]
        size, rows = size - 2 * settled, rows - settled
        first, stop = place * rows, min((place + 1) * rows, size)
        dealt = pool[settled:][permute(size, shuffle_key(key + number), first, stop)]
        if not settled:
            return dealt
        return np.concatenate([dealt, pool[-settled:] if place else pool[:settled]])


def _checked_lengths(lengths: ArrayLike, max_tokens: int | None) -> Indices:
    # NumPy would read a whole dataset into memory before anything could be said against it.
    if isinstance(lengths, Dataset) and len(lengths) and not isinstance(lengths[0], Integral):
        raise TypeError("BucketSampler takes lengths, not a dataset: pass ds.lengths(field)")
    given = np.asarray(lengths)
    if given.ndim != 1:
        raise ValueError(f"lengths must hold one number per record, not have shape {given.shape}")
    if not given.size:
        return np.empty(0, "<i8")
    if given.dtype.kind not in "iu":
        raise TypeError(f"lengths must be integers, not {given.dtype}")
    sizes = np.ascontiguousarray(given, "<i8")
    shortest, longest = int(sizes.argmin()), int(sizes.argmax())
    if sizes[shortest] < 0:
        raise ValueError(f"record {shortest} has an impossible length, {given[shortest]}")
    if max_tokens is not None and int(sizes[longest]) > max_tokens:
        raise ValueError(
            f"record {longest} has length {sizes[longest]}, past max_tokens={max_tokens}; raise "
            "the budget, or clip the lengths and give the collate rule the same max_length"
        )
    return sizes


def _pools(ascending: Indices, batch_size: int | None, max_tokens: int | None) -> list[_Pool]:
    """Cut sorted lengths into pools of whole batches, from the longest down.

    A pool's rows follow from its longest record, so any deal of it fits the budget and makes as
    many batches. Only the last pool has a short batch.
    """
    pools = []
    stop = len(ascending)
    while stop:
        longest = int(ascending[stop - 1])
        limits = (batch_size, max_tokens and max_tokens // max(longest, 1))
        rows = min(limit for limit in limits if limit is not None)
        alike = stop - int(ascending.searchsorted(longest - longest // _SPREAD))
        # Two batches at least, or records of distinct lengths would keep their company for ever.
        size = rows * max(alike // rows, 2 if rows > 1 else 1)
        if stop - size < rows:
            size = stop
        stop -= size
        traded = rows
        if size == 2 * rows:
            # Where records are sparse, a full deal would pad the shorter batch far out.
            middle = int(ascending[stop + rows])
            near = int(ascending.searchsorted(middle + middle // _SPREAD, "right")) - stop - rows
            traded = min(rows, max(near, rows // 4, _LEAST_TRADED))
        pools.append(_Pool(stop, size, rows, rows - traded))
    return pools
