"""Encoding in several processes, with the results in order.

Runs of records are dealt round, and each worker answers through a pipe of its own. So the order
needs no sorting, a full pipe bounds the memory, and whichever process is killed, the others find
its pipes closed. A ProcessPoolExecutor can hang on its one shared pipe instead.
"""

from __future__ import annotations

import contextlib
import fcntl
import pickle
import signal
import sys
from collections import deque
from collections.abc import Generator
from typing import Any

from fastio._base.extras import imported
from fastio._saving.frames import MOST_RECORDS, Encode, Encoded, runs_of

_AHEAD = 3  # runs that each worker is given before its first answer is taken
_PIPE_BYTES = 1 << 20
_RUN_BYTES = _PIPE_BYTES // 2  # so that a worker goes on while the others' answers are taken


def _serve(encode: Encode, runs: Any, answers: Any, inherited: list[Any]) -> None:
    for pipe in inherited:  # Or the parent's death would not close them.
        pipe.close()
    # As a plain file, since `recv` would copy each answer twice more.
    with (
        contextlib.suppress(EOFError, OSError),
        open(answers.fileno(), "wb", closefd=False) as file,
    ):
        while True:
            run = runs.recv()
            try:
                for encoded in encode(run):
                    pickle.dump(encoded, file)
                    file.flush()
            except Exception as error:
                pickle.dump(error, file)
                file.flush()


class _Worker:
    def __init__(self, encode: Encode, others: list[_Worker]) -> None:
        context = imported("multiprocessing").get_context("fork")
        (runs, self.runs), (self.answers, answers) = context.Pipe(False), context.Pipe(False)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Past the user's quota; it is only slower.
                fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        inherited = [pipe for worker in (*others, self) for pipe in (worker.runs, worker.answers)]
        self.process = context.Process(target=_serve, args=(encode, runs, answers, inherited))
        with runs, answers:
            self.process.start()
        self._file = open(self.answers.fileno(), "rb", closefd=False)  # noqa: SIM115

    def answer(self) -> Encoded:
        try:
            answer = pickle.load(self._file)
        except (EOFError, pickle.UnpicklingError):
            self.process.join()
            code = self.process.exitcode
            how = f"by signal {-code}" if code < 0 else f"with status {code}"
            raise ChildProcessError(f"a worker process ended {how}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def encode_in_order(encode: Encode, numbers: range, jobs: int) -> Generator[Encoded, None, None]:
    """What `encode` gives for these records. One job runs here; closing this ends any others."""
    # glibc keeps free memory up to twice the largest block that it has freed. Until it has freed
    # a large one, it gives each buffer of frames back to the kernel, and the next faults in anew.
    bytes(16 << 20)
    if jobs == 1:
        for run in runs_of(numbers):
            yield from encode(run)
        return
    workers: list[_Worker] = []
    try:
        # Ctrl-C goes to the whole group. The workers keep it blocked, and are ended from here.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(min(jobs, len(numbers))):
                workers.append(_Worker(encode, workers))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield from _deal(numbers, workers)
    finally:
        for worker in workers:
            worker.process.kill()  # It only reads, so it has nothing to finish.
            worker.process.join()


def _deal(numbers: range, workers: list[_Worker]) -> Generator[Encoded, None, None]:
    idle, size = deque(workers * _AHEAD), 1
    asked: deque[tuple[_Worker, int]] = deque()
    while numbers or asked:
        while numbers and idle:
            worker, run, numbers = idle.popleft(), numbers[:size], numbers[size:]
            with contextlib.suppress(BrokenPipeError):  # `answer` says what became of it.
                worker.runs.send(run)
            asked.append((worker, len(run)))
        worker, left = asked.popleft()
        while left:
            encoded = worker.answer()
            left -= encoded.records
            fitting = _RUN_BYTES * encoded.records // max(len(encoded.frames), 1)
            size = max(min(fitting, 2 * size, MOST_RECORDS), 1)
            yield encoded
        idle.append(worker)
