"""Which entries of a database are its records, and in what order."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt
from fastio._base.names import natural_key, template
from fastio._codecs import values
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.ranges import ByteRanges
from fastio._storage import cache

KEYS_KEY = b"__keys__"
_COUNT_KEYS = (b"length", b"__len__")


class Values:
    """Keys or values. It is never a native segment, since every read is followed by a check."""

    def __init__(
        self, file: File, tree: Tree, offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> None:
        self._tree = tree
        self._ranges = ByteRanges(file, offsets, sizes)
        self.catalog = self._ranges.catalog

    def read(self, numbers: NDArray[np.int64]) -> list[bytes]:
        stored = self._ranges.read(numbers)
        self._tree.check_unchanged()
        return stored

    def each(self, numbers: NDArray[np.int64]) -> Iterator[bytes]:
        for start in range(0, len(numbers), 4096):
            yield from self.read(numbers[start : start + 4096])


def cached_records(file: File, tree: Tree, options: Options) -> Entries:
    codec, is_numeric = options.extra.get("codec"), options.extra.get("order") == "numeric"

    def choose(entries: Entries, codec: Any) -> Entries:
        entries = _records(file, tree, entries, codec)
        if not options.as_released:
            entries = _without_count(keys_of(file, tree, entries), entries)
        if is_numeric:
            keys = keys_of(file, tree, entries).each(np.arange(len(entries.sizes)))
            ranked = [natural_key(key.decode("latin1")) for key in keys]
            entries = entries.take(sorted(range(len(ranked)), key=ranked.__getitem__))
        return entries

    # A writer that uses its mapping may leave the file's time alone, so the commit is the version.
    if callable(codec):  # which may decode `__keys__`, and can't be part of a key
        return choose(Entries(*cache.index(file, "lmdb entries", tree.entries, tree.metas)), codec)
    kind = f"lmdb records {is_numeric} {options.as_released}"
    return Entries(*cache.index(file, kind, lambda: choose(tree.entries(), None), tree.metas))


def keys_of(file: File, tree: Tree, entries: Entries) -> Values:
    return Values(file, tree, entries.key_offsets, entries.key_sizes)


def spread(count: int) -> NDArray[np.int64]:
    """A few numbers from all over range(count), the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, min(count, 64)).astype(np.int64))


def _without_count(keys: Values, entries: Entries) -> Entries:
    alike = np.flatnonzero(np.isin(entries.key_sizes, list(map(len, _COUNT_KEYS))))
    counts = [alike[k] for k, key in enumerate(keys.each(alike)) if key in _COUNT_KEYS]
    others = np.delete(np.arange(len(entries.sizes)), counts)
    sample = [key for key in keys.read(others[spread(len(others))]) if key != b"num-samples"]
    numbered = sum(re.search(rb"[0-9]", key) is not None for key in sample)
    return entries.take(others) if counts and 2 * numbered > len(sample) else entries


def misordered_keys(keys: Values, sizes: NDArray[np.int64]) -> tuple[bytes, bytes] | None:
    """Two keys whose numbers have no leading zeros, and so come in the wrong order."""
    if not len(sizes) or sizes.min() == sizes.max():
        return None
    rows = spread(len(sizes))
    for size in {*sizes[rows].tolist(), int(sizes.min())}:
        rows = np.union1d(rows, np.flatnonzero(sizes == size)[-1:])
    sample = keys.read(rows)
    if sample != sorted(sample):  # `__keys__` has given the order.
        return None
    for pair in itertools.pairwise(sample):
        first, second = (key.decode("latin1") for key in pair)
        if template(first) == template(second) and natural_key(first) > natural_key(second):
            is_hash = len(re.findall("[0-9]+", first)) > 3
            return None if is_hash else pair
    return None


def _records(file: File, tree: Tree, entries: Entries, codec: Any) -> Entries:
    """The entries that are records, in their order."""
    keys = keys_of(file, tree, entries)
    alike = np.flatnonzero(entries.key_sizes == len(KEYS_KEY))
    row = next((alike[k] for k, key in enumerate(keys.each(alike)) if key == KEYS_KEY), None)
    if row is None or entries.sizes[row] < 0:
        return entries
    stored = file.read(int(entries.offsets[row]), int(entries.sizes[row]))
    tree.check_unchanged()
    rows = np.delete(np.arange(len(entries.sizes)), row)
    listed = _listed_keys(stored, codec)
    if listed is not None:
        found = list(keys.each(rows))
        if listed == found[: len(listed)]:  # as the classic writers leave it
            rows = rows[: len(listed)]
        else:
            rows = _look_up(file.name, listed, dict(zip(found, rows.tolist(), strict=True)))
    return entries.take(rows)


def _listed_keys(stored: bytes, codec: Any) -> list[Any] | None:
    """The keys that the `__keys__` entry lists, or None if it can't be decoded."""
    for attempt in ("pickle", "msgpack", *([codec] if callable(codec) else [])):
        try:
            listed = values.decoder(attempt, allow_pickle=False)(stored)
        except ModuleNotFoundError:
            if values.guess([stored]) == attempt:
                raise
            continue
        except Exception:  # the user's function is written for records, and may raise anything
            continue
        if isinstance(listed, np.ndarray) and listed.ndim == 1 and listed.itemsize:
            listed = listed.tolist()
        if isinstance(listed, list | tuple) and set(map(type, listed)) <= {bytes, str}:
            return list(listed)
    return None


def _look_up(path: str, listed: list[Any], rows: dict[bytes, int]) -> NDArray[np.int64]:
    def row_of(key: Any) -> int:
        if type(key) is str:  # text, or Python 2's bytes, which were read as latin1
            text, key = key, key.encode("utf-8", "surrogatepass")
            if key not in rows and max(text, default="") <= "\xff":
                key = text.encode("latin1")
        if key not in rows:
            raise corrupt(path, f"__keys__ lists {key[:80]!r}, which is not in the database")
        return rows[key]

    return np.fromiter(map(row_of, listed), np.int64, len(listed))
