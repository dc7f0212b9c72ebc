"""Unpacked copies of whole files. One that is open is not evicted, and so may pass the bound."""

from __future__ import annotations

import contextlib
import errno
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from fastio._base.failures import errors_in
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, Pin
from fastio._storage.cache import room
from fastio._storage.cache.drafts import drafting, in_memory, when_free
from fastio._storage.cache.entries import (
    VERSION,
    digest,
    edges_of,
    entry_of,
    folder,
    host,
    listed,
    remove_own,
)
from fastio._storage.cache.indexes import checksum
from fastio._storage.streams import FileStream, pieces_of
from fastio.errors import FormatError

Unpack = Callable[[], Iterable[bytes]]

# On disk, a stream may unpack to more than the limit for memory, up to this many times its size.
_USUAL_RATIO = 200


class _UnwritableError(Exception):
    """Unlike an OSError, it can't have come from reading the data."""


def unpacked(file: File, io: str, unpack: Unpack, kind: str = "") -> File:
    """A copy that holds what `unpack` yields, made once for each version of `file` and `kind`.

    Errors about the copy name `file`.
    """
    with errors_in(file.name):
        # By all its bytes and not its time, so that the copies of a file share one unpacked copy.
        stored = checksum(file, "its bytes", lambda: pieces_of(FileStream(file)))
        version = "unpacked-" + digest(VERSION, stored, edges_of(file))
        return _copy(file, io, version, f"{version}-{digest(kind)}-", unpack)


def downloaded(file: File, io: str, download: Unpack) -> File:
    """The same for an object in a store."""
    version = "unpacked-" + digest(VERSION, file.identity)
    with errors_in(file.name):
        return _copy(file, io, version, f"{version}-", download)


def _copy(file: File, io: str, version: str, prefix: str, unpack: Unpack) -> File:
    with contextlib.suppress(_UnwritableError):
        return when_free(
            lambda: _find(file, io, prefix) or _unpack_to_disk(file, io, version, prefix, unpack)
        )
    return _unpack_to_memory(file, unpack)


def _find(file: File, io: str, prefix: str) -> File | None:
    """An unpacked file's name ends in its size, so that one that was cut is not used."""
    for path in listed(file, prefix):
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


def _writing(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except OSError as error:
        raise _UnwritableError from error


def _unpack_to_disk(file: File, io: str, version: str, prefix: str, unpack: Unpack) -> File:
    with contextlib.ExitStack() as stack:
        draft = _writing(lambda: stack.enter_context(drafting(entry_of(file), prefix)))
        if found := _find(file, io, prefix):  # Another rank has made it meanwhile.
            return found
        if file.origin is None:  # An object's two kinds of copy would remove each other.
            remove_own(file, "unpacked-", but=version)
        limit = max(UNPACKED_BYTES.get(), _USUAL_RATIO * file.size)
        _write(lambda piece: _writing(draft.write, piece), unpack(), limit, "the unpacked file")
        _writing(draft.finish, True)
        if found := _find(file, io, prefix):  # Without locks, it may be there and in use.
            return found
        name = f"{prefix}{host()}-{draft.nbytes}"
        return _writing(draft.publish, name, lambda path: _held(file, io, path))


def _unpack_to_memory(file: File, unpack: Unpack) -> File:
    what = f"with no room in {folder()} (FASTIO_CACHE_DIR moves it), the file unpacked in memory"
    with in_memory() as out:
        _write(out.write, unpack(), UNPACKED_BYTES.get(), what)
        out.flush()
        copy = File(f"/dev/fd/{out.fileno()}", "mmap", copy_of=file.name)
    if copy.size and not copy.mapped:
        raise OSError(errno.ENOMEM, f"{what} could not be mapped")
    return copy


def _write(write: Callable[[bytes], Any], pieces: Iterable[bytes], limit: int, what: str) -> None:
    nbytes = 0
    for piece in pieces:
        nbytes += len(piece)
        if nbytes > limit:
            raise FormatError(UNPACKED_BYTES.refusal(what))
        write(piece)
