"""Cutting the text between rows."""

from __future__ import annotations

from typing import NamedTuple

from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, marks_in
from fastio._formats.csv.dialect import Dialect, LineError, count_lines

_PLAIN_QUOTES = "quoted=False reads quotes as plain characters"


class Block(NamedTuple):
    """Whole rows."""

    text: bytes
    is_untidy: bool  # whether pyarrow would keep spaces after separators, or blank rows
    coded: set[int]  # the columns in which it would take 007 for 7, or round a long integer


def block_of(text: bytes, dialect: Dialect, is_whole: bool = True) -> Block:
    """Unless the text is whole, less a last row that may go on."""
    found = marks_in(text, ord(dialect.separator), dialect.quoted, dialect.width)
    stop, quote, is_open, is_untidy, coded = found
    if quote >= 0 and (is_whole or not is_open):
        cause = "is never closed" if is_open else "closes before the cell's end"
        cause = f"a quote opens a cell and {cause}; {_PLAIN_QUOTES}"
        raise LineError(count_lines(text[:quote]), cause)
    return Block(text if is_whole else text[:stop], is_untidy, coded)


def block_at(file: File, start: int, nbytes: int, dialect: Dialect) -> Block:
    """The rows that end within `nbytes` from `start`, or else at least one. Saved states depend on
    where it cuts.
    """
    while True:
        text = file.read(start, min(nbytes, file.size - start))
        block = block_of(text, dialect, start + len(text) == file.size)
        if block.text:
            return block
        if (nbytes := 2 * nbytes) > UNPACKED_BYTES.get():
            cause = UNPACKED_BYTES.refusal("its row")
            raise LineError(0, f"{cause}; if a quote in it is never closed, {_PLAIN_QUOTES}")
