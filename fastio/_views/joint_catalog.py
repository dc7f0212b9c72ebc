"""One catalog for all the members of a concat, so that a batch takes no Python per member."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Selection
from fastio._core import Catalog, SelectedSegment
from fastio._views.numbering import Indices, gather, starts_of
from fastio._views.reader import Route
from fastio._views.shard_set import ShardSet


class JointCatalog:
    """`routes` and `starts` have an entry for each member. Those with no route are left out.

    Record i of member m is number `firsts[m] + i * steps[m]`: in the catalog, or for a member that
    is a list of records, in a table of such numbers.
    """

    def __init__(self, routes: Sequence[Route | None], starts: Indices) -> None:
        self._starts = starts
        self._firsts, self._steps = np.zeros(len(routes), np.int64), np.ones(len(routes), np.int64)
        left_out, tabled = np.ones(len(routes), bool), np.zeros(len(routes), bool)
        # Many members may be subsets of one dataset.
        stored = dict.fromkeys(route.stored for route in routes if route is not None)
        counts = [sum(sum(files.counts) for files, _ in sets) for sets in stored]
        offsets = dict(zip(stored, starts_of(counts).tolist(), strict=True))
        tabled_count = 0
        tables = []
        for m, route in enumerate(routes):
            if route is None:
                continue
            offset = offsets[route.stored]
            left_out[m] = False
            if route.chosen is None:
                self._firsts[m] = offset
            elif isinstance(route.chosen, range):
                self._firsts[m], self._steps[m] = offset + route.chosen.start, route.chosen.step
            else:
                self._firsts[m], tabled[m] = tabled_count, True
                tabled_count += len(route.chosen)
                tables.append(route.chosen + offset)
        self._left_out = left_out if left_out.any() else None
        self._tabled, self._table = tabled, np.concatenate(tables) if tables else None
        self._is_plain = not (
            left_out | tabled | (self._steps != 1) | (self._firsts != starts)
        ).any()
        sets = [one for sets in stored for one in sets]
        self._handles = [files.handles(selection) for files, selection in sets]
        self._catalog = None
        if sets:
            self._catalog = Catalog(
                itertools.chain(*self._handles),
                itertools.chain(*(files.counts for files, _ in sets)),
                functools.partial(_segments, sets, starts_of(list(map(len, self._handles)))),
            )

    def split(self, indices: Indices) -> tuple[Catalog | None, Indices, NDArray[np.bool_] | None]:
        """The catalog, the records' numbers in it, and a mask of those that it lacks, if any."""
        catalog = self._catalog
        if catalog is None or self._is_plain:
            return catalog, indices, None
        members = self._starts.searchsorted(indices, "right") - 1
        numbers = (indices - self._starts[members]) * self._steps[members] + self._firsts[members]
        if self._table is not None:
            tabled = self._tabled[members]
            numbers[tabled] = self._table[numbers[tabled]]
        return catalog, numbers, None if self._left_out is None else self._left_out[members]


def _segments(
    sets: list[tuple[ShardSet, Selection]], starts: Indices, places: list[int]
) -> list[SelectedSegment]:
    def of_set(k: int, numbers: Indices) -> list[SelectedSegment]:
        files, selection = sets[k]
        return files.segments(selection, numbers.tolist())

    return gather(starts, np.array(places, np.int64), of_set)
