import os
import pickle

import numpy as np
import pytest

import fastio

CONTENT = np.random.default_rng(0).bytes(500_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "raw.bin").write_bytes(CONTENT)
    return tmp_path / "raw.bin"


def test_any_ranges_come_end_to_end(path, io):
    rng = np.random.default_rng(0)
    offsets, sizes = rng.integers(0, 100_000, 50), rng.choice([0, 1, 77, 5000, 400_000], 50)
    records = pickle.loads(pickle.dumps(fastio.RecordFile(path, offsets, sizes, io=io)))
    for count in (0, 1, 80):
        indices = rng.integers(-50, 50, count)
        data, bounds = records.fetch(indices)
        assert data.tobytes() == b"".join(CONTENT[offsets[k] :][: sizes[k]] for k in indices)
        assert bounds.tolist() == np.cumsum([0, *sizes[indices]]).tolist()
        assert data.dtype == np.uint8 and data.flags.writeable


def test_out_is_filled_from_its_start_if_it_fits(path, io):
    records, out = fastio.RecordFile(path, [10, 0], [3, 2], io=io), np.zeros(8, np.uint8)
    data, _ = records.fetch([0, 1], out)
    assert out.tobytes() == CONTENT[10:13] + CONTENT[:2] + bytes(3)
    assert len(data) == 5 and np.shares_memory(data, out)
    for unfit in (out[:4], out[::2], np.zeros(8, "i4"), bytes(8)):
        with pytest.raises(ValueError, match="out"):
            records.fetch([0, 1], unfit)


def test_a_bad_index_is_refused_when_it_is_given(path):
    with pytest.raises(fastio.CorruptDataError, match=r"raw\.bin, record 1"):
        fastio.RecordFile(path, [0, 2**63 - 1], [1, 2**63 - 1])
    with pytest.raises(ValueError, match=r"sizes\[0\]"):
        fastio.RecordFile(path, [0], [-1])
    with pytest.raises(ValueError, match="2 offsets but 1 sizes"):
        fastio.RecordFile(path, [0, 1], [1])
    with pytest.raises(TypeError, match="integers"):
        fastio.RecordFile(path, [0.5], [1])
    with fastio.RecordFile(path, [0], [1]) as records, pytest.raises(IndexError):
        records.fetch([1])
    with pytest.raises(ValueError, match="closed"):
        records.fetch([0])


@pytest.mark.parametrize("size", [100, len(CONTENT) - 2])
def test_a_file_that_shrinks_raises(path, io, size):
    records = fastio.RecordFile(path, [len(CONTENT) - 10], [10], io=io)
    os.truncate(path, size)
    with pytest.raises(fastio.CorruptDataError, match=r"raw\.bin, record 0.*cut short"):
        records.fetch([0])
