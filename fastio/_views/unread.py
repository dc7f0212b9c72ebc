"""What `__getitems__` hands to a collate function."""

from __future__ import annotations

from collections import UserList
from collections.abc import Iterator
from typing import Any

from fastio._core import Request
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.table_fields import for_rules
from fastio.collate import Collation


class Records(UserList[Any]):
    """A list of records that are read at the first look."""

    def __init__(self, reader: Reader, indices: Indices) -> None:
        self._reader = reader
        self._indices = indices

    def __getattr__(self, name: str) -> list[Any]:
        if name != "data":
            raise AttributeError(name)
        self.data = self._reader.read(self._indices)
        return self.data

    # Code in the wild asks `isinstance(batch, list)`. UserList's slices and sums call this too.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else len(self._indices)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __copy__(self) -> list[Any]:  # type: ignore[override]
        return list(self.data)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (self.data,)

    def request(self, rules: Collation) -> Request:
        """The batch. Once the records have been looked at they may have been changed, too."""
        if "data" not in vars(self):
            return for_rules(self._reader, rules).filled(self._indices, rules)
        request = Request(len(self), rules)
        request.put(self.data)
        return request
