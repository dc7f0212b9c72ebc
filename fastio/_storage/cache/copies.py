"""Unpacked copies of whole files. One that is open is not evicted, and so may pass the bound."""

from __future__ import annotations

import contextlib
import errno
import os
import weakref
from collections.abc import Callable, Iterable

from fastio._base.failures import errors_in
from fastio._core import File, Pin
from fastio._storage.cache import entries, room
from fastio._storage.cache.drafts import drafting, in_memory, when_free
from fastio._storage.cache.entries import VERSION, NotStoredError, digest
from fastio._storage.cache.indexes import checksum
from fastio._storage.streams import buffers_of, within_limit

Unpack = Callable[[], Iterable[bytes]]

# On disk, a stream may unpack to more than the limit for memory, up to this many times its size.
_USUAL_RATIO = 200


def unpacked(file: File, io: str, unpack: Unpack, kind: str = "") -> File:
    """A copy that holds what `unpack` yields, made once for each version of `file` and `kind`.

    Errors about the copy name `file`.
    """
    # By all its bytes and not its time, so that the copies of a file share one unpacked copy.
    stored = checksum(file, "its bytes", lambda: buffers_of(file))
    version = "unpacked-" + digest(VERSION, stored, entries.edges_of(file))
    return _copy(file, io, version, f"{version}-{digest(kind)}-", unpack)


def downloaded(file: File, io: str, download: Unpack) -> File:
    """The same for an object in a store."""
    version = "unpacked-" + digest(VERSION, file.identity)
    return _copy(file, io, version, f"{version}-", download)


def _copy(file: File, io: str, version: str, prefix: str, unpack: Unpack) -> File:
    def make() -> File:
        with drafting(file, prefix) as draft:
            if found := _find(file, io, prefix):
                return found
            if file.origin is None:  # An object's two kinds of copy would remove each other.
                entries.remove_own(file, "unpacked-", but=version)
            for buffer in within_limit(unpack(), "the unpacked file", _USUAL_RATIO * file.size):
                draft.write(buffer)
            draft.finish(sync=True)
            if found := _find(file, io, prefix):  # Without locks, it may be there and in use.
                return found
            name = f"{prefix}{entries.host()}-{draft.nbytes}"
            return draft.publish(name, lambda path: _held(file, io, path))

    with errors_in(file.name):
        with contextlib.suppress(NotStoredError):
            return when_free(lambda: _find(file, io, prefix) or make())
        what = f"with no room in {entries.folder()} (FASTIO_CACHE_DIR moves it), its copy in memory"
        copy = in_memory(file, within_limit(unpack(), what))
    if copy.size and not copy.mapped:
        raise OSError(errno.ENOMEM, f"{what} could not be mapped")
    return copy


def _find(file: File, io: str, prefix: str) -> File | None:
    """An unpacked file's name ends in its size, so that one that was cut is not used."""
    for path in entries.listed(file, prefix):
        with contextlib.suppress(OSError):
            if path.endswith(f"-{os.path.getsize(path)}"):
                return _held(file, io, path)
    return None


def _held(file: File, io: str, path: str) -> File:
    pin, copy = Pin(path), File(path, io, file.origin is not None, file.name)
    copy.watch()
    room.mark_used(path)
    weakref.finalize(copy, _let_go, pin, path)
    return copy


def _let_go(pin: Pin, path: str) -> None:
    pin.release()
    if room.mark_used(path):
        room.trim()
