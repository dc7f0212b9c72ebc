"""Data whose every byte is known from its place, and looking at processes and the cache."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil

import fastio

COUNT, WIDTH = 1000, 256


def rows(numbers, salt=0):
    """No element is 0, which is what a hole in the cache reads as."""
    return (np.asarray(numbers)[:, None] * WIDTH + np.arange(WIDTH) + 1 + salt).astype("<u4")


def write_npy(path, count, salt=0):
    """A format with no checksum, so that nothing but the cache's own care keeps its bytes right."""
    np.save(path, rows(range(count), salt))
    return path


def write_fio(path, count, salt=0, **options):
    with fastio.Saver(path, **options) as saver:
        for number, row in enumerate(rows(range(count), salt)):
            saver.save({"x": row, "n": number})
    return path


def check_epoch(loader, count):
    """For a loader of either, with index=1."""
    seen = []
    for batch in loader:
        assert (batch["x" if isinstance(batch, dict) else 0] == rows(batch[1])).all()
        seen += batch[1].tolist()
    assert sorted(seen) == list(range(count))


def helpers(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        try:
            if "serving.main" in " ".join(child.cmdline()):
                found.append(child)
        except psutil.Error:
            pass
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def cache_nbytes():
    """What the file system has given to it, as du counts."""
    nbytes = 0
    for top, folders, files in os.walk(os.environ["FASTIO_CACHE_DIR"]):
        for name in folders + files:
            with contextlib.suppress(FileNotFoundError):
                nbytes += 512 * Path(top, name).stat().st_blocks
    return nbytes


def start(text, *arguments, **options):
    prelude = "import sys, fastio\nfrom tests.remote.support import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(text), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **{**pipes, **options})


def finished(process):
    """What it printed, once it has ended well and said nothing else."""
    printed, complained = process.communicate(timeout=200)
    assert (process.returncode, complained) == (0, ""), complained
    return printed
