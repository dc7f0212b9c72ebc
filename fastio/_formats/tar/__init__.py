"""Tar shards, by WebDataset's convention: the members that share a stem are one record."""

from __future__ import annotations

import io
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.failures import corrupt, errors_in, refused, some_of, unsupported
from fastio._base.sequences import LazySequence
from fastio._codecs import compressions, json_values, npy
from fastio._codecs.values import Decoder
from fastio._core import File
from fastio._formats.base import DECODE, Format, Numbers, Option, Options, Probe, Shard
from fastio._formats.ranges import ByteRanges, GroupedShard
from fastio._formats.tar.index import scan, split_name
from fastio._formats.tar.members import BLOCK, is_header, member_at
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FastioError, FormatError

_COMPARED_KEYS = 256


def _array(data: bytes) -> np.ndarray:
    header = npy.read_header(io.BytesIO(data).read)
    if header.dtype.hasobject:
        raise FormatError("it is an array of objects")
    if header.nbytes + header.data_nbytes > len(data):
        raise CorruptDataError("the array is cut short")
    order: Any = "F" if header.fortran else "C"
    return np.ndarray(header.shape, header.dtype, data, header.nbytes, order=order).copy()


_DECODERS: dict[str, Decoder] = {
    "cls": lambda data: int(data.removeprefix(BOM_UTF8).decode()),
    "txt": lambda data: data.removeprefix(BOM_UTF8).decode(),
    "json": lambda data: json_values.loads(data.removeprefix(BOM_UTF8)),
    "npy": _array,
}


def _decoder(name: str) -> Decoder | None:
    """For the field of this name. None leaves the bytes as they are."""
    inner, _, suffix = name.rpartition(".")
    is_compressed = f".{suffix}" in compressions.SUFFIXES and suffix != "zz"  # zlib has no magic.
    if not is_compressed and suffix not in _DECODERS:
        return None
    load = _DECODERS.get(inner.rpartition(".")[2] if is_compressed else suffix, bytes)

    def decode(data: bytes) -> Any:
        try:
            return load(compressions.decompressed(data) if is_compressed else data)
        except ValueError as error:
            kind = type(error) if isinstance(error, FastioError) else CorruptDataError
            cause = f"its {name!r} does not decode: {error!s:.200}; decode=False gives the bytes"
            raise kind(cause) from None

    return decode


def _names_at(file: File, dot: str | None, starts: Numbers) -> Iterator[tuple[str, str]]:
    """The key and the field of the members whose headers start there."""
    for start in starts.tolist():
        with errors_in(file.name):
            member = member_at(file, start)
        if member is None or (named := split_name(member.name, dot)) is None:
            raise corrupt(file.name, f"the header at byte {start:,} has changed")
        yield named


def _compression_of(head: bytes) -> str | None:
    return None if is_header(head) else compressions.compression_of(head)


class Tar(Format):
    options = (DECODE, Option("dot", "the dot that ends a stem: first or last.", metavar="WHICH"))

    def sniff(self, probe: Probe) -> bool:
        head = probe.head[:BLOCK]
        if compression := _compression_of(head):
            head = compressions.peek(probe.source.open("pread"), compression, BLOCK)
        if compressions.without_suffix(probe.source.name).lower().endswith((".tar", ".tgz")):
            return is_header(head) or b"ustar" in head or head == bytes(BLOCK)  # or has no members
        return head[257:262] == b"ustar" and is_header(head)

    def open(self, source: Source, options: Options) -> Shard:
        dot, is_row = options.extra.get("dot"), options.extra.get("record") == "row"
        if dot not in (None, "first", "last"):
            raise ValueError(f"dot must be 'first' or 'last', not {dot!r}")
        stored = source.open(options.io)
        compression = _compression_of(stored.head(BLOCK))
        file = compressions.unpacked(stored, compression, options.io)
        head = file.head(BLOCK)
        if len(head) == BLOCK and any(head) and not (is_header(head) or b"ustar" in head):
            raise refused(source.path, "is not a tar archive")
        starts, offsets, sizes, fields, is_first = cache.index(
            stored, f"tar records {dot} {is_row}", lambda: scan(file, dot, is_row)
        )
        decodes = options.extra.get("decode") in (None, True)
        named = _names_at(file, dot, starts[np.unique(fields, return_index=True)[1]])
        decoders = {name: _decoder(name) if decodes else None for _, name in named}
        bounds = np.flatnonzero(np.append(is_first, True))
        # Copies, so that the rest of the index is freed.
        ranges, firsts = ByteRanges(file, offsets.copy(), sizes.copy()), starts[bounds[:-1]]
        shard = GroupedShard(source, ranges, bounds, fields, decoders)
        shard.watch(stored)
        shard.keys = LazySequence(
            shard.count, lambda rows: [key for key, _ in _names_at(file, dot, firsts[rows])]
        )
        return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        """Archives of the same stems, with no field in common, hold half of each record."""
        filled = [shard for shard in shards if shard.count]
        if not filled or options.extra.get("record") is not None:
            return
        first, names = filled[0], set(filled[0].field_names())
        for other in (shard for shard in filled if names.isdisjoint(shard.field_names())):
            if set(first.keys[:_COMPARED_KEYS]).intersection(other.keys[:_COMPARED_KEYS]):
                raise unsupported(
                    other.path,
                    f"it has the {some_of(other.field_names())} of stems whose"
                    f" {some_of(first.field_names())} is in {first.path}; open each, and"
                    " fastio.merge puts them side by side, or pass record='row' to read them end"
                    " to end",
                )


FORMAT = Tar()
