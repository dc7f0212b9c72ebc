"""All that the commands print. Names and data are escaped here, since a terminal obeys them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import numpy as np

from fastio import _formats

BAD_DATA, BAD_USAGE = 1, 2

# The library's messages give advice in its own keywords.
_FLAGS = {
    "allow_pickle=True": "--allow-pickle",
    "partial=True": "--partial",
    "classes=False": "--no-classes",
    "fields=": "--fields",
    "or join them with fastio.concat": "or join them with fastio convert",
}

_bars: list[Any] = []


class ClosedPipe(Exception):
    """Nobody is reading standard output any more."""


def escape(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _write(stream: TextIO, line: str) -> None:
    for bar in _bars:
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
    for keyword, flag in _FLAGS.items():
        message = message.replace(keyword, flag)
    for option in _formats.declared_options():
        if option.kind == "switch":
            flag = option.name.replace("_", "-")
            message = re.sub(rf"(?<=[ (]){option.name}=True\b", f"--{flag}", message)
            message = re.sub(rf"(?<=[ (]){option.name}=False\b", f"--no-{flag}", message)
    for name in ("format", "exclude", *(option.name for option in _formats.declared_options())):
        flag = "--" + name.replace("_", "-")
        # Only as a word of its own: "index=3" may be a folder's name.
        message = re.sub(rf"(?<=[ (]){name}=(?=\")", f"{flag}=", message)
        message = re.sub(rf"(?<=[ (]){name}='(\w+)'", rf"{flag} \1", message)
        message = re.sub(rf"(?<=[ (]){name}=(?![^\s,;)])", flag, message)
    return message


def explain(error: BaseException) -> str:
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
        return {_strict_key(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_strict(item) for item in value]
    if isinstance(value, bytes | bytearray):
        import base64

        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, complex):
        return {"real": _strict(value.real), "imag": _strict(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def _strict_key(key: Any) -> str:
    return key if isinstance(key, str) else repr(key)


def to_json(value: Any) -> str:
    return json.dumps(_strict(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_units(nbytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return counted(int(nbytes), "byte")


@contextlib.contextmanager
def progress(
    title: str, total: int, unit: str = " records", done: int = 0
) -> Iterator[Callable[[int], Any]]:
    """Gives a function to call with each amount done. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # No thread, since workers are forked.
    with tqdm(
        desc=title, total=total, initial=done, unit=unit, unit_scale=True, leave=False, miniters=1
    ) as bar:
        _bars.append(bar)
        try:
            yield bar.update
        finally:
            _bars.pop()
