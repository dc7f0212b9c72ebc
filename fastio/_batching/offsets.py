"""The `Offsets` rule, which is worked out from a batch once the core has built it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name
from fastio._core import run_starts


def is_offsets(rule: Any) -> bool:
    return hasattr(rule, "longest")


def offsets_of(name: Name, positions: Any, first: int = 0) -> tuple[NDArray[np.int32], int]:
    """Where runs start, at each `first` and each row's start; and the length of the longest."""
    if (
        not isinstance(positions, np.ndarray)
        or positions.dtype.kind not in "iu"
        or positions.ndim > 2
    ):
        raise ValueError(
            f"Offsets needs a row of integer positions for each record, which {name!r} is not"
        )
    if positions.size >= 2**31:
        raise ValueError(f"{name!r} has more elements than int32 offsets can count")
    flat = np.ascontiguousarray(positions, np.int64).reshape(-1)
    return run_starts(flat, positions.shape[-1], first)
