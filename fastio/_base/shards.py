"""How a reader's records lie in shards, known without opening any. Saved states depend on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastio._base.blocks import Blocks, Int64s, blocks_of, even_blocks, joined_orders
from fastio._base.sequences import end_to_end


class Shards(NamedTuple):
    """Shard k has the records at places `bounds[k]` to `bounds[k + 1]`. None is empty."""

    bounds: Int64s
    nbytes: Int64s  # stored
    used: Int64s  # the share of those that the view's own records have
    grains: Int64s  # the stored bytes that reading one record fetches or decodes; 0 for its own
    held: Int64s  # what it pins in the cache while it is open. This alone depends on where it lies.
    # Each has its places from 0, and no order. Finding them may take a read, and is not cached.
    blocks_in: Callable[[int], Blocks]
    path_of: Callable[[int], str]
    order: Int64s | None = None  # the record at each place, unless that is its own number
    spills: bool = False  # whether a record may reach into the next block or shard

    def of_view(self, records: range | Int64s) -> Shards:
        """Those of a view whose record i is, or starts in, `records[i]`."""
        order, moved = self._moved_to(records)

        def blocks_in(k: int) -> Blocks:
            blocks = self.blocks_in(k)
            return blocks_of(np.diff(moved(self.bounds[k] + blocks.bounds)), blocks.nbytes)

        bounds = moved(self.bounds)
        shares = np.minimum(np.diff(bounds) / np.diff(self.bounds), 1)
        used = (self.used * shares).astype(np.int64)
        return self._replace(bounds=bounds, used=used, blocks_in=blocks_in, order=order).filled()

    def _moved_to(
        self, records: range | Int64s
    ) -> tuple[Int64s | None, Callable[[Int64s], Int64s]]:
        """The view's order, and what gives its first place at or after each of these places."""
        if isinstance(records, range) and records.step > 0 and self.order is None:
            start, step, count = records.start, records.step, len(records)
            return None, lambda bounds: np.clip(-((start - bounds) // step), 0, count)
        if isinstance(records, range):
            records = np.arange(records.start, records.stop, records.step)
        places = records if self.order is None else self.order.argsort()[records]
        if (places[1:] >= places[:-1]).all():
            return None, places.searchsorted
        order = places.argsort(kind="stable")
        return order, places[order].searchsorted

    def of_rows(self, firsts: Callable[[Int64s], Int64s], spills: bool) -> Shards:
        """Those of rows that are cut from these records, which have no `order`.

        `firsts(bounds)` gives the first row that starts at or after each of those bounds.
        """
        bounds = firsts(self.bounds)

        def blocks_in(k: int) -> Blocks:
            blocks = self.blocks_in(k)
            rows = np.clip(firsts(self.bounds[k] + blocks.bounds), *bounds[k : k + 2])
            rows[[0, -1]] = bounds[k : k + 2]
            return blocks.of_rows(rows)

        # A shard that no row starts in is read by the rows of the one before it.
        kept, used = np.flatnonzero(np.diff(bounds)), np.zeros_like(self.used)
        if len(kept):
            used[kept] = np.add.reduceat(self.used, kept)
        spills = spills or self.spills
        return self._replace(bounds=bounds, used=used, blocks_in=blocks_in, spills=spills).filled()

    def filled(self) -> Shards:
        """Without those that are empty."""
        kept = np.flatnonzero(np.diff(self.bounds))
        return Shards(
            np.append(self.bounds[kept], self.bounds[-1]),
            self.nbytes[kept],
            self.used[kept],
            self.grains[kept],
            self.held[kept],
            lambda k: self.blocks_in(int(kept[k])),
            lambda k: self.path_of(int(kept[k])),
            self.order,
            self.spills,
        )


def one_shard(count: int, name: str) -> Shards:
    """For records that lie in no files, or in none that can be told."""
    bounds, none = np.array([0, count], np.int64), np.zeros(1, np.int64)
    blocks = even_blocks(count, 0)
    return Shards(bounds, none, none, none, none, lambda _: blocks, lambda _: name).filled()


def joined_shards(members: Sequence[Shards]) -> Shards:
    """Those of datasets end to end."""
    if not members:
        return one_shard(0, "")
    sizes = [len(member.nbytes) for member in members]
    blocks_in = end_to_end([member.blocks_in for member in members], sizes)
    path_of = end_to_end([member.path_of for member in members], sizes)
    columns = ((np.diff(m.bounds), m.nbytes, m.used, m.grains, m.held) for m in members)
    counts, nbytes, used, grains, held = map(np.concatenate, zip(*columns, strict=True))
    order = joined_orders([(int(member.bounds[-1]), member.order) for member in members])
    spills = any(member.spills for member in members)
    bounds = np.append(0, counts.cumsum())
    return Shards(bounds, nbytes, used, grains, held, blocks_in, path_of, order, spills)
