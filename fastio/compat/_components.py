"""Datapoints that are lists of a record's fields."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import fastio
from fastio._views.numbering import Indices
from fastio._views.reader import AHEAD_NBYTES
from fastio.collate import Pad
from fastio.dataset import reader_of

_MOST_ROWS = 2048


def datapoints(
    dataset: fastio.Dataset, names: Sequence[str], indices: Indices
) -> Iterator[Iterable[list[Any]]]:
    """In stretches. Small rows of one shape are views of a batch, which is much quicker than an
    array for each; tensorpack's own are views of the whole dataset.
    """

    def one_by_one(some: Indices) -> Iterator[list[Any]]:
        return ([record[name] for name in names] for record in reader_of(dataset).iterate(some))

    (first,) = one_by_one(indices[:1])
    start, most = 1, _rows_at_once(first)
    # Only a flat array can be of variable length.
    flat = {n: len(v) for n, v in zip(names, first, strict=True) if most and v.ndim == 1}
    rules: dict[Any, Pad] = {name: Pad(lengths=f"{name}/lengths") for name in flat}
    yield [first]
    while most > 1 and start < len(indices):
        step = min(4 * start, most)  # so that rows of other lengths show early
        try:
            batch = dataset.batch(indices[start : start + step], rules or None)
        except (ValueError, OSError):  # It comes again, after the sound records before it.
            break
        if any((batch[f"{name}/lengths"] != length).any() for name, length in flat.items()):
            break
        yield map(list, zip(*(batch[name] for name in names), strict=True))
        start += step
    yield one_by_one(indices[start:])


def _rows_at_once(values: list[Any]) -> int:
    """0, unless a batch would hold such values just as they are."""
    for value in values:
        is_numpy = isinstance(value, np.ndarray | np.generic)
        if not (is_numpy and value.dtype.kind in "biufc" and value.dtype.isnative):
            return 0
    return min(AHEAD_NBYTES // max(sum(value.nbytes for value in values), 1), _MOST_ROWS)
