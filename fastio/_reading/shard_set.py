"""The open shards of one `fastio.open`."""

from __future__ import annotations

import contextlib
import pickle
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from fastio import _formats
from fastio._base.failures import replaced
from fastio._base.layouts import Selection
from fastio._base.locks import ProcessLock
from fastio._core import Catalog, Segment
from fastio._formats.base import Options, Shard
from fastio._reading.numbering import starts_of
from fastio._storage import bulk
from fastio._storage.cache.pieces import Decoded
from fastio._storage.local import source_of

CLOSED = "the dataset is closed"


_KEPT_CATALOGS = 16


class ShardSet:
    """Open shards. Pickled, it is their paths and identities, and opens them at its first use."""

    def __init__(
        self,
        format: str,
        options: Options,
        shards: Sequence[Shard],
        passed_over: Sequence[str] = (),
    ) -> None:
        self.format = format
        self.options = options
        self.paths = [shard.path for shard in shards]
        self.identities = [shard.identity for shard in shards]
        self.samples: list[str] | None = [shard.sample for shard in shards]
        self.counts = [shard.count for shard in shards]
        self.starts = starts_of(self.counts)
        self.located = all(shard.segment is not None for shard in shards)
        self.native = self.located and all(shard.gil_free for shard in shards)
        self.closed = False
        self._begin(shards)
        self._passed_over = list(passed_over)

    def _begin(self, shards: Sequence[Shard] | None) -> None:
        self._open: tuple[Sequence[Shard], dict[Selection, Catalog]] | None
        self._open = None if shards is None else (shards, {})
        self._opening = ProcessLock()
        self._metadata: bytes | None = None
        self._passed_over = []
        self._borrowers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        if self.closed:
            raise ValueError(CLOSED)
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "samples" not in state:  # from release 0.1
            self.samples = None
        self._begin(None)

    def _opened(self) -> tuple[Sequence[Shard], dict[Selection, Catalog]]:
        opened = self._open
        if opened is None and not self.closed:
            with self._opening.get():
                opened = self._open or (self._reopen_all(), {})
                self._open = opened
        if opened is None or self.closed:
            self._open = None
            raise ValueError(CLOSED)
        return opened

    @property
    def is_remote(self) -> bool:
        return self.options.session is not None

    def _reopen_all(self) -> list[Shard]:
        session = self.options.session
        with contextlib.nullcontext() if session is None else session.opening():
            by_headers = _formats.load(self.format).opens_by_headers
            return bulk.for_each(self._reopen, self.paths, by_headers)

    def _reopen(self, k: int) -> Shard:
        shard = _formats.open_shard(self.format, source_of(self.paths[k]), self.options)
        has_same_time = shard.identity == self.identities[k]
        is_same = has_same_time if self.samples is None else shard.sample == self.samples[k]
        if not is_same or shard.count < self.counts[k]:
            raise replaced(self.paths[k])
        return shard

    def passed_over(self) -> list[str]:
        """The files that `fastio.open` found and left out."""
        return self._passed_over

    def metadata(self) -> dict[str, Any]:
        """The caller's own copy. It is decoded at the first call."""
        shards = self.shards()
        if self._metadata is None:
            self._metadata = pickle.dumps(_formats.load(self.format).metadata(shards), 5)
        return pickle.loads(self._metadata)

    def shards(self) -> Sequence[Shard]:
        """The caller's references keep the files open, whatever another thread closes."""
        return self._opened()[0]

    def listed(self, selection: Selection) -> list[tuple[Segment | None, int, bool, Selection]]:
        """The shards, as a Catalog takes them."""
        listed = []
        for shard, count in zip(self.shards(), self.counts, strict=True):
            narrow = shard.segment_of(selection[-1]) if selection else None
            own = (shard.segment, selection) if narrow is None else (narrow, selection[-1:])
            listed.append((own[0], count, self.options.verify, own[1]))
        return listed

    def is_decoding(self, selection: Selection) -> bool:
        """Whether making a request may take long, since it decodes what the cache lacks."""
        segments = (segment for segment, *_ in self.listed(selection))
        return any(isinstance(segment, Decoded) and not segment.is_whole() for segment in segments)

    def catalog(self, selection: Selection) -> Catalog:
        catalogs = self._opened()[1]
        catalog = catalogs.get(selection)
        if catalog is None:
            if len(catalogs) >= _KEPT_CATALOGS:
                catalogs.clear()
            catalog = catalogs[selection] = Catalog(self.listed(selection))
        return catalog

    def cached_nbytes(self, selection: Selection) -> int:
        fields = selection[-1] if selection else None
        return sum(
            shard.cached_nbytes(fields)
            + (shard.fetched_nbytes(fields) if shard.source.is_remote else 0)
            for shard in self.shards()
        )

    def lend_to(self, borrower: Any) -> None:
        """Has `borrower.release()` called at `close`, since it keeps the shards' files open."""
        self._borrowers[id(borrower)] = borrower

    def close(self) -> None:
        self.closed = True
        self._open = None
        for reference in self._borrowers.valuerefs():
            if (borrower := reference()) is not None:
                borrower.release()


def equal_shards(paths: Sequence[str], counts: Sequence[int], stacklevel: int = 2) -> int:
    """How many shards to keep so that all are as long as the first: all, or all but the last."""
    for k, count in enumerate(counts):
        if count == counts[0]:
            continue
        if k < len(counts) - 1 or count > counts[0]:
            raise ValueError(
                f"{paths[k]} has {count:,} rows but {paths[0]} has {counts[0]:,};"
                " only the last shard may be shorter"
            )
        warnings.warn(
            f"dropping the last shard, {paths[k]}: it has {count} rows and the others {counts[0]}",
            stacklevel=stacklevel + 1,
        )
        return k
    return len(counts)
