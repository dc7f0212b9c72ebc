"""Tar shards, by WebDataset's convention: the members that share a stem are one record."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, errors_in, failure, refused
from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._codecs import json_values, npy
from fastio._codecs.compressions import compression_of, contents, peek, without_suffix
from fastio._core import Catalog, File
from fastio._formats.base import Format, Option, Options, Probe, Shard
from fastio._formats.ranges import ByteRanges
from fastio._formats.tar.index import FIRST, JOINED, SCATTERED, scan, split_name
from fastio._formats.tar.members import BLOCK, is_header, member_at
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FastioError, FormatError

_DOUBTS = {
    JOINED: "holds several archives end to end, and all are read; format='tar' accepts that",
    SCATTERED: "has files of one stem that are not neighbours, and so are separate records; pack"
    " it with tar --sort=name, or accept that with format='tar'",
}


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


def _names_at(file: File, starts: NDArray[np.int64], numbers: Any, part: int) -> list[str]:
    """The keys (0) or the fields' names (1) of some members."""
    names = []
    for start in starts[numbers].tolist():
        with errors_in(file.name):
            member = member_at(file, start)
        if member is None or (named := split_name(member.name)) is None:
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
        starts, offsets, sizes, fields, notes = cache.index(stored, "tar", lambda: scan(file))
        firsts = np.flatnonzero(notes & FIRST)
        super().__init__(source, len(firsts), stored.identity)
        self.watch(stored)
        self._firsts, self._fields = np.append(firsts, len(notes)), fields.astype(np.int32)
        self._ranges = ByteRanges(file, offsets.copy(), sizes.copy())
        self._ends = np.append(0, sizes.cumsum())
        self._names = _names_at(file, starts, np.unique(fields, return_index=True)[1], 1)
        decoders = _DECODERS if options.extra.get("decode", True) else {}
        self._decoders = [decoders.get(name.rpartition(".")[2]) for name in self._names]
        self.keys = LazySequence(
            self.count, functools.partial(_names_at, file, starts[firsts], part=0)
        )
        if not options.is_format_named:
            self.doubts += [
                f"{self.path} {text}" for note, text in _DOUBTS.items() if (notes & note).any()
            ]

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
        return records

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._ends[self._firsts[numbers + 1]] - self._ends[self._firsts[numbers]]

    def field_names(self) -> list[Name]:
        return list(self._names)


class Tar(Format):
    options = (Option("decode", "give every member as bytes.", "switch"),)
    generation = 1
    may_be_compressed = True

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
        return TarShard(source, options)


FORMAT = Tar()
