"""The shards of one `fastio.open`: a description of each, and those that are open."""

from __future__ import annotations

import contextlib
import functools
import pickle
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import numpy as np

from fastio import _formats
from fastio._base.blocks import Blocks, Int64s, even_blocks, joined
from fastio._base.failures import replaced
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Name, Selection
from fastio._base.limits import MEMORY_BYTES
from fastio._base.locks import ProcessLock
from fastio._base.shards import Shards
from fastio._core import Pieces, SelectedSegment, ShardHandle, decode_object, next_use
from fastio._formats.base import Options, Shard
from fastio._storage import bulk, cache
from fastio._storage.cache import arrays, room
from fastio._storage.cache.entries import digest
from fastio._views.descriptions import Descriptions
from fastio.errors import CorruptDataError

T = TypeVar("T")

CLOSED = "the dataset is closed"

MOST_HELD_NBYTES = MEMORY_BYTES // 8  # of memory, by the open shards of one set
_VISITED_AT_ONCE = 128


class Handles(list[ShardHandle]):
    """One for each shard, under one selection of fields. A plain list has no weak references."""


class Index(Protocol):
    """What an index has of each shard beyond its description. `index_file.py` reads one."""

    path: str
    shapes: dict[Name, list[list[int]]]
    summaries: dict[Name, Int64s]  # as `Lengths` has them, of the fields whose lengths it has

    def starts(self, name: Name, stretch: int, count: int) -> Int64s: ...

    def blocks(self, numbers: Sequence[int]) -> list[Blocks]: ...

    def opening(self, files: ShardSet, k: int) -> AbstractContextManager[None]: ...

    def changed(self, path: str) -> CorruptDataError: ...


def opened(open_shard: Callable[..., Shard], *arguments: Any) -> Shard:
    """Has it note the copies that it pins."""
    with cache.noting_copies() as sizes:
        shard = open_shard(*arguments)
    shard.copies_nbytes = sum(sizes)
    return shard


