"""The exceptions and warnings that fastio raises."""

from __future__ import annotations

import os
from typing import Any


class FastioError(Exception):
    """The base of the errors about a file's content."""


class FormatError(FastioError, ValueError):
    """The file is not in this format, or uses something that is not supported."""


class CorruptDataError(FastioError, ValueError):
    """The file is damaged, cut short or missing a part.

    `path` is the file and `index` the record's number in that file; either may be None.
    """

    def __init__(
        self, message: str, path: str | os.PathLike[str] | None = None, index: int | None = None
    ) -> None:
        super().__init__(message)
        self.path = None if path is None else os.fspath(path)
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.path, self.index), self.__dict__


class IncompleteFileWarning(UserWarning):
    """The file's saver is still running, or never closed it cleanly."""


def corrupt(path: str, cause: str, index: int | None = None) -> CorruptDataError:
    """A CorruptDataError whose message names the file, the record and the cause."""
    if index is None:
        return CorruptDataError(f"{path}: {cause}", path)
    return CorruptDataError(f"{path}, record {index}: {cause}", path, int(index))
