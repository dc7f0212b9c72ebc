"""The view of any object that has `__len__` and `__getitem__`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fastio._base.blocks import Blocks, even_blocks
from fastio._views.numbering import Indices
from fastio._views.reader import Origin, Reader, digest
from fastio._views.subclasses import overrides_only_getitem


class Items(Reader):
    """Any object with `__len__` and `__getitem__`, such as a subclass that overrides them."""

    def __init__(self, items: Any, base: Reader | None) -> None:
        super().__init__(len(items), *([] if base is None else [base]))
        self.items = items
        # A subclass of another length has renumbered the records.
        self.keeps_keys = base is not None and base.count == self.count

    def origins(self, indices: Indices) -> Iterable[Origin]:
        return super().origins(indices) if self.keeps_keys else []

    def read(self, indices: Indices) -> list[Any]:
        if hasattr(type(self.items), "iloc"):  # pandas, whose [] goes by label or by column
            rows = self.items.iloc[indices]
            return rows.to_dict("records") if rows.ndim == 2 else list(rows.array)
        fetch = getattr(type(self.items), "__getitems__", None)
        if fetch is not None and not overrides_only_getitem(type(self.items)):
            return list(fetch(self.items, indices.tolist()))
        return [self.items[index] for index in indices.tolist()]

    def fingerprint(self) -> str:
        return digest(self.count, "".join(parent.fingerprint() for parent in self.parents))

    def blocks(self) -> Blocks:
        return super().blocks() if self.keeps_keys else even_blocks(self.count, 0)

    def describe(self) -> str:
        return f"a {type(self.items).__name__}"
