"""gzip and zlib through isal, which releases the GIL. No more is decompressed than is asked for."""

from __future__ import annotations

import functools
import io
import zlib
from collections.abc import Iterator
from typing import Any

from fastio._base.extras import imported, require
from fastio._core import unpacked_limit
from fastio._storage.streams import within_limit
from fastio.errors import CorruptDataError

GZIP_MAGIC = b"\x1f\x8b\x08"  # with the one compression method there is

_MAX_RATIO = 1032  # the most that deflate can give for a byte
_BUFFER_NBYTES = 2**20


@functools.cache
def _isal() -> Any:
    return require("isal.igzip_lib", "gzip data")


def wrapper_of(head: bytes) -> str | None:
    """Whether `head` could begin a "gzip" or a "zlib" stream. Other data can look like either."""
    if head.startswith(GZIP_MAGIC) and head[3:4] < b"\x20":  # no reserved flag
        return "gzip"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0:
        return None if head[1] & 0x20 else "zlib"  # 0x20: it needs a preset dictionary
    return None


def is_usual_gzip_header(head: bytes) -> bool:
    """Whether the header's last two bytes, which readers ignore, are also as writers set them."""
    level_fits = head[8:9] in (b"", b"\x00", b"\x02", b"\x04")
    return level_fits and (head[9:10] <= b"\x13" or head[9:10] == b"\xff")


def gzip(data: bytes) -> bytes:
    """One gzip member with no time stamp, so that equal data gives equal bytes."""
    # isal compresses faster but less tightly, and a dataset is written once.
    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(data) + compressor.flush()


def gunzip(data: bytes, max_length: int | None = None) -> bytes:
    """What the gzip members in `data` hold, as far as `max_length`, checked against their CRCs."""
    # The trailer's size is only a hint, but it lets the usual record be decompressed in one call.
    hint = int.from_bytes(data[-4:], "little")
    wanted = max_length is None or hint <= max_length
    if wanted and hint <= _MAX_RATIO * len(data) and hint <= unpacked_limit():
        isal = _isal()
        decompressor = isal.IgzipDecompressor(isal.DECOMP_GZIP)
        try:
            unpacked: bytes = decompressor.decompress(data, hint + 1)
        except isal.IsalError:
            pass
        else:
            if decompressor.eof and not decompressor.unused_data:
                return unpacked
    if not data and max_length != 0:
        raise CorruptDataError("the gzip stream is cut short")
    return b"".join(within_limit(stream(io.BytesIO(data), max_length)))


def unzlib(data: bytes, most: int) -> bytes:
    """What a zlib stream holds, which must end within `most` bytes."""
    isal = _isal()
    decompressor = isal.IgzipDecompressor(isal.DECOMP_ZLIB)
    try:
        contents: bytes = decompressor.decompress(data, most)
    except isal.IsalError as error:
        raise CorruptDataError(f"its gzip data is damaged ({error})") from error
    if not decompressor.eof:
        raise CorruptDataError("its gzip data is cut short, or holds more than a chunk")
    return contents


def stream(stored: Any, max_length: int | None = None) -> Iterator[bytes]:
    """A gzip stream's contents a buffer at a time, as far as `max_length`. Members are joined.

    It needs isal's file reader: its decompressor misreads a header that is split between two calls.
    """
    igzip = imported("isal.igzip")
    try:
        left = 2**63 if max_length is None else max_length
        with igzip.IGzipFile(fileobj=stored, mode="rb") as contents:
            while left and (buffer := contents.read1(min(left, _BUFFER_NBYTES))):
                left -= len(buffer)
                yield buffer
    except EOFError:
        raise CorruptDataError("the gzip stream is cut short") from None
    except (igzip.BadGzipFile, _isal().IsalError) as error:
        raise CorruptDataError(f"the gzip stream is damaged ({error})") from error
