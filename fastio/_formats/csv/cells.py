"""What the cells of a column are, which type that gives it, and reading text as that type."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from fastio._formats.tables.library import pyarrow

NULLS = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "Null", "null"),
    *("None", "\\N", "NaN", "nan", "-NaN", "-nan", "NaT"),
    *("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\u00a0\u202f\u2019"  # which may stand between thousands too

# A kind is "null", "str", or one of these. Those of one row widen to the last among them.
_FAMILIES = (
    ("int64", "digits", "float64"),  # Digits are integers past int64, which stay text.
    ("bool",),
    ("date32", "timestamp[us]", "timestamp[ns]"),
    ("timestamp[us, tz=UTC]", "timestamp[ns, tz=UTC]"),
)
_SAMPLED_CELLS = 256
_USUAL_SHARE = 0.95  # of numbers, among which a word is stray
# The first and the last bytes of numbers and of nulls.
_STARTS = np.isin(np.arange(256), list(b"0123456789+-.,iInN#<\\ \t"))
_ENDS = np.isin(np.arange(256), list(b"0123456789.,aAfFyYnNlLeTD> \t"))


class Census(NamedTuple):
    """Of the cells in a column that are not null."""

    kind: str = "null"
    numbers: int = 0
    misspelt: int = 0  # numbers with the other decimal mark, or with marks between thousands
    words: int = 0
    has_codes: bool = False  # such as 007, which make text of the numbers beside them
    has_long: bool = False  # an integer that a float may round

    def is_stray(self) -> bool:
        """Whether it is text only for a few words, or for how its numbers are spelt; or it is
        of floats, which would round some of its integers.
        """
        if self.kind == "float64":
            return self.has_long
        numbers = self.numbers + self.misspelt
        is_mixed = bool(self.words or self.misspelt) and not self.has_codes
        return is_mixed and numbers >= _USUAL_SHARE * (numbers + self.words)


def joined(one: Census, other: Census) -> Census:
    return Census(
        widened(one.kind, other.kind),
        one.numbers + other.numbers,
        one.misspelt + other.misspelt,
        one.words + other.words,
        one.has_codes or other.has_codes,
        one.has_long or other.has_long,
    )


@functools.cache
def widened(one: str, other: str) -> str:
    if one == other or "null" in (one, other):
        return other if one == "null" else one
    family = next((kinds for kinds in _FAMILIES if one in kinds and other in kinds), None)
    return "str" if family is None else max(one, other, key=family.index)


@functools.cache
def type_of(kind: str) -> Any:
    """Arrow's, of a kind or of a name in `types`. A column of nulls alone is of floats."""
    pa = pyarrow()
    if kind.endswith(", tz=UTC]"):
        return pa.timestamp(kind[10:12], "UTC")
    return pa.type_for_alias({"null": "float64", "digits": "str"}.get(kind, kind.rstrip("?")))


@functools.cache
def kind_of(inferred: Any) -> str:
    """Of a type that pyarrow has inferred. A time of day is text: it may be a duration."""
    name = str(inferred).replace("[s", "[us").replace("[day]", "").replace("double", "float64")
    return name if name == "null" or any(name in kinds for kinds in _FAMILIES) else "str"


def grouped(point: str) -> str:
    """The pattern of numbers that have marks between thousands, and this before any fraction."""
    marks = f"[{OTHER_MARK[point]}{_SPACERS}]"
    return rf"[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{point}]\d+)?"


def _patterns(decimal: str) -> tuple[str, str]:
    """Of numbers, and of misspelt ones."""
    point, other, exponent = decimal[0], OTHER_MARK[decimal[0]], r"(e[+-]?\d+)?"
    return (
        rf"(?i)^[+-]?((\d+[{point}]?\d*|[{point}]\d+){exponent}|inf|infinity|nan)$",
        rf"(?i)^([+-]?\d+[{other}]\d+{exponent}|{grouped(point)}|{grouped(other)}[{other}]\d+)$",
    )


def _matching(cells: Any, pattern: str) -> Any:
    return pyarrow("compute").match_substring_regex(cells, pattern)


def _is_null(trimmed: Any) -> Any:
    return pyarrow("compute").is_in(trimmed, _nulls())


@functools.cache
def _nulls() -> Any:
    return pyarrow().array(NULLS)


def _trimmed(cells: Any, decimal: str) -> Any:
    """Less the spaces around them, and any marks between thousands that `decimal` allows."""
    compute = pyarrow("compute")
    cells = compute.ascii_trim(cells, " \t")
    if len(decimal) == 1:
        return cells
    plain = compute.replace_substring_regex(cells, f"[{decimal[1]}{_SPACERS}]", "")
    return compute.if_else(_matching(cells, f"^{grouped(decimal[0])}$"), plain, cells)


