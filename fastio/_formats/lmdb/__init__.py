"""An LMDB database, as a folder or a single file. Each value is a record, or a field of one."""

from __future__ import annotations

import numpy as np

from fastio._base.failures import errors_in
from fastio._codecs import values
from fastio._core import crc32c
from fastio._formats.base import CODEC, RECORD, Format, Numbers, Option, Options, Probe, Shard
from fastio._formats.lmdb.btree import Tree, is_lmdb
from fastio._formats.lmdb.groups import grouped_shard
from fastio._formats.lmdb.order import records_of
from fastio._formats.ranges import ByteRanges, EncodedShard, GroupedShard
from fastio._storage.source import Source

DATA_NAME = "data.mdb"


def _shard(source: Source, options: Options) -> Shard:
    codec, order, record = map(options.extra.get, ("codec", "order", "record"))
    values.check(codec, values.GENERAL)
    if order not in (None, "key", "numeric"):
        raise ValueError(f"order must be 'key' or 'numeric', not {order!r}")
    file = source.open(options.io, growing=True)
    file.watch(0, 0)  # Its meta pages are compared after each read, wherever its path leads.
    tree = Tree(file)

    def decoder_for(stored: ByteRanges, rows: Numbers) -> values.Decoder:
        firsts = (stored.read(row)[0] for row in rows[: values.GUESS_RECORDS, None])
        chosen = values.guess(firsts) if codec is None else codec
        return values.decoder(chosen, options.allow_pickle, guessed=codec is None)

    shard: EncodedShard | GroupedShard
    if record == "group":
        shard = grouped_shard(source, tree, decoder_for)
    else:
        entries = records_of(tree, codec, order, record)
        stored, keys = tree.values(entries), tree.keys(entries)
        shard = EncodedShard(source, stored, decoder_for(stored, np.arange(len(keys))))
        shard.keys = keys
    shard.growth = None if callable(codec) else 1
    shard.version = f"{source.open('pread').watch()} {crc32c(b''.join(tree.metas)):08x}"
    if order == "numeric" and record != "group":
        shard.version += " numeric"
    return shard


class Lmdb(Format):
    options = (CODEC, RECORD, Option("order", "key or numeric.", metavar="ORDER"))
    records = ("row", "group")

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return probe.source.child(DATA_NAME).is_file()
        return is_lmdb(probe.head)

    def open(self, source: Source, options: Options) -> Shard:
        source = source.child(DATA_NAME) if source.is_folder() else source
        with errors_in(source.path):
            return _shard(source, options)


FORMAT = Lmdb()
