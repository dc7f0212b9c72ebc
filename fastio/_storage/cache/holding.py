"""Whole copies stay while their shard is open. This has shards closed when their room is needed."""

from __future__ import annotations

import contextlib
import contextvars
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from fastio._base.locks import ProcessLock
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


class _Opening:
    """A shard that is being opened. Its copies have no holder yet, so none can be let go."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.sizes: list[int] = []


_opening: contextvars.ContextVar[_Opening | None] = contextvars.ContextVar("opening", default=None)
_claims: dict[_Opening, float] = {}  # the room that each expects to take; 0 while it waits
_claiming = ProcessLock()


@contextlib.contextmanager
def noting_copies() -> Iterator[list[int]]:
    """Gives a list that gains the size of each copy that this thread opens within the block."""
    token = _opening.set(opening := _Opening())
    try:
        yield opening.sizes
    finally:
        _opening.reset(token)
        _claims.pop(opening, None)


def note(nbytes: int) -> None:
    if (opening := _opening.get()) is not None:
        opening.sizes.append(nbytes)


def _others_claims(own: _Opening) -> list[float]:
    return [n for one, n in _claims.copy().items() if one is not own and one.pid == own.pid]


def claim(nbytes: float, most: int) -> bool:
    """False if this thread must wait: shards that open together expect to take at most `most`."""
    if (own := _opening.get()) is None:
        return True
    with _claiming.get():
        others = sum(_others_claims(own))
        is_granted = not others or others + nbytes <= most
        _claims[own] = nbytes if is_granted else 0
    return is_granted


def has_company() -> bool:
    """Whether other threads are opening shards with copies beside this one."""
    return (own := _opening.get()) is not None and bool(_others_claims(own))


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
