"""record="group": the entries image-000000001, label-000000001, ... of one number are a record."""

from __future__ import annotations

import bisect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import some_of, unsupported
from fastio._base.layouts import Name
from fastio._base.limits import FIELDS
from fastio._base.sequences import LazySequence
from fastio._codecs import decode_all
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.database import Database, open_tree
from fastio._formats.lmdb.order import keys_of, spread
from fastio._storage import cache
from fastio._storage.source import Source

_NUMBERED = re.compile(
    rb"([^0-9]*)([0-9]{1,18})([^0-9]*)|(.*[^0-9])([0-9]{1,18})()", re.DOTALL
).fullmatch
_COUNTS = (b"num-samples", b"length", b"__len__", b"__keys__")


def _split(key: bytes) -> tuple[bytes, ...] | None:
    """What comes before the key's number, the number, and what comes after."""
    match = _NUMBERED(key)
    return None if match is None else match.group(1, 2, 3) if match[2] else match.group(4, 5, 6)


def _field_of(key: bytes) -> str:
    before, _, after = _split(key) or (key, b"", b"")
    return (before + after).strip(b"-_./: ").decode("utf-8", "surrogateescape")


def paired_keys(keys: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """Two keys of one number, if a sample of the numbers each have keys of both their kinds."""
    sample = [split for row in spread(len(keys)).tolist() if (split := _split(keys[row]))]
    kinds = list(dict.fromkeys((before, after) for before, _, after in sample))[:2]
    if len(kinds) < 2:
        return None
    pairs = [[before + number + after for before, after in kinds] for _, number, _ in sample]
    if all(
        keys[bisect.bisect_left(keys, key) % len(keys)] == key for pair in pairs for key in pair
    ):
        return pairs[0][0], pairs[0][1]
    return None


def grouped(file: File, tree: Tree) -> tuple[Entries, NDArray[np.int64], NDArray[np.int64]]:
    """The entries by number, with each one's number and field. Those of no group have -1."""

    def scan() -> cache.Arrays:
        entries = tree.entries()
        numbers, fields = np.full((2, len(entries.sizes)), -1, np.int64)
        known: dict[str, int] = {}
        for row, key in enumerate(keys_of(file, tree, entries).each(np.arange(len(numbers)))):
            if (split := _split(key)) is not None:
                numbers[row], fields[row] = (
                    int(split[1]),
                    known.setdefault(_field_of(key), len(known)),
                )
        order = np.lexsort((fields, numbers))
        return [*entries.take(order), numbers[order], fields[order]]

    *columns, numbers, fields = cache.index(file, "lmdb groups", scan, tree.metas)
    return Entries(*columns), numbers, fields


class GroupsShard(Database):
    def __init__(self, source: Source, options: Options) -> None:
        file, tree = open_tree(source, options)
        entries, numbers, self._fields = grouped(file, tree)
        self._bounds = np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), len(numbers))
        super().__init__(source, len(self._bounds) - 1, file, tree, entries)
        self.keys = LazySequence(self.count, lambda rows: numbers[self._bounds[rows]].tolist())
        self._group_sizes = np.add.reduceat(entries.sizes, self._bounds[:-1])
        others = [
            key
            for key in self._keys.read(np.arange(min(self._bounds[0], 100)))
            if key not in _COUNTS
        ]
        if others and not self.count:
            raise unsupported(
                self.path,
                f"record='group' needs keys such as image-000000001, not {others[0][:80]!r}",
            )
        if others:
            self.doubts.append(
                f"{self.path}: {some_of(others)} has no number, and so is in no group"
            )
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
            self._names.append(_field_of(self._keys.read(rows[:1])[0]))
            self._decoders.append(self._decoder(rows, options))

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
