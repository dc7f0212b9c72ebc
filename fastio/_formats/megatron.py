"""The `.bin` of tokens and its `.idx`, as Megatron-LM and fairseq write them."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastio._base.failures import corrupt, errors_in, refused
from fastio._base.layouts import Name, layout_of
from fastio._core import File, TableInFile, mapped_int64s
from fastio._formats.base import Format, Numbers, Options, Probe, Shard
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype, sequences
_INTEGERS = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_FLOATS = (6, 7)  # Their widths were swapped between releases.
_AT_ONCE = 2**16  # sequences


def _with_suffix(source: Source, suffix: str) -> Source:
    stem, dot, old = source.name.rpartition(".")
    suffix = suffix.upper() if dot and old.isupper() else suffix
    return source.parent.child((stem if dot else old) + suffix)


def _is_index(source: Source) -> bool:
    with contextlib.suppress(OSError):
        if source.is_file():
            with source.stream() as stream:
                return stream.read(len(_MAGIC)).startswith((_MAGIC, _OLD_MAGIC))
    return False


def index_for_prefix(prefix: Source) -> Source | None:
    """Megatron's own options name a pair by what its two names share."""
    index = prefix.parent.child(prefix.name + ".idx")
    return index if _is_index(index) else None


def _read_header(index: File) -> tuple[int, int, int]:
    """The dtype's code, the count of sequences, and where their lengths start."""
    head = index.head(_HEADER.size + 8)
    if head.startswith(_OLD_MAGIC):
        raise FormatError(
            "it is the older TNTIDX index of Megatron and fairseq; make it again with"
            " --dataset-impl mmap, or read its .bin with format='tokens' and dtype="
        )
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise refused(index.name, "is no index of Megatron or fairseq")
    if index.size < _HEADER.size:
        raise CorruptDataError("the index is cut short")
    _, version, code, count = _HEADER.unpack_from(head)
    if version != 1 or (code not in _INTEGERS and code not in _FLOATS):
        raise FormatError(f"its version, {version}, or its dtype's code, {code}, is unknown")
    start = _HEADER.size
    if index.size != start + 12 * count:  # which is fairseq's, with no bounds of documents
        start += 8
        nbytes = start + 12 * count + 8 * int.from_bytes(head[_HEADER.size :], "little")
        if index.size not in (nbytes, nbytes + count):  # A mode for each sequence may follow.
            cause = f"it has {index.size:,} bytes, but its header needs {nbytes:,}"
            raise CorruptDataError(f"{cause}; it is cut short or damaged")
    return code, count, start


class _Sequences(Shard):
    """The core reads the index where it lies, so a record takes no memory."""

    index_nbytes = 0
    has_starts = True

    def __init__(self, source: Source, index_source: Source, io: str) -> None:
        # Whatever `io` is: reading its two entries would triple the calls that a record takes.
        self._index = index = index_source.open("mmap")
        with errors_in(index.name):
            code, count, self._lengths_at = _read_header(index)
        super().__init__(source, count)
        self._offsets_at, self._data = self._lengths_at + 4 * count, source.open(io)
        self._dtype = np.dtype(_INTEGERS[code]) if code in _INTEGERS else self._float_dtype()
        if count > _AT_ONCE:
            cache.index(index, "megatron", self._check, self._data.size)
        else:
            self._check()
        layout = layout_of("dict", [("tokens", "array", self._dtype, 1)])
        self.segment = TableInFile(
            self._data, layout, count, index, self._offsets_at, self._lengths_at
        )
        self.watch(self._data)
        self.version += f" {index.watch()}"
        self.made_of = [index_source, source]

    def _column(self, at: int, dtype: str, records: range) -> Numbers:
        column = np.empty(len(records), dtype)
        self._index.read_into(at + column.itemsize * records.start, column)
        return column.astype(np.int64, copy=False)

    def _entries(self) -> Iterator[tuple[int, Numbers, Numbers]]:
        """Some sequences at a time: the first one's number, their lengths and their offsets."""
        for first in range(0, self.count, _AT_ONCE):
            records = range(first, min(first + _AT_ONCE, self.count))
            lengths = self._column(self._lengths_at, "<i4", records)
            yield first, lengths, self._column(self._offsets_at, "<i8", records)

    def _float_dtype(self) -> np.dtype[Any]:
        """Their width shows in the first sequence that has any."""
        for first, lengths, offsets in self._entries():
            if lengths.any():
                k = int((lengths != 0).argmax())
                after = range(first + k + 1, min(first + k + 2, self.count))
                end = np.append(self._column(self._offsets_at, "<i8", after), self._data.size)[0]
                return np.dtype("<f8" if end - offsets[k] == 8 * lengths[k] else "<f4")
        return np.dtype("<f8")

    def _check(self) -> cache.Arrays:
        """There is no checksum, but the sequences lie end to end and fill the file."""
        data, total, cut = self._data, 0, None
        for first, lengths, offsets in self._entries():
            ends = lengths * self._dtype.itemsize + offsets
            misfits = (lengths < 0) | (offsets != np.append(total, ends[:-1]))
            if misfits.any():
                cause = "its length or offset does not fit its neighbours'; the index is damaged"
                raise corrupt(self._index.name, cause, first + int(misfits.argmax()))
            total = int(ends[-1])
            if cut is None and total > data.size:
                cut = first + int(ends.searchsorted(data.size, "right"))
        if total != data.size:
            sizes = f"it has {data.size:,} bytes, but {self._index.name} lists {total:,}"
            cause = f"{sizes}; it is cut short, or the index is another file's"
            raise corrupt(data.name, cause, cut)
        return [np.array([total])]

    def lengths(self, name: Name) -> Numbers:
        return self._column(self._lengths_at, "<i4", range(self.count))

    def lengths_in(self, name: Name, stretches: Iterable[range]) -> Iterator[tuple[range, Numbers]]:
        return ((some, self._column(self._lengths_at, "<i4", some)) for some in stretches)

    def starts_in(self, records: range) -> tuple[Numbers, int] | None:
        if not self._index.mapped:
            return None
        offsets = mapped_int64s(self._index, self._offsets_at + 8 * records.start, len(records))
        return offsets, self._dtype.itemsize.bit_length() - 1


class Megatron(Format):
    opens_by_headers = True

    def sniff(self, probe: Probe) -> bool:
        if probe.head.startswith((_MAGIC, _OLD_MAGIC)):
            return True
        is_bin = not probe.is_folder and probe.source.name.lower().endswith(".bin")
        return is_bin and _is_index(_with_suffix(probe.source, ".idx"))

    def open(self, source: Source, options: Options) -> Shard:
        is_bin = source.name.lower().endswith(".bin")
        if is_bin:
            return _Sequences(source, _with_suffix(source, ".idx"), options.io)
        return _Sequences(_with_suffix(source, ".bin"), source, options.io)


FORMAT = Megatron()
