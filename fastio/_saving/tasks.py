"""Running tasks in the caller, on processes or on an executor, with their results in order."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import os
import pickle
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from fastio._base.checks import checked_int
from fastio._base.progress import progress
from fastio._saving.parcels import Failure, add_note, pickled
from fastio._saving.processes import Work, on_processes

Task = TypeVar("Task")
Result = TypeVar("Result")

_SUBMITTED = 4096  # tasks that an executor has at once


def check_workers(jobs: Any, executor: Any) -> int:
    """Raises for a user's wrong arguments, and returns `jobs`."""
    if not isinstance(executor, Executor | None):
        advice = "; for Dask, give client.get_executor()" * hasattr(executor, "get_executor")
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}{advice}"
        )
    return checked_int("jobs", jobs, 1)


def in_order(
    work: Callable[[Task], Iterable[Result]],
    tasks: Iterable[Task],
    name: Callable[[Task], str],
    jobs: int = 1,
    executor: Executor | None = None,
    may_fork: bool = False,
) -> Generator[Result, None, None]:
    """All that `work` yields for the first task, then for the second, and so on.

    An error of `work` keeps its type and traceback. Closing the generator ends the workers.

    Args:
        work: Takes a task. It is pickled once, with its secrets, and may be a lambda.
        tasks: They are taken only a little ahead of the results.
        name: Says which task it was whose worker was killed.
        jobs: How many processes work. One is the caller itself.
        executor: Runs the tasks instead. It may run one twice.
        may_fork: For a caller that knows all the code in its process, as the command does. Forked
            workers start sooner.
    """
    if executor is not None:
        results = _on_executor(work, tasks, name, executor)
    elif jobs > 1:
        results = on_processes(work, tasks, name, jobs, may_fork)
    else:
        results = (result for task in tasks for result in work(task))
    with contextlib.closing(results):
        for result in results:
            if isinstance(result, Failure):
                raise result.error
            yield result


def run_all(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    name: Callable[[Task], str],
    title: str,
    unit: str,
    jobs: int = 1,
    executor: Executor | None = None,
    may_fork: bool = False,
) -> Generator[Result, None, None]:
    """As `in_order`, with one result for each task, and a progress bar that counts them."""
    jobs = min(check_workers(jobs, executor), max(len(tasks), 1))
    results = in_order(lambda task: [function(task)], tasks, name, jobs, executor, may_fork)
    with contextlib.closing(results), progress(title, len(tasks), unit) as advance:
        for result in results:
            advance(1)
            yield result


class _Parcel:
    """A value that any executor's pickler can take. An executor of threads never pickles it."""

    def __init__(self, value: Any, data: bytes | None = None) -> None:
        self._value, self._data = value, data

    def __reduce__(self) -> tuple[Any, ...]:
        self._data = self._data or pickled(self._value)
        return _Parcel, (None, self._data)

    def open(self) -> Any:
        """Here and not in unpickling, where a failure would break the executor."""
        return pickle.loads(self._data) if self._value is None and self._data else self._value


def _run(work: _Parcel, task: _Parcel, nonce: bytes) -> list[Any] | Failure:
    """`nonce` keeps Dask from answering with the result of an earlier, equal call."""
    try:
        return list(work.open()(task.open()))
    except Exception as error:
        return Failure(error)


@contextlib.contextmanager
def _executing(task: str) -> Iterator[None]:
    """For the executor's own errors, such as that of a worker that was killed."""
    try:
        yield
    except Exception as error:
        add_note(error, f"The executor failed at {task}.")
        raise


def _on_executor(
    work: Work, tasks: Iterable[Any], name: Callable[[Any], str], executor: Executor
) -> Generator[Any, None, None]:
    """A failure comes as soon as it is known, before the results of any earlier tasks."""
    parcel, nonce, left = _Parcel(work), os.urandom(16), iter(tasks)
    if not isinstance(executor, concurrent.futures.ThreadPoolExecutor):
        parcel.__reduce__()  # Each executor has its own way of hiding why pickling failed.
    order: deque[Future[Any]] = deque()
    running: dict[Future[Any], Any] = {}
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    try:
        while True:
            for task in itertools.islice(left, _SUBMITTED - len(order)):
                with _executing(name(task)):
                    order.append(future := executor.submit(_run, parcel, _Parcel(task), nonce))
                running[future] = task
                future.add_done_callback(ended.put)
            if not order:
                return
            while order[0] in running:
                with _executing(name(running.pop(future := ended.get()))):
                    result = future.result()
                if isinstance(result, Failure):
                    yield result
            yield from order.popleft().result()
    finally:
        for future in reversed(order):
            future.cancel()
