"""Lists that keep no object per item."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from fastio._base.handles import Handle

T = TypeVar("T")


def end_to_end(getters: Sequence[Callable[[int], T]], sizes: Sequence[int]) -> Callable[[int], T]:
    """One function for the items of several, numbered as one. Getter k has `sizes[k]` items."""
    firsts = np.cumsum([0, *sizes])

    def get(number: int) -> T:
        k = int(firsts.searchsorted(number, "right")) - 1
        return getters[k](number - int(firsts[k]))

    return get


class LazySequence(Handle, Sequence[T]):
    """A read-only list whose items `fetch` makes on demand, for `keys` and `properties`."""

    _CHUNK = 4096

    def __init__(self, count: int, fetch: Callable[[NDArray[np.int64]], list[T]]) -> None:
        self._count = count
        self._fetch = fetch

    def fetch(self, numbers: NDArray[np.int64]) -> list[T]:
        return self._fetch(numbers)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(self._count)[index]
        if isinstance(chosen, range):
            return self.fetch(np.arange(chosen.start, chosen.stop, chosen.step, dtype=np.int64))
        return self.fetch(np.array([chosen], np.int64))[0]

    def __iter__(self) -> Any:
        starts = range(0, self._count, self._CHUNK)
        return itertools.chain.from_iterable(self[at : at + self._CHUNK] for at in starts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple | LazySequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self[:3]))
        return f"[{shown}, ... {self._count:,} in all]" if self._count > 3 else f"[{shown}]"
