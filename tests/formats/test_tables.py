"""Arrow and Parquet, beside what pyarrow and Hugging Face's datasets read."""

import importlib.util
import json
import os
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio import CorruptDataError, FormatError, Pad
from fastio.cli import main
from tests.faults.effort import effort
from tests.formats.tables import check, is_same, random_table, read_back, records_of, written

KINDS = ["file", "stream", "legacy", "lz4", "zstd", "parquet"]
PLAIN = pa.table(
    {
        "tokens": pa.array([[k] * (1 + k % 4) for k in range(12)], pa.list_(pa.int32())),
        "text": [f"é{k}" for k in range(12)],
        "label": range(12),
    }
)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def saved(kind, table=PLAIN, name="a.arrow", rows=5, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).unlink(missing_ok=True)
    Path(name).write_bytes(written(kind, table, rows, **options))
    return Path(name)


@pytest.mark.parametrize("kind", KINDS)
def test_random_tables_read_as_pyarrow_reads_them(make, kind, io):
    for seed in range(effort(15, 300)):
        rng = random.Random(f"{kind} {io} {seed}")
        table = random_table(rng, rng.choice([0, 1, 9, 40]), rng.randint(1, 5), kind)
        codec = rng.choice(["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
        options = {"compression": codec, "data_page_version": rng.choice(["1.0", "2.0"])}
        path = saved(kind, table, rows=rng.choice([1, 7, 100]), **options)
        table = read_back(kind, path.read_bytes())
        ds = fastio.open(path, io=io)
        expected = check(ds, table)
        for name in rng.sample(ds.fields, 1) if expected else ():
            view = pickle.loads(
                pickle.dumps(rng.choice([ds.select(name), fastio.open(path, fields=name)]))
            )
            values = [record[name] for record in expected]
            assert is_same([record[name] for record in view], values)
            if all(isinstance(value, np.ndarray | np.generic) for value in values):
                wanted = fastio.pad(values) if values[0].ndim else np.array(values)
                assert is_same(view.batch(range(len(ds)))[name], wanted)
            elif any(isinstance(value, str | bytes | dict) for value in values):
                assert is_same(view.batch(range(len(ds)))[name], values)


@pytest.mark.parametrize("kind", ["file", "lz4", "parquet"])
def test_the_whole_interface(make, kind, capsys):
    ds = fastio.open([saved(kind, name="a"), saved(kind, name="b")])
    batch = ds.batch([13, 3], {"tokens": Pad(-1, dtype="int64")})
    assert batch["tokens"].tolist() == [[1, 1, -1, -1], [3] * 4] and batch["text"] == ["é1", "é3"]
    assert ds.lengths("tokens").tolist() == [1, 2, 3, 4] * 6 and ds.lengths("text")[11] == 3
    assert ds.column("label").tolist() == [*range(12)] * 2 and ds.keys is None
    flat = np.concatenate([record["tokens"] for record in ds])
    assert ds.windows(7).batch(range(8))["tokens"].ravel().tolist() == flat[:56].tolist()
    assert sum((row["tokens"] >= 0).sum() for row in ds.packed(5, value=-1)) == 60
    assert fastio.merge([ds, {"n": np.arange(24)}]).batch([13])["text"] == ["é1"]
    assert ds.locate(13) == [(os.path.abspath("b"), 1, None, None)]
    for command in (["info"], ["head"], ["verify"], ["bench", "--seconds=0"]):
        assert main([*command, "a"]) == 0
    assert main(["convert", "a", "b", "c.fio"]) == 0
    assert is_same(list(fastio.open("c.fio")), list(ds))


def test_plain_arrow_is_read_in_place(make, cache):
    table = PLAIN.append_column("chat", [[[{"role": "user", "says": "hi"}]] * 12])
    check(fastio.open(saved("stream", table)), table)
    assert not cache.exists()


@pytest.mark.parametrize("kind", ["file", "zstd", "parquet"])
@pytest.mark.parametrize(
    ("values", "what"),
    [
        ([1, 2, None], "None"),
        ([[1], [], None], "None"),
        ([[1], [2], [3, None]], "a list with None"),
    ],
)
def test_a_null_among_numbers_names_its_record(make, kind, values, what):
    ds = fastio.open(saved(kind, pa.table({"x": values, "s": [None, "b", "c"]})))
    assert ds.batch([1, 0])["s"] == ["b", None] and ds[2]["x"] == values[2]
    merged = fastio.merge([ds, {"n": np.arange(3)}])
    for view, indices, rule in [
        (ds, [0, 2], None),
        (ds, [2], None),
        (ds, [2], {"x": Pad()}),
        (merged, [2], None),
    ]:
        with pytest.raises(ValueError, match=f"record 2: field 'x' h.* {what}"):
            view.batch(indices, rule)
    assert ds.select("s").batch([2])["s"] == ["c"] and ds.column("x")[2] == values[2]


def test_a_permuted_tensor_has_its_logical_shape(make):
    arrays = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 3, 2, 1)
    ds = fastio.open(
        saved("file", pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(arrays)}))
    )
    assert np.array_equal(ds.batch([0, 1], {"x": Pad()})["x"], arrays)


def test_dictionaries_that_grow_or_are_replaced(make):
    words = [["a", "b"], ["a", "b", "c"], ["z", "a"]]
    batches = [pa.record_batch({"w": pa.array(some).dictionary_encode()}) for some in words]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream("a", batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert fastio.open("a").column("w") == [word for some in words for word in some]


@pytest.mark.skipif(not importlib.util.find_spec("datasets"), reason="it needs datasets")
def test_what_datasets_saves(make, program):
    program(
        """
        import datasets, numpy as np, pickle, fastio
        from datasets import Array2D, Array3D, ClassLabel, Features, Sequence, Value
        datasets.disable_progress_bars()
        features = Features(
            ids=Sequence(Value("int32")), label=ClassLabel(names=["a", "b"]),
            fixed=Sequence(Value("float32"), 2),
            grid=Array2D((None, 2), "int16"), cube=Array3D((1, 2, 2), "bool"),
            chat=[{"role": Value("string")}],
        )
        rows = [
            dict(ids=[k] * (k % 5), label=k % 2, fixed=[k, 0.5], grid=[[k, 1]] * (1 + k % 3),
                 cube=[[[True, k % 2 == 0]] * 2], chat=[{"role": str(k)}] * (k % 2))
            for k in range(2500)
        ]
        made = datasets.Dataset.from_list(rows, features).shuffle(0)
        made.save_to_disk("set", num_shards=2)
        made.to_parquet("set.parquet", batch_size=999)
        datasets.load_from_disk("set").shuffle(1).map(dict)  # which leave their files in the folder
        for path in ("set", "set.parquet"):
            pickle.dump((list(made), list(fastio.open(path))), open(path + ".pickle", "wb"))
        """,
        HF_HOME=os.path.abspath("home"),
        HF_HUB_OFFLINE="1",
    )
    assert len(list(Path("set").glob("cache-*"))) == 2
    for path in ("set", "set.parquet"):
        rows, with_datasets_imported = pickle.loads(Path(path + ".pickle").read_bytes())
        records = list(fastio.open(path))
        assert is_same(records, with_datasets_imported)
        assert json.loads(json.dumps(records, default=lambda value: value.tolist())) == rows
        assert [records[0][name].dtype for name in ("grid", "cube")] == [np.int16, bool]
    with pytest.raises(FormatError, match="holds the indices of a shuffle"):
        [fastio.open(path) for path in Path("set").glob("cache-*")]


def test_state_json_gives_the_order_and_misses_no_shard(make):
    for k in range(3):
        saved("stream", pa.table({"x": [k]}), f"set/{k}.arrow")
    make(
        {
            "set/state.json": json.dumps(
                {"_data_files": [{"filename": f"{k}.arrow"} for k in (2, 0)]}
            )
        }
    )
    assert fastio.open("set").column("x").tolist() == [2, 0]
    os.remove("set/0.arrow")
    with pytest.raises(CorruptDataError, match=r"0\.arrow: this shard is missing"):
        fastio.open("set")


@pytest.mark.parametrize("kind", ["parquet", "file"])
def test_hive_folders_give_fields(make, kind):
    places = ["n=2/city=S%C3%A3o Paulo", "n=10/city=7", "n=__HIVE_DEFAULT_PARTITION__/city=x"]
    for k, place in enumerate(places):
        saved(kind, pa.table({"x": [k]}), f"run=1/set/{place}/part-0")
    make(
        {
            "run=1/set/_SUCCESS": "",
            "run=1/set/n=2/.part-0.crc": "x",
            "run=1/set/n=2/_temporary/a": "PAR1",
        }
    )
    expected = [[0, np.int32(2), "São Paulo"], [1, np.int32(10), "7"], [2, None, "x"]]
    for source in ("run=1/set", "run=1/set/*/*/part*", "run=1/set/n=*", "run=1/set/**/part*"):
        ds = pickle.loads(pickle.dumps(fastio.open(source)))
        assert ds.fields == ["x", "n", "city"]
        assert is_same([[int(r["x"]), r["n"], r["city"]] for r in ds], expected)
    assert fastio.open("run=1/set", fields="city").column("city") == ["São Paulo", "7", "x"]
    assert fastio.open("run=1/set/n=10")[0] == {"x": 1, "city": 7}


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["007", "07", "7"], ["007", "07", "7"]),
        (["007"], ["007"]),
        (["01", "1"], ["01", "1"]),
        (["01", "12"], [1, 12]),
        (["-0", "0"], ["-0", "0"]),
        (["-1", "0"], [-1, 0]),
    ],
)
def test_a_hive_value_is_an_integer_only_if_it_is_written_as_one(make, texts, values):
    for text in texts:
        saved("parquet", pa.table({"x": [text]}), f"set/code={text}/0.parquet")
    found = {record["x"]: record["code"] for record in fastio.open("set")}
    assert found == dict(zip(texts, values, strict=True))


@pytest.mark.parametrize("kind", ["stream", "parquet"])
def test_shards_must_agree_on_the_chosen_columns(make, kind):
    saved(kind, name="set/0")
    for other, cause in [
        (PLAIN.set_column(2, "label", [["x"] * 12]), "'label' is str, but in .*0 it is int64"),
        (PLAIN.drop_columns("label"), "'label' is absent"),
        (PLAIN.append_column("more", [range(12)]), "'more' is int64"),
    ]:
        saved(kind, other, "set/1")
        with pytest.raises(FormatError, match=f"set/1: its column {cause}"):
            fastio.open("set")
        assert fastio.open("set", fields=["text", "tokens"]).batch([0, 23])["text"] == ["é0", "é11"]
    with pytest.raises(
        ValueError, match="set/0: there is no field 'more'; the fields are 'tokens'"
    ):
        fastio.open("set", fields="more")
    saved(kind, PLAIN.select([2, 1, 0]), "set/1")
    assert fastio.open("set").batch([1, 13])["label"].tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["file", "stream", "lz4", "parquet"])
def test_a_cut_file_never_passes_for_whole(make, kind):
    whole, ends = written(kind, PLAIN, 5), []
    for size in range(1, len(whole)):
        Path("a").write_bytes(whole[:size])
        with pytest.raises(fastio.FastioError) as caught:
            fastio.open("a", "parquet" if kind == "parquet" else "arrow")
        assert caught.value.path == os.path.abspath("a")
        if "partial=True" in str(caught.value):
            ds = fastio.open("a", "arrow", partial=True)
            assert is_same(list(ds), records_of(PLAIN)[: len(ds)])
            ends.append(len(ds))
    assert ends == ([0, 5, 5, 10, 12] if kind == "stream" else [])


@pytest.mark.parametrize("kind", ["file", "stream", "lz4", "parquet"])
def test_any_changed_byte_is_read_or_refused(make, kind, monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", str(2**22))
    monkeypatch.setenv("FASTIO_CACHE_DIR", os.devnull)
    table = PLAIN.slice(0, 6).append_column("chat", [[[{"a": "b"}], None] * 3])
    whole, refusals = written(kind, table, 5), 0
    for at in range(0, len(whole), effort(1 if kind == "stream" else 3, 1)):
        Path("a").unlink(missing_ok=True)
        Path("a").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 7 + 1]) + whole[at + 1 :])
        try:
            ds = fastio.open("a", "parquet" if kind == "parquet" else "arrow")
            ds.read(range(min(len(ds), 9)))
        except fastio.FastioError as error:
            assert error.path == os.path.abspath("a"), at
            refusals += 1
    assert refusals > 100


@pytest.mark.parametrize("bad", [-1, 0, 1000])
def test_offsets_outside_their_buffer(make, io, bad):
    offsets = struct.pack("<6i", 0, 1, 3, 6, 10, 11)
    whole = written("stream", PLAIN, 5)
    make({"a": whole.replace(offsets, struct.pack("<6i", 0, 1, 3, bad, 10, 11), 1)})
    ds = fastio.open("a", io=io)
    for read in (lambda: ds[2], lambda: ds.batch([0, 2]), lambda: ds.lengths("tokens")):
        with pytest.raises(CorruptDataError, match=r"a, record 2: its offsets .*field 'tokens'"):
            read()
    assert ds.batch([1, 4])["tokens"].tolist() == [[1, 1], [4, 0]] and ds.select("label")[2]


def test_a_page_whose_checksum_fails_spoils_only_its_column_and_group(make):
    whole = written(
        "parquet", PLAIN, 5, compression="none", use_dictionary=False, write_statistics=False
    )
    make({"a": whole.replace("é7".encode(), "é?".encode())})
    ds = fastio.open("a")
    with pytest.raises(CorruptDataError, match=r"a, record 6: .*CRC"):
        ds.batch([0, 6])
    assert ds.batch([4, 10])["text"] == ["é4", "é10"]
    assert ds.column("label")[7] == fastio.open("a", fields="label")[7]["label"] == 7
    assert fastio.open("a", verify=False)[7]["text"] == "é?"
    with pytest.raises(CorruptDataError):  # What was decoded unchecked is not taken for checked.
        fastio.open("a")[7]


@pytest.mark.parametrize("kind", ["zstd", "parquet"])
@pytest.mark.parametrize(
    "column", [pa.array([0] * 10**5), pa.array(["x" * 999] * 1000).dictionary_encode()]
)
def test_a_group_past_the_limit(make, kind, column, monkeypatch):
    ds = fastio.open(saved(kind, pa.table({"x": column}), rows=10**6))
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "100000")
    with pytest.raises(FormatError, match=r"a\.arrow, record 3: .*FASTIO_MAX_UNPACKED_BYTES"):
        ds[3]
    monkeypatch.delenv("FASTIO_MAX_UNPACKED_BYTES")
    assert ds[3]["x"] == column[3].as_py()


def test_a_missing_extra_is_named(make, program):
    saved("parquet", name="a"), saved("file", name="b")
    printed = program(
        """
        import sys, fastio
        sys.modules["pyarrow"] = None
        for path in "ab":
            try:
                fastio.open(path)
            except ImportError as error:
                print(error)
        """
    )
    for name, line in zip("ab", printed.splitlines(), strict=True):
        assert os.path.abspath(name) in line and "pip install pyarrow" in line


def test_two_columns_of_one_name(make):
    table = pa.table([[1], [2], [3]], names=["x", "x", "y"])
    with pytest.raises(FormatError, match="2 columns named 'x'"):
        fastio.open(saved("stream", table))
    assert fastio.open("a.arrow", fields="y")[0] == {"y": 3}


@pytest.mark.parametrize("kind", ["stream", "legacy", "zstd"])
def test_streams_of_one_schema_are_read_end_to_end(make, kind):
    tables = [
        PLAIN.append_column("word", pa.array([word] * 12).dictionary_encode()) for word in "ab"
    ]
    streams = [written(kind, table, 5) for table in tables]
    make({"a.arrow": b"".join(streams) + bytes(64)})
    check(fastio.open("a.arrow"), pa.concat_tables(tables))
    for k, (rest, cause) in enumerate(
        [(written(kind, PLAIN, 5), "second stream"), (b"x", "other bytes")]
    ):
        make({f"{k}.arrow": streams[0] + rest})
        with pytest.raises(FormatError, match=f"{k}.arrow: .*{cause}.*partial=True"):
            fastio.open(f"{k}.arrow")
        check(fastio.open(f"{k}.arrow", partial=True), tables[0])


@pytest.mark.parametrize("kind", ["file", "parquet"])
def test_files_that_were_joined_do_not_pass_for_one_of_them(make, kind):
    make(
        {
            "a": b"".join(
                written(kind, pa.table({"x": [k]}), 5, write_page_index=True) for k in (1, 2)
            )
        }
    )
    with pytest.raises(FormatError, match="several files joined"):
        fastio.open("a")


def test_a_file_that_shrinks_is_an_error(make):
    table = pa.table({"x": [[k] * 99 for k in range(999)], "y": [{"a": "b" * 99}] * 999})
    ds = fastio.open(saved("file", table, rows=999))
    os.truncate("a.arrow", 4096)
    for name in "xy":
        with pytest.raises(CorruptDataError, match=r"a\.arrow, record 998"):
            ds.select(name).batch([998])
