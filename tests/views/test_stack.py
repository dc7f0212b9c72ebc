"""ds.stack makes one vector of many columns."""

import pickle
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from tests.oracles import assert_same
from tests.views.stores import OPENERS


@pytest.fixture(params=OPENERS)
def of(request, tmp_path_factory):
    return lambda records: OPENERS[request.param](tmp_path_factory.mktemp("d"), records)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_stacking_each_record_by_hand(of, seed):
    random = np.random.default_rng(seed)
    makers = [lambda: int(random.integers(-99, 99)), random.normal, lambda: random.random() < 0.5]
    makers = {f"f_{k}": makers[random.integers(3)] for k in range(6)}
    records = [
        {"id": str(n)} | {k: None if random.random() < 0.2 else m() for k, m in makers.items()}
        for n in range(12)
    ]
    for record in records:
        record["s"] = {"t": "text", "v": None if random.random() < 0.2 else random.normal()}
    dtype, fill = ["float32", "float64", "float16"][seed % 3], [None, -1.5][seed % 2]
    ds = of(records).stack("x", ["f_4", "f_*", "s.v"], dtype=dtype, fill=fill)
    rows = [[*(r[f"f_{k}"] for k in (4, 0, 1, 2, 3, 5)), r["s"]["v"]] for r in records]
    null = np.nan if fill is None else fill
    expected = np.array([[null if v is None else v for v in row] for row in rows], dtype)
    order = random.permutation(12)
    assert ds.fields == list(ds[0]) == ["id", "x", "s"]
    assert_same(ds.batch(order)["x"], expected[order])
    assert ds.batch(order)["id"] == list(map(str, order))
    assert_same([record["x"] for record in pickle.loads(pickle.dumps(ds))], list(expected))
    assert_same(ds.column("x"), expected)
    assert ds.lengths("x").tolist() == [7] * 12 and ds.select("id")[3] == {"id": "3"}
    assert_same(np.concatenate([b["x"] for b in fastio.Loader(ds, 5, shuffle=False)]), expected)


def test_two_stacks_and_one_that_takes_a_columns_name(of):
    ds = of([{"a": k, "b": 2.0 * k, "c": 3 * k} for k in range(4)])
    both = ds.stack("a", ["b", "a"]).stack("n", "c", dtype="int16")
    assert_same(both[2], {"a": np.array([4, 2], "f4"), "n": np.array([6], "i2")})
    assert both.lengths("a").tolist() == [2] * 4


def test_integers_must_be_exact_and_a_null_among_them_needs_a_fill(of):
    ds = of(
        [{"a": 1, "b": 2.0}, {"a": 3, "b": 4.0}, {"a": None, "b": np.nan}, {"a": 300, "b": 0.5}]
    )
    with pytest.raises(ValueError, match=r"record 2: for stack, field 'a' has a null.*fill="):
        ds.stack("x", "a", dtype="int64").batch([2])
    assert ds.stack("x", "a", dtype="int64", fill=-1).batch([2, 3])["x"].tolist() == [[-1], [300]]
    with pytest.raises(ValueError, match="record 3: for stack, field 'a' holds 300, which int8"):
        ds.stack("x", "a", dtype="int8", fill=0).batch([2, 3])
    with pytest.raises(ValueError, match=r"record 3: for stack, field 'b' holds 0\.5, which int64"):
        ds.stack("x", "b", dtype="int64", fill=0).batch([2, 3])
    with pytest.raises(ValueError, match=r"field 'a' holds 70000, which float16 can't hold"):
        of([{"a": 70000}] * 2).stack("x", "a", dtype="float16")[0]


@pytest.mark.parametrize(
    ("name", "columns", "options", "cause"),
    [
        ("x", ["a", "t"], {}, "single numbers, but field 't' holds"),
        ("x", ["a", "v"], {}, "single numbers, but field 'v' holds"),
        ("x", ["z*"], {}, r"no field is named or matches 'z\*'"),
        ("x", ["a*", "*a"], {}, "'a' is matched by two patterns"),
        ("t", ["a"], {}, "'t' would come twice"),
        ("x", ["a"], {"dtype": "uint8", "fill": -1}, "uint8 can't hold -1"),
        ("x", ["a"], {"dtype": "complex64"}, "dtype must be"),
    ],
)
def test_what_can_not_be_stacked_is_refused(of, name, columns, options, cause):
    with pytest.raises(ValueError, match=cause):
        of([{"a": 1, "t": "2", "v": [1, 2]}] * 2).stack(name, columns, **options).batch([0])


def test_a_table_keeps_only_the_rows_in_the_cache_and_takes_no_python_for_each(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    matrix = np.random.default_rng(0).normal(size=(1000, 50))
    matrix[matrix > 1] = np.nan
    columns = {f"f[{k}]": pa.array(one, from_pandas=True) for k, one in enumerate(matrix.T)}
    pq.write_table(pa.table({"y": np.arange(1000), **columns}), tmp_path / "a.parquet")
    ds = fastio.open(tmp_path / "a.parquet").stack("x", list(columns))
    assert_same(ds.batch(range(1000))["x"], matrix.astype("f4"))
    kept = sum(path.stat().st_size for path in (tmp_path / "cache").rglob("piece-*"))
    assert 200_000 < kept < 220_000
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    ds.batch(range(1000))
    sys.setprofile(None)
    assert len(calls) < 100
    filled = fastio.open(tmp_path / "a.parquet").stack("x", "f*", fill=0)
    assert_same(filled.column("x"), np.nan_to_num(matrix).astype("f4"))


@pytest.mark.parametrize("kind", [int, np.uint64])
def test_large_integers_beside_a_null_stay_exact(save, kind):
    ds = fastio.open(save({"id": id_} for id_ in (kind(2**63 + 1), None, kind(5))))
    found = ds.stack("x", ["id"], dtype="uint64", fill=0).batch([0, 1, 2])["x"]
    assert found.tolist() == [[2**63 + 1], [0], [5]]
