"""Load pickles of plain data without running their code.

Overriding `Unpickler.find_class` is not enough: the standard loader sizes its memo by an index
from the file, hashes any tuple that it is given, and calls `__setstate__` on real NumPy objects.
So the extension runs the opcodes, and calls only the stand-ins of `constructors.py`.
"""

from __future__ import annotations

import codecs
import io
import pickle
import struct
from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio._codecs.constructors import CONSTRUCTORS, Budget, refusal
from fastio._core import Unpickler
from fastio.errors import CorruptDataError, FastioError, FormatError


def _quoted(line: bytes) -> str:
    if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
        raise ValueError("a string has no quotes")
    return codecs.decode(line[1:-1], "unicode_escape")  # which reads other bytes as latin1


# Protocol 0's values, which take the rest of a line.
_LINES: dict[int, Any] = {
    pickle.INT[0]: lambda line: line == b"01" if line in (b"00", b"01") else int(line),
    pickle.LONG[0]: lambda line: int(line.removesuffix(b"L")),
    pickle.FLOAT[0]: float,
    pickle.STRING[0]: _quoted,
    pickle.UNICODE[0]: lambda line: line.decode("raw-unicode-escape"),
}

_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    EOFError,
    struct.error,
    pickle.UnpicklingError,
    DeprecationWarning,  # for a bad escape, where warnings are errors
)

_load = Unpickler(CONSTRUCTORS, _LINES, refusal, Budget).load


def loads(data: bytes, allow_pickle: bool = False) -> Any:
    """The value of one pickle, with Python 2's strings read as latin1 and arrays writable."""
    if allow_pickle:
        return _load_trusted(data)
    try:
        return _load(data)
    except FastioError:
        raise
    except IndexError as error:
        raise CorruptDataError("the pickle is cut short or damaged") from error
    except _DAMAGE as error:
        raise CorruptDataError(f"the pickle is damaged: {str(error)[:200]}") from error


def is_pickle(data: bytes) -> bool:
    """Whether `data` is laid out as one whole pickle, whatever it holds."""
    if not data.endswith(pickle.STOP):
        return False
    if data.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return True
    pickletools = imported("pickletools")
    # The first two protocols have no mark, and a sentence can end in a full stop too.
    try:
        if max(position or 0 for _, _, position in pickletools.genops(data)) != len(data) - 1:
            return False
    except UnicodeDecodeError:
        pass  # pickletools takes Python 2's strings for ASCII
    except (*_DAMAGE, MemoryError):
        return False
    try:
        loads(data)
    except FastioError as error:
        return isinstance(error, FormatError)
    return True


class _Trusted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_frombuffer" or not module.startswith("numpy."):
            return found
        # Protocol 5 brings an array that was read-only back read-only.
        return lambda *arguments: np.require(found(*arguments), requirements="W")


def _load_trusted(data: bytes) -> Any:
    try:
        return _load(data, True)  # which is quicker, and for plain numbers gives the same
    except (*_DAMAGE, NotImplementedError):
        pass
    try:
        return _Trusted(io.BytesIO(data), encoding="latin1").load()
    except (ImportError, AttributeError) as error:
        raise FormatError(f"the pickle needs a class that is not here: {error}") from error
    except (*_DAMAGE, MemoryError) as error:
        raise CorruptDataError(f"the pickle is damaged: {str(error)[:200]}") from error
