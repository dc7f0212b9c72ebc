"""The lengths of a stored field: from an index, from the cache, or else from the shards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fastio._base.failures import replaced
from fastio._base.layouts import Name
from fastio._formats.base import Shard
from fastio._storage.cache import arrays
from fastio._views.lengths import (
    Lengths,
    Starts,
    found_starts,
    shared_starts,
    starts_from,
    summary_of,
)
from fastio._views.numbering import Indices
from fastio._views.shard_set import ShardSet

STRETCH_RECORDS = 2**20  # Stored indexes depend on it.
_LEAST_SHARED_RECORDS = 2**12


def stretches_of(count: int) -> list[range]:
    return [range(at, min(at + STRETCH_RECORDS, count)) for at in range(0, count, STRETCH_RECORDS)]


def stretch_counts(counts: Indices) -> Indices:
    """How many stretches each shard has."""
    return -(-counts // STRETCH_RECORDS)


class StoredLengths:
    """`measure` gives the lengths of these records of the whole set, by looking at them."""

    def __init__(self, files: ShardSet, name: Name, measure: Callable[[Indices], Indices]) -> None:
        self._files, self._name, self._measure = files, name, measure
        counts = stretch_counts(files.descriptions.counts)
        self._shards = np.repeat(np.arange(len(counts)), counts)  # each stretch's
        self._firsts = np.arange(counts.sum()) - (counts.cumsum() - counts)[self._shards]
        self._firsts *= STRETCH_RECORDS  # in its shard
        self._bounds = np.append(files.starts[self._shards] + self._firsts, sum(files.counts))
        self._index = files.index if files.index and name in files.index.summaries else None
        if self._index is not None:
            self._summaries = self._index.summaries[name]
        elif (key := files.key()) is None:
            self._summaries = arrays.joined(self._summarize()).reshape(-1, 3)
        else:
            self._summaries = arrays.shared("lengths", (name, key), self._summarize).reshape(-1, 3)

    def lengths(self) -> Lengths:
        return Lengths(self._bounds, self._summaries, self._starts, self._kept_starts)

    def _read(self, shard: Shard, first: int, stretches: Iterable[range]) -> Iterator[Indices]:
        """`first` is the shard's first record in the set."""
        for records, lengths in shard.lengths_in(self._name, stretches):
            unknown = np.flatnonzero(lengths < 0)
            lengths[unknown] = self._measure(unknown + first + records.start)
            yield starts_from(lengths)

    def _summarize(self) -> Iterator[Indices]:
        files = self._files

        def of_shard(k: int, shard: Shard) -> Indices:
            summaries: list[tuple[int, int, int]] = []
            stretches = stretches_of(files.counts[k])
            for starts in self._read(shard, files.starts[k], stretches) if stretches else ():
                summaries.append(summary_of(starts))
                if len(starts) > _LEAST_SHARED_RECORDS and not shard.has_starts:
                    shared_starts(len(starts) - 1, summaries[-1], starts.view)
            return np.array(summaries, np.int64)

        return files.visit(of_shard, in_threads=True)

    def _place(self, k: int) -> tuple[int, range]:
        """A stretch's shard, and its records there."""
        first, count = int(self._firsts[k]), int(self._bounds[k + 1] - self._bounds[k])
        return int(self._shards[k]), range(first, first + count)

    def _starts(self, k: int) -> Indices:
        files, (number, records), summary = self._files, self._place(k), self._summaries[k].tolist()
        if self._index is not None:
            return self._index.starts(self._name, k, len(records))
        starts = found_starts(len(records), summary)
        if starts is None:
            (starts,) = self._read(files.shard(number), files.starts[number], [records])
            if list(summary_of(starts)) != summary:
                raise replaced(files.paths[number])
        return starts

    def _kept_starts(self, k: int) -> Starts:
        number, records = self._place(k)
        if self._files.descriptions.traits_of(number).has_starts:
            own = self._files.shard(number).starts_in(records)
            if own is not None:
                return own
        if len(records) < _LEAST_SHARED_RECORDS:
            return self._starts(k), 0
        return shared_starts(len(records), self._summaries[k].tolist(), lambda: self._starts(k)), 0
