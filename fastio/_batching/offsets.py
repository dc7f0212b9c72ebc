"""The `Offsets` rule, which is worked out from a batch once the core has built it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastio._base.field_paths import missing_field
from fastio._base.layouts import Name
from fastio._batching.fields import Where
from fastio._batching.rule import Batch, Finisher, Rule, add_output
from fastio._core import run_starts


@dataclass(frozen=True)
class Offsets(Rule):
    """Where each run starts in the flattened batch, and then the total, as int32: `cu_seqlens`.

        batch = rows.batch([0, 1], {"cu_seqlens": fastio.Offsets("position_ids")})

    Args:
        source: A field of positions, which stays in the batch. A run starts at each 0 in it, and
            at each row's start.
        longest: Names a Python int: the length of the longest run.
    """

    source: str | int
    longest: str | int | None = None

    _sources = ("source",)
    _extras: ClassVar = {"longest": None}

    def _checked(self) -> dict[str, Any]:
        if self.source is None:
            raise ValueError("source must be a name, not None")
        return {}

    def _reads(self, name: Name) -> dict[str, Name]:
        return {}  # Its source is any output of the batch.

    def _finisher(self, name: Name) -> Finisher:
        def finish(batch: Batch, where: Where) -> None:
            if self.source not in batch:
                raise ValueError(f"for Offsets, {missing_field(self.source, batch)}")
            starts, longest = offsets_of(self.source, batch[self.source])
            add_output(batch, name, starts)
            if self.longest is not None:
                add_output(batch, self.longest, longest)

        return finish


def offsets_of(name: Name, positions: Any, first: int = 0) -> tuple[NDArray[np.int32], int]:
    """Where runs start, at each `first` and each row's start; and the length of the longest."""
    are_integers = isinstance(positions, np.ndarray) and positions.dtype.kind in "iu"
    if not are_integers or positions.ndim > 2:
        raise ValueError(
            f"Offsets needs a row of integer positions for each record, which {name!r} is not"
        )
    if positions.size >= 2**31:
        raise ValueError(f"{name!r} has more elements than int32 offsets can count")
    flat = np.ascontiguousarray(positions, np.int64).reshape(-1)
    return run_starts(flat, positions.shape[-1], first)
