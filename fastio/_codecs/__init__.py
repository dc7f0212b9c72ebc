"""Stored bytes to Python values, and back where a classic writer needs it.

A decoder does not know where its bytes came from. It raises `CorruptDataError` for damage and
`FormatError` for what it refuses, with the cause alone, and its caller adds the file and the
record with `placed`.
"""

from __future__ import annotations

from fastio.errors import CorruptDataError, FastioError, FormatError, corrupt


def placed(error: FastioError, path: str, index: int | None = None) -> FastioError:
    """`error` again, with the file and the record in front of its cause."""
    if isinstance(error, CorruptDataError):
        return error if error.path is not None else corrupt(path, str(error), index)
    where = path if index is None else f"{path}, record {index}"
    return FormatError(f"{where}: {error}")
