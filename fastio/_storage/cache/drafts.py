"""Writing a file into the cache, so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from fastio._base import stopping
from fastio._storage.cache import locks, room
from fastio._storage.cache.entries import digest, host

T = TypeVar("T")

_MOST_AHEAD_NBYTES = 2**26
_SHORTEST_POLL_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 0.05


class BusyError(Exception):
    """Another thread or process is drafting the same thing."""


class Draft:
    """Its size is the room that it has been given, so that all who count the cache see that."""

    def __init__(self, path: str, fd: int) -> None:
        self.path, self.nbytes = path, 0
        self._fd, self._room = fd, 0
        self._is_published = False

    def reserve(self, nbytes: int, may_pass: bool = False) -> None:
        nbytes = room.on_disk(nbytes)
        # One block more is for the entry's folder, which may be new or have grown.
        with room.taking(nbytes - self._room + room.BLOCK_NBYTES, may_pass):
            os.ftruncate(self._fd, nbytes)
        self._room = nbytes

    def write(self, data: Any) -> None:
        """What was not reserved may pass the bound."""
        view = memoryview(data)
        view = view.cast("B") if view.nbytes else memoryview(b"")
        if (needed := self.nbytes + len(view)) > self._room:
            self.reserve(needed + min(needed // 8, _MOST_AHEAD_NBYTES), may_pass=True)
        while view:
            written = os.pwrite(self._fd, view, self.nbytes)
            view, self.nbytes = view[written:], self.nbytes + written

    def finish(self, sync: bool = False) -> None:
        os.ftruncate(self._fd, self.nbytes)
        if sync:
            os.fsync(self._fd)

    def publish(self, name: str, opener: Callable[[str], Any] = str) -> Any:
        """Returns what `opener` makes of the new path. Nothing is evicted until then."""
        path = os.path.join(os.path.dirname(self.path), name)
        with room.unchanged():
            os.rename(self.path, path)
            self._is_published = True
            locks.unlock(self._fd)
            return opener(path)


@contextlib.contextmanager
def drafting(entry: str, name: str) -> Iterator[Draft]:
    """Of all who draft one `name`, one at a time does. So look first whether it is made by now.

    Raises BusyError while another does.
    """
    path = os.path.join(entry, f"draft-{digest(name, host())}")
    for _ in range(100):  # The folder or the draft may be removed at any moment until it is locked.
        with contextlib.ExitStack() as stack:
            try:
                os.makedirs(entry, 0o700, exist_ok=True)
                fd = stack.enter_context(locks.opened(path, os.O_CREAT))
                if not locks.lock(fd, wait=False):  # Then each process makes its own.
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
                if not draft._is_published:
                    _remove(path)
            return
    raise FileNotFoundError(f"{entry} keeps being removed")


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


def in_memory() -> IO[bytes]:
    """Where a draft can't be had. A mapping of /dev/fd/N keeps it once it is closed."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("fastio"), "wb")
    return tempfile.TemporaryFile()
