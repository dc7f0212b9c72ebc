"""A real saver, in a process of its own, gets SIGKILL and is started again."""

import mmap
import os
import random
import shutil
import signal
import struct
import time
import traceback

import pytest

import fastio
from tests.faults.effort import effort, tally
from tests.faults.jobs import (
    LARGE,
    Job,
    Ledger,
    LiveSaver,
    check,
    check_appending,
    make_old,
    read_runs,
    record,
    work,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class SharedLedger(Ledger):
    """Keeps its `flushed` where the parent can read it after the kill."""

    def __init__(self, runs, memory):
        self.runs, self.memory = list(runs), memory

    @property
    def flushed(self):
        return struct.unpack("q", self.memory)[0]

    @flushed.setter
    def flushed(self, count):
        self.memory[:] = struct.pack("q", count)


def start(function):
    """Forks, and returns the child's id once it is running. It waits to be killed when done."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(writing, b"!")
            function()
            time.sleep(60)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.read(reading, 1)
    os.close(reading)
    os.close(writing)
    return pid


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def test_a_kill_loses_no_flushed_record(job, tmp_path):
    rng, kills, in_mid_run = random.Random(0), 0, 0
    for _ in range(effort(1, 17)):
        path, runs, memory = tmp_path / "job" / "data", [], mmap.mmap(-1, 8)
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        for run in range(10):
            run += LARGE * (run == 4)
            ledger = SharedLedger(runs, memory)
            pid = start(lambda: work(job, path, run, ledger, rng, 2000))  # noqa: B023
            # Half of the kills come as it opens the file. The rest wait for it, however slow it is.
            deadline, patient = time.monotonic() + 30, run % 2
            while patient and ledger.flushed <= len(runs) and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(rng.random() * 0.02)
            kill(pid)
            known = Ledger([*runs, *[run] * 2000], max(ledger.flushed, len(runs)), bool(runs))
            known.whole = len(runs) + 2000
            before, runs = len(runs), check(job, path, known, rng.choice(["mmap", "pread"]))
            kills, in_mid_run = kills + 1, in_mid_run + (before < len(runs) < known.whole)
        check_appending(job, path, runs)
    tally(kills, "kills")
    tally(in_mid_run, "of them with the run partly saved")


def test_a_kill_before_the_first_flush_keeps_the_old_records(job, tmp_path):
    rng, path, memory = random.Random(0), tmp_path / "data", mmap.mmap(-1, 8)
    old, kills = make_old(job, path, rng, 70), effort(3, 60)

    def replace():
        with job.open(path, "w") as saver:
            while True:
                saver.save(record(len(saver), 1))
                memory[0] = len(saver) > 60

    for number in range(kills):
        memory[0], deadline = 0, time.monotonic() + 30
        pid = start(replace)
        while number % 3 and not memory[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(rng.random() * 0.01)
        kill(pid)
        assert read_runs(job, path) == old
    check_appending(job, path, old[0])
    tally(kills, "kills while replacing")


def test_a_reader_beside_a_running_saver_sees_whole_records(job, tmp_path):
    path, memory = tmp_path / "data", mmap.mmap(-1, 8)
    ledger, count = SharedLedger([], memory), effort(400, 4000)
    work(job, path, 0, ledger, random.Random(0), 1)

    def save_in_many_runs():
        for _ in range(count // 20):
            work(job, path, 0, ledger, random.Random(0), 20)

    pid, seen, deadline = start(save_in_many_runs), 0, time.monotonic() + 120
    try:
        while seen <= count:
            least = max(ledger.flushed, seen)
            seen = len(read_runs(job, path, "mmap" if seen % 2 else "pread")[0])
            assert seen >= least and time.monotonic() < deadline
    finally:
        kill(pid)


def test_the_lock_dies_with_its_saver_though_a_child_lives_on(tmp_path):
    path, memory = tmp_path / "data", mmap.mmap(-1, 8)
    reading, writing = os.pipe()

    def save_and_fork():
        saver = Job().open(path)
        if os.fork() == 0:
            os.close(writing)
            memory[0] = 1
            os.read(reading, 1)  # until the test ends
            os._exit(0)
        time.sleep(60)
        saver.close()

    pid, deadline = start(save_and_fork), time.monotonic() + 30
    try:
        while not memory[0] and time.monotonic() < deadline:
            time.sleep(0.002)
        with pytest.raises(BlockingIOError):
            fastio.Saver(path, "a")
    finally:
        kill(pid)
    try:
        check_appending(Job(), path, [])
    finally:
        os.close(reading)
        os.close(writing)


def test_appending_starts_afresh_on_the_empty_file_that_a_kill_can_leave(tmp_path):
    """Where there are no hard links, a saver claims its name before it fills it."""
    (tmp_path / "data").touch()
    check_appending(Job(), tmp_path / "data", [])


def test_appending_carries_on_wherever_a_live_saver_was_cut_off(tmp_path):
    """Between a schema and its first record, for one."""
    path, records = tmp_path / "data", [{"a": 0}, {"b": 1}]
    with LiveSaver(path) as saver:
        saver.save(records[0])
        saver.flush()
        flushed = path.stat().st_size
        saver.save(records[1])
        data = path.read_bytes()
    for length in range(flushed, len(data), effort(7, 1)):
        path.write_bytes(data[:length])
        with LiveSaver(path, "a") as saver:
            for rest in records[len(saver) :]:
                saver.save(rest)
        assert list(fastio.open(path)) == records, length
