"""Checks of `DecodeImage`'s options."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.dtypes import as_dtype
from fastio._batching.images.outputs import levels_of

_LONGEST_SIDE = 65_535
_DTYPES = ("uint8", "float16", "bfloat16", "float32", "float64")


def checked_options(rule: Any) -> dict[str, Any]:
    """Those that have several spellings, each in one."""
    if rule.crop not in ("center", "random", None):
        raise ValueError(f"crop must be 'center', 'random' or None, not {rule.crop!r}")
    if rule.layout not in ("CHW", "HWC"):
        raise ValueError(f"layout must be 'CHW' or 'HWC', not {rule.layout!r}")
    for name, value in (("flip", rule.flip), ("exif", rule.exif)):
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}")
    if not (isinstance(rule.crop_fraction, Real) and 0 < float(rule.crop_fraction) <= 1):
        raise ValueError(f"crop_fraction must be above 0 and at most 1, not {rule.crop_fraction!r}")
    dtype = as_dtype(rule.dtype)
    if dtype.name not in _DTYPES or not dtype.isnative:
        raise ValueError(f"dtype must be uint8 or a float, not {dtype}")
    if dtype == np.uint8 and (rule.mean is not None or rule.std is not None):
        raise ValueError("mean and std need a float dtype, such as dtype='float32'")
    return {
        "size": _size(rule.size),
        "crop_fraction": float(rule.crop_fraction),
        "scale": _range("scale", rule.scale),
        "ratio": _range("ratio", rule.ratio),
        "flip": bool(rule.flip),
        "exif": bool(rule.exif),
        "dtype": dtype,
        "mean": _per_color("mean", rule.mean),
        "std": _per_color("std", rule.std),
    }


def check_levels(rule: Any) -> None:
    if rule.std is not None and min(rule.std) <= 0:
        raise ValueError(f"std must be above 0, not {rule.std}")
    if rule.dtype != np.uint8 and not np.isfinite(levels_of(rule).astype(np.float64)).all():
        raise ValueError(f"{rule.dtype} can't hold the values that this mean and std give")


def _size(size: Any) -> tuple[int, ...]:
    sides = list(size) if np.iterable(size) else [size, size]
    sides = [checked_int("size", side, 1, of_rule=True) for side in sides]
    if len(sides) != 2 or max(sides) > _LONGEST_SIDE:
        raise ValueError(f"size must be a side or (height, width), up to 65,535, not {size!r}")
    return tuple(sides)


def _reals(value: Any) -> tuple[float, ...]:
    """Empty unless they are finite numbers."""
    listed = value.tolist() if hasattr(value, "tolist") else value
    items = listed if isinstance(listed, list | tuple) else [listed]
    are_finite = all(isinstance(item, Real) and math.isfinite(item) for item in items)
    return tuple(map(float, items)) if are_finite else ()


def _range(name: str, value: Any) -> tuple[float, ...]:
    ends = _reals(value)
    if len(ends) != 2 or not 0 < ends[0] <= ends[1]:
        raise ValueError(f"{name} must be (least, most), both above 0, not {value!r}")
    return ends


def _per_color(name: str, value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    values = _reals(value)
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be a number, or one for each of R, G and B, not {value!r}")
    return values * (3 // len(values))