def census_of(cells: Any, decimal: str) -> Census:
    """Of an array of text. Where it has codes, the counts decide nothing, and may be too low."""
    if (
        len(cells) > _SAMPLED_CELLS
        and (some := census_of(cells[:_SAMPLED_CELLS], decimal)).has_codes
    ):
        return some
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1)
    is_filled = bounds[1:] > bounds[:-1]
    if not is_filled.any():
        return Census()
    text = np.frombuffer(data, np.uint8)
    is_candidate = _STARTS.take(text.take(bounds[:-1], mode="clip")) & is_filled
    is_candidate &= _ENDS.take(text.take(bounds[1:] - 1, mode="clip"))
    words = int(np.count_nonzero(is_filled) - np.count_nonzero(is_candidate))
    if not is_candidate.any():
        return Census("str", words=words)
    some = _trimmed(cells.filter(is_candidate), decimal)
    number, misspelling = _patterns(decimal)
    numbers = some.filter(_matching(some, f"{number}|{misspelling}"))
    numbers = numbers.filter(pyarrow("compute").invert(_is_null(numbers)))
    words += len(some) - len(numbers) - _is_null(some).true_count
    misspelt = _matching(numbers, misspelling).true_count
    has_codes = _matching(numbers, r"^\+?0\d").true_count > 0
    if words or misspelt or has_codes:
        kind = "str"
    elif _matching(numbers, r"^[+-]?\d+$").false_count:
        kind = "float64"
    elif not len(numbers):
        kind = "null"
    else:
        kind = "int64" if unfit_row(numbers, "int64", decimal) is None else "digits"
    has_long = kind != "str" and len(long_rows(numbers, decimal)) > 0
    return Census(kind, len(numbers) - misspelt, misspelt, words, has_codes, has_long)


def long_rows(cells: Any, decimal: str) -> Any:
    """The rows of an array of text that hold an integer which a float may round."""
    cells = _trimmed(cells, decimal)
    is_long = _matching(cells, r"^[+-]?\d{16,}$")
    rows = np.flatnonzero(is_long.to_numpy(zero_copy_only=False))
    return rows[np.abs(read_as(cells.filter(is_long), "float64", ".").to_numpy()) >= 2.0**53]


def odd_rows(cells: Any, decimal: str) -> tuple[Any, Any]:
    """The rows of an array of text that hold misspelt numbers, and those that hold words."""
    cells, (number, misspelling) = _trimmed(cells, decimal), _patterns(decimal)
    masks = _matching(cells, number), _matching(cells, misspelling), _is_null(cells)
    is_number, is_misspelt, is_null = (mask.to_numpy(zero_copy_only=False) for mask in masks)
    return np.flatnonzero(is_misspelt), np.flatnonzero(~(is_number | is_misspelt | is_null))


def read_as(cells: Any, kind: str, decimal: str) -> Any:
    """An array of text in that kind's type, or ArrowInvalid. After a "?", words are null too."""
    pa, compute, type_ = pyarrow(), pyarrow("compute"), type_of(kind)
    if type_ == pa.string():
        return cells
    cells = _trimmed(cells, decimal)
    is_null = _is_null(cells).to_numpy(zero_copy_only=False)
    if kind.endswith("?"):
        is_null[odd_rows(cells, decimal)[1]] = True
    cells = compute.if_else(is_null, None, cells)
    if pa.types.is_integer(type_) or pa.types.is_floating(type_):
        cells = compute.ascii_ltrim(cells, "+")
        if decimal[0] == ",":  # A point is then no number.
            cells = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
    return cells.cast(type_)


def widen(array: Any, kind: str, decimal: str) -> Any:
    """A block's array in its column's type. ArrowInvalid if that takes text which is gone."""
    type_, text = type_of(kind), type_of("str")
    if (own := array.type) == type_:
        return array
    if type_ == text:
        raise pyarrow().ArrowInvalid
    return (
        read_as(array, kind, decimal) if own == text else array.cast(type_, safe=kind != "float64")
    )


def unfit_row(cells: Any, kind: str, decimal: str) -> int | None:
    """The first that `read_as` refuses."""
    try:
        read_as(cells, kind, decimal)
        return None
    except pyarrow().ArrowInvalid:
        if len(cells) == 1:
            return 0
    half = len(cells) // 2
    row = unfit_row(cells[:half], kind, decimal)
    return row if row is not None else half + (unfit_row(cells[half:], kind, decimal) or 0)
