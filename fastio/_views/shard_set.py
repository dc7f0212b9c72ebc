"""The shards of one `fastio.open`: a description of each, and those that are open."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fastio import _formats
from fastio._base.blocks import Blocks, even_blocks, joined
from fastio._base.failures import replaced
from fastio._base.layouts import Selection
from fastio._base.limits import MEMORY_BYTES
from fastio._base.locks import ProcessLock
from fastio._base.shards import Shards
from fastio._core import SelectedSegment, ShardHandle, next_use
from fastio._formats.base import Options, Shard
from fastio._storage import bulk
from fastio._storage.cache.pieces import Decoded
from fastio._views.descriptions import Descriptions

T = TypeVar("T")

CLOSED = "the dataset is closed"

MOST_HELD_NBYTES = MEMORY_BYTES // 8  # of memory, by the open shards of one set
_VISITED_AT_ONCE = 128


class Handles(list[ShardHandle]):
    """One for each shard, under one selection of fields. A plain list has no weak references."""


class ShardSet:
    """A shard opens at its first use. Past a bound, those used longest ago are let go again.

    Whoever reads a shard holds a reference to it, so its file goes only with its last reader.
    Pickled, the set is its descriptions.
    """

    def __init__(
        self,
        format: str,
        options: Options,
        descriptions: Descriptions,
        opened: Sequence[Shard] = (),
    ) -> None:
        self.format, self.options, self.descriptions = format, options, descriptions
        self.paths = descriptions.paths
        self.counts: list[int] = descriptions.counts.tolist()
        self.starts = descriptions.counts.cumsum() - descriptions.counts
        self.has_segments = all(one.has_segment for one in descriptions.traits)
        self.native = all(one.is_native for one in descriptions.traits)
        self.is_remote = options.session is not None
        self.passed_over: Sequence[str] = ()  # the files that `fastio.open` found and left out
        self._is_closed = False
        self._open: dict[int, Shard] = {}
        self._used: dict[int, int] = {}  # when, by other ways than through a handle
        self._held_nbytes = 0
        self._locks: dict[int, ProcessLock] = {}
        self._handles = weakref.WeakValueDictionary[Selection, Handles]()
        self._metadata: bytes | None = None
        self._blocks: Blocks | None = None
        for k, shard in enumerate(opened):
            self._keep(k, shard)

    @classmethod
    def of(cls, format: str, options: Options, shards: Sequence[Shard]) -> ShardSet:
        return cls(format, options, Descriptions.of([s.describe() for s in shards]), shards)

    def __reduce__(self) -> tuple[Any, ...]:
        self.require_open()
        return ShardSet, (self.format, self.options, self.descriptions)

    def require_open(self) -> None:
        if self._is_closed:
            raise ValueError(CLOSED)

    def shard(self, k: int) -> Shard:
        shard = self._open.get(k)
        if shard is None:
            self.require_open()
            with self._locks.setdefault(k, ProcessLock()).get():
                shard = self._open.get(k) or self._keep(k, self._reopen(k))
        self._used[k] = next_use()
        return shard

    def shards(self, numbers: Sequence[int]) -> list[Shard]:
        """Those in a store are opened all at once."""
        if not self.is_remote or self._open.keys() >= set(numbers):
            return list(map(self.shard, numbers))
        by_headers = _formats.load(self.format).opens_by_headers
        sources = [self.options.source_of(self.paths[k]) for k in numbers]
        return bulk.for_each(lambda at: self.shard(numbers[at]), sources, by_headers)

    def visit(self, function: Callable[[Shard], T], in_threads: bool = False) -> Iterator[T]:
        """What it gives for every shard. Only a few at a time need to be open."""
        for start in range(0, len(self.paths), _VISITED_AT_ONCE):
            shards = self.shards(range(len(self.paths))[start : start + _VISITED_AT_ONCE])
            if in_threads and self.is_remote:
                yield from bulk.in_threads(function, shards, self.format == "fio")
            else:
                yield from map(function, shards)

    def __iter__(self) -> Iterator[Shard]:
        return self.visit(lambda shard: shard)

    def _reopen(self, k: int) -> Shard:
        path, count, version = self.paths[k], self.counts[k], self.descriptions.versions[k]
        shard = _formats.open_shard(self.format, self.options.source_of(path), self.options)
        if shard.version != version or shard.count < count:  # A .fio file may have grown.
            raise replaced(path)
        return shard

    def _keep(self, k: int, shard: Shard) -> Shard:
        self._open[k], self._used[k] = shard, next_use()
        self._held_nbytes += shard.held_nbytes()
        if self._is_closed:  # by another thread, meanwhile
            self.release(k)
        if self._held_nbytes > MOST_HELD_NBYTES:
            for oldest in sorted(self._open.copy(), key=self.last_use)[:-1]:
                if self._held_nbytes > MOST_HELD_NBYTES * 7 // 8:
                    self.release(oldest)
        return shard

    def last_use(self, k: int) -> int:
        return max([self._used.get(k, 0), *(handles[k].used for handles in self._all_handles())])

    def release(self, k: int) -> None:
        if (shard := self._open.pop(k, None)) is not None:
            self._held_nbytes -= shard.held_nbytes()
        for handles in self._all_handles():
            handles[k].segment = None

    def _all_handles(self) -> list[Handles]:
        return [found for ref in self._handles.valuerefs() if (found := ref()) is not None]

    def handles(self, selection: Selection) -> Handles:
        """For a catalog, which must keep the list too."""
        found = self._handles.get(selection)
        if found is None:
            found = self._handles.setdefault(selection, Handles(ShardHandle() for _ in self.paths))
        return found

    def segments(self, selection: Selection, numbers: Sequence[int]) -> list[SelectedSegment]:
        """Opens these shards for a catalog whose handles lack them."""
        handles, segments = self.handles(selection), []
        for k, shard in zip(numbers, self.shards(numbers), strict=True):
            segment, selected = shard.selected(selection)
            segments.append(SelectedSegment(segment, self.options.verify, selected))
            handles[k].segment = segments[-1]
            if self._open.get(k) is not shard:  # It has been let go already.
                handles[k].segment = None
        return segments

    def metadata(self) -> dict[str, Any]:
        """The caller's own copy. It is decoded at the first call."""
        self.require_open()
        if self._metadata is None:
            self._metadata = pickle.dumps(_formats.load(self.format).metadata(list(self)), 5)
        return pickle.loads(self._metadata)

    def blocks(self) -> Blocks:
        if self._blocks is None:
            if any(one.has_own_blocks for one in self.descriptions.traits):
                each = zip(self.visit(lambda shard: shard.blocks()), self.counts, strict=True)
                self._blocks = joined([blocks.of_view(range(count)) for blocks, count in each])
            else:
                self._blocks = even_blocks(self.counts, self.descriptions.nbytes)
        return self._blocks

    def blocks_in(self, k: int) -> Blocks:
        if self.descriptions.traits_of(k).has_own_blocks:
            return self.shard(k).blocks().of_view(range(self.counts[k]))
        return even_blocks(self.counts[k], self.descriptions.nbytes[k])

    def as_shards(self) -> Shards:
        described = self.descriptions
        sizes = described.nbytes, described.nbytes, described.grains, described.held
        bounds = np.append(0, described.counts.cumsum())
        return Shards(bounds, *sizes, self.blocks_in, self.paths.__getitem__).filled()

    def is_decoding(self, selection: Selection) -> bool:
        """Whether making a request may take long, since it decodes what the cache lacks."""
        shards = [shard for shard in self._some_shards() if shard.segment is not None]
        segments = [shard.selected(selection)[0] for shard in shards]
        decoded = [segment for segment in segments if isinstance(segment, Decoded)]
        is_all = len(self._open) == len(self.paths)
        return bool(decoded) and not (is_all and all(segment.is_decoded() for segment in decoded))

    def cached_nbytes(self, selection: Selection) -> int:
        """About how much an epoch puts into the cache, going by the shards that are open."""
        fields, shards = selection[-1] if selection else None, self._some_shards()
        nbytes = sum(shard.cached_nbytes(fields) for shard in shards)
        total = int(self.descriptions.nbytes.sum())
        return nbytes and nbytes * total // max(sum(shard.nbytes() for shard in shards), 1)

    def _some_shards(self) -> list[Shard]:
        return list(self._open.copy().values()) or [self.shard(int(np.argmax(self.counts)))]

    def close(self) -> None:
        self._is_closed = True
        self._open.clear()
        for handles in self._all_handles():
            for handle in handles:
                handle.segment = None
