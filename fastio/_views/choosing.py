"""`ds.column`, `ds.filter` and `ds.split`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import checked_int
from fastio._base.keys import SPLIT, shuffle_key
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._core import permute
from fastio._views.numbering import Indices, in_stretches
from fastio._views.reader import Reader
from fastio._views.subset import Subset
from fastio._views.windows import Windows
from fastio.collate import collation
from fastio.errors import FastioError

_EXACT_IN_FLOATS = 2**53  # and every integer below it


def column_of(reader: Reader, name: Name) -> Any:
    reader.check_fields([name])
    selected = reader.select((name,))
    chunks = list(in_stretches(reader.count, 4096))
    try:  # With a dict of no rules, a batch refuses to pad, and to round.
        batches = [only_value(selected.request(chunk, collation({})).batch()) for chunk in chunks]
        if all(isinstance(batch, list) for batch in batches) and batches:
            return [value for batch in batches for value in batch]
        if not any(isinstance(batch, list) or batch.dtype.kind in "SU" for batch in batches):
            column = _joined_exactly(batches) if batches else np.empty(0)
            if column is not None:
                return column
    except ValueError as error:
        if isinstance(error, FastioError):
            raise
    # Reading says what is wrong, unless it was only their shapes or dtypes.
    records = (record for chunk in chunks for record in selected.read(chunk))
    values = [next(iter(split_record(record)[1].values())) for record in records]
    if not all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return values
    column = np.array(values)
    if column.dtype.kind in "fc" and not np.any(np.abs(column) >= _EXACT_IN_FLOATS):
        return column
    column = _joined_exactly([np.array([value]) for value in values])
    return values if column is None else column


def _joined_exactly(arrays: list[NDArray[Any]]) -> NDArray[Any] | None:
    """The arrays end to end, or None where no dtype holds all their integers."""
    column = np.concatenate(arrays)
    if column.dtype.kind not in "fc":
        return None if column.dtype.kind == "O" else column
    integers = [array for array in arrays if array.dtype.kind in "biu"]
    least = min((int(array.min(initial=0)) for array in integers), default=0)
    most = max((int(array.max(initial=0)) for array in integers), default=0)
    if len(integers) < len(arrays):
        return column if max(-least, most) <= _EXACT_IN_FLOATS else None
    # NumPy makes floats of signed integers beside uint64.
    if most >= 2**63 and least < 0:
        return None
    return np.concatenate(arrays, dtype=np.int64 if most < 2**63 else np.uint64, casting="unsafe")


def only_value(batch: Any) -> Any:
    if isinstance(batch, dict):
        return next(iter(batch.values()))
    return batch[0] if isinstance(batch, tuple) else batch


def filtered(reader: Reader, mask: Any) -> Subset:
    mask = np.asarray(mask)
    if mask.dtype != bool and mask.size:
        raise TypeError(
            f"filter takes booleans or a function, not {mask.dtype}; ds.subset takes record numbers"
        )
    if mask.shape != (reader.count,):
        raise ValueError(f"the mask has shape {mask.shape}, but there are {reader.count:,} records")
    return Subset(reader, np.flatnonzero(mask))


class Share(Subset):
    """One that `split` chose at random."""


def splits_of(reader: Reader, shares: Iterable[float], seed: int) -> list[Subset]:
    listed = [float(share) for share in shares]
    if not all(share >= 0 for share in listed) or not abs(math.fsum(listed) - 1) <= 1e-6:
        raise ValueError(f"the shares must be at least 0 and sum to 1, not {listed}")
    key, count = shuffle_key(checked_int("seed", seed), SPLIT), reader.count
    cuts = [min(round(math.fsum(listed[:k]) * count), count) for k in range(len(listed))]
    ranges = list(itertools.pairwise([*cuts, count]))
    if sum(share > 0 for share in listed) > 1:
        _refuse_overlap(reader)
    for share, (start, stop) in zip(listed, ranges, strict=True):
        if share > 0 and start == stop:
            raise ValueError(
                f"a share of {share:g} would be empty, since split chooses whole records, and there"
                f" are only {count:,} in {reader.describe()}; raise it among the shares, or cut"
                " long records first, as in ds.windows(length).split(shares)"
            )
    makers = [functools.partial(share_of, count, key, *ends) for ends in ranges]
    return [Share(reader, make(), make) for make in makers]


def _refuse_overlap(reader: Reader) -> None:
    for view in reader.ancestry():
        if getattr(view, "shares_rows", False):
            raise ValueError(
                f"{view.describe()} overlap, so held-out records would share rows with the others;"
                " choose whole episodes with ds.filter, or stretches with ds.subset(range(...)),"
                " before ds.frames"
            )
        if isinstance(view, Windows) and view.stride < view.length:
            raise ValueError(
                f"{view.describe()} overlap, since stride={view.stride:,} is below their length, so"
                " held-out rows would share tokens with the others; split before ds.windows, or for"
                " a few long records split ds.windows(longer) and cut each part with across=False"
            )


def share_of(count: int, key: int, start: int, stop: int) -> Indices:
    chosen = permute(count, key, start, stop)
    chosen.sort()
    return chosen
