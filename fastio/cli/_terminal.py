"""All that the commands print. Names and data are escaped here, since a terminal obeys them."""

from __future__ import annotations

import base64
import contextlib
import json
import math
import os
import re
import sys
from typing import Any, TextIO

import click
import numpy as np

from fastio import _formats
from fastio._base.progress import shown_bars

BAD_DATA, BAD_USAGE = 1, 2

# The library gives advice in its own keywords. These, and the formats' own, are flags here.
_KEYWORDS = (
    "fields format exclude allow_pickle partial compression shard_size array resume overwrite end"
)
# Only a word of its own, with a value as Python spells it: "index=3" may be a folder's name.
_ADVICE = re.compile(r"""(?<=[ (])(\w+)=(True\b|False\b|'\w+'|"[^"]*"|(?=[\s,;)]|$))""")


class ClosedPipe(Exception):
    """Nobody is reading standard output any more."""


def escape(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _write(stream: TextIO, line: str) -> None:
    for bar in shown_bars:
        bar.clear()
    encoding = stream.encoding or "utf-8"
    stream.write(escape(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def say(line: str = "") -> None:
    """One line on standard output."""
    try:
        _write(sys.stdout, line)
    except BrokenPipeError:
        raise ClosedPipe from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from None


def tell(line: str) -> None:
    """One line on standard error."""
    with contextlib.suppress(OSError):
        _write(sys.stderr, line)


def complain(message: str) -> None:
    tell(f"fastio: {with_flags(message)}")


def with_flags(message: str) -> str:
    keywords = {*_KEYWORDS.split(), *(option.name for option in _formats.declared_options())}

    def as_flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2].strip("'")
        if match[1] not in keywords:
            return match[0]
        if match[2] in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        return f"--{name} {value}".rstrip()

    return _ADVICE.sub(as_flag, message).replace("with fastio.concat", "with fastio convert")


def explain(error: BaseException) -> str:
    if isinstance(error, click.UsageError):
        return error.format_message()
    if isinstance(error, OSError) and error.strerror:
        where = "" if error.filename is None else f"{os.fsdecode(error.filename)}: "
        return where + error.strerror
    return str(error) or type(error).__name__


def _strict(value: Any) -> Any:
    """The value in JSON's types. A plain json.dumps writes NaN, which other parsers refuse."""
    if isinstance(value, np.ndarray | np.generic):
        plain = value.astype(str) if value.dtype.kind in "mM" else value
        if value.dtype.type in (np.longdouble, np.clongdouble):
            plain = value.astype(complex if value.dtype.kind == "c" else float)
        return _strict(plain.tolist())
    if isinstance(value, dict):
        return {k if isinstance(k, str) else repr(k): _strict(item) for k, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_strict(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, complex):
        return {"real": _strict(value.real), "imag": _strict(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def to_json(value: Any) -> str:
    return json.dumps(_strict(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_units(nbytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return counted(int(nbytes), "byte")
