"""The ways in which a record holds an encoded image."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastio._base.layouts import Name
from fastio._base.traits import FieldType


def is_encoded(type_: FieldType) -> bool:
    """Whether a field of this type is stored as an image's bytes would be."""
    is_flat_array = type_.kind == "array" and type_.rank == 1
    return type_.kind == "bytes" or (is_flat_array and type_.dtype == np.dtype(np.uint8))


def encoded_in(value: Any) -> bytes | None:
    """The bytes of a value that may be an image, or None."""
    if isinstance(value, Mapping):  # Hugging Face's
        value = value.get("bytes")
    elif isinstance(value, list | tuple) and len(value) == 1:  # a TFRecord's
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        is_opaque = value.dtype.kind in "SV" and value.size == 1 and value.dtype.names is None
        is_flat = value.dtype == np.uint8 and value.ndim == 1
        return value.tobytes() if is_opaque or is_flat else None
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None


def is_missing(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value and value["bytes"] is None and not value.get("path")
    return value is None or (isinstance(value, list | tuple) and not value)


def as_encoded(name: Name, values: list[Any], where: Callable[[int], str]) -> list[Any]:
    """The values as bytes. A missing image is an empty one."""
    found = [b"" if is_missing(value) else encoded_in(value) for value in values]
    if None in found:
        row = found.index(None)
        raise ValueError(f"{where(row)}: field {name!r} {_misfit(values[row])}")
    return found


def _misfit(value: Any) -> str:
    if isinstance(value, str) or (isinstance(value, Mapping) and value.get("path")):
        return "holds text or a path, and DecodeImage needs the bytes; ds.map can read the file"
    if isinstance(value, np.ndarray):
        what = f"a {value.dtype} array of shape {value.shape}"
    elif isinstance(value, list | tuple):
        what = f"a list of {len(value)}"
    else:
        what = f"a {type(value).__name__}"
    return f"holds {what}, and DecodeImage needs the bytes of one encoded image"
