"""An open file from start to end: as a Python file object, or a buffer at a time."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterable, Iterator
from typing import Any

from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio.errors import FormatError


class FileStream(io.RawIOBase):
    """Reads through the core, so it sees the same version of the file and holds no descriptor."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += (0, self._offset, self._file.size)[whence]
        if offset < 0:
            raise OSError(errno.EINVAL, "a seek to before the start", self._file.name)
        self._offset = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size - self._offset, 0)
        data = self._file.read(self._offset, left if size < 0 else min(size, left)) if left else b""
        self._offset += len(data)
        return data

    readall = read

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer) as view:
            nbytes = max(min(len(view), self._file.size - self._offset), 0)
            self._file.read_into(min(self._offset, self._file.size), view[:nbytes])
        self._offset += nbytes
        return nbytes


def buffers_of(
    file: File, start: int = 0, stop: int | None = None, nbytes: int = 2**20
) -> Iterator[bytes]:
    """The file's bytes from `start` to `stop`, `nbytes` at a time."""
    stop = file.size if stop is None else stop
    for at in range(start, stop, nbytes):
        yield file.read(at, min(nbytes, stop - at))


def within_limit(
    buffers: Iterable[bytes], what: str = "the unpacked data", at_least: int = 0
) -> Iterator[bytes]:
    """`buffers`, for a caller that keeps them all. It allows the limit, or `at_least` bytes."""
    left = max(UNPACKED_BYTES.get(), at_least)
    for buffer in buffers:
        left -= len(buffer)
        if left < 0:
            raise FormatError(UNPACKED_BYTES.refusal(what))
        yield buffer
