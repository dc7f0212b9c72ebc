"""Readers, kills and eviction at once, on a format that has no checksum."""

import contextlib
import itertools
import os
import random
import shutil
import time

import numpy as np
import psutil

from fastio._storage.cache import room
from tests.faults.effort import effort, tally
from tests.remote.mocks import Web
from tests.remote.support import cache_nbytes, has_ended, helpers, start, until, write_npy

BOUND = 3_000_000

# Nine in ten batches are of rows that stay in the cache, so that reads race with the evictions
# rather than wait for the server.
READER = """
    import itertools, threading
    ds = fastio.open(sys.argv[1], io=sys.argv[2])
    counts = np.memmap(sys.argv[3], np.int64, "r+")[int(sys.argv[4]) :]

    def read(thread):
        rng = np.random.default_rng()
        for step in itertools.count():
            first = 0 if step % 10 else rng.integers(len(ds) - 500)
            numbers = rng.integers(first, first + 500, 64)
            wrong = (ds.batch(numbers) != rows(numbers)).any(axis=1).sum()
            counts[thread] += len(numbers)
            counts[2 + thread] += wrong

    threading.Thread(target=read, args=[1]).start()
    read(0)
"""


def test_no_read_is_wrong_under_kills_and_eviction(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(BOUND))
    write_npy(tmp_path / "rows.npy", 8000)
    counts = np.memmap(tmp_path / "counts", np.int64, "w+", shape=(3, 4))
    rng, seen, upsets = random.Random(0), [], 0

    def reader(k):
        io = "pread" if k == 2 else "mmap"
        return start(READER, f"{web.url}/rows.npy", io, tmp_path / "counts", 4 * k)

    def stop(one):
        seen.extend(helpers(one.pid))
        one.kill()
        assert one.communicate()[1] == ""

    with Web(tmp_path) as web:
        readers = [reader(k) for k in range(3)]
        try:
            for upset in itertools.cycle(["helper", "clear", "reader", "clear", "delete"]):
                k = rng.randrange(3)
                before = counts[k, :2].copy()
                until(lambda: (counts[k, :2] > before).all() or readers[k].poll())  # noqa: B023
                time.sleep(rng.uniform(0, 0.3))
                assert all(one.poll() is None for one in readers) and not counts[:, 2:].any()
                with contextlib.suppress(FileNotFoundError), room.unchanged():
                    assert cache_nbytes() <= BOUND
                if upsets >= effort(5, 100) and counts[:, :2].sum() >= effort(20_000, 1_000_000):
                    break
                if upset == "reader":
                    stop(readers[k])
                    readers[k] = reader(k)
                elif upset == "helper":
                    with contextlib.suppress(psutil.Error):
                        [helper.kill() for helper in helpers(readers[k].pid)]
                elif upset == "clear":
                    room.clear()
                else:
                    shutil.rmtree(os.environ["FASTIO_CACHE_DIR"], ignore_errors=True)
                upsets += 1
        finally:
            for one in readers:
                one.kill() if one.returncode is not None else stop(one)
    until(lambda: all(map(has_ended, seen)))
    assert not counts[:, 2:].any()
    tally(int(counts[:, :2].sum()), f"reads from a store, under {upsets} kills and evictions")
