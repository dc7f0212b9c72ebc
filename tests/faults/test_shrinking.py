"""A file is cut short after it was opened. tests/torch has the same inside DataLoader workers."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading

import h5py
import numpy as np
import pytest

import fastio
from tests.faults import probes
from tests.faults.effort import effort, tally


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("name", sorted(probes.FORMATS.keys() - {"files"}))
def test_a_file_cut_under_a_reader_gives_the_right_data_or_an_error(name, verify, io, tmp_path):
    options, files = probes.write(name, tmp_path / "data", 700)
    file, rng = max(files, key=lambda file: file.name.startswith("data")), random.Random(0)
    data, last = file.read_bytes(), list(range(680, 700))

    def look(ds):
        questions = {"first": lambda: ds[0], "read": lambda: ds.read(last)}
        return probes.answers({**questions, "batch": lambda: ds.batch(last)})

    # A cut inside a mapping's last page brings no signal: the lost bytes just read as zeros.
    lengths = [0, len(data) - 1, len(data) - 9, *rng.sample(range(len(data)), effort(3, 100))]
    for length, was_read in itertools.product(lengths, [False, True]):
        file.write_bytes(data)
        right = look(fastio.open(tmp_path / "data", **options))
        ds = fastio.open(tmp_path / "data", io=io, verify=verify, **options)
        if was_read:
            ds[650]
        os.truncate(file, length)
        found = look(ds)
        assert len(right) == 3 and found == {name: right[name] for name in found}, length
    tally(2 * len(lengths), "cuts")


@pytest.mark.parametrize("verify", [True, False])
def test_a_cut_in_the_middle_of_an_epoch_ends_it_with_an_error(save, io, verify):
    rng = random.Random(0)
    path = save([{"x": np.full(300, n + 1, "i4"), "n": n} for n in range(2000)])
    data = path.read_bytes()
    for _ in range(effort(5, 300)):
        path.write_bytes(data)
        loader = fastio.Loader(fastio.open(path, io=io, verify=verify), batch_size=64, threads=3)
        cutter = threading.Timer(rng.random() / 200, os.truncate, [path, rng.randrange(2_000_000)])
        cutter.start()
        with pytest.raises(fastio.CorruptDataError, match=path.name):
            while True:
                for batch in loader:
                    assert (batch["x"] == batch["n"][:, None] + 1).all()
        cutter.join()


# Rows that are read alone, rows that go through the cache, and whole datasets.
@pytest.mark.parametrize(("names", "shape"), [("x", (8, 5000)), ("x", (600, 1000)), ("01", (8, 9))])
def test_the_zeros_that_libhdf5_reads_past_a_cut_are_not_passed_on(tmp_path, names, shape):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        for name in names:
            ones = np.ones(shape, "i4")
            file.create_dataset(name, data=ones, chunks=(1, shape[1]), maxshape=(shape[0], None))
    ds = fastio.open(path)
    ds[0]
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(fastio.CorruptDataError, match=r"a\.h5.*cut short"):
        ds[-1]


OTHER_HANDLERS = """
import faulthandler, mmap, os, sys, fastio
ds = fastio.open(sys.argv[1], io="mmap")
with open(sys.argv[1], "rb") as file:
    foreign = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
os.truncate(sys.argv[1], 0)
for change in (faulthandler.enable, faulthandler.disable, faulthandler.enable):
    change()
    try:
        ds[0]
    except fastio.CorruptDataError:
        print("raised", flush=True)
foreign[0]
"""


def test_other_signal_handlers_neither_take_our_faults_nor_lose_theirs(save):
    command = [sys.executable, "-c", OTHER_HANDLERS, save([b"x"])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["raised"] * 3
    assert done.returncode == -signal.SIGBUS and "Fatal Python error: Bus error" in done.stderr
