"""TensorFlow's record files: checksummed frames, plain or inside one gzip or zlib stream."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._codecs import cache, decode_all, inflate, placed, values
from fastio._core import Source, crc32c, scan_tfrecord
from fastio._layout import Name
from fastio.errors import CorruptDataError, FastioError
from fastio.formats.base import HEAD_BYTES, ByteRanges, Options, Probe, Shard

OPTIONS = ("codec",)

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
    # A first length can look like either magic number, so its checksum has the first word.
    return None if _starts_with_frame(head) else inflate.wrapper_of(head)


def sniff(probe: Probe) -> bool:
    if probe.is_dir:
        return False
    wrapper = _wrapper(probe.head)
    head = inflate.peek(probe.head, wrapper, _HEADER.size) if wrapper else probe.head
    if not head:  # any format's file may have been cut to nothing, so only the name can tell
        return "tfrec" in os.path.basename(probe.path).lower()
    return _starts_with_frame(head)


def open_shard(path: str, options: Options) -> Shard:
    return TFRecordShard(path, options)


class TFRecordShard(Shard):
    def __init__(self, path: str, options: Options) -> None:
        codec = options.extra.get("codec")
        values.check(codec, values.WITH_EXAMPLES)
        stored = Source(path, options.io)
        self._plain = _unwrapped(stored, options.io)
        offsets, sizes, checksums = cache.index(stored, "tfrecord", lambda: self._scan(path))
        super().__init__(path, len(offsets), (stored.size, stored.mtime_ns))
        self._frames = ByteRanges(
            self._plain, offsets, sizes, checksums.astype(np.uint32), options.verify
        )
        guessed = codec is None
        if codec is None:
            try:
                codec = values.guess(self._first_values(), values.WITH_EXAMPLES)
            except FastioError as error:
                raise placed(error, path) from None
        self._decode = values.decoder(codec, options.allow_pickle, guessed)
        if codec == "raw" and self._plain is stored:
            self.segment = self._frames.segment

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        try:
            stored = self._frames.read(numbers)
        except CorruptDataError as error:
            raise cache.blame(error, self._plain, self.path) from None
        return decode_all(self._decode, stored, self.path, numbers)

    def _scan(self, path: str) -> Any:
        try:
            return scan_tfrecord(self._plain)
        except CorruptDataError as error:
            raise cache.blame(error, self._plain, path) from None

    def _first_values(self) -> Iterator[bytes]:
        for number in range(min(self.count, values.GUESS_RECORDS)):
            with contextlib.suppress(CorruptDataError):  # it is raised when the record is read
                yield from self._frames.read(np.array([number], np.int64))


def _unwrapped(stored: Source, io: str) -> Source:
    wrapper = _wrapper(stored.read(0, min(stored.size, HEAD_BYTES)))
    if wrapper is None:
        return stored
    return cache.unpacked(stored, io, lambda: inflate.stream(cache.chunks(stored), wrapper))
