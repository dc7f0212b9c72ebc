"""Sizes past 32 bits, on sparse files.

The other cases of size are with what they test: an empty dataset in test_dataset,
a garbage length in test_limits, thousands of shards and ten million records in
torch/test_dataloader, a full LMDB map in compat.
"""

import os
import pickle
import resource
import struct

import numpy as np
import pytest

import fastio
from fastio._base.limits import BATCH_BYTES
from fastio._formats import tfrecord
from fastio._storage import disk
from tests.faults.effort import SOAK, effort

GIB = 2**30
needs_memory = pytest.mark.skipif(BATCH_BYTES.get() < 6 * GIB, reason="it needs 6 GiB of memory")


@pytest.fixture
def sparse_writes(monkeypatch):
    """Savers leave a hole where they would write a long run of zeros."""
    write = disk.LockedFile.write

    def write_sparsely(self, offset, data):
        view = np.frombuffer(data, np.uint8)
        for start in range(0, len(view), 2**22):
            piece = view[start : start + 2**22]
            if len(piece) < 2**22 or piece.view(np.uint64).max():
                write(self, offset + start, piece)
            else:
                write(self, offset + start + len(piece) - 1, b"\0")

    monkeypatch.setattr(disk.LockedFile, "write", write_sparsely)


def marked(nbytes):
    """Zeros, which cost no memory, but for a mark on each side of each 32-bit boundary."""
    array = np.zeros(nbytes, np.uint8)
    marks = [at for at in (0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, nbytes - 1) if at < nbytes]
    array[marks] = range(1, len(marks) + 1)
    return array, marks


def assert_marked(found, nbytes):
    expected, marks = marked(nbytes)
    assert found.shape == (nbytes,) and found[marks].tolist() == expected[marks].tolist()
    assert np.count_nonzero(found) == len(marks)


@needs_memory
def test_a_record_past_2_31_bytes_and_records_past_4_gib(save, sparse_writes):
    sizes = [effort(2**31, 2**32) + 77, 2**31 + 5, 9, 3]
    path = save({"x": marked(size)[0], "n": n} for n, size in enumerate(sizes[:3]))
    with fastio.Saver(path, "a") as saver:
        saver.save({"x": marked(3)[0], "n": 3})
    assert path.stat().st_size > 4 * GIB
    for io in ("mmap", "pread"):
        ds = fastio.open(path, io=io)
        assert ds.lengths("x").tolist() == sizes
        assert ds.select("n").batch([3, 0, 1, 2])["n"].tolist() == [3, 0, 1, 2]
        assert ds.batch([3, 2])["x"].tolist() == [[1, 0, 2, *[0] * 6], [1, *[0] * 7, 2]]
        if SOAK:  # The quick version only has the checksum vouch for all those bytes.
            assert_marked(ds[0]["x"], sizes[0])
            assert_marked(ds.batch([0])["x"][0], sizes[0])
    cut = fastio.open(path, io="pread").batch([0], fastio.Pad(max_length=2))
    assert cut["x"].tolist() == [[1, 0]]
    path.unlink()


@needs_memory
@pytest.mark.parametrize("dtype", effort(["int16"], ["int16", "uint8", "float32"]))
def test_a_batch_past_2_31_bytes(save, dtype):
    rows = 2**31 // (16_000_000 * np.dtype(dtype).itemsize) + 2
    ds = fastio.open(save([b"\x07" * 15_999_999 + b"\x08", b"\x01\x02"]))
    batch = ds.batch([0] * (rows - 1) + [1], fastio.Pad(dtype=dtype, shift=1, side="left"))
    assert batch.nbytes > 2**31 + 16_000_000
    assert batch[:, -2:].tolist() == [[8, 9]] * (rows - 1) + [[2, 3]]
    assert batch[-2, :-1].min() == 8 and not batch[-1, :-2].any()


def test_packing_past_int32_offsets_is_refused(save):
    ds = fastio.open(save([np.zeros((2**30, 0))]))
    assert ds.batch([0], fastio.Pack(offsets="offsets"))[1].tolist() == [0, 2**30]
    with pytest.raises(ValueError, match="int32 offsets"):
        ds.batch([0, 0], fastio.Pack(offsets="offsets"))


