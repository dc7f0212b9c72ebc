"""Writing one .fio file: its blocks, its index and its commits.

Any step may be cut off by an error or by Ctrl-C, and a commit may still follow. So each leaves the
writer consistent: at worst a block has been written that nothing points to.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastio._base.layouts import Hidden, Layout, layout_from_text
from fastio._codecs import zstd
from fastio._core import FrameWriter, crc32c, encode_object, holds_times
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents, entry_offset, index_ranges
from fastio._formats.fio.directory import Directory, to_text
from fastio._formats.fio.structs import (
    BLOCK_BYTES,
    BODY_OFFSET,
    SLOT_OFFSETS,
    Block,
    Preamble,
    Slot,
)
from fastio._storage import disk
from fastio._storage.local import source_of
from fastio._storage.paths import resolved

COMMIT_BYTES = 64 << 20
MAINTENANCE_BYTES = 256 << 10
INDEX_ENTRIES = 1 << 15  # held in memory before they are written
MAX_SCHEMAS = 1024
MAX_SCHEMA_BYTES = 1 << 20  # of all together, since every open reads them
_COPY_BYTES = 1 << 20


@dataclass
class Settings:
    compress: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    auto_commit: bool = True
    # For compat.DataSaver: readers see each record at once, and an open file may be replaced.
    live: bool = False
    is_job: bool = False  # whether the data refuses to open until it is closed

    @property
    def flags(self) -> int:
        """Those of a commit that does not close the file."""
        return structs.LIVE if self.live else structs.JOB if self.is_job else structs.PLAIN


def _block(file_id: bytes, kind: bytes, offset: int, records: int, payload: bytes, n: int) -> bytes:
    header = Block(file_id, kind, n, offset, records, len(payload), crc32c(payload))
    return header.to_bytes() + payload


def sync_last_commit(file: disk.LockedFile, contents: Contents) -> Slot:
    """Puts on the disk what an earlier saver may have left only in the cache, and returns the slot.

    If it was killed, a sync would do. If its own sync failed, the kernel has forgotten that those
    pages are dirty, so they must be written again.
    """
    for start in range(contents.slot.end, contents.end, _COPY_BYTES):
        file.write(start, contents.file.read(start, min(_COPY_BYTES, contents.end - start)))
    # One slot must be sound on the disk while the other is written. The second is only ever written
    # once the first is synced: so if they agree the first is safe, and if not, the second.
    slot, (first, second), offsets = contents.slot, contents.slots, [SLOT_OFFSETS[1]]
    if first is None or second not in (None, first):
        slot, offsets = slot._replace(sequence=slot.sequence + 1), [*SLOT_OFFSETS]
    for offset in offsets:
        file.write(offset, slot.to_bytes(contents.preamble.salt))
        file.sync()
    return slot


def open_file(path: str, mode: str, settings: Settings) -> FileWriter:
    path = resolved(path)
    if os.path.isdir(path):
        cause = "Is a directory; a folder of shards needs shard_size= or part="
        raise OSError(errno.EEXIST if mode == "x" else errno.EISDIR, cause, path)
    while True:
        try:
            old = disk.open_existing(path, to_write=mode == "a")
        except BlockingIOError:
            if not settings.live:
                raise
            return FileWriter.create(path, settings, replace=True)
        try:
            if old is not None and mode == "x":
                raise FileExistsError(errno.EEXIST, "File exists; mode='w' would replace it", path)
            if os.path.lexists(hidden := _hidden_path(path)):  # left by a saver that was killed
                disk.remove(hidden)
            # An empty file is a name that someone has claimed, as `create` does without hard links.
            if old is None or not os.fstat(old.fd).st_size:
                return FileWriter.create(path, settings, replace=old is not None)
            if mode == "a":
                writer = FileWriter.reopen(old, settings)
            else:
                writer = FileWriter.create(path, settings, replace=True, hidden=hidden)
                writer.replaced = old
            old = None  # The writer closes it.
            return writer
        except FileExistsError:
            if mode == "x":
                raise
        finally:
            if old is not None:
                old.close()


def _hidden_path(path: str) -> str:
    folder, name = os.path.split(path)
    digest = hashlib.blake2b(os.fsencode(name), digest_size=8).hexdigest()
    return os.path.join(folder, f".fastio-{digest}.new")


class FileWriter:
    """A saver appends to `frames`, and calls `maintain` once their position passes `due`."""

    # Under mode "w", the old file. Its lock keeps other savers out until `publish` replaces it.
    replaced: disk.LockedFile | None = None

    def __init__(
        self,
        file: disk.LockedFile,
        preamble: Preamble,
        slot: Slot,
        directory: Directory,
        settings: Settings,
        position: int,
    ) -> None:
        self.file = file
        self.preamble = preamble
        self.slot = slot
        self.directory = directory
        self.settings = settings
        self.state: Any = None  # as found on opening
        self.due = position + MAINTENANCE_BYTES
        self._saved_directory = directory.to_text()
        self._metadata = slot.metadata
        self._old_metadata: dict[str, Any] | None = None  # of a reopened file
        self._is_committed = True
        self._schemas = {to_text(old.to_json()): k for k, old in enumerate(directory.layouts)}
        self._schema_bytes = sum(map(len, self._schemas))
        directory.compressed |= settings.compress
        directory.times |= holds_times(settings.metadata)
        # In a cycle, a writer that an error has dropped would keep its lock until a collection.
        this = weakref.proxy(self)
        self.frames = FrameWriter(
            file.write,
            lambda layout: this._register(layout),
            zstd.compressor() if settings.compress else None,
            preamble.salt,
            position,
            slot.records,
            directory.columns,
            slot.column_crcs,
        )

    @classmethod
    def create(
        cls, path: str, settings: Settings, replace: bool, hidden: str | None = None, **shard: Any
    ) -> FileWriter:
        """`shard` has the fields of the preamble that place the file in a folder."""
        preamble = Preamble(os.urandom(16), **shard)
        body = b""
        if settings.metadata:
            payload = encode_object(settings.metadata)
            body = _block(preamble.file_id, structs.METADATA, BODY_OFFSET, 0, payload, 0)
        metadata = BODY_OFFSET if body else 0
        slot = Slot(end=BODY_OFFSET + len(body), metadata=metadata, flags=settings.flags)
        pages = (preamble.to_bytes(), *[slot.to_bytes(preamble.salt)] * 2)
        content = b"".join(page.ljust(SLOT_OFFSETS[0], b"\0") for page in pages) + body
        file = disk.create(path, content, replace, hidden)
        return cls(file, preamble, slot, Directory(), settings, slot.end)

    @classmethod
    def reopen(cls, file: disk.LockedFile, settings: Settings, sharded: bool = False) -> FileWriter:
        """Changes nothing that a reader would see; `begin` does."""
        try:
            file.admit_readers()
            contents = Contents(source_of(file.path))
            if contents.preamble.parts and not sharded:
                raise ValueError(f"{file.path} is a shard; append to its folder, with shard_size=")
            settings.is_job |= contents.is_unfinished_job  # Only a clean close ends a job.
            disk.sync_folder(os.path.dirname(file.path))
            slot, directory = sync_last_commit(file, contents), contents.directory
            self = cls(file, contents.preamble, slot, directory, settings, contents.end)
            self.state = contents.state()
            if contents.end > slot.end:  # Even with no record, it may have taken in a schema.
                self._saved_directory = b""
            for offset in contents.tail.tolist():
                self.frames.adopt(offset)
            self._old_metadata = contents.metadata()
            return self
        except BaseException:
            file.close()
            raise

    def begin(self, state: Any) -> None:
        """Drops what was never committed, and marks the file as being written."""
        self.file.resize(self.frames.position)
        if self._old_metadata is not None and self.settings.metadata:
            payload = encode_object({**self._old_metadata, **self.settings.metadata})
            if payload != encode_object(self._old_metadata):
                self._metadata = self._write_block(structs.METADATA, payload)
        self.commit(state)

    @property
    def count(self) -> int:
        return self.frames.count

    @property
    def is_hidden(self) -> bool:
        """Whether readers see the old data until `publish`."""
        return self.replaced is not None

    @property
    def has_records_after_state(self) -> bool:
        return self.count > (self.slot.state_records if self.slot.state else 0)

    def _write_block(self, kind: bytes, payload: bytes, number: int = 0) -> int:
        frames, file_id = self.frames, self.preamble.file_id
        return frames.write(_block(file_id, kind, frames.position, frames.count, payload, number))

    def _register(self, layout: Layout) -> int | bytes:
        """The number of the layout's schema, or its text if it must go in each frame."""
        text, directory = to_text(layout.to_json()), self.directory
        if text in self._schemas:
            return self._schemas[text]
        # One schema that can't be read back would make the whole directory unreadable.
        if layout_from_text(text).fields != layout.fields:
            raise ValueError("its field names or dtypes would not be read back as they are")
        number = len(directory.layouts)
        full = number >= MAX_SCHEMAS or self._schema_bytes + len(text) > MAX_SCHEMA_BYTES
        # The listed schemas are how a reader knows that the file has keys or properties.
        if full and number and _hidden_names([layout]) <= _hidden_names(directory.layouts):
            directory.inline = True
            return text
        self._write_block(structs.SCHEMA, text, number)
        directory.layouts.append(layout)
        self._schema_bytes += len(text)
        self._schemas[text] = number
        return number

    def _write_index(self) -> None:
        frames, extents = self.frames, self.directory.extents
        columns = [memoryview(column) for column in frames.index_entries()]
        first, done = frames.count - frames.pending, 0
        for extent, place, capacity, count in index_ranges(first, frames.count):
            if extent == len(extents):
                size, file_id = entry_offset(len(columns), 0, capacity), self.preamble.file_id
                at = frames.position
                block = Block(file_id, structs.EXTENT, extent, at, frames.count, size, 0)
                extents.append(frames.write(block.to_bytes(), size) + BLOCK_BYTES)
            for k, column in enumerate(columns):
                width = 4 if k else 8
                entries = column[done * width : (done + count) * width]
                self.file.write(extents[extent] + entry_offset(k, place, capacity), entries)
            done += count
        frames.clear_index()

    def _write_directory(self) -> tuple[int, bytes]:
        directory = self.directory
        directory.columns = self.frames.columns
        directory.compressed |= self.frames.spliced_compressed
        directory.times |= self.frames.has_times
        for number, layout in enumerate(directory.layouts):
            if number == len(directory.ranges):
                rank = sum(entry.rank for entry in layout.fields)
                directory.ranges.append([[2**63 - 1, 0]] * rank)
            old, new = directory.ranges[number], self.frames.ranges(number)
            if old is not None and new is not None:
                pairs = zip(old, new, strict=True)
                directory.ranges[number] = [[min(a[0], b[0]), max(a[1], b[1])] for a, b in pairs]
        text = directory.to_text()
        if text == self._saved_directory:
            return self.slot.directory, text
        return self._write_block(structs.DIRECTORY, text), text

    def maintain(self) -> None:
        """Commits, or writes the index entries that are in memory, if enough has built up."""
        if self.settings.auto_commit and self.frames.position - self.slot.end >= COMMIT_BYTES:
            self.commit()
        elif self.frames.pending >= INDEX_ENTRIES:
            self._write_index()
        self.due = self.frames.position + MAINTENANCE_BYTES

    def commit(self, state: Any = None, flags: int = 0) -> None:
        frames, old = self.frames, self.slot
        self.file.check()
        self._write_index()
        directory, directory_text = self._write_directory()
        slot = old._replace(
            records=frames.count,
            directory=directory,
            metadata=self._metadata,
            flags=flags or self.settings.flags,
            column_crcs=tuple(frames.column_crcs),
        )
        if state is not None:
            offset = self._write_block(structs.STATE, to_text(state))
            slot = slot._replace(state=offset, state_records=frames.count)
        frames.drain()
        slot = slot._replace(end=frames.position)
        if slot == old and self._is_committed:
            return
        slot = slot._replace(sequence=old.sequence + 1)
        self.file.resize(slot.end)

        # Both slots get the same bytes. If they took turns, damage to the newer one would
        # silently open the older, shorter file.
        self._is_committed = False
        self.slot, self._saved_directory = slot, directory_text
        with self.file.critical():
            for offset in SLOT_OFFSETS:
                self.file.sync()
                self.file.write(offset, slot.to_bytes(self.preamble.salt))
            if flags:
                self.file.sync()
        self._is_committed = True

    def publish(self) -> None:
        """Replaces the old data by what is committed, if that has not happened yet."""
        if (old := self.replaced) is not None:
            self.file.publish(_hidden_path(self.file.path))
            self.replaced = None
            old.close()

    def close(self) -> None:
        with contextlib.closing(self.file):
            if self.replaced is not None:
                with contextlib.closing(self.replaced):
                    self.file.discard(_hidden_path(self.file.path))


def _hidden_names(layouts: list[Layout]) -> set[Any]:
    return {f.name for layout in layouts for f in layout.fields[-2:] if isinstance(f.name, Hidden)}
