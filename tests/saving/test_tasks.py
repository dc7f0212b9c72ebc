"""Tasks in the caller, on processes and on executors."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from fastio._saving.tasks import in_order, run_all


class RefusedError(Exception):
    def __init__(self, status, reason):
        super().__init__(f"{status}: {reason}")
        self.lock = threading.Lock()


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


@pytest.fixture(params=["caller", "jobs", "forked", "threads", "pool"])
def how(request):
    if request.param in ("threads", "pool"):
        with ThreadPoolExecutor(2) if request.param == "threads" else processes() as executor:
            yield {"executor": executor}
    else:
        yield {"jobs": 1 + (request.param != "caller"), "may_fork": request.param == "forked"}


def test_results_come_in_order_whatever_their_size_and_time(how):
    def work(task):
        time.sleep(0.05 * (task[0] % 7 == 0))
        return [(task[0], k, bytes(3_000_000 * (task[0] == 8))) for k in range(task[0] % 5)]

    tasks = [(n, bytes(200_000)) for n in range(20)]
    assert list(in_order(work, tasks, str, **how)) == [one for task in tasks for one in work(task)]
    assert list(run_all(str, [], str, "None", " tasks", **how)) == []


def test_an_error_keeps_its_type_and_traceback_though_it_does_not_pickle(how):
    def refuse_three(task):
        if task == 3:
            raise RefusedError(429, "slow down")

    with pytest.raises(RefusedError, match=r"^429: slow down$") as caught:
        list(run_all(refuse_three, range(9), str, "Trying", " tasks", **how))
    assert "in refuse_three" in "".join(traceback.format_exception(caught.value))


def test_a_killed_worker_is_an_error_though_its_child_lives_on():
    def work(task):
        if task == 3:
            parent = os.getpid()
            if not os.fork():
                while os.path.exists(f"/proc/{parent}"):  # until the caller has waited for it
                    time.sleep(0.01)
                os._exit(0)
            os.kill(parent, signal.SIGKILL)
        yield task

    with pytest.raises(ChildProcessError, match="by signal 9, at task 3"):
        list(in_order(work, range(9), "task {}".format, jobs=2))
    with processes() as executor, pytest.raises(BrokenExecutor, match="failed at task"):
        list(in_order(os._exit, range(1, 4), "task {}".format, executor=executor))


def test_closing_ends_the_workers():
    results = in_order(lambda task: [os.getpid()], range(10**9), str, jobs=2, may_fork=True)
    with contextlib.closing(results):
        pids = {next(results), next(results)}
    assert len(pids) == 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_what_cannot_go_to_a_process_says_so_and_runs_on_threads():
    lock = threading.Lock()

    def run(**how):
        return list(run_all(lambda task: lock.locked(), [0, 1], str, "Trying", " tasks", **how))

    with pytest.raises(TypeError, match=r"lock.*jobs=1"):
        run(jobs=2)
    with ThreadPoolExecutor(2) as executor:
        assert run(executor=executor) == run(jobs=1) == [False, False]
