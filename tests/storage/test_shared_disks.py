"""Saving and reading where locks and inodes are not as on a local disk."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import fastio

EVERY_MODE = """
    import fastio, os, sys, warnings
    from fastio.cli import main
    warnings.simplefilter("ignore", fastio.IncompleteFileWarning)
    os.chdir(sys.argv[1])
    for options in ({}, {"shard_size": 1}):
        path, expected = f"data{len(options)}", []
        for number, mode in enumerate("xawa"):
            expected = [number] if mode == "w" else [*expected, number]
            with fastio.Saver(path, mode, **options) as saver:
                saver.save(number)
                saver.flush()
                assert list(fastio.open(path, io="pread")) == expected
                for other in "aw" if sys.argv[2] == "locks" else "":
                    try:
                        fastio.Saver(path, other, **options)
                    except BlockingIOError:
                        continue
                    sys.exit(f"mode {other} got in beside mode {mode}")
    assert main(["convert", "data1", "data0", "--overwrite", "--shard-size", "1MB"]) == 0
    print(list(fastio.open("data0")), sorted(os.listdir()))
"""
ENDING = "[2, 3] ['data0', 'data1']\n"


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "locks.so"
    source = Path(__file__).with_name("locks.c")
    subprocess.run(
        ["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", library, source], check=True
    )
    return str(library)


@pytest.mark.parametrize("system", ["nfs", "cifs", "dvs"])
def test_every_mode_works_under_the_locks_of(system, shim, program):
    locks = "none" if system == "dvs" else "locks"
    assert program(EVERY_MODE, ".", locks, LD_PRELOAD=shim, FASTIO_TEST_LOCKS=system).endswith(
        ENDING
    )


@pytest.fixture
def fuse(tmp_path):
    if not (shutil.which("bindfs") and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("a real FUSE mount needs bindfs, and access to /dev/fuse")
    below, mount = tmp_path / "below", tmp_path / "mount"
    below.mkdir(), mount.mkdir()
    done = subprocess.run(
        ["bindfs", "--no-allow-other", below, mount], capture_output=True, text=True
    )
    if done.returncode:
        pytest.skip(f"this machine allows no FUSE mount: {done.stderr}")
    yield mount
    subprocess.run([shutil.which("fusermount3") or "fusermount", "-uz", mount], check=True)


def test_every_mode_works_on_fuse(fuse, program):
    assert program(EVERY_MODE, fuse, "locks").endswith(ENDING)


def test_savers_that_start_together_on_fuse_lose_no_record(fuse):
    for trial in range(30):
        path, accepted, barrier = fuse / f"{trial}.fio", [], threading.Barrier(3)

        def work(number, path=path, accepted=accepted, barrier=barrier):
            barrier.wait()
            with contextlib.suppress(BlockingIOError), fastio.Saver(path, "a") as saver:
                saver.save(number)
                accepted.append(number)

        threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert accepted and sorted(fastio.open(path)) == sorted(accepted)


def test_files_whose_inodes_change_are_opened_again(make, program):
    for k in range(40):
        np.save(f"{k}.npy", [k])
        with fastio.Saver(f"{k}.fio") as saver:
            saver.save(k)
    printed = program("""
        import fastio, os, resource, shutil
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        datasets = [fastio.open(f"*.{suffix}", io="pread") for suffix in ("npy", "fio")]
        for name in os.listdir():
            os.rename(shutil.copy2(name, "copy"), name)
        print([int(ds.batch(range(40)).sum()) for ds in datasets])
    """)
    assert printed == "[780, 780]\n"


@pytest.mark.parametrize("use", [fastio.open, lambda path: fastio.Saver(path, "a")])
def test_a_lease_is_waited_for(save, use):
    path = save([1])
    holder = "from fcntl import *; fcntl(f := open(input()), F_SETLEASE, F_WRLCK); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", holder], stdin=-1, stdout=-1, bufsize=0
    ) as process:
        process.stdin.write(bytes(path) + b"\n")
        if not process.stdout.readline():
            pytest.skip("this file system grants no lease")
        with use(path) as opened:
            assert len(opened) == 1
        assert process.wait() == -signal.SIGIO  # which asked it to let go
