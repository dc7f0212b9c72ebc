"""Whole files that are compressed, with any of the usual tools."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastio._base.extras import imported, require
from fastio._codecs import inflate
from fastio._core import File
from fastio._storage import cache
from fastio._storage.streams import FileStream, buffers_of, within_limit
from fastio.errors import CorruptDataError

SUFFIXES = (".gz", ".gzip", ".zz", ".zst", ".zstd", ".bz2", ".xz")

_MAGICS = {
    # pzstd starts with a skippable frame, which has the second.
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
}
_INPUT_NBYTES = 2**11  # for one call, since nothing else bounds what zstd gives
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
    """What the file holds, a buffer at a time. Several members or frames are one stream."""
    if compression is None:
        return buffers_of(file)
    if compression == "gzip":
        return inflate.stream(FileStream(file))
    return decompress(_inputs(FileStream(file)), compression)


def unpacked(file: File, compression: str | None, io: str) -> File:
    """A file of its `contents`: a copy in the cache, or the file itself if it is plain."""
    if compression is None:
        return file
    return cache.unpacked(file, io, lambda: contents(file, compression))


def decompressed(data: bytes) -> bytes:
    """What a compressed file that is in memory holds."""
    compression = compression_of(data[:16])
    if compression is None:
        raise CorruptDataError("it is not compressed with gzip, zstd, bzip2 or xz")
    if compression == "gzip":
        return inflate.gunzip(data)
    return b"".join(within_limit(decompress(_inputs(io.BytesIO(data)), compression)))


def peek(file: File, compression: str | None, nbytes: int) -> bytes:
    """As much of the contents' first `nbytes` as can be had, for telling formats apart."""
    if compression is None:
        return file.head(nbytes)
    stored: Iterable[bytes] = _inputs(FileStream(file))
    if compression in ("gzip", "zlib"):  # They give output at once, so little need be fetched.
        stored = [file.head(nbytes + 4096)]
    found = b""
    with contextlib.suppress(CorruptDataError):
        for buffer in decompress(stored, compression, nbytes):
            found += buffer
            if len(found) >= nbytes:
                break
    return found[:nbytes]


def _inputs(stream: Any) -> Iterator[bytes]:
    return iter(functools.partial(io.BufferedReader(stream, 2**16).read, _INPUT_NBYTES), b"")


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
    flag = getattr(isal, f"DECOMP_{compression.upper()}")  # gzip, zlib or deflate
    return lambda: isal.IgzipDecompressor(flag), isal.IsalError


def decompress(stored: Iterable[bytes], compression: str, nbytes: int = 2**20) -> Iterator[bytes]:
    """What these buffers hold, `nbytes` at a time where the library allows.

    The libraries' own file readers would end in silence at a cut or damaged member.
    """
    new, damage = _library(compression)
    member = new()
    limit = (nbytes,) if hasattr(member, "needs_input") else ()
    for data in stored:
        # Zeros may pad a member, and another may follow it.
        while data := data.lstrip(b"\0") if member.eof else data:
            member = new() if member.eof else member
            try:
                yield (buffer := member.decompress(data, *limit))
                # isal may still hold output when it says that it needs input.
                while limit and buffer and not member.eof:
                    yield (buffer := member.decompress(b"", *limit))
            except damage as error:
                raise CorruptDataError(f"the {compression} stream is damaged ({error})") from error
            data = member.unused_data
    if not member.eof:
        raise CorruptDataError(f"the {compression} stream is cut short")
