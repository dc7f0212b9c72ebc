"""A slice is checked without reading all of its record, and damage still never gets through."""

import os

import numpy as np
import pytest

import fastio

IDS = np.arange(1, 300_001, dtype=np.int32)


def flip(path, element):
    """In place, and with the old times, as a failing disk would."""
    before, at = path.stat(), path.read_bytes().index(IDS[element:][:4].tobytes())
    with open(path, "r+b") as file:
        file.seek(at + 3)
        file.write(b"\x40")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("count", [3000, 300_000])
def test_damage_anywhere_in_a_record_fails_its_first_slice(save, io, count):
    path = save([{"ids": IDS[:0]}, {"ids": IDS[:count]}])
    flip(path, count - 10)
    rows = fastio.open(path, io=io).windows(100)
    for _ in range(2):
        with pytest.raises(fastio.CorruptDataError, match=r"data.fio, record 1"):
            rows.batch([0])
    assert fastio.open(path, verify=False).windows(100)[0]["ids"].tolist() == IDS[:100].tolist()


@pytest.mark.parametrize("element", [150_000, 150_499, 150_999, 151_000])
def test_damage_after_the_first_slice_fails_those_that_hold_it(save, io, element):
    path = save([{"ids": IDS}])
    rows = fastio.open(path, io=io).windows(1000, targets="y")
    rows.batch([0])
    flip(path, element)
    with pytest.raises(fastio.CorruptDataError, match=r"data.fio"):
        rows.batch([150])


def test_a_later_slice_reads_little(save):
    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    rows = fastio.open(save([{"ids": IDS}]), io="pread").windows(1000)
    rows.batch([0])
    before = bytes_read()
    assert rows.batch([200])["ids"].tolist() == [IDS[200_000:201_000].tolist()]
    assert 4000 <= bytes_read() - before < IDS.nbytes / 20


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_slices_of_large_records_at_every_alignment(save, io, compression):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 9, (200_000, 3)).astype(np.int16)
    cuts = [0, 70_001, 70_001, 75_462, 200_000]
    records = [{"x": part} for part in np.split(frames, cuts[1:-1])]
    ds = fastio.open(save(records, compression=compression), io=io)
    for length in (1, 683, 9000):
        rows = ds.windows(length, stride=1)
        for _ in range(3):
            starts = [0, len(rows) - 1, 70_000, *rng.integers(len(rows), size=20)]
            assert np.array_equal(rows.batch(starts)["x"], [frames[s:][:length] for s in starts])
