"""The header of a .npy file. NumPy parses all but the usual one."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import re
import tokenize
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastio._base.limits import FIELDS
from fastio._codecs.arrays import checked_shape, plain_dtype
from fastio.errors import CorruptDataError, FormatError

MAGIC = b"\x93NUMPY"

_MAX_HEADER_NBYTES = 2**22
_USUAL_HEADER = re.compile(
    rb"\{'descr': '([<>|][biufc]\d\d?)', 'fortran_order': False, 'shape': "
    rb"\((|N,|N(?:, N){1,31})\), \} *\n".replace(b"N", rb"(?:0|[1-9]\d{0,17})")
).fullmatch
_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, Warning)
# Python's parser raises either of the last two for what is nested too deeply.
_BAD_SYNTAX = (SyntaxError, tokenize.TokenError, MemoryError, RecursionError)


class Header(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool
    nbytes: int  # of the header itself

    @property
    def data_nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(read: Callable[[int], bytes]) -> Header:
    """`read` gives the next bytes of the file."""
    start = read(12)  # the magic, the version and the text's size; no header is shorter
    return header_in(start + read(_size_of(start) - 12))


def header_in(data: bytes) -> Header:
    """A tar has a header for each record, so both steps remember their results."""
    header = _header_of(data[: _size_of(data[:12])])
    if header.dtype.names and len(header.dtype.names) > FIELDS.get():
        raise FormatError(FIELDS.refusal("a structured dtype"))
    return header


@functools.lru_cache(maxsize=64)
def _size_of(start: bytes) -> int:
    if not start.startswith(MAGIC):
        raise FormatError("it is not a .npy array")
    if len(start) == 12 and start[6] not in (1, 2, 3):
        raise FormatError(f".npy version {start[6]}.{start[7]} is not supported")
    text_start = 10 if start[6:7] == b"\1" else 12
    nbytes = text_start + int.from_bytes(start[8:text_start], "little")
    if nbytes > _MAX_HEADER_NBYTES:
        raise CorruptDataError(f"the .npy header claims {nbytes:,} bytes")
    return max(nbytes, 12)


@functools.lru_cache(maxsize=4096)
def _header_of(stored: bytes) -> Header:
    if len(stored) < _size_of(stored[:12]):
        raise CorruptDataError("the .npy header is cut short")
    major, text = stored[6], stored[10 if stored[6] == 1 else 12 :]
    try:
        if major == 3:  # NumPy has no public reader for this, which is version 2 in UTF-8.
            text = text.decode().encode("latin1", "backslashreplace")
        shape, fortran, dtype = _parse(text)
        shape = checked_shape(shape)
        # NumPy also refuses an empty array whose other axes overflow.
        fits = math.prod(filter(None, shape)) * max(dtype.itemsize, 1) < 2**63
        if not fits or dtype.itemsize < 0 or dtype.subdtype or not text.endswith(b"\n"):
            raise ValueError
    except (*_DAMAGE, *_BAD_SYNTAX) as error:
        raise CorruptDataError("the .npy header is damaged") from error
    return Header(dtype, shape, fortran, len(stored))


def _parse(text: bytes) -> tuple[Any, ...]:
    if usual := _USUAL_HEADER(text):  # NumPy's parser takes longer than reading a small file.
        shape = tuple(map(int, usual[2].replace(b",", b" ").split()))
        return shape, False, plain_dtype(usual[1].decode())
    if re.search(rb"\[0+[A-Za-z]", text):  # NumPy divides by a time unit's count, and crashes.
        raise ValueError
    header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    with contextlib.ExitStack() as stack:
        # NumPy warns of Python 2's longs. Silencing that is not safe across threads, so it is rare.
        if re.search(rb"\dL[,)]", text):
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        return np.lib.format.read_array_header_2_0(header, max_header_size=len(text))
