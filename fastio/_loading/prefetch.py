"""Batches built ahead of their consumer, in threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fastio._base.machine import count_cores
from fastio._core import Request, Workers
from fastio._reading.reader import Reader
from fastio.collate import Collation

Tag = TypeVar("Tag")


def default_threads() -> int:
    """This process's share of the cores, up to four: past that, memory sets the pace."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return min(4, max(1, count_cores() // (int(ranks) or 1 if ranks.isdecimal() else 1)))


class _NativeThreads:
    """For requests that need no Python. Their threads never take the GIL from the consumer."""

    def __init__(self, reader: Reader, collation: Collation, threads: int) -> None:
        self._request = reader.request
        self._collation = collation
        self._workers = Workers(threads)
        self.close = self._workers.close

    def submit(self, indices: Any) -> None:
        self._workers.submit(self._request(indices, self._collation))

    def take(self) -> Any:
        return self._workers.take().batch()


class _PythonThreads:
    def __init__(
        self, reader: Reader, collation: Collation, threads: int, build: Callable[[Request], Any]
    ) -> None:
        self._run = lambda indices: build(reader.request(indices, collation))
        self._pid = os.getpid()
        self._own = own = threading.local()
        self._pool = ThreadPoolExecutor(threads, "fastio", lambda: setattr(own, "is_worker", True))
        self._futures: deque[Future[Any]] = deque()

    def submit(self, indices: Any) -> None:
        self._futures.append(self._pool.submit(self._run, indices))

    def take(self) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("this pass has ended, or began in another process")
        return self._futures.popleft().result()

    def close(self) -> None:
        if os.getpid() == self._pid:
            # The garbage collector may end a pass from one of its own threads.
            self._pool.shutdown(wait=not hasattr(self._own, "is_worker"), cancel_futures=True)


def prefetch(
    reader: Reader,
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
        # The consumer takes part whenever it would have to wait, so it counts as one.
        threads = threads or max(1, default_threads() - 1)
        pool = _NativeThreads(reader, collation, threads)
    else:
        threads = threads or default_threads()
        pool = _PythonThreads(reader, collation, threads, build or Request.batch)
    depth = depth or threads + 3
    tags: deque[Tag] = deque()
    failure: Exception | None = None
    try:
        while True:
            try:
                while failure is None and len(tags) <= depth:
                    indices, tag = next(jobs)
                    pool.submit(indices)
                    tags.append(tag)
            except Exception as error:
                failure = error
            if not tags:
                break
            yield pool.take(), tags.popleft()
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        failure = None  # Its traceback holds this frame.
        pool.close()
