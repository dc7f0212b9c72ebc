"""`ds.column`, `ds.filter` and `ds.split`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastio._base.checks import whole
from fastio._base.keys import SPLIT, shuffle_key
from fastio._base.layouts import Name
from fastio._base.records import split_record
from fastio._core import permute
from fastio._reading.numbering import Indices
from fastio._reading.reader import Reader
from fastio._reading.subset import Subset
from fastio.collate import collation
from fastio.errors import FastioError

_AT_ONCE = 4096


def column_of(reader: Reader, name: Name) -> Any:
    reader.check_fields([name])
    selected = reader.select((name,))
    chunks = [
        np.arange(at, min(at + _AT_ONCE, reader.count)) for at in range(0, reader.count, _AT_ONCE)
    ]
    try:  # With a dict of no rules, a batch refuses to pad.
        batches = [_only_value(selected.request(chunk, collation({})).batch()) for chunk in chunks]
        if all(isinstance(batch, list) for batch in batches) and batches:
            return [value for batch in batches for value in batch]
        if not any(isinstance(batch, list) or batch.dtype.kind in "SU" for batch in batches):
            return np.concatenate(batches) if batches else np.empty(0)
    except ValueError as error:
        if isinstance(error, FastioError):
            raise
    # Reading says what is wrong, unless it was only their shapes or dtypes.
    values = [
        next(iter(split_record(record)[1].values()))
        for chunk in chunks
        for record in selected.read(chunk)
    ]
    is_numbers = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
    return array if is_numbers and (array := np.array(values)).dtype != object else values


def _only_value(batch: Any) -> Any:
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


def splits_of(reader: Reader, shares: Iterable[float], seed: int) -> list[Subset]:
    listed = [float(share) for share in shares]
    if not all(share >= 0 for share in listed) or not abs(math.fsum(listed) - 1) <= 1e-6:
        raise ValueError(f"the shares must be at least 0 and sum to 1, not {listed}")
    key, count = shuffle_key(whole("seed", seed), SPLIT), reader.count
    cuts = [min(round(math.fsum(listed[:k]) * count), count) for k in range(len(listed))]
    makers = [
        functools.partial(share_of, count, key, *ends)
        for ends in itertools.pairwise([*cuts, count])
    ]
    return [Subset(reader, make(), make) for make in makers]


def share_of(count: int, key: int, start: int, stop: int) -> Indices:
    chosen = permute(count, key, start, stop)
    chosen.sort()
    return chosen
