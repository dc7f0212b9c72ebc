"""Tar shards, by WebDataset's convention: the members that share a stem are one record."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, errors_in, failure, refused, some_of, unsupported
from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._codecs import json_values, npy
from fastio._codecs.compressions import (
    SUFFIXES,
    compression_of,
    contents,
    decompressed,
    peek,
    without_suffix,
)
from fastio._core import Catalog, File
from fastio._formats.base import DECODE, Format, Option, Options, Probe, Shard
from fastio._formats.ranges import ByteRanges
from fastio._formats.tar.index import scan, split_name
from fastio._formats.tar.members import BLOCK, is_header, member_at
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FastioError, FormatError

_COMPARED_KEYS = 256


@functools.lru_cache(maxsize=4096)
def _header_of(text: bytes) -> npy.Header:
    return npy.read_header(io.BytesIO(text).read)


def _array(data: bytes) -> NDArray[Any]:
    width = 2 if data[6:7] == b"\1" else 4
    header = _header_of(data[: 8 + width + int.from_bytes(data[8 : 8 + width], "little")])
    if header.dtype.hasobject:
        raise FormatError("it is an array of objects")
    if header.nbytes + header.data_nbytes > len(data):
        raise CorruptDataError("the array is cut short")
    order: Any = "F" if header.fortran else "C"
    return np.ndarray(header.shape, header.dtype, data, header.nbytes, order=order).copy()


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "cls": lambda data: int(data.decode("utf-8-sig")),
    "txt": lambda data: data.decode("utf-8-sig"),
    "json": lambda data: json_values.loads(data.removeprefix(b"\xef\xbb\xbf")),
    "npy": _array,
}


def _decoder(name: str) -> Callable[[bytes], Any] | None:
    """For the field of this name. None leaves the bytes as they are."""
    inner, _, suffix = name.rpartition(".")
    if f".{suffix}" not in SUFFIXES or suffix == "zz":  # zlib has no sure sign.
        return _DECODERS.get(suffix)
    decode = _DECODERS.get(inner.rpartition(".")[2], bytes)
    return lambda data: decode(decompressed(data))


def _names_at(
    file: File, dot: str | None, starts: NDArray[np.int64], numbers: Any, part: int
) -> list[str]:
    """The keys (0) or the fields' names (1) of some members."""
    names = []
    for start in starts[numbers].tolist():
        with errors_in(file.name):
            member = member_at(file, start)
        if member is None or (named := split_name(member.name, dot)) is None:
            raise corrupt(file.name, f"the header at byte {start:,} has changed")
        names.append(named[part])
    return names


