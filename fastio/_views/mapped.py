"""The view behind `ds.map`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fastio._base.randomness import check_seeded, generator_for
from fastio._views.numbering import Indices
from fastio._views.reader import Reader


class Mapped(Reader):
    def __init__(self, parent: Reader, function: Callable[..., Any]) -> None:
        super().__init__(parent.count, parent)
        self.parent, self.function = parent, function

    def read(self, indices: Indices) -> list[Any]:
        return [self.function(record) for record in self.parent.read(indices)]

    def item(self, index: int) -> Any:
        return self.function(self.parent.item(index))

    def iterate(self, indices: Indices) -> Iterator[Any]:
        return (self.function(record) for record in self.parent.iterate(indices))

    def describe(self) -> str:
        return f"mapped from {self.parent.describe()}"


class RandomlyMapped(Mapped):
    def read(self, indices: Indices) -> list[Any]:
        check_seeded()
        pairs = zip(self.parent.read(indices), indices.tolist(), strict=True)
        return [self.function(record, generator_for(index)) for record, index in pairs]

    def item(self, index: int) -> Any:
        return Reader.item(self, index)

    def iterate(self, indices: Indices) -> Iterator[Any]:
        return Reader.iterate(self, indices)
