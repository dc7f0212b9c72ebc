"""Parquet, which pyarrow decodes a block at a time into the cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fastio._base.failures import refused
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, scan_row_groups
from fastio._formats.base import CLASSES, Numbers, Option, Options, Probe, Shard
from fastio._formats.tables.library import Stream, decoding, pyarrow
from fastio._formats.tables.row_groups import RowGroups, require_one_file
from fastio._formats.tables.shard import TableFormat, TableShard
from fastio._formats.tables.types import types_in
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_ROWS_AT_ONCE = 8192  # so that a small file can't ask for all memory before it is measured


class _Footer(RowGroups):
    """pyarrow is given a footer of only the row groups that it is to decode. So no process keeps
    the thousands of a large dataset, or parses a file's again for each block.
    """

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
            table = self._table(Stream(file), empty, int96)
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
                self.schema = self._table(Stream(file), empty, "us").schema_arrow
            counts = groups[:, 2]
            if ((counts < 0) | (counts >> 40 > 0) | (groups[:, 3] != len(leaves))).any():
                raise ValueError("a row group has an impossible number of rows or columns")
        require_one_file(file, _MAGIC, int(chunks[:, 1:].sum(1).max(initial=0)), self._start)
        sizes = chunks[:, 0].reshape(len(groups), len(leaves))[counts > 0]
        self.counts, self.nbytes = counts[counts > 0], sizes.sum(1)
        self._places = groups[counts > 0, :2] + self._start
        self.shares = {name: int(sizes[:, own].sum()) for name, own in self._leaves.items()}

    def _with(self, places: Numbers) -> bytes:
        """The footer with only the row groups that are described at these places in the file."""
        start, stop = (self._start + at for at in self._list)
        kept = [(self._start, start), *places.tolist(), (stop, self._stop)]
        before, *rest = (self.file.read(first, last - first) for first, last in kept)
        # The list's header, with its count as three bytes of seven bits.
        count = len(places)
        header = bytes([0xFC, count & 127 | 128, count >> 7 & 127 | 128, count >> 14])
        return b"".join([before, header, *rest])

    def _table(self, stream: Stream, footer: bytes, int96: str | None) -> Any:
        parquet = pyarrow("parquet")
        alone = pyarrow().BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
        return parquet.ParquetFile(
            stream,
            metadata=parquet.read_metadata(alone),
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=self._verify,
        )

    def _chunks(self, groups: range, names: list[str]) -> tuple[bytes, Numbers]:
        """A footer of these row groups, and what `scan_row_groups` says of these columns there."""
        footer, leaves = self._with(self._places[groups]), self._leaves_of(names)
        with decoding("its row group"):
            chunks = scan_row_groups(footer)[3].reshape(len(groups), -1, 3)
            return footer, chunks[:, leaves].reshape(-1, 3)

    def _leaves_of(self, names: list[str]) -> list[int]:
        return [k for name in names for k in self._leaves[name]]

    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        return [(at, at + nbytes) for _, at, nbytes in self._chunks(groups, names)[1].tolist()]

    def decode(self, groups: range, names: list[str]) -> Iterator[Any]:
        stream, (footer, chunks) = Stream(self.file), self._chunks(groups, names)
        if (nbytes := int(chunks[:, 0].sum())) > UNPACKED_BYTES.get():
            raise FormatError(UNPACKED_BYTES.refusal(f"its row group, of {nbytes:,} bytes,"))
        every = range(len(groups))

        def batches(names: list[str], int96: str | None) -> Iterator[Any]:
            # By number, since a name with a dot would be taken for a member of a struct.
            reader, leaves = self._table(stream, footer, int96).reader, self._leaves_of(names)
            yield from reader.iter_batches(_ROWS_AT_ONCE, every, leaves, use_threads=False)

        with decoding("its row group", stream):
            if wrapping := [n for n in names if self._wrapping.intersection(self._leaves[n])]:
                for batch in batches(wrapping, "us"):
                    self._require_nanoseconds(batch)
            yield from batches(names, self._int96)

    def _require_nanoseconds(self, batch: Any) -> None:
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            try:
                array.cast(self.schema.field(name).type)
            except pyarrow().ArrowInvalid:
                raise FormatError(
                    f"its column {name!r} has a time outside the years 1677 to 2262, which"
                    " nanoseconds can't hold; int96='us' reads it in microseconds"
                ) from None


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
        return TableShard(source, _Footer(source.open(options.io), options.verify, int96), options)


FORMAT = Parquet()
