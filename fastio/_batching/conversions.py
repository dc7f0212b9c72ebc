"""Which values a dtype can hold, and what the core must do to get from one dtype to another."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

# In the order of fio_type.
_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
_TYPES_REAL = ("float16", "bfloat16", "float32", "float64")
_CODES = {name: code for code, name in enumerate(_TYPES + _TYPES_REAL)}
_CODES.update(bool=0, complex64=_CODES["float32"], complex128=_CODES["float64"])


class Conversion(NamedTuple):
    """The fields of fio_conversion. The defaults are a plain copy."""

    convert: bool = False
    swap_nbytes: int = 0
    lanes: int = 1
    from_: int = 0
    to: int = 0
    low: int = 0
    high: int = 0
    shift: int = 0
    real_low: float = 0.0
    real_high: float = 0.0
    real_shift: float = 0.0
    bounded: bool = False


def type_code(dtype: np.dtype[Any]) -> int:
    return _CODES[dtype.name]


def _swap_nbytes(dtype: np.dtype[Any]) -> int:
    unit = 4 if dtype.kind == "U" else dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return unit if not dtype.isnative and dtype.kind != "V" and unit in (2, 4, 8) else 0


def as_gathered(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in native byte order, if the core can put it so while it copies."""
    return dtype.newbyteorder("=") if _swap_nbytes(dtype) else dtype


def _bounds(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _float_within(bound: int, toward: float) -> float:
    rounded = float(bound)
    outside = rounded < bound if toward > 0 else rounded > bound
    return math.nextafter(rounded, toward) if outside else rounded


def conversion(source: np.dtype[Any], target: np.dtype[Any], shift: float) -> Conversion:
    """Raises ValueError if there is no way from one dtype to the other."""
    plain = Conversion(swap_nbytes=_swap_nbytes(source))
    if as_gathered(source) == target and not shift:
        return plain
    complex_ = source.kind == "c"
    if not {source.name, target.name} <= _CODES.keys() or complex_ != (target.kind == "c"):
        wish = "shifted" if as_gathered(source) == target else f"converted to {target}"
        raise ValueError(f"{source} can't be {wish}")
    if complex_ and shift:
        raise ValueError(f"{source} can't be shifted")
    how = plain._replace(
        convert=True, lanes=1 + complex_, from_=_CODES[source.name], to=_CODES[target.name]
    )
    if target.kind not in "biu":
        return how._replace(real_shift=float(np.frombuffer(item(shift, target), target)[0].real))
    if shift != int(shift):
        raise ValueError(f"{target} can't be shifted by {shift}")

    low, high = (bound - int(shift) for bound in _bounds(target))
    least, most = _bounds(source) if source.kind in "biu" else (-(2**63), 2**64 - 1)
    low, high = max(low, least), min(high, most)
    if low > high:
        low, high = 1, 0  # no value fits
    return how._replace(
        low=low % 2**64,
        high=high % 2**64,
        shift=int(shift) % 2**64,
        real_low=_float_within(low, math.inf),
        real_high=_float_within(high, -math.inf),
    )


def item(value: Any, dtype: np.dtype[Any]) -> bytes:
    """The bytes of `value` as this dtype. Raises ValueError if it can't hold the value."""
    if type(value) is int and value == 0:
        return bytes(dtype.itemsize)
    try:
        with np.errstate(all="ignore"):
            if dtype.kind in "biu":
                low, high = _bounds(dtype)
                fits = value == int(value) and low <= int(value) <= high
                held = np.array(int(value) if fits else 0, dtype)
            elif dtype.kind in "SUMm" or dtype.type is np.void:
                held = np.array(value, dtype)
                fits = dtype.kind not in "SU" or held.item() == value
            else:
                exact = complex(value) if dtype.kind == "c" else float(value)
                held = np.array(exact).astype(dtype)
                fits = not isinstance(value, str) and np.isfinite(held) == np.isfinite(exact)
        if fits and held.ndim == 0:
            return held.tobytes()
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{dtype} can't hold {value!r}")
