"""An open file as a Python file object, for the libraries that decompress."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from fastio._core import File


class FileStream(io.RawIOBase):
    """Reads through the core, so it sees the same version of the file and holds no descriptor."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer) as view:
            nbytes = min(len(view), self._file.size - self._offset)
            self._file.read_into(self._offset, view[:nbytes])
        self._offset += nbytes
        return nbytes


def pieces_of(stream: Any, nbytes: int = 2**20) -> Iterator[bytes]:
    while piece := stream.read(nbytes):
        yield piece
