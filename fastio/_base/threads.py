"""Starting a thread in a way that Ctrl-C can't spoil."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from queue import SimpleQueue


def start_daemon(work: Callable[[], object], name: str) -> threading.Thread:
    """Raises RuntimeError if none can start, as in Python 3.12 once the main thread has ended.

    A KeyboardInterrupt inside `Thread.start` can leave a lock of threading's held, and under
    Python 3.14 no thread then begins or ends. Only the main thread gets one, so a bare thread
    makes that call.
    """
    thread = threading.Thread(target=work, name=name, daemon=True)
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def start() -> None:
        try:
            thread.start()
        except Exception as error:
            outcome.put(error)
        else:
            outcome.put(None)

    _thread.start_new_thread(start, ())
    if (error := outcome.get()) is not None:
        raise error
    return thread
