"""An LMDB database, as a folder or a single file. Each value is a record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, refused
from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._codecs import decode_all, values
from fastio._core import File
from fastio._formats.base import Format, Options, Probe, Shard
from fastio._formats.lmdb.btree import Entries, Tree, is_lmdb
from fastio._formats.opaque import CODEC, decoder_for
from fastio._formats.ranges import ByteRanges
from fastio._storage import cache
from fastio._storage.source import Source

DATA_NAME = "data.mdb"
KEYS_KEY = b"__keys__"


class _Stored:
    """Keys or values. It is never a native segment, since every read is followed by a check."""

    def __init__(
        self, file: File, tree: Tree, offsets: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> None:
        self._tree = tree
        self._ranges = ByteRanges(file, offsets, sizes)

    def read(self, numbers: NDArray[np.int64]) -> list[bytes]:
        stored = self._ranges.read(numbers)
        self._tree.check_unchanged()
        return stored

    def each(self, numbers: NDArray[np.int64]) -> Iterator[bytes]:
        for start in range(0, len(numbers), 4096):
            yield from self.read(numbers[start : start + 4096])


class LmdbShard(Shard):
    def __init__(self, source: Source, options: Options) -> None:
        codec = options.extra.get("codec")
        values.check(codec, values.GENERAL)
        file = source.open(options.io, growing=True)
        tree = Tree(file)
        entries = _cached_records(file, tree, codec)
        super().__init__(source, len(entries.sizes), (*file.identity, tree.metas))
        keys = _Stored(file, tree, entries.key_offsets, entries.key_sizes)
        self.keys = LazySequence(self.count, keys.read)
        if named := keys.read(np.flatnonzero(entries.sizes < 0)[:5]):
            names = ", ".join(repr(name.rstrip(b"\0").decode(errors="replace")) for name in named)
            raise refused(self.path, f"holds named databases ({names}), which are not supported")
        self._values = _Stored(file, tree, entries.offsets, entries.sizes)
        _, self._decode = decoder_for(self.path, options, values.GENERAL, self._first_values())

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        return decode_all(self._decode, self._values.read(numbers), self.path, numbers)

    def _first_values(self) -> Iterator[bytes]:
        for number in range(min(self.count, values.GUESS_RECORDS)):
            yield from self._values.read(np.array([number], np.int64))


def _cached_records(file: File, tree: Tree, codec: Any) -> Entries:
    # A writer that uses its mapping may leave the file's time alone, so the commit is in the key.
    if callable(codec):  # which may decode `__keys__`, and can't be part of a key
        entries = Entries(*cache.index(file, f"lmdb entries {tree.metas!r}", tree.entries))
        return _records(file, tree, entries, codec)
    kind = f"lmdb records {tree.metas!r}"
    return Entries(*cache.index(file, kind, lambda: _records(file, tree, tree.entries(), None)))


def _records(file: File, tree: Tree, entries: Entries, codec: Any) -> Entries:
    """The entries that are records, in their order."""
    keys = _Stored(file, tree, entries.key_offsets, entries.key_sizes)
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
    return Entries(*(column[rows] for column in entries))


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


class Lmdb(Format):
    options = (CODEC,)

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return probe.source.child(DATA_NAME).is_file()
        return is_lmdb(probe.head)

    def open(self, source: Source, options: Options) -> Shard:
        return LmdbShard(source.child(DATA_NAME) if source.is_folder() else source, options)


FORMAT = Lmdb()
