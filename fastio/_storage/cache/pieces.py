"""Pieces: blocks of records that are decoded once, and then read from files in the cache.

A piece holds arrays in Arrow's layout, and then int64s: the bounds of its strips, their nodes,
their number, and the CRC32C of all that. It is not synced to the disk, so each process checks it
before its first use.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastio._base import stopping
from fastio._base.blocks import Int64s
from fastio._base.failures import errors_in
from fastio._base.layouts import layout_of
from fastio._base.limits import MEMORY_BYTES
from fastio._core import File, Nesting, Pieces, Request, Strips, Table, bind_rows, catalog_of
from fastio._storage.cache import room
from fastio._storage.cache.drafts import BusyError, drafting, in_memory, when_free
from fastio._storage.cache.entries import NotStoredError, digest, entry_of
from fastio._storage.cache.indexes import checksum_of
from fastio.errors import CorruptDataError, FastioError

_MOST_KEPT = 6144  # of the 8,192 files that the core maps
_MOST_IN_MEMORY_NBYTES = min(MEMORY_BYTES // 8, 2**31)
_MOST_BOUND_NBYTES = 2**30  # of new pieces, that one request keeps from being evicted
_REPORT_SECONDS = 0.5


class Strip(NamedTuple):
    """Decoded records. Each of `nodes` is a `fio_node`: a length, and two places in `buffers`,
    which are taken end to end.
    """

    count: int  # type: ignore[assignment]
    buffers: list[Any]
    nodes: Int64s


@dataclass(eq=False)
class _Kept:
    owner: weakref.ref[Decoded]
    groups: range
    path: str | None  # None in memory
    nbytes: int
    used: float


class Decoded(Pieces):
    """Row group k has the records from `starts[k]` on, and block b the row groups from `firsts[b]`
    on. Both end with their count. `version` is the file's `stamp_of`, and all else that the pieces
    depend on.

    `decode(groups)` gives those row groups' records, or raises a FastioError. `places(groups)`
    gives the starts and stops of the bytes that it would read from a store. Neither may refer to
    the shard, or closing that would wait for the garbage collector.

    `passed(group)` gives the groups that decoding this one has to go through, which are kept too.
    """

    def __init__(
        self,
        file: File,
        nesting: Nesting,
        starts: Int64s,
        firsts: Int64s,
        version: Any,
        decode: Callable[[range], Iterable[Strip]],
        places: Callable[[range], list[tuple[int, int]]] | None = None,
        passed: Callable[[int], range] | None = None,
    ) -> None:
        super().__init__(file, nesting, starts)
        self._nesting, self._starts, self._firsts = nesting, starts, firsts
        self._version, self._decode = digest(version), decode
        self._places, self._passed = places, passed
        self._unmapped: dict[int, Strips] = {}  # by group; their files may vanish at any read
        self._checked = bytearray(len(self.held))
        self._damaged: set[int] = set()  # blocks, which are then decoded group by group

    def is_decoded(self) -> bool:
        """Whether reading it needs no decoding, as things stand."""
        return all(self.held[group] is not None for group in self._firsts[:-1].tolist())

    def report_use(self, now: float) -> None:
        """A read calls this once `due` has passed, so that the cache evicts other pieces first."""
        self.due = now + _REPORT_SECONDS
        if now >= _keeper.due:
            _keeper.look()

    @staticmethod
    def supply(request: Request, missing: dict[tuple[Decoded, int], tuple[int, list[int]]]) -> None:
        room_nbytes = _MOST_BOUND_NBYTES
        with contextlib.suppress(OSError):
            room_nbytes = room.bound_up_to(4 * room_nbytes) // 4
        _fetch_for(missing)
        # What another thread or process is decoding is left for last.
        for wait in (False, True):
            for (pieces, group), (number, rows) in list(missing.items()):
                stopping.check()
                bind = functools.partial(pieces._bind, request, group, rows, room_nbytes)
                with errors_in(pieces.file.name, number), contextlib.suppress(BusyError):
                    room_nbytes -= when_free(bind) if wait else bind()
                    del missing[pieces, group]

    def _bind(self, request: Request, group: int, rows: list[int], most: int) -> int:
        piece = self.held[group] or self._unmapped.get(group) or self._load(group)
        is_copied = not piece.file.mapped or piece.file.size > most
        try:
            bind_rows(request, rows, piece, is_copied)
        except (OSError, CorruptDataError):
            if piece.file.mapped:
                raise
            groups = range(group, group + 1)  # Its file has been evicted.
            self._unmapped.pop(group, None)
            bind_rows(request, rows, self._in_memory(groups, self._contents(groups)), True)
        return 0 if is_copied else piece.file.size

    def _block_of(self, group: int) -> tuple[int, range]:
        firsts = self._firsts.data
        block = bisect.bisect(firsts, group) - 1
        return block, range(firsts[block], firsts[block + 1])

    def _name_of(self, groups: range) -> str:
        return _name_of(self._version, groups)

    def _load(self, group: int) -> Strips:
        block, groups = self._block_of(group)
        if self._passed is not None and (passed := self._passed(group)):
            if found := self._find(groups, self._name_of(groups)):
                return found
            for earlier in passed:
                stopping.check()
                if self.held[earlier] is None:
                    self._load_groups(range(earlier, earlier + 1))
        if len(groups) > 1 and block not in self._damaged:
            try:
                return self._load_groups(groups)
            except FastioError:
                self._damaged.add(block)
        return self._load_groups(range(group, group + 1))

    def _load_groups(self, groups: range) -> Strips:
        name, contents = self._name_of(groups), None
        if found := self._find(groups, name):
            return found
        with contextlib.suppress(NotStoredError), drafting(self.file, name) as draft:
            if found := self.held[groups.start] or self._find(groups, name):
                return found
            draft.fill(contents := self._contents(groups))
            with contextlib.suppress(OSError, CorruptDataError):
                file = draft.publish(name, lambda path: File(path, copy_of=self.file.name))
                return self._keep(groups, file, draft.path)
        return self._in_memory(groups, contents or self._contents(groups))

    def _contents(self, groups: range) -> list[Any]:
        records = range(self._starts.item(groups.start), self._starts.item(groups.stop))
        contents = _contents_of(records, self._decode(groups))
        self._checked[groups.start] = True
        return contents

    def _find(self, groups: range, name: str) -> Strips | None:
        try:
            path = f"{entry_of(self.file)}/{name}"
            if not os.access(path, os.F_OK):  # much quicker than the error of opening it
                return None
            file = File(path, copy_of=self.file.name)
            if not self._checked[groups.start]:
                _check(file)
            piece = self._keep(groups, file, path)
        except (OSError, CorruptDataError):
            return None
        self._checked[groups.start] = True
        room.mark_used(path)
        return piece

    def _in_memory(self, groups: range, contents: list[Any]) -> Strips:
        _memory_keeper.make_room(sum(memoryview(buffer).nbytes for buffer in contents))
        return self._keep(groups, in_memory(self.file, contents), None)

    def _keep(self, groups: range, file: File, path: str | None) -> Strips:
        count = int.from_bytes(file.read(file.size - 16, 8), "little")
        nbytes = 8 * (count + 1 + count * self._nesting.n_nodes * 3)
        numbers = np.frombuffer(file.read(file.size - 16 - nbytes, nbytes), np.int64)
        starts, nodes = numbers[: count + 1], numbers[count + 1 :]
        if (starts[0], starts[-1]) != (self._starts[groups.start], self._starts[groups.stop]):
            raise CorruptDataError("a piece is of other records")
        piece = Strips(file, self._nesting, starts, nodes.reshape(count, self._nesting.n_nodes, 3))
        if file.mapped:
            self.held[groups.start : groups.stop] = [piece] * len(groups)
        elif path is not None:
            self._unmapped.update(dict.fromkeys(groups, piece))
        keeper = _memory_keeper if path is None else _keeper
        keeper.add(_Kept(weakref.ref(self), groups, path, file.size, time.monotonic()))
        return piece

    def _drop(self, groups: range) -> None:
        self.held[groups.start : groups.stop] = [None] * len(groups)
        for group in groups if self._unmapped else ():
            self._unmapped.pop(group, None)


def store(file: File, version: Any, group: int, first: int, strip: Strip) -> None:
    """Keeps what a scan has decoded anyway, for a `Decoded` in which that group is a block.

    `first` is the number of its first record.
    """
    name = _name_of(digest(version), range(group, group + 1))
    with contextlib.suppress(NotStoredError, BusyError, OSError), drafting(file, name) as draft:
        draft.fill(_contents_of(range(first, first + strip.count), [strip]))
        draft.publish(name)


def _name_of(version: str, groups: range) -> str:
    return f"piece-{version}-{groups.start}-{groups.stop}"


def _contents_of(records: range, strips: Iterable[Strip]) -> list[Any]:
    contents: list[Any] = []
    starts, nodes, nbytes = [records.start], [], 0
    for count, buffers, own in strips:
        size = sum(memoryview(buffer).nbytes for buffer in buffers)
        contents += *buffers, bytes(-size % 64)
        starts.append(starts[-1] + count)
        nodes.append((own + (own >= 0) * [0, nbytes, nbytes] if nbytes else own).reshape(-1))
        nbytes += size + -size % 64
    if (rows := starts[-1] - starts[0]) != len(records):
        raise CorruptDataError(f"its block decodes to {rows:,} rows instead of {len(records):,}")
    contents.append(np.concatenate([starts, *nodes, [len(nodes)]], dtype=np.int64))
    return [*contents, checksum_of(contents)[1:]]


def _fetch_for(missing: Iterable[tuple[Decoded, int]]) -> None:
    """Fetches at once what decoding these row groups would wait for in turn."""
    wants: dict[File, list[tuple[int, int]]] = {}
    blocks = {(one, one._block_of(group)[1]) for one, group in missing if one.file.is_fetched}
    for pieces, groups in blocks:
        path = os.path.join(pieces.file.origin.entry, pieces._name_of(groups))
        if pieces._places is not None and not os.path.exists(path):
            with contextlib.suppress(FastioError):  # Decoding says so, with the record.
                wants.setdefault(pieces.file, []).extend(pieces._places(groups))
    if wants:
        next(iter(wants)).origin.prepare(wants)


def _check(file: File) -> None:
    checksum = np.frombuffer(file.read(file.size - 8, 8), np.uint32)
    if checksum[1]:
        raise CorruptDataError("a piece is damaged")
    layout = layout_of("single", [(0, "bytes", None, 1)])
    checked = Table(file, [layout], [0], [file.size - 8], checksums=checksum[:1])
    request = Request(1)
    request.add(catalog_of(checked), np.zeros(1, np.int64))
    request.check()


class _Keeper:
    """Up to `most` pieces that this process holds. A mapping keeps an evicted file's disk.

    It takes no lock: each step is one that may be done twice.
    """

    def __init__(self, most: int) -> None:
        self.due = self._looked = 0.0
        self._most = most
        self._kept: dict[_Kept, None] = {}

    def add(self, kept: _Kept) -> None:
        self._kept[kept] = None
        if len(self._kept) > self._most:
            for oldest in self._newest_first()[-(self._most // 8) :]:
                self._drop(oldest)

    def make_room(self, nbytes: int) -> None:
        """For a piece in memory."""
        for kept in self._newest_first():
            nbytes += kept.nbytes
            if nbytes > _MOST_IN_MEMORY_NBYTES:
                self._drop(kept)

    def look(self) -> None:
        """Tells the cache which files are in use, and lets go of those that it has evicted."""
        began = time.monotonic()
        self.due = began + 1  # so that other threads leave it to this one
        for kept in self._newest_first()[::-1]:
            assert kept.path is not None
            is_used = kept.used > self._looked
            if not (room.mark_used(kept.path) if is_used else os.path.exists(kept.path)):
                self._drop(kept)
        self._looked = now = time.monotonic()
        self.due = now + max(1, 100 * (now - began))

    def _newest_first(self) -> list[_Kept]:
        """By their last use, which it first takes from the flags that requests have set."""
        now = time.monotonic()
        for kept in self._kept.copy():
            owner, groups = kept.owner(), kept.groups
            if owner is None:
                self._kept.pop(kept, None)
            elif owner.used.find(1, groups.start, groups.stop) >= 0:
                owner.used[groups.start : groups.stop] = bytes(len(groups))
                kept.used = now
        return sorted(self._kept.copy(), key=lambda kept: kept.used)[::-1]

    def _drop(self, kept: _Kept) -> None:
        self._kept.pop(kept, None)
        if (owner := kept.owner()) is not None:
            owner._drop(kept.groups)


_keeper, _memory_keeper = _Keeper(_MOST_KEPT), _Keeper(_MOST_KEPT // 6)
room.watchers.append(_keeper.look)
