"""record="group": the entries of one sample, such as image-001 and label-001, are a record."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import unsupported
from fastio._base.layouts import Name
from fastio._base.limits import FIELDS
from fastio._base.sequences import LazySequence
from fastio._codecs import decode_all
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.database import Database, open_tree
from fastio._formats.lmdb.keys import SPLITS, Parts, Split, by_number, pairing
from fastio._formats.lmdb.order import COUNT_KEYS, KEYS_KEY, Values, keys_of
from fastio._storage import cache
from fastio._storage.source import Source

_MOST_STRAYS = 16


def grouped(file: File, tree: Tree) -> tuple[Entries, Split, NDArray[np.int64], NDArray[np.int64]]:
    """The entries by group, how keys split, and each one's number and field: -1 for a stray."""

    def scan() -> cache.Arrays:
        entries = tree.entries()
        keys, rows = keys_of(file, tree, entries), np.arange(len(entries.sizes))
        found = pairing(keys.some(rows))
        split = found[0] if found else by_number
        numbers, fields = np.full((2, len(rows)), -1, np.int64)
        ids: dict[bytes, int] = {}
        known: dict[str, int] = {}
        for row, key in enumerate(keys.each(rows)):
            if key not in COUNT_KEYS and (parts := split(key)) is not None:
                is_number = split is by_number
                numbers[row] = int(parts.id) if is_number else ids.setdefault(parts.id, len(ids))
                fields[row] = known.setdefault(parts.field, len(known))
        order = np.lexsort((fields, numbers))
        splits = np.full(len(rows), SPLITS.index(split))
        return [*entries.take(order), splits, numbers[order], fields[order]]

    *columns, splits, numbers, fields = cache.index(file, "lmdb samples", scan, tree.metas)
    return Entries(*columns), SPLITS[int(splits.max(initial=0))], numbers, fields


def _parts(split: Split, keys: Values, rows: NDArray[np.int64]) -> list[Parts]:
    return [split(key) or Parts(key, b"", b"") for key in keys.read(rows)]


class GroupsShard(Database):
    def __init__(self, source: Source, options: Options) -> None:
        file, tree = open_tree(source, options)
        entries, split, numbers, self._fields = grouped(file, tree)
        self._bounds = np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers))
        super().__init__(source, len(self._bounds) - 1, file, tree, entries)
        firsts, keys = self._bounds[:-1], self._keys
        if split is by_number:
            self.keys = LazySequence(self.count, lambda rows: numbers[firsts[rows]].tolist())
        else:
            self.keys = LazySequence(
                self.count, lambda rows: [part.id for part in _parts(split, keys, firsts[rows])]
            )
        self._group_sizes = np.add.reduceat(entries.sizes, firsts)
        for row in np.flatnonzero(
            (np.diff(numbers) == 0) & (np.diff(self._fields) == 0) & (numbers[1:] >= 0)
        )[:1]:
            twins = self._keys.read(np.array([row, row + 1]))
            raise unsupported(
                self.path, f"{twins[0]!r} and {twins[1]!r} would be the same field of one group"
            )

        count = int(self._fields.max(initial=-1)) + 1
        if count > min(FIELDS.get(), 1024):
            raise unsupported(
                self.path, f"its keys have {count:,} prefixes, too many to be the fields of groups"
            )
        self._names, self._decoders = [], []
        for field in range(count):
            rows = np.flatnonzero(self._fields == field)
            self._names.append(_parts(split, keys, rows[:1])[0].field)
            self._decoders.append(self._decoder(rows, options))
        self._keep_strays()

    def _keep_strays(self) -> None:
        """A few entries of no group describe the database. Any that may be data raises."""
        rows = np.arange(min(self._bounds[0], _MOST_STRAYS + len(COUNT_KEYS) + 2))
        for row, key in zip(rows, self._keys.read(rows), strict=True):
            if key in (*COUNT_KEYS, KEYS_KEY):
                continue
            name = key.decode("utf-8", "surrogateescape")
            is_field = any(field in re.split("[-_./: ]", name) for field in self._names if field)
            if is_field or len(self.metadata) >= min(self.count, _MOST_STRAYS):
                raise unsupported(
                    self.path,
                    f"record='group' needs keys such as image-000000001, not {key[:80]!r};"
                    " record='row' reads a record from each entry",
                )
            (self.metadata[name],) = self._values.read(np.array([row]))

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        starts = self._bounds[numbers]
        sizes = self._bounds[numbers + 1] - starts
        positions = np.repeat(np.arange(len(numbers)), sizes)
        rows = starts[positions] + np.arange(len(positions)) - (np.cumsum(sizes) - sizes)[positions]
        records: list[dict[str, Any]] = [{} for _ in range(len(numbers))]
        for field, name in enumerate(self._names):
            if fields is None or name in fields or not set(self._names).issuperset(fields):
                chosen = self._fields[rows] == field
                stored = self._values.read(rows[chosen])
                decoded = decode_all(
                    self._decoders[field], stored, self.path, numbers[positions[chosen]]
                )
                for position, value in zip(positions[chosen].tolist(), decoded, strict=True):
                    records[position][name] = value
        return records

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64] | None:
        return None if self._has_users_codec else self._group_sizes[numbers]

    def field_names(self) -> list[Name]:
        return list(self._names)
