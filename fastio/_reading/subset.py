"""The view behind `ds.subset`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastio._base.layouts import Hidden, Name
from fastio._core import Request, crc32c
from fastio._reading.numbering import Indices
from fastio._reading.reader import Marks, Reader, Route, View, digest


class Subset(View):
    """A subset of a subset is one subset of their parent."""

    # The size and a sample of each subset that it was chosen through, the innermost first.
    steps: tuple[tuple[int, range | Indices], ...] = ()
    _checksum: int | None = None

    def __init__(self, parent: Reader, chosen: range | Indices) -> None:
        super().__init__(parent)
        self.chosen = chosen
        self.count = len(chosen)
        self.native = parent.native
        if isinstance(parent, Subset):
            self.steps = (*parent._steps(), _sampled(chosen))
            self.parent, self.chosen = parent.parent, _composed(parent.chosen, chosen)

    def _steps(self) -> tuple[tuple[int, range | Indices], ...]:
        return self.steps or (_sampled(self.chosen),)

    def _within_parent(self, indices: Indices) -> Indices:
        return _take(self.chosen, indices)

    def route(self) -> Route | None:
        route = self.parent.route()
        return route._replace(chosen=self.chosen) if route and route.chosen is None else None

    def read(self, indices: Indices) -> list[Any]:
        return self.parent.read(self._within_parent(indices))

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        self.parent.fill(request, self._within_parent(indices), rows)

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = copy.copy(self)
        selected.parent = self.parent.select(names)
        selected.native = selected.parent.native
        return selected

    def fields(self, quickly: bool = False) -> list[Name]:
        return self.parent.fields(quickly) if self.native else super().fields()

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.native:
            self.parent.check_fields(names)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return self.parent.hidden(name, self._within_parent(indices))

    def lengths(self, name: Name) -> Indices:
        # A whole index column costs less than looking at one record in a hundred.
        if self.native and self.count * 100 > self.parent.count:
            with contextlib.suppress(ValueError):  # The trouble may lie outside the subset.
                return self.parent.lengths(name)[self._within_parent(np.arange(self.count))]
        return super().lengths(name)

    def fingerprint(self) -> str:
        fingerprint = self.parent.fingerprint()
        for count, sample in self._steps():
            fingerprint = digest(fingerprint, count, list(map(int, sample)))
        return fingerprint

    def marks(self) -> Marks:
        if self._checksum is None:
            self._checksum = _checksum(self.chosen)
        shards, choices = self.parent.marks()
        return Marks(shards, [*choices, self._checksum])

    def describe(self) -> str:
        return "a subset of " * (len(self.steps) or 1) + self.parent.describe()


def _sampled(chosen: range | Indices) -> tuple[int, range | Indices]:
    """A sample of the choice tells two splits apart, at no cost however large they are."""
    sample = chosen[:: len(chosen) // 1024 + 1]
    return len(chosen), sample if isinstance(sample, range) else sample.copy()


def _checksum(chosen: range | Indices) -> int:
    """The same for a range as for its numbers in an array, with no need to list them."""
    ends = [len(chosen), *map(int, chosen[:2])]
    if isinstance(chosen, range) or len(chosen) < 3 or (np.diff(chosen) == ends[2] - ends[1]).all():
        return crc32c(np.array(ends, np.int64))
    return crc32c(np.ascontiguousarray(chosen))


def _take(chosen: range | Indices, indices: Indices) -> Indices:
    if isinstance(chosen, range):
        return indices * chosen.step + chosen.start
    return chosen.take(indices)


def _composed(first: range | Indices, then: range | Indices) -> range | Indices:
    if not isinstance(then, range):
        return _take(first, then)
    # `then` may step down past 0, which a slice would count from the end.
    chosen = first[then.start : None if then.stop < 0 else then.stop : then.step]
    return chosen if isinstance(chosen, range) else chosen.copy()
