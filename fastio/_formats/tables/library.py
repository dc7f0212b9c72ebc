"""pyarrow, which reads schemas and decodes. It never sees a mapping, and starts no thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from fastio._base.extras import require
from fastio._storage.streams import FileStream
from fastio.errors import CorruptDataError, FastioError, FormatError

_BUILTIN_ERRORS = (OSError, ValueError, TypeError, LookupError, ArithmeticError)


def pyarrow(module: str = "", path: str = "a table") -> Any:
    return require(f"pyarrow.{module}".rstrip("."), f"reading {path}")


class Stream(FileStream):
    """pyarrow turns a failed read into text, so the failure itself is kept."""

    failure: BaseException | None = None

    def read(self, size: int = -1) -> bytes:
        try:
            return super().read(size)
        except BaseException as error:
            self.failure = error
            raise


@contextlib.contextmanager
def decoding(what: str, stream: Stream | None = None) -> Iterator[None]:
    """Turns pyarrow's errors into fastio's."""
    pa = pyarrow()
    try:
        yield
    except FastioError:
        raise
    except (pa.ArrowException, *_BUILTIN_ERRORS) as error:
        if stream is not None and stream.failure is not None:
            raise stream.failure from None
        said = " ".join(str(error).split())[:200]
        if isinstance(error, NotImplementedError | MemoryError):
            raise FormatError(f"pyarrow can't read {what}: {said}") from error
        raise CorruptDataError(f"{what} is cut short or damaged: {said}") from error
