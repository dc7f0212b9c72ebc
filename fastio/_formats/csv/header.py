"""The header and the separator. The first rows are looked at only to refuse a doubtful header."""

from __future__ import annotations

import codecs
import itertools
import re
from collections import Counter
from typing import NamedTuple

from fastio._base.limits import FIELDS, UNPACKED_BYTES
from fastio._base.names import template
from fastio._core import File
from fastio._formats.csv.cells import FALSE, NULLS, TRUE
from fastio._formats.csv.dialect import (
    Dialect,
    LineError,
    Row,
    fitted,
    is_header,
    lines_of,
    require_utf8,
    rows_of,
    shown,
    without_trailing,
)
from fastio._formats.csv.settings import Settings

SEPARATORS = ",;|\t"

_HEAD_NBYTES = 2**16
_SAMPLED_ROWS = 50
_BLANK = f"{SEPARATORS} \r\n"
_names_separator = re.compile(r'"?sep=([,;|\t])"?\s*').fullmatch  # as a first line, for Excel
_is_figure = re.compile("|".join([r"[+-]?\.?\d[\d.,:/ eETZ+-]*", *TRUE, *FALSE])).fullmatch


class Header(NamedTuple):
    names: list[str]
    line: int  # its own
    start: int  # of the rows
    dialect: Dialect


def header_of(text: File, settings: Settings, is_tsv: bool) -> Header:
    """Its LineErrors count from the file's start."""
    mark = len(codecs.BOM_UTF8) * text.head(3).startswith(codecs.BOM_UTF8)
    lines, is_whole = _first_lines(text, mark, settings.skip)
    if not settings.skip and lines and (told := _names_separator(lines[0])):
        settings = settings._replace(skip=1, separator=settings.separator or told[1])
    first = next((k for k in range(settings.skip, len(lines)) if lines[k].strip(_BLANK)), None)
    if first is None:
        if settings.skip >= max(len(lines), 1):
            raise LineError(len(lines) - 1, f"the file ends here, within skip={settings.skip}")
        names = list(settings.header) if isinstance(settings.header, tuple) else []
        return Header(names, 0, text.size, Dialect(",", True, ".", len(names), len(names)))
    try:
        names, n_lines, dialect = _read(lines[first:], is_whole, settings, is_tsv)
    except LineError as error:
        cause, line = error.cause, _likeliest_header(lines[first:], settings.quoted)
        if line and "encoding=" not in cause and not isinstance(settings.header, tuple):
            line += first
            found, _, advice = cause.partition("; ")
            cause = f"{found}; if the header is on line {line + 1}, skip={line} leaves out what is"
            cause += f" above it. Otherwise, {advice}" if advice else " above it"
        raise LineError(first + error.line, cause) from None
    return Header(names, first, mark + sum(map(len, lines[: first + n_lines])), dialect)


def _first_lines(text: File, start: int, skip: int) -> tuple[list[str], bool]:
    """Enough whole ones to judge by, and whether they are all."""
    nbytes = _HEAD_NBYTES
    while True:
        lines = lines_of(head := text.head(nbytes)[start:])
        if nbytes >= text.size:
            return lines, True
        filled = (line for line in lines[skip:-1] if line.strip(_BLANK))
        is_enough = any(itertools.islice(filled, 3, None))
        if is_enough or (b"\0" in head and len(lines) > 1):
            return lines[:-1], False
        if (nbytes := 4 * nbytes) > 4 * UNPACKED_BYTES.get():
            raise LineError(len(lines) - 1, UNPACKED_BYTES.refusal("its row"))


def _read(
    lines: list[str], is_whole: bool, settings: Settings, is_tsv: bool
) -> tuple[list[str], int, Dialect]:
    """The names, the lines that they take, and the dialect."""
    require_utf8(lines[0].encode("latin-1"))
    if "\0" in lines[0]:
        raise LineError(0, "it has a zero byte; if it is not UTF-8, encoding= names its own")
    separator = settings.separator or _separator(lines, settings, is_tsv)
    dialect = Dialect(separator, settings.quoted, settings.decimal, partial=settings.partial)
    rows = list(itertools.islice(rows_of(lines, dialect), _SAMPLED_ROWS + 1)) or [Row(0, [""], 1)]
    if len(rows) > 1 and not is_whole and rows[-1].end == len(lines):
        rows.pop()  # It may go on.
    require_utf8("".join(lines[: rows[0].end]).encode("latin-1"))
    names = [shown(cell).strip(" \t") for cell in without_trailing(rows[0].cells, 1)]
    n_lines = rows[0].end
    if isinstance(settings.header, tuple) and names != list(settings.header):
        names, n_lines = list(settings.header), 0
    else:
        rows.pop(0)
    if len(names) > FIELDS.get():
        raise LineError(0, FIELDS.refusal(f"a table of {len(names):,} columns"))
    if len(names) > 1 and not all(_is_figure(name) or name in NULLS for name in names):
        dialect = dialect._replace(header=[name.encode().decode("latin-1") for name in names])
        rows = [row for row in rows if not is_header(row.cells, dialect)]
    width = max(len(names), len(rows[0].cells) if rows else 0)
    dialect = dialect._replace(n_columns=len(names), width=width)
    body = [[shown(cell).strip(" \t") for cell in fitted(row, dialect)] for row in rows]
    if not settings.header:
        _require_header(names, body, rows, lines, settings)
    return names, n_lines, dialect


