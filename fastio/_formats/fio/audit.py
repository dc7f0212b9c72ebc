"""Checking all of a .fio file that opens: its slots, its index, its records and its blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastio._base.failures import corrupt
from fastio._base.layouts import Layout
from fastio._base.progress import Advance
from fastio._core import Catalog, audit_frames, catalog_of
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents, read_block, read_payload
from fastio._formats.fio.structs import BLOCK_BYTES, BODY_OFFSET
from fastio.errors import FastioError

_RUN_BYTES = 8 << 20
_RUN_RECORDS = 4096


def check_frames(catalog: Catalog, run: range) -> list[tuple[range, range | Exception]]:
    """The records in order: sound ones that lie end to end with their offsets, or one's error."""
    try:
        starts, ends = audit_frames(catalog, np.arange(run.start, run.stop))
    except (FastioError, OSError) as error:
        if len(run) == 1:
            return [(run, error)]
        return [found for k in run for found in check_frames(catalog, range(k, k + 1))]
    gaps = (np.flatnonzero(starts[1:] != ends[:-1]) + 1).tolist()
    bounds = zip([0, *gaps], [*gaps, len(run)], strict=True)
    return [(run[first:stop], range(starts[first], ends[stop - 1])) for first, stop in bounds]


def audit(contents: Contents, map: Callable[..., Any], advance: Advance) -> Iterator[Exception]:
    """The problems, in the file's order. `map` is as the builtin, and may use threads."""
    yield from _check_header(contents)
    catalog, count, step = catalog_of(contents.frames), contents.count, _run_length(contents)
    runs = (range(start, min(start + step, count)) for start in range(0, count, step))
    reached = BODY_OFFSET
    for checked in map(lambda run: check_frames(catalog, run), runs):
        for records, found in checked:
            if isinstance(found, Exception):
                yield found
                reached = contents.end  # Where it ends is not known, so no blocks are looked for.
            else:
                yield from _check_blocks(contents, reached, found.start)
                reached = found.stop
            advance(len(records))
    yield from _check_blocks(contents, reached, contents.end)


def _check_header(contents: Contents) -> Iterator[Exception]:
    slot = contents.slot
    closed = slot.flags & structs.CLOSED
    for offset, other in zip(structs.SLOT_OFFSETS, contents.slots, strict=True):
        # An open file's slots differ in the middle of each commit.
        if other is None or (closed and other != slot):
            what = "damaged" if other is None else "out of date"
            cause = f"the copy of its header at byte {offset:,} is {what}; the other is sound"
            yield corrupt(contents.path, cause)
    if closed and (extra := contents.file_size - slot.end):
        yield corrupt(contents.path, f"{extra:,} bytes that are no part of it follow its end")
    try:
        contents.metadata()
        for column in range(1 + len(contents.directory.columns or ())):
            contents.column(column)
    except (FastioError, OSError) as error:
        yield error


def _check_blocks(contents: Contents, offset: int, stop: int) -> Iterator[Exception]:
    """What lies between frames. Readers use little of it, but a repair would need it."""
    file = contents.file
    try:
        while offset < stop:
            block = read_block(file, offset, contents.preamble.file_id)
            # An extent is filled in later, so its checksums are in the slot.
            if block is None or (
                block.kind != structs.EXTENT and read_payload(file, block) is None
            ):
                yield corrupt(file.name, f"the block at byte {offset:,} is damaged")
            offset = stop if block is None else offset + BLOCK_BYTES + block.size
    except (FastioError, OSError) as error:
        yield error


def _run_length(contents: Contents) -> int:
    """How many records take little memory to check at once."""
    directory, nbytes = contents.directory, contents.end // max(contents.count, 1)
    if directory.compressed:
        bounds = map(_most_bytes, directory.layouts, directory.ranges)
        nbytes = max(nbytes, _RUN_BYTES // 16 if directory.inline else 0, *bounds)
    return min(max(_RUN_BYTES // max(nbytes, 1), 1), _RUN_RECORDS)


def _most_bytes(layout: Layout, ranges: list[list[int]] | None) -> int:
    if ranges is None:
        return _RUN_BYTES // 16
    greatest = iter([pair[1] for pair in ranges])
    return sum(
        (1 if field.dtype is None else field.dtype.itemsize)
        * math.prod(next(greatest) for _ in range(field.rank))
        for field in layout.fields
    )
