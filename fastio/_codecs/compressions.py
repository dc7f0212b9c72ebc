"""Whole files that are compressed, with any of the usual tools."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

from fastio._base.extras import imported, require
from fastio._codecs import inflate
from fastio._core import File
from fastio._storage.streams import FileStream, pieces_of
from fastio.errors import CorruptDataError

SUFFIXES = (".gz", ".gzip", ".zz", ".zst", ".zstd", ".bz2", ".xz")

_MAGICS = {
    "zstd": re.compile(
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
    ),  # The second is pzstd's start.
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
}
_PIECE_NBYTES = 2**20
_INPUT_NBYTES = 2**11  # for one call, since only that bounds what zstd gives
_MAX_WINDOW_NBYTES = 2**31  # zstd --long=31


def compression_of(head: bytes) -> str | None:
    """The "gzip", "zstd", "bzip2" or "xz" that a file starts like. zlib has no sure sign."""
    if inflate.wrapper_of(head) == "gzip":
        return "gzip"
    return next((name for name, magic in _MAGICS.items() if magic.match(head)), None)


def without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES else name


def contents(file: File, compression: str | None) -> Iterator[bytes]:
    """What the file holds, piece by piece. Several members or frames are one stream."""
    stored = FileStream(file)
    if compression is None:
        return pieces_of(stored)
    if compression == "gzip":
        return inflate.stream(stored)
    return _members(io.BufferedReader(stored, 2**16), compression)


def decompressed(data: bytes) -> bytes:
    """What a compressed file that is in memory holds."""
    compression = compression_of(data[:16])
    if compression is None:
        raise CorruptDataError("it is not compressed with gzip, zstd, bzip2 or xz")
    if compression == "gzip":
        return inflate.gunzip(data)
    return b"".join(inflate.within_limit(_members(io.BytesIO(data), compression)))


def peek(file: File, compression: str | None, nbytes: int) -> bytes:
    """As much of the contents' first `nbytes` as can be had, for telling formats apart."""
    if compression is None:
        return file.read(0, min(file.size, nbytes))
    if compression in ("gzip", "zlib"):
        return inflate.peek(file.read(0, min(file.size, nbytes + 4096)), compression, nbytes)
    found = b""
    with contextlib.suppress(CorruptDataError):
        for piece in contents(file, compression):
            found += piece
            if len(found) >= nbytes:
                break
    return found[:nbytes]


def _library(compression: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decompressor for one member, and what that raises for damage."""
    if compression == "zstd":
        zstandard = require("zstandard", "zstd data")
        context = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_NBYTES)
        return context.decompressobj, zstandard.ZstdError
    if compression == "xz":
        lzma = imported("lzma")
        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _MAX_WINDOW_NBYTES), lzma.LZMAError
    if compression == "bzip2":
        return imported("bz2").BZ2Decompressor, OSError
    isal = imported("isal.igzip_lib")
    return lambda: isal.IgzipDecompressor(isal.DECOMP_ZLIB), isal.IsalError


def _members(stored: Any, compression: str) -> Iterator[bytes]:
    """These libraries' file readers would end in silence at a cut or damaged member."""
    new, damage = _library(compression)
    member, data = new(), b""
    limit = (_PIECE_NBYTES,) if hasattr(member, "needs_input") else ()
    while data := data or stored.read(_INPUT_NBYTES):
        if member.eof:  # Zeros may pad a member, and another may follow it.
            if not (data := data.lstrip(b"\0")):
                continue
            member = new()
        try:
            piece = member.decompress(data, *limit)
            yield piece
            # isal may still hold output when it says that it needs input.
            while limit and piece and not member.eof:
                yield (piece := member.decompress(b"", *limit))
        except damage as error:
            raise CorruptDataError(f"the {compression} stream is damaged ({error})") from error
        data = member.unused_data
    if not member.eof:
        raise CorruptDataError(f"the {compression} stream is cut short")
