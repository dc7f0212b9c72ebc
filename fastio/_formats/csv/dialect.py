"""How a file's text is laid out, and its rows as Python's csv module reads them.

That module is slow, so it reads only the start of a file, blocks with uneven rows, and
those that an error is about. It is given the bytes as Latin-1, so that no place in them moves.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastio._core import without_blanks
from fastio.errors import FormatError

_BOM = "\xef\xbb\xbf"


class LineError(FormatError):
    """About a line of a block, counted from 0. Whoever knows the block's place names the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Dialect(NamedTuple):
    separator: str
    quoted: bool
    decimal: str  # as in `Settings`
    n_columns: int = 0
    width: int = 0  # the cells of a usual row, with the empty ones after its trailing separators
    partial: bool = False  # whether a row may be short
    header: Sequence[str] = ()  # its cells, if a row that repeats them is no record


class Row(NamedTuple):
    line: int  # its first
    cells: list[str]
    end: int  # the line after its last


def lines_of(text: bytes) -> list[str]:
    return io.StringIO(text.decode("latin-1"), newline="").readlines()


def count_lines(text: bytes) -> int:
    """Those that end in it."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def rows_of(lines: list[str], dialect: Dialect) -> Iterator[Row]:
    """All but the blank ones, and the headers of files that were joined."""
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    quoting: Any = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
    skips_spaces = dialect.separator != " "
    reader = csv.reader(
        lines, delimiter=dialect.separator, quoting=quoting, skipinitialspace=skips_spaces
    )
    line = 0
    try:
        for cells in reader:
            # In a file of one column, "" is how a null is told from a blank line.
            is_null = dialect.n_columns == 1 and '"' in lines[line]
            if is_null or ("".join(cells).strip(" \t") and not is_header(cells, dialect)):
                yield Row(line, cells, reader.line_num)
            line = reader.line_num
    except csv.Error as error:
        raise LineError(line, f"{error}; if it is not UTF-8, encoding= names its own") from None


def is_header(cells: list[str], dialect: Dialect) -> bool:
    names = dialect.header
    if not names or len(cells) < len(names) or cells[1].strip(" \t") != names[1]:
        return False
    first = cells[0][3:].strip('"') if cells[0].startswith(_BOM) else cells[0]
    return [cell.strip(" \t") for cell in without_trailing([first, *cells[1:]])] == list(names)


def without_trailing(cells: list[str], count: int = 0) -> list[str]:
    """Less the empty ones at its end, after the first `count`."""
    while len(cells) > count and not cells[-1].strip(" \t"):
        cells = cells[:-1]
    return cells


def fitted(row: Row, dialect: Dialect) -> list[str]:
    """Its cells, as many as a usual row has."""
    cells, count = row.cells, dialect.n_columns
    if len(cells) > count:
        cells = without_trailing(cells, count)
    if len(cells) == count or (dialect.partial and len(cells) < count):
        return cells + [""] * (dialect.width - len(cells))
    if len(cells) < count:
        advice = "partial=True reads the missing ones as empty"
    elif count == 1:
        advice = "separator='\\t' takes each line as one cell, and decimal=',' reads decimal commas"
    else:
        advice = (
            f"a cell with {dialect.separator!r} in it needs quotes, or else header= can name more"
            " columns, with skip= for the file's own header and partial=True for the shorter rows"
        )
    found = "1 cell" if len(cells) == 1 else f"{len(cells):,} cells"
    raise LineError(row.line, f"it has {found}, but the header has {count:,}; {advice}")


def tidied(text: bytes, dialect: Dialect) -> bytes:
    """The same rows with no blank one, no space after a separator, and equally many cells."""
    names = (name.partition('"')[0].encode("latin-1") for name in dialect.header)
    may_have_header = bool(dialect.header) and all(name in text for name in names)
    if dialect.width == dialect.n_columns and not may_have_header:
        found = without_blanks(text, ord(dialect.separator), dialect.quoted, dialect.width)
        if found is not None:
            return found
    out = io.StringIO(newline="")
    quote = '"' if dialect.quoted else None
    quoting: Any = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
    writer = csv.writer(out, delimiter=dialect.separator, quoting=quoting, quotechar=quote)
    writer.writerows(fitted(row, dialect) for row in rows_of(lines_of(text), dialect))
    return out.getvalue().encode("latin-1")


def require_utf8(text: bytes) -> None:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise LineError(
            count_lines(text[: error.start]),
            f"the byte {text[error.start]:#04x} is not UTF-8; encoding= names the file's own, such"
            " as 'cp1252' or 'utf-16'",
        ) from None


def shown(cell: str) -> str:
    return cell.encode("latin-1").decode(errors="replace")