def _separator(lines: list[str], settings: Settings, is_tsv: bool) -> str:
    text = "".join(lines[:_SAMPLED_ROWS])
    outside = re.sub(r'"[^"]*"', "", text) if settings.quoted else text
    header = re.split(r"[\r\n]", outside, maxsplit=1)[0]
    found = [mark for mark in SEPARATORS if mark in header]
    if isinstance(settings.header, tuple):  # The line is a row, whose cells may hold the others.
        fitting = [mark for mark in found if header.count(mark) + 1 == len(settings.header)]
        found = fitting or [mark for mark in found if mark != settings.decimal[0]]
    if is_tsv and ("\t" in found or not found):
        return "\t"
    if len(found) > 1:
        cause = f"it has both {found[0]!r} and {found[1]!r}; separator= says which is between cells"
        raise LineError(0, cause)
    return found[0] if found else ";" if settings.decimal[0] == "," else ","


def _likeliest_header(lines: list[str], quoted: bool) -> int:
    """The first line that has all the cells that most rows have, under any separator."""
    best = (1, 0, 0)  # those rows' number and cells, and that line
    for separator in SEPARATORS:
        try:
            found = rows_of(lines, Dialect(separator, quoted, "."))
            rows = list(itertools.islice(found, _SAMPLED_ROWS))
        except LineError:
            continue
        widths = Counter(len(row.cells) for row in rows)
        count, width = max(((n, width) for width, n in widths.items()), default=(0, 0))
        if width > 1 and 2 * count > len(rows) - 4:
            usual = [row for row in rows if len(row.cells) == width]
            fullest = max(usual, key=lambda row: len(without_trailing(row.cells)))
            best = max(best, (count, width, fullest.line if count > 1 else 0))
    return best[2]


def _require_header(
    names: list[str], body: list[list[str]], rows: list[Row], lines: list[str], settings: Settings
) -> None:
    """Raises where the first line may be a title, or a row of data."""
    if "" in names[1:]:
        cause = f"its column {names.index('', 1) + 1} has no name; header= gives other names"
        raise LineError(0, f"{cause}, with skip= for this line")
    are_split = all(any(mark in row[0] for mark in SEPARATORS) for row in body[len(body) // 2 :])
    is_alone = len(names) == 1 and not settings.separator
    if is_alone and are_split and _likeliest_header(lines, settings.quoted):
        raise LineError(
            0, "it has one cell, but the rows have several; header=True takes it as it is"
        )
    columns = list(zip(*body, strict=True)) or [()] * len(names)
    of_figures = [name for name, cells in zip(names, columns, strict=False) if _are_figures(cells)]
    if of_figures := [name for name in (of_figures if body else names) if name not in NULLS]:
        like = of_figures[0] if all(map(_is_figure, of_figures)) else None
    else:
        pairs = zip(names, columns, strict=False)
        like = next((name for name, cells in pairs if _is_like(name, cells)), None)
    if like is not None:
        raise LineError(
            0,
            f"it may be a row and no header, since {like!r:.60} is like the cells below it; header="
            " takes the columns' names, or header=True says that this line has them",
        )
    # What is taken for the header may be a title that happens to have as many cells.
    typed = dict(settings.types)
    pairs = zip(names, columns, strict=False)
    seconds = [cells[0] for name, cells in pairs if _are_figures(cells[1:]) and name not in typed]
    is_enough = len(seconds) * (len(body) - 1) > 3 and len(seconds) > 1
    if is_enough and not any(cell in NULLS or _is_figure(cell) for cell in seconds):
        raise LineError(
            rows[0].line,
            f"it has words such as {seconds[0]!r:.60} above all the numbers; if it is the header,"
            " skip= leaves out the lines above it, and else header=True says that it is a row",
        )


def _is_like(name: str, cells: tuple[str, ...]) -> bool:
    """Whether it is one of these texts but for its numbers, or a file's name as they all are."""
    suffix = re.search(r"\.\w{2,4}$", name)
    if suffix and cells and all(cell.endswith(suffix[0]) for cell in cells):
        return True
    return bool(name) and template(name) in map(template, cells)


def _are_figures(cells: tuple[str, ...]) -> bool:
    filled = [cell for cell in cells if cell not in NULLS]
    return bool(filled) and all(map(_is_figure, filled))
