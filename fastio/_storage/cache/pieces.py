"""Runs of records that are decoded once, kept as files in the cache, and gathered from there.

A piece holds arrays in Arrow's layout, and then int64s: the bounds of its strips, their nodes,
their number, and the CRC32C of all that. It is not synced to the disk, so each process checks it
before its first use.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base import stopping
from fastio._base.failures import errors_in
from fastio._base.layouts import layout_of
from fastio._base.limits import MEMORY_BYTES
from fastio._core import (
    File,
    Nesting,
    Pieces,
    Request,
    Strips,
    Table,
    bind_rows,
    catalog_of,
    crc32c,
)
from fastio._storage.cache import room
from fastio._storage.cache.drafts import BusyError, drafting, in_memory, when_free
from fastio._storage.cache.entries import digest, entry_of
from fastio.errors import CorruptDataError, FastioError

Int64s = NDArray[np.int64]

_MOST_KEPT = 6144  # of the 8,192 files that the core maps
_MOST_IN_MEMORY_NBYTES = min(MEMORY_BYTES // 8, 2**31)
_MOST_BOUND_NBYTES = 2**30  # of new pieces, that one request keeps from being evicted
_ATTEND_SECONDS = 0.5


class Strip(NamedTuple):
    """Decoded records. Each of `nodes` is a `fio_node`: a length, and two places in `data`."""

    count: int  # type: ignore[assignment]
    data: Any
    nodes: Int64s


@dataclass(eq=False)
class _Kept:
    owner: weakref.ref[Decoded]
    runs: range
    path: str | None  # None in memory
    nbytes: int
    used: float


class Decoded(Pieces):
    """Run k has the records from `starts[k]` on, and block b the runs from `firsts[b]` on. Both
    end with their count. `decode(runs)` gives the records of those runs, or raises a FastioError.

    `version` is the file's `stamp_of`, and all else that the result depends on. `decode` must not
    refer to the shard, or closing it would wait for the garbage collector. Nor must `ranges(runs)`,
    which gives the starts and stops of the bytes that `decode` would read from a store.
    """

    def __init__(
        self,
        file: File,
        nesting: Nesting,
        starts: Int64s,
        firsts: Int64s,
        version: Any,
        decode: Callable[[range], Iterable[Strip]],
        ranges: Callable[[range], list[tuple[int, int]]] | None = None,
    ) -> None:
        super().__init__(file, nesting, starts)
        self._nesting, self._starts, self._firsts = nesting, starts, firsts
        self._name, self._decode = f"piece-{digest(version)}", decode
        self._ranges = ranges if file.is_fetched else None
        self._unmapped: dict[int, Strips] = {}  # by run; their files may vanish at any read
        self._checked = bytearray(len(self.held))
        self._damaged: set[int] = set()  # blocks, which are then decoded run by run

    def is_whole(self) -> bool:
        """Whether reading it needs no decoding, as things stand."""
        return all(self.held[run] is not None for run in self._firsts[:-1].tolist())

    def attend(self, now: float) -> None:
        self.due = now + _ATTEND_SECONDS
        if now >= _keeper.due:
            _keeper.look()

    @staticmethod
    def supply(request: Request, missing: dict[tuple[Decoded, int], tuple[int, list[int]]]) -> None:
        room_nbytes = _MOST_BOUND_NBYTES
        with contextlib.suppress(OSError):
            room_nbytes = min(room.bound() // 4, room_nbytes)
        _fetch_for(missing)
        # What another thread or process is decoding is left for last.
        for wait in (False, True):
            for (pieces, run), (number, rows) in list(missing.items()):
                stopping.check()
                bind = functools.partial(pieces._bind, request, run, rows, room_nbytes)
                with errors_in(pieces.file.name, number), contextlib.suppress(BusyError):
                    room_nbytes -= when_free(bind) if wait else bind()
                    del missing[pieces, run]

    def _bind(self, request: Request, run: int, rows: list[int], most: int) -> int:
        piece = self.held[run] or self._unmapped.get(run) or self._load(run)
        is_copied = not piece.file.mapped or piece.file.size > most
        try:
            bind_rows(request, rows, piece, is_copied)
        except (OSError, CorruptDataError):
            if piece.file.mapped:
                raise
            runs = range(run, run + 1)  # Its file has been evicted.
            self._unmapped.pop(run, None)
            bind_rows(request, rows, self._in_memory(runs, self._contents(runs)), True)
        return 0 if is_copied else piece.file.size

    def _block_of(self, run: int) -> tuple[int, range]:
        block = int(self._firsts.searchsorted(run, "right")) - 1
        return block, range(*self._firsts[block : block + 2].tolist())

    def _name_of(self, runs: range) -> str:
        return f"{self._name}-{runs.start}-{runs.stop}"

    def _load(self, run: int) -> Strips:
        block, runs = self._block_of(run)
        if len(runs) > 1 and block not in self._damaged:
            try:
                return self._load_runs(runs)
            except FastioError:
                self._damaged.add(block)
        return self._load_runs(range(run, run + 1))

    def _load_runs(self, runs: range) -> Strips:
        name = self._name_of(runs)
        with contextlib.ExitStack() as stack:
            try:
                path = os.path.join(entry_of(self.file), name)
                if found := self._find(runs, path):
                    return found
                draft = stack.enter_context(drafting(os.path.dirname(path), name))
            except OSError:
                draft = None
            if draft and (found := self.held[runs.start] or self._find(runs, path)):
                return found
            contents = self._contents(runs)
            if draft:
                with contextlib.suppress(OSError, CorruptDataError):
                    draft.reserve(sum(memoryview(part).nbytes for part in contents))
                    for part in contents:
                        draft.write(part)
                    draft.finish()
                    file = draft.publish(name, lambda path: File(path, copy_of=self.file.name))
                    return self._keep(runs, file, path)
            return self._in_memory(runs, contents)

    def _contents(self, runs: range) -> list[Any]:
        contents: list[Any] = []
        starts, nodes, nbytes = [int(self._starts[runs.start])], [], 0
        for count, data, own in self._decode(runs):
            size = memoryview(data).nbytes
            contents += data, bytes(-size % 64)
            starts.append(starts[-1] + count)
            nodes.append((own + (own >= 0) * [0, nbytes, nbytes]).reshape(-1))
            nbytes += size + -size % 64
        if starts[-1] != self._starts[runs.stop]:
            expected = self._starts[runs.stop] - starts[0]
            raise CorruptDataError(
                f"its block decodes to {starts[-1] - starts[0]:,} rows instead of {expected:,}"
            )
        contents.append(np.concatenate([starts, *nodes, [len(nodes)]], dtype=np.int64))
        checksum = 0
        for part in contents:
            checksum = crc32c(part, checksum)
        self._checked[runs.start] = True
        return [*contents, np.array([checksum], np.int64)]

    def _find(self, runs: range, path: str) -> Strips | None:
        with contextlib.suppress(OSError, CorruptDataError):
            file = File(path, copy_of=self.file.name)
            if not self._checked[runs.start]:
                _check(file)
            piece = self._keep(runs, file, path)
            self._checked[runs.start] = True
            room.mark_used(path)
            return piece
        return None

    def _in_memory(self, runs: range, contents: list[Any]) -> Strips:
        with in_memory() as out:
            out.writelines(contents)
            out.flush()
            _keeper.make_room(out.tell())
            file = File(f"/dev/fd/{out.fileno()}", "mmap", copy_of=self.file.name)
            return self._keep(runs, file, None)

    def _keep(self, runs: range, file: File, path: str | None) -> Strips:
        count = int.from_bytes(file.read(file.size - 16, 8), "little")
        nbytes = 8 * (count + 1 + count * self._nesting.n_nodes * 3)
        numbers = np.frombuffer(file.read(file.size - 16 - nbytes, nbytes), np.int64)
        starts, nodes = numbers[: count + 1], numbers[count + 1 :]
        if (starts[0], starts[-1]) != (self._starts[runs.start], self._starts[runs.stop]):
            raise CorruptDataError("a piece is of other records")
        piece = Strips(file, self._nesting, starts, nodes.reshape(count, self._nesting.n_nodes, 3))
        if file.mapped:
            self.held[runs.start : runs.stop] = [piece] * len(runs)
        elif path is not None:
            self._unmapped.update(dict.fromkeys(runs, piece))
        _keeper.add(_Kept(weakref.ref(self), runs, path, file.size, time.monotonic()))
        return piece

    def _drop(self, runs: range) -> None:
        self.held[runs.start : runs.stop] = [None] * len(runs)
        for run in runs if self._unmapped else ():
            self._unmapped.pop(run, None)


def _fetch_for(missing: Iterable[tuple[Decoded, int]]) -> None:
    """Fetches at once what decoding these runs would wait for in turn."""
    wants: dict[File, list[tuple[int, int]]] = {}
    for pieces, runs in {(one, one._block_of(run)[1]) for one, run in missing if one._ranges}:
        assert pieces._ranges is not None
        with contextlib.suppress(FastioError):  # Decoding says so, with the record.
            if not os.path.exists(os.path.join(pieces.file.origin.entry, pieces._name_of(runs))):
                wants.setdefault(pieces.file, []).extend(pieces._ranges(runs))
    if wants:
        next(iter(wants)).origin.prepare(wants)


def _check(file: File) -> None:
    checksum = np.frombuffer(file.read(file.size - 8, 8), np.uint32)
    if checksum[1]:
        raise CorruptDataError("a piece is damaged")
    layout = layout_of("single", [(0, "bytes", None, 1)])
    whole = Table(file, [layout], [0], [file.size - 8], checksums=checksum[:1])
    request = Request(1)
    request.add(catalog_of(whole), np.zeros(1, np.int64))
    request.check()


class _Keeper:
    """The pieces that this process holds. A mapping keeps an evicted file's disk, so they must go.

    It takes no lock: each step is one that may be done twice.
    """

    def __init__(self) -> None:
        self.due = self._looked = 0.0
        self._on_disk: dict[_Kept, None] = {}
        self._in_memory: dict[_Kept, None] = {}

    def add(self, kept: _Kept) -> None:
        (self._in_memory if kept.path is None else self._on_disk)[kept] = None
        for held, most in ((self._on_disk, _MOST_KEPT), (self._in_memory, _MOST_KEPT // 6)):
            if len(held) > most:
                self._note_use(held)
                for oldest in sorted(held.copy(), key=lambda kept: kept.used)[: most // 8]:
                    self._drop(oldest)

    def make_room(self, nbytes: int) -> None:
        """For a piece in memory."""
        self._note_use(self._in_memory)
        newest_first = sorted(self._in_memory.copy(), key=lambda kept: -kept.used)
        totals = itertools.accumulate(kept.nbytes for kept in newest_first)
        for kept, total in zip(newest_first, totals, strict=True):
            if nbytes + total > _MOST_IN_MEMORY_NBYTES:
                self._drop(kept)

    def look(self) -> None:
        """Tells the cache which files are in use, and lets go of those that it has evicted."""
        began = time.monotonic()
        self.due = began + 1  # so that other threads leave it to this one
        self._note_use(self._on_disk)
        for kept in self._on_disk.copy():
            assert kept.path is not None
            is_used = kept.used > self._looked
            if not (room.mark_used(kept.path) if is_used else os.path.exists(kept.path)):
                self._drop(kept)
        self._looked = now = time.monotonic()
        self.due = now + max(1, 100 * (now - began))

    def _note_use(self, held: dict[_Kept, None]) -> None:
        now = time.monotonic()
        for kept in held.copy():
            owner, runs = kept.owner(), kept.runs
            if owner is None:
                held.pop(kept, None)
            elif owner.used.find(1, runs.start, runs.stop) >= 0:
                owner.used[runs.start : runs.stop] = bytes(len(runs))
                kept.used = now

    def _drop(self, kept: _Kept) -> None:
        (self._in_memory if kept.path is None else self._on_disk).pop(kept, None)
        if (owner := kept.owner()) is not None:
            owner._drop(kept.runs)


_keeper = _Keeper()
room.watchers.append(_keeper.look)
