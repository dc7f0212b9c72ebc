"""A gzip member of JSON for each record in data.bin, found through the lines of index.txt."""

from __future__ import annotations

from fastio._base.sequences import LazySequence
from fastio._codecs import inflate, json_values
from fastio._core import crc32c
from fastio._formats.base import Format, Option, Options, Probe
from fastio._formats.gzjson.index import Index
from fastio._formats.ranges import ByteRanges, EncodedShard
from fastio._storage.source import Source

INDEX_NAME = "index.txt"
DATA_NAME = "data.bin"


class GzjsonShard(EncodedShard):
    growth = 4 * json_values.GROWTH  # gzip makes JSON about a quarter of its size

    def __init__(self, source: Source, index_source: Source, data: Source, io: str) -> None:
        # The index comes first: a running writer flushes the data before the lines about it.
        self.index = index = Index(index_source)
        self.file = file = data.open(io)
        index.check_against(file)
        members = ByteRanges(file, index.starts, index.ends - index.starts)
        super().__init__(source, members, json_values.decompress)
        self.watch(file)
        self.version += f" {crc32c(index.ends, crc32c(index.starts)):08x}"
        self.made_of = [index_source, data]
        self.keys = LazySequence(self.count, lambda rows: list(map(index.id_of, rows.tolist())))
        self.properties = LazySequence(
            self.count, lambda rows: list(map(index.properties_of, rows.tolist()))
        )


class Gzjson(Format):
    options = (
        Option("index", "another index file.", "path"),
        Option("data", "another data file.", "path"),
    )

    def sniff(self, probe: Probe) -> bool:
        if not probe.is_folder:
            return False
        if probe.extra.get("index") or probe.extra.get("data"):
            return True
        data = probe.source.child(DATA_NAME)
        if not data.is_file():
            return False
        if probe.source.child(INDEX_NAME).is_file():
            return True
        with data.stream() as stream:  # claimed, so that the error is about the missing index
            return stream.read(4) in (inflate.GZIP_MAGIC + b"\0", inflate.GZIP_MAGIC + b"\x08")

    def open(self, source: Source, options: Options) -> GzjsonShard:
        """`source` is the folder, or its data file, or an index in it."""
        folder, name = (source, DATA_NAME) if source.is_folder() else (source.parent, source.name)
        index = options.source("index") or folder.child(INDEX_NAME if name == DATA_NAME else name)
        data = options.source("data") or folder.child(DATA_NAME)
        return GzjsonShard(source, index, data, options.io)


FORMAT = Gzjson()
