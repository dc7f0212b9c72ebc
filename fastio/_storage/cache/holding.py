"""Whole copies stay while their shard is open. This has shards closed when their room is needed."""

from __future__ import annotations

import contextlib
import contextvars
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from fastio._storage.cache import room

_LOOK_SECONDS = 0.25

Held = tuple[int, Callable[[], None]]


class Holder(Protocol):
    def held_copies(self) -> list[Held]:
        """For each open shard that has copies: when it was last used, and what closes it.

        Both are called from any thread, even while a shard opens, so they must take no lock.
        """


class _Holders:
    """A WeakSet could not be walked while another thread adds to it."""

    def __init__(self) -> None:
        self._refs: set[weakref.ref[Holder]] = set()

    def add(self, holder: Holder) -> None:
        self._refs.add(weakref.ref(holder, self._refs.discard))

    def held(self) -> list[Held]:
        """Oldest first."""
        alive = [holder for ref in self._refs.copy() if (holder := ref()) is not None]
        return sorted((one for holder in alive for one in holder.held_copies()), key=lambda h: h[0])


holders = _Holders()

_noted: contextvars.ContextVar[list[int] | None] = contextvars.ContextVar("noted", default=None)


@contextlib.contextmanager
def noting_copies() -> Iterator[list[int]]:
    """Gives a list that gains the size of each copy that this thread opens within the block."""
    sizes: list[int] = []
    token = _noted.set(sizes)
    try:
        yield sizes
    finally:
        _noted.reset(token)


def note(nbytes: int) -> None:
    if (sizes := _noted.get()) is not None:
        sizes.append(nbytes)


def let_go_of_some() -> bool:
    """Closes the older half. False if there were none."""
    held = holders.held()
    for _, release in held[: -(-len(held) // 2)]:
        release()
    return bool(held)


class _Rounds:
    """A round ends each time that the machine has asked the cache for a quarter of its bound.

    So every process lets go before another runs short, and none does while all the data fits.
    """

    def __init__(self) -> None:
        self.has_copies = False
        self._look_at = 0.0
        self._written = self._newest_use = -1

    def make_way(self, at_once: bool = False) -> None:
        """If the cache is filling, closes the shards with copies that a whole round has not used.

        Call it while reading. Unless `at_once`, it looks only a few times a second.
        """
        if not self.has_copies or (time.monotonic() < self._look_at and not at_once):
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        with contextlib.suppress(OSError):
            taken, written = room.usage()
            most = room.reachable(taken)
            if abs(written - self._written) <= most // 4:
                return
            held, unused_until, self._written = holders.held(), self._newest_use, written
            self._newest_use = held[-1][0] if held else -1
            for used, release in held:
                if used <= unused_until and taken > most // 2:
                    release()


rounds = _Rounds()
make_way = rounds.make_way
