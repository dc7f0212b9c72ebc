"""Threads that work ahead of a caller, who can do without them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from fastio._base import exits, stopping
from fastio._base.threads import start_daemon

# It gets a task's result and its error, or None if no thread ran the task to its end.
Outcome = SimpleQueue[tuple[Any, BaseException | None] | None]


class Daemons:
    """Not a ThreadPoolExecutor, which stops when the main thread ends, and whose locks Ctrl-C can
    leave held. SimpleQueue has no lock that Python code takes.

    `join` waits `patience` seconds for each thread, or with None until it has ended.
    """

    def __init__(self, most: int, name: str, patience: float | None = None) -> None:
        self._most, self._name, self._patience = most, name, patience
        self._pid, self._is_stopped = os.getpid(), False
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Outcome] | None] = SimpleQueue()
        exits.call_at_exit(self)

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def submit(self, task: Callable[[], Any]) -> Outcome:
        outcome: Outcome = SimpleQueue()
        may_run = not (self._is_stopped or exits.has_begun)
        if may_run and len(self._threads) < self._most:
            with contextlib.suppress(RuntimeError):
                self._threads.append(start_daemon(self._work, f"{self._name}_{len(self._threads)}"))
        if may_run and self._threads:
            self._tasks.put((task, outcome))
        else:
            outcome.put(None)
        return outcome

    def _work(self) -> None:
        stopping.stop_when(lambda: self._is_stopped)
        for task, outcome in iter(self._tasks.get, None):
            try:
                outcome.put(None if self._is_stopped else (task(), None))
            except stopping.Stopped:
                outcome.put(None)
            except BaseException as error:
                outcome.put((None, error))
            del task, outcome  # so that a batch goes when its consumer drops it
        self._tasks.put(None)  # for the next thread

    def stop(self) -> None:
        self._is_stopped = True
        self._tasks.put(None)

    def join(self) -> None:
        self.stop()
        # The garbage collector may end a pass from one of its own threads.
        if not self.is_forked and threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(self._patience)

    _at_exit = join  # A daemon that is inside torch or pyarrow when Python ends aborts the process.
