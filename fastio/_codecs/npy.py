"""The header of a .npy file. NumPy parses all but the usual one."""

from __future__ import annotations

import contextlib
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
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    OverflowError,
    tokenize.TokenError,
    Warning,
)
_TOO_NESTED = (MemoryError, RecursionError)  # Python's parser raises either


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
    text = take(nbytes)
    try:
        # NumPy has no public reader for version 3, which is version 2 in UTF-8.
        shape, fortran, dtype = _parse(
            text.decode().encode("latin1", "backslashreplace") if major == 3 else text
        )
        shape = checked_shape(shape)
        # NumPy also refuses an empty array whose other axes overflow.
        fits = math.prod(filter(None, shape)) * max(dtype.itemsize, 1) < 2**63
        if not fits or dtype.itemsize < 0 or dtype.subdtype or not text.endswith(b"\n"):
            raise ValueError
    except (*_DAMAGE, *_TOO_NESTED) as error:
        raise CorruptDataError("the .npy header is damaged") from error
    if len(dtype.names or ()) > FIELDS.get():
        raise FormatError(FIELDS.refusal("a structured dtype"))
    return Header(dtype, shape, fortran, len(MAGIC) + 2 + width + nbytes)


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
