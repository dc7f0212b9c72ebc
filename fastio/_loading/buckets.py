"""The order of a `BucketSampler`. Saved states depend on it, so it never changes.

Records are sorted by length and cut into *pools* of neighbours. Each epoch deals a pool's records
anew into its batches, and shuffles the batches of all pools.
"""

from __future__ import annotations

import itertools
import zlib
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from fastio._base.keys import shuffle_key
from fastio._core import permute
from fastio._loading.orders import Order, epoch_key
from fastio._views.numbering import Indices

_SPREAD = 32  # a pool's lengths lie within one part in this many of its longest
_LEAST_TRADED = 8  # by each of two batches, so that the same batch hardly ever comes twice


class _Pool(NamedTuple):
    start: int
    size: int
    rows: int  # of each batch
    settled: int  # in a pool of two batches, the records at each end that stay in theirs


class Buckets(Order):
    counts_batches, run = True, 1

    def __init__(self, lengths: Indices, batch_size: int | None, max_tokens: int | None) -> None:
        self._by_length = np.argsort(lengths, kind="stable").astype(np.int64, copy=False)
        self._pools = _pools(lengths[self._by_length], batch_size, max_tokens)
        counts = (-(-pool.size // pool.rows) for pool in self._pools)
        self._firsts = [0, *itertools.accumulate(counts)]  # each pool's first batch, then the end
        self._n_full = sum(pool.size // pool.rows for pool in self._pools)
        crc = zlib.crc32(lengths.data)
        identity = {"order": "buckets", "records": len(lengths), "lengths": crc}
        super().__init__(self._firsts[-1], identity, batch_size=batch_size, max_tokens=max_tokens)
        self.has_short_batch = max_tokens is None and self._n_full < self.size

    def records(self, seed: int, epoch: int, start: int, stop: int) -> Indices:
        """The one short batch is last."""
        key = epoch_key(seed, epoch)
        batch = int(permute(self._n_full, key, start, stop)[0]) if start < self._n_full else start
        number = bisect_right(self._firsts, batch) - 1
        first, size, rows, settled = self._pools[number]
        pool, place = self._by_length[first : first + size], batch - self._firsts[number]
        size, rows = size - 2 * settled, rows - settled
        dealt = permute(
            size, shuffle_key(key + number), place * rows, min((place + 1) * rows, size)
        )
        if not settled:
            return pool[dealt]
        return np.concatenate([pool[settled:][dealt], pool[-settled:] if place else pool[:settled]])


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
