"""What an encoder makes of a run of records, in any process, for a writer to add."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fastio._base.failures import place
from fastio._views.reader import Reader

CHUNK_NBYTES = 256 << 10  # about how many a copy's chunk holds


class Chunk(NamedTuple):
    data: Any  # for .fio an `Encoded`, and for Parquet a pyarrow table
    records: int  # how many of the source's it was made from
    types: dict[str, str] | None = None  # of a function's columns


# Gives what is saved for a run of the source's records, in order, and accounts for all of them.
Encode = Callable[[range], Iterator[Chunk]]


class RecordsError(ValueError):
    """These records can't be saved as they are, so no resume would get past them."""


def runs_of(numbers: range, size: int = 4096) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def record_name(reader: Reader, index: int) -> str:
    """By its file, if it has one."""
    found = reader.locate(index)
    return place(*found[0][:2]) if found else place(None, index)


def records_name(reader: Reader, run: range) -> str:
    if len(run) < 2:
        return record_name(reader, run[0]) if run else "a part with no records"
    first = f" (from {record_name(reader, run[0])})" if reader.shard_sets() else ""
    return f"records {run[0]} to {run[-1]}{first}"
