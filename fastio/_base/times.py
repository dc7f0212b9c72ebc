"""Dates, times and decimals as the tags and the text that docs/format.md gives for them."""

from __future__ import annotations

import contextlib
import datetime as dt
import decimal
import re
import sys
import zoneinfo
from typing import Any

from fastio._base.extras import require

_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d{6})?"
_OFFSET = r"[+-]\d\d:\d\d(?::\d\d(?:\.\d{6})?)?"
_moment = re.compile(
    rf"(\d{{4}}-\d\d-\d\dT)?({_CLOCK})((?<=\.\d{{6}})\d{{3}})?({_OFFSET})?(?:\[([\w/+-]+)\])?",
    re.ASCII,
).fullmatch
_MICROSECOND = dt.timedelta(microseconds=1)


def to_text(value: Any) -> tuple[bytes, bytes] | None:
    """None for any other value."""
    pandas = sys.modules.get("pandas")
    kind, nanoseconds = type(value), 0
    if pandas is not None and kind is pandas.Timestamp:
        kind, value, nanoseconds = dt.datetime, value.to_pydatetime(False), value.nanosecond
    elif pandas is not None and kind is pandas.Timedelta:
        kind, nanoseconds = dt.timedelta, value.nanoseconds
        value = dt.timedelta(value.days, value.seconds, value.microseconds)
    if kind is decimal.Decimal:
        return b"E", str(value).encode()
    if kind is dt.date:
        return b"D", value.isoformat().encode()
    if kind is dt.timedelta:
        return b"P", b"%d" % (value // _MICROSECOND * 1000 + nanoseconds)
    if kind is not dt.datetime and kind is not dt.time:
        return None
    text = value.isoformat(timespec="microseconds" if nanoseconds else "auto")
    if nanoseconds:
        text = f"{text[:26]}{nanoseconds:03}{text[26:]}"
    # zoneinfo's name for the zone, or pytz's
    if zone := getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None):
        text += f"[{zone}]"
    if not _moment(text):
        raise TypeError(f"the time {text} can't be saved")
    return b"M" if kind is dt.datetime else b"H", text.encode()


def from_text(tag: bytes, data: bytes) -> Any:
    """Raises ValueError for what is malformed."""
    with contextlib.suppress(ArithmeticError):
        text = data.decode("ascii")
        if tag == b"E":
            return decimal.Decimal(text)
        if tag == b"D":
            return dt.date.fromisoformat(text)
        if tag == b"P":
            microseconds, nanoseconds = divmod(int(text), 1000)
            return _with_nanoseconds(microseconds * _MICROSECOND, nanoseconds)
        if (match := _moment(text)) and bool(match[1]) == (tag == b"M"):
            day, clock, digits, offset, zone = match.groups("")
            value = (dt.datetime if day else dt.time).fromisoformat(day + clock + offset)
            if day or not digits:
                return _with_nanoseconds(_in_zone(value, zone), int(digits or 0))
    raise ValueError(f"a date, a time or a decimal is malformed: {data!r:.60}")


def _in_zone(value: Any, name: str) -> Any:
    """It keeps its fixed offset where this machine lacks the zone, or has other rules for it."""
    if name:
        with contextlib.suppress(LookupError, ValueError, OSError):
            for fold in (0, 1):
                zoned = value.replace(tzinfo=zoneinfo.ZoneInfo(name), fold=fold)
                if zoned.utcoffset() == value.utcoffset():
                    return zoned
    return value


def _with_nanoseconds(value: Any, nanoseconds: int) -> Any:
    if not nanoseconds:
        return value
    pandas = require("pandas", "a time that has nanoseconds")
    kind = pandas.Timestamp if isinstance(value, dt.datetime) else pandas.Timedelta
    return kind(value) + pandas.Timedelta(nanoseconds, "ns")
