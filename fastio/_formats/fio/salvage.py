"""Finding the sound records of a damaged .fio file, without trusting its header or its index.

Any one block gives the file's id, and so the salt; the directory and the schema blocks each give
the schemas; and a frame's check gives its record number. The blocks that are left also bound the
search, since each knows how many records come before it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, unsupported
from fastio._base.layouts import Layout, layout_from_text, layout_of
from fastio._base.limits import MAX_RANK
from fastio._base.progress import Advance
from fastio._codecs.zstd import decompress_frames
from fastio._core import Frames, catalog_of, crc32c, decode_object, find_frame
from fastio._formats.fio import structs
from fastio._formats.fio.audit import check_frames
from fastio._formats.fio.contents import looks_like_fio, read_preamble
from fastio._formats.fio.directory import Directory
from fastio._formats.fio.structs import BLOCK_BYTES, BLOCK_MAGIC, Block, Preamble, Slot
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

T = TypeVar("T")

_LEAST_FRAME_BYTES = 11
_MOST_SCHEMAS = 0xFFFF
_SEARCH_BYTES = 64 << 10  # at a time, which is also what a bad sector costs
_CHECKED_BYTES = 1 << 20
_CHECKED_RECORDS = 256
# It holds the place of a lost schema, and fits no frame.
_LOST_SCHEMA = layout_of("dict", [(str(k), "array", np.dtype("V7"), MAX_RANK) for k in range(3)])
_UNREADABLE = (OSError, CorruptDataError)


class _Run(NamedTuple):
    """Sound frames that lie end to end, the first being record `number`."""

    number: int
    offsets: NDArray[np.int64]
    end: int


class Salvage:
    """Making one searches the file; `advance` is told of twice its size in all. It only reads.

    `recovered` and `lost` are runs of record numbers, and are whole once `frames` has been read.
    """

    def __init__(self, source: Source, advance: Advance = lambda nbytes: None) -> None:
        self.file = source.open(growing=True)
        self.path = self.file.name
        head = self._read(0, structs.PREAMBLE_BYTES)
        self.preamble = Preamble.from_bytes(head)
        if self.preamble is not None and self.preamble.version != structs.VERSION:
            read_preamble(self.file)  # It refuses the version by name.
        blocks = list(self._find_blocks(advance))
        file_id = self.preamble.file_id if self.preamble else _owner_of(blocks)
        if file_id is None and looks_like_fio(head):
            raise corrupt(self.path, "too little is left of it to find any record")
        if file_id is None:
            raise unsupported(self.path, "not a .fio file, and nothing of one is in it")
        self.file_id = file_id
        self._blocks = [(at, block) for at, block in blocks if block.file_id == file_id]
        self._salt = Preamble(file_id).salt
        pages = (self._read(at, structs.SLOT_BYTES) for at in structs.SLOT_OFFSETS)
        self.slot = max(filter(None, (Slot.from_bytes(p, self._salt) for p in pages)), default=None)
        self.layouts = self._find_layouts()
        self.metadata, self.metadata_lost = self._find_metadata()
        counts = [block.records for _, block in self._blocks]
        # The file had at least this many records.
        self.count = max([self.slot.records if self.slot else 0, *counts])
        self.runs = sorted(self._find_runs(advance), key=lambda run: run.number)
        self.count = max([self.count, *(run.number + len(run.offsets) for run in self.runs)])
        self.recovered: list[range] = []

    @property
    def is_closed(self) -> bool:
        """If so, `count` is exact."""
        return self.slot is not None and bool(self.slot.flags & structs.CLOSED)

    @property
    def lost(self) -> list[range]:
        starts = [0, *(numbers.stop for numbers in self.recovered)]
        stops = [*(numbers.start for numbers in self.recovered), self.count]
        return list(filter(None, map(range, starts, stops)))

    @property
    def unexplained_bytes(self) -> int:
        """What follows the last sound frame or block."""
        ends = [at + BLOCK_BYTES + block.size for at, block in self._blocks]
        last = max([structs.BODY_OFFSET, *ends, *(run.end for run in self.runs)])
        return max(self.file.size - last, 0)

    def _read(self, offset: int, nbytes: int) -> bytes:
        """Less at the end of the file, and nothing where the disk has failed."""
        try:
            return self.file.read(offset, max(min(nbytes, self.file.size - offset), 0))
        except _UNREADABLE:
            return b""

    def _find_blocks(self, advance: Advance) -> Iterator[tuple[int, Block]]:
        for start in range(0, self.file.size, _SEARCH_BYTES):
            data = self._read(start, _SEARCH_BYTES + BLOCK_BYTES)
            at = data.find(BLOCK_MAGIC)
            while 0 <= at < _SEARCH_BYTES:
                if (block := Block.from_bytes(data[at : at + BLOCK_BYTES], None)) is not None:
                    yield start + at, block
                at = data.find(BLOCK_MAGIC, at + 1)
            advance(min(_SEARCH_BYTES, self.file.size - start))

    def _parsed(self, kind: bytes, parse: Callable[[bytes], T]) -> Iterator[tuple[Block, T]]:
        """The sound blocks of a kind, newest first."""
        for at, block in sorted(self._blocks, key=lambda found: -found[1].offset):
            payload = self._read(at + BLOCK_BYTES, block.size) if block.kind == kind else None
            if payload is None or crc32c(payload) != block.crc:
                continue
            try:
                yield block, parse(payload)
            except FormatError as error:
                raise unsupported(self.path, error.cause) from None
            except ValueError:
                continue

    def _find_layouts(self) -> list[Layout]:
        newest = next(self._parsed(structs.DIRECTORY, Directory.from_text), None)
        self.has_times = newest is not None and newest[1].times
        layouts = dict(enumerate(newest[1].layouts if newest else ()))
        for block, layout in self._parsed(structs.SCHEMA, layout_from_text):
            if block.number < _MOST_SCHEMAS:
                layouts.setdefault(block.number, layout)
        return [layouts.get(k, _LOST_SCHEMA) for k in range(max(layouts, default=-1) + 1)]

    def _find_metadata(self) -> tuple[dict[str, Any], bool]:
        """The newest that is left, and whether there may have been newer."""
        for block, metadata in self._parsed(structs.METADATA, decode_object):
            if isinstance(metadata, dict):
                return metadata, self.slot is not None and block.offset < self.slot.metadata
        if self.slot is not None:
            return {}, bool(self.slot.metadata)
        kinds = [block.kind for _, block in self._blocks if block.offset == structs.BODY_OFFSET]
        return {}, kinds in ([], [structs.METADATA])  # It would have been the first block.

    def _find_runs(self, advance: Advance) -> Iterator[_Run]:
        frames = self._frames()
        fences = [block for at, block in self._blocks if at == block.offset]
        # Where bytes have gone from the file, a block may be shorter than it says.
        shifted = len(fences) < len(self._blocks)
        offset = least = told = 0
        for fence in (*fences, None):
            stop = self.file.size if fence is None else fence.offset
            runs = list(self._search(frames, offset, stop, least, fence and fence.records))
            yield from _confirmed(runs, (offset, least), fence and (stop, fence.records))
            advance(stop - told)
            told = stop
            if fence is not None:
                offset, least = stop + BLOCK_BYTES + (0 if shifted else fence.size), fence.records

    def _search(
        self, frames: Frames, offset: int, stop: int, least: int, limit: int | None
    ) -> Iterator[_Run]:
        """The runs between two offsets, of records from `least` up to `limit` if that is known."""
        following, sound_until = least, offset
        while offset < stop:
            until = min(offset + _SEARCH_BYTES, stop)
            # The fewer numbers are allowed, the less can a .fio file that is stored inside a
            # damaged record pass for frames of this one.
            room = (until - sound_until) // _LEAST_FRAME_BYTES + 1
            beyond = max(self.count, following + room) if limit is None else limit
            found = None
            with contextlib.suppress(*_UNREADABLE):
                found = find_frame(frames, offset, until, least, min(max(beyond - least, 0), 2**32))
            if found is None:
                offset = until
                continue
            offset = found[0] + 1
            with contextlib.suppress(OSError):
                offsets, end = frames.scan(*found)
                if len(offsets):
                    yield _Run(found[1], offsets, end)
                    following, sound_until, offset = found[1] + len(offsets), end, end

    def frames(self) -> Iterator[bytes]:
        """The frames of the sound records in order, a few at a time, to splice with `layouts`."""
        for first, offsets, _ in self.runs:
            numbers = np.arange(first, first + len(offsets))
            catalog = catalog_of(self._frames(tail=offsets, numbers=numbers))
            # A disk that wrote to the wrong place can leave two copies of a record.
            start = max(self.recovered[-1].stop - first, 0) if self.recovered else 0
            while start < len(offsets):
                fitting = int(offsets.searchsorted(offsets[start] + _CHECKED_BYTES))
                stop = min(fitting, start + _CHECKED_RECORDS)
                for rows, found in check_frames(catalog, range(start, stop)):
                    if isinstance(found, FormatError):  # a limit, which the user can raise
                        raise found
                    if isinstance(found, range) and (data := self._read(found.start, len(found))):
                        self._recover(first + rows.start, first + rows.stop)
                        yield data
                start = stop

    def _recover(self, start: int, stop: int) -> None:
        if self.recovered and self.recovered[-1].stop == start:
            start = self.recovered.pop().start
        self.recovered.append(range(start, stop))

    def _frames(self, **where: Any) -> Frames:
        return Frames(self.file, self.layouts, self._salt, decompress_frames, **where)


def _confirmed(
    runs: list[_Run], before: tuple[int, int], after: tuple[int, int] | None
) -> Iterator[_Run]:
    """The runs that can be trusted. A frame whose check is damaged passes as another record, so a
    run of one frame counts only if its number fits between its neighbours'.

    `before` and `after` are an offset and the number of the record that comes next there.
    """
    afters = []
    for run in reversed(runs):
        afters.append(after)
        after = (int(run.offsets[0]), run.number) if len(run.offsets) > 1 else after
    for run, after in zip(runs, reversed(afters), strict=True):
        start, end = (int(run.offsets[0]), run.number), (run.end, run.number + len(run.offsets))
        if len(run.offsets) > 1 or (_in_order(before, start) and _in_order(end, after)):
            yield run
            before = end


def _in_order(first: tuple[int, int], second: tuple[int, int] | None) -> bool:
    return second is None or first == second or (first[0] < second[0] and first[1] <= second[1])


def _owner_of(blocks: list[tuple[int, Block]]) -> bytes | None:
    """The id of the file itself. Those of a file stored in a record lie later than they say."""
    in_place = (block for at, block in blocks if at == block.offset)
    moved_up = (block for at, block in reversed(blocks) if at < block.offset)
    block = next(in_place, None) or next(moved_up, None)
    if block is None and len({found.file_id for _, found in blocks}) == 1:
        block = blocks[0][1]  # With no sign of an outer file, bytes were put in front of this one.
    return None if block is None else block.file_id
