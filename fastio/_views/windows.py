"""The view behind `ds.windows`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastio._base.checks import checked_int
from fastio._base.failures import REPLACED, corrupt
from fastio._base.limits import MEMORY_BYTES
from fastio._base.locks import ProcessLock
from fastio._core import File, Runs, Stretches, runs_within
from fastio._storage import cache
from fastio._storage.cache import room
from fastio._views.lengths import TOTAL, Lengths, Starts, starts_from
from fastio._views.numbering import Indices
from fastio._views.reader import Reader
from fastio._views.row_fields import Extras, frames_advice
from fastio._views.sliced import Sliced

_MOST_MAPPED_STRETCHES = 4096  # of the 8,192 files that the core maps


class _Across:
    """Windows over all records end to end. It keeps the starts of the stretches that are in use."""

    def __init__(self, lengths: Lengths, count: int) -> None:
        self.lengths, self.count = lengths, count
        self.stretches = Stretches(lengths.bounds, starts_from(lengths.summaries[:, TOTAL]))
        self._shares: dict[int, float] = {}  # of what may be kept, oldest first
        self._total, self._lock = 0.0, ProcessLock()

    def load(self, k: int) -> Starts:
        kept = self.lengths.kept_starts(k)
        share = _share_of(kept[0])
        with self._lock.get():
            while self._shares and self._total + share > 1:
                oldest = next(iter(self._shares))
                self._total -= self._shares.pop(oldest)
                del self.stretches.held[oldest]
            self._total += share - self._shares.get(k, 0)
            self.stretches.held[k], self._shares[k] = kept, share
        return kept


def _share_of(starts: Indices) -> float:
    """How much these take of the memory, the cache or the mappings that starts may have."""
    if not isinstance(starts.base, File):
        return starts.nbytes / (MEMORY_BYTES // 16)
    pinned_nbytes = starts.nbytes if starts.base.name.startswith(cache.folder()) else 0
    return max(pinned_nbytes / (room.bound() // 4 + 1), 1 / _MOST_MAPPED_STRETCHES)


class _Within(NamedTuple):
    count: int  # type: ignore[assignment]
    firsts: Indices  # each record's first window, and then the count
    lengths: Indices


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

    def _lay_out(self, lengths: Lengths) -> _Across | _Within:
        name = self.names[0]
        if self.across:
            (dtype, rank), longest = self.types[name], lengths.longest
            is_even = lengths.n_records > 1 and lengths.total == longest * lengths.n_records
            if is_even and dtype.kind == "f" and rank == 1 and 0 < longest < self.length:
                raise ValueError(
                    f"every record of field {name!r} is {longest} floats, which windows would run"
                    f" together as if they were steps in time; {frames_advice(name, self.length)}"
                )
            return _Across(lengths, int(self._counts(np.array([lengths.total]))[0]))

        def numbers() -> Iterator[Indices]:
            yield from lengths.each()
            yield (firsts := np.zeros(1, np.int64))
            for some in lengths.each():
                yield (firsts := self._counts(some).cumsum() + firsts[-1])

        made = self._shared(lengths, 2 * lengths.n_records, numbers)
        if lengths.n_records and not made[-1]:
            raise ValueError(
                f"no record of {self.parent.describe()} has the {self.reach:,} elements that a"
                f" window needs; tail='pad' pads them, and {frames_advice(name, self.length)}"
            )
        return _Within(int(made[-1]), made[lengths.n_records :], made[: lengths.n_records])

    def _has_padding(self) -> bool:
        rows = self._rows()
        counts = np.array([rows.count]) if self.across else np.diff(rows.firsts)
        lengths = rows.lengths.total if self.across else rows.lengths
        return bool(np.any((counts > 0) & ((counts - 1) * self.stride + self.length > lengths)))

    def _runs(self, laid_out: _Across | _Within, indices: Indices) -> Runs:
        if isinstance(laid_out, _Within):
            return runs_within(indices, laid_out.firsts, laid_out.lengths, self.stride, self.reach)
        runs = laid_out.stretches.windows(indices, self.stride, self.reach, laid_out.load)
        if runs is None:
            raise corrupt(self.parent.describe(), f"an index of it: {REPLACED}")
        return runs

    def _first_rows(self, records: Indices) -> Indices:
        rows = self._rows()
        if not self.across:
            return rows.firsts[records]
        return np.minimum(-(-rows.lengths.before(records) // self.stride), rows.count)

    def _first_records(self) -> Indices:
        rows = self._rows()
        firsts = starts_from(rows.lengths.whole()) if self.across else rows.firsts
        starts = np.arange(rows.count) * (self.stride if self.across else 1)
        return firsts.searchsorted(starts, "right") - 1

    def _options(self) -> tuple[Any, ...]:
        return "windows", self.stride, self.reach, self.across, self.tail

    def describe(self) -> str:
        return f"windows of {self.length:,} over {self.parent.describe()}"
