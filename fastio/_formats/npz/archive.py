"""Where the arrays of a .npz file are, and their bytes."""

from __future__ import annotations

import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fastio._base.layouts import Name, missing_field
from fastio._base.limits import FIELDS
from fastio._codecs import inflate, npy
from fastio._core import File
from fastio.errors import CorruptDataError, FastioError, FormatError

LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip member: magic, sizes of name and extra field
BUFFER = "buffer"

_PIECE_NBYTES = 2**18


class StoredArray(NamedTuple):
    header: npy.Header
    offset: int  # of its data in the file, unless it is compressed
    nbytes: int  # of its data, or of its pickle
    member: zipfile.ZipInfo | None = None

    @property
    def compressed(self) -> bool:
        return self.member is not None and self.member.compress_type != zipfile.ZIP_STORED


@contextlib.contextmanager
def zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise FormatError(f"the zip archive uses what is not supported: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, struct.error) as error:
        raise CorruptDataError(f"the zip archive is cut short or damaged: {error}") from error


def members_of(archive: zipfile.ZipFile) -> dict[Name, zipfile.ZipInfo]:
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


def arrays_of(
    stored: File, archive: zipfile.ZipFile, fields: Sequence[Name] | None
) -> tuple[str, dict[Name, StoredArray]]:
    """The form of a record, and the arrays that may make it up."""
    members = members_of(archive)
    if list(members) == [BUFFER]:
        array = member_array(stored, archive, members[BUFFER])
        if array.header.dtype.kind == "O":
            return BUFFER, {0: array}
    names: Any = members if fields is None else fields
    if len(names) > FIELDS.get():
        raise FormatError(FIELDS.refusal(f"a record of {len(names):,} arrays"))
    for name in names:
        if name not in members:
            raise ValueError(f"{stored.name}: {missing_field(name, members)}")
    return "dict", {name: member_array(stored, archive, members[name]) for name in names}


def member_array(stored: File, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredArray:
    name = member.filename
    if member.flag_bits & 1 or member.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise FormatError(f"{name} is encrypted, or packed with something other than deflate")
    if not 0 <= member.header_offset <= stored.size - LOCAL_HEADER.size:
        raise CorruptDataError(f"{name} lies outside the file")
    _, *sizes = LOCAL_HEADER.unpack(stored.read(member.header_offset, LOCAL_HEADER.size))
    start = member.header_offset + LOCAL_HEADER.size + sum(sizes)
    is_plain = member.compress_type == zipfile.ZIP_STORED
    if start + (member.file_size if is_plain else member.compress_size) > stored.size:
        raise CorruptDataError(f"{name} runs past the end of the file")
    try:
        with archive.open(member) as file:
            header = npy.read_header(file.read)
        array = StoredArray(header, start + header.nbytes, member.file_size - header.nbytes, member)
        return sized(array)
    except FastioError as error:
        raise type(error)(f"in {name}, {error.cause}") from error


def sized(array: StoredArray) -> StoredArray:
    if array.header.dtype.hasobject:
        return array
    needed = array.header.data_nbytes
    if array.nbytes < needed or (array.member and array.nbytes > needed):
        raise CorruptDataError(
            f"the array needs {needed:,} bytes but has {array.nbytes:,}; it is cut short or damaged"
        )
    return array._replace(nbytes=needed)


def member_data(stored: File, array: StoredArray) -> Iterator[bytes]:
    """A member's bytes after its header, checked against its CRC. zipfile is slower at both."""
    member, crc, nbytes = array.member, 0, -array.header.nbytes
    assert member is not None
    start = array.offset - array.header.nbytes
    end = start + (member.compress_size if array.compressed else member.file_size)
    pieces: Iterator[bytes] = (
        stored.read(at, min(_PIECE_NBYTES, end - at)) for at in range(start, end, _PIECE_NBYTES)
    )
    for piece in inflate.raw_stream(pieces) if array.compressed else pieces:
        crc, skipped, nbytes = inflate.crc32(piece, crc), max(-nbytes, 0), nbytes + len(piece)
        if nbytes > array.nbytes:
            break
        yield piece[skipped:]
    if nbytes != array.nbytes or crc != member.CRC:
        raise CorruptDataError(
            f"the zip archive is cut short or damaged: {member.filename} does not match its CRC-32"
        )
