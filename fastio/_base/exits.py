"""What must be finished before the process ends."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import weakref
from typing import Any

from fastio._base.extras import imported

# Exit hooks run last first. This one is registered as fastio is imported, so that it follows those
# of the code that uses fastio, and those of threads.
_waiting: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_hooked_pid = 0
has_begun = False  # An earlier hook may still run, and use fastio.


def call_at_exit(subject: Any) -> None:
    """Has `subject._at_exit()` called, unless it is gone by then or this is a forked child."""
    global _hooked_pid
    _waiting[id(subject)] = subject
    # The processes of multiprocessing may end without running exit hooks, but for its own.
    multiprocessing = sys.modules.get("multiprocessing")
    if _hooked_pid != os.getpid() and multiprocessing and multiprocessing.parent_process():
        _hooked_pid = os.getpid()
        imported("multiprocessing.util").Finalize(None, _run, exitpriority=-100)


def _run() -> None:
    global has_begun
    has_begun = True
    with contextlib.ExitStack() as stack:  # One that fails does not stop the others.
        for reference in _waiting.valuerefs():
            if (subject := reference()) is not None:
                stack.callback(subject._at_exit)


atexit.register(_run)
os.register_at_fork(after_in_child=_waiting.clear)
