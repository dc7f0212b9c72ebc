"""The exceptions and warnings that fastio raises."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any

# torch's DataLoader sends a worker's exception as its type and its printed traceback, and calls
# the type on that text. So in a worker, and only there, the text ends with path and index.
_JSON_STRING = r'"(?:[^"\\\n]|\\["\\bfnrt]|\\u[0-9a-f]{4})*"'
_PLACE = rf"(?m)^\(path=(null|{_JSON_STRING}), index=(null|0|[1-9][0-9]*)\)$"


class FastioError(Exception):
    """The base of the errors about a file's content.

    `path` is the file and `index` the record's number in that file; either may be None.
    """

    path: str | None = None
    index: int | None = None
    _cause: str | None = None

    @property
    def cause(self) -> str:
        """What is wrong, without the file and the record."""
        return Exception.__str__(self) if self._cause is None else self._cause


class FormatError(FastioError, ValueError):
    """The file is not in this format, or uses something that is not supported."""


class CorruptDataError(FastioError, ValueError):
    """The file is damaged, cut short or missing a part.

    Args:
        message: What is wrong, and where.
        path: The file.
        index: The record's number in that file.
    """

    def __init__(
        self, message: str, path: str | os.PathLike[str] | None = None, index: int | None = None
    ) -> None:
        super().__init__(message)
        if path is None and index is None and (places := re.findall(_PLACE, str(message))):
            path, index = (json.loads(text, strict=False) for text in places[-1])
        self.path = None if path is None else os.fspath(path)
        self.index = index

    def __str__(self) -> str:
        data = sys.modules.get("torch.utils.data")
        if getattr(data, "get_worker_info", lambda: None)() is None:
            return super().__str__()
        path = "null" if self.path is None else json.dumps(os.fsdecode(self.path))
        index = "null" if self.index is None else self.index
        return f"{super().__str__()}\n(path={path}, index={index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.path, self.index), self.__dict__


class IncompleteFileWarning(UserWarning):
    """The file's saver is still running, or never closed it cleanly."""
