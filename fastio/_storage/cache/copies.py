"""Unpacked or downloaded copies of whole files. One that is open is not evicted.

Where the cache has no room for one, it is kept in memory, within a limit for all such copies.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator

from fastio._base.failures import errors_in
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, Pin
from fastio._storage.cache import entries, holding, room
from fastio._storage.cache.drafts import BusyError, drafting, in_memory, when_free
from fastio._storage.cache.entries import VERSION, NotStoredError, digest
from fastio._storage.cache.indexes import checksum
from fastio._storage.streams import buffers_of, within_limit

Unpack = Callable[[], Iterable[bytes]]

# On disk, a stream may unpack to more than the limit for memory, up to this many times its size.
_USUAL_RATIO = 200
_EXPECTED_RATIO = 4

_in_memory: dict[object, int] = {}  # the bytes of each copy there


def unpacked(file: File, io: str, unpack: Unpack, kind: str = "") -> File:
    """A copy that holds what `unpack` yields, made once for each version of `file` and `kind`.

    Errors about the copy name `file`.
    """
    if file.origin is None:
        # By all its bytes and not its time, so that the copies of a file share one unpacked copy.
        stored = checksum(file, "its bytes", lambda: buffers_of(file))
        version = "unpacked-" + digest(VERSION, stored, entries.edges_of(file))
    else:
        version = "unpacked-" + digest(VERSION, file.identity, "unpacked")

    def buffers() -> Iterable[bytes]:
        if file.is_fetched:
            file.origin.prepare_scan(file)
        return within_limit(unpack(), "the unpacked file", _USUAL_RATIO * file.size)

    copy = _copy(file, io, version, f"{version}-{digest(kind)}-", buffers)
    if file.origin is not None:
        file.origin.is_unpacked = True
    return copy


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
            for buffer in unpack():
                draft.write(buffer)
            draft.finish(sync=True)
            if found := _find(file, io, prefix):  # Without locks, it may be there and in use.
                return found
            name = f"{prefix}{entries.host()}-{draft.nbytes}"
            return draft.publish(name, lambda path: _held(file, io, path))

    def stored(expected_nbytes: float) -> File:
        most = room.bound() // 2

        def attempt() -> File:
            if not holding.claim(expected_nbytes, most):
                raise BusyError
            return _find(file, io, prefix) or make()

        try:
            return when_free(attempt)
        except NotStoredError as error:
            is_full = getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if not (is_full and holding.has_company()) or expected_nbytes == math.inf:
                raise
        return stored(math.inf)  # Alone, it may fit.

    holding.rounds.has_copies = True
    holding.make_way(at_once=True)
    with errors_in(file.name):
        copy, why = None, ""
        try:
            copy = stored(_EXPECTED_RATIO * file.size)
        except NotStoredError as error:
            why = _why_not_stored(error.__cause__)
        copy = copy or _copy_in_memory(file, unpack(), why)
    holding.note(copy.size)
    return copy


def _why_not_stored(cause: BaseException | None) -> str:
    if isinstance(cause, room.NoRoomError) and (most := room.bound()) == room.CACHE_BYTES.get():
        return (
            f"the cache's {most:,} bytes (FASTIO_CACHE_BYTES raises that, and FASTIO_CACHE_DIR"
            " moves it to a larger disk) have no room for it beside the other shards in use"
        )
    said = getattr(cause, "strerror", None) or "it keeps being removed"
    return f"{entries.folder()} can't take it ({said}; FASTIO_CACHE_DIR moves the cache)"


def _copy_in_memory(file: File, buffers: Iterable[bytes], why: str) -> File:
    what, key = f"it must be kept whole, but {why}, and its copy in memory", object()

    def counted() -> Iterator[bytes]:
        most = UNPACKED_BYTES.get()
        for buffer in within_limit(buffers, what):
            _in_memory[key] += len(buffer)
            while sum(_in_memory.copy().values()) > most:
                if not holding.let_go_of_some():
                    cause = UNPACKED_BYTES.refusal(f"{what}, with the others there,")
                    raise OSError(errno.ENOSPC, cause, file.name)
            yield buffer

    _in_memory[key] = 0
    try:
        copy = in_memory(file, counted())
    except BaseException as error:
        del _in_memory[key]
        if isinstance(error, OSError) and error.filename is None:
            raise OSError(error.errno, f"{what} failed: {error.strerror}", file.name) from None
        raise
    weakref.finalize(copy, _in_memory.pop, key)
    if copy.size and not copy.mapped:
        raise OSError(errno.ENOMEM, f"{what} could not be mapped", file.name)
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
    room.mark_used(path)
    pin.release()
