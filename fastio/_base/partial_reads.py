"""How large a file a thread still fetches whole, ahead of rules that may read only parts of it."""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterator

LARGE_NBYTES = 2**21  # of a record that is not worth fetching whole for a crop

_whole_nbytes = contextvars.ContextVar("whole_nbytes", default=math.inf)
most_whole_nbytes = _whole_nbytes.get


@contextlib.contextmanager
def reading_parts(whole_nbytes: float = LARGE_NBYTES) -> Iterator[None]:
    token = _whole_nbytes.set(whole_nbytes)
    try:
        yield
    finally:
        _whole_nbytes.reset(token)
