"""The `Offsets` rule, which is worked out from a batch once the core has built it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name


def is_offsets(rule: Any) -> bool:
    return hasattr(rule, "longest")


def offsets_of(name: Name, positions: Any) -> NDArray[np.int32]:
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
    is_start = np.ones(positions.size + 1, bool)
    np.equal(positions.reshape(-1), 0, out=is_start[:-1])
    is_start[:: positions.shape[-1] or 1] = True
    return np.flatnonzero(is_start).astype(np.int32)
