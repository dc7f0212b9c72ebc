"""Find the lines of UTF-8 text as people save it, a block at a time, with no object per line."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import failure
from fastio._base.limits import UNPACKED_BYTES
from fastio.errors import CorruptDataError, FormatError

Read = Callable[[int, int], bytes]  # an offset and a size

_BLOCK_NBYTES = 2**20
_COUNTED_NBYTES = 2**17
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Block(NamedTuple):
    """Whole lines from `offset` on. `starts` and `ends` are within `text`, and skip blank lines."""

    offset: int
    text: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


def blocks(read: Read, size: int) -> Iterator[Block]:
    """Only a line feed ends a line. Carriage returns before it and a mark in front are left out."""
    offset = 0
    while offset < size:
        text = read(offset, min(_BLOCK_NBYTES, size - offset))
        if offset + len(text) < size:
            whole = text.rfind(b"\n") + 1
            text = text[:whole] if whole else read(offset, _line_nbytes(read, offset, size))
        yield Block(offset, text, *_bounds(text))
        offset += len(text)


def _line_nbytes(read: Read, start: int, size: int) -> int:
    for offset in range(start, size, _BLOCK_NBYTES):
        if offset - start > UNPACKED_BYTES.get():
            raise FormatError(UNPACKED_BYTES.refusal(f"line {Counter(read).number_at(start)}"))
        end = read(offset, min(_BLOCK_NBYTES, size - offset)).find(b"\n")
        if end >= 0:
            return offset + end + 1 - start
    return size - start


def _bounds(text: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    codes = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if not text.endswith(b"\n"):
        ends = np.append(ends, len(text))
    starts = np.append(0, ends[:-1] + 1)
    ends -= (ends > starts) & (codes[ends - 1] == ord("\r"))
    filled = ends > starts
    starts, ends = starts[filled], ends[filled]
    # A mark can begin any line, since files are joined with cat.
    first = codes[starts]
    unusual = (first <= ord(" ")) | (first == codecs.BOM_UTF8[0]) | (codes[ends - 1] == ord("\r"))
    for row in np.flatnonzero(unusual).tolist():
        if text.startswith(codecs.BOM_UTF8, starts[row]):
            starts[row] += len(codecs.BOM_UTF8)
        line = text[starts[row] : ends[row]].rstrip(b"\r")
        ends[row] = starts[row] + (0 if line.isspace() else len(line))
    filled = ends > starts
    return starts[filled], ends[filled]


class Counter:
    """Lines are counted only for errors, and then once, however many lines are bad."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._before = {0: 0}  # how many lines end before each step; threads store equal values

    def number_at(self, offset: int) -> int:
        """The number, from 1, of the line at `offset`."""
        steps, within = divmod(offset, _COUNTED_NBYTES)
        for step in range(len(self._before) - 1, steps):
            found = self._read(step * _COUNTED_NBYTES, _COUNTED_NBYTES).count(b"\n")
            self._before[step + 1] = self._before[step] + found
        return 1 + self._before[steps] + self._read(offset - within, within).count(b"\n")


def bad_line(path: str, read: Read, offset: int, cause: str) -> CorruptDataError:
    line = Counter(read).number_at(offset)
    return failure(CorruptDataError, path, cause, message=f"{path}, line {line}: {cause}")


def is_utf16(head: bytes) -> bool:
    """Windows PowerShell writes UTF-16, with a mark, whenever its output is redirected."""
    return head.startswith(_UTF16_MARKS)


def from_utf16(buffers: Iterable[bytes]) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(buffers, "utf-16"):
            yield text.encode()
    except UnicodeError as error:
        raise CorruptDataError("the text starts as UTF-16 but is cut or damaged") from error
