"""Tables in memory: pandas, Polars, Arrow and datasets."""

import itertools
import multiprocessing
import pickle

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastio
from tests.oracles import assert_same
from tests.views.test_field_paths import listed

RECORDS = [
    {"n": k, "x": k / 2 if k % 3 else None, "s": "é" * k, "ids": [k] * (k % 4), "ok": k % 5 == 0}
    for k in range(20)
]
KINDS = {
    "table": pa.Table.from_pylist,
    "batch": pa.RecordBatch.from_pylist,
    "stream": lambda records: pa.Table.from_pylist(records).to_reader(7),
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "datasets": datasets.Dataset.from_list,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_its_rows_with_no_cache(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    ds = fastio.open(KINDS[kind](RECORDS))
    assert listed(list(ds)) == listed(list(pickle.loads(pickle.dumps(ds)))) == RECORDS
    batch = ds.batch([3, 1])
    assert_same(batch["ids"], np.array([[3, 3, 3], [1, 0, 0]]))
    assert_same(batch["x"], np.array([np.nan, 0.5]))
    assert ds.lengths("ids").tolist() == [k % 4 for k in range(20)]
    assert fastio.open(KINDS[kind](RECORDS), fields=["s", "n"])[2] == {"s": "éé", "n": 2}
    assert ds.stack("v", ["n", "ok"])[5]["v"].tolist() == [5, 1]
    assert not (tmp_path / "cache").exists()
    ds.close()
    with pytest.raises(ValueError, match="closed"):
        ds[0]


def test_slices_of_every_kind_of_array_are_read_from_their_own_start():
    random = np.random.default_rng(0)

    def column(make, type_=None):
        return pa.array([None if random.random() < 0.2 else make(k) for k in range(40)], type_)

    codes, places = pa.array([0, 1] * 20, pa.int8()), pa.array(np.arange(40) // 2, pa.int32())
    members = [column(int), column(str)]
    table = pa.table(
        {
            "bool": column(lambda k: k % 3 == 0),
            "half": column(np.float16, pa.float16()),
            "text": column(lambda k: "x" * k, pa.large_string()),
            "view": column(str, pa.string_view()),
            "fixed": column(lambda k: b"%03d" % k, pa.binary(3)),
            "bits": column(lambda k: [True, k % 2 == 0] * (k % 3)),
            "pairs": column(lambda k: [k, -k], pa.list_(pa.int16(), 2)),
            "struct": column(lambda k: {"a": k, "b": [{"c": str(k)}]}),
            "map": column(lambda k: [(str(k), k)], pa.map_(pa.string(), pa.int8())),
            "day": column(int, pa.date32()),
            "codes": column(lambda k: "abc"[k % 3]).dictionary_encode(),
            "null": pa.nulls(40),
            "dense": pa.UnionArray.from_dense(codes, places, members),
            "sparse": pa.UnionArray.from_sparse(codes, members),
        }
    )
    for cuts in ([0, 40], [3, 11, 11, 16, 37], [9, 10]):
        parts = pa.concat_tables(table[a:b] for a, b in itertools.pairwise(cuts))
        # pyarrow 18 itself misreads a slice of a sparse union.
        assert listed(list(fastio.open(parts))) == table.to_pylist()[cuts[0] : cuts[-1]]
    assert list(fastio.open(table[:0])) == []


def test_a_frame_keeps_its_order_its_named_index_and_its_values_when_it_is_changed():
    frame = pd.DataFrame({0: [1.0, 2.0, 3.0], "c": pd.Categorical(["u", None, "v"])}).iloc[::-1]
    frame["i"] = pd.array([1, None, 3], "Int8")
    ds = fastio.open(frame)
    frame.iloc[0, 0] = -1
    assert list(ds)[:2] == [{"0": 3, "c": "v", "i": 1}, {"0": 2, "c": None, "i": None}]
    assert fastio.open(frame.set_index("c"))[0] == {"c": "v", "0": -1, "i": 1}


def test_a_column_of_mixed_objects_is_named_and_can_be_left_out():
    frame = pd.DataFrame({"a": [1, 2], "b": [1, "x"]})
    with pytest.raises(ValueError, match=r"column 'b' is of no one type.*fields="):
        fastio.open(frame)
    assert fastio.open(frame, fields="a")[1] == {"a": 2}
    with pytest.raises(ValueError, match="there is no field 'c'"):
        fastio.open(frame, fields=["a", "c"])
    with pytest.raises(ValueError, match="no option 'skip'"):
        fastio.open(frame, skip=1)


def test_a_column_of_paths_is_still_a_list_of_them(save):
    paths = [str(save([k], f"{k}.fio")) for k in range(2)]
    assert list(fastio.open(pd.Series(paths))) == list(fastio.open(pl.Series(paths))) == [0, 1]


@pytest.fixture
def mapped(tmp_path):
    features = {"n": datasets.Value("int64"), "x": datasets.Sequence(datasets.Value("int64"))}
    features["y"] = datasets.ClassLabel(names=["cat", "dog"])
    columns = {"n": np.arange(2000), "x": np.ones((2000, 100), int), "y": np.arange(2000) % 2}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).save_to_disk(f"{tmp_path}/d")
    return datasets.load_from_disk(f"{tmp_path}/d")


def test_a_dataset_keeps_its_own_order_and_columns_and_is_not_copied(mapped):
    for view in (
        mapped.shuffle(0).select(range(5, 50)),
        mapped.select(range(1003, 1040)).rename_column("n", "m").remove_columns("x"),
        datasets.concatenate_datasets([mapped.select([7, 5]), mapped.select(range(3))]),
        mapped.select(range(9)).with_format(columns=["y", "n"]),
    ):
        assert listed(list(fastio.open(view))) == list(view)
    before = pa.total_allocated_bytes()
    ds = fastio.open(mapped)
    assert pa.total_allocated_bytes() - before < 50_000 and len(pickle.dumps(ds)) < 50_000
    assert ds.metadata == {"class_names": {"y": ["cat", "dog"]}}
    assert fastio.open(mapped, classes=["dog", "cat"]).batch([0, 1])["y"].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"has a transform.*with_format\(None\)"):
        fastio.open(mapped.with_transform(dict))
    with pytest.raises(TypeError, match="open one of train"):
        fastio.open(datasets.DatasetDict(train=mapped))


def test_a_spawned_worker_gets_the_table():
    ds = fastio.open(pd.DataFrame(RECORDS)).stack("v", ["n", "x"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(ds.batch, [[3, 4]]), ds.batch([3, 4]))


def test_a_state_resumes_only_on_the_same_table():
    loader = fastio.Loader(fastio.open(pd.DataFrame(RECORDS)), 4)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    again = fastio.Loader(fastio.open(pd.DataFrame(RECORDS)), 4)
    again.load_state_dict(state)
    assert_same(list(again), list(batches))
    with pytest.raises(ValueError, match="other content"):
        fastio.Loader(fastio.open(pd.DataFrame(RECORDS[::-1])), 4).load_state_dict(state)


@pytest.mark.parametrize(
    ("source", "advice"),
    [(pd.Series([1]), "to_frame"), (pl.Series([1]), "to_frame"), ({"a": [1]}, "pyarrow.table")],
)
def test_what_is_nearly_a_table_says_how_to_become_one(source, advice):
    with pytest.raises(TypeError, match=advice):
        fastio.open(source)
    assert len(fastio.open(pa.table(source) if type(source) is dict else source.to_frame())) == 1
