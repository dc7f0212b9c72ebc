"""NumPy's .npy and .npz files. A record is a row of each array."""

from __future__ import annotations

import contextlib
import math
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._codecs import cache, cause_of, npy, pickles, placed
from fastio._core import Source, Span, Stride
from fastio._layout import Name, layout_of, missing_field
from fastio._limits import FIELDS, UNPACKED_BYTES
from fastio.errors import CorruptDataError, FastioError, FormatError
from fastio.formats._rows import Rows
from fastio.formats.base import Options, Probe, Shard, common_rows

OPTIONS = ()

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # of a zip member: magic, sizes of name and extra field
_MEMBER_MAGIC = b"PK\x03\x04"
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)
_BUFFER = "buffer"


class _Array(NamedTuple):
    header: npy.Header
    offset: int  # of its data in the file, unless it is packed
    nbytes: int  # of its data, or of its pickle
    member: zipfile.ZipInfo | None = None

    @property
    def packed(self) -> bool:
        return self.member is not None and self.member.compress_type != zipfile.ZIP_STORED


def sniff(probe: Probe) -> bool:
    head = probe.head
    if head.startswith(_MEMBER_MAGIC) and len(head) >= _LOCAL_HEADER.size:
        name_end = _LOCAL_HEADER.size + _LOCAL_HEADER.unpack_from(head)[1]
        return head[:name_end].endswith(b".npy")
    return head.startswith(npy.MAGIC) or head == _EMPTY_ZIP


