"""HDF5 files. A record is a row of each dataset, or one of the datasets named 0, 1, ..."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fastio._base.failures import refused, replaced
from fastio._core import File
from fastio._formats.base import DECODE, RECORD, Fields, Format, Option, Options, Probe, Shard
from fastio._formats.hdf5 import contents, library
from fastio._formats.hdf5.children import GroupsShard, NumberedShard
from fastio._formats.hdf5.rows import RowsShard
from fastio._formats.hdf5.through_h5py import read_group
from fastio._formats.samples import require_rows
from fastio._storage.source import Source
from fastio.errors import FormatError

_MAGIC = b"\x89HDF\r\n\x1a\n"
_MIN_USER_BLOCK = 512
_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".mat")


def _has_magic(stored: File) -> bool:
    """It follows the user block, whose size is zero or a power of two."""
    offset = 0
    while offset + len(_MAGIC) <= stored.size:
        if stored.read(offset, len(_MAGIC)) == _MAGIC:
            return True
        offset = max(2 * offset, _MIN_USER_BLOCK)
    return False


def _shard(source: Source, stored: File, access: contents.Access, options: Options) -> Shard:
    if options.extra.get("record") == "group":
        return GroupsShard(source, stored, access, options)
    by_name = any(isinstance(name, str) for name in options.fields or ())
    if not by_name and contents.numbered_count(access.root):
        return NumberedShard(source, stored, access, options)
    return RowsShard(source, stored, access, options)


class Hdf5(Format):
    options = (
        RECORD,
        DECODE,
        Option("group", "the group to take for the root.", metavar="PATH"),
        Option("external", "read data that a file keeps outside its folder.", "switch"),
    )
    records = ("row", "file", "group")

    def sniff(self, probe: Probe) -> bool:
        if probe.head.startswith(_MAGIC):
            return True
        if probe.source.is_remote and not probe.source.name.lower().endswith(_SUFFIXES):
            # Each place beyond the head would cost a round trip, for every file of another format.
            return any(probe.head.startswith(_MAGIC, at) for at in (512, 1024, 2048))
        return probe.size > _MIN_USER_BLOCK and _has_magic(probe.source.open("pread"))

    def open(self, source: Source, options: Options) -> Shard:
        source = source.downloaded()
        stored = source.open(options.io)
        with library.errors_of(source.path):
            if not _has_magic(stored):
                raise FormatError("it is not an HDF5 file, or is damaged at its start")
            with library.open_source(source) as file:
                if file.mode != "r":
                    library.flush_writers(file)
                    stored = source.open(options.io)
                if library.identity_of(file, source)() != stored.identity:
                    raise replaced(source.path)
                access = contents.Access(file, options)
                shard = _shard(source, stored, access, options)
        shard.is_ranged = False
        if access.group != "/":  # Two groups may have as many records.
            shard.version += f" {access.group}"
        return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        filled = [shard for shard in shards if shard.count]
        for shard in filled[1:]:
            here, there = shard.field_names() or [], filled[0].field_names() or []
            if set(here) != set(there):
                raise refused(
                    shard.path,
                    f"has the fields {here!s:.300} but {filled[0].path} has {there!s:.300};"
                    " choose some with fields=, or leave a shard out with exclude=. If they are"
                    " fields of the same records, fastio.merge puts them side by side",
                )
        require_rows(shards, options)

    def read_file(self, source: Source, options: Options, fields: Fields) -> Any:
        source = source.downloaded()
        with library.errors_of(source.path), library.open_source(source) as file:
            access = contents.Access(file, options)
            return read_group(access.root.id, fields or options.fields, access)


FORMAT = Hdf5()
