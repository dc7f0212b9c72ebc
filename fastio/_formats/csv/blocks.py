"""Cutting the text between rows, and the marks in it that pyarrow would pass over in silence."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._formats.base import Numbers
from fastio._formats.csv.dialect import Dialect, LineError, count_lines

_QUOTE, _SPACE, _LF, _CR = b'" \n\r'
_STRETCH_NBYTES = 2**17  # whose masks stay in the processor's cache
_NO_PLACES = np.empty(0, np.int64)
_PLAIN_QUOTES = "quoted=False reads quotes as plain characters"


class Block(NamedTuple):
    """Whole rows."""

    text: bytes
    # Each quote that opens a cell, and then the one that closes it. Two in a row may be left in.
    quotes: Numbers

    def is_outside_quotes(self, places: Numbers) -> NDArray[np.bool_]:
        return self.quotes.searchsorted(places) & 1 == 0


def block_at(file: File, start: int, nbytes: int, dialect: Dialect) -> Block:
    """The rows that end within `nbytes` from `start`, or else at least one. Saved states depend on
    where it cuts.
    """
    while True:
        text = file.read(start, min(nbytes, file.size - start))
        is_last = start + len(text) == file.size
        if not is_last:  # A CR at the very end may be half of a line's end.
            text = text[: _end_of_line(text, len(text) - text.endswith(b"\r"))]
        quotes = quotes_in(text, dialect)
        if len(quotes) % 2 and is_last:
            cause = f"a quote opens a cell and is never closed; {_PLAIN_QUOTES}"
            raise LineError(count_lines(text[: quotes[-1]]), cause)
        stop = len(text)
        while len(quotes) % 2:
            stop = _end_of_line(text, int(quotes[-1]))
            quotes = quotes[: quotes.searchsorted(stop)]
        if stop or is_last:
            return Block(text[:stop], quotes)
        if (nbytes := 2 * nbytes) > UNPACKED_BYTES.get():
            cause = UNPACKED_BYTES.refusal("its row")
            raise LineError(0, f"{cause}; if a quote in it is never closed, {_PLAIN_QUOTES}")


def _end_of_line(text: bytes, before: int) -> int:
    feed = text.rfind(b"\n", 0, before)
    return max(feed, text.rfind(b"\r", feed + 1, before)) + 1


def quotes_in(text: bytes, dialect: Dialect) -> Numbers:
    """For a `Block`. Their number is odd if the text ends within a quoted cell."""
    if not dialect.quoted or b'"' not in text:
        return _NO_PLACES
    data = np.frombuffer(text, np.uint8)
    quotes, borders = np.flatnonzero(data == _QUOTE), _table_of(f'{dialect.separator}\r\n"')
    before, after = (
        data.take(quotes[::2] - 1, mode="clip"),
        data.take(quotes[1::2] + 1, mode="clip"),
    )
    if borders.take(before).all() and borders.take(after).all():
        return quotes
    # Some quotes lie within cells, as in 5" disk, or after spaces. Each cell is then looked at.
    found: list[int] = []
    for cell in _quoted_cells(dialect.separator).finditer(b"\n" + text):
        found += [cell.start(1) - 1, cell.end(2) - 2] if cell[2] else [cell.start(1) - 1]
        if cell[3]:
            cause = f"a cell starts with a quote, but does not end with one; {_PLAIN_QUOTES}"
            raise LineError(count_lines(text[: found[-2]]), cause)
    return np.array(found, np.int64)


@functools.cache
def _quoted_cells(separator: str) -> re.Pattern[bytes]:
    borders, spaces = re.escape(separator) + r"\r\n", "" if separator == " " else " *"
    return re.compile(
        rf'[{borders}]{spaces}(")[^"]*(?:""[^"]*)*("?){spaces}([^{borders}]?)'.encode()
    )


@functools.cache
def _table_of(characters: str) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(characters.encode()))


def unusual_starts(block: Block, dialect: Dialect) -> tuple[bool, set[int]]:
    """Whether a cell starts with a space, and the columns in which one starts as 007, 0x or +1 do.

    pyarrow would keep that space in text, and read the others as numbers of another spelling.
    """
    data, separator = np.frombuffer(block.text or b"\n", np.uint8), ord(dialect.separator)
    found = [np.zeros(1, np.int64)]
    for start in range(0, len(data), _STRETCH_NBYTES):
        some = data[start : start + _STRETCH_NBYTES + 2]
        before, first, second = some[:-2], some[1:-1], some[2:]
        # These tests are loose but few. The exact ones are for what passes them.
        is_unusual = (first == ord("0")) & (second >= ord("0")) & (second != separator)
        is_unusual |= (first == _SPACE) | (first == ord("+"))
        is_unusual &= (before == separator) | (before <= _CR)
        found.append(start + 1 + np.flatnonzero(is_unusual))
    places = np.concatenate(found)
    places = places[block.is_outside_quotes(places)]
    has_spaces = separator != _SPACE and bool((data.take(places) == _SPACE).any())
    return has_spaces, _columns_with_codes(block, dialect, places)


def _columns_with_codes(block: Block, dialect: Dialect, places: Numbers) -> set[int]:
    data, separator = np.frombuffer(block.text or b"\n", np.uint8), ord(dialect.separator)
    starts = np.concatenate([places, block.quotes[::2]])
    inner = np.concatenate([places, block.quotes[::2] + 1])
    first, second = data.take(inner, mode="clip"), data.take(inner + 1, mode="clip")
    is_code = (first == ord("0")) & _table_of("0123456789xX").take(second) & (inner + 1 < len(data))
    starts = starts[is_code | (first == ord("+")) | (first == _SPACE)]
    if not len(starts) or dialect.width == 1:
        return {0} if len(starts) else set()
    separators = np.flatnonzero(data == separator)
    separators = separators[block.is_outside_quotes(separators)]
    is_first = (starts == 0) | _table_of("\r\n").take(data.take(starts - 1))
    columns = (separators.searchsorted(starts) - 1) % (dialect.width - 1) + 1
    return set(np.flatnonzero(np.bincount(np.where(is_first, 0, columns))).tolist())
