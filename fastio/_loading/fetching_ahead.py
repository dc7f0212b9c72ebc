"""Fetching what a loader will read from a store, before it is asked for.

The consumer's thread looks ahead in the order, and a few threads bring those records into the
cache. Nothing depends on them: a batch fetches whatever it still lacks, and raises any error.
"""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Iterator
from queue import Empty

import numpy as np

from fastio._base.blocks import BLOCK_NBYTES, Blocks
from fastio._base.partial_reads import reading_parts
from fastio._core import as_indices
from fastio._loading.cache_fit import cached_nbytes, local_ranks, unpacks
from fastio._loading.daemons import Daemons, Outcome
from fastio._loading.orders import Job, Need, Order, is_by_shards
from fastio._loading.requests import Steps
from fastio._storage.cache import room
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._storage.remote import objects
from fastio._views.numbering import Indices
from fastio._views.reader import Reader

_THREADS = 4
_MOST_AHEAD_NBYTES = 2**29
_TASK_NBYTES = 2**24
_MOST_JOBS, _MOST_RECORDS = 4096, 2**20  # ahead of the consumer, which bounds the memory
_JOBS_A_STEP = 40
_LONGEST_WAIT_SECONDS = 2


def fetching_ahead(
    steps: Steps,
    jobs: Iterator[Job],
    reader: Reader,
    order: Order,
    world_size: int,
    in_use: int,
    reads_parts: bool,
) -> Steps:
    """Passes `steps` on. `jobs` is a second iterator over theirs. `in_use` is `check_fit`'s.

    It does nothing until a read has had to wait for a store, so a warm epoch runs freely.
    """
    misses, fetcher = None if unpacks(order) else objects.misses, None
    try:
        for step in steps:
            if fetcher is None:
                next(jobs)
                if objects.misses != misses:
                    fetcher = _Fetcher(jobs, reader, order, world_size, in_use)
                    fetcher.reads_parts = reads_parts
            if fetcher is not None:
                fetcher.look_ahead(len(step[1].indices))
            yield step
            if fetcher is not None:
                fetcher.wait()
        if fetcher is not None and fetcher.failure is not None:
            raise fetcher.failure
    finally:
        if fetcher is not None:
            fetcher.daemons.stop()  # It does not wait for a fetch: the store may be out of reach.


