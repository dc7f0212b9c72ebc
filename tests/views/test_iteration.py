import json
import pickle
import tracemalloc

import numpy as np
import pytest

import fastio
from fastio._formats.tfrecord import frame
from fastio._views.stored import Stored
from tests.codecs.support import assert_same


def written(folder, kind, records):
    if kind == "zstd":
        with fastio.Saver(folder / kind, compression="zstd") as saver:
            for record in records:
                saver.save(record)
    elif kind == "jsonl":
        (folder / kind).write_text("\n".join(map(json.dumps, records)))
    else:
        (folder / kind).write_bytes(b"".join(frame(pickle.dumps(r)) for r in records))
    return fastio.open(folder / kind)


def test_every_view_iterates_as_it_is_indexed(tmp_path):
    records = [{"n": n, "x": [n] * (n % 90)} for n in range(700)]
    parts = [written(tmp_path, kind, records) for kind in ("zstd", "jsonl", "tfrecord")]
    joined = fastio.concat([*parts, parts[1].map(dict)])
    mixed = joined.subset(np.random.default_rng(0).integers(len(joined), size=900))
    for view in (*parts, joined, mixed, mixed.select("n"), mixed.map(len)):
        assert_same(list(view), [view[k] for k in range(len(view))])


@pytest.mark.parametrize("kind", ["zstd", "jsonl", "tfrecord"])
def test_large_records_are_not_read_ahead(tmp_path, kind):
    ds = written(tmp_path, kind, [{"text": "x" * (10 if n < 300 else 10**6)} for n in range(330)])
    tracemalloc.start()
    try:
        assert sum(1 for _ in ds) == 330
        assert tracemalloc.get_traced_memory()[1] < 6 * 10**6
    finally:
        tracemalloc.stop()


def test_the_records_before_a_bad_one_come_first_and_its_line_is_named(tmp_path):
    lines = [json.dumps({"n": n, "text": "x" * 400}) for n in range(1000)]
    lines[700] = lines[900] = "{"
    (tmp_path / "a.jsonl").write_text("\n\n".join(lines))
    ds, seen = fastio.open(tmp_path / "a.jsonl"), []
    with pytest.raises(fastio.CorruptDataError, match=r"line 1801 \(record 900\)"):
        ds[900]
    with pytest.raises(fastio.CorruptDataError, match=r"line 1401 \(record 700\)"):
        seen.extend(record["n"] for record in ds)
    assert seen == list(range(700))


def test_the_users_code_runs_only_for_records_that_were_asked_for(tmp_path):
    ds, calls = written(tmp_path, "tfrecord", list(range(100))), []
    for view in (ds.map(calls.append), fastio.open(tmp_path / "tfrecord", codec=calls.append)):
        calls.clear()
        records = iter(view)
        for _ in range(10):
            next(records)
        assert len(calls) == 10


def test_large_encoded_records_are_not_all_fetched_before_they_are_decoded(tmp_path):
    ds = written(tmp_path, "tfrecord", [np.full(100_000, n, "u1") for n in range(100)])
    tracemalloc.start()
    try:
        records = ds.read(range(99, -1, -1))
        assert tracemalloc.get_traced_memory()[1] < 12 * 10**6
    finally:
        tracemalloc.stop()
    assert [record[-1] for record in records] == list(range(99, -1, -1))


def test_views_of_decoded_records_read_ahead(tmp_path, monkeypatch):
    ds = written(tmp_path, "jsonl", [{"a": n, "b": n / 2, "e": n // 9} for n in range(600)])
    shuffled = ds.subset(np.random.default_rng(0).permutation(600))
    merged = fastio.merge([shuffled, {"w": np.arange(600)}])
    views = merged, shuffled.stack("x", ["a", "b"]), ds.frames({"a": [0, 1]}, within="e")
    expected = [view.read(range(600)) for view in views]
    reads, read = [], Stored.read
    monkeypatch.setattr(Stored, "read", lambda *args: reads.append(1) or read(*args))
    for view, records in zip(views, expected, strict=True):
        reads.clear()
        assert_same(list(view), records)
        assert 1 < len(reads) < 30


def test_large_files_that_decoded_records_name_are_not_read_ahead(tmp_path):
    (tmp_path / "large").write_bytes(bytes(10**6))
    ds = written(tmp_path, "jsonl", [{"file": "large"}] * 60).with_files("file", f"{tmp_path}/{{}}")
    tracemalloc.start()
    try:
        assert sum(len(record["file"]) for record in ds) == 60 * 10**6
        assert tracemalloc.get_traced_memory()[1] < 6 * 10**6
    finally:
        tracemalloc.stop()
