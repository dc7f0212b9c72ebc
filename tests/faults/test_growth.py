"""Ten times the job takes about ten times the work and memory, whichever way the job grows.

The quick version counts Python's calls and allocations, which do not depend on the machine's load.
The long one takes processor time and resident memory, at ten times the benchmarks' workloads.
"""

import ctypes
import gc
import gzip
import itertools
import json
import multiprocessing
import re
import resource
import shutil
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastio
from tests.faults import probes
from tests.faults.effort import SOAK, effort

pytestmark = [
    pytest.mark.skipif(SOAK and sys.platform != "linux", reason="it reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

NOISE = np.random.default_rng(0).integers(0, 256, 2**20, np.uint8)


def save(path, records, **options):
    with fastio.Saver(path, **options) as saver:
        for record in records:
            saver.save(record)
    return path


def epoch(source, batch_size=256, collate=None, **options):
    """With pread, since the pages of a mapped file would count as resident."""
    ds = fastio.open(source, io="pread", **options)
    for indices in fastio.Loader(range(len(ds)), batch_size, threads=0):
        ds.batch(indices, collate)


# Each job prepares its input, and returns the work to measure.


def tokens(path, count):
    lengths = np.random.default_rng(0).lognormal(5.2, 0.7, 1000).clip(8, 1024).astype(int)
    rows = itertools.cycle([NOISE[:length].astype("i4") for length in lengths])
    return lambda: epoch(save(path, ((next(rows), n) for n in range(count))))


def images(path, count):
    image = NOISE[: 3 * 64 * 64].reshape(3, 64, 64)
    return lambda: epoch(save(path, ((image, n) for n in range(count))))


def gzjson(path, count):
    member = gzip.compress(json.dumps({"x": NOISE[:1300].tolist()}).encode())
    path.mkdir()
    (path / "data.bin").write_bytes(member * count)
    lines = (f"{n}\t{n * len(member)}\t{(n + 1) * len(member)}\n" for n in range(count))
    (path / "index.txt").write_text("".join(lines))
    return lambda: epoch(path)


def binaries(path, count):
    (path / "class").mkdir(parents=True)
    for n in range(count):
        data = NOISE[: 100_000 * (1 + n % 3)].tobytes()
        (path / "class" / str(n)).write_bytes(data if n % 10 else gzip.compress(data, 1))
    return lambda: epoch(path, 32, {0: fastio.Pad(dtype="int16", shift=1)}, format="files")


def hdf5_shards(path, count):
    path.mkdir()
    rows = np.resize(NOISE // 64, (effort(20, 1500), 3, 36, 60))
    with h5py.File(path / "0.h5", "w") as file:
        file.create_dataset("data", data=rows, chunks=(1, 3, 36, 60), compression="gzip")
    for n in range(1, count):
        shutil.copy(path / "0.h5", path / f"{n}.h5")
    return lambda: epoch(path, 64)


def record_size(path, nbytes):
    record = np.resize(NOISE // 64, nbytes)
    return lambda: epoch(save(path, [record], compression="zstd"))


def batch_size(path, count):
    save(path, (NOISE[: n % 300] for n in range(count)))
    return lambda: epoch(path, count, fastio.Pad(dtype="int32", mask="mask"))


def fields(path, count):
    return lambda: epoch(save(path, [{str(n): NOISE[:3] for n in range(count)}] * 4))


def nested_items(path, count):
    return lambda: epoch(save(path, [{"x": [{"n": [n, None]} for n in range(count)]}]))


def schemas(path, count):
    return lambda: list(fastio.open(save(path, ({str(n): n} for n in range(count)))))


def keys(path, count):
    def work():
        with fastio.Saver(path) as saver:
            for n in range(count):
                saver.save(n, key=str(n))
        ds = fastio.open(path)
        assert all(ds.index_of(str(n)) == n for n in range(0, count, 7))

    return work


def appends(path, count):
    def work():
        for n in range(count):
            save(path, [NOISE[: n % 50]], mode="a")
        epoch(path)

    return work


def shards(path, count):
    return lambda: epoch(save(path, range(count), shard_size=1))


def buckets(path, count):
    lengths = np.random.default_rng(0).integers(1, 1000, count)
    return lambda: sum(map(len, fastio.BucketSampler(lengths, max_tokens=20_000)))


def records_of(name):
    def job(path, count):
        probes.write(name, path, count)
        return lambda: epoch(path)

    job.__name__ = name
    return job


JOBS = {
    tokens: effort(1000, 400_000),
    images: effort(300, 40_000),
    gzjson: effort(30, 3000),
    binaries: effort(32, 600),
    hdf5_shards: effort(4, 8),
    record_size: effort(10**6, 10**8),
    batch_size: effort(500, 100_000),
    fields: effort(100, 6500),
    nested_items: effort(1000, 100_000),
    schemas: effort(100, 5000),
    keys: effort(500, 100_000),
    appends: effort(8, 200),
    shards: effort(8, 200),
    buckets: effort(5000, 400_000),
    **{
        records_of(name): effort(100, 10_000)
        for name in ("datasaver", "jsonl", "lmdb", "npz", "tfrecord")
    },
}


def counted(work):
    """Calls, and the most bytes that Python and NumPy held."""
    calls = itertools.count()
    tracemalloc.start()
    sys.setprofile(lambda *event: next(calls))
    try:
        work()
        return next(calls), tracemalloc.get_traced_memory()[1]
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


def resident(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def timed(work):
    """Processor seconds outside the kernel, and the most bytes that the process gained."""
    here, there = multiprocessing.Pipe()

    def measure():
        gc.freeze()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")  # forgets this process's peak
        before, start = resident("VmRSS"), user_seconds()
        work()
        there.send((user_seconds() - start, resident("VmHWM") - before))

    child = multiprocessing.get_context("fork").Process(target=measure)
    child.start()
    child.join()
    assert child.exitcode == 0
    return here.recv()


def user_seconds():
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime


def assert_in_step(job, size, folder):
    costs = []
    # The first run only pays for imports.
    for measure, count in [(counted, 2), *((effort(counted, timed), size * k) for k in (1, 10))]:
        (folder / str(count)).mkdir()
        costs.append(measure(job(folder / str(count) / "data", count)))
        shutil.rmtree(folder / str(count))
    (work, memory), (more_work, more_memory) = costs[1:]
    print(f"\nwork {work:.3g} to {more_work:.3g}, MB {memory / 1e6:.1f} to {more_memory / 1e6:.1f}")
    # A square law gives a hundred times. Caches make a larger job somewhat slower for its size.
    assert more_work < effort(13 * work, 25 * work + 0.1), "the work grows faster than the job"
    assert more_memory < 13 * memory + 2**20, "the memory grows faster than the job"


def assert_named_in_step(name, folder):
    (job,) = (job for job in JOBS if job.__name__ == name)
    assert_in_step(job, JOBS[job], folder)


@pytest.mark.parametrize("name", [job.__name__ for job in JOBS])
def test_costs_grow_in_step_with_the_job(name, tmp_path):
    if SOAK:  # The room that earlier tests left in the heap would hide the smaller job's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(assert_named_in_step, name, tmp_path).result()
    else:
        assert_named_in_step(name, tmp_path)


def square_work(path, count):
    return lambda: sum(abs(0) for _ in range(count * count // effort(2000, 10)))


def square_memory(path, count):
    return lambda: (np.ones(count * count * 3, "u1"), sum(abs(0) for _ in range(effort(0, 10**6))))


@pytest.mark.parametrize(("what", "job"), [("work", square_work), ("memory", square_memory)])
def test_a_square_law_would_be_noticed(what, job, tmp_path):
    with pytest.raises(AssertionError, match=f"the {what} grows faster"):
        assert_in_step(job, 1000, tmp_path)
