"""What is in the cache, the order in which it goes, and removing it."""

from __future__ import annotations

import contextlib
import heapq
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from fastio._storage.cache import locks, sparse
from fastio._storage.cache.entries import folder, is_entry, kind_of

BLOCK_NBYTES = 4096

_PARTS = 128  # An object goes by chunks if it takes more than one such part of the cache.
_MOST_QUEUED = 2**17


class Item(NamedTuple):
    used: float  # when; 0 for what a killed process may have left
    path: str
    kind: str
    nbytes: int


def on_disk(nbytes: int) -> int:
    return -(-nbytes // BLOCK_NBYTES) * BLOCK_NBYTES


def _nbytes_of(status: os.stat_result, is_sparse: bool) -> int:
    return on_disk(512 * status.st_blocks if is_sparse else status.st_size)


def nbytes_at(path: str) -> int:
    """What one of the cache's files takes, or 0 if it has gone."""
    try:
        return _nbytes_of(os.lstat(path), path.startswith("/fetched-", path.rfind("/")))
    except OSError:
        return 0


def item_at(path: str) -> Item | None:
    """None for a file that has gone, or is not the cache's."""
    if match := kind_of(os.path.basename(path)):
        with contextlib.suppress(OSError):
            status, kind = os.lstat(path), match[1]
            nbytes = _nbytes_of(status, kind == "fetched")
            return Item(0 if kind == "draft" else status.st_mtime, path, kind, nbytes)
    return None


def items() -> Iterator[Item]:
    """All that is in the cache. An entry's folder comes after its files."""
    with contextlib.suppress(OSError), os.scandir(folder()) as entries:
        for entry in entries:
            if is_entry(entry.name) and entry.is_dir(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    names = os.listdir(entry.path)
                    yield from filter(None, (item_at(f"{entry.path}/{name}") for name in names))
                    nbytes = entry.stat().st_size if len(names) > 16 else 0
                    # One that has files goes with the last of them.
                    used = float("inf") if names else 0
                    yield Item(used, entry.path, "folder", max(nbytes, BLOCK_NBYTES))


class Census:
    """One count of the cache. It opens no file but the few that take a large part of `most`.

    `queue` has what is to go, oldest first. `indexes` go last, and get at most half of `most`.
    """

    def __init__(self, most: int) -> None:
        self.nbytes = 0
        self.indexes: list[Item] = []
        self._began, self._step = time.time(), max(most // _PARTS, sparse.CHUNK_NBYTES)
        oldest = heapq.nsmallest(_MOST_QUEUED, self._data())
        self.indexes.sort()
        # Most are alone in their folder, which takes a block.
        excess = sum(item.nbytes + BLOCK_NBYTES for item in self.indexes) - most // 2
        count = 0
        while excess > 0 and count < len(self.indexes):
            excess, count = excess - self.indexes[count].nbytes - BLOCK_NBYTES, count + 1
        self.queue = [self._due(item) for item in heapq.merge(oldest, self.indexes[:count])]
        del self.indexes[:count]

    def _data(self) -> Iterator[Item]:
        for item in items():
            self.nbytes += item.nbytes
            if item.kind == "index":
                self.indexes.append(item)
            elif item.kind == "fetched" and item.nbytes > self._step:
                yield from self._parts_of(item)
            elif item.kind != "folder" or not item.used:
                yield item

    def _parts_of(self, item: Item) -> list[Item]:
        parts = []
        with contextlib.suppress(OSError, ValueError), sparse.Copy(item.path) as copy:
            parts = [Item(used, item.path, "chunks", n) for used, n in copy.by_age(self._step)]
        return parts or [item._replace(used=0, kind="chunks")]

    def _due(self, item: Item) -> Item:
        """The time of a fetched file lags behind those of its chunks, which decide."""
        return item._replace(used=max(item.used, self._began)) if item.kind == "fetched" else item


def evict(path: str, until: float) -> int:
    """Removes what is not locked and has not been used since then. Returns the bytes freed."""
    entry, freed = path, 0
    if not is_entry(os.path.basename(path)) or os.path.dirname(path) != folder():
        entry, item = os.path.dirname(path), item_at(path)
        if item is None:
            return 0
        with contextlib.suppress(OSError, ValueError):
            freed = _evict_file(item, until)
    with contextlib.suppress(OSError):
        os.rmdir(entry)  # if it is empty
        freed += BLOCK_NBYTES
    return freed


def _evict_file(item: Item, until: float) -> int:
    if item.kind == "fetched":
        with sparse.Copy(item.path) as copy:
            copy.evict(until)
            return item.nbytes - on_disk(copy.taken_nbytes())
    if item.used > until:
        return 0
    with locks.opened(item.path) as fd:
        locks.lock(fd, wait=False)
        os.unlink(item.path)
    return item.nbytes
