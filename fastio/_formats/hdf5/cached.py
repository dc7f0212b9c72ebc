"""Datasets whose rows are slow to reach one by one. They are read in runs, kept in the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import BLOCK_NBYTES
from fastio._base.layouts import Field, layout_of
from fastio._base.limits import UNPACKED_BYTES
from fastio._base.nests import ANY_SIZE, NO_NULLS, Level, Nest
from fastio._core import File, Nesting
from fastio._formats.columns import array_field
from fastio._formats.hdf5.placement import is_native
from fastio._storage.cache.pieces import Decoded, Strip
from fastio.errors import FastioError

_MOST_RUN_NBYTES = 2**28  # A larger band of chunks is decompressed once for each such part of it.
_LEAST_RUN_NBYTES = 2**14  # where there are no chunks of many rows
_MOST_RUNS = 2**16  # unless they would then be larger than a block
MOST_NBYTES = 2**40  # A file may claim any number of rows that it does not store.


class Runs(NamedTuple):
    """A dataset, as it can be read a run of rows at a time."""

    dtype: np.dtype[Any] | None  # None for variable-length strings
    shape: tuple[int, ...]  # of a row; (ANY_SIZE,) if its length varies
    row_nbytes: int  # or a guess at it
    band_rows: int  # how many rows are best read together
    read: Callable[[int, int], NDArray[Any]]  # from a row, and up to another


def rows_in_block(bands: Iterable[tuple[int, int]], row_nbytes: int) -> tuple[int, int]:
    """The rows of a run and of a block, given each dataset's `band_rows` and `row_nbytes`."""
    rows, row_nbytes = max(bands, key=math.prod, default=(1, 0))[0], max(row_nbytes, 1)
    rows = rows if rows > 1 else max(_LEAST_RUN_NBYTES // row_nbytes, 1)
    parts = -(-rows // max(_MOST_RUN_NBYTES // row_nbytes, 1))
    rows = -(-rows // parts)
    return rows, rows * max(BLOCK_NBYTES // (rows * row_nbytes), 1)


def fits_cache(columns: Iterable[Runs], count: int) -> bool:
    row_nbytes = sum(column.row_nbytes for column in columns)
    most = min(UNPACKED_BYTES.get(), _MOST_RUN_NBYTES)
    return row_nbytes <= most and 0 < max(row_nbytes, 8) * count <= MOST_NBYTES


def cached(stored: File, count: int, columns: Mapping[str, Runs], version: Any) -> Decoded:
    """`version` is as `Decoded` takes it, but need not tell of the columns."""
    bands = [(c.band_rows, c.row_nbytes) for c in columns.values() if c.band_rows > 1]
    run_rows, block_rows = rows_in_block(bands, sum(c.row_nbytes for c in columns.values()))
    run_rows = run_rows if count // run_rows <= _MOST_RUNS else block_rows
    starts = np.append(np.arange(0, count, run_rows), count)
    firsts = np.append(np.arange(0, len(starts) - 1, block_rows // run_rows), len(starts) - 1)
    kinds = [(name, repr(column.dtype), column.shape) for name, column in columns.items()]
    version = version, kinds, run_rows
    decode = functools.partial(_strips, list(columns.values()), starts)
    return Decoded(stored, _nesting_of(columns), starts, firsts, version, decode)


def is_regular(column: Runs) -> bool:
    """Whether the core can batch it. If not, it is a string of a fixed size."""
    return column.dtype is None or is_native(column.dtype, len(column.shape))


def _nesting_of(columns: Mapping[str, Runs]) -> Nesting:
    """Each column has two nodes: its rows, and their items."""
    fields, nests = [], []
    for f, (name, column) in enumerate(columns.items()):
        varies = column.shape == (ANY_SIZE,)
        level = Level(8, ANY_SIZE) if varies else Level(0, math.prod(column.shape))
        nests.append(Nest(2 * f, (level,), column.shape) if is_regular(column) else None)
        if column.dtype is None or not is_regular(column):
            fields.append(Field(name, "bytes" if varies else "object", None, 1))
        else:
            fields.append(array_field(name, column.dtype, len(column.shape)))
    string_at = functools.partial(_string_at, [column.dtype for column in columns.values()])
    return Nesting(layout_of("dict", fields), nests, 2 * len(columns), string_at)


def _string_at(dtypes: list[Any], f: int, file: File, nodes: NDArray[np.int64], row: int) -> Any:
    nbytes = dtypes[f].itemsize
    return np.bytes_(file.read(nodes.item(2 * f + 1, 2) + row * nbytes, nbytes).rstrip(b"\0"))


def _strips(columns: list[Runs], starts: NDArray[np.int64], runs: range) -> Iterator[Strip]:
    start, stop = int(starts[runs.start]), int(starts[runs.stop])
    parts: list[Any] = []
    nodes: list[tuple[int, int, int]] = []
    nbytes = 0

    def add(values: Any) -> int:
        nonlocal nbytes
        place, data = nbytes, np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        parts.extend((data, bytes(-len(data) % 64)))
        nbytes += len(data) + len(parts[-1])
        return place

    for column in columns:
        try:
            values, offsets = column.read(start, stop), -1
        except FastioError as error:  # The record to name is the one that was asked for.
            raise type(error)(error.cause) from error
        if column.shape == (ANY_SIZE,):
            rows = values.tolist()
            offsets = add(np.cumsum([0, *map(len, rows)], dtype=np.int64))
            values = np.frombuffer(
                b"".join(rows), np.uint8 if column.dtype is None else column.dtype
            )
        nodes += (stop - start, NO_NULLS, offsets), (values.size, NO_NULLS, add(values))
    yield Strip(stop - start, b"".join(parts), np.array(nodes, np.int64))
