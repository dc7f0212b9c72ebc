"""gzip and zlib through isal, which releases the GIL, never unpacking more than was asked for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from fastio._extras import require
from fastio._limits import UNPACKED_BYTES
from fastio.errors import CorruptDataError, FormatError

GZIP_MAGIC = b"\x1f\x8b\x08"  # with the one compression method there is

_MAX_RATIO = 1032  # the most that deflate can give for a byte
_PART_NBYTES = 2**16  # of input, for one call
_PIECE_NBYTES = 2**20  # of output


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
    import zlib  # isal packs faster but less tightly, and a data set is written once

    packer = zlib.compressobj(wbits=31)
    return packer.compress(data) + packer.flush()


def gunzip(data: bytes, max_length: int | None = None) -> bytes:
    """What the gzip members in `data` hold, as far as `max_length`, checked against their CRCs."""
    # The trailer's size is only a hint, but it lets the usual record be unpacked in one call.
    hint = int.from_bytes(data[-4:], "little")
    wanted = max_length is None or hint <= max_length
    if wanted and hint <= _MAX_RATIO * len(data) and hint <= UNPACKED_BYTES.get():
        isal = _isal()
        unpacker = isal.IgzipDecompressor(isal.DECOMP_GZIP)
        try:
            unpacked: bytes = unpacker.decompress(data, hint + 1)
        except isal.IsalError:
            pass
        else:
            if unpacker.eof and not unpacker.unused_data:
                return unpacked
    return b"".join(within_limit(stream([data], "gzip", max_length)))


def peek(head: bytes, wrapper: str, nbytes: int) -> bytes:
    """As much of a stream's first `nbytes` as its `head` gives, for telling formats apart."""
    found = b""
    with contextlib.suppress(CorruptDataError):
        for piece in stream([head], wrapper, nbytes):
            found += piece
    return found


def within_limit(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """`pieces`, for a caller that keeps them all in memory."""
    left = UNPACKED_BYTES.get()
    for piece in pieces:
        left -= len(piece)
        if left < 0:
            raise FormatError(UNPACKED_BYTES.refusal("the unpacked data"))
        yield piece


def stream(
    chunks: Iterable[bytes], wrapper: str = "gzip", max_length: int | None = None
) -> Iterator[bytes]:
    """Unpack `chunks` piece by piece, as far as `max_length`. Several members are one stream."""
    isal = _isal()
    flag = isal.DECOMP_GZIP if wrapper == "gzip" else isal.DECOMP_ZLIB
    left = 2**63 if max_length is None else max_length
    feed = _Feed(chunks)
    while True:
        unpacker = isal.IgzipDecompressor(flag)
        starved = True
        while not unpacker.eof:
            if not left:
                return
            # With its input used up, isal may still hold output, so ask before calling it cut.
            data = feed.take() if unpacker.needs_input else b""
            if starved and unpacker.needs_input and not data:
                raise CorruptDataError(f"the {wrapper} stream is cut short")
            try:
                piece = unpacker.decompress(data, min(left, _PIECE_NBYTES))
            except isal.IsalError as error:
                raise CorruptDataError(f"the {wrapper} stream is damaged ({error})") from error
            starved = not piece
            left -= len(piece)
            if piece:
                yield piece
        if not left or not feed.next_member(unpacker.unused_data):
            return


class _Feed:
    """Input in small parts: isal copies what it does not use, at the end of every member."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._parts = (
            chunk[at : at + _PART_NBYTES]
            for chunk in chunks
            for at in range(0, len(chunk), _PART_NBYTES)
        )
        self._held = b""
        self._hold(b"")

    def take(self) -> bytes:
        held, self._held = self._held, b""
        return held or next(self._parts, b"")

    def next_member(self, unused: bytes) -> bool:
        """Pass the zeros that tapes and block devices pad with, and say whether more follows."""
        while not (unused := unused.lstrip(b"\0")):
            if not (unused := next(self._parts, b"")):
                return False
        self._hold(unused)
        return True

    def _hold(self, held: bytes) -> None:
        # isal misreads a header that reaches it in parts, so have enough in hand for a whole one.
        while len(held) < 4096 and (part := next(self._parts, b"")):
            held += part
        self._held = held
