"""Orders that keep neighbours, or records of like length, together.

Any stretch of an epoch is computed from the seed and the epoch alone, so a resume replays nothing
and a rank computes only its own batches. The orders are fixed for good: states depend on them.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sized
from numbers import Integral
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastio._base.checks import whole
from fastio._base.pickling import renaming
from fastio._core import permute
from fastio._loading.epochs import Cursor, Pass, saved_integer, shuffle_key
from fastio._reading.numbering import Indices
from fastio.dataset import Dataset

__all__ = ["BucketSampler", "ChunkSampler"]

Item = TypeVar("Item")

_BLOCK = 4096  # indices computed at once
_SPREAD = 32  # a pool's lengths lie within one part in this many of its longest
_LEAST_TRADED = 8  # by each of two batches, so that a deal hardly ever comes twice


class _Sampler(ABC, Generic[Item]):
    """Epochs and states, as the loader has them."""

    def __init__(self, seed: int, identity: dict[str, Any], settings: dict[str, Any]) -> None:
        self._cursor = Cursor(seed)
        self._identity = identity
        self._settings = settings
        # How often set_epoch was called, and with what. A Loader counts its own epochs, so that
        # several can share a sampler, and watches this to follow the calls.
        self._asked = (0, 0)

    __setstate__ = renaming(_layout="_settings")

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _items(self, seed: int, epoch: int, start: int) -> Iterator[Item]: ...

    def __iter__(self) -> Iterator[Item]:
        return _SamplerIterator(self)

    @property
    def seed(self) -> int:
        return self._cursor.seed

    @property
    def epoch(self) -> int:
        """The epoch of the running pass, else of the next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. The epoch of a loaded state keeps its position."""
        self._cursor.set_epoch(epoch)
        self._asked = (self._asked[0] + 1, int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values that say what has been yielded."""
        return self._cursor.state(self._identity, self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, with its seed."""
        self._cursor.load(state, self._identity, self._settings, len(self))


class _SamplerIterator(Generic[Item]):
    """A pass that begins at its first item, since DataLoader makes iterators that it never uses.

    It has a state of its own for torchdata, which restores a finished iterator and prefetches
    from it before making the next. With only the sampler's state, that would use up an epoch.
    """

    def __init__(self, sampler: _Sampler[Item]) -> None:
        self._pass: Pass | None = None
        self._sampler = sampler
        self._size = len(sampler)
        self._position = 0
        self._items: Iterator[Item] = iter(())

    def __iter__(self) -> _SamplerIterator[Item]:
        return self

    def __next__(self) -> Item:
        current = self._pass or self._begin()
        try:
            item = next(self._items)
        except StopIteration:
            current.position, current.running = None, False
            raise
        self._position = position = self._position + 1
        current.position = position if position < self._size else None
        return item

    def _begin(self) -> Pass:
        self._pass = current = self._sampler._cursor.begin()
        self._position = current.position or 0
        self._items = self._sampler._items(current.seed, current.epoch, self._position)
        return current

    def __del__(self) -> None:
        if self._pass is not None:
            self._pass.running = False

    def state_dict(self) -> dict[str, int]:
        if self._pass is None:
            epoch, position = self._sampler._cursor.upcoming()
        else:
            epoch, position = self._pass.epoch, self._position
        return {"epoch": epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        position = saved_integer(state, "position")
        self._sampler._cursor.seek(saved_integer(state, "epoch"), position)
        self._pass = None
        if position >= self._size:
            self._begin().position = None


class ChunkSampler(_Sampler[int]):
    """Indices in runs of `chunk_size` neighbours: the runs shuffled, the short one last.

    `data` is anything with a length. With `chunk_size` equal to the batch size, each batch is one
    run, which suits data that is sorted by size and disks that seek slowly.
    """

    def __init__(self, data: Sized, chunk_size: int, *, seed: int = 0) -> None:
        self._size = len(data)
        self._chunk_size = whole("chunk_size", chunk_size, 1)
        identity = {"order": "chunks", "records": self._size}
        super().__init__(seed, identity, {"chunk_size": self._chunk_size})

    def __len__(self) -> int:
        return self._size

    def _items(self, seed: int, epoch: int, start: int) -> Iterator[int]:
        key = shuffle_key(seed, epoch)
        for first in range(start, self._size, _BLOCK):
            yield from self._stretch(key, first, min(first + _BLOCK, self._size)).tolist()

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


class _Pool(NamedTuple):
    """Neighbours in length, which every epoch deals anew into batches of `rows`."""

    start: int
    size: int
    rows: int
    settled: int  # in a pool of two batches, the records at each end that stay in theirs


class BucketSampler(_Sampler[list[int]]):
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
            batch_size = whole("batch_size", batch_size, 1)
        if max_tokens is not None:
            max_tokens = whole("max_tokens", max_tokens, 1)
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
