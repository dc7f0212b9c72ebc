"""The fixed-size parts of a .fio file: the preamble, the slots and the block headers."""

from __future__ import annotations

import struct
from typing import NamedTuple

from fastio._core import crc32c

MAGIC = b"\x89FIO\r\n\x1a\n"
VERSION = 1
SLOT_OFFSETS = (4096, 8192)  # in pages of their own, so that a torn write spoils only one
BODY_OFFSET = 12288
MAX_COLUMNS = 8
NO_LENGTH = 0xFFFFFFFF
NO_ID = bytes(16)

# A slot's flags
CLOSED = 1
LIVE = 2  # readers look for frames past the commit
CONTINUED = 4  # the next shard counts
JOB = 8  # it does not open until it is closed
PLAIN = 16  # it opens before it is closed, even if an earlier saver has left a state in it
REPLACING = 32  # shards after this closed one are old ones, which are being removed

# Bytes 4 to 7, where a frame has the size of its header, are more than any header may have.
BLOCK_MAGIC = b"\xfbFIOBLK\n"
SCHEMA, DIRECTORY, METADATA, STATE, EXTENT = b"SCHM", b"DIRY", b"META", b"STAT", b"INDX"

_PREAMBLE = struct.Struct("<8s4I16s16s")
_SLOT = struct.Struct(f"<7QI{1 + MAX_COLUMNS}I")
_BLOCK = struct.Struct("<8s16s4sI3QI")
PREAMBLE_BYTES, SLOT_BYTES, BLOCK_BYTES = _PREAMBLE.size + 4, _SLOT.size + 4, _BLOCK.size + 4


def _seal(data: bytes, salt: int = 0) -> bytes:
    return data + crc32c(data, salt).to_bytes(4, "little")


def _is_sealed(data: bytes, size: int, salt: int = 0) -> bool:
    return len(data) == size and _seal(data[:-4], salt) == data


class Preamble(NamedTuple):
    """Written once. `parts` is 0 for a file that is no shard."""

    file_id: bytes
    part: int = 0
    parts: int = 0
    shard: int = 0
    previous_id: bytes = NO_ID
    version: int = VERSION

    @property
    def salt(self) -> int:
        """Starts the checksums of slots and frames, so that another file's never pass."""
        return crc32c(self.file_id)

    def to_bytes(self) -> bytes:
        numbers = (self.version, self.part, self.parts, self.shard)
        return _seal(_PREAMBLE.pack(MAGIC, *numbers, self.file_id, self.previous_id))

    @classmethod
    def from_bytes(cls, data: bytes) -> Preamble | None:
        if not (_is_sealed(data, PREAMBLE_BYTES) and data.startswith(MAGIC)):
            return None
        _, version, part, parts, shard, file_id, previous_id = _PREAMBLE.unpack_from(data)
        return cls(file_id, part, parts, shard, previous_id, version)


class Slot(NamedTuple):
    """A commit. `directory`, `metadata` and `state` are offsets of blocks, or 0 for none."""

    sequence: int = 0
    records: int = 0
    end: int = BODY_OFFSET
    directory: int = 0
    metadata: int = 0
    state: int = 0
    state_records: int = 0
    flags: int = 0
    column_crcs: tuple[int, ...] = (0,) * (1 + MAX_COLUMNS)

    def to_bytes(self, salt: int) -> bytes:
        return _seal(_SLOT.pack(*self[:-1], *self.column_crcs), salt)

    @classmethod
    def from_bytes(cls, data: bytes, salt: int) -> Slot | None:
        if not _is_sealed(data, SLOT_BYTES, salt):
            return None
        values = _SLOT.unpack_from(data)
        return cls._make((*values[:8], values[8:]))


class Block(NamedTuple):
    """The header of anything in the body that is no frame. `size` bytes follow it."""

    file_id: bytes
    kind: bytes
    number: int  # of the schema or the extent
    offset: int  # its own, so that a .fio file stored inside a record is never taken for the outer
    records: int  # before it
    size: int
    crc: int

    def to_bytes(self) -> bytes:
        return _seal(_BLOCK.pack(BLOCK_MAGIC, *self))

    @classmethod
    def from_bytes(cls, data: bytes, offset: int | None) -> Block | None:
        """With None for `offset`, also a block that is not where it was written."""
        if not (_is_sealed(data, BLOCK_BYTES) and data.startswith(BLOCK_MAGIC)):
            return None
        block = cls._make(_BLOCK.unpack_from(data)[1:])
        return block if offset in (None, block.offset) else None
