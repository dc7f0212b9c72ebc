"""The header of a .npy file, read without evaluating it."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastio._codecs import json_values
from fastio._codecs.arrays import checked_shape, described_dtype
from fastio.errors import CorruptDataError, FormatError

MAGIC = b"\x93NUMPY"

_MAX_HEADER_NBYTES = 2**22
# Where a Python literal differs from JSON: strings, Python 2's longs, a last comma, names, tuples.
_NOT_JSON = re.compile(
    r"""(?P<text>[ub]?(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"))"""
    r"|(?P<unclosed>['\"])|(?<=\d)L|,(?=\s*[)\]}])|True|False|[()]"
)
_AS_JSON = {"True": "true", "False": "false", "(": "[", ")": "]"}


class Header(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool
    nbytes: int  # of the header itself

    @property
    def data_nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(read: Callable[[int], bytes]) -> Header:
    """Parse the header from `read`, which gives the next bytes of the file."""

    def take(nbytes: int) -> bytes:
        data = read(nbytes)
        if len(data) < nbytes:
            raise CorruptDataError("the .npy header is cut short")
        return data

    if read(len(MAGIC)) != MAGIC:
        raise FormatError("it is not a .npy array")
    major, minor = take(2)
    if major not in (1, 2, 3):
        raise FormatError(f".npy version {major}.{minor} is not supported")
    width = 2 if major == 1 else 4
    nbytes = int.from_bytes(take(width), "little")
    if nbytes > _MAX_HEADER_NBYTES:
        raise CorruptDataError(f"the .npy header claims {nbytes:,} bytes")
    data = take(nbytes)
    try:
        text = _NOT_JSON.sub(_to_json, data.decode("utf-8" if major == 3 else "latin1"))
        entries = json_values.loads(text.encode())
        dtype, shape = described_dtype(entries["descr"]), checked_shape(entries["shape"])
        fortran = entries["fortran_order"]
        # NumPy also refuses an empty array whose other axes overflow.
        fits = math.prod(filter(None, shape)) * max(dtype.itemsize, 1) < 2**63
        if type(fortran) is not bool or not fits or not data.endswith(b"\n"):
            raise ValueError
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError, Warning) as error:
        raise CorruptDataError("the .npy header is damaged") from error
    return Header(dtype, shape, fortran, len(MAGIC) + 2 + width + nbytes)


def _to_json(token: re.Match[str]) -> str:
    if token["unclosed"]:
        raise ValueError("a string has no end")
    if not token["text"]:
        return _AS_JSON.get(token[0], "")
    return json.dumps(ast.literal_eval(token["text"].removeprefix("b")))
