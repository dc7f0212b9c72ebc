"""record="group": the entries of one sample, such as image-001 and label-001, are a record."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._base.limits import FIELDS
from fastio._base.sequences import LazySequence
from fastio._codecs.values import Decoder
from fastio._formats.base import Numbers
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.keys import SPLITS, by_number, pairing
from fastio._formats.lmdb.order import COUNT_KEYS, KEYS_KEY
from fastio._formats.ranges import ByteRanges, GroupedShard
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import FormatError

_MOST_STRAYS = 16


def _scan(tree: Tree) -> cache.Arrays:
    """The entries by group. Then for each: which of `SPLITS` cuts the keys, its group's number and
    its field's. A stray, which is in no group, has -1 for the last two.
    """
    entries = tree.entries()
    keys = tree.keys(entries)
    found = pairing(keys)
    split = found[0] if found else by_number
    numbers, fields = np.full((2, len(keys)), -1, np.int64)
    ids: dict[bytes, int] = {}
    known: dict[str, int] = {}
    for row, key in enumerate(keys):
        if key not in COUNT_KEYS and (parts := split(key)) is not None:
            is_number = split is by_number
            numbers[row] = int(parts.id) if is_number else ids.setdefault(parts.id, len(ids))
            fields[row] = known.setdefault(parts.field, len(known))
    order = np.lexsort((fields, numbers))
    splits = np.full(len(keys), SPLITS.index(split))
    return [*entries.take(order), splits, numbers[order], fields[order]]


def grouped_shard(
    source: Source, tree: Tree, decoder_for: Callable[[ByteRanges, Numbers], Decoder]
) -> GroupedShard:
    index = cache.index(tree.file, "lmdb samples", lambda: _scan(tree), tree.metas)
    entries, (splits, numbers, fields) = Entries(*index[:4]), index[4:]
    split: Any = SPLITS[int(splits.max(initial=0))]
    keys, stored = tree.keys(entries), tree.values(entries)
    twins = np.flatnonzero((np.diff(numbers) == 0) & (np.diff(fields) == 0) & (numbers[1:] >= 0))
    if len(twins):
        one, other = keys[twins[0] : twins[0] + 2]
        raise FormatError(f"{one!r} and {other!r} would be the same field of one group")
    count = int(fields.max(initial=-1)) + 1
    if count > min(FIELDS.get(), 1024):
        raise FormatError(f"its keys have {count:,} prefixes, too many to be the fields of groups")
    decoders: dict[str, Decoder | None] = {}
    for field in range(count):
        rows = np.flatnonzero(fields == field)
        decoders[split(keys[rows[0]]).field] = decoder_for(stored, rows)
    bounds = np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers))
    shard = GroupedShard(source, stored, bounds, fields, decoders)

    def ids_of(records: Numbers) -> list[Any]:
        if split is by_number:
            return numbers[bounds[records]].tolist()
        return [split(key).id for key in keys.fetch(bounds[records])]

    shard.keys = LazySequence(shard.count, ids_of)
    # A few strays describe the database. Any that may be data raises.
    for row, key in enumerate(keys[: min(bounds[0], _MOST_STRAYS + len(COUNT_KEYS) + 2)]):
        if key in (*COUNT_KEYS, KEYS_KEY):
            continue
        name = key.decode("utf-8", "surrogateescape")
        is_field = any(word in decoders for word in re.split("[-_./: ]", name) if word)
        if is_field or len(shard.metadata) >= min(shard.count, _MOST_STRAYS):
            raise FormatError(
                f"record='group' needs keys such as image-000000001, not {key[:80]!r};"
                " record='row' reads a record from each entry"
            )
        (shard.metadata[name],) = stored.read(np.array([row]))
    return shard
