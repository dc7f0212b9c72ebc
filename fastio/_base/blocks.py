"""Which records lie together, and are fetched or decoded together. Saved states depend on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Int64s = NDArray[np.int64]

BLOCK_NBYTES = 2**20
_MOST_MERGED_ROWS = 2**16  # since encoded sizes can be far below the decoded ones


class Blocks(NamedTuple):
    """Block k has the records at places `bounds[k]` to `bounds[k + 1]`. None is empty."""

    bounds: Int64s
    nbytes: Int64s
    order: Int64s | None = None  # the record at each place, unless that is its own number

    def holding(self, records: Int64s) -> Int64s:
        if self.order is not None:
            places = np.empty_like(self.order)
            places[self.order] = np.arange(len(places))
            records = places[records]
        return self.bounds.searchsorted(records, "right") - 1

    def of_view(self, records: range | Int64s) -> Blocks:
        """The blocks of a view whose record i is, or starts in, `records[i]`."""
        if isinstance(records, range) and records.step > 0 and self.order is None:
            bounds = np.clip(-((records.start - self.bounds) // records.step), 0, len(records))
            return blocks_of(np.diff(bounds), self.nbytes)
        if isinstance(records, range):
            records = np.arange(records.start, records.stop, records.step)
        held = self.holding(records)
        blocks = blocks_of(np.bincount(held, minlength=len(self.nbytes)), self.nbytes)
        is_sorted = (held[1:] >= held[:-1]).all()
        return blocks if is_sorted else blocks._replace(order=held.argsort(kind="stable"))

    def of_rows(self, firsts: Int64s) -> Blocks:
        """The blocks of rows that are cut from these records. Row `firsts[k]` is the first that
        starts at or after `bounds[k]`. A block of one large record is cut too.
        """
        kept = np.flatnonzero(np.diff(firsts))
        if not len(kept):
            return blocks_of([], [])
        counts = np.diff(firsts)[kept]
        nbytes = np.add.reduceat(self.nbytes, kept)  # with the blocks that no row starts in
        is_alone = np.diff(self.bounds)[kept] == 1
        return _cut(counts, nbytes, np.where(is_alone, self.nbytes[kept] // BLOCK_NBYTES, 1))


def blocks_of(counts: ArrayLike, nbytes: ArrayLike) -> Blocks:
    counts = np.asarray(counts, np.int64)
    bounds = np.concatenate([np.zeros(1, np.int64), counts[counts > 0].cumsum()])
    return Blocks(bounds, np.asarray(nbytes, np.int64)[counts > 0])


def even_blocks(counts: ArrayLike, nbytes: ArrayLike) -> Blocks:
    """Of one shard or several, whose records' own sizes no header gives."""
    counts, nbytes = (np.array(values, np.int64, ndmin=1) for values in (counts, nbytes))
    return _cut(counts, nbytes, nbytes // BLOCK_NBYTES)


def _cut(counts: Int64s, nbytes: Int64s, parts: Int64s) -> Blocks:
    parts = np.maximum(np.minimum(parts, counts), 1)
    within = np.arange(parts.sum()) - np.repeat(parts.cumsum() - parts, parts)
    each, extra = (np.repeat(array, parts) for array in np.divmod(counts, parts))
    return blocks_of(each + (within < extra), np.repeat(nbytes // parts, parts))


def merged_groups(counts: Sequence[int], nbytes: Sequence[int]) -> Int64s:
    """Joins small groups of rows into blocks. Gives each block's first group, then the count."""
    firsts, rows, size = [0], 0, 0
    for k, (count, group_nbytes) in enumerate(zip(counts, nbytes, strict=True)):
        is_full = size + group_nbytes > BLOCK_NBYTES * 3 // 2 or rows + count > _MOST_MERGED_ROWS
        if rows and count and is_full:
            firsts.append(k)
            rows = size = 0
        rows, size = rows + count, size + group_nbytes
    return np.array([*firsts, len(counts)] if rows else [0], np.int64)


def joined(members: Sequence[Blocks]) -> Blocks:
    """Those of datasets end to end."""
    none = np.zeros(0, np.int64)
    blocks = blocks_of(
        np.concatenate([none, *(np.diff(member.bounds) for member in members)]),
        np.concatenate([none, *(member.nbytes for member in members)]),
    )
    return blocks._replace(order=joined_orders([(int(m.bounds[-1]), m.order) for m in members]))


def joined_orders(members: Sequence[tuple[int, Int64s | None]]) -> Int64s | None:
    """Takes each dataset's count and order."""
    if all(order is None for _, order in members):
        return None
    whole, start = np.arange(sum(count for count, _ in members)), 0
    for count, order in members:
        if order is not None:
            whole[start : start + count] = order + start
        start += count
    return whole
