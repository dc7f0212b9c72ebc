"""Each system call of a saver fails in turn, and Ctrl-C comes at each step."""

import contextlib
import errno
import gc
import inspect
import random
import re
import sys
import traceback

import pytest

import fastio
from tests.faults.effort import effort, tally
from tests.faults.jobs import (
    LARGE,
    Ledger,
    check,
    check_appending,
    check_replacing,
    make_old,
    record,
    work,
)
from tests.faults.simulated_disk import leave_behind

INTERRUPT = (KeyboardInterrupt,)


def two_runs(job, path, ledger, survives):
    rng = random.Random(1)
    work(job, path, 0, ledger, rng, 22, survives=survives)
    work(job, path, effort(1, LARGE), ledger, rng, 20, survives=survives)


def check_cache_and_disk(job, disk, ledger, tmp_path):
    disk.failures.clear()
    leave_behind(disk.nodes, disk.rng, tmp_path / "after")
    check(job, tmp_path / "after" / "data", ledger)
    check_appending(job, disk.root / "data", check(job, disk.root / "data", ledger))


def test_a_failed_call_loses_no_flushed_record(job, new_disk, tmp_path):
    disk = new_disk(rng := random.Random(0))
    two_runs(job, disk.root / "data", Ledger(), ())
    # The job gives up or carries on, and the trouble passes or stays.
    ways = [
        (error, survives, lasting)
        for error in (errno.ENOSPC, errno.EIO)
        for survives in ((), (OSError,))
        for lasting in (1, 1000)
    ]
    trials = [(call, *way) for call in range(len(disk.calls)) for way in ways]
    trials = effort(rng.sample(trials, 50), trials)
    for call, error, survives, lasting in trials:
        disk, ledger = new_disk(rng), Ledger()
        disk.failures = dict.fromkeys(range(call, call + lasting), error)
        try:
            two_runs(job, disk.root / "data", ledger, survives)
        except OSError as raised:
            assert raised.errno == error
            assert raised.filename.startswith(str(disk.root))
        else:
            assert survives, "the failure went unreported"
        check_cache_and_disk(job, disk, ledger, tmp_path)
    tally(len(trials), "failed calls")


def test_after_a_failed_sync_nothing_reports_success(job, new_disk):
    def fill(saver):
        for number in range(60):
            saver.save(record(number, 0))
        job.flush(saver)

    disk = new_disk(random.Random(0))
    with job.open(disk.root / "data") as saver:
        first = len(disk.calls)
        fill(saver)
        syncs = [k for k, name in enumerate(disk.calls) if name == "sync" and k >= first]
    for call in syncs:
        disk = new_disk(random.Random(0))
        disk.failures[call] = errno.EIO
        saver = job.open(disk.root / "data")
        for attempt in (fill, job.flush, job.flush, fastio.Saver.close):
            with pytest.raises(OSError) as raised:
                attempt(saver)
            assert raised.value.errno == errno.EIO
    tally(len(syncs), "failed syncs")


class Interrupter:
    """Raises KeyboardInterrupt at the nth place in a saver where Python could run a handler."""

    def __init__(self, nth=None):
        self.nth, self.places = nth, []

    def __call__(self, frame, event, argument):
        code = frame.f_code
        # A generator is also "called" to be closed, and Python drops an exception from there.
        if event == "c_return" or (event == "call" and not code.co_flags & inspect.CO_GENERATOR):
            files = code.co_filename + ("contextlib" in code.co_filename) * _caller_file(frame)
            if _SAVER.search(files) and not _is_in_finalizer(frame):
                self.places.append((code.co_name, frame.f_lineno, frame.f_back.f_lineno, event))
                if len(self.places) - 1 == self.nth:
                    raise KeyboardInterrupt

    def __enter__(self):
        sys.setprofile(self)
        return self

    def __exit__(self, *exc_info):
        sys.setprofile(None)


_SAVER = re.compile(r"/fastio/(saver|_storage/disk|_formats/fio/(writer|part_writer))\.py")


def _is_in_finalizer(frame):
    return any(f.f_code.co_name == "__del__" for f, _ in traceback.walk_stack(frame))


def _caller_file(frame):
    return frame.f_back.f_code.co_filename


@pytest.fixture
def no_collector():
    """An interrupted saver must let go of its locks without waiting for a collection."""
    gc.disable()
    yield
    gc.enable()


def test_ctrl_c_loses_no_flushed_record(job, new_disk, tmp_path, no_collector):
    disk = new_disk(rng := random.Random(0))
    with Interrupter() as counter:
        two_runs(job, disk.root / "data", Ledger(), ())
    by_place = {}
    for nth, place in enumerate(counter.places):
        by_place.setdefault(place, []).append(nth)
    trials = [(rng.choice(times), s) for times in by_place.values() for s in ((), INTERRUPT)]
    trials = effort(rng.sample(trials, 50), trials)
    for nth, survives in trials:
        disk, ledger = new_disk(rng), Ledger()
        try:
            with Interrupter(nth):
                two_runs(job, disk.root / "data", ledger, survives)
        except KeyboardInterrupt:
            pass
        except OSError as error:
            assert "A change of shards did not finish" in str(error)
        check_cache_and_disk(job, disk, ledger, tmp_path)
    tally(len(trials), "interrupts")


def test_ctrl_c_while_replacing_leaves_the_old_records_or_the_new(job, new_disk, no_collector):
    def replace(nth, survives):
        disk, ledger = new_disk(random.Random(0)), Ledger()
        old = make_old(job, path := disk.root / "data", disk.rng, 70)
        with contextlib.suppress(KeyboardInterrupt), Interrupter(nth) as interrupter:
            work(job, path, 1, ledger, disk.rng, 60, "w", survives, flushes=0.03)
        check_appending(job, path, check_replacing(job, path, old, ledger))
        return interrupter.places

    rng, firsts = random.Random(0), {}
    for nth, place in enumerate(replace(None, ())):
        firsts.setdefault(place, nth)
    trials = [(nth, survives) for nth in firsts.values() for survives in ((), INTERRUPT)]
    trials = effort(rng.sample(trials, 10), trials)
    for trial in trials:
        replace(*trial)
    tally(len(trials), "interrupts while replacing")
