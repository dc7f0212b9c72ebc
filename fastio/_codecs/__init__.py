"""Stored bytes to Python values, and back where a classic writer needs it.

A decoder does not know where its bytes came from. It raises `CorruptDataError` for damage and
`FormatError` for what it refuses, with the cause alone, and its caller adds the file and the
record with `placed`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.errors import CorruptDataError, FastioError, FormatError, corrupt, place


def cause_of(error: FastioError) -> str:
    """The message as it was given. In a DataLoader worker, `str` adds a line to it."""
    return Exception.__str__(error)


def placed(error: FastioError, path: str, index: int | None = None) -> FastioError:
    """`error` again, with the file and the record in front of its cause."""
    cause = cause_of(error)
    if isinstance(error, CorruptDataError):
        return error if error.path is not None else corrupt(path, cause, index)
    return error if cause.startswith(path) else FormatError(f"{place(path, index)}: {cause}")


def decode_all(
    decode: Callable[[bytes], Any], stored: list[bytes], path: str, numbers: NDArray[np.int64]
) -> list[Any]:
    """Decode `stored`, which are the records `numbers` of the file `path`."""
    records: list[Any] = []
    try:
        for data in stored:
            records.append(decode(data))
    except FastioError as error:
        raise placed(error, path, int(numbers[len(records)])) from error
    except Exception as error:  # from the user's own codec, so it keeps its type
        if hasattr(error, "add_note"):
            error.add_note(f"while decoding {path}, record {numbers[len(records)]}")
        raise
    return records
