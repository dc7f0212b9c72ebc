"""The view behind `ds.subset`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.layouts import Field, Name
from fastio._base.shards import Shards
from fastio._core import as_index, crc32c
from fastio._views.lengths import MOST_PRIVATE_RECORDS, Lengths
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, Route, Signature, digest
from fastio._views.renumbered import Renumbered


class Subset(Renumbered):
    """A subset of a subset is one subset of their parent."""

    # The size and a sample of each subset that it was chosen through, the innermost first.
    steps: tuple[tuple[int, range | Indices], ...] = ()
    _checksum: int | None = None
    _made_by: Callable[[], Indices] | None = None  # what gives `chosen` again, to pickle small

    def __init__(
        self, parent: Reader, chosen: range | Indices, made_by: Callable[[], Indices] | None = None
    ) -> None:
        self._made_by = None if isinstance(parent, Subset) else made_by
        if isinstance(parent, Subset):
            self.steps = (*parent._steps(), _sampled(chosen))
            chosen = _composed(parent.chosen, chosen)
            parent = parent.parent
        super().__init__(len(chosen), parent)
        self.chosen: range | Indices = chosen

    def __getstate__(self) -> dict[str, Any]:
        chosen: Any = self.chosen
        if self._made_by is not None:
            chosen = None
        elif (
            not isinstance(chosen, range)
            and len(chosen) > 64
            and 0 < chosen[-1] < 32 * len(chosen)
            and (chosen[1:] > chosen[:-1]).all()
        ):
            mask = np.zeros(chosen[-1] + 1, bool)  # as a filter leaves them: a bit for each will do
            mask[chosen] = True
            chosen = np.packbits(mask).tobytes()
        return {**vars(self), "chosen": chosen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._made_by is not None:
            self.chosen = self._made_by()
        elif isinstance(state["chosen"], bytes):
            self.chosen = np.flatnonzero(np.unpackbits(np.frombuffer(state["chosen"], np.uint8)))

    def _steps(self) -> tuple[tuple[int, range | Indices], ...]:
        return self.steps or (_sampled(self.chosen),)

    def in_parent(self, indices: Indices) -> Indices:
        return _take(self.chosen, indices)

    def item(self, index: int) -> Any:
        at, chosen = as_index(index, self.count), self.chosen
        return self.parent.item(chosen[at] if isinstance(chosen, range) else chosen.item(at))

    def route(self) -> Route | None:
        route = self.parent.route()
        return route._replace(chosen=self.chosen) if route and route.chosen is None else None

    def fingerprint(self) -> str:
        fingerprint = self.parent.fingerprint()
        for count, sample in self._steps():
            fingerprint = digest(fingerprint, count, list(map(int, sample)))
        return fingerprint

    def signature(self) -> Signature:
        if self._checksum is None:
            self._checksum = _checksum(self.chosen)
        shards, choices = self.parent.signature()
        return Signature(shards, [*choices, self._checksum])

    def stretches(self, name: Name) -> Lengths:
        chosen = self.chosen
        is_much = self.native and self.count > max(MOST_PRIVATE_RECORDS, self.parent.count // 100)
        is_run = isinstance(chosen, range) and chosen.step == 1 and self.count
        if is_run and (is_much or self.lists_lengths(name)):
            with contextlib.suppress(ValueError):  # The trouble may lie outside the subset.
                return self.parent.stretches(name).between(chosen[0], chosen[-1] + 1)
        return super().stretches(name)

    def field_types(self) -> dict[Name, Field] | None:
        return self.parent.field_types()

    def blocks(self) -> Blocks:
        return self.parent.blocks().of_view(self.chosen)

    def shards(self) -> Shards:
        return self.parent.shards().of_view(self.chosen)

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
        return (indices if chosen.step == 1 else indices * chosen.step) + chosen.start
    return chosen.take(indices)


def _composed(first: range | Indices, then: range | Indices) -> range | Indices:
    if not isinstance(then, range):
        return _take(first, then)
    # `then` may step down past 0, which a slice would count from the end.
    chosen = first[then.start : None if then.stop < 0 else then.stop : then.step]
    return chosen if isinstance(chosen, range) else chosen.copy()
