"""The bound on the disk that the cache takes.

A ledger holds a count of bytes that is never too low, so most writes need no look at the folder.
When it passes the bound the files are counted, and those that were used longest ago go. A file's
time says when it was used, and a lock on it that it must stay.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fastio._base.limits import Limit
from fastio._storage.cache import locks, sparse
from fastio._storage.cache.entries import folder, is_entry, kind_of

CACHE_BYTES = Limit("FASTIO_CACHE_BYTES", -1, "bytes")
BLOCK_NBYTES = 4096

_LEDGER = ".fastio-ledger"
_COUNTS = struct.Struct("<qq")  # all that is taken, and what could not be evicted at the last try
_STEPS = 16  # An eviction takes about this many parts of what was fetched.

# Called before this process evicts, to mark what it is using, and after, to let go of the rest.
watchers: list[Callable[[], None]] = []


class Item(NamedTuple):
    used: float  # when; 0 for what a killed process may have left
    path: str
    kind: str
    nbytes: int


def items() -> Iterator[Item]:
    """All that is in the cache. An entry's folder comes after its files."""
    for entry in _scan(folder()):
        if not (is_entry(entry.name) and entry.is_dir(follow_symlinks=False)):
            continue
        for file in _scan(entry.path):
            if match := kind_of(file.name):
                with contextlib.suppress(OSError):
                    status, kind = file.stat(follow_symlinks=False), match[1]
                    used = 0 if kind == "draft" else status.st_mtime
                    nbytes = 512 * status.st_blocks if kind == "fetched" else status.st_size
                    yield Item(used, file.path, kind, on_disk(nbytes))
        with contextlib.suppress(OSError):
            yield Item(0, entry.path, "folder", max(entry.stat().st_size, BLOCK_NBYTES))


def _scan(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return list(entries)
    except OSError:
        return []


def on_disk(nbytes: int) -> int:
    return -(-nbytes // BLOCK_NBYTES) * BLOCK_NBYTES


def bound(taken: int | None = None) -> int:
    """By default, half of what would be free without the cache."""
    if (chosen := CACHE_BYTES.get()) >= 0:
        return chosen
    if taken is None:
        taken = 0
        with contextlib.suppress(OSError), locks.opened(os.path.join(folder(), _LEDGER)) as fd:
            taken = (_read(fd) or (0, 0))[0]
    path = os.path.abspath(folder())
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return (shutil.disk_usage(path).free + taken) // 2


def _read(ledger: int) -> tuple[int, int] | None:
    data = os.pread(ledger, 2 * _COUNTS.size, 0)
    counts, again = data[: _COUNTS.size], data[_COUNTS.size :]
    is_sound = len(counts) == _COUNTS.size and counts == again and any(counts)
    return _COUNTS.unpack(counts) if is_sound else None


@contextlib.contextmanager
def unchanged(wait: bool = True) -> Iterator[int]:
    """Holds the ledger, so that no one counts or evicts meanwhile."""
    with locks.opened(os.path.join(folder(), _LEDGER), os.O_CREAT) as fd:
        locks.lock(fd, wait)
        yield fd


@contextlib.contextmanager
def taking(nbytes: int, may_pass: bool = False, wait: bool = True) -> Iterator[None]:
    """Makes room for a file that the block creates or grows. Raises OSError if there is none."""
    with unchanged(wait) as ledger:
        counts = _read(ledger)
        taken, stuck = counts or (BLOCK_NBYTES + sum(item.nbytes for item in items()), 0)
        most = bound(taken)
        is_hopeless = nbytes > most and not may_pass
        # While open files pass the bound, counting again for each write would take square time.
        is_known = may_pass and nbytes and most < stuck > taken - stuck // 8
        if taken + nbytes > most and not (is_hopeless or is_known):
            taken = _evict(most - most // 16 - nbytes)
            stuck = taken if taken > most else 0
        fits = may_pass or taken + nbytes <= most
        os.pwrite(ledger, 2 * _COUNTS.pack(taken + nbytes * fits, stuck), 0)
        if not fits:
            raise OSError(errno.ENOSPC, "the cache has no room")
        yield


def trim() -> None:
    """Goes back within the bound. The garbage collector calls this, so it never waits."""
    with contextlib.suppress(OSError, ValueError), taking(0, may_pass=True, wait=False):
        pass


def clear() -> None:
    """Removes all but what a running job is writing or holds open whole."""
    with contextlib.suppress(FileNotFoundError), unchanged() as ledger:
        left = _evict(0)
        os.pwrite(ledger, 2 * _COUNTS.pack(left, 0), 0)
        if left == BLOCK_NBYTES:
            os.unlink(os.path.join(folder(), _LEDGER))


def _evict(goal: int) -> int:
    """Returns the bytes that are left."""
    for watcher in watchers:
        watcher()
    found = list(items())
    taken = BLOCK_NBYTES + sum(item.nbytes for item in found)
    step = max(taken - goal, 0) // _STEPS
    found = sorted(part for item in found for part in _parts_of(item, step))
    fetched: dict[str, float] = {}  # the last use of what each is to lose
    expected = 0
    folders = {item.path: item.nbytes for item in found if item.kind == "folder"}
    for item in found:
        if item.used and taken - expected <= goal:
            break
        if item.kind == "fetched":
            fetched[item.path], expected = item.used, expected + item.nbytes
            continue
        with contextlib.suppress(OSError):
            if item.kind != "folder":
                with locks.opened(item.path) as fd:
                    locks.lock(fd, wait=False)
                    os.unlink(item.path)
                taken -= item.nbytes
            entry = item.path if item.kind == "folder" else os.path.dirname(item.path)
            os.rmdir(entry)  # if it is empty now
            taken -= folders.pop(entry, 0)
    for path, until in fetched.items():
        with contextlib.suppress(OSError, ValueError):
            with sparse.Copy(path) as copy:
                before = copy.taken_nbytes()
                copy.evict(until)
                taken -= before - copy.taken_nbytes()
            os.rmdir(os.path.dirname(path))
            taken -= folders.pop(os.path.dirname(path), 0)
    for watcher in watchers:
        watcher()
    return taken


def _parts_of(item: Item, step_nbytes: int) -> list[Item]:
    """What was fetched goes by chunks. All else goes whole."""
    if item.kind != "fetched":
        return [item]
    parts = []
    with contextlib.suppress(OSError, ValueError), sparse.Copy(item.path) as copy:
        parts = [item._replace(used=used, nbytes=n) for used, n in copy.by_age(step_nbytes)]
    if not parts:
        return [item._replace(used=0)]
    rest = item.nbytes - sum(part.nbytes for part in parts[:-1])
    return [*parts[:-1], parts[-1]._replace(nbytes=max(rest, 0))]


def mark_used(path: str) -> bool:
    """False if the file has gone."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    except OSError:  # A cache that is read-only evicts nothing.
        pass
    return True
