"""Batches built ahead of their consumer, in threads."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from fastio._core import Workers
from fastio._loading.daemons import Daemons, Outcome
from fastio._loading.orders import Job
from fastio._loading.processes import count_own_cores
from fastio._loading.requests import Requests, Steps

Build = Callable[[Callable[..., Any]], Any]  # of what gives the batch, as `Request.batch` does

_MOST_FOR_CONSUMER = 1 / 16  # of a batch's rows


class _NeedsPython(Exception):
    """Too many rows have turned out to need it, such as PNGs, or files that are gzipped."""


class _NativeThreads:
    """For requests that need no Python. These threads never take the GIL from the consumer."""

    def __init__(self, requests: Requests, count: int) -> None:
        self._requests, self._workers = requests, Workers(count)
        self._must_plan = requests.collation.decodes
        self.close = self._workers.close

    def submit(self, job: Job) -> None:
        # Without a first plan, the first batches would all be decoded by the consumer.
        must_plan, self._must_plan = self._must_plan, False
        self._workers.submit(self._requests.make(job, must_plan))

    def take(self, job: Job) -> Any:
        request = self._workers.take()
        if request.share_for_python() > _MOST_FOR_CONSUMER:
            raise _NeedsPython
        return self._requests.batch(job, request)


class _PythonThreads:
    def __init__(self, run: Callable[[Job], Any], count: int) -> None:
        self._run, self._daemons = run, Daemons(count, "fastio")
        self._outcomes: deque[Outcome] = deque()
        self.close = self._daemons.join

    def submit(self, job: Job) -> None:
        run = self._run
        self._outcomes.append(self._daemons.submit(lambda: run(job)))

    def take(self, job: Job) -> Any:
        """The consumer runs a job that no thread did, as in an exit hook."""
        if self._daemons.is_forked:
            raise RuntimeError("this pass has ended, or began in another process")
        batch, error = self._outcomes.popleft().get() or (self._run(job), None)
        try:
            if error is not None:
                raise error
        finally:
            del error  # Its traceback holds this frame.
        return batch


def prefetch(
    requests: Requests,
    jobs: Iterator[Job],
    build: Build | None,
    threads: int | None,
    depth: int | None,
) -> Steps:
    """Without `build`, a request gives its batch, and its threads need not take the GIL.

    `jobs` is advanced only in the consumer's thread. An error is raised at its batch's turn.
    """

    def run(job: Job) -> Any:
        request = requests.make(job)
        if build is None:
            return requests.batch(job, request)
        return build(functools.partial(requests.batch, job, request))

    if threads == 0 or depth == 0:
        for job in jobs:
            yield run(job), job
        return
    # Past four threads, memory sets the pace. Images keep more busy, though each holds a batch.
    decodes = requests.collation.decodes
    cores = min(16 if decodes else 4, count_own_cores())
    pool: _NativeThreads | _PythonThreads
    if build is None and requests.are_native:
        # Except with images, the consumer takes part whenever it would wait, so it counts as one.
        count = threads or max(1, cores - (not decodes))
        pool = _NativeThreads(requests, count)
    else:
        count = threads or cores
        pool = _PythonThreads(run, count)
    depth = depth or count + 3
    submitted: deque[Job] = deque()
    failure: Exception | None = None
    try:
        while True:
            try:
                while failure is None and len(submitted) <= depth:
                    pool.submit(job := next(jobs))
                    submitted.append(job)
            except Exception as error:
                failure = error
            if not submitted:
                break
            try:
                yield pool.take(submitted[0]), submitted.popleft()
            except _NeedsPython:
                pool.close()
                pool = _PythonThreads(run, threads or cores)
                for job in submitted:
                    pool.submit(job)
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        failure = None  # Its traceback holds this frame.
        pool.close()