def open_shard(path: str, options: Options) -> Shard:
    source = Source(path, options.io)
    try:
        with open(path, "rb") as file:
            magic = file.read(len(npy.MAGIC))
            file.seek(0)
            if magic == npy.MAGIC:
                header = npy.read_header(file.read)
                array = _checked(_Array(header, header.nbytes, source.size - header.nbytes))
                return NpzShard(source, options, None, "single", {0: array})
            if not magic.startswith(b"PK"):
                raise FormatError("it is neither a .npy nor a .npz file")
            with _zip_errors(), zipfile.ZipFile(file) as archive:
                return NpzShard(source, options, archive, *_members(source, archive, options))
    except FastioError as error:
        raise placed(error, path) from error


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise FormatError(f"the zip archive uses what is not supported: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, struct.error) as error:
        raise CorruptDataError(f"the zip archive is cut short or damaged: {error}") from error


def _members(
    source: Source, archive: zipfile.ZipFile, options: Options
) -> tuple[str, dict[Name, _Array]]:
    """The form of a record, and the arrays that make it up."""
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if archive.infolist() and not members:
        raise FormatError("the zip archive holds no .npy array")
    if list(members) == [_BUFFER]:
        array = _member(source, archive, members[_BUFFER])
        if array.header.dtype.kind == "O":
            return _BUFFER, {0: array}
    names: Any = members if options.fields is None else options.fields
    if len(names) > FIELDS.get():
        raise FormatError(FIELDS.refusal(f"a record of {len(names):,} arrays"))
    for name in names:
        if name not in members:
            raise ValueError(f"{source.path}: {missing_field(name, members)}")
    arrays = {name: _member(source, archive, members[name]) for name in names}
    with_rows = {name: array for name, array in arrays.items() if array.header.shape}
    return "dict", with_rows if options.fields is None and with_rows else arrays


def _member(source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> _Array:
    name = member.filename
    if member.flag_bits & 1 or member.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise FormatError(f"{name} is encrypted, or packed with something other than deflate")
    if not 0 <= member.header_offset <= source.size - _LOCAL_HEADER.size:
        raise CorruptDataError(f"{name} lies outside the file")
    _, *sizes = _LOCAL_HEADER.unpack(source.read(member.header_offset, _LOCAL_HEADER.size))
    start = member.header_offset + _LOCAL_HEADER.size + sum(sizes)
    stored = member.compress_type == zipfile.ZIP_STORED
    if start + (member.file_size if stored else member.compress_size) > source.size:
        raise CorruptDataError(f"{name} runs past the end of the file")
    try:
        with archive.open(member) as file:
            header = npy.read_header(file.read)
        array = _Array(header, start + header.nbytes, member.file_size - header.nbytes, member)
        return _checked(array)
    except FastioError as error:
        raise type(error)(f"in {name}, {cause_of(error)}") from error


def _checked(array: _Array) -> _Array:
    if array.header.dtype.hasobject:
        return array
    needed = array.header.data_nbytes
    # Like np.load, pass over what follows the array in a .npy file.
    if array.nbytes < needed or (array.member and array.nbytes > needed):
        raise CorruptDataError(
            f"the array needs {needed:,} bytes but has {array.nbytes:,}; it is cut short or damaged"
        )
    return array._replace(nbytes=needed)


def _data(archive: zipfile.ZipFile, array: _Array) -> Iterator[bytes]:
    """A member's bytes after its header, which zipfile checks against the member's CRC."""
    assert array.member is not None
    file: IO[bytes]
    with archive.open(array.member) as file:
        file.read(array.header.nbytes)
        nbytes = 0
        while piece := file.read(2**20):
            nbytes += len(piece)
            yield piece
    if nbytes != array.nbytes:
        raise CorruptDataError(f"{array.member.filename} is cut short")


Column = Callable[[NDArray[np.int64]], list[Any]]


class NpzShard(Shard):
    def __init__(
        self,
        stored: Source,
        options: Options,
        archive: zipfile.ZipFile | None,
        form: str,
        arrays: dict[Name, _Array],
    ) -> None:
        count = common_rows({name: array.header.shape for name, array in arrays.items()}, "array")
        super().__init__(stored.path, count, (stored.size, stored.mtime_ns))
        self._form = form
        self._shapes = {name: array.header.shape[1:] for name, array in arrays.items()}
        raw = {name: array for name, array in arrays.items() if not array.header.dtype.hasobject}
        source, offsets = _in_one_file(stored, options.io, archive, raw)
        self._columns: dict[Name, Column] = {}
        for name, array in arrays.items():
            if name not in raw:
                objects = _load_objects(stored, archive, array, options.allow_pickle)
                self._columns[name] = _pickled_rows(objects, array.nbytes, form == _BUFFER)
            elif _is_scattered(array.header):
                self._columns[name] = _fortran_rows(source, offsets[name], array.header)
            else:
                self._columns[name] = _contiguous_rows(source, offsets[name], array.header)
        headers = [array.header for array in raw.values()]
        if raw and len(raw) == len(arrays) and not any(map(_is_scattered, headers)):
            fields = [
                (name, "array" if h.shape[1:] else "scalar", h.dtype, len(h.shape) - 1)
                for name, h in zip(raw, headers, strict=True)
            ]
            bases, shapes = list(offsets.values()), list(self._shapes.values())
            self.segment = Stride(source, layout_of(form, fields), self.count, bases, shapes)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        if self._form != "dict":
            return self._columns[0](numbers)
        names = list(self._columns)
        if fields and all(name in self._columns for name in fields):
            names = list(fields)
        columns = [self._columns[name](numbers) for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def field_names(self) -> list[Name] | None:
        return list(self._columns) if self._form == "dict" else None

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        shape = None if self._form == _BUFFER else self._shapes.get(name)
        return np.full(self.count, shape[0], np.int64) if shape else None


def _in_one_file(
    stored: Source, io: str, archive: zipfile.ZipFile | None, arrays: dict[Name, _Array]
) -> tuple[Source, dict[Name, int]]:
    """A file that holds all of `arrays` unpacked, and where each starts in it."""
    if archive is None or not any(array.packed for array in arrays.values()):
        return stored, {name: array.offset for name, array in arrays.items()}
    offsets, end = {}, 0
    for name in sorted(arrays, key=str):
        offsets[name], end = end, end + arrays[name].nbytes

    def unpack() -> Iterator[bytes]:
        for name in offsets:
            yield from _data(archive, arrays[name])

    plain = cache.unpacked(stored, io, unpack, repr(offsets))
    return plain, {name: offsets[name] for name in arrays}


def _is_scattered(header: npy.Header) -> bool:
    return header.fortran and sum(size > 1 for size in header.shape) > 1 and header.data_nbytes > 0


def _contiguous_rows(source: Source, offset: int, header: npy.Header) -> Column:
    dtype, shape = header.dtype, header.shape[1:]
    nbytes = math.prod(shape) * dtype.itemsize

    def read(numbers: NDArray[np.int64]) -> list[Any]:
        spans = [
            Span(source, offset + number * nbytes, dtype, shape) for number in numbers.tolist()
        ]
        return spans if shape else [span.read()[()] for span in spans]

    return read


def _fortran_rows(source: Source, offset: int, header: npy.Header) -> Column:
    dtype, (count, *shape) = header.dtype, header.shape
    size = math.prod(shape)
    elements = Rows(source, offset, dtype.itemsize, count * size)

    def read(numbers: NDArray[np.int64]) -> list[Any]:
        firsts = (np.arange(size) * count).reshape(shape[::-1]).T.ravel()  # of row 0, in C order
        step = max(1, 2**16 // size)  # the core keeps some tens of bytes for each piece
        rows: list[Any] = []
        for start in range(0, len(numbers), step):
            chosen = numbers[start : start + step]
            data = elements.fetch((firsts[:, None] + chosen).ravel()).view(dtype)
            rows += [row.reshape(shape).copy() for row in data.reshape(size, -1).T]
        return rows

    return read


def _load_objects(
    stored: Source, archive: zipfile.ZipFile | None, array: _Array, allow_pickle: bool
) -> np.ndarray:
    if array.packed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("the pickle of an object array"))
    data = b"".join(_data(archive, array)) if archive else stored.read(array.offset, array.nbytes)
    objects = pickles.loads(data, allow_pickle)
    if not isinstance(objects, np.ndarray) or objects.shape != array.header.shape:
        raise CorruptDataError(
            "an object array's pickle is not the array that its header describes"
        )
    return objects


def _pickled_rows(objects: np.ndarray, stored_nbytes: int, as_lists: bool) -> Column:
    """Pickle each row again: no object is kept for it, and each read gives the caller its own."""
    if objects.size == 0 and len(objects) > UNPACKED_BYTES.get() // 256:
        raise FormatError(UNPACKED_BYTES.refusal("an object array of empty rows"))
    limit = 4 * stored_nbytes + UNPACKED_BYTES.get()  # rows that share a value each get a copy
    blob = bytearray()
    bounds = np.zeros(len(objects) + 1, np.int64)
    for number, row in enumerate(objects, 1):
        try:
            blob += pickle.dumps(row.tolist() if as_lists and objects.ndim > 1 else row, 5)
        except (RecursionError, pickle.PicklingError, TypeError, AttributeError) as error:
            raise FormatError(
                f"row {number - 1} of an object array can't be copied: {error}"
            ) from None
        if len(blob) > limit:
            raise FormatError(UNPACKED_BYTES.refusal("the rows of an object array"))
        bounds[number] = len(blob)
    view = memoryview(blob)

    def read(numbers: NDArray[np.int64]) -> list[Any]:
        # These pickles are our own, of values that have already passed the checks.
        ranges = zip(bounds[numbers].tolist(), bounds[numbers + 1].tolist(), strict=True)
        return [pickle.loads(view[start:end]) for start, end in ranges]

    return read
