"""Nulls among numbers, and `Codes`."""

import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio import Codes, Pack, Pad
from fastio._batching import nested, nulls
from tests.oracles import assert_same
from tests.views.stores import OPENERS

NAN = np.nan


@pytest.fixture(params=OPENERS)
def of(request, tmp_path_factory):
    def of(*values):
        return OPENERS[request.param](tmp_path_factory.mktemp("d"), [{"v": v} for v in values])

    return of


def test_a_null_float_is_nan_in_a_batch_and_none_in_a_record(of):
    ds = of(0.5, None, 1.5)
    assert ds[1] == {"v": None}
    assert_same(ds.batch([1, 2, 1])["v"], np.array([NAN, 1.5, NAN]))
    assert_same(ds.column("v"), np.array([0.5, NAN, 1.5]))
    lists = of([0.5], [None, 1.5, None])
    assert_same(lists.batch([0, 1])["v"], np.array([[0.5, 0, 0], [NAN, 1.5, NAN]]))
    assert_same(
        lists.batch([1, 0], {"v": Pack(dtype="f4")})["v"], np.array([NAN, 1.5, NAN, 0.5], "f4")
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_core_makes_a_tables_nan_in_its_own_dtype(dtype):
    values = pa.array(np.array([1, NAN, 3, NAN] * 250, dtype), from_pandas=True)
    pairs = pa.FixedSizeListArray.from_arrays(pa.concat_arrays([values] * 2), 2)
    ds = fastio.open(pa.table({"v": values, "p": pairs}))
    assert_same(ds.batch([1]), {"v": np.array([NAN], dtype), "p": np.array([[3, NAN]], dtype)})
    for view in (ds, fastio.merge([ds, {"n": np.arange(1000)}])):
        view.batch([0])
        calls = []
        sys.setprofile(lambda frame, event, _, calls=calls: calls.append(event))
        view.batch(range(1000))
        sys.setprofile(None)
        assert len(calls) < 100


@pytest.mark.parametrize("rules", [None, Pad(mask="m"), {"v": Pad()}, {"v": Pack()}])
def test_a_null_integer_raises_with_the_rule_that_settles_it(of, rules):
    with pytest.raises(ValueError, match=r"record 1: field 'v' .*'v': Pad\(null=0\).*fill="):
        of([1], [2, None]).batch([0, 1], rules)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([7, None], {"null": -1}, np.array([7, -1])),
        ([True, None], {"null": False}, np.array([True, False])),
        ([7, None], {"null": NAN, "dtype": "f4"}, np.array([7, NAN], "f4")),
        ([7, None], {"null": 0, "shift": 1}, np.array([8, 0])),
        ([0.5, None, NAN], {"null": 2, "shift": 1}, np.array([1.5, 2, 2])),
        ([7.0, None, NAN], {"null": -1, "dtype": "i2"}, np.array([7, -1, -1], "i2")),
        ([[1, None], [2], None], {"null": -1, "value": 9}, np.array([[1, -1], [2, 9], [9, 9]])),
    ],
)
def test_null_says_what_stands_for_one(of, values, options, expected):
    ds = of(*values)
    assert_same(ds.batch(range(len(ds)), {"v": Pad(**options)})["v"], expected)
    assert_same(
        ds.batch([0], {"v": Pad(**options)})["v"][0],
        expected[0][:2] if expected.ndim > 1 else expected[0],
    )


def test_a_table_knows_its_types_in_a_batch_of_nulls_alone():
    columns = {"n": pa.array([1, None], pa.uint8()), "l": pa.array([[0.5], None]), "s": ["a", None]}
    ds = fastio.open(pa.table(columns))
    batch = ds.batch([1], Pad(null=3, mask="mask"))
    assert_same(batch["n"], np.array([3], "u1"))
    assert (batch["l"].shape, batch["mask"].shape, batch["s"]) == ((1, 0), (1, 0), [None])
    with pytest.raises(ValueError, match=r"record 1: field 'l' has None .* makes it an empty one"):
        ds.select("l").batch([1])
    with pytest.raises(ValueError, match=r"record 1: .*uint8 can't hold -1; dtype= can widen it"):
        ds.select("n").batch([0, 1], {"n": Pad(null=-1)})
    assert ds.select("n").batch([0, 1], {"n": Pad(null=-1, dtype="i8")})["n"].tolist() == [1, -1]


