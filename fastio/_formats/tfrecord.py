"""TensorFlow's record files: checksummed frames, plain or inside one gzip or zlib stream."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name
from fastio._codecs import compressions, decode_all, inflate, values
from fastio._core import File, crc32c, scan_tfrecord
from fastio._formats.base import HEAD_BYTES, Format, Options, Probe, Shard
from fastio._formats.opaque import CODEC, decoder_for
from fastio._formats.ranges import ByteRanges, in_groups
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError

_HEADER = struct.Struct("<QI")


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


class TFRecordShard(Shard):
    def __init__(self, source: Source, options: Options) -> None:
        values.check(options.extra.get("codec"), values.WITH_EXAMPLES)
        stored = source.open(options.io)
        self._plain = _unwrapped(stored, options.io)
        offsets, sizes, checksums = cache.index(
            stored, "tfrecord", lambda: scan_tfrecord(self._plain)
        )
        super().__init__(source, len(offsets))
        self.watch(stored)
        self._frames = ByteRanges(
            self._plain, offsets, sizes, checksums.astype(np.uint32), options.verify
        )
        self.encoded = self._frames.catalog
        codec, self._decode = decoder_for(
            self.path, options, values.WITH_EXAMPLES, self._first_values()
        )
        self._has_users_codec = callable(codec)  # which runs only for a record that is asked for
        if codec == "raw" and self._plain is stored:
            self.segment = self._frames.segment

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        stored = in_groups(self._frames.read, numbers, self._frames.sizes)
        return decode_all(self._decode, stored, self.path, numbers)

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64] | None:
        return None if self._has_users_codec else self._frames.sizes[numbers]

    def _first_values(self) -> Iterator[bytes]:
        for number in range(min(self.count, values.GUESS_RECORDS)):
            with contextlib.suppress(CorruptDataError):  # it is raised when the record is read
                yield from self._frames.read(np.array([number], np.int64))


def _unwrapped(stored: File, io: str) -> File:
    wrapper = _wrapper(stored.read(0, min(stored.size, HEAD_BYTES)))
    if wrapper is None:
        return stored
    return cache.unpacked(stored, io, lambda: compressions.contents(stored, wrapper))


class TFRecord(Format):
    options = (CODEC,)

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        wrapper = _wrapper(probe.head)
        head = inflate.peek(probe.head, wrapper, _HEADER.size) if wrapper else probe.head
        if not head:  # any format's file may have been cut to nothing, so only the name can tell
            return "tfrec" in probe.source.name.lower()
        return _starts_with_frame(head)

    def open(self, source: Source, options: Options) -> Shard:
        return TFRecordShard(source, options)


FORMAT = TFRecord()
