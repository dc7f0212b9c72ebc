"""The files in a tar archive: ustar, with GNU's and PAX's long names and large sizes.

`tarfile` takes ten times as long, and takes a cut or damaged archive for one that has ended.
"""

from __future__ import annotations

import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from fastio._core import File
from fastio._storage.streams import buffers_of
from fastio.errors import CorruptDataError, FormatError

BLOCK = 512

_ZEROS = bytes(BLOCK)
_REGULAR, _EMPTY, _EXTENDING = b"0\x007", b"123456", b"xXLKg"
_LINKS, _SYMBOLIC = b"12", ord("2")
_MOST_EXTENDED_NBYTES = 2**20
_pax_entry = re.compile(rb"(\d{1,9}) ([^=]*)=").match
_CUT = "the archive is cut short"


class Member(NamedTuple):
    start: int  # of its first header
    name: bytes
    is_file: bool
    offset: int
    nbytes: int
    target: bytes | None = None  # for a link, the path in the archive that it leads to


def _number(field: bytes) -> int:
    if (digits := field.rstrip(b"\0 ")).isdigit():
        return int(digits, 8)
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    text = field.partition(b"\0")[0].strip()
    if text.strip(b"01234567"):
        raise ValueError
    return int(text or b"0", 8)


def is_header(block: bytes) -> bool:
    """By its checksum, which old programs took over signed bytes."""
    if len(block) < BLOCK:
        return False
    try:
        stored = _number(block[148:156])
    except ValueError:
        return False
    # The low half of an Adler-32 is one more than the sum, which half a block can't overflow.
    halves = (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:BLOCK]) & 0xFFFF)
    total = halves - 2 - sum(block[148:156]) + 8 * ord(" ")
    return stored == total or stored == total - 256 * sum(byte > 127 for byte in block[:BLOCK])


def _pax(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each entry is its own size, a space, key=value and a newline."""
    at = 0
    while at < len(text) and text[at]:
        match = _pax_entry(text, at)
        if not match or text[(end := at + int(match[1])) - 1 : end] != b"\n" or end <= match.end():
            raise ValueError
        yield match[2], text[match.end() : end - 1]
        at = end


def member_at(file: File, start: int) -> Member | None:
    """None at a block of zeros."""
    at = start
    extended: dict[bytes, bytes] = {}
    try:
        while True:
            if at + BLOCK > file.size:
                detail = "; it has no closing block" if at == file.size else ""
                raise CorruptDataError(_CUT + detail)
            header = file.read(at, BLOCK)
            if header == _ZEROS and at == start:
                return None
            if not is_header(header):
                raise ValueError
            kind, nbytes, at = header[156], _number(header[124:136]), at + BLOCK
            if kind not in _EXTENDING:
                break
            if nbytes > _MOST_EXTENDED_NBYTES:
                raise ValueError
            if at + nbytes > file.size:
                raise CorruptDataError(_CUT)
            if kind in b"xX":
                extended.update(_pax(file.read(at, nbytes)))
            elif kind in b"LK":
                key = b"path" if kind in b"L" else b"linkpath"
                extended[key] = file.read(at, nbytes).partition(b"\0")[0]
            elif kind in b"g":  # It belongs to no member.
                return Member(start, b"", False, at, nbytes)
            at += nbytes + -nbytes % BLOCK
        if b"size" in extended and (nbytes := int(extended[b"size"])) < 0:
            raise ValueError
    except CorruptDataError:
        raise
    except ValueError:
        raise CorruptDataError(f"the header at byte {start:,} is damaged") from None

    name = extended.get(b"path") or header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0" and b"path" not in extended:
        name = header[345:500].partition(b"\0")[0] + b"/" + name
    if kind in b"SM" or (extended and any(key.startswith(b"GNU.sparse") for key in extended)):
        raise FormatError(
            f"{name.decode(errors='replace')!r} is sparse or split; pack it with plain tar -c"
        )
    nbytes = 0 if kind in _EMPTY else nbytes
    if at + nbytes > file.size:
        raise CorruptDataError(f"{_CUT}, in {name.decode(errors='replace')!r}")
    if kind in _LINKS:
        target = extended.get(b"linkpath") or header[157:257].partition(b"\0")[0]
        if kind == _SYMBOLIC:
            target = posixpath.join(posixpath.dirname(name), target)
        return Member(start, name, False, at, 0, posixpath.normpath(target))
    return Member(start, name, kind in _REGULAR and not name.endswith(b"/"), at, nbytes)


def members(file: File) -> Iterator[Member | None]:
    """None stands between archives that were joined end to end."""
    at = 0
    while True:
        while (member := member_at(file, at)) is not None:
            yield member
            at = member.offset + member.nbytes + -member.nbytes % BLOCK
        end = at
        for buffer in buffers_of(file, end, nbytes=2**16):
            at += len(buffer) - len(rest := buffer.lstrip(b"\0"))
            if rest:
                break
        else:
            return
        at -= at % BLOCK
        if at - end < 2 * BLOCK:
            raise CorruptDataError(f"the header at byte {end:,} is all zeros, but more follows it")
        yield None
