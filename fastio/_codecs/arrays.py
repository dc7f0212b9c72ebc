"""NumPy dtypes and arrays from a file's description of them, with every part checked."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import numpy as np

from fastio._base.limits import DEPTH, FIELDS, MAX_RANK
from fastio.errors import FormatError

# np.dtype also takes a small language of commas and brackets, which no writer stores.
_TYPE_STRING = re.compile(r"[<>|=]?(?:[biufcSUVO]\d{0,10}|[mM]8(?:\[\d{0,9}[A-Za-z]{1,2}\])?)")


@functools.lru_cache(maxsize=512)
def plain_dtype(text: str) -> np.dtype:
    """The dtype of a string like "<f4"."""
    if not _TYPE_STRING.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a NumPy type")
    dtype = np.dtype(text)
    if dtype.itemsize < 0:  # NumPy 1 lets the size of a long string overflow
        raise ValueError(f"the type {text} is too large")
    return dtype


def described_dtype(description: Any) -> np.dtype:
    """The dtype of a type string or of a list like `dtype.descr`, as .npy and msgpack store."""
    if type(description) is str:
        return plain_dtype(description)
    return _described(description, DEPTH.get())


def _described(description: Any, levels_left: int) -> np.dtype:
    if type(description) in (str, bytes):
        return plain_dtype(checked_name(description))
    if type(description) not in (list, tuple):
        raise ValueError("a dtype is described by neither a string nor a list")
    if not levels_left:
        raise FormatError(DEPTH.refusal("the nesting of a structured dtype"))
    if len(description) > FIELDS.get():
        raise FormatError(FIELDS.refusal("a structured dtype"))
    layout: Any = {"names": [], "titles": [], "formats": [], "offsets": [], "itemsize": 0}
    for member in description:
        if type(member) not in (list, tuple) or len(member) not in (2, 3):
            raise ValueError("a member of a structured dtype has no name and type")
        dtype = _described(member[1], levels_left - 1)
        if len(member) == 3:
            dtype = np.dtype((dtype, checked_shape(member[2])))
        title, name = member[0] if type(member[0]) in (list, tuple) else (None, member[0])
        if name or dtype.kind != "V" or dtype.names is not None:  # else it is padding
            layout["names"].append(checked_name(name) or f"f{len(layout['names'])}")
            layout["titles"].append(None if title is None else checked_name(title))
            layout["formats"].append(dtype)
            layout["offsets"].append(layout["itemsize"])
        layout["itemsize"] += dtype.itemsize
    if layout["itemsize"] >= 2**31:
        raise ValueError("a structured dtype is too large")
    if len(description) == 1 and not layout["names"]:
        return dtype  # how `descr` spells a plain void type
    return np.dtype(layout)


def checked_name(value: Any) -> str:
    if type(value) is bytes:
        return value.decode()
    if type(value) is not str:
        raise ValueError(f"found {type(value).__name__} where a name belongs")
    return value


def checked_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) not in (tuple, list) or len(shape) > MAX_RANK:
        raise ValueError(f"a shape must be a tuple of at most {MAX_RANK} sizes")
    for size in shape:
        if type(size) is not int or not 0 <= size < 2**63:
            raise ValueError("a shape holds something that is not a size")
    return tuple(shape)


def from_bytes(data: Any, dtype: np.dtype, shape: Any, fortran: bool = False) -> np.ndarray:
    """A writable array of exactly the bytes in `data`. A bytearray is used without a copy."""
    shape = checked_shape(shape)
    if dtype.hasobject:
        raise ValueError("an object array can't be made from raw bytes")
    if dtype.subdtype is not None:
        raise ValueError("an array's dtype can't have a shape of its own")
    if type(data) is bytes:
        data = bytearray(data)
    elif type(data) is not bytearray:
        raise ValueError(f"an array's data is {type(data).__name__}, not bytes")
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes != len(data):
        raise ValueError(f"an array of shape {shape} needs {nbytes:,} bytes but has {len(data):,}")
    return np.ndarray(shape, dtype, data, 0, None, "F" if fortran else "C")


def scalar_from_bytes(data: Any, dtype: np.dtype) -> Any:
    array = from_bytes(data, dtype, ())
    if dtype.kind == "U" and dtype.itemsize:
        # NumPy would build a str that Python can't hold from a code point past Unicode.
        points = np.frombuffer(data, dtype.byteorder + "u4")
        if points.max() > 0x10FFFF:
            raise ValueError("a string holds a character beyond Unicode")
    return array[()]
