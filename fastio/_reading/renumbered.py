"""What the views share that give their parent's records under other numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.layouts import Hidden, Name
from fastio._core import Request
from fastio._reading.numbering import Indices
from fastio._reading.reader import Place, Reader, View


class Renumbered(View):
    def _within_parent(self, indices: Indices) -> Indices:
        raise NotImplementedError

    def read(self, indices: Indices) -> list[Any]:
        return self.parent.read(self._within_parent(indices))

    def iterate(self, indices: Indices) -> Iterator[Any]:
        return self.parent.iterate(self._within_parent(indices))

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        self.parent.fill(request, self._within_parent(indices), rows)

    def fetch_ahead(self, indices: Indices) -> None:
        self.parent.fetch_ahead(np.sort(self._within_parent(indices)))

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = object.__new__(type(self))
        vars(selected).update(vars(self))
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

    def locate(self, index: int) -> list[Place]:
        return self.parent.locate(int(self._within_parent(np.array([index]))[0]))