class TarShard(Shard):
    def __init__(self, source: Source, options: Options) -> None:
        stored = file = source.open(options.io)
        head = stored.read(0, min(stored.size, BLOCK))
        if not is_header(head) and (compression := compression_of(head)):
            file = cache.unpacked(stored, options.io, lambda: contents(stored, compression))
            head = file.read(0, min(file.size, BLOCK))
        if len(head) == BLOCK and any(head) and not (is_header(head) or b"ustar" in head):
            raise refused(source.path, "is not a tar archive")
        dot, is_row = options.extra.get("dot"), options.extra.get("record") == "row"
        starts, offsets, sizes, fields, is_first = cache.index(
            stored, f"tar records {dot} {is_row}", lambda: scan(file, dot, is_row)
        )
        firsts = np.flatnonzero(is_first)
        super().__init__(source, len(firsts))
        self.watch(stored)
        self._firsts, self._fields = np.append(firsts, len(starts)), fields.astype(np.int32)
        self._ranges = ByteRanges(file, offsets.copy(), sizes.copy())
        self._ends = np.append(0, sizes.cumsum())
        self._names = _names_at(file, dot, starts, np.unique(fields, return_index=True)[1], 1)
        decodes = options.extra.get("decode") in (None, True)
        self._decoders = [_decoder(name) if decodes else None for name in self._names]
        self.keys = LazySequence(
            self.count, functools.partial(_names_at, file, dot, starts[firsts], part=0)
        )

    def _members(self, numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Those of these records, and the place in `numbers` of each one's record."""
        firsts = self._firsts[numbers]
        counts = self._firsts[numbers + 1] - firsts
        rows = np.arange(len(numbers)).repeat(counts)
        return np.arange(len(rows)) + (firsts - counts.cumsum() + counts)[rows], rows

    def expect(self, numbers: NDArray[np.int64]) -> tuple[Catalog, NDArray[np.int64]]:
        return self._ranges.catalog, self._members(numbers)[0]

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        members, rows = self._members(numbers)
        if fields is not None:
            kept = np.array([name in fields for name in self._names], bool)[self._fields[members]]
            rows, members = rows[kept], members[kept]
        try:
            values = self._ranges.read(members)
        except FastioError as error:  # It has counted members.
            index = (
                None if error.index is None else self._firsts.searchsorted(error.index, "right") - 1
            )
            raise failure(type(error), self.path, error.cause, index) from None  # type: ignore[arg-type]
        records: list[dict[str, Any]] = [{} for _ in range(len(numbers))]
        names, decoders = self._names, self._decoders
        try:
            for row, f, value in zip(
                rows.tolist(), self._fields[members].tolist(), values, strict=True
            ):
                decode = decoders[f]
                records[row][names[f]] = value if decode is None else decode(value)
        except ValueError as error:
            kind = type(error) if isinstance(error, FastioError) else CorruptDataError
            said = str(getattr(error, "cause", error))[:200]
            cause = f"its {names[f]!r} does not decode: {said}; decode=False gives the bytes"
            raise failure(kind, self.path, cause, numbers[row]) from None
        if fields is not None and len(members) < len(numbers) * len(fields):
            self._name_the_rest(records, numbers, len(fields))
        return records

    def _name_the_rest(self, records: list[Any], numbers: NDArray[np.int64], n_wanted: int) -> None:
        """A record that lacks a chosen field is an error, which lists the fields that it has."""
        for record, number in zip(records, numbers.tolist(), strict=True):
            if len(record) < n_wanted:
                for f in self._fields[self._firsts[number] : self._firsts[number + 1]].tolist():
                    record.setdefault(self._names[f], None)

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._ends[self._firsts[numbers + 1]] - self._ends[self._firsts[numbers]]

    def field_names(self) -> list[Name]:
        return list(self._names)


class Tar(Format):
    options = (DECODE, Option("dot", "the dot that ends a stem: first or last.", metavar="WHICH"))

    def sniff(self, probe: Probe) -> bool:
        head = probe.head
        if not is_header(head) and (compression := compression_of(head)):
            head = peek(probe.source.open("pread"), compression, BLOCK)
        is_named = without_suffix(probe.source.name).lower().endswith((".tar", ".tgz"))
        if is_named and len(head) >= BLOCK and not any(head[:BLOCK]):  # It has no members.
            return True
        return (is_named or head[257:262] == b"ustar") and (
            is_header(head) or (is_named and b"ustar" in head[:BLOCK])
        )

    def open(self, source: Source, options: Options) -> Shard:
        if (dot := options.extra.get("dot")) not in (None, "first", "last"):
            raise ValueError(f"dot must be 'first' or 'last', not {dot!r}")
        return TarShard(source, options)

    def check(self, shards: Sequence[Any], options: Options) -> None:
        """Archives of the same stems, with no field in common, hold half of each record."""
        filled = [shard for shard in shards if shard.count]
        if not filled or options.extra.get("record") is not None:
            return
        first, names = filled[0], set(filled[0].field_names())
        for other in filled[1:]:
            if names.isdisjoint(other.field_names()) and _share_a_key(first, other):
                raise unsupported(
                    other.path,
                    f"it has the {some_of(other.field_names())} of stems whose"
                    f" {some_of(first.field_names())} is in {first.path}; open each, and"
                    " fastio.merge puts them side by side, or pass record='row' to read them end"
                    " to end",
                )


def _share_a_key(one: Any, other: Any) -> bool:
    return not set(one.keys[:_COMPARED_KEYS]).isdisjoint(other.keys[:_COMPARED_KEYS])


FORMAT = Tar()
