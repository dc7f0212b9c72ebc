"""What scanning a file has found."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import File, crc32c
from fastio._storage.cache import room
from fastio._storage.cache.drafts import BusyError, drafting
from fastio._storage.cache.entries import digest, entry_of, host, listed, remove_own, stamp_of

Arrays = Sequence[NDArray[Any]]


def index(file: File, kind: str, scan: Callable[[], Arrays], version: Any = None) -> Arrays:
    """The arrays, all of one length, that `scan` gives for the file as it is and this `version`."""
    family, key = f"index-{digest(kind)}-", digest(stamp_of(file), version)
    for path in listed(file, family + key):
        with contextlib.suppress(OSError, ValueError):
            arrays = _load_index(path, key.encode())
            room.mark_used(path)
            return arrays
    if file.origin is not None:
        file.origin.prepare_scan(file)
    arrays = [np.ascontiguousarray(array, np.int64) for array in scan()]
    checksum = zlib.crc32(key.encode() + bytes(len(arrays)))
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    parts: list[Any] = [key.encode(), np.array([len(arrays), checksum], np.int64), *arrays]
    with contextlib.suppress(OSError, BusyError), drafting(entry_of(file), family + key) as draft:
        draft.reserve(sum(memoryview(part).nbytes for part in parts))
        for part in parts:
            draft.write(part)
        draft.finish()
        draft.publish(f"{family}{key}-{host()}")
        remove_own(file, family, but=family + key)
    return arrays


def checksum(file: File, kind: str, pieces: Callable[[], Iterable[bytes]]) -> tuple[int, int]:
    """The size and CRC32C of what `pieces` makes of the file, which is read once per version."""

    def scan() -> Arrays:
        nbytes = crc = 0
        for piece in pieces():
            nbytes, crc = nbytes + len(piece), crc32c(piece, crc)
        return [np.array([nbytes, crc])]

    nbytes, crc = index(file, f"checksum of {kind}", scan)[0].tolist()
    return nbytes, crc


def _load_index(path: str, key: bytes) -> Arrays:
    with open(path, "rb") as stored:
        if stored.read(len(key)) != key:
            raise ValueError("stale")
        count, checksum = np.frombuffer(stored.read(16), np.int64).tolist()
        numbers = np.fromfile(stored, np.int64)
    if not 0 < count < 256 or zlib.crc32(numbers.data, zlib.crc32(key + bytes(count))) != checksum:
        raise ValueError("damaged")
    return np.split(numbers, count)
