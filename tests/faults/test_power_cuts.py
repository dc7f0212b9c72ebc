"""The power fails between any two system calls, in a job that has been through other mishaps."""

import contextlib
import errno
import random
import re
import sys
import traceback

import pytest

from fastio import FastioError
from tests.faults.effort import effort, tally
from tests.faults.jobs import JOBS, Ledger, check, check_appending, check_replacing, make_old, work
from tests.faults.simulated_disk import Killed, leave_behind


def watch(disk, ledger):
    """A list that gains the disk's state and the ledger's before each call."""
    moments = []
    disk.before_call = lambda: moments.append((list(disk.nodes), ledger.copy()))
    return moments


def cut_power(job, moments, rng, folder):
    for nodes, ledger in moments:
        leave_behind(nodes, rng, folder)
        runs = check(job, folder / "data", ledger, rng.choice(["mmap", "pread"]))
        if rng.random() < 0.3:
            check_appending(job, folder / "data", runs)
    return len(moments)


def two_runs(job, disk, rng):
    ledger = Ledger()
    moments = watch(disk, ledger)
    work(job, disk.root / "data", 0, ledger, rng, 40)
    work(job, disk.root / "data", 1, ledger, rng, 35)
    disk.before_call()
    return moments


def test_a_power_cut_loses_no_flushed_record(job, new_disk, tmp_path):
    cuts = 0
    for seed in range(effort(1, 12)):
        rng = random.Random(seed)
        moments = two_runs(job, new_disk(rng), rng)
        chosen = rng.sample(moments, min(len(moments), effort(80, 10_000)))
        cuts += cut_power(job, chosen, rng, tmp_path / "after")
    tally(cuts, "power cuts")


@pytest.mark.parametrize("mishap", [Killed, errno.EIO], ids=["kill", "EIO"])
def test_a_restart_makes_safe_what_it_builds_on(job, mishap, new_disk, tmp_path):
    """The first run leaves things that are only in the cache, and the second takes them as read."""
    cuts = 0
    for seed in range(effort(1, 3)):
        disk = new_disk(random.Random(seed))
        work(job, disk.root / "data", 0, Ledger(), disk.rng, 30)
        for call in [k for k, name in enumerate(disk.calls) if name == "sync"]:
            disk, ledger = new_disk(random.Random(seed)), Ledger()
            disk.failures[call] = mishap
            with pytest.raises((Killed, OSError)):
                work(job, disk.root / "data", 0, ledger, disk.rng, 30)
            disk.dead, rng = False, random.Random(f"{seed} {call}")
            moments = watch(disk, ledger)
            work(job, disk.root / "data", 1, ledger, rng, 2)
            disk.before_call()
            chosen = effort([rng.choice(moments), moments[-1], moments[-1]], moments)
            cuts += cut_power(job, chosen, rng, tmp_path / "after")
    tally(cuts, "power cuts after a restart")


def test_a_torn_header_does_not_fall_back_on_one_that_a_failed_sync_lost(new_disk, tmp_path):
    job, rng, ledger = JOBS[0], random.Random(0), Ledger()
    disk = new_disk(rng)
    work(job, disk.root / "data", 0, ledger, rng, 5)
    syncs = [k for k, name in enumerate(disk.calls) if name == "sync"]
    for seed in range(8):
        disk, ledger = new_disk(random.Random(seed)), Ledger()
        disk.failures[syncs[-3]] = errno.EIO  # the first of `close`, with a slot still unsynced
        with pytest.raises(OSError):
            work(job, disk.root / "data", 0, ledger, random.Random(0), 5)
        assert ledger.flushed == 5
        moments = watch(disk, ledger)
        work(job, disk.root / "data", 1, ledger, rng, 1)
        cut_power(job, moments * 3, rng, tmp_path / "after")


@pytest.mark.parametrize(("count", "flushes"), [(3, 0.06), (45, 0), (90, 0.02)])
def test_replacing_leaves_the_old_records_until_a_flush(job, new_disk, tmp_path, count, flushes):
    cuts, path = 0, tmp_path / "after" / "data"
    for seed in range(effort(1, 10)):
        rng, ledger = random.Random(seed), Ledger()
        disk = new_disk(rng)
        old = make_old(job, disk.root / "data", rng, 70)
        moments = watch(disk, ledger)
        work(job, disk.root / "data", 1, ledger, rng, count, mode="w", flushes=flushes)
        disk.before_call()
        swapping = [moment for moment in moments if moment[1].flushing and not moment[1].flushed]
        for nodes, then in effort([*rng.sample(moments, 8), *swapping[-16:]], moments * 2):
            leave_behind(nodes, rng, path.parent)
            check_appending(job, path, check_replacing(job, path, old, then))
            cuts += 1
    tally(cuts, "power cuts while replacing")


@pytest.mark.parametrize("mishap", [Killed, errno.EIO], ids=["kill", "EIO"])
def test_replacing_again_makes_safe_what_a_mishap_has_left(job, mishap, new_disk, tmp_path):
    """The second saver replaces too, and must keep what the first left until its own flush."""

    def replace_until(call):
        disk, ledger = new_disk(random.Random(0)), Ledger()
        old = make_old(job, disk.root / "data", disk.rng, 70)
        first = len(disk.calls)
        disk.failures[first + call] = mishap
        with contextlib.suppress(Killed, OSError):
            work(job, disk.root / "data", 1, ledger, disk.rng, 45, mode="w", flushes=0)
        disk.dead = False
        disk.failures.clear()
        return disk, old, ledger, disk.calls[first:]

    cuts, rng, after = 0, random.Random(0), tmp_path / "after" / "data"
    calls = [k for k, name in enumerate(replace_until(10**6)[3]) if name != "write"]
    for call in effort(rng.sample(calls[-14:], 4), calls):
        disk, old, ledger, _ = replace_until(call)
        check_replacing(job, disk.root / "data", old, ledger)
        moments = watch(disk, ledger)
        with contextlib.suppress(KeyError, FileExistsError), job.open(disk.root / "data", "w"):
            raise KeyError
        disk.before_call()
        for nodes, _ in effort(rng.sample(moments, min(len(moments), 4)), moments * 2):
            leave_behind(nodes, rng, after.parent)
            check_appending(job, after, check_replacing(job, after, old, ledger))
            cuts += 1
    tally(cuts, "power cuts after a failed replacement")


def _caller():
    """Which line of the saver is syncing, and for a loop, on which turn."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        name = frame.f_code.co_name
        in_saver = re.search("_storage/disk|_formats/fio", frame.f_code.co_filename)
        if in_saver and name not in ("sync", "sync_folder"):
            return name, line, frame.f_locals.get("offset") if name == "commit" else None


@pytest.mark.parametrize("job", JOBS[:1], ids=str, indirect=True)
def test_the_simulation_notices_each_missing_sync(job, new_disk, tmp_path):
    callers = {}
    disk = new_disk(random.Random(0))
    disk.skips_sync = lambda: callers.setdefault(_caller(), False)
    work(job, disk.root / "data", 0, Ledger(), disk.rng, 20)
    # The last sync of all only puts a second copy of the header on the disk.
    needed = [caller for caller in callers if caller != list(callers)[-1]]
    assert len(needed) >= 4
    for missing in needed:
        with pytest.raises((AssertionError, FastioError)):
            for seed in range(20):
                disk = new_disk(rng := random.Random(seed))
                disk.skips_sync = lambda missing=missing: _caller() == missing
                cut_power(job, two_runs(job, disk, rng), rng, tmp_path / "after")
