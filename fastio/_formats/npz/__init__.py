"""NumPy's .npy and .npz files. A record is a row of each array."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from fastio._base.failures import errors_in
from fastio._base.layouts import Name
from fastio._base.limits import UNPACKED_BYTES
from fastio._codecs import npy
from fastio._codecs.arrays import from_bytes
from fastio._core import File, Span
from fastio._formats.base import RECORD, Format, Options, Probe, Shard
from fastio._formats.npz.archive import (
    LOCAL_HEADER,
    StoredArray,
    arrays_of,
    member_array,
    member_data,
    members_of,
    sized,
    zip_errors,
)
from fastio._formats.npz.objects import load_objects
from fastio._formats.npz.rows import NpzShard
from fastio._formats.samples import doubts_of
from fastio._storage.source import Source
from fastio._storage.streams import FileStream
from fastio.errors import FormatError

_MEMBER_MAGIC = b"PK\x03\x04"
_USUAL_HEADER_NBYTES = 256
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)


class Npz(Format):
    opens_by_headers = True
    options = (RECORD,)
    records = ("row", "file")

    def sniff(self, probe: Probe) -> bool:
        head = probe.head
        if head.startswith(_MEMBER_MAGIC) and len(head) >= LOCAL_HEADER.size:
            name_end = LOCAL_HEADER.size + LOCAL_HEADER.unpack_from(head)[1]
            return head[:name_end].endswith(b".npy")
        return head.startswith(npy.MAGIC) or head == _EMPTY_ZIP

    def open(self, source: Source, options: Options) -> Shard:
        stored = source.open(options.io)
        is_chosen = options.extra.get("record") is not None
        with _opened(source, stored) as found:
            if isinstance(found, StoredArray):
                shard = NpzShard(source, stored, options, "single", {0: found})
                if not is_chosen and (extra := stored.size - found.offset - found.nbytes):
                    shard.doubts.append(
                        f"{source.path}: {extra:,} bytes follow its array, and are not read, as"
                        " when np.save is called twice on one file; record='row' accepts that"
                    )
                return shard
            form, arrays = arrays_of(stored, found, options.fields)
            with_rows = {name: array for name, array in arrays.items() if array.header.shape}
            kept = with_rows if options.fields is None and with_rows else arrays
            shard = NpzShard(source, stored, options, form, kept)
            for name, array in arrays.items():
                if name not in kept and array.header.dtype.kind in "biuf" and not is_chosen:
                    shard.single_values[str(name)] = _whole(stored, array, options).item()
            return shard

    def compare(self, shards: Sequence[Any], options: Options) -> list[str]:
        return doubts_of(shards, options)

    def read_file(self, source: Source, options: Options, fields: tuple[Name, ...] | None) -> Any:
        stored = source.open("pread" if options.io == "auto" else options.io)
        with _opened(source, stored) as found:
            if isinstance(found, StoredArray):
                return _whole(stored, found, options)
            arrays = members_of(found)
            wanted = fields if fields and arrays.keys() >= set(fields) else arrays
            return {
                name: _whole(stored, member_array(stored, found, arrays[name]), options)
                for name in wanted
            }


@contextlib.contextmanager
def _opened(source: Source, stored: File) -> Iterator[StoredArray | zipfile.ZipFile]:
    """The one array of a .npy file, or the archive of a .npz."""
    with errors_in(source.path):
        start = io.BufferedReader(FileStream(stored), _USUAL_HEADER_NBYTES)
        magic = start.peek()
        if magic.startswith(npy.MAGIC):
            header = npy.read_header(start.read)
            yield sized(StoredArray(header, header.nbytes, stored.size - header.nbytes))
        elif magic.startswith(b"PK"):
            with source.stream() as file, zip_errors(), zipfile.ZipFile(file) as archive:
                yield archive
        else:
            raise FormatError("it is neither a .npy nor a .npz file")


def _whole(stored: File, array: StoredArray, options: Options) -> Any:
    header = array.header
    if header.dtype.hasobject:
        return load_objects(stored, array, options.allow_pickle)
    if array.member is None and not header.fortran:
        return Span(stored, array.offset, header.dtype, header.shape)
    if array.compressed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("an array"))
    pieces = (
        member_data(stored, array) if array.member else [stored.read(array.offset, array.nbytes)]
    )
    return from_bytes(bytearray().join(pieces), header.dtype, header.shape, header.fortran)


FORMAT = Npz()
