"""What opening a shard has to scan for. An index notes that, and later gives it back."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

import numpy as np

Arrays = Sequence[np.ndarray]
Keeper = Callable[[str, Callable[[], Arrays]], Arrays]

_keeper: contextvars.ContextVar[Keeper | None] = contextvars.ContextVar("keeper", default=None)


@contextlib.contextmanager
def kept_by(keeper: Keeper) -> Iterator[None]:
    """This thread's scans within the block go through `keeper(kind, scan)`."""
    token = _keeper.set(keeper)
    try:
        yield
    finally:
        _keeper.reset(token)


def scanned(kind: str, scan: Callable[[], Arrays]) -> Arrays:
    """Flat arrays of integers. `kind` tells a shard's scans apart, and changes if one does."""
    keeper = _keeper.get()
    return scan() if keeper is None else keeper(kind, scan)
