"""gzip and zlib through isal, which releases the GIL, never unpacking more than was asked for."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Iterable, Iterator
from typing import Any

from fastio._base.extras import imported, require
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import unpacked_limit
from fastio.errors import CorruptDataError, FormatError

GZIP_MAGIC = b"\x1f\x8b\x08"  # with the one compression method there is

_MAX_RATIO = 1032  # the most that deflate can give for a byte
_PIECE_NBYTES = 2**20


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
    import zlib  # isal compresses faster but less tightly, and a data set is written once

    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(data) + compressor.flush()


def gunzip(data: bytes, max_length: int | None = None) -> bytes:
    """What the gzip members in `data` hold, as far as `max_length`, checked against their CRCs."""
    # The trailer's size is only a hint, but it lets the usual record be unpacked in one call.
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


def unzlib(data: bytes, most: int) -> bytes | None:
    """What a zlib stream holds, or None if it does not end within `most` bytes."""
    isal = _isal()
    decompressor = isal.IgzipDecompressor(isal.DECOMP_ZLIB)
    try:
        contents: bytes = decompressor.decompress(data, most)
    except isal.IsalError as error:
        raise CorruptDataError(f"its gzip data is damaged ({error})") from error
    return contents if decompressor.eof else None


def raw_stream(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What bare deflate data holds, as far as it goes. The caller checks its size and checksum."""
    isal = _isal()
    decompressor = isal.IgzipDecompressor(isal.DECOMP_DEFLATE)
    try:
        for piece in pieces:
            while not decompressor.eof and (piece or not decompressor.needs_input):
                yield decompressor.decompress(piece, _PIECE_NBYTES)
                piece = b""
    except isal.IsalError as error:
        raise CorruptDataError(f"its compressed data is damaged ({error})") from error


def crc32(data: bytes, crc: int) -> int:
    return int(imported("isal.isal_zlib").crc32(data, crc))


def peek(head: bytes, wrapper: str, nbytes: int) -> bytes:
    """As much of a stream's first `nbytes` as its `head` gives, for telling formats apart."""
    isal = _isal()
    flag = isal.DECOMP_GZIP if wrapper == "gzip" else isal.DECOMP_ZLIB
    found = b""
    with contextlib.suppress(isal.IsalError):
        while head and len(found) < nbytes:
            member = isal.IgzipDecompressor(flag)
            found += member.decompress(head, nbytes - len(found))
            head = member.unused_data.lstrip(b"\0")
    return found


def within_limit(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """`pieces`, for a caller that keeps them all in memory."""
    left = UNPACKED_BYTES.get()
    for piece in pieces:
        left -= len(piece)
        if left < 0:
            raise FormatError(UNPACKED_BYTES.refusal("the unpacked data"))
        yield piece


def stream(stored: Any, max_length: int | None = None) -> Iterator[bytes]:
    """A gzip stream's contents piece by piece, as far as `max_length`. Members are joined."""
    igzip = imported("isal.igzip")
    try:
        left = 2**63 if max_length is None else max_length
        with igzip.IGzipFile(fileobj=stored, mode="rb") as contents:
            while left and (piece := contents.read1(min(left, _PIECE_NBYTES))):
                left -= len(piece)
                yield piece
    except EOFError:
        raise CorruptDataError("the gzip stream is cut short") from None
    except (igzip.BadGzipFile, _isal().IsalError) as error:
        raise CorruptDataError(f"the gzip stream is damaged ({error})") from error
