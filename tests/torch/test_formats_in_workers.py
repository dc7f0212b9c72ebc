import gzip
import json
import pickle
import subprocess
import sys

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import fastio
from fastio.torch import Collate
from tests.formats import test_tar

ROWS = np.arange(24 * 500).reshape(24, 500)


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=ROWS, **options)


def write_lmdb(path):
    with lmdb.open(str(path), subdir=False) as database, database.begin(write=True) as change:
        for number, row in enumerate(ROWS):
            change.put(b"%08d" % number, pickle.dumps({"x": row}))


def write_fio(path):
    with fastio.Saver(path, compression="zstd") as saver:
        for row in ROWS:
            saver.save({"x": row})


def write_jsonl(path):
    path.write_bytes(gzip.compress("\n".join(json.dumps({"x": r}) for r in ROWS.tolist()).encode()))


def write_tar(path):
    test_tar.write(path, {f"{n}.x.npy": test_tar.npy(row) for n, row in enumerate(ROWS)}, "gz")


TABLE = pa.table({"x": list(ROWS)})
WRITERS = {
    "a.parquet": lambda path: pq.write_table(TABLE, path, 5),
    "plain.arrow": lambda path: feather.write_feather(TABLE, path, "uncompressed"),
    "lz4.feather": lambda path: feather.write_feather(TABLE, path, chunksize=5),
    "a.tgz": write_tar,
    "contiguous.h5": write_hdf5,
    "gzip.h5": lambda path: write_hdf5(path, chunks=(2, 500), compression="gzip"),
    "lzf.h5": lambda path: write_hdf5(path, chunks=(2, 500), compression="lzf"),  # read by h5py
    "a.lmdb": write_lmdb,
    "a.npz": lambda path: np.savez(path, x=ROWS),
    "a.jsonl.gz": write_jsonl,
    "zstd.fio": write_fio,
}


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "data").mkdir()
    for name, write in WRITERS.items():
        write(tmp_path / "data" / name)
    return [tmp_path / "data" / name for name in WRITERS]


def opened(path):
    ds = fastio.open(path)
    return ds.map(test_tar.without_suffixes) if path.suffix == ".tgz" else ds


def check_epoch(paths, **options):
    """Read in this process, then in workers, then here again."""
    ds = fastio.concat(list(map(opened, paths)))
    order = np.random.default_rng(0).permutation(len(ds))
    expected = np.tile(ROWS, (len(paths), 1))[order]
    assert np.array_equal(ds.batch(order)["x"], expected)
    loader = DataLoader(ds, 12, sampler=order, collate_fn=Collate(), **options)
    assert np.array_equal(torch.cat([batch["x"] for batch in loader]), expected)
    batches = [batch["x"] for batch in fastio.Loader(ds, 12, sampler=order, threads=3)]
    assert np.array_equal(np.concatenate(batches), expected)


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1), ("forkserver", 1)])
def test_workers_read_what_the_parent_has_read_from(paths, method, workers):
    check_epoch(paths, num_workers=workers, multiprocessing_context=method)


def test_forked_workers_decode_what_the_parent_has_not(paths):
    ds = fastio.concat(map(opened, paths[:4]))
    loader = DataLoader(ds, 12, collate_fn=Collate(), num_workers=2)
    assert np.array_equal(torch.cat([batch["x"] for batch in loader]), np.tile(ROWS, (4, 1)))


def test_workers_read_a_read_only_folder_and_write_nothing_there(paths):
    folder = paths[0].parent

    def stamps():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}

    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    before = stamps()  # for root, whom the mode does not stop
    try:
        check_epoch(paths, num_workers=2)
    finally:
        folder.chmod(0o755)
    assert stamps() == before


def test_workers_read_hdf5_files_that_another_process_has_open(paths):
    held = [path for path in paths if path.suffix == ".h5"]
    code = "import sys, h5py; f = [h5py.File(p, 'r+') for p in sys.argv[1:]]; print(flush=True); "
    command = [sys.executable, "-c", code + "sys.stdin.read()", *held]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline()
            check_epoch(held, num_workers=2)
        finally:
            holder.kill()
