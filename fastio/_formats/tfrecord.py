"""TensorFlow's record files: checksummed frames, plain or inside one gzip or zlib stream."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator

import numpy as np

from fastio._codecs import compressions, inflate, values
from fastio._core import crc32c, scan_tfrecord
from fastio._formats.base import CODEC, Format, Options, Probe, Shard
from fastio._formats.ranges import ByteRanges, EncodedShard
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_HEADER = struct.Struct("<QI")
_CODECS = values.WITH_EXAMPLES


def masked_crc(data: bytes) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(data: bytes) -> bytes:
    """One record as it is stored."""
    return b"".join((_header(len(data)), data, struct.pack("<I", masked_crc(data))))


def _header(nbytes: int) -> bytes:
    return _HEADER.pack(nbytes, masked_crc(struct.pack("<Q", nbytes)))


def _starts_with_frame(head: bytes) -> bool:
    return head.startswith(_header(int.from_bytes(head[:8], "little")))


def _wrapper(head: bytes) -> str | None:
    # A first length can look like the magic number of gzip or zlib, so its checksum is tried first.
    return None if _starts_with_frame(head) else inflate.wrapper_of(head)


def _first_values(frames: ByteRanges) -> Iterator[bytes]:
    for number in range(min(len(frames.sizes), values.GUESS_RECORDS)):
        with contextlib.suppress(CorruptDataError):  # It is raised when the record is read.
            yield from frames.read(np.array([number], np.int64))


class TFRecord(Format):
    options = (CODEC,)

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        head = probe.head
        if wrapper := _wrapper(head):
            head = compressions.peek(probe.source.open("pread"), wrapper, _HEADER.size)
        if not head:  # Any format's file may have been cut to nothing, so only the name can tell.
            return "tfrec" in probe.source.name.lower()
        return _starts_with_frame(head)

    def open(self, source: Source, options: Options) -> Shard:
        values.check(named := options.extra.get("codec"), _CODECS)
        stored = source.open(options.io)
        wrapper = _wrapper(stored.head(_HEADER.size))
        file = compressions.unpacked(stored, wrapper, options.io)
        offsets, sizes, checksums = cache.index(stored, "tfrecord", lambda: scan_tfrecord(file))
        frames = ByteRanges(file, offsets, sizes, checksums.astype(np.uint32), options.verify)
        codec = values.guess(_first_values(frames), _CODECS) if named is None else named
        decode = values.decoder(codec, options.allow_pickle, guessed=named is None)
        shard = EncodedShard(source, frames, decode)
        shard.watch(stored)
        shard.growth = None if callable(codec) else 1
        if codec == "raw" and wrapper is None:
            shard.segment = frames.segment
        return shard


FORMAT = TFRecord()
