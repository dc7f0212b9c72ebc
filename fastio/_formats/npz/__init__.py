"""NumPy's .npy and .npz files. A record is a row of each array."""

from __future__ import annotations

import contextlib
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
from fastio._formats.npz.appended import whole_array
from fastio._formats.npz.archive import (
    LOCAL_HEADER,
    StoredArray,
    arrays_of,
    member_array,
    member_data,
    members_of,
    zip_errors,
)
from fastio._formats.npz.objects import load_objects
from fastio._formats.npz.rows import NpzShard
from fastio._formats.samples import require_rows
from fastio._storage.source import Source
from fastio.errors import FormatError

_MEMBER_MAGIC = b"PK\x03\x04"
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
        with _archive(source, stored) as archive:
            if archive is None:
                data, array = whole_array(stored, options)
                return NpzShard(source, stored, data, options, "single", {0: array})
            form, arrays = arrays_of(stored, archive, options.fields)
            with_rows = {name: array for name, array in arrays.items() if array.header.shape}
            kept = with_rows if options.fields is None and with_rows else arrays
            shard = NpzShard(source, stored, stored, options, form, kept)
            for name, array in arrays.items():
                if name not in kept and options.extra.get("record") is None:
                    is_number = array.header.dtype.kind in "biuf"
                    value = _whole(stored, array, options).item() if is_number else None
                    shard.single_values[str(name)] = value
            return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        require_rows(shards, options)

    def read_file(self, source: Source, options: Options, fields: tuple[Name, ...] | None) -> Any:
        stored = source.open("pread" if options.io == "auto" else options.io)
        with _archive(source, stored) as archive:
            if archive is None:
                return _whole(*whole_array(stored, options), options)
            arrays = members_of(archive)
            wanted = fields if fields and arrays.keys() >= set(fields) else arrays
            return {
                name: _whole(stored, member_array(stored, archive, arrays[name]), options)
                for name in wanted
            }


@contextlib.contextmanager
def _archive(source: Source, stored: File) -> Iterator[zipfile.ZipFile | None]:
    """None for a .npy file."""
    with errors_in(source.path):
        magic = stored.read(0, min(stored.size, len(npy.MAGIC)))
        if magic == npy.MAGIC:
            yield None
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
