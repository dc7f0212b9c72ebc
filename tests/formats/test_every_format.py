"""The same records in each format, under threads, forks and a low descriptor limit."""

import gzip
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import fastio
from tests.formats import (
    test_datasaver,
    test_files,
    test_gzjson,
    test_lmdb,
    test_tar,
    test_tfrecord,
)


def as_jsonl(path, rows):
    path.write_bytes(gzip.compress("\n".join(json.dumps([row]) for row in rows).encode()))


def as_npz(path, rows):
    with open(path, "wb") as file:
        np.savez_compressed(file, row=np.array(rows))


def as_lmdb(path, rows):
    entries = {b"%06d" % n: pickle.dumps([row]) for n, row in enumerate(rows)}
    test_lmdb.write(lambda path: lmdb.open(str(path), sync=False), path, entries)


def as_tar(path, rows):
    test_tar.write(path, {f"{n}.row": bytes(row) for n, row in enumerate(rows)})


WRITERS = {
    "arrow": lambda path, rows: feather.write_feather(
        pa.table({"row": rows}), path, "uncompressed"
    ),
    "parquet": lambda path, rows: pq.write_table(pa.table({"row": rows}), path),
    "tar": as_tar,
    "datasaver": lambda path, rows: test_datasaver.write(path, [[np.array(r)] for r in rows]),
    "files": lambda path, rows: test_files.write(path, {f"{r[0]:03}": bytes(r) for r in rows}),
    "gzjson": lambda path, rows: test_gzjson.write(
        path, [[row] for row in rows], range(len(rows)), [[]] * len(rows)
    ),
    "json": lambda path, rows: path.write_text(json.dumps([{"row": r} for r in rows], indent=1)),
    "jsonl": as_jsonl,
    "lmdb": as_lmdb,
    "npz": as_npz,
    "tfrecord": lambda path, rows: test_tfrecord.write(path, [pickle.dumps([r]) for r in rows]),
}


def write_shards(folder, format, shards, rows_each):
    rows = [[n, 255 - n] for n in range(shards * rows_each)]
    folder.mkdir()
    for number in range(shards):
        WRITERS[format](folder / f"{number:03}", rows[number * rows_each :][:rows_each])
    return rows


def first_field(batch):
    return [list(row) for row in (batch["row"] if isinstance(batch, dict) else batch[0])]


@pytest.fixture(params=WRITERS)
def opened(request, tmp_path, io):
    rows = write_shards(tmp_path / "set", request.param, 3, 20)
    format = "files" if request.param == "files" else None
    return fastio.open(tmp_path / "set", format, io=io), rows


def test_threads_read_at_once(opened):
    ds, rows = opened
    orders = np.random.default_rng(0).integers(0, len(rows), (40, 16))
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(ds.batch, orders))
    assert list(map(first_field, batches)) == np.array(rows)[orders].tolist()


def test_a_forked_child_reads_after_its_parent(opened):
    ds, rows = opened

    def is_right():
        return first_field(ds.batch(range(len(ds)))) == rows

    assert is_right()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not is_right()))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_loader_gives_each_record_once(opened):
    ds, rows = opened
    batches = fastio.Loader(ds, batch_size=7, shuffle=True, threads=2)
    assert sorted(row for batch in batches for row in first_field(batch)) == rows


@pytest.mark.parametrize("writable", [True, False])
def test_shards_may_outnumber_descriptors(tmp_path, monkeypatch, writable):
    for format in WRITERS:
        write_shards(tmp_path / format, format, 100, 1)
    if not writable:
        monkeypatch.setenv("FASTIO_CACHE_DIR", os.devnull)
    program = """
import os, resource, fastio
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
for format in os.listdir():
    for io in ("mmap", "pread"):
        print(len(fastio.open(format, format, io=io).read(range(100))))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=120)
    assert printed.split() == [b"100"] * 2 * len(WRITERS)
