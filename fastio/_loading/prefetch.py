"""Batches built ahead of their consumer, in threads."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

from fastio._base import exits, stopping
from fastio._base.machine import count_cores
from fastio._base.threads import start_daemon
from fastio._core import Request, Workers
from fastio.collate import Collation

Tag = TypeVar("Tag")

_MOST_FOR_CONSUMER = 1 / 16  # of a batch's rows


class _NeedsPython(Exception):
    """Too many rows have turned out to need it, such as PNGs, or files that are gzipped."""


class Requester(Protocol):
    """A Reader, or what stands in front of one."""

    native: bool

    def request(self, indices: Any, collation: Collation, /) -> Request: ...


def default_threads(decodes: bool = False) -> int:
    """This process's share of the cores, up to four: past that, memory sets the pace.

    Decoding images keeps more of them busy, though each holds a batch.
    """
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    most = 16 if decodes else 4
    return min(most, max(1, count_cores() // (int(ranks) or 1 if ranks.isdecimal() else 1)))


class _NativeThreads:
    """For requests that need no Python. Their threads never take the GIL from the consumer."""

    def __init__(self, reader: Requester, collation: Collation, threads: int) -> None:
        self._request = reader.request
        self._collation = collation
        self._workers = Workers(threads)
        self._must_plan = collation.decodes
        self.close = self._workers.close

    def submit(self, indices: Any) -> None:
        request = self._request(indices, self._collation)
        if self._must_plan:  # Or the first batches would all be decoded by the consumer.
            self._must_plan = False
            request.plan()
        self._workers.submit(request)

    def take(self) -> Any:
        request = self._workers.take()
        if request.share_for_python() > _MOST_FOR_CONSUMER:
            raise _NeedsPython
        return request.batch()


class _Job(NamedTuple):
    indices: Any
    outcome: SimpleQueue[tuple[Any, BaseException | None] | None]  # None if no thread ran it


class _PythonThreads:
    """Not a ThreadPoolExecutor, which stops when the main thread ends, and whose locks Ctrl-C can
    leave held. SimpleQueue has no lock that Python code takes.
    """

    def __init__(
        self, reader: Requester, collation: Collation, threads: int, build: Callable[[Request], Any]
    ) -> None:
        self._run = lambda indices: build(reader.request(indices, collation))
        self._pid = os.getpid()
        self._wanted = threads
        self._threads: list[threading.Thread] = []
        self._waiting: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: deque[_Job] = deque()
        self._stopped = exits.has_begun
        exits.call_at_exit(self)

    def submit(self, indices: Any) -> None:
        self._jobs.append(job := _Job(indices, SimpleQueue()))
        if len(self._threads) < self._wanted and not self._stopped:
            with contextlib.suppress(RuntimeError):
                self._threads.append(start_daemon(self._work, f"fastio_{len(self._threads)}"))
        if self._threads:
            self._waiting.put(job)
        else:
            job.outcome.put(None)

    def _work(self) -> None:
        stopping.stop_when(lambda: self._stopped)
        while (job := self._waiting.get()) is not None:
            try:
                job.outcome.put(None if self._stopped else (self._run(job.indices), None))
            except stopping.Stopped:
                job.outcome.put(None)
            except BaseException as error:
                job.outcome.put((None, error))
            del job  # so that the batch goes when its consumer drops it
        self._waiting.put(None)  # for the next thread

    def take(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("this pass has ended, or began in another process")
        job = self._jobs.popleft()
        batch, error = job.outcome.get() or (self._run(job.indices), None)
        try:
            if error is not None:
                raise error
        finally:
            del error  # Its traceback holds this frame.
        return batch

    def close(self) -> None:
        """Jobs that have not begun are left to `take`, in case an exit hook goes on."""
        if os.getpid() == self._pid:
            self._stopped = True
            self._waiting.put(None)
            threads, self._threads = self._threads, []
            # The garbage collector may end a pass from one of its own threads.
            for thread in () if threading.current_thread() in threads else threads:
                thread.join()

    _at_exit = close  # A daemon thread that is inside torch when Python ends aborts the process.


def prefetch(
    reader: Requester,
    collation: Collation,
    jobs: Iterator[tuple[Any, Tag]],
    build: Callable[[Request], Any] | None = None,
    threads: int | None = None,
    depth: int | None = None,
) -> Generator[tuple[Any, Tag], None, None]:
    """Yields (`build(request)` or the batch, tag) for each (indices, tag), in order.

    `jobs` is advanced only in the consumer's thread. An error is raised at its batch's turn.
    """
    if threads == 0 or depth == 0:
        for indices, tag in jobs:
            yield (build or Request.batch)(reader.request(indices, collation)), tag
        return
    pool: _NativeThreads | _PythonThreads
    if build is None and reader.native:
        # Except with images, the consumer takes part whenever it would wait, so it counts as one.
        count = threads or max(1, default_threads(collation.decodes) - (not collation.decodes))
        pool = _NativeThreads(reader, collation, count)
    else:
        count = threads or default_threads(collation.decodes)
        pool = _PythonThreads(reader, collation, count, build or Request.batch)
    depth = depth or count + 3
    tags: deque[tuple[Any, Tag]] = deque()
    failure: Exception | None = None
    try:
        while True:
            try:
                while failure is None and len(tags) <= depth:
                    indices, tag = next(jobs)
                    pool.submit(indices)
                    tags.append((indices, tag))
            except Exception as error:
                failure = error
            if not tags:
                break
            try:
                taken = [pool.take()]  # in a list, so that this frame does not keep the batch
            except _NeedsPython:
                pool.close()
                count = threads or default_threads(collation.decodes)
                pool = _PythonThreads(reader, collation, count, Request.batch)
                for indices, _ in tags:
                    pool.submit(indices)
                continue
            yield taken.pop(), tags.popleft()[1]
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        failure = None  # Its traceback holds this frame.
        pool.close()
