"""What a process and its helper say to each other.

Each call has a socket of its own, so threads need no lock, and closing it cancels the call. The
caller sends (name, arguments). The helper answers with (kind, value), until the kind is "result" or
"error": the "data" of a download, a "warning", or the "progress" in bytes, which also shows that it
is alive.
"""

from __future__ import annotations

import pickle
import struct
from typing import Any, NamedTuple

from fastio._base.limits import Limit

RETRY_SECONDS = Limit("FASTIO_RETRY_SECONDS", 120, "seconds")
HEARTBEAT_SECONDS = 0.5
SIZE = struct.Struct("<Q")
UNSIZED = -1

Ranges = list[tuple[int, int]]  # each one's start and stop


class Stat(NamedTuple):
    size: int  # UNSIZED where only a download can tell
    etag: str | None
    modified: float  # 0 if the server does not say
    is_ranged: bool = True  # False where the server is known to ignore Range
    is_gzipped: bool | None = None  # by its Content-Encoding, which a listing does not have


class Address(NamedTuple):
    name: str  # for errors
    url: str  # with its secrets; one of hf:// has its commit
    options: bytes  # storage_options, pickled

    def __repr__(self) -> str:  # Some tracebacks show each frame's variables.
        return f"Address({self.name!r})"


class Wanted(NamedTuple):
    address: Address
    stat: Stat
    copy: str  # the path in the cache
    ranges: Ranges


class IgnoresRangeError(Exception):
    """The server of the object that is its argument sends all of it, whatever is asked for."""


class OptionsError(ValueError):
    """No request can be made of this URL with these options."""


def framed(message: Any) -> tuple[bytes, bytes]:
    data = pickle.dumps(message, 5)
    return SIZE.pack(len(data)), data
