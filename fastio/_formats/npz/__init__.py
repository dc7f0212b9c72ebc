"""NumPy's .npy and .npz files. A record is a row of each array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastio._base.field_paths import missing_field, top_fields
from fastio._base.limits import UNPACKED_BYTES
from fastio._codecs import npy
from fastio._codecs.arrays import from_bytes
from fastio._core import File, Span
from fastio._formats.base import RECORD, Fields, Format, Options, Probe, Shard
from fastio._formats.columns import ArraysShard, common_rows, segment_of
from fastio._formats.npz.appended import only_array
from fastio._formats.npz.archive import LOCAL_HEADER, StoredArray, arrays_in
from fastio._formats.npz.objects import load_objects
from fastio._formats.npz.rows import column_of, unpacked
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
        form, found = _contents(source, stored, options)
        with_rows = {name: array for name, array in found.items() if array.header.shape}
        arrays = with_rows if options.fields is None and with_rows else found
        count = common_rows({name: array.header.shape for name, array in arrays.items()}, "array")
        arrays = unpacked(stored, arrays, options.io)
        columns = {name: column_of(one, options, form == "buffer") for name, one in arrays.items()}
        shard = ArraysShard(source, count, columns, form == "dict")
        shard.watch(stored)
        if columns and all(column.offsets for column in columns.values()):
            shard.segment = segment_of(next(iter(arrays.values())).file, form, count, columns)
        for name, array in found.items():
            if name not in arrays and options.extra.get("record") is None:
                is_number = array.header.dtype.kind in "biuf"
                shard.single_values[name] = _value_of(array, options).item() if is_number else None
        return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        require_rows(shards, options)

    def read_file(self, source: Source, options: Options, fields: Fields) -> Any:
        stored = source.open("pread" if options.io == "auto" else options.io)
        if _is_npy(stored):
            return _value_of(only_array(stored, options), options)
        arrays, _ = arrays_in(source, stored, fields)
        return {name: _value_of(array, options) for name, array in arrays.items()}


def _is_npy(stored: File) -> bool:
    magic = stored.head(len(npy.MAGIC))
    if not magic.startswith((npy.MAGIC, b"PK")):
        raise FormatError("it is neither a .npy nor a .npz file")
    return magic == npy.MAGIC


def _contents(source: Source, stored: File, options: Options) -> tuple[str, dict[Any, StoredArray]]:
    """The form of a record, and the arrays that may make it up."""
    if _is_npy(stored):
        return "single", {0: only_array(stored, options)}
    arrays, count = arrays_in(source, stored, options.fields)
    if count == 1 and "buffer" in arrays and arrays["buffer"].header.dtype.kind == "O":
        return "buffer", arrays
    if missing := [name for name in top_fields(options.fields or (), arrays) if name not in arrays]:
        raise ValueError(f"{stored.name}: {missing_field(missing[0], arrays)}")
    return "dict", arrays


def _value_of(array: StoredArray, options: Options) -> Any:
    header = array.header
    if header.dtype.hasobject:
        return load_objects(array, options.allow_pickle)
    if array.member is None and not header.fortran:
        return Span(array.file, array.offset, header.dtype, header.shape)
    if array.compressed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("an array"))
    return from_bytes(bytearray().join(array.data()), header.dtype, header.shape, header.fortran)


FORMAT = Npz()
