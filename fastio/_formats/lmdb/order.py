"""Which entries of a database are its records, and in what order."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fastio._base.names import natural_key
from fastio._codecs import values
from fastio._formats.base import Numbers
from fastio._formats.lmdb.btree import Entries, Tree
from fastio._formats.lmdb.keys import misordered, pairing, spread
from fastio._storage import cache
from fastio.errors import CorruptDataError, FormatError

KEYS_KEY = b"__keys__"
COUNT_KEYS = (b"__len__", b"num-samples", b"num_samples", b"n_samples", b"nSamples")
# Beside numbered keys these describe the database. Beside other words they are records.
_NOTE_KEYS = (b"length", b"len", b"count", b"size", b"total", b"keys", b"meta", b"metadata")
_SPECIAL_KEYS = {KEYS_KEY, *COUNT_KEYS, *_NOTE_KEYS}


def records_of(tree: Tree, codec: Any, order: str | None, record: str | None) -> Entries:
    def choose(entries: Entries) -> Entries:
        rows = _record_rows(tree, entries, codec)
        if record is None and (found := pairing(tree.keys(entries, np.sort(rows)))):
            raise FormatError(
                f"{found[1]!r} and {found[2]!r} look like fields of one record; record='group'"
                " reads them so, and record='row' reads a record from each entry"
            )
        keys = tree.keys(entries, rows)
        is_in_key_order = order is None and (np.diff(rows) > 0).all()  # not in that of __keys__
        if is_in_key_order and (pair := misordered(keys, entries.key_sizes[rows])):
            raise FormatError(
                "its keys are numbered, but are stored in the order of their bytes, with"
                f" {pair[0]!r} before {pair[1]!r}; order='numeric' sorts them by their numbers,"
                " and order='key' keeps them so"
            )
        if order == "numeric":
            ranked = [natural_key(key.decode("latin1")) for key in keys]
            rows = rows[sorted(range(len(ranked)), key=ranked.__getitem__)]
        return entries.take(rows)

    # A writer that uses its mapping may leave the file's time alone, so the commit is the version.
    if callable(codec):  # It may decode `__keys__`, and an index can't be named for it.
        return choose(Entries(*cache.index(tree.file, "lmdb entries", tree.entries, tree.metas)))
    kind = f"lmdb records {order} {record}"
    return Entries(*cache.index(tree.file, kind, lambda: choose(tree.entries()), tree.metas))


def _record_rows(tree: Tree, entries: Entries, codec: Any) -> Numbers:
    """The entries that `__keys__` lists, or else all, less those that describe the database."""
    alike = np.flatnonzero(np.isin(entries.key_sizes, list(map(len, _SPECIAL_KEYS))))
    found = alike[np.fromiter(map(_SPECIAL_KEYS.__contains__, tree.keys(entries, alike)), bool)]
    special = dict(zip(tree.keys(entries, found), found.tolist(), strict=True))
    rows = np.arange(len(entries.sizes))
    if (row := special.pop(KEYS_KEY, None)) is not None:
        rows = np.delete(rows, row)
        listed = _listed_keys(tree.values(entries).read(np.array([row]))[0], codec)
        if listed is not None:
            rows = rows[_places_of(listed, list(tree.keys(entries, rows)))]
    if not special:
        return rows
    others = rows[~np.isin(rows, list(special.values()))]
    sample = tree.keys(entries, others[spread(len(others))])
    if 2 * sum(re.search(rb"[0-9]", key) is not None for key in sample) > len(sample):
        return others
    return rows[~np.isin(rows, [row for key, row in special.items() if key in COUNT_KEYS])]


def _listed_keys(stored: bytes, codec: Any) -> list[Any] | None:
    """The keys that the `__keys__` entry lists, or None if it can't be decoded."""
    for attempt in ("pickle", "msgpack", *([codec] if callable(codec) else [])):
        try:
            listed = values.decoder(attempt, allow_pickle=False)(stored)
        except ModuleNotFoundError:
            if values.guess([stored]) == attempt:
                raise
            continue
        except Exception:  # The user's function is written for records, and may raise anything.
            continue
        if isinstance(listed, np.ndarray) and listed.ndim == 1 and listed.itemsize:
            listed = listed.tolist()
        if isinstance(listed, list | tuple) and set(map(type, listed)) <= {bytes, str}:
            return list(listed)
    return None


def _places_of(listed: list[Any], keys: list[bytes]) -> Numbers:
    if listed == keys[: len(listed)]:  # as the classic writers leave it
        return np.arange(len(listed))
    places = {key: place for place, key in enumerate(keys)}

    def place_of(key: Any) -> int:
        if type(key) is str:  # text, or Python 2's bytes, which were read as latin1
            text, key = key, key.encode("utf-8", "surrogatepass")
            if key not in places and max(text, default="") <= "\xff":
                key = text.encode("latin1")
        if key not in places:
            raise CorruptDataError(f"__keys__ lists {key[:80]!r}, which is not in the database")
        return places[key]

    return np.fromiter(map(place_of, listed), np.int64, len(listed))
