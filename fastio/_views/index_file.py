"""Reading an index. docs/indexes.md specifies the file, and `_opening/indexing.py` writes it.

It may be a stranger's, so nothing in it is taken on trust that could do more than raise.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, Int64s, blocks_of
from fastio._base.failures import corrupt, replaced, unsupported
from fastio._base.layouts import Name
from fastio._core import Catalog, catalog_of, crc32c
from fastio._formats.base import Options, size_and_stamp
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.structs import CLOSED
from fastio._formats.index_mark import MARK
from fastio._storage import scans
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio._storage.source import Source
from fastio._storage.streams import buffers_of
from fastio._views.descriptions import VERSION, Descriptions
from fastio._views.lengths import LONGEST, TOTAL, starts_from, summary_of
from fastio._views.shard_set import ShardSet
from fastio._views.stored_lengths import stretch_counts
from fastio.errors import CorruptDataError, FastioError, FormatError

REMAKE = "fastio.index makes it again"
SCANS, BLOCKS, CHECKSUM = 0, 1, 2  # the columns of `entries`

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
_BLOCKS_AT_ONCE = 1024


class IndexFile:
    """Pickled, it opens the file again at its first use."""

    def __init__(self, source: Source, session: Session) -> None:
        self.path, self._session = source.path, session if source.is_remote else None
        self._catalog: Catalog | None = None
        self._file_id, self._count = b"", 0
        self.is_in_place = False  # whether the shards are where it found them
        self.summaries: dict[Name, Int64s] = {}
        self.shapes: dict[Name, list[list[int]]] = {}  # the least and greatest that it saw
        self._lengths: dict[Name, Int64s] = {}  # each stretch's record
        self._entries = self._counts = np.zeros(0, np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_catalog": None}

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Any error of the block is put down to the index."""
        try:
            yield
        except CorruptDataError as error:
            cause = error.cause.partition("; fastio repair")[0]
            raise corrupt(self.path, f"{cause}; {REMAKE}") from None
        except FastioError:
            raise
        except _MALFORMED as error:
            raise corrupt(self.path, f"it is no sound index ({error!s:.200}); {REMAKE}") from None

    def _open(self) -> Catalog:
        if self._catalog is None:
            contents = Contents(source_of(self.path, self._session), "auto")
            if not contents.slot.flags & CLOSED:
                raise CorruptDataError("it was not finished")
            if self._file_id not in (b"", contents.preamble.file_id):
                raise replaced(self.path)
            self._file_id, self._count = contents.preamble.file_id, contents.count
            self._catalog = catalog_of(contents.frames)
        return self._catalog

    def _read(self, numbers: Any, field: str) -> list[Any]:
        return [record[field] for record in self._open().read(np.array(numbers, np.int64))]

    def header(self) -> dict[str, Any]:
        with self.reading():
            catalog = self._open()
            first, last = catalog.read(np.array([0, self._count - 1]))
            if first[MARK] != VERSION:
                raise unsupported(
                    self.path,
                    f"it is an index of version {first[MARK]!r:.20}, and this release reads version"
                    f" {VERSION}; upgrade fastio",
                )
            return dict(last)

    def take(self, header: Mapping[str, Any], described: Descriptions) -> None:
        """Keeps what says where each shard's records are in the index."""
        self._counts, n_stretches = described.counts, int(stretch_counts(described.counts).sum())
        self._entries = _table(header["entries"], len(described.paths), 3)
        for name, table, shapes in header["lengths"]:
            table = _table(table, n_stretches, 4)
            if table[:, TOTAL].sum(dtype=float) >= 2**62:
                raise ValueError("its lengths are impossibly large")
            self.summaries[name], self._lengths[name] = table[:, :3].copy(), table[:, 3].copy()
            self.shapes[name] = _table(shapes, 2, len(shapes[0])).tolist()

    def starts(self, name: Name, stretch: int, count: int) -> Int64s:
        summary, record = self.summaries[name][stretch].tolist(), self._lengths[name][stretch]
        with self.reading():
            if record:
                (lengths,) = self._read([record], "lengths")
                starts = starts_from(lengths.astype(np.int64, casting="safe"))
            else:
                starts = np.arange(count + 1) * summary[LONGEST]
            if starts.shape != (count + 1,) or list(summary_of(starts)) != summary:
                raise ValueError("some lengths do not fit their summary")
            if (starts[1:] < starts[:-1]).any():
                raise ValueError("a length is negative")
        return starts

    def blocks(self, numbers: Sequence[int]) -> list[Blocks]:
        """Of shards that have their own."""
        found = []
        with self.reading():
            for start in range(0, len(numbers), _BLOCKS_AT_ONCE):
                some = list(numbers[start : start + _BLOCKS_AT_ONCE])
                tables = self._read(self._entries[some, BLOCKS], "blocks")
                found += [blocks_of(*_table(table, len(table), 2).T) for table in tables]
            if [blocks.bounds[-1] for blocks in found] != self._counts[list(numbers)].tolist():
                raise ValueError("a shard's blocks do not hold its records")
        return found

    def changed(self, path: str) -> CorruptDataError:
        cause = f"it has changed since {self.path} was made, or that is the index of other data"
        return corrupt(path, f"{cause}; {REMAKE}")

    @contextlib.contextmanager
    def opening(self, files: ShardSet, k: int) -> Iterator[None]:
        """The block opens shard k. It is spared its scans if its stamp or its checksum vouches
        for it. Any other is scanned, and must give the same.
        """
        described, path = files.descriptions, files.paths[k]
        is_same = True
        if described.stamps[k]:
            sources = list(map(files.options.source_of, described.files_of(k)))
            for source in sources:
                source.size()  # It raises for one that has gone.
            size, stamp = size_and_stamp(sources)
            is_same = stamp == described.stamps[k]
            is_rewritten = self.is_in_place and not is_same and _has_etag(sources[0], files.options)
            # A .fio file may have been appended to, and its id vouches for it.
            if files.format != "fio" and (size != described.sizes[k] or is_rewritten):
                raise self.changed(path)
            if (
                not is_same
                and not sources[0].is_remote
                and (checksum := self._entries[k, CHECKSUM])
            ):
                if checksum_of(sources) != checksum:
                    raise self.changed(path)
                is_same = True
        kept: list[Mapping[str, scans.Arrays]] = []

        def keeper(kind: str, scan: Callable[[], scans.Arrays]) -> scans.Arrays:
            kept[:] = kept or [self._scans_of(k)]
            if kind not in kept[0]:
                return scan()
            if is_same:
                return kept[0][kind]
            found, stored = scan(), kept[0][kind]
            if len(found) != len(stored) or not all(map(np.array_equal, found, stored)):
                raise self.changed(path)
            return found

        try:
            with scans.kept_by(keeper):
                yield
        except (FormatError, CorruptDataError) as error:
            if is_same or error.path == self.path:
                raise
            raise self.changed(path) from error
        except _MALFORMED as error:
            # These options opened the shard when it was indexed, so they have been tampered with.
            if isinstance(error, TypeError | LookupError) or (is_same and kept and kept[0]):
                raise corrupt(self.path, f"its entry for {path} is unsound; {REMAKE}") from error
            raise

    def _scans_of(self, k: int) -> dict[str, scans.Arrays]:
        if not (record := self._entries[k, SCANS]):
            return {}
        with self.reading():
            (found,) = self._read([record], "scans")
            arrays = [array for some in found.values() for array in some]
            if any(array.ndim != 1 or array.dtype.kind not in "iu" for array in arrays):
                raise ValueError("a scan is no flat array of integers")
            return dict(found)


def _has_etag(source: Source, options: Options) -> bool:
    """A strong one, which changes only with a write. A time also changes with a touch or a copy."""
    if not source.is_remote or options.session is None:
        return False
    etag = options.session.version(source.path).etag
    return etag is not None and not etag.startswith("W/")


def checksum_of(sources: Sequence[Source]) -> int:
    """Of a shard's files, end to end. It is never 0."""
    buffers = (buffer for source in sources for buffer in buffers_of(source.open("pread")))
    return 1 + functools.reduce(lambda crc, buffer: crc32c(buffer, crc), buffers, 0)


def _table(value: Any, n_rows: int, n_columns: int) -> Int64s:
    """Its first rows, since the last shard may have been dropped."""
    table = np.asarray(value).astype(np.int64, casting="safe")[:n_rows]
    if table.shape != (n_rows, n_columns) or table.min(initial=0) < 0:
        raise ValueError("a table has the wrong shape, or a negative number")
    return table
