"""One catalog for all the members of a concat, so that a batch takes no Python per member."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Catalog
from fastio._reading.numbering import Indices
from fastio._reading.reader import Route


class JointCatalog:
    """`routes` and `starts` have an entry for each member. Those with no route are left out.

    Record i of member m is number `firsts[m] + i * steps[m]`: in the catalog, or for a member that
    is a list of records, in a table of such numbers.
    """

    def __init__(self, routes: Sequence[Route | None], starts: Indices) -> None:
        self.released = False
        self._starts = starts
        self._firsts, self._steps = np.zeros(len(routes), np.int64), np.ones(len(routes), np.int64)
        left_out, tabled = np.ones(len(routes), bool), np.zeros(len(routes), bool)
        self._listed: list[Any] = []
        self._count = tabled_count = 0
        offsets: dict[Any, int | None] = {}  # Many members may be subsets of one dataset.
        tables = []
        for m, route in enumerate(routes):
            if route is not None and route.stored not in offsets:
                offsets[route.stored] = self._add(route)
            if route is None or (offset := offsets[route.stored]) is None:
                continue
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
        self._catalog = None if left_out.all() else Catalog(self._listed)
        self._listed = []
        if self.released:  # by another thread, meanwhile
            self._catalog = None

    def _add(self, route: Route) -> int | None:
        """Where its records start in the catalog."""
        try:
            listed = []
            for files, selection in route.stored:
                files.lend_to(self)
                listed += files.listed(selection)
        except (ValueError, OSError, ImportError):  # It is raised again when one of them is read.
            return None
        offset = self._count
        self._listed += listed
        self._count += sum(count for _, count, _, _ in listed)
        return offset

    def release(self) -> None:
        """A member has been closed, and the catalog must not keep its files open."""
        self.released, self._catalog = True, None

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