def write_at(path, pieces):
    with open(path, "wb") as file:
        for offset, data in pieces.items():
            file.seek(offset)
            file.write(data)
    return path


def test_other_formats_reach_past_4_gib(tmp_path, io):
    far, row = 5 * GIB + 1, np.arange(1, 9, dtype="u1")

    raw = write_at(tmp_path / "raw", {far: row.tobytes()})
    assert fastio.RecordFile(raw, [far], [8], io=io).fetch([0])[0].tolist() == row.tolist()

    footer = pickle.dumps(([far], [[(row.shape, row.dtype, 8)]], None))
    path = write_at(tmp_path / "old", {0: struct.pack("<Q", far + 8), far: row.tobytes() + footer})
    assert fastio.open(path, io=io).batch([0])[0].tolist() == [row.tolist()]

    pieces = {0: tfrecord._header(far), far + 16: tfrecord.frame(b"last")}
    ds = fastio.open(write_at(tmp_path / "frames", pieces), io=io, codec="raw")
    assert ds[1] == b"last" and ds.lengths(0).tolist() == [far, 4]

    # More records than 32 bits can count, too.
    array = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.uint8, (far, 2))
    array[[2**32 + 1, far - 1]] = [[1, 2], [3, 4]]
    del array
    ds = fastio.open(tmp_path / "rows.npy", io=io)
    assert ds.batch([-1, 1, 2**32 + 1]).tolist() == [[3, 4], [0, 0], [1, 2]]
    assert next(iter(fastio.Loader(ds, batch_size=4))).shape == (4, 2)


def test_many_shards_are_saved_and_read_with_few_descriptors(tmp_path, io, monkeypatch):
    monkeypatch.setattr(disk.LockedFile, "sync", lambda self: None)
    monkeypatch.setattr(disk, "sync_folder", lambda folder: None)
    limits, count = resource.getrlimit(resource.RLIMIT_NOFILE), effort(500, 10_000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        for run in range(2):
            with fastio.Saver(tmp_path / "set", "a", shard_size=1, state=0) as saver:
                for n in range(len(saver), count * (run + 1) // 2):
                    saver.save(n)
                saver.flush(len(saver))
        batches = fastio.Loader(fastio.open(tmp_path / "set", io=io), batch_size=64)
        assert sorted(np.concatenate(list(batches))) == list(range(count))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_empty_things_work(save, tmp_path, io):
    (tmp_path / "set").mkdir()
    for n, count in enumerate([0, 2, 0, 0, 1, 0]):
        save([{"x": np.zeros(0, "i2"), "list": [], "raw": b""}] * count, f"set/{n}.fio")
    ds = fastio.open(tmp_path / "set", io=io)
    batch = ds.batch([2, 0, 1], fastio.Pad(mask="mask"))
    assert batch["x"].shape == batch["list"].shape == batch["mask"].shape == (3, 0)
    assert batch["raw"] == [b""] * 3 and ds.lengths("x").tolist() == [0, 0, 0]
    assert ds.read([]) == list(ds.subset([])) == list(fastio.Loader(ds.subset([]))) == []


def test_every_kind_of_index_gives_the_same_batch(save):
    torch = pytest.importorskip("torch")
    ds = fastio.open(save(range(10)))
    kinds = [[0, 3, 6], range(0, 7, 3), torch.tensor([0, 3, 6]), torch.arange(7).int()[::3]]
    for dtype in np.typecodes["AllInteger"]:
        kinds += [np.array([0, 3, 6], dtype), np.arange(7, dtype=dtype)[::3]]
    assert [ds.batch(indices).tolist() for indices in kinds] == [[0, 3, 6]] * len(kinds)
    for bad in (torch.ones(3), torch.ones(10, dtype=torch.bool), np.ones(3), np.ones(10, bool)):
        with pytest.raises(TypeError):
            ds.batch(bad)
