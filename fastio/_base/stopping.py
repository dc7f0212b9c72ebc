"""Lets long work in a loader's thread notice that its pass has ended, as it has after Ctrl-C."""

from __future__ import annotations

import threading
from collections.abc import Callable

_own = threading.local()


class Stopped(BaseException):
    """Nobody is waiting for this thread's batch any more."""


def stop_when(is_stopped: Callable[[], bool]) -> None:
    _own.is_stopped = is_stopped


def check() -> None:
    if getattr(_own, "is_stopped", bool)():
        raise Stopped
