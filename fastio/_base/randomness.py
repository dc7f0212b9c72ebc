"""Seeds that belong to a record, whichever thread, rank or batch it comes in.

A loader knows each row's seed, and a random `map` may lie under any views and wrappers, which
pass on nothing but record numbers. So the loader reads such a dataset a row at a time, and leaves
the row's seed with the thread.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from fastio._base.extras import imported
from fastio._base.keys import RANDOM_MAPS, shuffle_key


class NeedsSeeds(BaseException):
    """A random map was reached with several rows at once. No `except Exception` may stop it."""


class _Reading(threading.local):
    is_in_loader = False
    seed: int | None = None  # of the one row that is being read
    calls: dict[int, int]  # how many generators the row has made for each record number


_reading = _Reading()


@contextlib.contextmanager
def in_loader() -> Iterator[None]:
    before = dict(vars(_reading))  # A map may run a loader of its own.
    _reading.is_in_loader, _reading.seed = True, None
    try:
        yield
    finally:
        vars(_reading).clear()
        vars(_reading).update(before)


def begin_row(seed: int) -> None:
    _reading.seed, _reading.calls = seed, {}


def check_seeded() -> None:
    if _reading.is_in_loader and _reading.seed is None:
        raise NeedsSeeds


def generator_for(index: int) -> np.random.Generator:
    """A new stream at each call, for record `index` of some random map."""
    if _reading.seed is None:
        seed = imported("random").getrandbits(64)
    else:
        calls = _reading.calls[index] = _reading.calls.get(index, 0) + 1
        seed = shuffle_key(RANDOM_MAPS, _reading.seed, index, calls)
    return np.random.Generator(np.random.PCG64(seed))
