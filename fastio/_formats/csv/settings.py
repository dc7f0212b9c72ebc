"""The options of `fastio.open` for CSV, checked and in one spelling."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import checked_int
from fastio._formats.base import Option
from fastio._formats.csv.cells import OTHER_MARK

OPTIONS = (
    Option("separator", "the character between cells.", metavar="CHAR"),
    Option("skip", "the lines above the header.", "count", "N"),
    Option("header", "the columns' names, for a file that has none.", "names", "A,B"),
    Option("types", "the types of some columns.", "names", "A=str,B=float32"),
    Option("decimal", "the mark before a number's fraction: . or ,", metavar="CHAR"),
    Option("encoding", "the text's encoding, if it is not UTF-8.", metavar="NAME"),
    Option("quoted", "let quotes enclose a cell (the default).", "switch"),
)

_NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NUMBERS |= {"float32", "float64"}
_ALIASES = {"int": "int64", "float": "float64", "double": "float64", "string": "str", "text": "str"}
_ALIASES |= {"date": "date32", "datetime": "timestamp[us]"}


class Settings(NamedTuple):
    separator: str | None
    skip: int
    header: tuple[str, ...] | bool  # False where it must be seen to be one
    types: tuple[tuple[str, str], ...]
    decimal: str  # the mark; if it was named, then the other too, which may be between thousands
    encoding: str | None  # None for UTF-8
    quoted: bool
    partial: bool


def settings_of(extra: Mapping[str, Any], partial: bool) -> Settings:
    given = {name: value for name, value in extra.items() if value is not None}
    separator, decimal = given.get("separator"), given.get("decimal", ".")
    separator = "\t" if separator == r"\t" else separator  # as a shell leaves it
    is_character = isinstance(separator, str) and len(separator) == 1 and separator.isascii()
    if separator is not None and (
        not is_character or separator.isalnum() or separator in '"\r\n\0'
    ):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    return Settings(
        separator,
        checked_int("skip", given.get("skip", 0), 0),
        "header" in given and _header(given["header"]),
        _types(given.get("types", {})),
        decimal + OTHER_MARK[decimal] * ("decimal" in given),
        _encoding(given.get("encoding", "utf-8")),
        bool(given.get("quoted", True)),
        partial,
    )


def _header(header: Any) -> tuple[str, ...] | bool:
    if header is True:
        return True
    names = tuple(header) if hasattr(header, "__iter__") and not isinstance(header, str) else ()
    if not names or not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        raise ValueError(
            f"header must be the columns' names, each once, or True for a first line that has"
            f" them, not {header!r:.80}"
        )
    return tuple(map(str, names))


def _types(types: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(types, list) and all(isinstance(one, str) and "=" in one for one in types):
        types = dict(one.rsplit("=", 1) for one in types)  # from the command
    if not isinstance(types, Mapping):
        raise ValueError(f"types must be a dict, such as {{'id': 'str'}}, not {types!r:.80}")
    return tuple(sorted((str(name), kind_named(type_)) for name, type_ in types.items()))


def kind_named(type_: Any) -> str:
    """One of the kinds of `cells`, from a name, a class, or a type of NumPy's or Arrow's."""
    name = type_ if isinstance(type_, str) else getattr(type_, "__name__", str(type_))
    if hasattr(type_, "to_pandas_dtype") and name == "float":  # Arrow's name for float32
        name = "float32"
    name, mark = name.removesuffix("?"), "?" * name.endswith("?")
    name = _ALIASES.get(name, name)
    with contextlib.suppress(TypeError):
        name = np.dtype(name).name if name != "date32" and "[" not in name else name
    if name in _NUMBERS or (not mark and name in ("str", "bool", "date32", "timestamp[us]")):
        return name + mark
    raise ValueError(
        f"a type must be 'str', 'bool', 'date', 'datetime', or a number's such as 'int64' or"
        f" 'float32?', not {type_!r}"
    )


def _encoding(encoding: Any) -> str | None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, UnicodeError):
        raise ValueError(f"encoding must be one such as 'cp1252', not {encoding!r}") from None
    name = codecs.lookup(encoding).name
    return None if name in ("utf-8", "utf-8-sig") else name
