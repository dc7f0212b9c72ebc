"""A .fio file as parts without checksums or offsets, so that a mutation gets past both.

The parts are a flag byte, the directory, the metadata, then a schema block or a frame each.
"""

import struct

from fastio._core import crc32c
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.directory import to_text
from fastio._formats.fio.structs import BLOCK_BYTES, BODY_OFFSET, Block, Preamble, Slot
from fastio._storage.local import source_of

BETWEEN_PARTS, AFTER_HEADER = b"\n~~\n", b"|~|"
_PREAMBLE = Preamble(b"0123456789abcdef")
_CAPACITY = 64  # of the first extent


def take_apart(path, indexed=63):
    """A sound file's parts. The records past `indexed` go after the commit, as a live saver's."""
    contents, data = Contents(source_of(path)), path.read_bytes()
    starts = contents.column(0).tolist()
    contents.directory.extents = [BODY_OFFSET + BLOCK_BYTES]
    at = contents.slot.metadata
    size = at and Block.from_bytes(data[at : at + BLOCK_BYTES], at).size
    parts = [bytes([indexed]), contents.directory.to_text(), data[at + BLOCK_BYTES :][:size]]
    for number, start in enumerate(starts):
        if number == indexed:
            parts += [to_text(layout.to_json()) for layout in contents.directory.layouts[:1]]
        end = _end_of(contents, start, number)
        middle = start + int.from_bytes(data[start + 4 : start + 8], "little")
        parts.append(data[start + 8 : middle] + AFTER_HEADER + data[middle:end])
    return BETWEEN_PARTS.join(parts)


def _end_of(contents, start, number):
    offsets, end = contents.frames.scan(start, number)
    return int(offsets[1]) if len(offsets) > 1 else end


def put_together(data):
    flag, directory, metadata, *rest = data.split(BETWEEN_PARTS)[:_CAPACITY] + [b""] * 3
    indexed, salt = flag[0] if flag else 0, _PREAMBLE.salt
    file = bytearray(BODY_OFFSET)

    def block(kind, payload, number=0):
        at = len(file)
        header = Block(_PREAMBLE.file_id, kind, number, at, 0, len(payload), crc32c(payload))
        file.extend(header.to_bytes() + payload)
        return at

    index = block(structs.EXTENT, bytes(8 * _CAPACITY) + b"\xff" * 32 * _CAPACITY) + BLOCK_BYTES
    slot = Slot(
        directory=block(structs.DIRECTORY, directory),
        metadata=block(structs.METADATA, metadata) if metadata else 0,
        end=len(file),
        flags=structs.LIVE,
    )
    number = schemas = 0
    for part in filter(None, rest):
        header, is_frame, fields = part.partition(AFTER_HEADER)
        if not is_frame:
            block(structs.SCHEMA, part, schemas)
            schemas += 1
            continue
        header = struct.pack("<I", 8 + len(header)) + header
        struct.pack_into("<Q", file, index + 8 * number, len(file))
        file += struct.pack("<I", crc32c(header, salt) ^ number) + header + fields
        number += 1
        if number <= indexed:
            slot = slot._replace(records=number, end=len(file))
    lengths = crc32c(b"\xff" * 4 * slot.records)
    slot = slot._replace(column_crcs=(0, *[lengths] * structs.MAX_COLUMNS))
    for at, page in [
        (0, _PREAMBLE.to_bytes()),
        *((at, slot.to_bytes(salt)) for at in structs.SLOT_OFFSETS),
    ]:
        file[at : at + len(page)] = page
    return bytes(file)
