"""Parquet, which pyarrow decodes a block at a time into the cache."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks
from fastio._base.failures import refused
from fastio._base.limits import UNPACKED_BYTES
from fastio._base.records import merged
from fastio._core import File, scan_row_groups
from fastio._formats.base import CLASSES, Numbers, Option, Options, Probe, Shard
from fastio._formats.parquet_notes import shard_with_notes
from fastio._formats.tables.library import Stream, decoding, pyarrow
from fastio._formats.tables.row_groups import RowGroups, blocks_of_groups, require_one_file
from fastio._formats.tables.shard import TableFormat
from fastio._formats.tables.types import types_in
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_ROWS_AT_ONCE = 8192  # so that a small file can't ask for all memory before it is measured
# A row group with more bytes or rows than these is decoded in slices of an eighth of that.
_LARGE_NBYTES, _LARGE_ROWS = 2**28, 2**23
_MOST_SLICES = 4096  # of one row group
_BUFFER_NBYTES = 2**20  # for each column of a slice. Without one, pyarrow reads a column whole.
_MOST_PAUSED = 8

# Row groups that are decoded up to a slice: by footer, row group and columns, the next slice and
# what goes on from there. While a thread uses that, it leaves None, so that others wait for its
# slice instead of starting the row group again.
_paused: dict[tuple[object, int, tuple[str, ...]], tuple[int, Iterator[Any] | None]] = {}


def _forget_paused(footer: object) -> None:
    for key in list(_paused):
        if key[0] is footer:
            _paused.pop(key, None)


def _rows_in_slices(counts: Numbers, nbytes: Numbers) -> Numbers:
    """For each row group. It is a multiple of the rows that are decoded at once."""
    parts = np.maximum(nbytes / _LARGE_NBYTES, counts / _LARGE_ROWS)
    rows = np.maximum(counts // np.clip(8 * parts, 1, _MOST_SLICES), 1).astype(np.int64)
    rows -= rows % np.minimum(rows, _ROWS_AT_ONCE)
    return np.where(parts > 1, rows, counts)


class _Stream(Stream):
    """While it has an `ending`, the file seems to be zeros and then that."""

    ending = b""

    def read(self, size: int = -1) -> bytes:
        if not self.ending:
            return super().read(size)
        left = self._file.size - self._offset
        size = left if size < 0 else min(size, left)
        zeros = bytes(min(max(left - len(self.ending), 0), size))
        data = (zeros + self.ending[-left:])[:size]
        self._offset += len(data)
        return data


class _Footer(RowGroups):
    """pyarrow is given a footer of only the row groups that it is to decode. So no process keeps
    the thousands of a large dataset, or parses a file's again for each block.
    """

    has_own_buffers = True

    def __init__(self, file: File, verify: bool, int96: str | None) -> None:
        self.file, self._verify, self._int96 = file, verify, int96
        ends = file.read(max(file.size - 8, 0), min(file.size, 8))
        if ends.endswith(_ENCRYPTED):
            raise refused(file.name, "is encrypted")
        if not (ends.endswith(_MAGIC) or _MAGIC.startswith(file.head(4))):
            raise refused(file.name, "is not a Parquet file")
        nbytes = int.from_bytes(ends[:4], "little")
        if not ends.endswith(_MAGIC) or nbytes > file.size - 12:
            raise CorruptDataError("it has no footer, so it is cut short or still being written")
        self._start, self._stop = file.size - 8 - nbytes, file.size - 8
        with decoding("its footer"):
            *self._list, groups, chunks = scan_row_groups(file.read(self._start, nbytes))
            empty = self._with(groups[:0, :2])
            table = self._table(_Stream(file), empty, int96)
            self.schema = table.schema_arrow
            # Each column's leaves, which are what Parquet stores.
            self._leaves: dict[str, range] = {}
            leaves: list[Any] = []
            for field in self.schema:
                own = [type_ for type_ in types_in(field.type) if not type_.num_fields]
                self._leaves[field.name] = range(len(leaves), len(leaves) + len(own))
                leaves += own
            # Nanoseconds wrap round outside the years 1677 to 2262, which INT96 does not.
            times = (k for k, type_ in enumerate(leaves) if getattr(type_, "unit", "") == "ns")
            self._wrapping = {k for k in times if table.schema.column(k).physical_type == "INT96"}
            if self._wrapping and _is_sparks(self.schema):  # which has only microseconds
                self._int96, self._wrapping = "us", set()
                self.schema = self._table(_Stream(file), empty, "us").schema_arrow
            counts = groups[:, 2]
            if ((counts < 0) | (counts >> 40 > 0) | (groups[:, 3] != len(leaves))).any():
                raise ValueError("a row group has an impossible number of rows or columns")
        require_one_file(file, _MAGIC, int(chunks[:, 1:].sum(1).max(initial=0)), self._start)
        sizes = chunks[:, 0].reshape(len(groups), len(leaves))[counts > 0]
        self._slice(counts[counts > 0], sizes.sum(1))
        self._places = groups[counts > 0, :2] + self._start
        self.shares = {name: int(sizes[:, own].sum()) for name, own in self._leaves.items()}

    def _slice(self, counts: Numbers, nbytes: Numbers) -> None:
        """From here on, a group's number is that of a slice."""
        self._stored = self.counts, self.nbytes = counts, nbytes
        self._owners: Numbers | None = None  # each slice's row group, if any is sliced
        if nbytes.max(initial=0) <= _LARGE_NBYTES and counts.max(initial=0) <= _LARGE_ROWS:
            return
        rows = _rows_in_slices(counts, nbytes)
        parts = -(-counts // rows)
        self._owners = owners = np.repeat(np.arange(len(parts)), parts)
        before = (np.arange(len(owners)) - owners.searchsorted(owners)) * rows[owners]
        self.counts = np.minimum(rows[owners], counts[owners] - before)
        self.nbytes = (nbytes[owners] * (self.counts / counts[owners])).astype(np.int64)
        self._key = object()
        weakref.finalize(self, _forget_paused, self._key)

    def _slices_with(self, group: int) -> range:
        """All those of its row group."""
        if self._owners is None:
            return range(group, group + 1)
        return range(*self._owners.searchsorted(self._owners[group] + np.arange(2)).tolist())

    def blocks(self) -> Blocks:
        return blocks_of_groups(*self._stored)

    def _with(self, places: Numbers) -> bytes:
        """The footer with only the row groups that are described at these places in the file."""
        start, stop = (self._start + at for at in self._list)
        kept = [(self._start, start), *places.tolist(), (stop, self._stop)]
        before, *rest = (self.file.read(first, last - first) for first, last in kept)
        # The list's header, with its count as three bytes of seven bits.
        count = len(places)
        header = bytes([0xFC, count & 127 | 128, count >> 7 & 127 | 128, count >> 14])
        return b"".join([before, header, *rest])

    def _table(
        self, stream: _Stream, footer: bytes, int96: str | None, buffer_size: int = 0
    ) -> Any:
        stream.ending = footer + len(footer).to_bytes(4, "little") + _MAGIC
        try:
            return pyarrow("parquet").ParquetFile(
                stream,
                pre_buffer=False,
                buffer_size=buffer_size,
                coerce_int96_timestamp_unit=int96,
                page_checksum_verification=self._verify,
            )
        finally:
            stream.ending = b""

    def _chunks(self, groups: range, names: list[str]) -> tuple[bytes, Numbers]:
        """A footer of these row groups, and what `scan_row_groups` says of these columns there."""
        stored = groups if self._owners is None else self._owners[groups]
        footer, leaves = self._with(self._places[stored]), self._leaves_of(names)
        with decoding("its row group"):
            chunks = scan_row_groups(footer)[3].reshape(len(groups), -1, 3)
            return footer, chunks[:, leaves].reshape(-1, 3)

    def _leaves_of(self, names: list[str]) -> list[int]:
        return [k for name in names for k in self._leaves[name]]

    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        """Those of a slice are a guess."""
        slices, chunks = self._slices_with(groups.start), self._chunks(groups, names)[1].tolist()
        k, n = groups.start - slices.start, len(slices)
        return [(at + size * k // n, at + size * (k + 1) // n) for _, at, size in chunks]

    def passed(self, group: int, names: list[str]) -> range:
        slices = self._slices_with(group)
        if len(slices) == 1:
            return range(0)
        reached, _ = _paused.get((self._key, slices.start, tuple(names)), (slices.start, None))
        # The slice that was decoded last may be on its way into the cache.
        return range(reached if reached <= group + 1 else slices.start, group)

    def decode(self, groups: range, names: list[str]) -> Iterator[Any]:
        slices = self._slices_with(groups.start)
        if len(slices) == 1:
            yield from self._batches(groups, names, 1)
            return
        # pyarrow can't start within a row group, so it is left where the last slice ended.
        key = self._key, slices.start, tuple(names)
        reached, batches = _paused.pop(key, (slices.stop, None))
        _paused[key] = groups.start, None
        if batches is None or reached > groups.start:
            reached, batches = slices.start, self._batches(slices[:1], names, len(slices))
        for k in range(reached, groups.stop):
            left = int(self.counts[k])
            while left > 0 and (batch := next(batches, None)) is not None:
                left -= len(batch)
                if k in groups:
                    yield batch
        _paused[key] = groups.stop, batches if groups.stop < slices.stop else None
        for oldest in list(_paused)[:-_MOST_PAUSED]:
            _paused.pop(oldest, None)

    def _batches(self, groups: range, names: list[str], n_slices: int) -> Iterator[Any]:
        """Of whole row groups. The iterator does not refer to this footer."""
        stream, (footer, chunks) = _Stream(self.file), self._chunks(groups, names)
        if (nbytes := int(chunks[:, 0].sum()) // n_slices) > UNPACKED_BYTES.get():
            what = "its row group" if n_slices == 1 else "a slice of its row group"
            raise FormatError(UNPACKED_BYTES.refusal(f"{what}, of {nbytes:,} bytes,"))
        rows = _ROWS_AT_ONCE if n_slices == 1 else min(_ROWS_AT_ONCE, int(self.counts[groups[0]]))

        def batches(names: list[str], int96: str | None) -> Iterator[Any]:
            # By number, since a name with a dot would be taken for a member of a struct.
            table = self._table(stream, footer, int96, _BUFFER_NBYTES * (n_slices > 1))
            leaves, every = self._leaves_of(names), range(len(groups))
            each = table.reader.iter_batches(rows, every, leaves, use_threads=False)
            return _decoded(each, stream)

        with decoding("its row group", stream):
            if wrapping := [n for n in names if self._wrapping.intersection(self._leaves[n])]:
                for batch in batches(wrapping, "us"):
                    self._require_nanoseconds(batch)
            return batches(names, self._int96)

    def _require_nanoseconds(self, batch: Any) -> None:
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            try:
                array.cast(self.schema.field(name).type)
            except pyarrow().ArrowInvalid:
                raise FormatError(
                    f"its column {name!r} has a time outside the years 1677 to 2262, which"
                    " nanoseconds can't hold; int96='us' reads it in microseconds"
                ) from None


def _decoded(batches: Iterator[Any], stream: Stream) -> Iterator[Any]:
    with decoding("its row group", stream):
        yield from batches


def _is_sparks(schema: Any) -> bool:
    return any(key.startswith(b"org.apache.spark.") for key in schema.metadata or ())


class Parquet(TableFormat):
    options = (CLASSES, Option("int96", "us reads INT96 times in microseconds.", metavar="UNIT"))

    def sniff(self, probe: Probe) -> bool:
        # Spark's _metadata and _common_metadata are footers without their data.
        is_summary = probe.source.name in ("_metadata", "_common_metadata")
        return probe.head.startswith((_MAGIC, _ENCRYPTED)) and not is_summary

    def open(self, source: Source, options: Options) -> Shard:
        pyarrow("parquet", source.path)
        if (int96 := options.extra.get("int96")) not in (None, "us"):
            raise ValueError(f"int96 must be 'us', not {int96!r}")
        footer = _Footer(source.open(options.io), options.verify, int96)
        return shard_with_notes(source, footer, options)

    def metadata(self, shards: Sequence[Any]) -> dict[str, Any]:
        return merged([*(shard.metadata for shard in shards), super().metadata(shards)])


FORMAT = Parquet()
