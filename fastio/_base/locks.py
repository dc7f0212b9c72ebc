"""A lock that a forked child never finds held."""

from __future__ import annotations

import os
import threading
from typing import Any


class ProcessLock:
    """Each process gets a lock of its own, at its first use. A pickled one comes back free."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def get(self) -> threading.RLock:
        return self._by_process.setdefault(os.getpid(), threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLock, ()
