"""Encoding in several processes, with the results in order.

Runs of records are dealt round, and each worker answers through a pipe of its own. So the order
needs no sorting, a full pipe bounds the memory, and when the command dies, however it does, its
workers find their pipes closed and leave.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Generator
from typing import Any, BinaryIO, NoReturn

from fastio.cli._encoder import PIECE_BYTES, Encoder, Piece
from fastio.cli._sizes import Pace

_AHEAD = 4  # runs that each worker is given before its first answer is taken
_PIPE_BYTES = 1 << 20


def _send(pipe: BinaryIO, value: Any) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _serve(encode: Encoder, runs: BinaryIO, answers: BinaryIO) -> None:
    while True:
        start, stop = pickle.load(runs)
        try:
            for piece in encode(start, stop):
                _send(answers, piece)
        except Exception as error:
            _send(answers, error)


class _Worker:
    def __init__(self, encode: Encoder, others: list[_Worker]) -> None:
        runs, answers = os.pipe(), os.pipe()
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Past the user's quota; it is only slower.
                fcntl.fcntl(answers[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._runs, self._answers = os.fdopen(runs[1], "wb"), os.fdopen(answers[0], "rb")
        self._pid = os.fork()
        if not self._pid:
            self._work(encode, others, runs[0], answers[1])
        os.close(runs[0])
        os.close(answers[1])

    def _work(self, encode: Encoder, others: list[_Worker], runs: int, answers: int) -> NoReturn:
        try:
            for worker in (*others, self):
                worker._close_pipes()
            _serve(encode, os.fdopen(runs, "rb"), os.fdopen(answers, "wb"))
        finally:
            os._exit(1)

    def ask(self, start: int, stop: int) -> None:
        with contextlib.suppress(BrokenPipeError):  # `answer` says what became of it.
            _send(self._runs, (start, stop))

    def answer(self) -> Piece:
        try:
            answer = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            code = self.end()
            how = f"by signal {-code}" if code < 0 else f"with status {code}"
            raise ChildProcessError(f"a worker process ended {how}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _close_pipes(self) -> None:
        self._answers.close()
        with contextlib.suppress(BrokenPipeError):
            self._runs.close()

    def end(self) -> int:
        pid, self._pid = self._pid, 0
        if not pid:
            return 0
        os.kill(pid, signal.SIGKILL)  # It only reads, so it has nothing to finish.
        self._close_pipes()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def encode_in_parallel(
    encode: Encoder, start: int, stop: int, jobs: int
) -> Generator[Piece, None, None]:
    """What `encode(start, stop)` yields. Closing it ends the workers."""
    workers: list[_Worker] = []
    try:
        # Ctrl-C goes to the whole group. The workers keep it blocked, and are ended from here.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(min(jobs, stop - start)):
                workers.append(_Worker(encode, workers))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        pace = Pace(PIECE_BYTES * 3 // 4, 4096)
        idle = deque(workers * _AHEAD)
        asked: deque[tuple[_Worker, int]] = deque()
        while start < stop or asked:
            while start < stop and idle:
                worker, count = idle.popleft(), min(pace.step, stop - start)
                worker.ask(start, start + count)
                asked.append((worker, count))
                start += count
            worker, count = asked.popleft()
            while count:
                piece = worker.answer()
                pace.took(piece.records, len(piece.frames))
                count -= piece.records
                yield piece
            idle.append(worker)
    finally:
        for worker in workers:
            worker.end()
