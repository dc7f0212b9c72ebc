"""CSV and TSV. One scan parses the text into the cache. A block that is lost is parsed again."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastio._base.field_paths import top_fields
from fastio._codecs.compressions import compression_of, contents, unpacked
from fastio._core import File
from fastio._formats.base import Options, Probe, Shard
from fastio._formats.csv import cells
from fastio._formats.csv.dialect import LineError, count_lines
from fastio._formats.csv.groups import TextBlocks
from fastio._formats.csv.scan import Scan, lines_from, scan_text
from fastio._formats.csv.settings import OPTIONS, settings_of
from fastio._formats.tables.columns import Column
from fastio._formats.tables.decoder import piece_version, strip_of
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.shard import TableFormat, TableShard
from fastio._formats.text import head_of, suffix_of
from fastio._storage import cache
from fastio._storage.cache import pieces, room
from fastio._storage.cache.entries import stamp_of
from fastio._storage.source import Source

_is_no_table = re.compile(rb"(?is)\s*<(!doctype html|html|\?xml)|.*?[\x01-\x08]").match


class _CsvShard(TableShard):
    _groups: TextBlocks

    def __init__(self, source: Source, options: Options) -> None:
        settings = settings_of(options.extra, options.partial)
        stored = source.open(options.io)
        text, is_tsv = _text_of(stored, options.io, settings.encoding), suffix_of(source) == ".tsv"

        def scanned() -> cache.Arrays:
            keeper = _Keeper(stored, text.size, options, settings.decimal)
            return [scan_text(text, settings, is_tsv, keeper.keep).packed()]

        found = Scan.unpacked(cache.index(stored, f"csv {settings}", scanned)[0])
        names = found.header.names
        wanted = set(top_fields(options.fields or names, set(names)))
        self.censuses = {n: c for n, c in zip(names, found.columns, strict=True) if n in wanted}
        if len(self.censuses) < sum(name in wanted for name in names):
            with lines_from(text, 0):
                raise _repeated(found, wanted)
        super().__init__(
            source, TextBlocks(stored, text, found, _types_in(options.schema)), options
        )

    def parse_as(self, types: Mapping[str, Any]) -> None:
        """Its text is parsed as these types, so nothing has to be promoted."""
        self._groups = TextBlocks(self._groups.file, self._groups.text, self._groups.scan, types)
        self.schema = self._groups.schema
        self._stored |= {name: Column(self.schema.field(name)) for name in self.censuses}
        self.read_as(None)

    def refuse_stray(self, name: str, total: cells.Census) -> None:
        if name in self.censuses:
            self._groups.refuse_stray(name, total)

    def grain_nbytes(self) -> int:
        return super().grain_nbytes() if self._groups.text is self._groups.file else self.nbytes()

    def likeness(self) -> object:
        return bool(self.count), [(n, c.kind, c.is_stray()) for n, c in self.censuses.items()]


def _types_in(schema: bytes | None) -> dict[str, Any]:
    pa = pyarrow()
    return {f.name: f.type for f in pa.ipc.read_schema(pa.py_buffer(schema))} if schema else {}


def _repeated(found: Scan, wanted: set[str]) -> LineError:
    names, line = found.header.names, found.header.line
    name = next(name for name in names if name in wanted and names.count(name) > 1)
    advice = f"header= gives other names, with skip={line + 1} for this line"
    return LineError(line, f"{names.count(name)} columns are named {name!r}; {advice}")


def _text_of(stored: File, io: str, encoding: str | None) -> File:
    """The file itself, or a copy in the cache that is unpacked and in UTF-8."""
    compression = compression_of(stored.head(16))
    if encoding is None:
        return unpacked(stored, compression, io)

    def recoded() -> Iterator[bytes]:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 0
        try:
            for buffer in contents(stored, compression):
                yield (text := decoder.decode(buffer).encode())
                line += count_lines(text)
            yield decoder.decode(b"", True).encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += count_lines(error.object[: error.start].decode(encoding, "ignore").encode())
            raise LineError(line, f"it is not {encoding}; encoding= names the file's own") from None

    with lines_from(stored, 0):
        return cache.unpacked(stored, io, recoded, encoding)


class _Keeper:
    """Stores the blocks that a scan parses, in the types that their columns have had so far."""

    def __init__(self, stored: File, nbytes: int, options: Options, decimal: str) -> None:
        # Otherwise they would be evicted before their use, or lack the columns of Hive's folders.
        self._is_of_use = nbytes < room.bound() // 2 and not options.partitions
        self._file, self._fields, self._decimal = stored, options.fields, decimal
        self._stamp = stamp_of(stored), options.verify
        self._known: dict[tuple[str, ...], tuple[dict[int, Column], Any]] = {}

    def keep(
        self, names: list[str], group: int, first: int, arrays: list[Any], kinds: list[str]
    ) -> None:
        if not self._is_of_use:
            return
        pa = pyarrow()
        if (key := tuple(kinds)) not in self._known:
            wanted = set(top_fields(self._fields or names, set(names)))
            fields = map(pa.field, names, map(cells.type_of, kinds))
            columns = {k: Column(field) for k, field in enumerate(fields) if field.name in wanted}
            self._known[key] = columns, piece_version(self._stamp, list(columns.values()), {}, {})
        columns, version = self._known[key]
        with contextlib.suppress(pa.ArrowInvalid):
            typed = [cells.widen(arrays[k], kinds[k], self._decimal) for k in columns]
            if typed:
                strip = strip_of(len(typed[0]), typed, list(columns.values()))
                pieces.store(self._file, version, group, first, strip)


class Csv(TableFormat):
    options = OPTIONS
    opens_by_headers = False

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder or suffix_of(probe.source) not in (".csv", ".tsv"):
            return False
        is_told = probe.extra.get("separator") or probe.extra.get("encoding")
        return bool(is_told) or not _is_no_table(head_of(probe)[0][:256])

    def open(self, source: Source, options: Options) -> Shard:
        pyarrow("csv", source.path)
        return _CsvShard(source, options)

    def check(self, shards: Sequence[Any], options: Options) -> Options | None:
        """A column's type comes from its cells in all shards."""
        filled = [shard for shard in shards if shard.count] or shards[:1]
        totals: dict[str, cells.Census] = {}
        for shard in filled:
            for name, census in shard.censuses.items():
                totals[name] = cells.joined(totals.get(name, cells.Census()), census)
        for name, total in totals.items():
            for shard in filled if total.is_stray() else ():
                shard.refuse_stray(name, total)
        types = {name: cells.type_of(total.kind) for name, total in totals.items()}
        unlike = [
            s for s in shards if any(s.schema.field(n).type != types.get(n) for n in s.censuses)
        ]
        for shard in unlike:
            shard.parse_as(types)
        changed = super().check(shards, options)
        if changed is not None or not unlike:
            return changed
        schema = pyarrow().schema([column.declared for column in filled[0].columns.values()])
        return dataclasses.replace(options, schema=bytes(schema.serialize()))


FORMAT = Csv()
