"""Descriptors of the cache's files. Their locks die with their process, so none is ever stale."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from typing import Any

_MOST_BUFFERS = 1024  # IOV_MAX

_open: set[int] = set()


def _in_child() -> None:
    # Another thread's lock would otherwise last as long as the child, if the parent were killed.
    while _open:
        with contextlib.suppress(OSError):
            os.close(_open.pop())


os.register_at_fork(after_in_child=_in_child)


@contextlib.contextmanager
def opened(path: str, flags: int = 0) -> Iterator[int]:
    """A descriptor, whose lock ends with the block."""
    fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | flags, 0o666)
    _open.add(fd)
    try:
        yield fd
    finally:
        if fd in _open:
            unlock(fd)
            _open.discard(fd)
            os.close(fd)


def lock(fd: int, wait: bool = True) -> bool:
    """False where there are no locks. Without `wait`, raises BlockingIOError if it is held."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def unlock(fd: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)


def is_at(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def write_at(fd: int, data: Any, offset: int) -> None:
    view = memoryview(data)
    while view.nbytes:
        written = os.pwrite(fd, view, offset)
        view, offset = view.cast("B")[written:], offset + written


def write_all(fd: int, buffers: Sequence[Any]) -> None:
    """From the file's start. The kernel makes larger pages, and so fewer, for one large write."""
    offset = 0
    for k in range(0, len(buffers), _MOST_BUFFERS):
        written = os.pwritev(fd, some := buffers[k : k + _MOST_BUFFERS], offset)
        for buffer in some:
            view = memoryview(buffer)
            if written < view.nbytes:
                write_at(fd, view.cast("B")[written:], offset + written)
            written, offset = max(written - view.nbytes, 0), offset + view.nbytes
