"""NumPy dtypes as JSON values, for schemas and nested arrays."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fastio._base.extras import require

_PLAIN = re.compile(r"[<>|](?:[biufcV]\d{1,10}|[SU][1-9]\d{0,9}|[mM]8(?:\[\w{1,14}\])?)", re.ASCII)
_EXTENDED = re.compile(r"bfloat16|float[468]_e\w{1,12}|u?int[24]", re.ASCII)


def extended_dtype(name: str) -> np.dtype[Any]:
    """One of the dtypes that ml_dtypes adds to NumPy."""
    scalar = getattr(require("ml_dtypes", f"the dtype {name}"), name, None)
    if scalar is None:
        raise ValueError(f"the installed ml_dtypes has no dtype {name}")
    return np.dtype(scalar)


def dtype_to_json(dtype: np.dtype[Any]) -> Any:
    """Raises TypeError for a dtype whose bytes are not its whole value."""
    if dtype.subdtype is not None:
        return [dtype_to_json(dtype.subdtype[0]), list(dtype.subdtype[1])]
    if dtype.names is not None and dtype.fields is not None:
        members = [dtype.fields[name] for name in dtype.names]
        value = {
            "names": list(dtype.names),
            "formats": [dtype_to_json(member[0]) for member in members],
            "offsets": [member[1] for member in members],
            "itemsize": dtype.itemsize,
        }
        titles = [member[-1] if len(member) > 2 else None for member in members]
        if not all(isinstance(title, str | None) for title in titles):
            raise TypeError(f"the dtype {dtype} has titles that are not strings")
        return value if set(titles) <= {None} else {**value, "titles": titles}
    if dtype.type.__module__.startswith("ml_dtypes"):
        if _EXTENDED.fullmatch(dtype.name) and dtype.isnative:
            return dtype.name
    elif dtype.type.__module__ == "numpy" and _PLAIN.fullmatch(dtype.str):
        return dtype.str
    raise TypeError(f"the dtype {dtype} is not a fixed-size dtype of NumPy or ml_dtypes")


def dtype_from_json(value: Any) -> np.dtype[Any]:
    """The dtype of an array. Raises ValueError for anything else, and so never holds objects."""
    try:
        dtype = _parse(value)
        if dtype.subdtype is None:
            return dtype
    except (TypeError, KeyError, OverflowError, RecursionError):
        pass
    raise ValueError("a dtype is malformed")


def _parse(value: Any) -> np.dtype[Any]:
    if isinstance(value, list):
        base, shape = value
        return np.dtype((_parse(base), tuple(shape)))
    if isinstance(value, dict):
        members: Any = {key: value[key] for key in ("names", "offsets", "itemsize")}
        members["formats"] = [_parse(member) for member in value["formats"]]
        if "titles" in value:
            members["titles"] = value["titles"]
        return np.dtype(members)
    if _PLAIN.fullmatch(value) and "[0" not in value:  # NumPy divides by a time unit's count
        dtype = np.dtype(value)
        if dtype.str == value:  # a size that overflows comes back as another
            return dtype
    elif _EXTENDED.fullmatch(value):
        return extended_dtype(value)
    raise TypeError(value)


def as_dtype(value: Any) -> np.dtype[Any]:
    """The native-order dtype that a user means by a name, a NumPy type or a torch dtype."""
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and _EXTENDED.fullmatch(value):
        return extended_dtype(value)
    try:
        dtype = np.dtype(value)
    except TypeError:
        raise ValueError(f"{value!r} is not a dtype") from None
    return dtype if dtype.isnative else dtype.newbyteorder("=")
