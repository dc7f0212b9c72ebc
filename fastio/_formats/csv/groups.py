"""A scanned file's blocks, as the row groups of a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastio._core import File
from fastio._formats.csv import cells
from fastio._formats.csv.dialect import LineError, tidied
from fastio._formats.csv.parsing import line_of, read_texts, read_typed
from fastio._formats.csv.scan import Scan, Stretch, lines_from
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.row_groups import RowGroups


class TextBlocks(RowGroups):
    """`text` is `file`, or its unpacked copy. `types` has Arrow's, where they are not its own."""

    is_by_row = True

    def __init__(self, file: File, text: File, scan: Scan, types: Mapping[str, Any]) -> None:
        self.file, self.text, self.scan = file, text, scan
        self._numbers = {name: k for k, name in enumerate(scan.header.names)}
        own = zip(scan.header.names, scan.columns, strict=True)
        self.schema = pyarrow().schema([(n, types.get(n) or cells.type_of(c.kind)) for n, c in own])
        self.counts = np.array([block.count for block in scan.blocks], np.int64)
        self.nbytes = np.array([block.stop - block.start for block in scan.blocks], np.int64)
        self.shares = {}

    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        blocks = self.scan.blocks[groups.start : groups.stop] if self.text is self.file else []
        return [(block.start, block.stop) for block in blocks]

    def _texts(self, block: Stretch) -> tuple[bytes, bytes]:
        """As it is stored, and as pyarrow is given it."""
        text = self.text.read(block.start, block.stop - block.start)
        return text, tidied(text, self.scan.header.dialect) if block.is_untidy else text

    def decode(self, groups: range, names: list[str]) -> Iterator[Any]:
        numbers = [self._numbers[name] for name in names]
        kinds = {k: self._kind_of(k) for k in numbers}
        for block in self.scan.blocks[groups.start : groups.stop]:
            with lines_from(self.text, block.start), decoding("its block of rows"):
                arrays = read_typed(self._texts(block)[1], self.scan.header.dialect, kinds)
            yield pyarrow().record_batch(arrays, names=names)

    def _kind_of(self, k: int) -> str:
        own, type_ = self.scan.columns[k].kind, self.schema.field(k).type
        return own if cells.type_of(own) == type_ else cells.kind_of(type_)

    def refuse_stray(self, name: str, total: cells.Census) -> None:
        """Raises for its first cell that keeps this column from being numbers, if it has one."""
        k, dialect = self._numbers[name], self.scan.header.dialect
        own = self.scan.columns[k]
        is_rounded = total.kind == "float64"
        has_one = own.has_long if is_rounded else own.misspelt if total.misspelt else own.words
        for block in self.scan.blocks if has_one else ():
            stored, text = self._texts(block)
            (column,) = read_texts(text, dialect, [k])
            if is_rounded:
                rows = cells.long_rows(column, dialect.decimal)
            else:
                rows = cells.odd_rows(column, dialect.decimal)[not total.misspelt]
            if len(rows):
                cell = column[rows[0]].as_py()
                is_first = block is self.scan.blocks[0] and not rows[0]
                with lines_from(self.text, block.start):
                    cause = _stray(name, cell, total, dialect.decimal, is_first)
                    raise LineError(line_of(stored, dialect, int(rows[0])), cause)


def _stray(name: str, cell: str, total: cells.Census, decimal: str, is_first: bool) -> str:
    subject, as_text = f"{cell!r:.60} in column {name!r}", f"types={{{name!r}: 'str'}}"
    if total.kind == "float64":
        return (
            f"{subject} is too long for the floats that it is among; {as_text} keeps the column as"
            f" text, and types={{{name!r}: 'float64'}} rounds it"
        )
    if total.misspelt:
        point, other = decimal[0], cells.OTHER_MARK[decimal[0]]
        plain, readings = cell.strip(" \t"), []
        if re.fullmatch(cells.grouped(point), plain):
            readings.append(f"decimal={point!r} reads its other marks as between thousands")
        if not readings or re.fullmatch(rf"[+-]?\d+[{other}]\d+", plain):
            readings.append(f"decimal={other!r} says that {other!r} is before its fraction")
        advice = f"{', '.join(readings)}, and {as_text} keeps the column as text"
        return f"{subject} is no plain number with {point!r} before its fraction; {advice}"
    above = "; if this line is the header, skip= leaves out those above it" if is_first else ""
    return (
        f"{subject} is no number, unlike {total.numbers:,} other cells; {as_text} keeps the column"
        f" as text, and types={{{name!r}: 'float64?'}} makes such cells null{above}"
    )
