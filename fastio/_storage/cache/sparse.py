"""The copy of an object in a store: a sparse file, which is filled and evicted by chunks.

csrc/fastio.h has its layout, and the order of writes that readers rely on. Whoever fills or evicts
a chunk holds a lock on it, which dies with its process. Nothing is synced to the disk, so a copy
has the machine's boot in its name: after a power cut, its table could vouch for data that was lost.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from fastio._base.extras import imported
from fastio._storage.cache import locks
from fastio._storage.cache.entries import digest

IS_SUPPORTED = sys.platform == "linux"
CHUNK_NBYTES = 16384
OVERHEAD_NBYTES = 3 * 4096  # its folder, its generation, and the file system's own

Chunks = list[tuple[int, int]]  # ranges of them: the first of each, and the one after its last

_TICK_BITS = 24
_GENERATION_NBYTES = 8
_ENTRY = struct.Struct("<II")  # whether it is present, and when it was used
_LOCK = struct.Struct("hhqqi4x")
_PUNCH_HOLE = 0x03  # with KEEP_SIZE
_NOT = bytes([1]) + bytes(255)


@functools.cache
def _boot() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read()
    except OSError:  # Then only this process and its children use its copies.
        return os.urandom(16).hex()


def name_for(identity: tuple[int, int]) -> str:
    return f"fetched-{digest(identity, _boot())}-{identity[0]}"


def chunks_of(ranges: Iterable[tuple[int, int]]) -> Chunks:
    """The chunks that hold these bytes, in order."""
    chunks: Chunks = []
    for start, stop in sorted(ranges):
        first, end = start // CHUNK_NBYTES, -(-stop // CHUNK_NBYTES)
        if chunks and first <= chunks[-1][1]:
            chunks[-1] = chunks[-1][0], max(end, chunks[-1][1])
        elif start < stop:
            chunks.append((first, end))
    return chunks


def nbytes_of(chunks: Chunks) -> int:
    return CHUNK_NBYTES * sum(stop - first for first, stop in chunks)


def _tick() -> int:
    return time.time_ns() >> _TICK_BITS


def _zeros_in(flags: bytes, first: int) -> Iterator[tuple[int, int]]:
    stop = 0
    while (start := flags.find(0, stop)) >= 0:
        stop = flags.find(1, start) % (len(flags) + 1)
        yield first + start, first + stop


class Copy:
    """Its locks are its own, also against another Copy in this process."""

    def __init__(self, path: str, create: bool = False) -> None:
        self.path, self.size = path, int(path.rpartition("-")[2])
        self._count = -(-self.size // CHUNK_NBYTES)
        self._table = self._count * CHUNK_NBYTES + _GENERATION_NBYTES
        self._closing = contextlib.ExitStack()
        if create:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        self._fd = self._closing.enter_context(locks.opened(path, os.O_CREAT if create else 0))

    def __enter__(self) -> Copy:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with contextlib.suppress(OSError):
            self.release()  # Closing is not enough if a child was forked.
        self._closing.close()

    def _entries(self, first: int, stop: int) -> bytes:
        nbytes = (stop - first) * _ENTRY.size
        return os.pread(self._fd, nbytes, self._table + first * _ENTRY.size).ljust(nbytes, b"\0")

    def _flags(self, first: int, stop: int) -> bytes:
        return self._entries(first, stop)[:: _ENTRY.size]

    def absent(self, chunks: Chunks) -> Chunks:
        return [
            ends for first, stop in chunks for ends in _zeros_in(self._flags(first, stop), first)
        ]

    def _lock(self, command: int, kind: int, first: int, stop: int) -> tuple[Any, ...]:
        asked = _LOCK.pack(kind, os.SEEK_SET, first, stop - first, 0)
        return _LOCK.unpack(fcntl.fcntl(self._fd, command, asked))

    def claim(self, chunks: Chunks) -> tuple[Chunks, Chunks]:
        """Locks what it can, without waiting. Returns that, and what others hold."""
        claimed, held, left = [], [], chunks[::-1]
        while left:
            first, stop = left.pop()
            try:
                self._lock(fcntl.F_OFD_SETLK, fcntl.F_WRLCK, first, stop)
                claimed.append((first, stop))
            except (BlockingIOError, PermissionError):
                kind, _, start, count, _ = self._lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, first, stop)
                if kind == fcntl.F_UNLCK:
                    start, count = first, 0  # It is free by now, but next time will do.
                end = min(start + count, stop) if count else stop
                held.append((max(start, first), end))
                left += [ends for ends in [(end, stop), (first, start)] if ends[0] < ends[1]]
        return claimed, sorted(held)

    def release(self) -> None:
        self._lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)

    def room_for(self, chunks: Chunks) -> int:
        """At most what filling these takes."""
        pages = {k * _ENTRY.size // 4096 for ends in chunks for k in (*range(*ends, 256), ends[1])}
        return nbytes_of(chunks) + 4096 * len(pages) + OVERHEAD_NBYTES

    def allocate(self, chunks: Chunks) -> None:
        """Takes the disk for claimed chunks now, so that all who count the cache see that."""
        if not locks.is_at(self._fd, self.path):
            raise FileNotFoundError(errno.ENOENT, "it has been evicted", self.path)
        if os.fstat(self._fd).st_size != (nbytes := self._table + self._count * _ENTRY.size):
            os.ftruncate(self._fd, nbytes)
            self._new_generation()
        elif not any(os.pread(self._fd, _GENERATION_NBYTES, self._table - _GENERATION_NBYTES)):
            self._new_generation()
        for first, stop in chunks:
            start = first * CHUNK_NBYTES
            os.posix_fallocate(self._fd, start, min(stop * CHUNK_NBYTES, self.size) - start)
            self._mark(first, stop, False)

    def write(self, first: int, data: memoryview) -> None:
        locks.write_at(self._fd, data, first * CHUNK_NBYTES)
        self._mark(first, first - (-len(data) // CHUNK_NBYTES), True)

    def _mark(self, first: int, stop: int, is_present: bool) -> None:
        entries = _ENTRY.pack(is_present, _tick() & 0xFFFFFFFF) * (stop - first)
        locks.write_at(self._fd, entries, self._table + first * _ENTRY.size)

    def _new_generation(self) -> None:
        locks.write_at(self._fd, os.urandom(_GENERATION_NBYTES), self._table - _GENERATION_NBYTES)

    def _last_uses(self) -> Any:
        """Each chunk's, in seconds since 1970. It is 0 for one that is absent."""
        np = imported("numpy")
        present, used = np.frombuffer(self._entries(0, self._count), "<u4").reshape(-1, 2).T
        now = _tick()
        ages = (np.uint32(now & 0xFFFFFFFF) - used).view(np.int32).astype(np.int64)
        return np.where(present, (now - ages) * (2**_TICK_BITS / 1e9), 0)

    def by_age(self, step_nbytes: int) -> list[tuple[float, int]]:
        """What it holds in parts of about that size, oldest first: their last use, and bytes."""
        uses = self._last_uses()
        uses = uses[uses > 0]
        uses.sort()
        step = max(step_nbytes // CHUNK_NBYTES, 1)
        return [
            (float(part[-1]), len(part) * CHUNK_NBYTES)
            for part in (uses[at : at + step] for at in range(0, len(uses), step))
        ]

    def taken_nbytes(self) -> int:
        status = os.fstat(self._fd)
        return 512 * status.st_blocks if status.st_nlink else 0

    def evict(self, until: float) -> None:
        """Drops the chunks that were last used by then, and what a killed process has left."""
        is_kept = (self._last_uses() > until).tobytes()
        claimed, held = self.claim(list(_zeros_in(is_kept, 0)))
        # Some may have been filled or used since they were chosen.
        is_kept = (self._last_uses() > until).tobytes()
        chunks = [ends for first, stop in claimed for ends in _zeros_in(is_kept[first:stop], first)]
        for first, stop in chunks:
            # Only those that are present, since most of the table may be a hole itself.
            for start, end in _zeros_in(self._flags(first, stop).translate(_NOT), first):
                self._mark(start, end, False)
        if chunks and os.fstat(self._fd).st_size:
            self._new_generation()
        has_holes = all(
            _punch(self._fd, first * CHUNK_NBYTES, (stop - first) * CHUNK_NBYTES)
            for first, stop in chunks
        )
        # A file system without holes can only drop all of it.
        if not has_holes or not (held or 1 in is_kept):
            os.unlink(self.path)


@functools.cache
def _fallocate() -> Any:
    function = ctypes.CDLL(None, use_errno=True).fallocate
    function.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
    return function


def _punch(fd: int, offset: int, nbytes: int) -> bool:
    return _fallocate()(fd, _PUNCH_HOLE, offset, nbytes) == 0
