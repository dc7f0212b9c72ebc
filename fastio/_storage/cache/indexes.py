"""What scanning a file has found."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastio._core import File, crc32c
from fastio._storage.cache import room
from fastio._storage.cache.drafts import BusyError, drafting
from fastio._storage.cache.entries import (
    VERSION,
    NotStoredError,
    digest,
    host,
    listed,
    remove_own,
    stamp_of,
)
from fastio._storage.scans import Arrays, scanned


def index(file: File | str, kind: str, scan: Callable[[], Arrays], version: Any = None) -> Arrays:
    """The arrays, all of one length, that `scan` gives for the file as it is and this `version`.

    A text names an entry of no one file, which goes by `version` alone.
    """
    named = f"{VERSION} {kind}" + ("" if version is None else f" {digest(version)}")
    arrays = scanned(named, lambda: _cached(file, kind, scan, version))
    return [array.astype(np.int64, copy=False) for array in arrays]


def _cached(file: File | str, kind: str, scan: Callable[[], Arrays], version: Any) -> Arrays:
    """They are kept as int64s, then their count, and then a checksum of all that and the name."""
    family = f"index-{digest(kind)}-"
    name = family + digest(VERSION if isinstance(file, str) else stamp_of(file), version)
    for path in listed(file, name):
        with contextlib.suppress(OSError):
            numbers = np.fromfile(path, np.int64)
            if len(numbers) > 1 and numbers[-1] == checksum_of([name.encode(), numbers[:-1]])[1]:
                room.mark_used(path)
                return np.split(numbers[:-2], numbers[-2])
    if not isinstance(file, str) and file.origin is not None:
        file.origin.prepare_scan(file)
    arrays = [np.ascontiguousarray(array, np.int64) for array in scan()]
    buffers = [*arrays, np.array([len(arrays)], np.int64)]
    with contextlib.suppress(NotStoredError, BusyError, OSError), drafting(file, name) as draft:
        draft.fill([*buffers, checksum_of([name.encode(), *buffers])[1:]])
        draft.publish(f"{name}-{host()}")
        remove_own(file, family, but=name)
    return arrays


def checksum_of(buffers: Iterable[Any]) -> np.ndarray:
    """Their size and their CRC32C."""
    nbytes = crc = 0
    for buffer in buffers:
        nbytes, crc = nbytes + memoryview(buffer).nbytes, crc32c(buffer, crc)
    return np.array([nbytes, crc], np.int64)


def checksum(file: File, kind: str, contents: Callable[[], Iterable[bytes]]) -> tuple[int, int]:
    """The same of what `contents` makes of the file, which is read once per version."""
    nbytes, crc = index(file, f"checksum of {kind}", lambda: [checksum_of(contents())])[0].tolist()
    return nbytes, crc
