"""A field's length in every record, a stretch of records at a time, so that it takes no memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastio._base.sequences import end_to_end
from fastio._core import by_member, crc32c
from fastio._storage.cache import arrays
from fastio._views.numbering import Indices

MOST_PRIVATE_RECORDS = 2**22  # For more, a process keeps no number for each in its own memory.
TOTAL, LONGEST = 0, 1  # in a summary

Starts = tuple[Indices, int]  # as a `fio_stretch` has them, with its shift


class Lengths(NamedTuple):
    """Stretch k has the records from `bounds[k]` to `bounds[k + 1]`. None is empty."""

    bounds: Indices
    summaries: Indices  # of each stretch: the total, the longest, and a checksum
    # Where each record of a stretch starts in it, and then the total. It may take a read.
    starts: Callable[[int], Indices]
    kept_starts: Callable[[int], Starts]  # the same, to keep: shared, where that is worth it

    @property
    def n_records(self) -> int:
        return int(self.bounds[-1])

    @property
    def total(self) -> int:
        return int(self.summaries[:, TOTAL].sum())

    @property
    def longest(self) -> int:
        return int(self.summaries[:, LONGEST].max(initial=0))

    def key(self) -> tuple[int, ...]:
        """What tells these lengths from others, for the cache."""
        arrays = map(np.ascontiguousarray, (self.bounds, self.summaries))
        return self.n_records, self.total, *map(crc32c, arrays)

    def of(self, k: int) -> Indices:
        return np.diff(self.starts(k))

    def each(self) -> Iterator[Indices]:
        return map(self.of, range(len(self.summaries)))

    def whole(self) -> Indices:
        lengths = np.empty(self.n_records, np.int64)
        for start, own in zip(self.bounds.tolist(), self.each(), strict=False):
            lengths[start : start + len(own)] = own
        return lengths

    def before(self, records: Indices) -> Indices:
        """The total before each of these records. That of a stretch's first takes no read."""
        stretches = self.bounds.searchsorted(records, "right") - 1
        totals = np.append(0, self.summaries[:, TOTAL].cumsum())[stretches]
        inner = np.flatnonzero(records != self.bounds[stretches])
        for k, within, places in by_member(self.bounds, records[inner]):
            totals[inner[places]] += self.starts(k)[within]
        return totals

    def at(self, records: Indices) -> Indices:
        lengths = np.empty(len(records), np.int64)
        for k, within, places in by_member(self.bounds, records):
            starts = self.starts(k)
            lengths[places] = starts[within + 1] - starts[within]
        return lengths

    def longest_record(self) -> int:
        k = int(self.summaries[:, LONGEST].argmax())
        return int(self.bounds[k] + self.of(k).argmax())

    def first_difference(self, other: Lengths) -> int | None:
        """The first record whose length is another there."""
        if not np.array_equal(self.bounds, other.bounds):
            return next(map(int, np.flatnonzero(self.whole() != other.whole())), None)
        for k in np.flatnonzero((self.summaries != other.summaries).any(1)).tolist():
            return int(self.bounds[k] + (self.of(k) != other.of(k)).argmax())
        return None

    def between(self, start: int, stop: int) -> Lengths:
        """Those of some neighbouring records. Only the stretches that are cut are read."""
        first = int(self.bounds.searchsorted(start))
        last = int(self.bounds.searchsorted(stop, "right")) - 1
        if first > last:
            return held(self.of(last)[start - self.bounds[last] : stop - self.bounds[last]])
        inner = Lengths(
            self.bounds[first : last + 1] - self.bounds[first],
            self.summaries[first:last],
            lambda k: self.starts(first + k),
            lambda k: self.kept_starts(first + k),
        )
        head, tail = self.bounds[first] - start, stop - self.bounds[last]
        heads = [held(self.of(first - 1)[-head:])] if head else []
        tails = [held(self.of(last)[:tail])] if tail else []
        return joined_lengths([*heads, inner, *tails])


def starts_from(lengths: Indices) -> Indices:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def summary_of(starts: Indices) -> tuple[int, int, int]:
    return int(starts[-1]), int(np.diff(starts).max(initial=0)), crc32c(starts)


def shared_starts(count: int, summary: Sequence[int], make: Callable[[], Indices]) -> Indices:
    return arrays.shared("lengths", (count, *summary), lambda: [make()])


def found_starts(count: int, summary: Sequence[int]) -> Indices | None:
    return arrays.found("lengths", (count, *summary))


def held(lengths: Indices) -> Lengths:
    """One stretch, which is never read again."""
    starts, count = starts_from(lengths), len(lengths)
    summary = summary_of(starts)
    if count > MOST_PRIVATE_RECORDS:
        starts = shared_starts(count, summary, starts.view)
    bounds = np.unique(np.array([0, count], np.int64))
    summaries = np.array([summary], np.int64)[: len(bounds) - 1]
    return Lengths(bounds, summaries, lambda _: starts, lambda _: (starts, 0))


def joined_lengths(members: Sequence[Lengths]) -> Lengths:
    """Those of datasets end to end."""
    members = members or [held(np.zeros(0, np.int64))]
    sizes = [len(member.summaries) for member in members]
    starts = end_to_end([member.starts for member in members], sizes)
    kept_starts = end_to_end([member.kept_starts for member in members], sizes)
    bounds = starts_from(np.concatenate([np.diff(member.bounds) for member in members]))
    return Lengths(bounds, np.concatenate([m.summaries for m in members]), starts, kept_starts)
