"""Where the arrays of a .npz file are, and their bytes."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from fastio._base.extras import imported
from fastio._base.field_paths import top_fields
from fastio._base.limits import FIELDS
from fastio._codecs import npy
from fastio._codecs.compressions import decompress
from fastio._core import File
from fastio._formats.base import Fields
from fastio._storage.source import Source
from fastio._storage.streams import buffers_of
from fastio.errors import CorruptDataError, FastioError, FormatError

LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip member: magic, sizes of name and extra field

_DAMAGED = "the zip archive is cut short or damaged"


class StoredArray(NamedTuple):
    file: File
    header: npy.Header
    offset: int  # of its data in the file, unless it is compressed
    nbytes: int  # of its data, or of its pickle
    member: zipfile.ZipInfo | None = None

    @property
    def compressed(self) -> bool:
        return self.member is not None and self.member.compress_type != zipfile.ZIP_STORED

    def data(self) -> Iterator[bytes]:
        """Its bytes after the header. A member's are checked here, since zipfile is slower."""
        if self.member is None:
            yield from buffers_of(self.file, self.offset, self.offset + self.nbytes)
            return
        start, crc, nbytes = self.offset - self.header.nbytes, 0, -self.header.nbytes
        buffers = buffers_of(self.file, start, start + self.member.compress_size, 2**18)
        crc32 = imported("isal.isal_zlib").crc32
        for buffer in decompress(buffers, "deflate") if self.compressed else buffers:
            crc, skipped, nbytes = crc32(buffer, crc), max(-nbytes, 0), nbytes + len(buffer)
            if nbytes > self.nbytes:
                break
            yield buffer[skipped:]
        self._require(nbytes == self.nbytes and crc == self.member.CRC)

    def whole(self) -> bytes:
        """The same at once. Joining buffers would take twice the memory."""
        if self.compressed:
            return b"".join(self.data())
        data = self.file.read(self.offset, self.nbytes)
        if self.member is not None:
            crc32, nbytes = imported("isal.isal_zlib").crc32, self.header.nbytes
            crc = crc32(data, crc32(self.file.read(self.offset - nbytes, nbytes)))
            self._require(
                crc == self.member.CRC and self.member.compress_size == nbytes + len(data)
            )
        return data

    def _require(self, is_sound: bool) -> None:
        if not is_sound and self.member is not None:
            raise CorruptDataError(f"{_DAMAGED}: {self.member.filename} does not match its CRC-32")

    def sized(self) -> StoredArray:
        """With the size that its header gives, in place of the room that it has."""
        if self.header.dtype.hasobject:
            return self
        needed = self.header.data_nbytes
        if self.nbytes < needed or (self.member and self.nbytes > needed):
            sizes = f"the array needs {needed:,} bytes but has {self.nbytes:,}"
            raise CorruptDataError(f"{sizes}; it is cut short or damaged")
        return self._replace(nbytes=needed)


def arrays_in(source: Source, stored: File, fields: Fields) -> tuple[dict[str, StoredArray], int]:
    """The arrays in `fields` if it has them all, or else every one. And how many it has."""
    try:
        with source.stream() as stream, zipfile.ZipFile(stream) as archive:
            members = _members_of(archive)
            names = top_fields(fields or (), members)
            names = names if names and members.keys() >= set(names) else tuple(members)
            if len(names) > FIELDS.get():
                raise FormatError(FIELDS.refusal(f"a record of {len(names):,} arrays"))
            return {name: _array_of(stored, archive, members[name]) for name in names}, len(members)
    except NotImplementedError as error:
        raise FormatError(f"the zip archive uses what is not supported: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, struct.error) as error:
        raise CorruptDataError(f"{_DAMAGED}: {error}") from error


def _members_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    listed = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if archive.infolist() and not listed:
        raise FormatError("the zip archive holds no .npy array")
    # A zip is read from its end, so the archives before the last would be lost.
    if listed and all(member.header_offset for member in archive.infolist()):
        raise FormatError(
            "it holds a second zip archive after the first, as when np.savez is called twice on"
            " one file; save each to a file of its own"
        )
    return {member.filename[:-4]: member for member in listed}


def _array_of(stored: File, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredArray:
    name, is_plain = member.filename, member.compress_type == zipfile.ZIP_STORED
    if member.flag_bits & 1 or not (is_plain or member.compress_type == zipfile.ZIP_DEFLATED):
        raise FormatError(f"{name} is encrypted, or packed with something other than deflate")
    if not 0 <= member.header_offset <= stored.size - LOCAL_HEADER.size:
        raise CorruptDataError(f"{name} lies outside the file")
    _, *sizes = LOCAL_HEADER.unpack(stored.read(member.header_offset, LOCAL_HEADER.size))
    start = member.header_offset + LOCAL_HEADER.size + sum(sizes)
    if start + (member.file_size if is_plain else member.compress_size) > stored.size:
        raise CorruptDataError(f"{name} runs past the end of the file")
    try:
        with archive.open(member) as file:
            header = npy.read_header(file.read)
        nbytes = member.file_size - header.nbytes
        return StoredArray(stored, header, start + header.nbytes, nbytes, member).sized()
    except FastioError as error:
        raise type(error)(f"in {name}, {error.cause}") from error
