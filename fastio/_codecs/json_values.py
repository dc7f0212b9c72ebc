"""JSON with msgspec's speed and the standard library's results."""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._base.extras import require
from fastio._base.failures import bad_record
from fastio._base.limits import DEPTH
from fastio._codecs import inflate, lines
from fastio.errors import CorruptDataError, FormatError

# Both parsers recurse on the C stack, and only Python's recursion limit stops them.
_SAFE_RECURSION = 5000
GROWTH = 8  # about how many bytes of objects a byte of text makes


@functools.cache
def _fast_parser() -> tuple[Callable[[bytes], Any], tuple[type[Exception], ...]]:
    msgspec = require("msgspec", "JSON data")
    return msgspec.json.Decoder().decode, (msgspec.DecodeError, ValueError)


def loads(data: bytes) -> Any:
    """What `json.loads` gives for UTF-8, or for UTF-16 with a byte-order mark."""
    if len(data) > _SAFE_RECURSION and sys.getrecursionlimit() > _SAFE_RECURSION:
        _check_depth(data)
    decode, refusals = _fast_parser()
    try:
        try:
            return decode(data)
        except refusals:  # NaN, Infinity, a lone surrogate, a byte-order mark; or real damage
            return json.loads(_text(data))
    except RecursionError:
        cause = "the JSON is nested deeper than Python's recursion limit"
        raise bad_record(FormatError(cause)) from None
    except json.JSONDecodeError as error:
        cause = f"bad JSON at character {error.pos + 1}: {error.msg}"
        raise bad_record(CorruptDataError(cause)) from error
    except UnicodeDecodeError as error:
        cause = f"bad JSON: byte {error.start + 1} is not UTF-8; convert the file, as iconv does"
        raise bad_record(CorruptDataError(cause)) from error
    except ValueError as error:
        raise bad_record(CorruptDataError(f"bad JSON: {error}")) from error


def _text(data: bytes, errors: str = "surrogatepass") -> str:
    """Given bytes, `json` would guess at their encoding, and take b"7\\0" for 7 in UTF-16."""
    return data.decode("utf-16" if lines.is_utf16(data) else "utf-8", errors).removeprefix("\ufeff")


def _check_depth(data: bytes) -> None:
    text = _text(data, "replace").encode()
    outside_strings = b"".join(re.sub(rb"\\.", b"", text).split(b'"')[::2])
    codes = np.frombuffer(outside_strings, np.uint8) | 0x20  # which makes [ and ] into { and }
    steps = np.where(codes[(codes == ord("{")) | (codes == ord("}"))] == ord("{"), 1, -1)
    if steps.cumsum().max(initial=0) > max(DEPTH.get(), _SAFE_RECURSION):
        raise bad_record(FormatError("the JSON is nested too deeply to parse"))


def compress(value: Any) -> bytes:
    """One gzjson record: a gzip member of JSON.

    Args:
        value: Anything that `json.dumps` takes.
    """
    # Not msgspec, which would turn NaN into null.
    return inflate.gzip(json.dumps(value).encode("ascii"))


def decompress(data: bytes) -> Any:
    """The value of one gzjson record.

    Args:
        data: A gzip member of JSON, as `compress` gives.
    """
    return loads(inflate.gunzip(data))
