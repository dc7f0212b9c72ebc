"""The bound on the disk that the cache takes.

A ledger holds a count of bytes that is never too low, and then a queue of what is to be evicted.
So a write looks only at what it evicts. The cache is counted about once each time that it turns
over, which corrects the count and renews the queue. A file's time says when it was used, and a lock
on it that it must stay.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
import struct
import time
from collections.abc import Callable, Iterator

from fastio._base.failures import size_of
from fastio._base.limits import Limit
from fastio._storage.cache import contents, locks
from fastio._storage.cache.contents import BLOCK_NBYTES, Census, items, nbytes_at, on_disk
from fastio._storage.cache.entries import folder, is_entry

__all__ = ["BLOCK_NBYTES", "folder", "items", "on_disk"]

CACHE_BYTES = Limit("FASTIO_CACHE_BYTES", -1, "bytes")

_LEDGER = ".fastio-ledger"
_COUNTS = struct.Struct("<qqq")
_QUEUE_AT = 2 * _COUNTS.size  # The counts are there twice, which shows a torn write.
_QUEUED = re.compile(rb"\0(\d+\.\d+)/(([^/\0]+)(?:/[^/\0]+)?)")  # a time, and a path within
_TAIL_NBYTES = 2**15
_MOST_SPARE = 256  # evictions beyond those that a write needs

# Called before this process evicts, to mark what it is using, and after, to let go of the rest.
watchers: list[Callable[[], None]] = []

_counts_again_at = 0.0  # after a count that found no room


class NoRoomError(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ENOSPC, "the cache has no room")


class _Ledger:
    """`written` only grows, by each write and each lack of room. At `due`, a count is due."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        data = os.pread(fd, _QUEUE_AT, 0)
        counts, again = data[: _COUNTS.size], data[_COUNTS.size :]
        self.is_sound = len(counts) == _COUNTS.size and counts == again and any(counts)
        self.taken, self.written, self.due = _COUNTS.unpack(counts) if self.is_sound else (0, 0, 0)

    def save(self) -> None:
        os.pwrite(self._fd, 2 * _COUNTS.pack(max(self.taken, 0), self.written, self.due), 0)

    def renew(self, census: Census, most: int, unseen_nbytes: int = 0) -> None:
        """The queue is written newest first, so that evicting only cuts the file short."""
        start = len(os.path.join(folder(), ""))
        # Rounded up, so that a file is never newer than its own entry.
        lines = [f"\0{item.used + 2e-6:.6f}/{item.path[start:]}" for item in census.queue[::-1]]
        data = os.fsencode("".join(lines))
        with contextlib.suppress(OSError):  # On a full disk, the next eviction counts again.
            os.ftruncate(self._fd, _QUEUE_AT)
            locks.write_at(self._fd, data, _QUEUE_AT)
        counted = census.nbytes + on_disk(_QUEUE_AT + len(data))
        self.taken = counted + unseen_nbytes
        ahead = max(most - self.taken, 0) + sum(item.nbytes for item in census.queue)
        self.due = self.written + max(ahead * 3 // 4, most // 16)

    def _queued(self) -> Iterator[tuple[str, float]]:
        """Each is taken off the queue as it is given."""
        while (size := os.fstat(self._fd).st_size) > _QUEUE_AT:
            start = max(size - _TAIL_NBYTES, _QUEUE_AT)
            found = list(_QUEUED.finditer(os.pread(self._fd, size - start, start)))
            if not found:
                os.ftruncate(self._fd, start)
            for match in found[::-1]:
                os.ftruncate(self._fd, start + match.start())
                if is_entry(os.fsdecode(match[3])):
                    yield os.path.join(folder(), os.fsdecode(match[2])), float(match[1])

    def _evict(self, queue: Iterator[tuple[str, float]], needed: int, goal: int) -> None:
        spare = _MOST_SPARE
        while self.taken > goal and spare and (queued := next(queue, None)):
            spare -= self.taken <= needed
            self.taken -= contents.evict(*queued)

    def make_room(self, nbytes: int, most: int, spares_indexes: bool, insists: bool) -> None:
        global _counts_again_at
        needed = most - nbytes
        goal = needed - most // 16
        self._evict(self._queued(), needed, goal)
        began = time.monotonic()
        if self.taken <= needed or (began < _counts_again_at and not insists):
            return
        self.renew(census := Census(most), most)
        self._evict(self._queued(), needed, goal)
        # What a full disk has kept out of the ledger, which may be all of the queue.
        self._evict(((item.path, item.used) for item in census.queue), needed, needed)
        indexes_nbytes = sum(item.nbytes + BLOCK_NBYTES for item in census.indexes)
        if not spares_indexes and self.taken - indexes_nbytes <= needed:
            self._evict(((item.path, item.used) for item in census.indexes), needed, needed)
        if self.taken > needed:
            _counts_again_at = began + 10 * (time.monotonic() - began)


def _peek() -> _Ledger | None:
    with contextlib.suppress(OSError), locks.opened(os.path.join(folder(), _LEDGER)) as fd:
        return _Ledger(fd)
    return None


def usage() -> tuple[int, int]:
    """The bytes that are taken, and a number that grows with those that are asked for."""
    ledger = _peek()
    return (0, 0) if ledger is None else (ledger.taken, ledger.written)


def _free_nbytes() -> int:
    try:
        disk = os.statvfs(folder())
    except OSError:
        path = os.path.abspath(folder())
        while not os.path.exists(path):
            path = os.path.dirname(path)
        disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize


def bound(taken: int | None = None) -> int:
    """By default, half of what would be free without the cache."""
    if (chosen := CACHE_BYTES.get()) >= 0:
        return chosen
    return (_free_nbytes() + (usage()[0] if taken is None else taken)) // 2


def bound_up_to(nbytes: int) -> int:
    """The less of the two. With a roomy disk, that needs no look at the ledger."""
    return nbytes if nbytes <= bound(0) else min(bound(), nbytes)


def reachable(taken: int) -> int:
    """The bound, or less where the disk would fill first."""
    most = bound(taken)
    if CACHE_BYTES.get() >= 0 and (there := _free_nbytes() + taken) > taken:
        return min(most, there * 7 // 8)  # Drafts count as taken before they are written.
    return most


def capacity() -> int:
    """What a pass can count on: the bound, or all that its disk has left if that is less."""
    taken = usage()[0]
    return min(bound(taken), _free_nbytes() + taken)


def how_to_hold(nbytes: float) -> str:
    """For a message: what makes the cache that large."""
    if (there := _free_nbytes() + usage()[0]) * 7 // 8 < nbytes:
        return (
            f"give the cache {size_of(nbytes)} with a FASTIO_CACHE_DIR on a disk that has twice"
            f" that free (the disk of {folder()} has only {size_of(there)} left for it)"
        )
    return f"give the cache {size_of(nbytes)} with FASTIO_CACHE_BYTES={math.ceil(nbytes)}"


@contextlib.contextmanager
def unchanged(wait: bool = True) -> Iterator[int]:
    """Holds the ledger, so that no one evicts meanwhile."""
    with locks.opened(f"{folder()}/{_LEDGER}", os.O_CREAT) as fd:
        locks.lock(fd, wait)
        yield fd


@contextlib.contextmanager
def taking(
    path: str, nbytes: int, wait: bool = True, spares_indexes: bool = False, insists: bool = False
) -> Iterator[None]:
    """For a block that grows the file by at most `nbytes`, or with 0, shrinks or removes it.

    Raises NoRoomError if they do not fit. That is taken to last a moment, unless one `insists`.
    """
    with unchanged(wait) as fd:
        ledger = _Ledger(fd)
        if not ledger.is_sound:
            ledger.renew(Census(most := reachable(0)), most)
        if nbytes and ledger.taken + nbytes > (most := reachable(ledger.taken)):
            if nbytes <= most:
                _tell_watchers()
                ledger.make_room(nbytes, most, spares_indexes, insists)
                _tell_watchers()
            if ledger.taken + nbytes > most:
                ledger.written += most // 4  # Others then look at what they hold.
                ledger.save()
                raise NoRoomError
        taken, before = ledger.taken, nbytes_at(path)
        ledger.taken += nbytes  # which stands if this process is killed
        ledger.save()
        try:
            yield
        finally:
            grown = nbytes_at(path) - before
            ledger.taken = taken + grown + (BLOCK_NBYTES if grown and not before else 0)  # a folder
            ledger.written += max(grown, 0)
            ledger.save()


@contextlib.contextmanager
def renaming(nbytes: int) -> Iterator[None]:
    """Nothing is evicted within the block. A count that runs meanwhile may miss the file."""
    with unchanged() as fd:
        if (ledger := _Ledger(fd)).is_sound:
            ledger.written += on_disk(nbytes)
            ledger.due += on_disk(nbytes)
            ledger.save()
        yield


def _tell_watchers() -> None:
    for watcher in watchers:
        watcher()


def is_count_due() -> bool:
    return (ledger := _peek()) is not None and ledger.is_sound and ledger.written >= ledger.due


def count_ahead() -> None:
    """Renews the queue before it runs out. Others go on writing and evicting meanwhile."""
    with unchanged() as fd:
        first = _Ledger(fd)
        if not first.is_sound or first.written < first.due:
            return
        most = reachable(first.taken)
        first.due += most  # so that no one else begins
        first.save()
    census = Census(most)
    with unchanged() as fd:
        ledger = _Ledger(fd)
        if ledger.is_sound and ledger.written >= first.written:
            unseen = min(ledger.written - first.written, max(ledger.taken - census.nbytes, 0))
            ledger.renew(census, most, unseen)
            ledger.save()


def clear() -> None:
    """Removes all but what a running job is writing or holds open whole."""
    with contextlib.suppress(FileNotFoundError), unchanged():
        _tell_watchers()
        for item in items():
            contents.evict(item.path, float("inf"))
        _tell_watchers()
        os.unlink(os.path.join(folder(), _LEDGER))


def mark_used(path: str) -> bool:
    """False if the file has gone."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    except OSError:  # A cache that is read-only evicts nothing.
        pass
    return True
