"""Which of the things that a user gives are secrets, and where those may go."""

from __future__ import annotations

import contextlib
import contextvars
import re
import types
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

_SECRET_NAME = re.compile(
    r"(?i)key|token|secret|pass|pwd?$|sas|credential|auth(?!or$|ority)|cookie|session(?!_name)|jwt"
    r"|sig$|(?<!skip_)signature|^code$"
)
_NAMES_A_FILE = re.compile(r"(?i)(_file|_path|application_credentials)$")
_PLAIN_HEADER = re.compile(r"(?i)accept.*|user-agent|cache-control|content-type")
_LONGEST_PLAIN_VALUE = 12  # in a query. One that is longer may be a key, under any name.

is_sending = contextvars.ContextVar("is_sending", default=False)


@contextlib.contextmanager
def sending() -> Iterator[None]:
    """Lets any pickler take secrets within the block, for a task that goes to an executor."""
    token = is_sending.set(True)
    try:
        yield
    finally:
        is_sending.reset(token)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_FILE.search(name)


def secrets_in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    yield from filter(None, (parts.username, parts.password))
    for name, _, value in (part.rpartition("=") for part in parts.query.split("&")):
        if is_secret_name(name) or len(value) > _LONGEST_PLAIN_VALUE:
            yield value


def secrets_in(settings: Mapping[Any, Any], are_headers: bool = False) -> Iterator[Any]:
    """Of `storage_options` or the environment. An object may hold anything, so it is one."""
    for key, value in settings.items():
        name = str(key)
        if isinstance(value, Mapping):
            yield from secrets_in(value, "header" in name.lower())
        elif isinstance(value, int | float | timedelta | types.FunctionType | None):
            continue
        elif not _PLAIN_HEADER.fullmatch(name) if are_headers else is_secret_name(name):
            yield value
        elif isinstance(value, str) and "://" in value:
            with contextlib.suppress(ValueError):
                yield from secrets_in_url(value)
