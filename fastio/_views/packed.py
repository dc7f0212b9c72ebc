"""The view behind `ds.packed`. Saved states depend on which record goes into which row."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import checked_int
from fastio._core import Runs, best_fit, packed_runs
from fastio._views.lengths import LONGEST, Lengths
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.row_fields import Extras, where_in
from fastio._views.sliced import Sliced

_GROUP_RECORDS = 8192  # are packed by themselves, so that a row's records lie near each other
_LARGE_RECORDS = 16  # in a block, or fewer


class _LaidOut(NamedTuple):
    count: int  # type: ignore[assignment]
    firsts: Indices  # each row's first run, and then the number of runs
    runs: Indices  # flat, as `packed_runs` takes them
    width: int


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

    def _lay_out(self, lengths: Lengths) -> _LaidOut:
        if self.too_long == "error" and lengths.longest > self.length:
            raise self._too_long(lengths)
        width = 3 if self.too_long == "split" and lengths.longest > self.length else 2
        most_runs = lengths.n_records + (lengths.total // self.length if width == 3 else 0)
        made = self._shared(lengths, width * most_runs, lambda: self._numbers(lengths, width))
        n_runs, self.n_long, self.n_elements = made[-3:].tolist()
        firsts = made[width * n_runs : -2]
        return _LaidOut(len(firsts) - 1, firsts, made[: width * n_runs], width)

    def _too_long(self, lengths: Lengths) -> ValueError:
        stretches = np.flatnonzero(lengths.summaries[:, LONGEST] > self.length).tolist()
        count = sum(np.count_nonzero(lengths.of(k) > self.length) for k in stretches)
        own = lengths.of(stretches[0])
        k = int((own > self.length).argmax())
        return ValueError(
            f"{where_in(self.parent, int(lengths.bounds[stretches[0]]) + k)}: it has length"
            f" {own[k]:,}, more than a row's {self.length:,}, and is one of {count:,} such;"
            " too_long= can be 'truncate', 'split' or 'drop'"
        )

    def _numbers(self, lengths: Lengths, width: int) -> Iterator[Indices]:
        """The runs, each row's first, and the counts of runs, of long records and of elements."""
        firsts: list[np.ndarray] = [np.zeros(1, np.uint8)]
        n_runs = n_long = n_elements = 0
        for first, group in zip(itertools.count(0, _GROUP_RECORDS), _groups(lengths)):
            pieces = self._pieces(group)
            own = np.repeat(np.arange(len(pieces)), pieces)
            begins = (np.arange(len(own)) - (pieces.cumsum() - pieces)[own]) * self.length
            sizes = np.minimum(group[own] - begins, self.length)
            order, row_sizes = _pack(sizes, self.length)
            yield np.stack([own + first, group[own], begins][:width], 1)[order]
            # Until the runs have been written, each row's count of them waits in a byte or two.
            firsts.append(row_sizes.astype(np.min_scalar_type(row_sizes.max(initial=0))))
            n_long += int(np.count_nonzero(group > self.length))
            n_elements += int(sizes.sum())
        for row_sizes in firsts:
            yield n_runs + row_sizes.cumsum(dtype=np.int64)
            n_runs += int(row_sizes.sum())
        yield np.array([n_long, n_elements])

    def _has_padding(self) -> bool:
        return self.n_elements < self.count * self.length

    def _runs(self, laid_out: _LaidOut, indices: Indices) -> Runs:
        return packed_runs(indices, *laid_out[1:], self.length)

    def _first_records(self, rows: Any = slice(-1)) -> Indices:
        """The first record of each row, or of these. They rise."""
        _, firsts, runs, width = self._rows()
        return runs[firsts[rows] * width]

    def _first_rows(self, bounds: Indices) -> Indices:
        # A row draws on its whole group, so no block ends inside one. Large records are exempt: a
        # group of them is far too much to be one block.
        sizes = np.append(np.diff(bounds), 0)
        grouped = -(-bounds // _GROUP_RECORDS) * _GROUP_RECORDS
        bounds = np.maximum.accumulate(np.where(sizes > _LARGE_RECORDS, grouped, bounds))
        # A search that looks at only the rows on its way, since all may be a billion.
        found, size = np.zeros_like(bounds), self.count
        while size > 1:
            found += size // 2 * (self._first_records(found + size // 2 - 1) < bounds)
            size -= size // 2
        return found + (self._first_records(found) < bounds) if size else found

    def _options(self) -> tuple[Any, ...]:
        return "packed", self.too_long

    def describe(self) -> str:
        fill = self.n_elements / max(self.count * self.length, 1)
        fate = {"drop": "dropped", "split": "split"}.get(self.too_long, "cut")
        return (
            f"rows of {self.length:,}, {fill:.1%} full, with {self.n_long:,} records {fate},"
            f" packed from {self.parent.describe()}"
        )


def _groups(lengths: Lengths) -> Iterator[Indices]:
    rest = np.zeros(0, np.int64)
    for stretch in lengths.each():
        rest = np.append(rest, stretch) if len(rest) else stretch
        while len(rest) >= _GROUP_RECORDS:
            yield rest[:_GROUP_RECORDS]
            rest = rest[_GROUP_RECORDS:]
    if len(rest):
        yield rest


def _pack(sizes: Indices, length: int) -> tuple[Indices, Indices]:
    """Best-fit decreasing. Gives the pieces row after row, and how many each row has."""
    longest_first = np.argsort(-sizes, kind="stable")
    rows = np.empty_like(sizes)
    rows[longest_first] = best_fit(sizes[longest_first], length)
    lowest = np.full(len(sizes), len(sizes))
    np.minimum.at(lowest, rows, np.arange(len(sizes)))
    counts = np.bincount(lowest[rows])
    return np.argsort(lowest[rows], kind="stable"), counts[counts > 0]
