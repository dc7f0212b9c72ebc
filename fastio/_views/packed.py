"""The view behind `ds.packed`. Saved states depend on which record goes into which row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.checks import checked_int
from fastio._base.shards import Shards
from fastio._core import Runs, best_fit, packed_runs
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.row_fields import Extras, where_in
from fastio._views.sliced import Sliced

_GROUP_RECORDS = 8192  # are packed by themselves, so that a row's records lie near each other
_LARGE_RECORDS = 16  # in a block, or fewer


class _LaidOut(NamedTuple):
    count: int  # type: ignore[assignment]
    firsts: Indices  # each row's first run, and then the number of runs
    records: Indices  # of each run
    starts: Indices | None  # of each run in its record, if any record is split
    lengths: Indices  # of each record


class Packed(Sliced):
    _next_role = "targets"
    _labels_bring_positions = True

    def __init__(
        self, parent: Reader, length: int, field: Any, too_long: str, value: Any, extras: Extras
    ) -> None:
        if too_long not in ("error", "truncate", "split", "drop"):
            raise ValueError(
                f"too_long must be 'error', 'truncate', 'split' or 'drop', not {too_long!r}"
            )
        self.too_long = too_long
        super().__init__(
            parent, checked_int("length", length, 1, of_rule=True), field, value, extras
        )

    def _pieces(self, lengths: Indices) -> Indices:
        """How many runs each record gives."""
        if self.too_long == "split":
            return -(-lengths // self.length)
        kept = (lengths > 0) & ((lengths <= self.length) | (self.too_long == "truncate"))
        return kept.astype(np.int64)

    def _lay_out(self, lengths: Indices) -> _LaidOut:
        self.n_long = int(np.count_nonzero(lengths > self.length))
        if self.n_long and self.too_long == "error":
            k = int((lengths > self.length).argmax())
            raise ValueError(
                f"{where_in(self.parent, k)}: it has length {lengths[k]:,}, more than a row's"
                f" {self.length:,}, and is one of {self.n_long:,} such; too_long= can be"
                " 'truncate', 'split' or 'drop'"
            )
        groups = [slice(at, at + _GROUP_RECORDS) for at in range(0, len(lengths), _GROUP_RECORDS)]
        n_runs = sum(int(self._pieces(lengths[group]).sum()) for group in groups)
        records, firsts = np.empty(n_runs, np.int64), np.zeros(n_runs + 1, np.int64)
        starts = np.empty(n_runs, np.int64) if self.n_long and self.too_long == "split" else None
        run = row = self.n_elements = 0
        for group in groups:
            pieces = self._pieces(lengths[group])
            own = np.repeat(np.arange(len(pieces)), pieces)
            begins = (np.arange(len(own)) - (pieces.cumsum() - pieces)[own]) * self.length
            sizes = np.minimum(lengths[group][own] - begins, self.length)
            order, row_sizes = _pack(sizes, self.length)
            records[run : run + len(own)] = own[order] + group.start
            if starts is not None:
                starts[run : run + len(own)] = begins[order]
            firsts[row + 1 : row + 1 + len(row_sizes)] = run + row_sizes.cumsum()
            run, row = run + len(own), row + len(row_sizes)
            self.n_elements += int(sizes.sum())
        firsts.resize(row + 1, refcheck=False)
        return _LaidOut(row, firsts, records, starts, lengths)

    def _has_padding(self) -> bool:
        return self.n_elements < self.count * self.length

    def _runs(self, laid_out: _LaidOut, indices: Indices) -> Runs:
        return packed_runs(indices, *laid_out[1:], self.length)

    def _lowest(self) -> Indices:
        """Each row's first record."""
        laid_out = self._rows()
        return laid_out.records[laid_out.firsts[:-1]]

    def _first_rows(self, bounds: Indices) -> Indices:
        # A row draws on its whole group, so no block ends inside one. Large records are exempt: a
        # group of them is far too much to be one block.
        sizes = np.append(np.diff(bounds), 0)
        grouped = -(-bounds // _GROUP_RECORDS) * _GROUP_RECORDS
        bounds = np.maximum.accumulate(np.where(sizes > _LARGE_RECORDS, grouped, bounds))
        return self._lowest().searchsorted(bounds)

    def blocks(self) -> Blocks:
        blocks = self.parent.blocks()
        if blocks.order is not None:
            return blocks.of_view(self._lowest())
        return blocks.of_rows(self._first_rows(blocks.bounds))

    def shards(self) -> Shards:
        shards = self.parent.shards()
        if shards.order is not None:
            return shards.of_view(self._lowest())._replace(spills=True)
        return shards.of_rows(self._first_rows, True)

    def _options(self) -> tuple[Any, ...]:
        return "packed", self.too_long

    def describe(self) -> str:
        fill = self.n_elements / max(self.count * self.length, 1)
        fate = {"drop": "dropped", "split": "split"}.get(self.too_long, "cut")
        return (
            f"rows of {self.length:,}, {fill:.1%} full, with {self.n_long:,} records {fate},"
            f" packed from {self.parent.describe()}"
        )


def _pack(sizes: Indices, length: int) -> tuple[Indices, Indices]:
    """Best-fit decreasing. Gives the pieces row after row, and how many each row has."""
    longest_first = np.argsort(-sizes, kind="stable")
    rows = np.empty_like(sizes)
    rows[longest_first] = best_fit(sizes[longest_first], length)
    lowest = np.full(len(sizes), len(sizes))
    np.minimum.at(lowest, rows, np.arange(len(sizes)))
    counts = np.bincount(lowest[rows])
    return np.argsort(lowest[rows], kind="stable"), counts[counts > 0]
