"""Errors that name a file and a record, and warnings.

Code that does not know where its bytes came from raises `CorruptDataError(cause)` for damage and
`FormatError(cause)` for what it refuses. Its caller adds the file and the record with `placed`.

An error that `bad_record` has marked is one that `Loader(skip_bad=)` may skip. Code that raises
another in its place keeps the mark with `reworded`.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any, TypeVar

from fastio.errors import CorruptDataError, FastioError, FormatError

Failure = TypeVar("Failure", bound=FastioError)
Error = TypeVar("Error", bound=BaseException)

REPLACED = "the file was replaced or changed after it was opened"


def place(path: str | None, index: int | None = None) -> str:
    """How a message names a file, a record, or both."""
    if index is None:
        return str(path)
    return f"record {index}" if path is None else f"{path}, record {index}"


def failure(
    kind: type[Failure], path: str | None, cause: str, index: int | None = None, message: str = ""
) -> Failure:
    """The error, with a `message` of its own where "file, record: cause" would not read well."""
    index = None if index is None else int(index)
    error = kind(message or f"{place(path, index)}: {cause}")
    error.path, error.index, error._cause = path, index, cause
    return error


def corrupt(path: str, cause: str, index: int | None = None) -> CorruptDataError:
    return failure(CorruptDataError, path, cause, index)


def unsupported(path: str | None, cause: str, index: int | None = None) -> FormatError:
    return failure(FormatError, path, cause, index)


def refused(path: str, predicate: str) -> FormatError:
    """A FormatError that reads as a sentence about the file: "a.mdb is not an LMDB file"."""
    return failure(FormatError, path, f"it {predicate}", message=f"{path} {predicate}")


def replaced(path: str) -> CorruptDataError:
    return corrupt(path, REPLACED)


def bad_record(error: Error) -> Error:
    """Marks an error as the fault of one record's own content, which was read without a fault.

    The record must raise it in any batch, also alone: that is how the loader finds its row. It is
    not for an OSError, a checksum, a damaged container, a wrong option or a user's function.
    """
    vars(error)["_is_bad_record"] = True
    return error


def is_bad_record(error: object) -> bool:
    return getattr(error, "_is_bad_record", False)


def reworded(original: object, error: Error) -> Error:
    """`error`, which is of a bad record if `original` is."""
    return bad_record(error) if is_bad_record(original) else error


def placed(error: FastioError, path: str, index: int | None = None) -> FastioError:
    """`error` with this file and record, unless it names a file already."""
    if error.path is not None:
        return error
    return reworded(error, failure(type(error), path, error.cause, index))


class errors_in:
    """Places the errors of a block. It is entered often, and a generator would be slower."""

    def __init__(self, path: str, index: int | None = None) -> None:
        self._path, self._index = path, index

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FastioError):
            raise placed(error, self._path, self._index) from error.__cause__


def some_of(items: Sequence[Any], shown: int = 3) -> str:
    """A list for a message, which stays short however long the list is."""
    more = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(map(str, items[:shown])) + more


def size_of(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.1f} MB" if nbytes < 1e10 else f"{nbytes / 1e9:,.0f} GB"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blames the nearest caller outside fastio."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastio."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
