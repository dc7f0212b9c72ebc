"""The view behind `ds.frames`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastio._base.checks import field_names
from fastio._base.layouts import Name, Selection
from fastio._base.records import split_record
from fastio._base.shards import Shards
from fastio._core import Request, crc32c
from fastio._views.choosing import Share, column_of, only_value
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, digest
from fastio._views.replacing import Replacing, single_values
from fastio._views.shard_set import ShardSet
from fastio._views.subset import Subset
from fastio.collate import collation
from fastio.errors import FastioError

_SCANNED_AT_ONCE = 2**18
_MOST_OFFSET = 2**40
# Frames are gathered while their request is made. Of more than this a record, a loader does that in
# threads of its own, and not in its consumer's.
_MOST_NATIVE_NBYTES = 2**14


def framed(parent: Reader, offsets: Any, within: Any, edge: str) -> Reader:
    if edge not in ("repeat", "drop"):
        raise ValueError(f"edge must be 'repeat' or 'drop', not {edge!r}")
    if not isinstance(offsets, Mapping) or not offsets:
        raise TypeError("frames takes a dict of offsets by field, as in {'action': range(16)}")
    steps = dict(zip(field_names(offsets), map(_offsets_of, offsets.values()), strict=True))
    parent.check_fields(list(steps))
    if any(isinstance(view, Share) for view in parent.ancestry()):
        raise ValueError(
            "split chose these records at random, so their neighbours here are not those in time;"
            " choose whole episodes with ds.filter, or stretches with ds.subset(range(...))"
        )
    bounds = np.array([0, parent.count]) if within is None else _episodes(parent, within)
    view = parent
    for name, own in steps.items():
        view = Frames(view, parent, name, own, bounds, edge == "repeat")
    if edge == "repeat":
        return view
    every = np.concatenate([[0], *steps.values()])
    whole = functools.partial(_with_all_rows, bounds, -int(every.min()), int(every.max()))
    if not len(chosen := whole()) and parent.count:
        raise ValueError(
            f"no record has all the rows from {every.min()} to {every.max()}, since the longest"
            f" episode has {np.diff(bounds).max():,}; edge='repeat' keeps them all"
        )
    return Subset(view, chosen, whole)


def _offsets_of(given: Any) -> Indices:
    try:
        offsets = np.array(list(map(operator.index, given)), np.int64)
    except (TypeError, OverflowError):
        offsets = np.empty(0, np.int64)
    if not len(offsets) or abs(offsets).max() > _MOST_OFFSET:
        raise ValueError(
            f"offsets are whole numbers of rows, such as [-1, 0] or range(16), not {given!r:.60}"
        )
    return offsets


def _episodes(parent: Reader, within: Any) -> Indices:
    """Where each run of equal values starts, and then the count."""
    names, starts = field_names(within), [np.zeros(1, np.int64)]
    parent.check_fields(names)
    for first in range(0, parent.count - 1, _SCANNED_AT_ONCE):
        some = Subset(parent, range(first, min(first + _SCANNED_AT_ONCE + 1, parent.count)))
        changes = np.logical_or.reduce([_changes(column_of(some, name)) for name in names])
        starts.append(first + 1 + np.flatnonzero(changes))
    bounds = np.concatenate([*starts, [parent.count]])
    if len(bounds) > parent.count > 2:
        raise ValueError(
            f"within={within!r} changes at every record, so no record has a neighbour; sort the"
            " records by it, as ds.subset(np.argsort(ds.column(name), kind='stable')) does"
        )
    return bounds


def _changes(column: Any) -> Any:
    """Whether each value differs from the one before it. One NaN is like another."""
    if isinstance(column, list):
        differs = operator.ne if not isinstance(column[0], np.ndarray) else _arrays_differ
        return np.fromiter(map(differs, column[1:], column), bool, len(column) - 1)
    after, before = column[1:], column[:-1]
    differs = (after != before) & ((after == after) | (before == before))
    return differs.reshape(len(differs), -1).any(1)


def _arrays_differ(one: Any, other: Any) -> bool:
    return not np.array_equal(one, other)


def _with_all_rows(bounds: Indices, before: int, after: int) -> Indices:
    counts = np.maximum(np.diff(bounds) - before - after, 0)
    return np.arange(counts.sum()) + np.repeat(
        bounds[:-1] + before - counts.cumsum() + counts, counts
    )


class Frames(Replacing):
    """One field's. `parent` is `records`, but for the fields that other such views have changed."""

    def __init__(
        self,
        parent: Reader,
        records: Reader,
        name: Name,
        offsets: Indices,
        bounds: Indices,
        marks_edges: bool,
    ) -> None:
        super().__init__(parent, [name], [name, f"{name}_is_pad"] if marks_edges else [name])
        self._rows, self._offsets, self._bounds = records.select((name,)), offsets, bounds
        self.shares_rows = len(offsets) > 1 or bool(offsets.any())
        if self.native and self.count:
            ((field, dims),) = self._rows.shapes(np.zeros(1, np.int64))[0].values()
            nbytes = np.prod(dims, dtype=float) * getattr(field.dtype, "itemsize", 1)
            self.native = nbytes * len(offsets) <= _MOST_NATIVE_NBYTES

    def _neighbours(self, indices: Indices) -> tuple[Indices, Any]:
        """A row of record numbers for each, and which of those only repeat the episode's edge."""
        after = self._bounds.searchsorted(indices, "right")
        wanted = indices[:, None] + self._offsets
        numbers = np.maximum(wanted, self._bounds[after - 1, None])
        np.minimum(numbers, self._bounds[after, None] - 1, out=numbers)
        return numbers, numbers != wanted

    def _made(self, records: Request, indices: Indices) -> list[Any]:
        numbers, is_pad = self._neighbours(indices)
        members = [single_values(self._gathered(numbers))]
        if len(self.outputs) > 1:
            members.append(single_values(is_pad))
        return members

    def _gathered(self, numbers: Indices) -> Any:
        """One array, or else a value for each row of `numbers`."""
        wanted, places = numbers.ravel(), None
        if not self._rows.native:  # Each record may take long to read, so none is read twice.
            wanted, places = np.unique(wanted, return_inverse=True)
        try:
            values = only_value(self._rows.request(wanted, collation({})).batch())
        except ValueError as error:
            if isinstance(error, FastioError):
                raise
            # Their shapes differ, or one is null. A rule can say what becomes of them.
            values = [next(iter(split_record(one)[1].values())) for one in self._rows.read(wanted)]
        if isinstance(values, np.ndarray):
            values = values if places is None else values[places]
            return values.reshape(*numbers.shape, *values.shape[1:])
        values = values if places is None else [values[k] for k in places.tolist()]
        width = numbers.shape[1]
        return [_stacked(values[k : k + width]) for k in range(0, len(values), width)]

    def shards(self) -> Shards:
        return self.parent.shards()._replace(spills=True)

    def fetch_ahead(self, indices: Indices) -> None:
        self.parent.fetch_ahead(indices)
        self._rows.fetch_ahead(np.unique(self._neighbours(indices)[0]))

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return self.parent.shard_sets() + self._rows.shard_sets()

    def fingerprint(self) -> str:
        episodes = crc32c(np.ascontiguousarray(self._bounds, np.int64))
        return digest(self.parent.fingerprint(), self.outputs, self._offsets.tolist(), episodes)

    def describe(self) -> str:
        return f"frames of {self.inputs[0]!r} over {self.parent.describe()}"


def _stacked(values: list[Any]) -> Any:
    """One array, where they are alike."""
    kinds = {(v.shape, v.dtype) if isinstance(v, np.ndarray | np.number) else None for v in values}
    return np.stack(values) if len(kinds) == 1 and None not in kinds else values
