"""The view of any object that has `__len__` and `__getitem__`."""

from __future__ import annotations

from typing import Any

from fastio._base.blocks import Blocks
from fastio._reading.numbering import Indices
from fastio._reading.reader import Marks, Reader, View, digest
from fastio._reading.subclasses import overrides_only_getitem


class Items(View):
    """Any object with `__len__` and `__getitem__`, such as a subclass that overrides them."""

    def __init__(self, items: Any, base: Reader | None) -> None:
        self.items = items
        self.count = len(items)
        # Keys follow the records only if the subclass has not renumbered them.
        self.parent = base if base is not None and base.count == self.count else Reader()
        self.base = base

    def read(self, indices: Indices) -> list[Any]:
        if hasattr(type(self.items), "iloc"):  # pandas, whose [] goes by label or by column
            rows = self.items.iloc[indices]
            return rows.to_dict("records") if rows.ndim == 2 else list(rows.array)
        fetch = getattr(type(self.items), "__getitems__", None)
        if fetch is not None and not overrides_only_getitem(type(self.items)):
            return list(fetch(self.items, indices.tolist()))
        return [self.items[index] for index in indices.tolist()]

    def metadata(self) -> dict[str, Any]:
        return {} if self.base is None else self.base.metadata()

    def fingerprint(self) -> str:
        return digest(self.count, "" if self.base is None else self.base.fingerprint())

    def marks(self) -> Marks:
        return Marks([], []) if self.base is None else self.base.marks()

    def blocks(self) -> Blocks:
        return self.parent.blocks() if self.parent is self.base else Reader.blocks(self)

    def describe(self) -> str:
        return f"a {type(self.items).__name__}"