class BlockPlan:
    """The blocks that a rank comes to, each when it first needs one of its records."""

    def __init__(self, blocks: Blocks, in_use_nbytes: int) -> None:
        self._blocks = blocks
        self._places = None if blocks.order is None else blocks.order.argsort()
        # A block that has not been needed for this many records has left the window.
        self._span = 64 * max(in_use_nbytes * len(blocks.nbytes) // max(blocks.nbytes.sum(), 1), 1)
        self._needed_at = np.full(len(blocks.nbytes), -(2**62))
        self._count = 0

    def new_blocks(self, indices: Indices) -> Indices:
        places = indices if self._places is None else self._places[indices]
        held = self._blocks.bounds.searchsorted(places, "right") - 1
        new = held[self._needed_at[held] < self._count - self._span]
        self._count += len(indices)
        self._needed_at[held] = self._count
        return np.unique(new) if len(new) else new

    def add(self, indices: Indices) -> Iterator[Need]:
        for k in self.new_blocks(indices).tolist():
            yield Need(functools.partial(self._records_of, k), int(self._blocks.nbytes[k]))

    def _records_of(self, k: int) -> Indices:
        bounds, _, order = self._blocks
        places = np.arange(bounds[k], bounds[k + 1])
        return places if order is None else order[places]


class _Fetcher:
    """Steps are numbered from the one after the first miss."""

    reads_parts = False

    def __init__(
        self, jobs: Iterator[Job], reader: Reader, order: Order, world_size: int, in_use: int
    ) -> None:
        self._jobs, self._reader = jobs, reader
        self.failure: Exception | None = None  # of the sampler, which waits for its turn
        self.daemons = Daemons(_THREADS, "fastio_fetching", _LONGEST_WAIT_SECONDS)
        self._next_step, self._planned, self._ahead_nbytes = -1, 0, 0
        self._waiting: deque[Need] = deque()  # of the latest step that was planned, for room
        self._gathered: list[Need] = []  # for the next task
        self._gathered_nbytes = self._gathered_step = 0
        self._tasks: deque[tuple[int, int, Outcome]] = deque()  # with its first step and its bytes
        self._plan, self._unit_nbytes = None, 1

        ranks, bound = local_ranks(world_size), room.bound()
        self._is_strict = is_by_shards(order)  # whether no last need may pass the limit
        if self._is_strict:
            # All lanes may come to new shards at once, which must not push out those in use.
            spare = (bound // ranks - in_use) // 2
            self._most_nbytes = max(min(spare, max(2 * in_use, _MOST_AHEAD_NBYTES)), 0)
            return
        in_use = (order.in_use_nbytes or 0) * ranks // world_size
        if order.in_use_nbytes and in_use <= bound * 3 // 4:
            self._plan, bound = BlockPlan(reader.blocks(), order.in_use_nbytes), bound - in_use
        else:
            total = cached_nbytes(reader)
            stored = sum(sum(files.counts) for files in dict(reader.shard_sets()))
            sizes = int(reader.shards().used.sum()) // len(reader), total // max(stored, 1)
            is_in_order = order.identity["order"] == "sequential"
            self._record_nbytes = min(filter(None, sizes), default=1)
            self._record_nbytes += 0 if is_in_order else CHUNK_NBYTES
            # If this node will come to most chunks anyway, a few large requests cost far less.
            touched = order.size * ranks // world_size * self._record_nbytes
            if order.is_full_shuffle and total <= min(touched, bound // 2):
                self._unit_nbytes = BLOCK_NBYTES
        self._most_nbytes = min(bound // (4 * ranks), _MOST_AHEAD_NBYTES)

    def look_ahead(self, rows: int) -> None:
        """For when a batch of this many rows is about to be handed over."""
        self._next_step += 1
        horizon = self._next_step + min(_MOST_JOBS, _MOST_RECORDS // max(rows, 1) + 1)
        has_ended = False
        for _ in range(min(_JOBS_A_STEP, horizon - self._planned)):
            if not self._gather() or (has_ended := not self._plan_step()):
                break
        self._gather()
        # A small task is only worth it for what is needed soon.
        if has_ended or 2 * self._gathered_step <= self._next_step + self._planned:
            self._submit()

    def wait(self) -> None:
        """For what the next batch needs, which it would otherwise fetch in many small pieces."""
        with contextlib.suppress(Empty):
            while self._tasks and self._tasks[0][0] <= self._next_step:
                _, nbytes, outcome = self._tasks.popleft()
                self._ahead_nbytes -= nbytes
                outcome.get(timeout=0 if self.daemons.is_forked else _LONGEST_WAIT_SECONDS)

    def _plan_step(self) -> bool:
        """Lists what one more step needs, unless there is none."""
        try:
            job = next(self._jobs, None)
        except Exception as error:
            job, self.failure = None, error
        if job is None:
            return False
        self._planned += 1
        if job.needs:
            for need in job.needs:
                if not need.is_planned:
                    need.is_planned = True
                    self._waiting.append(need)
            return True
        try:
            indices = as_indices(job.indices, self._reader.count)
        except (IndexError, TypeError, ValueError):  # Its batch will say so.
            return True
        if self._plan is None:
            self._waiting.append(Need(lambda: indices, len(indices) * self._record_nbytes))
        else:
            self._waiting.extend(self._plan.add(indices))
        return True

    def _gather(self) -> bool:
        """Makes tasks of what waits, and says whether there was room for all of it.

        What the next step needs is in use as good as now, so it always has room.
        """
        step = self._planned - 1
        while self._waiting:
            nbytes = self._waiting[0].nbytes
            is_full = self._ahead_nbytes + nbytes * self._is_strict > self._most_nbytes
            if is_full and step > self._next_step:
                return False
            if not self._gathered:
                self._gathered_step = step
            self._gathered.append(self._waiting.popleft())
            self._gathered_nbytes += nbytes
            self._ahead_nbytes += nbytes
            if self._gathered_nbytes >= min(_TASK_NBYTES, self._most_nbytes // _THREADS):
                self._submit()
        return True

    def _submit(self) -> None:
        if self._gathered:
            outcome = self.daemons.submit(functools.partial(self._fetch, self._gathered))
            self._tasks.append((self._gathered_step, self._gathered_nbytes, outcome))
            self._gathered, self._gathered_nbytes = [], 0

    def _fetch(self, needs: list[Need]) -> None:
        with objects.fetching_ahead(self._unit_nbytes), contextlib.suppress(Exception):
            records = np.sort(np.concatenate([need.records() for need in needs]))
            with reading_parts() if self.reads_parts else contextlib.nullcontext():
                self._reader.fetch_ahead(records)
