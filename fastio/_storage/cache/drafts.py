"""Writing a file into the cache, so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fastio._base import stopping
from fastio._base.extras import imported
from fastio._core import File
from fastio._storage.cache import holding, locks, room
from fastio._storage.cache.entries import NotStoredError, digest, entry_of, host, storing

T = TypeVar("T")

_MOST_AHEAD_NBYTES = 2**26
_SHORTEST_POLL_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 0.05


class BusyError(Exception):
    """Another thread or process is drafting the same thing."""


class Draft:
    """Its size is the room that it has been given, so that all who count the cache see that.

    Each method raises NotStoredError if the cache can't take it.
    """

    def __init__(self, path: str, fd: int) -> None:
        self.path, self.nbytes, self.is_published = path, 0, False
        self._fd, self._room = fd, 0

    def _reserve(self, nbytes: int, is_urgent: bool) -> None:
        """What `is_urgent` has shards closed for its sake, and only then indexes evicted."""
        holding.make_way(at_once=is_urgent)
        with storing():
            while is_urgent and room.on_disk(nbytes) <= room.bound():
                with contextlib.suppress(room.NoRoomError):
                    return self._grow(nbytes, spares_indexes=True, insists=True)
                if not holding.let_go_of_some():
                    break
            self._grow(nbytes, insists=is_urgent)

    def _grow(self, nbytes: int, **options: bool) -> None:
        needed = room.on_disk(nbytes)
        if needed > room.bound_up_to(needed):
            raise room.NoRoomError
        # One block more is for the entry's folder, which may be new.
        with room.taking(self.path, needed - self._room + room.BLOCK_NBYTES, **options):
            os.ftruncate(self._fd, nbytes)
        self._room = needed

    def fill(self, buffers: Sequence[Any]) -> None:
        """Writes all that it is to hold, if that fits within the bound."""
        nbytes = sum([memoryview(buffer).nbytes for buffer in buffers])
        self._reserve(nbytes, is_urgent=False)
        with storing():
            locks.write_all(self._fd, buffers)
        self.nbytes = nbytes

    def write(self, data: Any) -> None:
        if (needed := self.nbytes + memoryview(data).nbytes) > self._room:
            ahead = min(needed // 8, _MOST_AHEAD_NBYTES, room.bound() // 32)
            self._reserve(needed + ahead, is_urgent=True)
        try:  # Not `storing`, whose cost shows in a stream of small buffers.
            locks.write_at(self._fd, data, self.nbytes)
        except OSError as error:
            raise NotStoredError from error
        self.nbytes = needed

    @storing()
    def finish(self, sync: bool = False) -> None:
        is_less = room.on_disk(self.nbytes) < self._room
        with room.taking(self.path, 0) if is_less else contextlib.nullcontext():
            os.ftruncate(self._fd, self.nbytes)
        if sync:
            os.fsync(self._fd)

    def publish(self, name: str, opener: Callable[[str], Any] = str) -> Any:
        """Returns what `opener` makes of the new path. Nothing is evicted until then."""
        path = f"{self.path.rpartition('/')[0]}/{name}"
        with storing(), room.renaming(self.nbytes):
            # If the cache was deleted meanwhile, another's draft may have taken this one's place.
            if not locks.is_at(self._fd, self.path):
                raise NotStoredError
            os.rename(self.path, path)
            if not locks.is_at(self._fd, path):
                _remove(path)
                raise NotStoredError
            self.path, self.is_published = path, True
            locks.unlock(self._fd)
            return opener(path)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            if not locks.is_at(self._fd, self.path):
                return
        if self._room:
            with contextlib.suppress(OSError), room.taking(self.path, 0):
                os.unlink(self.path)
        _remove(self.path)


@contextlib.contextmanager
def drafting(file: File | str, name: str) -> Iterator[Draft]:
    """Of all who draft one `name` for a data file, one at a time does. The others get BusyError.

    So look again within the block whether it has been made meanwhile.
    """
    # The folder or the draft may be removed at any moment until it is locked.
    for attempt in range(100):
        with contextlib.ExitStack() as stack:
            with storing():
                path = f"{entry_of(file)}/draft-{digest(name, host())}"
                try:
                    if attempt:
                        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
                    fd = stack.enter_context(locks.opened(path, os.O_CREAT))
                    if not locks.lock(fd, wait=False):  # There are no locks, so each makes its own.
                        _remove(path)
                        path += os.urandom(8).hex()
                        fd = stack.enter_context(locks.opened(path, os.O_CREAT | os.O_EXCL))
                except FileNotFoundError:
                    continue
                except BlockingIOError:
                    raise BusyError from None
                if not locks.is_at(fd, path):
                    continue
            draft = Draft(path, fd)
            try:
                yield draft
            finally:
                if not draft.is_published:
                    draft.discard()
            return
    raise NotStoredError


def when_free(find_or_make: Callable[[], T]) -> T:
    """Calls it again for as long as it raises BusyError.

    Blocking on the draft's lock could last for ever: the draft becomes the published file, which
    its readers keep locked for as long as they have it open.
    """
    began = time.monotonic()
    while True:
        with contextlib.suppress(BusyError):
            return find_or_make()
        stopping.check()
        seconds = _SHORTEST_POLL_SECONDS + (time.monotonic() - began) / 16
        time.sleep(min(seconds, _LONGEST_POLL_SECONDS))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def in_memory(file: File, buffers: Iterable[Any]) -> File:
    """In place of a file in the cache, where that can't take it. Only its mapping keeps it."""
    has_memfd = hasattr(os, "memfd_create")
    with (
        open(os.memfd_create("fastio"), "wb")
        if has_memfd
        else imported("tempfile").TemporaryFile() as out
    ):
        out.writelines(buffers)
        out.flush()
        return File(f"/dev/fd/{out.fileno()}", "mmap", copy_of=file.name)
