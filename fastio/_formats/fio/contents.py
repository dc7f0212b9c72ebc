"""Opening a .fio file: its last commit, and what that points to."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, unsupported
from fastio._base.layouts import layout_from_text
from fastio._codecs.zstd import decompress_frames
from fastio._core import File, Frames, crc32c, decode_object, extent_of
from fastio._formats.fio import structs
from fastio._formats.fio.directory import Directory
from fastio._formats.fio.structs import BLOCK_BYTES, BODY_OFFSET, MAGIC, Block, Preamble, Slot
from fastio._storage import bulk
from fastio._storage.source import Source
from fastio.errors import FormatError

T = TypeVar("T")


def looks_like_fio(head: bytes) -> bool:
    """Also true of a file that is cut within the magic number, or has one byte of it changed."""
    if head.startswith(MAGIC):
        return True
    wrong = sum(a != b for a, b in zip(head, MAGIC, strict=False))
    return wrong <= 1 if len(head) >= len(MAGIC) else wrong == 0


def read_preamble(file: File) -> Preamble:
    head = file.read(0, min(file.size, structs.PREAMBLE_BYTES))
    if not looks_like_fio(head):
        raise unsupported(file.name, "not a .fio file")
    preamble = Preamble.from_bytes(head)
    if preamble is not None and preamble.version != structs.VERSION:
        raise unsupported(
            file.name,
            f"it is in version {preamble.version} of the .fio format, and this"
            f" release reads version {structs.VERSION}; upgrade fastio",
        )
    if file.size < BODY_OFFSET:
        raise corrupt(file.name, f"the file is cut short, at {file.size:,} bytes")
    if preamble is None:
        raise corrupt(file.name, "its preamble is damaged; fastio repair can save the records")
    return preamble


def read_block(file: File, offset: int, file_id: bytes) -> Block | None:
    """The block whose header is at `offset`, if there is a sound one of this file."""
    if offset + BLOCK_BYTES > file.size:
        return None
    block = Block.from_bytes(file.read(offset, BLOCK_BYTES), offset)
    return block if block is not None and block.file_id == file_id else None


def read_payload(file: File, block: Block) -> bytes | None:
    if block.offset + BLOCK_BYTES + block.size > file.size:
        return None
    payload = file.read(block.offset + BLOCK_BYTES, block.size)
    return payload if crc32c(payload) == block.crc else None


def index_ranges(start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """(extent, place in it, its capacity, count) for the entries of records `start` to `stop`."""
    while start < stop:
        extent, place, capacity = extent_of(start)
        count = min(capacity - place, stop - start)
        yield extent, place, capacity, count
        start += count


def entry_offset(column: int, place: int, capacity: int) -> int:
    """Within an extent: column 0 holds 8-byte offsets, and the others 4-byte lengths."""
    return 8 * place if column == 0 else (4 + 4 * column) * capacity + 4 * place


class Contents:
    """A .fio file as of its last commit, and with what a live saver has written since."""

    def __init__(self, source: Source, io: str = "pread") -> None:
        self.source = source
        self.file = source.open(io, growing=True)
        self.path = source.path
        self.preamble = read_preamble(self.file)
        self.slot = self._newest_slot()
        if self.slot.end > self.file.size:  # A saver may have committed since the size was taken.
            self.file = source.open(io, growing=True)
            if read_preamble(self.file) != self.preamble:
                raise corrupt(self.path, "the file was replaced while it was being opened")
        if self.slot.end > self.file.size:
            sizes = f"{self.file.size:,} of its {self.slot.end:,} bytes"
            raise corrupt(self.path, f"the file is cut short: it has {sizes}")
        if self.slot.end < BODY_OFFSET or self.slot.records > self.slot.end:
            raise corrupt(self.path, "its header is malformed")

        self.end = self.slot.end
        self.directory = Directory()
        if self.slot.directory:
            self.directory = self._load("directory", structs.DIRECTORY, Directory.from_text)
        self.tail = np.empty(0, np.int64)  # the offsets of a live file's frames after its commit
        self.count = self.slot.records
        if self.slot.flags & structs.LIVE:
            self._scan_tail()
        self.file_size = self.file.size
        self.file.narrow(self.end)
        self.file.watch(0, structs.PREAMBLE_BYTES)  # Its id, which a rewrite changes.
        self.frames = self._frames(self.tail)

    @property
    def is_unfinished_job(self) -> bool:
        if self.slot.flags & (structs.CLOSED | structs.LIVE | structs.PLAIN):
            return False
        # Release 0.1 sets neither JOB nor PLAIN.
        return bool(self.slot.flags & structs.JOB or self.slot.state or self.preamble.parts > 1)

    def _newest_slot(self) -> Slot:
        salt = self.preamble.salt
        for _ in range(3):  # Both could be caught half written by a saver that is very quick.
            pages = [self.file.read(at, structs.SLOT_BYTES) for at in structs.SLOT_OFFSETS]
            self.slots = [Slot.from_bytes(page, salt) for page in pages]
            if any(self.slots):
                return max(filter(None, self.slots))
        raise corrupt(self.path, "both its headers are damaged; fastio repair can save the records")

    def _load(self, name: str, kind: bytes, parse: Callable[[bytes], T]) -> T:
        block = read_block(self.file, getattr(self.slot, name), self.preamble.file_id)
        payload = read_payload(self.file, block) if block and block.kind == kind else None
        if payload is None:
            raise corrupt(self.path, f"its {name} is damaged; fastio repair can save the records")
        try:
            return parse(payload)
        except FormatError as error:
            raise unsupported(self.path, error.cause) from None
        except (ValueError, RecursionError) as error:
            raise corrupt(self.path, f"its {name} can't be read: {error}") from None

    def _frames(self, tail: Any = ()) -> Frames:
        layouts, extents, salt = self.directory.layouts, self.directory.extents, self.preamble.salt
        return Frames(self.file, layouts, salt, decompress_frames, extents, self.slot.records, tail)

    def _scan_tail(self) -> None:
        """Takes in the sound frames and schemas that follow the commit without a gap."""
        directory, frames, found = self.directory, self._frames(), []
        while True:
            offsets, self.end = frames.scan(self.end, self.count)
            found.append(offsets)
            self.count += len(offsets)
            block = read_block(self.file, self.end, self.preamble.file_id)
            if block is None or self.end + BLOCK_BYTES + block.size > self.file.size:
                break
            if block.kind == structs.SCHEMA:
                text = read_payload(self.file, block)
                if text is None or block.number > len(directory.layouts):
                    break
                try:
                    directory.layouts[block.number :] = [layout_from_text(text)]
                except ValueError as error:
                    raise corrupt(self.path, str(error), self.count) from None
                frames = self._frames()
            self.end += BLOCK_BYTES + block.size
        self.tail = np.concatenate(found)
        if self.end > self.slot.end:
            directory.ranges = [None] * len(directory.layouts)

    def metadata_checksum(self) -> tuple[int, int]:
        """The size and CRC32C that its block claims. Where there is none, -1 and its offset."""
        block = read_block(self.file, self.slot.metadata, self.preamble.file_id)
        return (block.size, block.crc) if block else (-1, self.slot.metadata)

    def metadata(self) -> dict[str, Any]:
        if not self.slot.metadata:
            return {}
        metadata = self._load("metadata", structs.METADATA, decode_object)
        if not isinstance(metadata, dict):
            raise corrupt(self.path, "its metadata is not a dict")
        return metadata

    def state(self) -> Any:
        return self._load("state", structs.STATE, json.loads) if self.slot.state else None

    def column(self, column: int) -> NDArray[Any]:
        """A whole column of the index, checked: 0 for the offsets, then the lengths."""
        values = np.empty(self.slot.records, "<u4" if column else "<u8")
        extents, done = self.directory.extents, 0
        parts = [
            (extents[extent] + entry_offset(column, place, capacity), count)
            for extent, place, capacity, count in index_ranges(0, len(values))
        ]
        bulk.prepare_reads({self.file: [(at, at + n * values.itemsize) for at, n in parts]})
        for at, count in parts:
            self.file.read_into(at, values[done : done + count])
            done += count
        if crc32c(values) != self.slot.column_crcs[column]:
            raise corrupt(self.path, "its index is damaged; fastio repair can save the records")
        return values
