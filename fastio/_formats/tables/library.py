"""pyarrow, which reads schemas and decodes. It never sees a mapping, and starts no thread."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from fastio._base.extras import require
from fastio._core import File
from fastio.errors import CorruptDataError, FastioError, FormatError


def pyarrow(module: str = "", path: str = "a table") -> Any:
    return require(f"pyarrow.{module}".rstrip("."), f"reading {path}")


class Stream(io.RawIOBase):
    """pyarrow turns a failed read into text, so the failure itself is kept."""

    def __init__(self, file: File) -> None:
        self._file, self._offset = file, 0
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset + (0, self._offset, self._file.size)[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size - self._offset, 0)
        try:
            data = self._file.read(self._offset, left if size < 0 else min(size, left))
        except BaseException as error:
            self.failure = error
            raise
        self._offset += len(data)
        return data


@contextlib.contextmanager
def decoding(what: str, stream: Stream | None = None) -> Iterator[None]:
    """Turns pyarrow's errors into fastio's."""
    pa = pyarrow()
    try:
        yield
    except FastioError:
        raise
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
    ) as error:
        if stream is not None and stream.failure is not None:
            raise stream.failure from None
        said = " ".join(str(error).split())[:200]
        if isinstance(error, NotImplementedError | MemoryError):
            raise FormatError(f"pyarrow can't read {what}: {said}") from error
        raise CorruptDataError(f"{what} is cut short or damaged: {said}") from error
