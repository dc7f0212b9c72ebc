"""What a member's bytes mean, which goes by the end of its name."""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Any

import numpy as np

from fastio._base.failures import bad_record
from fastio._base.layouts import Field
from fastio._codecs import compressions, json_values, npy
from fastio._codecs.values import Decoder
from fastio._core import File
from fastio.errors import CorruptDataError, FastioError, FormatError

UNUSUAL = -(2**63)  # the form of a member whose kind only decoding can tell
_MOST_DIGITS = 18  # which int64 always holds


def _array(data: bytes) -> np.ndarray:
    header = npy.header_in(data)
    if header.dtype.hasobject:
        raise FormatError("it is an array of objects")
    if header.nbytes + header.data_nbytes > len(data):
        raise CorruptDataError("the array is cut short")
    order: Any = "F" if header.fortran else "C"
    return np.ndarray(header.shape, header.dtype, data, header.nbytes, order=order).copy()


_DECODERS: dict[str, Decoder] = {
    "cls": lambda data: int(data.removeprefix(BOM_UTF8).decode()),
    "txt": lambda data: data.removeprefix(BOM_UTF8).decode(),
    "json": lambda data: json_values.loads(data.removeprefix(BOM_UTF8)),
    "npy": _array,
}


def decoder_of(name: str) -> Decoder | None:
    """For the field of this name. None leaves the bytes as they are."""
    inner, _, suffix = name.rpartition(".")
    is_compressed = f".{suffix}" in compressions.SUFFIXES and suffix != "zz"  # zlib has no magic.
    if not is_compressed and suffix not in _DECODERS:
        return None
    load = _DECODERS.get(inner.rpartition(".")[2] if is_compressed else suffix, bytes)

    def decode(data: bytes) -> Any:
        contents = None
        try:
            contents = compressions.decompressed(data) if is_compressed else data
            return load(contents)
        except ValueError as error:
            kind = type(error) if isinstance(error, FastioError) else CorruptDataError
            cause = f"its {name!r} does not decode: {error!s:.200}; decode=False gives the bytes"
            # What won't decompress has failed a checksum, as a fault of the disk would have it do.
            raise (kind(cause) if contents is None else bad_record(kind(cause))) from None

    return decode


def form_of(file: File, name: str, offset: int, nbytes: int) -> int:
    """What the index keeps of a member, so that a batch knows its kind without Python: a class's
    number, 0 for a JSON object or any other member, or else UNUSUAL.
    """
    suffix = name.rpartition(".")[2]
    if suffix == "json":
        return 0 if nbytes and file.read(offset, 1) == b"{" else UNUSUAL
    if suffix != "cls":
        return 0
    try:
        return int(file.read(offset, nbytes)) if nbytes <= _MOST_DIGITS else UNUSUAL
    except FastioError:
        raise
    except ValueError:
        return UNUSUAL


def field_of(name: str, form: int, is_decoded: bool) -> Field:
    suffix = name.rpartition(".")[2]
    if not is_decoded:
        return Field(name, "bytes", None, 1)
    if suffix == "txt":
        return Field(name, "str", None, 1)
    if suffix == "json" and form != UNUSUAL:
        return Field(name, "object", None, 1)
    if suffix == "cls" and form != UNUSUAL:
        return Field(name, "number", np.dtype(np.int64), 0)
    return Field(name, "encoded", None, 1)
