"""A million batches and ten thousand opens leave the process as they found it."""

import contextlib
import ctypes
import gc
import os
import sys

import numpy as np
import pytest

import fastio
from fastio._storage.cache import pieces
from tests.faults import probes
from tests.faults.effort import effort, tally
from tests.samples import tokens

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


class _HeapUse(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t)]
    _fields_ += [("between", ctypes.c_size_t * 2), ("used", ctypes.c_size_t)]
    _fields_ += [("after", ctypes.c_size_t * 2)]


@pytest.fixture(autouse=True)
def _quick_collections():
    """Each collection would otherwise walk all that torch and transformers have made."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def holdings():
    """Bytes in use from malloc show a small leak that the resident size would hide."""
    gc.collect()
    pieces._keeper.look()  # It forgets closed datasets by itself, but only once a second.
    sys._clear_type_cache()  # It keeps thousands of the names that were last looked up.
    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("it needs glibc 2.33")
    libc.mallinfo2.restype = _HeapUse
    heap = libc.mallinfo2()
    with open("/proc/self/maps") as maps:
        mappings = sum("/" in line for line in maps)
    return {
        "bytes": heap.used + heap.mapped,
        "objects": sys.getallocatedblocks(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": mappings,
        "threads": len(os.listdir("/proc/self/task")),
    }


def assert_no_growth(step, count):
    """A leak grows in nearly every stretch of steps, so the stretches vote until it is clear.

    One or two can't tell. Freed blocks that malloc keeps at hand count as used, and pile up for
    the first few stretches. And the table of a weak dictionary is rebuilt now larger, now smaller.
    """
    allowed = {"bytes": min(16 * count // 3, 200_000), "objects": min(count // 6, 200)}

    def stretch(number):
        for k in range(count // 3 + 1):
            step(number * count + k)
        return holdings()

    marks = [stretch(0)]
    leads = dict.fromkeys(marks[0], 0)  # the stretches that grew, less those that did not
    while leads and len(marks) < 40:
        marks.append(stretch(len(marks)))
        for name in list(leads):
            leads[name] += 1 if marks[-1][name] - marks[-2][name] > allowed.get(name, 0) else -1
            assert leads[name] < 10, f"{name} grow: {[mark[name] for mark in marks]}"
            if leads[name] == -2:
                del leads[name]
    for name in leads:  # It goes up and down by turns. A leak would still lift its lows.
        early, late = (min(mark[name] for mark in some) for some in (marks[10:20], marks[30:]))
        assert late - early <= 20 * allowed.get(name, 0), f"{name} grow from {early} to {late}"


@pytest.mark.parametrize(
    ("leak", "count"), [(lambda: bytearray(1000), 6000), (object, 60_000), (lambda: os.dup(0), 60)]
)
def test_a_leak_would_be_noticed(leak, count):
    """The counts outweigh what the threads of earlier tests may still let go of."""
    kept = []
    with pytest.raises(AssertionError, match="grow"):
        assert_no_growth(lambda k: kept.append(leak()), count)
    for fd in kept * (type(kept[0]) is int):
        os.close(fd)


def test_batches_leave_nothing(save):
    records = [{**record, "text": "a", "more": [None]} for record in tokens(300)]
    paths = save(records), save(records, "packed.fio", compression="zstd")
    sets = [fastio.open(path, io=io) for path in paths for io in ("mmap", "pread")]
    sets.append(fastio.concat([sets[0].map(dict), sets[1].subset(range(100))]))
    rules = [None, fastio.Pad(dtype="int64", mask="mask"), fastio.Pack(offsets="offsets")]
    indices = np.random.default_rng(0).integers(0, 300, (97, 8))

    def step(k):
        ds, chosen = sets[k % 5], indices[k % 97]
        ds.batch(chosen, rules[k % 3])
        if k % 7 == 0:
            ds.read(chosen)
            with pytest.raises(ValueError):
                ds.batch(chosen, fastio.Pad(length=0))

    assert_no_growth(step, count := effort(6000, 1_000_000))
    tally(count, "batches")


def opening(name, folder):
    """A step that opens and reads a file of that format, and now and then a damaged one."""
    options, _ = probes.write(name, folder / "data", 5)
    _, files = probes.write(name, folder / "cut", 5)
    os.truncate(files[0], files[0].stat().st_size // 2)

    def step(k):
        ds = fastio.open(folder / "data", io=["mmap", "pread"][k % 2], **options)
        ds.batch([4, 0])
        if k % 3:
            ds.close()
        if k % 5 == 0:
            with contextlib.suppress(fastio.FastioError):
                list(fastio.open(folder / "cut", **options))

    return step


@pytest.mark.parametrize("name", sorted(probes.FORMATS))
def test_opens_leave_nothing(name, tmp_path):
    assert_no_growth(opening(name, tmp_path), count := effort(150, 10_000))
    tally(count, "opens")


def test_the_smallest_leak_in_each_open_would_be_noticed_beside_h5py(tmp_path):
    step, malloc = opening("hdf5", tmp_path), ctypes.CDLL(None).malloc
    with pytest.raises(AssertionError, match="bytes grow"):
        assert_no_growth(lambda k: (step(k), malloc(1)), 150)


def test_epochs_and_savers_leave_nothing(save, tmp_path):
    ds = fastio.open(save(tokens(40)))

    def step(k):
        loader = fastio.Loader(ds, batch_size=8, threads=2, transform=dict if k % 2 else None)
        next(iter(loader))
        assert len(list(loader)) == 5
        with fastio.Saver(tmp_path / "new", "w", shard_size=10**6) as saver:
            saver.save({"k": k})

    assert_no_growth(step, count := effort(60, 3000))
    tally(count, "loaders and savers")
