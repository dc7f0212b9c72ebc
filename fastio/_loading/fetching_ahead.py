"""Fetching what a loader will read from a store, before it is asked for.

The consumer's thread looks ahead in the order, and a few threads bring those records into the
cache. Nothing depends on them: a batch fetches whatever it still lacks, and raises any error.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from fastio._base import exits
from fastio._base.blocks import BLOCK_NBYTES, Blocks
from fastio._base.threads import start_daemon
from fastio._core import as_indices
from fastio._loading.cache_fit import cached_nbytes, local_ranks
from fastio._loading.orders import Job, Order, RecordOrder
from fastio._storage.cache import room
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._storage.remote import objects
from fastio._views.numbering import Indices
from fastio._views.reader import Reader

_THREADS = 4
_MOST_AHEAD_NBYTES = 2**29
_TASK_NBYTES = 2**24
_MOST_JOBS, _MOST_RECORDS = 4096, 2**20  # that are held, which bounds the memory
_JOBS_A_STEP = 32
_LONGEST_WAIT_SECONDS = 2


class _Task(NamedTuple):
    step: int  # the first that needs it
    indices: Indices
    nbytes: int
    done: threading.Lock  # held until then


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

    def add(self, indices: Indices) -> Iterator[tuple[Indices, int]]:
        bounds, nbytes, order = self._blocks
        for k in self.new_blocks(indices).tolist():
            places = np.arange(bounds[k], bounds[k + 1])
            yield places if order is None else order[places], int(nbytes[k])


class _RecordPlan:
    def __init__(self, record_nbytes: int) -> None:
        self._record_nbytes = record_nbytes

    def add(self, indices: Indices) -> Iterator[tuple[Indices, int]]:
        yield indices, len(indices) * self._record_nbytes


class FetchingAhead:
    """It costs nothing until a read has had to wait for a store, so a warm epoch runs freely."""

    def __init__(self, reader: Reader, order: Order, jobs: Iterator[Job], world_size: int) -> None:
        self._reader, self._order, self._source, self._world_size = reader, order, jobs, world_size
        self._misses = objects.misses
        self._plan: BlockPlan | _RecordPlan | None = None
        self._unplanned: deque[Job] = deque()  # from the next batch on, until there is a plan
        self._coming: deque[Job] = deque()  # not yet handed to the loader's threads
        self._failure: Exception | None = None
        self._handed = self._planned = self._held_records = 0
        self._gathered: list[Indices] = []
        self._gathered_nbytes = self._gathered_step = self._ahead_nbytes = 0
        self._tasks: deque[_Task] = deque()
        self._waiting: SimpleQueue[_Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_stopped = False
        self._pid = os.getpid()

    def jobs(self) -> Iterator[Job]:
        while self._coming or self._pull():
            job = self._coming.popleft()
            self._held_records -= len(job.indices)
            yield job
        if not isinstance(self._failure, StopIteration):
            raise self._failure  # type: ignore[misc]

    def _pull(self) -> bool:
        if self._failure is not None:
            return False
        try:
            job = next(self._source)
        except Exception as error:
            self._failure = error
            return False
        self._coming.append(job)
        self._held_records += len(job.indices)
        if self._plan is None:
            self._unplanned.append(job)
        else:
            self._add(job)
        return True

    def advance(self) -> None:
        """For when a batch is about to be handed over."""
        self._handed += 1
        if self._plan is None:
            self._unplanned.popleft()
            if objects.misses == self._misses:
                return
            self._begin()
        for _ in range(_JOBS_A_STEP):
            is_full = len(self._coming) >= _MOST_JOBS or self._held_records >= _MOST_RECORDS
            if is_full or self._ahead_nbytes >= self._most_nbytes or not self._pull():
                break
        # Small tasks are only worth it for what is needed soon.
        if 2 * (self._gathered_step - self._handed) <= len(self._coming) or self._failure:
            self._submit()

    def wait(self) -> None:
        """For what the next batch needs, which it would otherwise fetch in many small pieces."""
        seconds = _LONGEST_WAIT_SECONDS if os.getpid() == self._pid else 0
        while self._tasks and self._tasks[0].step <= self._handed:
            task = self._tasks.popleft()
            self._ahead_nbytes -= task.nbytes
            if not task.done.acquire(timeout=seconds):
                return

    def _begin(self) -> None:
        reader, order, bound = self._reader, self._order, room.bound()
        ranks = local_ranks(self._world_size)
        blocks, total = reader.blocks(), cached_nbytes(reader)
        in_use = (order.in_use_nbytes or 0) * ranks // self._world_size
        self._unit = 1
        if order.in_use_nbytes and in_use <= bound * 3 // 4:
            self._plan, bound = BlockPlan(blocks, order.in_use_nbytes), bound - in_use
        else:
            stored = sum(sum(files.counts) for files in dict(reader.shard_sets()))
            sizes = int(blocks.nbytes.sum()) // len(reader), total // max(stored, 1)
            is_in_order = type(order) is RecordOrder and not order.is_full_shuffle
            nbytes = min(filter(None, sizes), default=1) + (0 if is_in_order else CHUNK_NBYTES)
            self._plan = _RecordPlan(nbytes)
            # If this node will come to most chunks anyway, a few large requests cost far less.
            touched = (order.end() or 0) * ranks // self._world_size * nbytes
            if order.is_full_shuffle and total <= min(touched, bound // 2):
                self._unit = BLOCK_NBYTES
        self._most_nbytes = min(bound // (4 * ranks), _MOST_AHEAD_NBYTES)
        self._planned = self._handed
        while self._unplanned:
            self._add(self._unplanned.popleft())

    def _add(self, job: Job) -> None:
        assert self._plan is not None
        step, self._planned = self._planned, self._planned + 1
        try:
            indices = as_indices(job.indices, self._reader.count)
        except (IndexError, TypeError, ValueError):  # Its batch will say so.
            return
        for records, nbytes in self._plan.add(indices):
            if not self._gathered:
                self._gathered_step = step
            self._gathered.append(records)
            self._gathered_nbytes += nbytes
            self._ahead_nbytes += nbytes
            if self._gathered_nbytes >= min(_TASK_NBYTES, self._most_nbytes // _THREADS):
                self._submit()

    def _submit(self) -> None:
        if not self._gathered:
            return
        indices, done = np.concatenate(self._gathered), threading.Lock()
        task = _Task(self._gathered_step, indices, self._gathered_nbytes, done)
        self._gathered, self._gathered_nbytes = [], 0
        if self._is_stopped or exits.has_begun:
            return
        if len(self._threads) < _THREADS:
            try:
                self._threads.append(start_daemon(self._work, "fastio_fetching"))
            except RuntimeError:
                self._is_stopped = True
                return
            exits.call_at_exit(self)
        done.acquire()
        self._tasks.append(task)
        self._waiting.put(task)

    def _work(self) -> None:
        with objects.fetching_ahead(self._unit):
            while (task := self._waiting.get()) is not None:
                try:
                    if not self._is_stopped:
                        task.indices.sort()
                        self._reader.fetch_ahead(task.indices)
                except Exception:
                    pass
                finally:
                    task.done.release()
        self._waiting.put(None)  # for the next thread

    def close(self) -> None:
        """A fetch that has begun is not waited for: the store may be out of reach."""
        self._is_stopped, self._failure = True, StopIteration()
        self._waiting.put(None)

    def _at_exit(self) -> None:
        """A daemon thread that is inside pyarrow when Python ends aborts the process."""
        self._is_stopped = True
        self._waiting.put(None)
        for thread in self._threads:
            thread.join(_LONGEST_WAIT_SECONDS)
