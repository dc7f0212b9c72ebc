"""One block of rows, as pyarrow's arrays. Columns go by their numbers."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastio._formats.csv import cells
from fastio._formats.csv.blocks import Block, block_of
from fastio._formats.csv.cells import Census
from fastio._formats.csv.dialect import (
    Dialect,
    LineError,
    lines_of,
    require_utf8,
    rows_of,
    shown,
    tidied,
)
from fastio._formats.tables.library import pyarrow

Kinds = Mapping[int, str]


class Parsed(NamedTuple):
    count: int  # type: ignore[assignment]
    arrays: list[Any]
    is_untidy: bool  # whether pyarrow must be given its text `tidied`


def _read(text: bytes, dialect: Dialect, kinds: Kinds, only: Sequence[int] = ()) -> list[Any]:
    """The columns `only`, or all. Those that `kinds` lacks get pyarrow's own guess at a type."""
    pa, csv, names = pyarrow(), pyarrow("csv"), _names(dialect.width)
    types = {names[k]: cells.type_of(kind) for k, kind in kinds.items()}
    types |= dict.fromkeys(names[dialect.n_columns :], pa.null())
    table = csv.read_csv(
        # pyarrow takes no text at all for an error, and would drop a byte-order mark from a cell.
        pa.BufferReader(b"\n" + text if text[:1] in (b"", b"\xef") else text),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
        csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quoted and '"'),
        csv.ConvertOptions(
            column_types=types,
            null_values=cells.NULLS,
            true_values=cells.TRUE,
            false_values=cells.FALSE,
            decimal_point=dialect.decimal[0],
            include_columns=[names[k] for k in only],
        ),
    )
    if table.num_rows:
        (batch,) = table.combine_chunks().to_batches()
        return batch.columns[: len(only) or dialect.n_columns]
    return [pa.array([], field.type) for field in table.schema][: len(only) or dialect.n_columns]


@functools.lru_cache(maxsize=4)
def _names(width: int) -> list[str]:
    return list(map(str, range(width)))


def read_typed(text: bytes, dialect: Dialect, kinds: Kinds) -> list[Any]:
    """These columns of tidy text. A cell that does not fit raises ArrowInvalid."""
    with contextlib.suppress(pyarrow().ArrowInvalid):
        return _read(text, dialect, kinds, list(kinds))
    texts = read_texts(text, dialect, list(kinds))
    pairs = zip(texts, kinds.values(), strict=True)
    return [cells.read_as(array, kind, dialect.decimal) for array, kind in pairs]


def read_texts(text: bytes, dialect: Dialect, columns: Sequence[int]) -> list[Any]:
    return _read(text, dialect, dict.fromkeys(columns, "str"), columns)


def parse(block: Block, dialect: Dialect, known: Sequence[str], given: Kinds) -> Parsed:
    """Each column in the type that `given` has for it, or as text, or in one that loses nothing.

    `known` has the kinds of the columns in earlier blocks, which only spare work.
    """
    if not block.is_untidy:
        with contextlib.suppress(pyarrow().ArrowInvalid):
            arrays = _inferred(block, dialect, known, given)
            if not _may_repeat_header(arrays, dialect):
                return Parsed(len(arrays[0]), arrays, False)
    require_utf8(block.text)
    arrays = _inferred(block_of(tidied(block.text, dialect), dialect), dialect, known, given)
    return Parsed(len(arrays[0]), arrays, True)


def _inferred(block: Block, dialect: Dialect, known: Sequence[str], given: Kinds) -> list[Any]:
    pa, coded = pyarrow(), block.coded
    texts = {k for k, kind in enumerate(known) if kind in ("str", "digits") or k in coded}
    kinds = dict.fromkeys(texts, "str") | {k: kind for k, kind in given.items() if k not in coded}
    floats = {k: kind for k, kind in enumerate(known) if kind == "float64"}
    try:
        arrays = _read(block.text, dialect, floats | kinds)
    except pa.ArrowInvalid:
        if not given and not floats:
            raise
        arrays = _read(block.text, dialect, dict.fromkeys([*texts, *given], "str"))
    # pyarrow's guess may be no type of ours, as a time of day is.
    guessed = {k: array.type for k, array in enumerate(arrays) if k not in kinds}
    doubtful = [
        k for k, own in guessed.items() if cells.kind_of(own) == "str" and own != pa.string()
    ]
    if doubtful:
        for k, array in zip(doubtful, read_texts(block.text, dialect, doubtful), strict=True):
            arrays[k] = array
    return arrays


def _may_repeat_header(arrays: list[Any], dialect: Dialect) -> bool:
    """A name that is a word would have made text of its column."""
    pairs = list(zip(dialect.header, arrays, strict=False))
    texts = [(name, array) for name, array in pairs if array.type == cells.type_of("str")]
    words = {name for name in dialect.header if name[:1].isalpha() and name not in cells.NULLS}
    if not texts or not words <= {name for name, _ in texts}:
        return False
    name, array = texts[-1]
    is_first = array is arrays[0]  # and so may follow a byte-order mark
    compare = pyarrow("compute").match_substring if is_first else pyarrow("compute").starts_with
    return compare(array, shown(name)).true_count > 0


def line_of(text: bytes, dialect: Dialect, row: int) -> int:
    """Where a row of a block starts."""
    return next(itertools.islice(rows_of(lines_of(text), dialect), row, None)).line


def censuses(
    parsed: Parsed, block: Block, dialect: Dialect, given: Mapping[int, tuple[str, str]]
) -> list[Census]:
    """One for each column. `given` has the names and the kinds of those that `types` lists."""
    found, text = [], cells.type_of("str")
    for k, array in enumerate(parsed.arrays):
        if k in given:
            found.append(Census(given[k][1]))
            row = (
                cells.unfit_row(array, given[k][1], dialect.decimal) if array.type == text else None
            )
            if row is not None:
                raise LineError(line_of(block.text, dialect, row), _misfit(*given[k], array[row]))
        elif (type_ := array.type) == text:
            found.append(cells.census_of(array, dialect.decimal))
        else:
            kind, count = cells.kind_of(type_), parsed.count - array.null_count
            is_number = kind in ("int64", "float64")
            found.append(Census(kind, count * is_number, 0, count * (not is_number)))
    return found


def _misfit(name: str, kind: str, cell: Any) -> str:
    advice = f"types={{{name!r}: 'str'}} keeps the column as text"
    if cells.odd_rows(pyarrow().array([cell]), ".")[1].size and kind[:3] in ("int", "uin", "flo"):
        advice += f", and {kind + '?'!r} makes a word null"
    return f"{cell.as_py()!r:.60} in column {name!r} is no {kind.rstrip('?')}; {advice}"
