"""Records whose content follows from their number, for the loader and DataLoader tests."""

import subprocess
import sys
import textwrap

import numpy as np

import fastio

PAD = {"tokens": fastio.Pad(value=-1)}


def record(index, width=1):
    length = width * (3 + index * 7 % 31)
    return {"id": index, "tokens": np.arange(length, dtype=np.int32) + 100_000 * (index + 1)}


def write(path, count, width=1):
    with fastio.Saver(path) as saver:
        for index in range(count):
            saver.save(record(index, width))
    return path


def ids(batch):
    return batch["id"].tolist()


def check(batch, width=1):
    """Compare a batch that was made with PAD against plain NumPy."""
    rows = [record(index, width)["tokens"] for index in ids(batch)]
    expected = np.full((len(rows), max(map(len, rows))), -1, np.int32)
    for target, row in zip(expected, rows, strict=True):
        target[: len(row)] = row
    assert np.array_equal(batch["tokens"], expected)


def damage(path, index):
    data = bytearray(path.read_bytes())
    data[data.index(record(index)["tokens"].tobytes())] ^= 1
    path.write_bytes(data)


def run_python(code, timeout=120):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stderr
    return result.stdout