class ShardSet:
    """A shard opens at its first use. Past a bound, those used longest ago are let go again.

    Whoever reads a shard holds a reference to it, so its file goes only with its last reader. So
    hold few at a time: one may pin a large copy in the cache. Pickled, the set is its descriptions.
    """

    def __init__(
        self,
        format: str,
        options: Options,
        descriptions: Descriptions,
        index: Index | None = None,
        kept_as: str | None = None,
    ) -> None:
        self.format, self.options, self.descriptions = format, options, descriptions
        self.index, self._kept_as = index, kept_as  # the key of its descriptions in the cache
        self.paths = descriptions.paths
        self.counts: list[int] = descriptions.counts.tolist()
        self.starts = np.add.accumulate(descriptions.counts) - descriptions.counts
        self.has_segments = all(one.has_segment for one in descriptions.traits)
        self.native = all(one.is_native for one in descriptions.traits)
        self.has_copies = any(descriptions.held.tolist())
        self.is_remote = options.session is not None
        self.passed_over: Sequence[str] = ()  # the files that `fastio.open` found and left out
        self._is_closed = False
        self._open: dict[int, Shard] = {}
        self._used: dict[int, int] = {}  # when, by other ways than through a handle
        self._held_nbytes = 0
        self._locks: dict[int, ProcessLock] = {}
        self._handles: weakref.WeakValueDictionary[Selection, Handles]
        self._handles = weakref.WeakValueDictionary()
        self._metadata: bytes | None = None
        self._blocks: Blocks | None = None
        cache.holders.add(self)

    @classmethod
    def of(cls, format: str, options: Options, shards: Sequence[Shard]) -> ShardSet:
        files = cls(format, options, Descriptions.of([shard.describe() for shard in shards]))
        files.adopt(dict(enumerate(shards)))
        return files

    def adopt(self, shards: Mapping[int, Shard]) -> None:
        """Takes over those that are open already."""
        for k, shard in shards.items():
            self._keep(k, shard)

    def __reduce__(self) -> tuple[Any, ...]:
        self.require_open()
        return ShardSet, (self.format, self.options, self.descriptions, self.index, self._kept_as)

    @property
    def is_described(self) -> bool:
        """Whether an index or the cache spares opening its shards."""
        return self.index is not None or self._kept_as is not None

    def key(self) -> str | None:
        """For the cache: the same only while it gives the same records. None if none can be."""
        described, options = self.descriptions, self.options.key()
        if options is None or not described.stamps.all():
            return None
        numbers = described.stamps.tobytes() + described.counts.tobytes()
        return digest(self.format, options, self.paths, described.versions, numbers)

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
        if shard.copies_nbytes:
            cache.make_way()
        return shard

    def prepare(self, numbers: Sequence[int]) -> None:
        """Opens those in a store all at once, unless their copies would push each other out."""
        if not self.is_remote or len(numbers) < 2 or self._open.keys() >= set(numbers):
            return
        if not self.has_copies or self.descriptions.held[numbers].sum() <= room.bound() // 2:
            closed = [k for k in numbers if k not in self._open]
            is_light = _formats.load(self.format).opens_by_headers or self.index is not None
            bulk.for_each(
                lambda at: self.shard(closed[at]).count,
                [self.options.source_of(self.paths[k]) for k in closed],
                is_light and not self.has_copies,
            )

    def visit(self, function: Callable[[int, Shard], T], in_threads: bool = False) -> Iterator[T]:
        """What it gives for every shard and its number. Only a few at a time need to be open."""
        for start in range(0, len(self.paths), _VISITED_AT_ONCE):
            numbers = range(len(self.paths))[start : start + _VISITED_AT_ONCE]
            self.prepare(numbers)
            if in_threads and self.is_remote:
                each = functools.partial(self._visit, function)
                yield from bulk.in_threads(each, numbers, self.format == "fio")
            else:
                yield from (self._visit(function, k) for k in numbers)

    def _visit(self, function: Callable[[int, Shard], T], k: int) -> T:
        return function(k, self.shard(k))

    def __iter__(self) -> Iterator[Shard]:
        return self.visit(lambda k, shard: shard)

    def _reopen(self, k: int) -> Shard:
        path, count, described = self.paths[k], self.counts[k], self.descriptions
        with self.index.opening(self, k) if self.index else contextlib.nullcontext():
            source = self.options.source_of(path)
            shard = opened(_formats.open_shard, self.format, source, self.options)
        has_grown = shard.count > count and self.format == "fio"
        is_same = shard.version == described.versions[k] and (shard.count == count or has_grown)
        if is_same and (shard.segment is not None or not self.has_segments):
            return shard
        if self._kept_as is not None:  # A change may have left the file's times as they were.
            arrays.forget("descriptions", self._kept_as)
        raise self.index.changed(path) if self.index else replaced(path)

    def held_copies(self) -> list[tuple[int, Callable[[], None]]]:
        """For the cache, which has shards closed when it needs their room."""
        pinning = [k for k, shard in self._open.copy().items() if shard.copies_nbytes]
        return [(self.last_use(k), functools.partial(self.release, k)) for k in pinning]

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
        self.prepare(numbers)
        for k in numbers:
            shard = self.shard(k)
            segment, selected = shard.selected(selection)
            segments.append(SelectedSegment(segment, self.options.verify, selected))
            handles[k].segment = segments[-1]
            if self._open.get(k) is not shard:  # It has been let go already.
                handles[k].segment = None
        return segments

    def metadata(self) -> dict[str, Any]:
        """The caller's own copy. It is decoded at the first call."""
        self.require_open()
        if self.descriptions.metadata is not None:
            return dict(decode_object(self.descriptions.metadata))
        if self._metadata is None:
            examples = self.descriptions.examples or range(len(self.paths))
            self.prepare(examples)
            found = _formats.load(self.format).metadata(list(map(self.shard, examples)))
            self._metadata = pickle.dumps(found, 5)
        return pickle.loads(self._metadata)

    def blocks(self) -> Blocks:
        described = self.descriptions
        if self._blocks is not None:
            return self._blocks
        if not any(one.has_own_blocks for one in described.traits):
            self._blocks = even_blocks(described.counts, described.nbytes)
        elif self.index is not None:
            has_own = np.array([one.has_own_blocks for one in described.traits])[described.kinds]
            own = iter(self.index.blocks(np.flatnonzero(has_own).tolist()))
            each = enumerate(has_own.tolist())
            self._blocks = joined([next(own) if has else self.blocks_in(k) for k, has in each])
        else:
            self._blocks = joined(list(self.visit(self._blocks_of)))
        return self._blocks

    def _blocks_of(self, k: int, shard: Shard) -> Blocks:
        return shard.blocks().of_view(range(self.counts[k]))

    def blocks_in(self, k: int) -> Blocks:
        if not self.descriptions.traits_of(k).has_own_blocks:
            return even_blocks(self.counts[k], self.descriptions.nbytes[k])
        return self.index.blocks([k])[0] if self.index else self._blocks_of(k, self.shard(k))

    def as_shards(self) -> Shards:
        described = self.descriptions
        sizes = described.nbytes, described.nbytes, described.grains, described.held
        bounds = np.append(0, described.counts.cumsum())
        return Shards(bounds, *sizes, self.blocks_in, self.paths.__getitem__).filled()

    def is_decoding(self, selection: Selection) -> bool:
        """Whether making a request may take long, since it decodes what the cache lacks."""
        shards = list(self._open.copy().values())
        is_all = len(shards) == len(self.paths)
        if self.has_copies and not is_all:
            return True
        if not shards:
            return any(one.is_decoded for one in self.descriptions.traits)
        segments = [shard.selected(selection)[0] for shard in shards if shard.segment is not None]
        decoded: list[Any] = [segment for segment in segments if isinstance(segment, Pieces)]
        return bool(decoded) and not (is_all and all(segment.is_decoded() for segment in decoded))

    def cached_nbytes(self, selection: Selection) -> int:
        """About how much an epoch puts into the cache."""
        fields, described = selection[-1] if selection else None, self.descriptions
        total, held = int(described.nbytes.sum()), int(described.held.sum())
        shards = list(self._open.copy().values())
        if not shards and described.costs:
            (_, whole), costs = described.costs[0], dict(described.costs[1:])
            chosen = [costs.get(name, whole) for name in top_fields(fields or (), costs)]
            return max(int(min(sum(chosen or [whole]), whole) * total), held)
        shards = shards or [self.shard(int(np.argmax(self.counts)))]
        nbytes = sum(shard.cached_nbytes(fields) for shard in shards)
        return max(nbytes * total // max(sum(shard.nbytes() for shard in shards), 1), held)

    def close(self) -> None:
        self._is_closed = True
        self._open.clear()
        for handles in self._all_handles():
            for handle in handles:
                handle.segment = None
