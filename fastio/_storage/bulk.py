"""Doing one thing to many files. In a store, each would otherwise wait for the last one's reply."""

from __future__ import annotations

import contextvars
import functools
import glob
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fastio._base.threads import start_daemon
from fastio._core import File
from fastio._storage.remote import session
from fastio._storage.remote.objects import RemoteObject
from fastio._storage.remote.source import fetch_parts
from fastio._storage.remote.urls import is_url

T = TypeVar("T")

_THREADS_FOR_HEADERS, _THREADS_FOR_SCANS = 128, 4
_EDGE_NBYTES = 4096


def prepare(paths: Sequence[Any]) -> None:
    """Fetches the two ends of those that are in a store, where formats keep their headers."""
    remote = [path for path in paths if isinstance(path, str) and is_url(path)]
    # The wildcards of a pattern are not there to be found.
    if remote := [path for path in remote if not glob.has_magic(path)]:
        fetch_parts(session.current(), remote, _ends)


def prepare_reads(wants: dict[File, list[tuple[int, int]]]) -> None:
    """Fetches these starts and stops of the files that are in a store."""
    if fetched := {file: ranges for file, ranges in wants.items() if file.is_fetched}:
        RemoteObject.prepare(fetched)


def _ends(size: int) -> list[tuple[int, int]]:
    return [(0, min(size, _EDGE_NBYTES)), (max(size - _EDGE_NBYTES, 0), size)]


def for_each(
    function: Callable[[int], T], paths: Sequence[str], by_headers: bool = True
) -> list[T]:
    """The results for each place in `paths`, or the first of the errors."""
    if len(paths) < 2 or not any(map(is_url, paths)):
        return list(map(function, range(len(paths))))
    prepare(paths)
    return in_threads(function, len(paths), by_headers)


def in_threads(function: Callable[[int], T], count: int, by_headers: bool = True) -> list[T]:
    waiting = deque(range(count))
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        while not errors:
            try:
                k = waiting.popleft()
            except IndexError:
                return
            try:
                results[k] = function(k)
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
    return [results[k] for k in range(count)]
