"""Parquet, which pyarrow decodes a block at a time into the cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from fastio._base.failures import errors_in, refused
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, scan_row_groups
from fastio._formats.base import Option, Options, Probe, Shard
from fastio._formats.tables.joined import require_one_file
from fastio._formats.tables.library import Stream, decoding, pyarrow
from fastio._formats.tables.shard import TableFormat, TableShard
from fastio._formats.tables.types import types_in
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_ROWS_AT_ONCE = 8192  # so that a small file can't ask for all memory before it is measured


class _Footer:
    """pyarrow is given a footer of only the row groups that it is to decode. So no process keeps
    the thousands of a large dataset, or parses a file's again for each block.
    """

    def __init__(self, file: File, verify: bool, int96: str | None) -> None:
        self._file, self._verify, self._int96 = file, verify, int96
        ends = file.read(max(file.size - 8, 0), min(file.size, 8))
        if ends.endswith(_ENCRYPTED):
            raise refused(file.name, "is encrypted")
        if not (ends.endswith(_MAGIC) or _MAGIC.startswith(file.read(0, min(file.size, 4)))):
            raise refused(file.name, "is not a Parquet file")
        nbytes = int.from_bytes(ends[:4], "little")
        if not ends.endswith(_MAGIC) or nbytes > file.size - 12:
            raise CorruptDataError("it has no footer, so it is cut short or still being written")
        self._start, self._stop = file.size - 8 - nbytes, file.size - 8
        with decoding("its footer"):
            *self._list, groups, chunks = scan_row_groups(file.read(self._start, nbytes))
            table = self._table(Stream(file), self._with([]), int96)
            self.schema = table.schema_arrow
            # Each column's flat ones, which are what Parquet stores.
            flats = [[one for one in types_in(f.type) if not one.num_fields] for f in self.schema]
            widths = list(map(len, flats))
            # Nanoseconds wrap round outside the years 1677 to 2262, which INT96 does not.
            self._wrapping = {
                leaf
                for leaf, type_ in enumerate(itertools.chain.from_iterable(flats))
                if getattr(type_, "unit", "") == "ns"
                and table.schema.column(leaf).physical_type == "INT96"
            }
            if self._wrapping and _is_sparks(self.schema):  # which has only microseconds
                self._int96, self._wrapping = "us", set()
                self.schema = self._table(Stream(file), self._with([]), "us").schema_arrow
            bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
            self._leaves = dict(
                zip(self.schema.names, itertools.starmap(range, bounds), strict=True)
            )
            self._places, self.counts = groups[:, :2] + self._start, groups[:, 2].copy()
            if ((self.counts < 0) | (self.counts >> 40 > 0) | (groups[:, 3] != sum(widths))).any():
                raise ValueError("a row group has an impossible number of rows or columns")
        sizes = chunks[:, 0].reshape(len(groups), sum(widths))
        self.nbytes = sizes.sum(1)
        require_one_file(file, _MAGIC, int(chunks[:, 1:].sum(1).max(initial=0)), self._start)
        self.shares = {name: int(sizes[:, own].sum()) for name, own in self._leaves.items()}

    def _with(self, groups: list[int]) -> bytes:
        read, count = self._file.read, len(groups)
        start, stop = (self._start + at for at in self._list)
        # The list's header, with its count as three bytes of seven bits.
        header = bytes([0xFC, count & 127 | 128, count >> 7 & 127 | 128, count >> 14])
        listed = (
            [read(first, last - first) for first, last in self._places[groups].tolist()]
            if groups
            else []
        )
        return b"".join(
            [read(self._start, start - self._start), header, *listed, read(stop, self._stop - stop)]
        )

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

    def places(self, groups: list[int], names: list[str]) -> list[tuple[int, int]]:
        footer, leaves = self._with(groups), [k for name in names for k in self._leaves[name]]
        with decoding("its row group"):
            chunks = scan_row_groups(footer)[3].reshape(len(groups), -1, 3)[:, leaves]
        return [(start, start + nbytes) for _, start, nbytes in chunks.reshape(-1, 3).tolist()]

    def decode(self, groups: list[int], names: list[str]) -> Iterator[Any]:
        stream, footer = Stream(self._file), self._with(groups)
        leaves = [k for name in names for k in self._leaves[name]]
        with decoding("its row group", stream):
            chunks = scan_row_groups(footer)[3].reshape(len(groups), -1, 3)[:, leaves]
            if (nbytes := int(chunks[..., 0].sum())) > UNPACKED_BYTES.get():
                raise FormatError(UNPACKED_BYTES.refusal(f"its row group, of {nbytes:,} bytes,"))
            if wrapping := [n for n in names if self._wrapping.intersection(self._leaves[n])]:
                for batch in self._batches(stream, footer, len(groups), wrapping, "us"):
                    self._require_nanoseconds(batch)
            yield from self._batches(stream, footer, len(groups), names, self._int96)

    def _batches(
        self, stream: Stream, footer: bytes, n_groups: int, names: list[str], int96: str | None
    ) -> Iterator[Any]:
        # By number, since a name with a dot would be taken for a member of a struct.
        leaves = [k for name in names for k in self._leaves[name]]
        reader = self._table(stream, footer, int96).reader
        yield from reader.iter_batches(_ROWS_AT_ONCE, range(n_groups), leaves, use_threads=False)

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


class ParquetShard(TableShard):
    def __init__(self, source: Source, options: Options) -> None:
        pyarrow("parquet", source.path)
        if (int96 := options.extra.get("int96")) not in (None, "us"):
            raise ValueError(f"int96 must be 'us', not {int96!r}")
        footer = _Footer(file := source.open(options.io), options.verify, int96)
        super().__init__(
            source,
            file,
            options,
            footer.schema,
            (footer.counts, footer.nbytes),
            footer.decode,
            footer.places,
        )
        self.shares = footer.shares
        self.begin(options.schema)


class Parquet(TableFormat):
    options = (
        *TableFormat.options,
        Option("int96", "us reads INT96 times in microseconds.", metavar="UNIT"),
    )

    def sniff(self, probe: Probe) -> bool:
        # Spark's _metadata and _common_metadata are footers without their data.
        is_summary = probe.source.name in ("_metadata", "_common_metadata")
        return probe.head.startswith((_MAGIC, _ENCRYPTED)) and not is_summary

    def open(self, source: Source, options: Options) -> Shard:
        with errors_in(source.path):
            return ParquetShard(source, options)


FORMAT = Parquet()
