"""Numbers that one process of a machine makes, and that all of them map.

A file holds int64s, and last a checksum of those and of its name. It is not synced to the disk, so
each process checks it before its first use.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import Callable, Iterable

import numpy as np

from fastio._base.blocks import Int64s
from fastio._core import File, Pin, crc32c, mapped_int64s
from fastio._storage.cache import room
from fastio._storage.cache.drafts import drafting, when_free
from fastio._storage.cache.entries import VERSION, NotStoredError, digest, entry_of
from fastio._storage.cache.indexes import checksum_of
from fastio._storage.streams import buffers_of
from fastio.errors import CorruptDataError

_MAPPED_NBYTES = 2**18  # A smaller file is read, since a process has only so many mappings.


def shared(kind: str, key: object, make: Callable[[], Iterable[np.ndarray]]) -> Int64s:
    """All that `make` yields, flat and end to end. It must not be written to.

    `key` is all that it depends on. Where the cache can't take it, it is made in memory.
    """

    def stored() -> Int64s:
        with drafting(kind, name) as draft:
            if (numbers := found(kind, key)) is not None:
                return numbers
            crc, most = crc32c(name.encode()), room.bound() // 2  # The data needs the rest.
            for part in _flat(make()):
                if draft.nbytes + part.nbytes > most:
                    raise NotStoredError
                draft.write(part)
                crc = crc32c(part, crc)
            draft.write(np.array([crc], np.int64))
            draft.finish()
            return draft.publish(name, _opened)

    name = _name_of(key)
    with contextlib.suppress(NotStoredError):
        return when_free(lambda: stored() if (numbers := found(kind, key)) is None else numbers)
    return joined(make())


def joined(parts: Iterable[np.ndarray]) -> Int64s:
    """The same in this process's memory."""
    return np.concatenate([np.zeros(0, np.int64), *_flat(parts)])


def found(kind: str, key: object) -> Int64s | None:
    name = _name_of(key)
    with contextlib.suppress(OSError, CorruptDataError):
        path = os.path.join(entry_of(kind), name)
        file = File(path, "pread")  # Through a mapping, the check would count as memory in use.
        if file.size and not file.size % 8:
            contents = itertools.chain([name.encode()], buffers_of(file, 0, file.size - 8))
            if checksum_of(contents)[1:].tobytes() == file.read(file.size - 8, 8):
                room.mark_used(path)
                return _opened(path)
    return None


def forget(kind: str, key: object) -> None:
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(entry_of(kind), _name_of(key)))


def _name_of(key: object) -> str:
    return f"index-{digest(VERSION, key)}"


def _flat(parts: Iterable[np.ndarray]) -> Iterable[Int64s]:
    return (np.ascontiguousarray(part, np.int64).reshape(-1) for part in parts)


def _opened(path: str) -> Int64s:
    file = File(path, "mmap")
    if file.size < _MAPPED_NBYTES or not file.mapped:
        return np.frombuffer(file.read(0, file.size - 8), np.int64)
    weakref.finalize(file, Pin(path).release)  # Evicting a file that is mapped would free nothing.
    return mapped_int64s(file, 0, file.size // 8 - 1)
