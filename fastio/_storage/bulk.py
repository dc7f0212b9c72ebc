"""Doing one thing to many files. In a store, each would otherwise wait for the last one's reply."""

from __future__ import annotations

import contextvars
import functools
import glob
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fastio._base.extras import imported
from fastio._base.threads import start_daemon
from fastio._core import File
from fastio._storage.source import Source

T = TypeVar("T")

_THREADS_FOR_HEADERS, _THREADS_FOR_SCANS = 128, 4
_EDGE_NBYTES = 4096


def prepare(sources: Iterable[Source]) -> None:
    """Fetches the two ends of those that are in a store, where formats keep their headers."""
    # The wildcards of a pattern are not there to be found.
    remote: list[Any] = [s for s in sources if s.is_remote and not glob.has_magic(s.path)]
    if remote:
        fetch_parts = imported("fastio._storage.remote.source").fetch_parts
        fetch_parts(remote[0].session, [source.path for source in remote], _ends)


def prepare_reads(wants: dict[File, list[tuple[int, int]]]) -> None:
    """Fetches at once what is about to be read of those files that are in a store."""
    if any(file.is_fetched for file in wants):
        imported("fastio._storage.remote.objects").prepare_reads(wants)


def _ends(size: int) -> list[tuple[int, int]]:
    return [(0, min(size, _EDGE_NBYTES)), (max(size - _EDGE_NBYTES, 0), size)]


def for_each(
    function: Callable[[int], T], sources: Sequence[Source], by_headers: bool = True
) -> list[T]:
    """The results for each place in `sources`, or the first of the errors."""
    if len(sources) < 2 or not any(source.is_remote for source in sources):
        return list(map(function, range(len(sources))))
    prepare(sources)
    return in_threads(function, range(len(sources)), by_headers)


def in_threads(function: Callable[[Any], T], items: Sequence[Any], by_headers: bool) -> list[T]:
    waiting = deque(range(len(items)))
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                k = waiting.popleft()
            except IndexError:
                return
            try:
                results[k] = function(items[k])
            except BaseException as error:
                errors[k] = error

    # Daemons, unlike those of an executor, so that the exit after Ctrl-C waits for no store.
    started: list[threading.Thread] = []
    threads = _THREADS_FOR_HEADERS if by_headers else _THREADS_FOR_SCANS
    try:
        while waiting and len(started) < threads:
            in_context = functools.partial(contextvars.copy_context().run, work)
            started.append(start_daemon(in_context, "fastio_opening"))
        for thread in started:
            thread.join()
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    return [results[k] for k in range(len(items))]
