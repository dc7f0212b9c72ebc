"""Datasets whose rows are slow to reach one by one, decoded into the cache by row groups."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fastio._base.blocks import BLOCK_NBYTES
from fastio._base.layouts import Field, layout_of
from fastio._base.limits import MAX_RANK, UNPACKED_BYTES
from fastio._base.nests import ANY_SIZE, NO_NULLS, Level, Nest
from fastio._core import File, Nesting
from fastio._formats.base import Numbers
from fastio._formats.columns import Column, array_field
from fastio._formats.hdf5.library import h5py
from fastio._formats.hdf5.placement import is_native, without_notes
from fastio._formats.hdf5.through_h5py import LibraryColumn
from fastio._storage.cache.pieces import Decoded, Strip
from fastio.errors import FastioError

_MOST_GROUP_NBYTES = 2**28  # A larger band of chunks is decompressed once for each such part of it.
_LEAST_GROUP_NBYTES = 2**14  # where there are no chunks of many rows
_MOST_GROUPS = 2**16  # unless they would then be larger than a block
MOST_NBYTES = 2**40  # A file may claim any number of rows that it does not store.


def rows_in_block(bands: Iterable[tuple[int, int]], row_nbytes: int) -> tuple[int, int]:
    """The rows of a row group and of a block, given each dataset's `band_rows` and `row_nbytes`."""
    rows, row_nbytes = max(bands, key=math.prod, default=(1, 0))[0], max(row_nbytes, 1)
    rows = rows if rows > 1 else max(_LEAST_GROUP_NBYTES // row_nbytes, 1)
    parts = -(-rows // max(_MOST_GROUP_NBYTES // row_nbytes, 1))
    rows = -(-rows // parts)
    return rows, rows * max(BLOCK_NBYTES // (rows * row_nbytes), 1)


def field_of(name: str, column: Column) -> Field | None:
    """What the column is read as from the cache, or None if that can't hold its values."""
    dtype, rank = column.dtype, len(column.shape)
    if dtype.hasobject:
        item = None if rank else h5py().check_vlen_dtype(dtype)
        if not isinstance(item, np.dtype):
            return None if item is None else Field(name, "bytes", None, 1)
        is_plain = item.kind in "iuf" and item.isnative and not item.metadata
        return array_field(name, item, 1) if is_plain else None
    if not is_native(dtype, rank):
        return Field(name, "object", None, 1)
    with contextlib.suppress(TypeError, ValueError):
        if dtype.itemsize and not dtype.subdtype and rank < MAX_RANK:
            return array_field(name, without_notes(dtype), rank)
    return None


def cached(stored: File, count: int, columns: dict[Field, Column], version: Any) -> Decoded | None:
    """None if they are too large. `version` is as `Decoded` takes it, less the columns."""
    row_nbytes = sum(column.row_nbytes for column in columns.values())
    most = min(UNPACKED_BYTES.get(), _MOST_GROUP_NBYTES)
    if row_nbytes > most or not 0 < max(row_nbytes, 8) * count <= MOST_NBYTES:
        return None
    bands = [(c.band_rows, c.row_nbytes) for c in columns.values() if c.band_rows > 1]
    group_rows, block_rows = rows_in_block(bands, row_nbytes)
    group_rows = group_rows if count // group_rows <= _MOST_GROUPS else block_rows
    starts = np.append(np.arange(0, count, group_rows), count)
    firsts = np.append(np.arange(0, len(starts) - 1, block_rows // group_rows), len(starts) - 1)
    version = version, [(field, column.shape) for field, column in columns.items()], group_rows
    decode = functools.partial(_strips, columns, starts)
    return Decoded(stored, _nesting_of(columns), starts, firsts, version, decode)


def _nesting_of(columns: Mapping[Field, Column]) -> Nesting:
    """Each column has two nodes: its rows, and their items."""
    nests: list[Nest | None] = []
    for f, (field, column) in enumerate(columns.items()):
        if column.dtype.hasobject:
            nests.append(Nest(2 * f, (Level(8, ANY_SIZE),), (ANY_SIZE,)))
        else:
            nest = Nest(2 * f, (Level(0, math.prod(column.shape)),), column.shape)
            nests.append(None if field.kind == "object" else nest)
    string_at = functools.partial(_string_at, [column.row_nbytes for column in columns.values()])
    return Nesting(layout_of("dict", list(columns)), nests, 2 * len(columns), string_at)


def _string_at(sizes: list[int], f: int, file: File, nodes: Numbers, row: int) -> Any:
    """The core leaves a lone string of a fixed size to Python."""
    return np.bytes_(file.read(nodes.item(2 * f + 1, 2) + row * sizes[f], sizes[f]).rstrip(b"\0"))


def _strips(columns: Mapping[Field, Column], starts: Numbers, groups: range) -> Iterator[Strip]:
    start, stop = int(starts[groups.start]), int(starts[groups.stop])
    parts: list[Any] = []
    nodes: list[tuple[int, int, int]] = []
    nbytes = 0

    def add(values: Any) -> int:
        nonlocal nbytes
        place, data = nbytes, np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        parts.extend((data, bytes(-len(data) % 64)))
        nbytes += len(data) + len(parts[-1])
        return place

    for field, column in columns.items():
        try:
            if isinstance(column, LibraryColumn) and column.dtype.hasobject:
                bounds, values = column.end_to_end(start, stop, field.dtype)
                offsets = add(bounds)
            else:
                values, offsets = column.between(start, stop), -1
        except FastioError as error:  # The record to name is the one that was asked for.
            raise type(error)(error.cause) from error
        nodes += (stop - start, NO_NULLS, offsets), (values.size, NO_NULLS, add(values))
    yield Strip(stop - start, parts, np.array(nodes, np.int64))
