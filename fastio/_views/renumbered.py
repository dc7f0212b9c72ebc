"""Views that give their parent's records under other numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, even_blocks
from fastio._base.layouts import Name
from fastio._base.shards import Shards, one_shard
from fastio._core import Request
from fastio._views.numbering import Indices
from fastio._views.reader import Origin, Reader, digest


class Renumbered(Reader):
    def __init__(self, count: int, parent: Reader) -> None:
        super().__init__(count, parent)
        self.parent, self.native = parent, parent.native

    def in_parent(self, indices: Indices) -> Indices:
        raise NotImplementedError

    def origins(self, indices: Indices) -> list[Origin]:
        return [Origin(self.parent, self.in_parent(indices))]

    def read(self, indices: Indices) -> list[Any]:
        return self.parent.read(self.in_parent(indices))

    def iterate(self, indices: Indices) -> Iterator[Any]:
        return self.parent.iterate(self.in_parent(indices))

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        return self.parent.read_some(self.in_parent(indices), nbytes)

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        self.parent.fill(request, self.in_parent(indices), rows)

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = object.__new__(type(self))
        vars(selected).update(vars(self))
        Renumbered.__init__(selected, self.count, self.parent.select(names))
        return selected

    def fields(self, quickly: bool = False) -> list[Name]:
        are_all_alike = self.native or self.field_types() is not None
        return self.parent.fields(quickly) if are_all_alike else super().fields()

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.native:
            self.parent.check_fields(names)

    def lists_lengths(self, name: Name) -> bool:
        return self.parent.lists_lengths(name)

    def lengths(self, name: Name) -> Indices:
        if self.lists_lengths(name):
            return self.parent.stretches(name).at(self.in_parent(np.arange(self.count)))
        # A whole index column costs less than looking at one record in a hundred.
        if self.native and self.count * 100 > self.parent.count:
            with contextlib.suppress(ValueError):  # The trouble may lie outside the subset.
                return self.parent.lengths(name)[self.in_parent(np.arange(self.count))]
        return super().lengths(name)


class Drawn(Renumbered):
    """`MixSampler.dataset`: `draw` gives the parent's numbers, and `identity` names that rule."""

    def __init__(
        self, parent: Reader, count: int, draw: Callable[[Indices], Indices], identity: Any
    ) -> None:
        super().__init__(count, parent)
        self._draw, self._identity = draw, identity

    def in_parent(self, indices: Indices) -> Indices:
        return self._draw(indices)

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.count, self._identity)

    def blocks(self) -> Blocks:
        """Draws are in a random order already, and may be too many to list."""
        return even_blocks(self.count, 0)

    def shards(self) -> Shards:
        return one_shard(self.count, self.describe())

    def describe(self) -> str:
        return f"draws from {self.parent.describe()}"
