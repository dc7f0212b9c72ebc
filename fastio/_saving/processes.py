"""Running tasks on worker processes of this machine.

Each worker has pipes of its own, so whichever process is killed, the other end finds them closed.
A ProcessPoolExecutor can hang on its one shared pipe instead.

A worker is a new Python that does not import the main script. So the script needs no guard, and
may have used CUDA or threads.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import queue
import selectors
import signal
import struct
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from io import FileIO
from typing import Any

from fastio._base.machine import count_cores
from fastio._saving.parcels import Failure, pickled

Work = Callable[[Any], Iterable[Any]]

_SIZE = struct.Struct("<Q")
_PIPE_NBYTES = 1 << 20
_HELD_NBYTES = 8 << 20  # of each worker's results, while those of an earlier task are awaited
_QUEUED = 2  # tasks that a worker has at once, so that it never waits for the next
_AHEAD = 4  # tasks for each worker that may be begun before the oldest has been taken
_THREAD_COUNTS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "RAYON_NUM", "FASTOKENS_BPE")
_PROGRAM = """
import sys
sys.path[:] = sys.argv[3:]
from fastio._saving.processes import serve
serve(int(sys.argv[1]), int(sys.argv[2]))
"""


def _send(pipe: FileIO, message: bytes) -> None:
    """An empty message ends the results of a task."""
    for part in (_SIZE.pack(len(message)), message):
        view = memoryview(part)
        while view:
            view = view[pipe.write(view) :]


def _receive(pipe: FileIO) -> bytearray:
    return _read(pipe, *_SIZE.unpack(_read(pipe, _SIZE.size)))


def _read(pipe: FileIO, nbytes: int) -> bytearray:
    data = bytearray(nbytes)
    view = memoryview(data)
    while view:
        if not (got := pipe.readinto(view)):
            raise EOFError
        view = view[got:]
    return data


def serve(tasks_fd: int, results_fd: int, work: Work | None = None) -> None:
    """A worker's whole life. Unless it was forked with `work`, that is its first message."""
    tasks, results = FileIO(tasks_fd), FileIO(results_fd, "w")
    # A process that the work starts must not keep the pipe open after this one has died.
    os.set_inheritable(results_fd, False)
    os.register_at_fork(after_in_child=results.close)
    messages: queue.SimpleQueue[bytearray] = queue.SimpleQueue()

    def listen() -> None:
        with contextlib.suppress(EOFError):
            while True:
                messages.put(_receive(tasks))
        os._exit(0)  # The caller is gone.

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        try:
            work = work or pickle.loads(messages.get())
            while True:
                for result in work(pickle.loads(messages.get())):
                    _send(results, pickle.dumps(result, 5))
                _flush_output()
                _send(results, b"")
        except BaseException as error:
            _flush_output()
            _send(results, pickle.dumps(Failure(error)))
    threading.Event().wait()  # To end now would pass for a kill.


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


class _Worker:
    def __init__(self, jobs: int, forked: Work | None, others: list[_Worker]) -> None:
        (tasks, to_worker), (from_worker, results) = os.pipe(), os.pipe()
        self.tasks, self.results = FileIO(to_worker, "w"), FileIO(from_worker)
        self.queued: deque[Any] = deque()  # the tasks that it has not finished
        self.held: deque[bytearray] = deque()  # its messages that have not been taken
        self._popen: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Past the user's quota; it is only slower.
                fcntl.fcntl(results, fcntl.F_SETPIPE_SZ, _PIPE_NBYTES)
        with FileIO(tasks), FileIO(results, "w"):
            if forked is None:
                self._popen = _start(tasks, results, jobs)
            self._pid = self._popen.pid if self._popen else os.fork()
            if not self._pid:
                try:
                    for worker in (*others, self):  # Or the caller's death would not close them.
                        worker.close_pipes()
                    serve(tasks, results, forked)
                finally:
                    os._exit(1)

    def close_pipes(self) -> None:
        self.tasks.close()
        self.results.close()

    def send(self, message: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` says what became of it.
            _send(self.tasks, message)

    def receive(self, name: Callable[[Any], str]) -> None:
        try:
            self.held.append(_receive(self.results))
        except EOFError:
            status = self.end()
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            raise ChildProcessError(
                f"a worker process ended {how}, at {name(self.queued[0])}"
            ) from None
        if not self.held[-1]:
            self.queued.popleft()

    def is_awaited(self) -> bool:
        return bool(self.queued) and sum(map(len, self.held)) < _HELD_NBYTES

    def end(self) -> int:
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            if self._popen is None:
                self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            else:
                self._status = self._popen.wait()
            self.close_pipes()
        return self._status


def _start(tasks: int, results: int, jobs: int) -> subprocess.Popen[bytes]:
    # Left to themselves, libraries would start a thread for every core in every worker.
    share = {f"{name}_THREADS": str(max(count_cores() // jobs, 1)) for name in _THREAD_COUNTS}
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, str(tasks), str(results), *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        pass_fds=(tasks, results),
        env={**share, **os.environ},
    )


def on_processes(
    work: Work, tasks: Iterable[Any], name: Callable[[Any], str], jobs: int, may_fork: bool
) -> Generator[Any, None, None]:
    """As `tasks.in_order`, but it gives an error as a `Failure`."""
    message = None if may_fork else pickled(work)
    workers: list[_Worker] = []
    order: deque[_Worker] = deque()  # who has each task whose results have not all been taken
    left = iter(tasks)

    def give(worker: _Worker, task: Any) -> None:
        worker.queued.append(task)
        order.append(worker)
        worker.send(pickled(task))

    def deal() -> None:
        while workers and len(order) < _AHEAD * jobs:
            worker = min(workers, key=lambda worker: len(worker.queued))
            if len(worker.queued) == _QUEUED or (task := next(left, left)) is left:
                return
            give(worker, task)

    try:
        first = [task for _, task in zip(range(jobs), left, strict=False)]
        # Ctrl-C goes to the whole group. The workers keep it blocked, and are ended from here.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            _flush_output()  # A forked worker would print it again.
            for _ in first:
                workers.append(_Worker(jobs, work if may_fork else None, workers))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for worker, task in zip(workers, first, strict=True):
            if message is not None:
                worker.send(message)
            give(worker, task)
        message = None
        while order:
            deal()
            with selectors.PollSelector() as selector:
                for worker in filter(_Worker.is_awaited, workers):
                    selector.register(worker.results, selectors.EVENT_READ, worker)
                for key, _ in selector.select(0 if order[0].held else None):
                    key.data.receive(name)
            deal()
            if order[0].held:
                if result := order[0].held.popleft():
                    yield pickle.loads(result)
                else:
                    order.popleft()
                    deal()
    finally:
        for worker in workers:
            worker.end()