def test_null_is_refused_where_it_could_mean_two_things(of):
    with pytest.raises(ValueError, match="value= can't be one"):
        Pad(NAN, null=0)
    with pytest.raises(ValueError, match="must agree on null="):
        of(1, None).batch([1], {"v": Pad(null=0), "w": Pad(null=1, source="v")})
    with pytest.raises(ValueError, match="record 0: field 'v' holds a value that is no integer"):
        of(0.5, None).batch([0, 1], {"v": Pad(null=0, dtype="int64")})


@pytest.mark.parametrize(
    ("values", "categories", "expected"),
    [
        (["b", "é", "b"], np.array(["é", "a", "b"]), [2, 0, 2]),
        ([b"b", b"a"], ["a", "b"], [1, 0]),
        ([30, 10], range(0, 40, 10), [3, 1]),
        ([2.0, None, NAN], [None, 2], [1, 0, 0]),
        ([5, None], [5, NAN], [0, 1]),
        (["a", None], pa.array([None, "a"]), [1, 0]),
        ([[1, 2], [2, 2]], [2, 1], [[1, 0], [0, 0]]),
    ],
)
def test_codes_are_places_among_the_values(of, request, values, categories, expected):
    if isinstance(values[0], bytes) and "jsonl" in request.node.name:
        values = [value.decode() for value in values]
    rules = pickle.loads(pickle.dumps({"v": Codes(categories)}))
    (batch,) = fastio.Loader(of(*values), len(values), shuffle=False, collate=rules)
    assert_same(batch["v"], np.array(expected, np.int64))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["a", "c"], r"holds 'c', which is not among the values of Codes \('a', 1\)"),
        ([1, 2], "holds 2, which is not among"),
        (["a", None], "has a null; None among the values"),
        ([["a"], ["a", "a"]], "has another length"),
    ],
)
def test_any_other_value_raises_with_its_record(of, values, cause):
    with pytest.raises(ValueError, match=f"record 1: field 'v' {cause}"):
        of(*values).batch([0, 1], {"v": Codes(["a", 1])})


@pytest.mark.parametrize("values", [{"a", "b"}, {"a": 1}, "ab", ["a", "a"], [[1]], 3])
def test_codes_need_an_order_and_each_value_once(values):
    with pytest.raises(ValueError, match="values must"):
        Codes(values)


@pytest.mark.parametrize("other", [5, 0.5])
def test_a_null_beside_a_large_integer_does_not_get_it_rounded(other):
    large = 2**63 + 1 if other == 5 else 2**60 + 1
    ds = fastio.concat([[{"v": large}, {"v": None}, {"v": other}]])
    with pytest.raises(ValueError, match="a rule with dtype= would convert them"):
        ds.batch([0, 1, 2], {"v": Pad(null=0)})
    dtype = "uint64" if other == 5 else "float64"
    found = ds.batch([0, 1, 2], {"v": Pad(null=0, dtype=dtype)})["v"]
    assert_same(found, np.array([large, 0, other], dtype))


def test_numpys_large_integers_in_nested_lists_are_not_rounded():
    ds = fastio.concat([[{"v": [[np.int64(2**60 + 1)]]}, {"v": [[1.5]]}]])
    with pytest.raises(ValueError, match="a rule with dtype= would convert them"):
        ds.batch([0, 1], {"v": Pad()})


def test_nested_lists_of_several_lengths_are_converted_together(of, monkeypatch):
    ds, calls = of([[1.0, 2.0]], [], [[3.0, 4.0], [5.0, 6.0]]), []
    as_array = nested._as_array
    monkeypatch.setattr(nested, "_as_array", lambda value: calls.append(1) or as_array(value))
    expected = np.array([[[1, 2], [0, 0]], [[0, 0], [0, 0]], [[3, 4], [5, 6]]], np.float64)
    assert_same(ds.batch([0, 1, 2], {"v": Pad()})["v"], expected)
    assert len(calls) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_the_core_fills_a_tables_null_integers(dtype, monkeypatch):
    struct = pa.array([{"ids": [1]}, {"ids": [2, 3]}, {"ids": []}])
    ds = fastio.open(pa.table({"v": pa.array([1, None, 3], dtype), "s": struct}))
    view = fastio.concat([ds.subset([1, 0]), ds])
    monkeypatch.setattr(nulls, "_without_nulls", None)
    for null, shift in (7, 0), (9, 2):
        batch = view.batch([0, 1, 3], {"v": Pad(null=null, shift=shift), "s.ids": Pad()})
        assert_same(batch["v"], np.array([null, 1 + shift, null], dtype))
        assert batch["s.ids"].tolist() == [[2, 3], [1, 0], [2, 3]]
    assert view[0]["v"] is None
