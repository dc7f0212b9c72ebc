"""Files that are rewritten, touched, copied or appended to under a dataset or its pickle."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import fastio
from fastio import compat
from tests.faults import probes

IN_PLACE = ["npy", "tfrecord", "datasaver", "gzjson", *probes.HDF5]
A_SECOND = 1.0


def rows(ds):
    return probes.frozen(ds.read(range(len(ds))))


def test_a_file_that_is_rewritten_in_place_raises_within_a_second(tmp_path, io):
    (tmp_path / "a.jsonl").write_text("[10]\n[20]\n")
    np.savez(tmp_path / "a.npz", x=np.arange(9), y=np.arange(9).astype(object))
    files = {"a.jsonl": tmp_path / "a.jsonl", "a.npz": tmp_path / "a.npz"}
    files |= {name: probes.write(name, tmp_path / name, 9)[1][0] for name in IN_PLACE}
    readers = {name: fastio.open(tmp_path / name, io=io).batch for name in files}
    readers["RecordFile"] = fastio.RecordFile(tmp_path / "npy", [130], [1], io=io).fetch
    for read in readers.values():
        read([0])
    for file in files.values():
        status = file.stat()
        with open(file, "r+b") as opened:
            opened.seek(8)
            changed = bytes([opened.read(1)[0] ^ 1])
            opened.seek(8)
            opened.write(changed)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(A_SECOND)
    for name, read in readers.items():
        with pytest.raises(fastio.CorruptDataError, match="changed after it was opened"):
            read([0])
            pytest.fail(f"{name} was read")


def test_touched_shards_read_on_in_silence(tmp_path, io, recwarn):
    for k in range(3):
        np.save(tmp_path / f"{k}.npy", np.arange(100_000) + k)
    ds = fastio.open(tmp_path, io=io)
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    time.sleep(A_SECOND)
    assert sum(batch.sum() for batch in fastio.Loader(ds, 50_000)) == 3 * 4_999_950_000 + 300_000
    assert not recwarn


def test_a_file_that_grows_or_is_renamed_over_reads_on_in_silence(tmp_path, io, recwarn):
    for name in ("grows.jsonl", "replaced.jsonl"):
        (tmp_path / name).write_text("1\n2\n")
    saver = compat.DataSaver(tmp_path / "old", format="datasaver")
    saver.save([np.array(1)]), saver.flush()
    ds = fastio.concat(fastio.open(path, io=io) for path in sorted(tmp_path.iterdir()))
    before = rows(ds)
    with open(tmp_path / "grows.jsonl", "a") as file:
        file.write("3\n")
    (tmp_path / "new").write_text("7\n8\n")
    os.rename(tmp_path / "new", tmp_path / "replaced.jsonl")
    saver.save([np.array(2)]), saver.close()
    time.sleep(A_SECOND)
    assert rows(ds) == before and not recwarn


@pytest.mark.parametrize("name", probes.FORMATS)
def test_a_pickle_reads_a_copy_but_not_other_records(tmp_path, name, recwarn):
    path = tmp_path / "node" / "data"
    path.parent.mkdir()
    options, _ = probes.write(name, path, 5)
    ds = fastio.open(path, **options)
    sent, before = pickle.dumps(ds), rows(ds)
    ds.close()
    os.rename(path.parent, tmp_path / "old")
    shutil.copytree(tmp_path / "old", path.parent)
    for file in path.parent.rglob("*"):
        os.utime(file, (1, 1))
    assert rows(pickle.loads(sent)) == before
    assert not recwarn

    shutil.rmtree(path.parent)
    path.parent.mkdir()
    probes.FORMATS[name](path, [[n, 2 + n] for n in range(5)])
    with pytest.raises(fastio.CorruptDataError, match="replaced or changed"):
        pickle.loads(sent)[0]
