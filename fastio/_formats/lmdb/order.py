"""Which entries of a database are its records, and in what order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, unsupported
from fastio._base.names import natural_key
from fastio._base.sequences import LazySequence
from fastio._codecs import values
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.keys import misordered, pairing, spread
from fastio._formats.ranges import ByteRanges
from fastio._storage import cache

KEYS_KEY = b"__keys__"
COUNT_KEYS = (b"__len__", b"num-samples", b"num_samples", b"n_samples", b"nSamples")
# These describe the database where the other keys are numbered. Among words they are words.
_NOTE_KEYS = (b"length", b"len", b"count", b"size", b"total", b"keys", b"meta", b"metadata")
_KEYS_AT_ONCE = 4096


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

    def some(self, numbers: NDArray[np.int64]) -> LazySequence[bytes]:
        return LazySequence(len(numbers), lambda places: self.read(numbers[places]))

    def each(self, numbers: NDArray[np.int64]) -> Iterator[bytes]:
        for start in range(0, len(numbers), _KEYS_AT_ONCE):
            yield from self.read(numbers[start : start + _KEYS_AT_ONCE])


def cached_records(file: File, tree: Tree, options: Options) -> Entries:
    codec, order, record = map(options.extra.get, ("codec", "order", "record"))

    def choose(entries: Entries, codec: Any) -> Entries:
        keys = keys_of(file, tree, entries)
        special = _special_rows(keys, entries.key_sizes)
        rows = _listed_rows(file, tree, entries, special.pop(KEYS_KEY, None), codec)
        rows = _without_notes(keys, rows, special)
        if record is None:
            _require_no_pairs(file.name, keys.some(np.sort(rows)))
        if order is None and (np.diff(rows) > 0).all():  # Otherwise `__keys__` gives the order.
            _require_order(file.name, keys.some(rows), entries.key_sizes[rows])
        if order == "numeric":
            ranked = [natural_key(key.decode("latin1")) for key in keys.each(rows)]
            rows = rows[sorted(range(len(ranked)), key=ranked.__getitem__)]
        return entries.take(rows)

    # A writer that uses its mapping may leave the file's time alone, so the commit is the version.
    if callable(codec):  # which may decode `__keys__`, and can't be part of a key
        return choose(Entries(*cache.index(file, "lmdb entries", tree.entries, tree.metas)), codec)
    kind = f"lmdb records {order} {record}"
    return Entries(*cache.index(file, kind, lambda: choose(tree.entries(), None), tree.metas))


def keys_of(file: File, tree: Tree, entries: Entries) -> Values:
    return Values(file, tree, entries.key_offsets, entries.key_sizes)


def _special_rows(keys: Values, sizes: NDArray[np.int64]) -> dict[bytes, int]:
    """Where the keys are that may be no records."""
    names = {KEYS_KEY, *COUNT_KEYS, *_NOTE_KEYS}
    found: dict[bytes, int] = {}
    alike = np.flatnonzero(np.isin(sizes, list(map(len, names))))
    for start in range(0, len(alike), _KEYS_AT_ONCE):
        stored = keys.read(alike[start : start + _KEYS_AT_ONCE])
        found |= {key: alike[start + stored.index(key)] for key in names.intersection(stored)}
    return found


def _without_notes(
    keys: Values, rows: NDArray[np.int64], notes: dict[bytes, int]
) -> NDArray[np.int64]:
    if not notes:
        return rows
    others = rows[~np.isin(rows, list(notes.values()))]
    sample = keys.read(others[spread(len(others))])
    if 2 * sum(re.search(rb"[0-9]", key) is not None for key in sample) > len(sample):
        return others
    return rows[~np.isin(rows, [row for key, row in notes.items() if key in COUNT_KEYS])]


def _require_no_pairs(path: str, keys: LazySequence[bytes]) -> None:
    if found := pairing(keys):
        raise unsupported(
            path,
            f"{found[1]!r} and {found[2]!r} look like fields of one record; record='group' reads"
            " them so, and record='row' reads a record from each entry",
        )


def _require_order(path: str, keys: LazySequence[bytes], sizes: NDArray[np.int64]) -> None:
    if pair := misordered(keys, sizes):
        raise unsupported(
            path,
            f"its keys are numbered, but are stored in the order of their bytes, with {pair[0]!r}"
            f" before {pair[1]!r}; order='numeric' sorts them by their numbers, and order='key'"
            " keeps them so",
        )


def _listed_rows(
    file: File, tree: Tree, entries: Entries, row: int | None, codec: Any
) -> NDArray[np.int64]:
    """The entries that `__keys__`, at `row`, lists, in its order, or else all the others."""
    keys = keys_of(file, tree, entries)
    if row is None or entries.sizes[row] < 0:
        return np.arange(len(entries.sizes))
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
    return rows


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
