import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._formats.fio.contents import Contents
from fastio._storage.local import source_of
from fastio.cli import _summaries


def varied(count):
    return [
        {"tokens": np.zeros(1 + k % 100, "u2"), "box": np.zeros((2, k % 3), "f4"), "label": k}
        for k in range(count)
    ]


def test_the_report_has_sizes_shapes_and_metadata(run, save):
    folder = save(varied(1000), "shards", shard_size="60kB", metadata={"vocab": "gpt2"})
    shards = list(folder.glob("*.fio"))
    report = run("info", folder, "--json").json
    assert (report["format"], report["records"], report["shards"]) == ("fio", 1000, len(shards))
    assert report["bytes"] == sum(shard.stat().st_size for shard in shards)
    assert (report["metadata"], report["sampled"]) == ({"vocab": "gpt2"}, None)
    assert {name: (f["dtype"], f["shapes"]) for name, f in report["fields"].items()} == {
        "tokens": ("uint16", [{"min": [1], "max": [100]}]),
        "box": ("float32", [{"min": [2, 0], "max": [2, 2]}]),
        "label": ("int64", [{"min": [], "max": []}]),
    }
    assert report["fields"]["tokens"]["lengths"]["histogram"] == [
        {"min": low, "max": low + 9, "records": 100} for low in range(1, 100, 10)
    ]
    text = run("info", folder).out
    for expected in ("1,000", "vocab: 'gpt2'", "uint16 array", "[1..100]", "[2, 0..2]", "####"):
        assert expected in text


def test_the_padding_figures_match_real_batches(run, save):
    path = save(varied(4000))
    ds = fastio.open(path, fields=["tokens"])
    lengths = ds.lengths("tokens")

    def waste(**options):
        return 1 - lengths.sum() / sum(b["tokens"].size for b in fastio.Loader(ds, **options))

    report = run("info", path, "--json", "--batch-size", 8).json
    padding = report["fields"]["tokens"]["lengths"]["padding"]
    assert padding["random"] == pytest.approx(waste(batch_size=8), abs=0.01)
    buckets = fastio.BucketSampler(lengths, 8)
    assert padding["bucketed"] == pytest.approx(waste(batch_sampler=buckets), abs=0.005)


def test_no_fio_record_is_read(run, save):
    records = [{**record, "text": "a" * k} for k, record in enumerate(varied(500))]
    path = save([*records, {"label": 1}], keys=range(501))
    before, data = run("info", path, "--json").json, bytearray(path.read_bytes())
    for offset in Contents(source_of(path)).column(0).tolist():
        data[offset] ^= 1
    path.write_bytes(data)
    assert run("info", path, "--json").json == before
    assert [field["optional"] for field in before["fields"].values()] == [True, True, False, True]
    assert before["fields"]["tokens"]["lengths"]["records"] == 500


def test_a_source_and_its_conversion_are_described_alike(run, jsonl, tmp_path):
    records = [{"t": [1] * k, "s": "é" * k, "f": 0.5, "o": {"a": None}} for k in range(30)]
    for name, values in (("dicts", [*records, {"t": [0.5]}]), ("lists", [[1, 2], [], [3] * 900])):
        source = jsonl(values, f"{name}.jsonl")
        run("convert", source, tmp_path / name)
        fields = run("info", tmp_path / name, "--json", "--all").json["fields"]
        sampled = run("info", source, "--json").json["fields"]
        for field in (*fields.values(), *sampled.values()):
            field["dtype"] = set(str(field["dtype"]).split(" or "))
        assert fields == sampled
    assert fields["0"]["shapes"] == [{"min": [0], "max": [900]}]


def test_a_sample_is_called_one(run, jsonl, monkeypatch):
    monkeypatch.setattr(_summaries, "SAMPLE_RECORDS", 20)
    source = jsonl([{"t": [0] * k} for k in range(200)])
    assert "from 20 records" in run("info", source).out
    report = run("info", source, "--json", "--all").json
    assert report["sampled"] is None
    assert report["fields"]["t"]["shapes"] == [{"min": [0], "max": [199]}]


def test_an_empty_or_unfinished_file(run, tmp_path):
    with fastio.Saver(tmp_path / "data.fio"):
        result = run("info", tmp_path / "data.fio")
    assert "incomplete" in result.out
    assert result.err.startswith("fastio: warning: ")
    report = run("info", tmp_path / "data.fio", "--json").json
    assert (report["records"], report["fields"], report["complete"]) == (0, {}, True)


def test_it_says_what_it_passed_over(run, make):
    make({"d/p0.jsonl": "1\n2\n", "d/stats.json": "{}", "d/README.md": ""})
    assert "passed over README.md, stats.json" in run("info", "d").out
    assert len(run("info", "d", "--json").json["passed_over"]) == 2


def test_the_flags_that_say_what_a_record_is(run, make, refused):
    make({"d/2/a": "", "d/10/b": "", "n/.keep": "", "notes/stats.json": '{"data": [{"a": 1}]}'})
    result = run("info", "d", "--format", "files", "--classes", "2,10", "--json")
    assert result.json["metadata"] == {"classes": ["2", "10"]} and not result.err
    for k in range(3):
        np.savez(f"n/{k}", x=[k, k], label=k)
    run("convert", "n", "n.fio", "--record", "file")
    assert run("head", "n.fio", "--json").json[2] == {"x": [2, 2], "label": 2}
    assert "--key" in refused("verify", "notes", status=1)
    assert run("head", "notes", "--key", "data", "--json").json == [{"a": 1}]


def test_the_total_of_tokens(run, save, tmp_path):
    np.arange(1234, dtype=np.uint16).tofile(path := tmp_path / "train.bin")
    assert "tokens    1,234\n" in run("info", path, "--format=tokens", "--dtype=uint16").out
    assert run("info", save(varied(1000)), "--json").json["tokens"] == {"tokens": 50_500}


def test_only_a_few_blocks_of_large_parquet_are_decoded(run, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_summaries, "SAMPLE_BYTES", 2**23)
    values = pa.FixedSizeListArray.from_arrays(np.zeros(2**22, np.int32), 256)
    pq.write_table(pa.table({"x": values}), tmp_path / "a", 1024)
    report = run("info", tmp_path / "a", "--json").json
    assert len(list(tmp_path.glob("cache/*/piece-*"))) <= 2 and not report["tokens"]
    assert report["sampled"] <= 2048 and report["fields"]["x"]["lengths"]["max"] == 256
    assert run("info", tmp_path / "a", "--json", "--all").json["tokens"] == {"x": 2**22}


def test_data_that_lacks_a_shard_is_described_with_partial(run, refused, save):
    folder = save([1, 2, 3], "shards", shard_size=1)
    assert run("info", folder, "--partial", "--json").json["complete"]
    min(folder.iterdir()).unlink()
    assert "--partial" in refused("info", folder, status=1)
    report = run("info", folder, "--partial", "--json").json
    assert (report["records"], report["complete"]) == (2, False)


def test_the_size_includes_an_index_beside_the_data(run, gzjson):
    folder = gzjson([{"n": 1}] * 20)
    size = sum(file.stat().st_size for file in folder.iterdir())
    assert run("info", folder, "--json").json["bytes"] == size
