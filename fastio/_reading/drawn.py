"""The view behind `MixSampler.dataset`: records by a rule, with no list of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastio._base.blocks import Blocks
from fastio._reading.numbering import Indices
from fastio._reading.reader import Reader, digest
from fastio._reading.renumbered import Renumbered


class Drawn(Renumbered):
    """`draw` gives the parent's numbers for its own. `identity` tells one rule from another."""

    def __init__(
        self, parent: Reader, count: int, draw: Callable[[Indices], Indices], identity: Any
    ) -> None:
        super().__init__(parent)
        self.count, self.native = count, parent.native
        self._draw, self._identity = draw, identity

    def _within_parent(self, indices: Indices) -> Indices:
        return self._draw(indices)

    def fingerprint(self) -> str:
        return digest(self.parent.fingerprint(), self.count, self._identity)

    def blocks(self) -> Blocks:
        """Draws are in a random order already, and may be too many to list."""
        return Reader.blocks(self)

    def describe(self) -> str:
        return f"draws from {self.parent.describe()}"
