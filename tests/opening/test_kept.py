"""The cache keeps a dataset's descriptions, so that its second opening opens no shard."""

import gzip
import json
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._views import shard_set
from tests.faults import probes
from tests.formats import test_tar
from tests.views.test_shard_set import opened  # noqa: F401

SHARDS = 16


def settled(*arguments, **options):
    """A file that has only just changed could change again unseen, so nothing is kept of it."""
    time.sleep(0.03)
    return fastio.open(*arguments, **options)


def lines(folder, k, values):
    text = "\n".join(json.dumps({"ids": value}) for value in values)
    (folder / f"{k}.jsonl.gz").write_bytes(gzip.compress(text.encode()))


def facts_of(ds):
    loader = fastio.Loader(ds, 4, shuffle="shards")
    return len(ds), ds.metadata, ds.keys is None, loader.state_dict()


@pytest.mark.parametrize("name", sorted(set(probes.FORMATS) - {"files", "fio"}))
def test_the_second_opening_opens_no_shard(tmp_path, name, opened):  # noqa: F811
    for k in range(SHARDS):
        options, _ = probes.write(name, tmp_path / str(k), 3)
    paths = [tmp_path / str(k) for k in range(SHARDS)]
    first = settled(paths, **options)
    facts, records = facts_of(first), probes.frozen(list(first))
    opened.clear()
    second = fastio.open(paths, **options)
    assert facts_of(second) == facts and not opened
    assert probes.frozen(list(second)) == records


def test_a_changed_added_or_removed_shard_is_noticed(tmp_path):
    values = {k: [[k], [k, k]] for k in range(SHARDS + 1)}

    def check():
        for _ in range(2):
            assert [r["ids"] for r in settled(tmp_path)] == sum(values.values(), [])  # noqa: RUF017

    for k, own in values.items():
        lines(tmp_path, k, own)
    check()
    times = os.stat(tmp_path / "3.jsonl.gz")
    values[3] = [[4], [4, 4]]  # as large, and with its time put back
    lines(tmp_path, 3, values[3])
    os.utime(tmp_path / "3.jsonl.gz", ns=(times.st_atime_ns, times.st_mtime_ns))
    check()
    values[99] = [[99]]
    lines(tmp_path, 99, values[99])
    check()
    del values[5]
    (tmp_path / "5.jsonl.gz").unlink()
    check()


def test_a_change_in_a_shards_other_file_is_noticed(tmp_path):
    for k in range(SHARDS):
        options, _ = probes.write("gzjson", tmp_path / str(k), 3)
    assert len(settled(tmp_path / "*", **options)) == 3 * SHARDS
    probes.write("gzjson", tmp_path / "new", 5)
    for file in (tmp_path / "new").iterdir():
        (tmp_path / "2" / file.name).write_bytes(file.read_bytes())
    assert len(settled(tmp_path / "[0-9]*", **options)) == 3 * SHARDS + 2


def test_windows_find_their_totals_in_the_cache(tmp_path, opened):  # noqa: F811
    for k in range(SHARDS):
        pq.write_table(pa.table({"ids": [[k] * 5, [k] * 3]}), tmp_path / f"{k}.parquet")
    expected = np.repeat(np.arange(SHARDS), 8).reshape(-1, 4)
    assert np.array_equal(settled(tmp_path).windows(4).batch(range(32))["ids"], expected)
    opened.clear()
    rows = fastio.open(tmp_path).windows(4)
    assert len(rows) == 32 and not opened
    assert rows[9]["ids"].tolist() == [4] * 4 and opened == ["4.parquet"]


def test_shards_that_are_not_all_open_at_once_are_still_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_set, "MOST_HELD_NBYTES", 3 * 2**14)
    for k in range(SHARDS):
        pq.write_table(pa.table({"x": [k + 0.5 if k == 11 else k]}), tmp_path / f"{k}.parquet")
    for _ in range(2):
        column = settled(tmp_path).column("x")
        assert column.dtype == np.float64 and column[10:13].tolist() == [10, 11.5, 12]
    pq.write_table(pa.table({"x": ["text"]}), tmp_path / "13.parquet")
    with pytest.raises(fastio.FormatError, match=r"13\.parquet: its column 'x' is str,"):
        settled(tmp_path)


def test_members_that_only_decoding_can_type_are_kept_too(tmp_path):
    for k in range(SHARDS):
        np.save(tmp_path / "array", np.arange(1000 * k, 1000 * k + 4))
        test_tar.write(
            tmp_path / f"{k:02}.tar", {f"{k}.npy": (tmp_path / "array.npy").read_bytes()}
        )
    for _ in range(2):
        rows = settled(tmp_path / "*.tar").windows(4)
        assert rows.batch([SHARDS - 1])["npy"].tolist() == [[15000, 15001, 15002, 15003]]
