"""msgpack, with NumPy values as the maps that the msgpack-numpy package writes."""

from __future__ import annotations

import functools
import pickle
from typing import Any

import numpy as np

from fastio._base.extras import imported, require
from fastio._codecs import pickles
from fastio._codecs.arrays import described_dtype, from_bytes, scalar_from_bytes
from fastio._core import plain_array
from fastio.errors import CorruptDataError, FastioError, FormatError

_SMALL_NBYTES = 1024
_NUMBER_DTYPES = {np.dtype(code).str: np.dtype(code) for code in "?bBhHiIlLefdFD"}


@functools.cache
def _msgpack() -> Any:
    return require("msgpack", "the msgpack codec")


def loads(data: bytes, allow_pickle: bool = False) -> Any:
    """The one value that `data` holds, with its arrays writable."""
    msgpack = _msgpack()
    revive = _revive_trusted if allow_pickle else _revive
    try:
        if len(data) > _SMALL_NBYTES:
            # msgpack allocates for a list's length at every level, before it has seen the items.
            _check_structure(data)
        try:
            return msgpack.unpackb(data, object_hook=revive, strict_map_key=False)
        except UnicodeDecodeError:
            return _load_untyped(data, revive)
    except FastioError:
        raise
    except (msgpack.StackError, RecursionError):
        raise FormatError("the msgpack value is nested too deeply") from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        cause = str(error)[:200] or type(error).__name__
        raise CorruptDataError(f"the msgpack value is damaged: {cause}") from error


def is_msgpack(data: bytes) -> bool:
    """Whether `data` is laid out as one whole msgpack value."""
    if len(data) == 1 and 0x20 <= data[0] < 0x7F:
        return False  # as msgpack, the label b"7" would silently become 55
    try:
        _check_structure(data)
    except (ValueError, RecursionError):
        return False
    return True


@functools.cache
def _skipper() -> tuple[Any, Any]:
    """From msgspec, which builds no value for this, and is there without the extra."""
    msgspec = imported("msgspec")
    return msgspec.msgpack.Decoder(msgspec.Raw).decode, msgspec.DecodeError


def _check_structure(data: bytes) -> None:
    skip, refusal = _skipper()
    try:
        skip(data)
    except refusal as error:
        raise ValueError(str(error)) from None


def _load_untyped(data: bytes, revive: Any) -> Any:
    """Old writers had one type for text and bytes: what is not UTF-8 must be bytes."""

    def mend(value: Any) -> Any:
        if type(value) is str and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                return value.encode("utf-8", "surrogateescape")
        return value

    value = _msgpack().unpackb(
        data,
        object_hook=lambda entries: revive({mend(k): mend(v) for k, v in entries.items()}),
        list_hook=lambda items: [mend(item) for item in items],
        unicode_errors="surrogateescape",
        strict_map_key=False,
    )
    return mend(value)


def _revive(entries: dict[Any, Any], allow_pickle: bool = False) -> Any:
    if len(entries) == 5 and entries.get(b"nd") is True and entries.get(b"kind") == b"":
        text = entries.get(b"type")  # An array of numbers, as msgpack-numpy writes it today.
        dtype = _NUMBER_DTYPES.get(text) if type(text) is str else None
        array = plain_array(entries.get(b"data"), dtype, entries.get(b"shape"), True)
        if array is not None:
            return array
    if len(entries) > 5 or not (b"data" in entries or "data" in entries):
        return entries
    parts = {k.decode("latin1") if type(k) is bytes else k: v for k, v in entries.items()}
    data = parts["data"]
    if type(data) is str:
        data = data.encode()
    if type(data) is not bytes:
        return entries
    if parts.get("complex") is True and len(parts) == 2:
        return complex(data.decode("ascii"))
    if "type" not in parts or type(parts.get("nd")) is not bool:
        return entries
    if not parts["nd"]:
        return scalar_from_bytes(data, described_dtype(parts["type"]))
    if parts.get("kind") in ("O", b"O"):
        return pickles.loads(data, allow_pickle)
    if "shape" not in parts:
        return entries
    return from_bytes(data, described_dtype(parts["type"]), parts["shape"])


_revive_trusted = functools.partial(_revive, allow_pickle=True)


def dumps(value: Any) -> bytes:
    """`value` as msgpack-numpy writes it."""
    return bytes(_msgpack().packb(value, default=_describe, use_bin_type=True))


def _describe(value: Any) -> dict[bytes, Any]:
    if isinstance(value, np.ndarray):
        dtype = value.dtype
        if dtype.hasobject:
            kind, data = b"O", pickle.dumps(value, 2)
        elif dtype.kind == "V" and dtype.names is None:
            raise TypeError(f"msgpack can't describe an array of {dtype}")
        else:
            kind, data = b"V" if dtype.names else b"", value.tobytes()
        description = dtype.descr if kind else dtype.str
        return {
            b"nd": True,
            b"type": description,
            b"kind": kind,
            b"shape": value.shape,
            b"data": data,
        }
    if isinstance(value, np.bool_ | np.number | np.datetime64):
        return {b"nd": False, b"type": value.dtype.str, b"data": value.tobytes()}
    if isinstance(value, complex):
        return {b"complex": True, b"data": repr(value)}
    raise TypeError(f"msgpack can't hold a {type(value).__name__}")
