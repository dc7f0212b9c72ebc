"""The view behind `ds.windows`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.checks import checked_int
from fastio._base.shards import Shards
from fastio._core import Runs, window_runs
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.row_fields import Extras
from fastio._views.sliced import Sliced


class _LaidOut(NamedTuple):
    count: int  # type: ignore[assignment]
    bounds: Indices  # where each record starts when all lie end to end, and then the total
    firsts: Indices | None  # without `across`: each record's first window, and then the count


class Windows(Sliced):
    _next_role = "next"

    def __init__(
        self,
        parent: Reader,
        length: int,
        field: Any,
        stride: int | None,
        across: bool,
        tail: str,
        value: Any,
        extras: Extras,
    ) -> None:
        if tail not in ("drop", "pad"):
            raise ValueError(f"tail must be 'drop' or 'pad', not {tail!r}")
        length = checked_int("length", length, 1, of_rule=True)
        self.stride = length if stride is None else checked_int("stride", stride, 1, of_rule=True)
        self.across, self.tail = bool(across), tail
        self.reach = length + (extras.targets is not None)  # the elements that a window needs
        super().__init__(parent, length, field, value, extras)

    def _counts(self, lengths: Indices) -> Indices:
        """How many windows each of these runs of elements has."""
        counts = lengths - self.reach
        counts //= self.stride
        counts += 1
        np.maximum(counts, 0, out=counts)
        if self.tail == "pad":
            # The next window must hold something new: past the last one's end, and its own start.
            used = counts * self.stride
            used += self.reach - self.length
            np.add(used, max(self.length - self.stride, 0), out=used, where=counts > 0)
            counts += lengths > used
        return counts

    def _lay_out(self, lengths: Indices) -> _LaidOut:
        firsts = None if self.across else _bounds_of(self._counts(lengths))
        bounds = _bounds_of(lengths)
        count = self._counts(bounds[-1:])[0] if firsts is None else firsts[-1]
        return _LaidOut(int(count), bounds, firsts)

    def _has_padding(self) -> bool:
        count, bounds, firsts = self._rows()
        counts = np.array([count]) if firsts is None else np.diff(firsts)
        lengths = bounds[-1:] if firsts is None else np.diff(bounds)
        return bool(np.any((counts > 0) & ((counts - 1) * self.stride + self.length > lengths)))

    def _runs(self, laid_out: _LaidOut, indices: Indices) -> Runs:
        return window_runs(indices, laid_out.bounds, self.stride, self.reach, laid_out.firsts)

    def _first_rows(self, records: Indices) -> Indices:
        count, bounds, firsts = self._rows()
        rows = -(-bounds[records] // self.stride) if firsts is None else firsts[records]
        return np.minimum(rows, count)

    def _first_records(self) -> Indices:
        count, bounds, firsts = self._rows()
        starts = np.arange(count) * (self.stride if firsts is None else 1)
        return (bounds if firsts is None else firsts).searchsorted(starts, "right") - 1

    def blocks(self) -> Blocks:
        blocks = self.parent.blocks()
        if blocks.order is not None:
            return blocks.of_view(self._first_records())
        return blocks.of_rows(self._first_rows(blocks.bounds))

    def shards(self) -> Shards:
        shards = self.parent.shards()
        if shards.order is not None:
            return shards.of_view(self._first_records())._replace(spills=True)
        return shards.of_rows(self._first_rows, self.across)

    def _options(self) -> tuple[Any, ...]:
        return "windows", self.stride, self.reach, self.across, self.tail

    def describe(self) -> str:
        return f"windows of {self.length:,} over {self.parent.describe()}"


def _bounds_of(sizes: Indices) -> Indices:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds
