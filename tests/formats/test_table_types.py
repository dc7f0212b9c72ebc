"""Columns whose types or meanings differ from shard to shard, and values that are hard to hold."""

import datetime
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import FormatError
from fastio._formats.tables import decoder
from tests.formats.tables import check, read_back, written

each_kind = pytest.mark.parametrize("kind", ["stream", "parquet"])


def shards(kind, *tables):
    paths = [f"{k}.{kind}" for k in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        Path(path).unlink(missing_ok=True)
        Path(path).write_bytes(written(kind, table, 2))
    return paths


def column(values):
    return pa.table({"v": values, "n": pa.array(range(len(values)), pa.int64())})


@each_kind
@pytest.mark.parametrize(
    ("columns", "type_"),
    [
        ([[None], ["x"], []], pa.string()),
        ([pa.array([1], pa.int32()), [2**40]], pa.int64()),
        ([[1], [None], [0.5]], pa.float64()),
        ([[[]], [[1]], [None, [0.5]]], pa.list_(pa.float64())),
        ([pa.array([[1]], pa.list_(pa.int8(), 1)), [[2, 3]]], pa.list_(pa.int64())),
        ([pa.array([1], pa.int8()).dictionary_encode(), [300]], pa.int64()),
        (
            [[[{"a": 1, "b": None}, None]], [[{"b": "x", "a": 2}], None, [{"c": 0.5}]]],
            pa.list_(pa.struct({"a": pa.int64(), "b": pa.string(), "c": pa.float64()})),
        ),
        (
            [pa.array([[("k", 1)]], pa.map_(pa.string(), t)) for t in (pa.int8(), pa.float32())],
            pa.map_(pa.string(), pa.float32()),
        ),
    ],
)
def test_types_that_were_inferred_one_by_one_are_read_as_one(make, kind, columns, type_):
    tables = list(map(column, columns))
    schema = pa.schema({"v": type_, "n": pa.int64()})
    whole = pa.Table.from_pylist([row for table in tables for row in table.to_pylist()], schema)
    ds = fastio.open(shards(kind, *tables))
    check(ds, whole)
    check(pickle.loads(pickle.dumps(ds)), whole)
    check(ds.select("v"), whole.select(["v"]))


def random_value(rng, shape):
    if rng.random() < 0.2:
        return None
    if isinstance(shape, list):
        return [random_value(rng, shape[0]) for _ in range(rng.randrange(3))]
    if isinstance(shape, dict):
        names = rng.sample(list(shape), rng.randint(1, len(shape)))
        return {name: random_value(rng, shape[name]) for name in names}
    return rng.choice([1, 2, 0.5]) if shape is float else "text"


@each_kind
def test_random_shards_read_as_one_table_of_all_their_rows(make, kind):
    shape = {"a": [{"x": float, "y": [str]}], "b": [[float]], "c": {"s": str, "t": [float]}}
    for seed in range(25):
        rng = random.Random(seed)
        parts = [[random_value(rng, shape) for _ in range(rng.randrange(6))] for _ in range(4)]
        ds = fastio.open(shards(kind, *map(column, parts)))
        expected = pa.array([value for part in parts for value in part]).to_pylist()
        assert [record["v"] for record in ds] == expected


def test_large_arrays_of_parquet_are_read_as_small_ones_are(make, monkeypatch):
    monkeypatch.setattr(decoder, "_LARGE_ARRAY_NBYTES", 0)
    monkeypatch.setattr(decoder, "strip_of", None)
    test_random_shards_read_as_one_table_of_all_their_rows(make, "parquet")


@each_kind
def test_a_shard_is_decoded_anew_for_other_neighbours(make, kind):
    paths = shards(kind, column(pa.array([1], pa.int8())), column([2**40]), column([0.5]))
    for other, dtype in [(0, "i1"), (1, "i8"), (2, "f8")]:
        batch = fastio.open([paths[0], paths[other]]).batch([0, 1])["v"]
        assert batch.dtype == dtype and batch[0] == 1


@each_kind
def test_promotion_rounds_no_integer(make, kind):
    ds = fastio.open(shards(kind, column([2**53 + 1]), column([0.5])))
    with pytest.raises(FormatError, match=r"record 0: its column 'v' is read as double.*fields="):
        ds[0]
    assert ds[1]["v"] == 0.5


@each_kind
def test_a_shard_with_no_rows_has_no_say(make, kind):
    paths = shards(kind, pa.table({"other": pa.array([], pa.bool_())}), column([[1], [2, 3]]))
    for options in ({}, {"fields": "v"}):
        ds = pickle.loads(pickle.dumps(fastio.open(paths, **options)))
        assert ds.lengths("v").tolist() == [1, 2] and "other" not in ds.fields
        assert [batch["v"].sum() for batch in fastio.Loader(ds, 2, shuffle="blocks")] == [6]


@each_kind
def test_files_with_no_column_in_common_name_merge(make, kind):
    with pytest.raises(FormatError, match=r"fastio\.merge"):
        fastio.open(shards(kind, pa.table({"x": [1]}), pa.table({"y": [1]})))


@pytest.mark.parametrize("name", [None, "id"])
def test_pandas_index_is_left_out_where_a_shard_lacks_it(make, name):
    frame = pytest.importorskip("pandas").DataFrame({"y": range(5)}).rename_axis(name)
    frame.iloc[[0, 1, 4]].to_parquet("0.parquet")
    assert fastio.open("0.parquet").fields == ["y", name or "__index_level_0__"]
    frame.to_parquet("1.parquet")
    ds = pickle.loads(pickle.dumps(fastio.open(".")))
    assert list(ds) == [{"y": y} for y in (0, 1, 4, 0, 1, 2, 3, 4)]


def labelled(names, labels):
    """As datasets writes a ClassLabel: alone, in a list, and in a struct."""
    label = {"names": names, "_type": "ClassLabel"}
    features = {"y": label, "tags": {"feature": label, "_type": "List"}, "boxes": [{"of": label}]}
    columns = {"y": labels, "tags": [labels] * len(labels), "boxes": [[{"of": k}] for k in labels]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table(columns | {"n": labels}, metadata=metadata)


@each_kind
def test_shards_that_number_their_classes_differently_need_classes(make, kind):
    paths = shards(kind, labelled(["cat", "dog"], [0, 1]), labelled(["dog", "emu"], [0, 1, -1]))
    for fields in (None, "y", "tags", "boxes"):
        with pytest.raises(FormatError, match=r"0 is 'dog', but .* 'cat'; classes=.*'emu'"):
            fastio.open(paths, fields=fields)
    assert fastio.open(paths, fields="n").metadata == {}
    for classes, y in [
        (["cat", "dog", "emu"], [0, 1, 1, 2]),
        (["emu", "dog", "cat"], [2, 1, 1, 0]),
    ]:
        ds = pickle.loads(pickle.dumps(fastio.open(paths, classes=classes)))
        assert ds.column("y").tolist() == [*y, -1] == [record["boxes"][0]["of"] for record in ds]
        assert ds[2]["tags"].tolist() == [*y[2:], -1] and ds.column("n").tolist() == [
            0,
            1,
            0,
            1,
            -1,
        ]
        assert ds.metadata["class_names"] == dict.fromkeys(["y", "tags", "boxes.of"], classes)
    with pytest.raises(FormatError, match="classes= does not list 'emu'"):
        fastio.open(paths, classes=["cat", "dog"])


@each_kind
def test_a_shard_may_lack_the_last_classes(make, kind):
    ds = fastio.open(shards(kind, labelled(["cat"], [0]), labelled(["cat", "dog"], [1])))
    assert ds.column("y").tolist() == [0, 1] and ds.metadata["class_names"]["y"] == ["cat", "dog"]


def write_int96(table, metadata=None):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": metadata is not None}
    pq.write_table(table.replace_schema_metadata(metadata), "a.parquet", **options)


@pytest.mark.parametrize("wrap", [lambda time: time, lambda time: [{"at": time}]])
@pytest.mark.parametrize("time", [datetime.datetime.min, datetime.datetime.max])
def test_int96_times_do_not_wrap_round(make, time, wrap):
    value = wrap(time)
    write_int96(column([value]))
    with pytest.raises(FormatError, match=r"record 0: its column 'v' .*int96='us'"):
        fastio.open("a.parquet")[0]
    assert fastio.open("a.parquet", int96="us")[0]["v"] == value
    assert fastio.open("a.parquet", fields="n")[0] == {"n": 0}
    write_int96(column([value]), {"org.apache.spark.version": "3.5.0"})
    assert fastio.open("a.parquet")[0]["v"] == value


def test_int96_times_keep_their_nanoseconds(make):
    pytest.importorskip("pandas")
    write_int96(table := column(pa.array([1_000_000_007], pa.timestamp("ns"))))
    check(fastio.open("a.parquet"), table)


@each_kind
@pytest.mark.parametrize(
    ("type_", "number", "expected"),
    [
        (pa.timestamp("us"), 2**60, np.datetime64(2**60, "us")),
        (pa.timestamp("ms", "UTC"), -(2**50), np.datetime64(-(2**50), "ms")),
        (pa.date32(), 2**30, np.datetime64(2**30, "D")),
        (pa.duration("s"), 2**60, np.timedelta64(2**60, "s")),
    ],
)
def test_a_time_that_python_cannot_hold_is_numpys(make, kind, type_, number, expected):
    (path,) = shards(kind, column(pa.array([[0, number]], pa.list_(type_))))
    first = read_back(kind, Path(path).read_bytes())["v"][0][0].as_py()
    assert fastio.open(path)[0]["v"] == [first, expected]


def test_an_unknown_time_zone_is_no_damage(make):
    ds = fastio.open(shards("stream", column(pa.array([0], pa.timestamp("s", "Mars/Olympus")))))
    with pytest.raises(FormatError, match="Mars/Olympus"):
        ds[0]


def test_a_list_of_a_negative_size_is_damage():
    [path] = shards("stream", pa.table({"x": pa.array([[1] * 77], pa.list_(pa.int8(), 77))}))
    size, negative = (np.int32(n).tobytes() for n in (77, -77))
    Path(path).write_bytes(Path(path).read_bytes().replace(size, negative, 1))
    with pytest.raises(fastio.CorruptDataError, match=r"0\.stream.* -77 items"):
        fastio.open(path)
