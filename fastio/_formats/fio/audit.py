"""Checking all of a .fio file that opens: its slots, its index, its records and its blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastio._base.failures import corrupt
from fastio._base.layouts import Layout
from fastio._core import audit_frames, catalog_of
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents, read_block, read_payload
from fastio._formats.fio.structs import BLOCK_BYTES, BODY_OFFSET
from fastio.errors import FastioError

Problem = FastioError | OSError

_RUN_BYTES = 8 << 20
_RUN_RECORDS = 4096


class Run(NamedTuple):
    """Neighbouring records, checked. `start` and `end` are offsets, or None after a bad record."""

    records: int
    problems: list[Problem]
    start: int | None
    end: int | None


class Audit:
    """`check_run` is safe across threads; all else is for one."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._catalog = catalog_of(contents.frames)
        self._reached: int | None = BODY_OFFSET

    def check_head(self) -> Iterator[Problem]:
        contents, slot = self.contents, self.contents.slot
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

    def runs(self) -> Iterator[range]:
        """The records, in runs that take little memory to check."""
        contents, directory = self.contents, self.contents.directory
        nbytes = contents.end // max(contents.count, 1)
        if directory.compressed:
            bounds = map(_most_bytes, directory.layouts, directory.ranges)
            nbytes = max(nbytes, _RUN_BYTES // 16 if directory.inline else 0, *bounds)
        step = min(max(_RUN_BYTES // max(nbytes, 1), 1), _RUN_RECORDS)
        return (range(k, min(k + step, contents.count)) for k in range(0, contents.count, step))

    def check_run(self, run: range) -> Run:
        try:
            starts, ends = audit_frames(self._catalog, np.arange(run.start, run.stop))
        except (FastioError, OSError) as error:
            if len(run) == 1:
                return Run(1, [error], None, None)
            ones = [self.check_run(range(number, number + 1)) for number in run]
            problems = [problem for one in ones for problem in one.problems]
            return Run(len(run), problems, ones[0].start, ones[-1].end)
        gaps = np.flatnonzero(starts[1:] != ends[:-1]).tolist()
        problems = [p for k in gaps for p in self._check_blocks(int(ends[k]), int(starts[k + 1]))]
        return Run(len(run), problems, int(starts[0]), int(ends[-1]))

    def follow(self, run: Run) -> list[Problem]:
        """Takes each checked run in order, and gives its problems and those just before it."""
        reached, self._reached = self._reached, run.end
        if reached is None or run.start is None:
            return run.problems
        return [*self._check_blocks(reached, run.start), *run.problems]

    def check_tail(self) -> list[Problem]:
        return self.follow(Run(0, [], self.contents.end, None))

    def _check_blocks(self, offset: int, stop: int) -> Iterator[Problem]:
        """What lies between frames. Most of it is out of use, but a repair would lean on it."""
        file, file_id = self.contents.file, self.contents.preamble.file_id
        try:
            while offset < stop:
                block = read_block(file, offset, file_id)
                if block is None:
                    yield corrupt(file.name, f"the block at byte {offset:,} is damaged")
                    return
                # An extent is filled in later, so its checksums are in the slot.
                if block.kind != structs.EXTENT and read_payload(file, block) is None:
                    yield corrupt(file.name, f"the block at byte {offset:,} is damaged")
                offset += BLOCK_BYTES + block.size
        except (FastioError, OSError) as error:
            yield error


def _most_bytes(layout: Layout, ranges: list[list[int]] | None) -> int:
    if ranges is None:
        return _RUN_BYTES // 16
    greatest = iter([pair[1] for pair in ranges])
    return sum(
        (1 if field.dtype is None else field.dtype.itemsize)
        * math.prod(next(greatest) for _ in range(field.rank))
        for field in layout.fields
    )
