"""Large row groups are decoded a slice at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._formats import parquet
from fastio.dataset import reader_of

COUNT = 9000


@pytest.fixture
def path(tmp_path):
    """Two row groups of 8 MB, around a small one."""
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "k": np.arange(COUNT),
            "data": [rng.bytes(2000) for _ in range(COUNT)],
            "ids": [list(range(k % 7)) for k in range(COUNT)],
        }
    )
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, use_dictionary=False) as writer:
        for start, count in ((0, 4400), (4400, 100), (4500, 4500)):
            writer.write_table(table.slice(start, count))
    return tmp_path / "a.parquet"


@pytest.fixture
def sliced(monkeypatch):
    """The groups that pyarrow is started on."""
    monkeypatch.setattr(parquet, "_LARGE_NBYTES", 2**22)
    monkeypatch.setattr(parquet, "_ROWS_AT_ONCE", 64)
    monkeypatch.setattr(fastio._base.blocks, "_MOST_MERGED_ROWS", 50)
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", str(2**21))
    started, batches = [], parquet._Footer._batches

    def noting(self, groups, *arguments):
        started.append(groups.start)
        return batches(self, groups, *arguments)

    monkeypatch.setattr(parquet._Footer, "_batches", noting)
    return started


def assert_right(path, indices, records):
    rows = pq.read_table(path).take(indices).to_pylist()
    assert [{**record, "ids": record["ids"].tolist()} for record in records] == rows


@pytest.mark.parametrize("cache_nbytes", [2**30, 2**21])
def test_a_pass_decodes_each_row_group_once(path, sliced, monkeypatch, tmp_path, cache_nbytes):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(cache_nbytes))
    assert_right(path, list(range(COUNT)), list(fastio.open(path)))
    assert len(sliced) == 3


def test_a_shuffle_keeps_the_slices_that_it_passes(path, sliced):
    ds, order = fastio.open(path), np.random.default_rng(0).permutation(COUNT)
    records = [record for some in order.reshape(-1, 10) for record in ds.read(some)]
    assert_right(path, order, records)
    assert len(sliced) == 3


def test_threads_read_any_slices_with_no_cache(path, sliced, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "0")
    ds, order = fastio.open(path), np.random.default_rng(1).permutation(COUNT)[:60]
    with ThreadPoolExecutor(3) as pool:
        assert_right(path, order, list(pool.map(ds.__getitem__, order)))


def test_slices_change_no_block(path, monkeypatch):
    whole = reader_of(fastio.open(path))
    monkeypatch.setattr(parquet, "_LARGE_NBYTES", 2**23)
    cut = reader_of(fastio.open(path))
    assert len(cut.files.shard(0).segment.held) > len(whole.files.shard(0).segment.held) == 3
    assert np.array_equal(cut.blocks().bounds, whole.blocks().bounds)
    assert np.array_equal(cut.blocks().nbytes, whole.blocks().nbytes)
    assert cut.shards().grains == whole.shards().grains


def test_a_slice_that_is_under_way_sends_no_other_thread_back_to_the_start(path, sliced):
    footer, names = reader_of(fastio.open(path)).files.shard(0)._groups, ["data"]
    for k in range(3):
        list(footer.decode(range(k, k + 1), names))
    next(under_way := footer.decode(range(3, 4), names))
    assert list(footer.passed(4, names)) == [3]
    list(under_way)
    assert list(footer.passed(3, names)) == []  # It may not be in the cache yet.
    assert list(footer.passed(2, names)) == [0, 1]
