"""Datapoints that are lists of a record's fields."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastio._views.numbering import Indices
from fastio._views.reader import AHEAD_NBYTES, Reader
from fastio.collate import collation

_MOST_ROWS = 2048


def datapoints(reader: Reader, names: Sequence[str], indices: Indices) -> Iterator[Iterable[Any]]:
    """Several at a time.

    Small rows of one shape are views of a batch, which is much quicker than an array for each.
    tensorpack's own are views of the whole dataset.
    """

    def as_records(some: Indices) -> Iterator[list[Any]]:
        return ([record[name] for name in names] for record in reader.iterate(some))

    def as_views(some: Indices) -> Iterator[list[Any]]:
        with contextlib.suppress(ValueError, OSError):  # It comes again, after the sound records.
            request = reader.request(some, collation(None))
            if all((request.lengths(name, 0) == length).all() for name, length in flat.items()):
                batch = request.batch()
                return map(list, zip(*(batch[name] for name in names), strict=True))
        return as_records(some)

    (first,) = as_records(indices[:1])
    nbytes = sum(v.nbytes if _batches_unchanged(v) else AHEAD_NBYTES for v in first)
    step = min(AHEAD_NBYTES // max(nbytes, 1), _MOST_ROWS)
    if step < 2 or not reader.native:
        return iter([[first], as_records(indices[1:])])
    # In HDF5, only a flat array can vary in length.
    flat = {name: len(value) for name, value in zip(names, first, strict=True) if value.ndim == 1}
    return (as_views(indices[start : start + step]) for start in range(0, len(indices), step))


def _batches_unchanged(value: Any) -> bool:
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return is_numpy and value.dtype.kind in "biufc" and value.dtype.isnative
