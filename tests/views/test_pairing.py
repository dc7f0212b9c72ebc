"""Which records `merge` puts side by side, and how `concat` numbers those of pandas."""

import pickle

import numpy as np
import pytest

import fastio


@pytest.fixture
def keyed(save):
    """A dataset whose one field is each record's key, without a suffix."""

    def keyed(name, keys):
        records = [{name: key.partition(".")[0]} for key in keys]
        return fastio.open(save(records, f"{name}.fio", keys))

    return keyed


@pytest.mark.parametrize("others", ["cab", "acb", ["b.png", "a.png", "c.png"]])
def test_the_same_keys_in_another_order_need_by(keyed, others):
    parts = [keyed("x", "abc"), {"n": np.arange(3)}, keyed("y", others)]
    with pytest.raises(ValueError, match=r"x\.fio.*y\.fio.*by='key'.*by='position'"):
        fastio.merge(parts)
    ds = pickle.loads(pickle.dumps(fastio.merge(parts, by="key")))
    assert list(ds) == [{"x": key, "n": n, "y": key} for n, key in enumerate("abc")]
    assert fastio.merge(parts, by="position").column("y") == [key[0] for key in others]


@pytest.mark.parametrize("others", ["abc", "pqr", ["a.png", "b.png", "c.png"]])
def test_keys_that_agree_or_tell_nothing_go_by_position(keyed, others):
    assert fastio.merge([keyed("x", "abc"), keyed("y", others)])[2] == {"x": "c", "y": others[2][0]}


def test_one_key_out_of_place_is_found(keyed):
    ds = keyed("x", list(map(str, range(20_000))))
    order = np.arange(len(ds))
    order[[3, 19_000]] = 19_000, 3
    with pytest.raises(ValueError, match="record 3 has the key '3'"):
        fastio.merge({"a": ds, "b": ds.subset(order)})
    with pytest.raises(ValueError, match="record 2 has the key '2'"):
        fastio.merge({"a": ds.subset([0, 1, 2]), "b": ds.subset([0, 2, 3])})


def test_by_key_takes_what_the_first_has(keyed):
    x, y = keyed("x", "ca"), keyed("y", "abc")
    assert fastio.merge([x, y], by="key").column("y") == ["c", "a"]
    for parts, cause in [
        ([y, x], "lacks the key 'b'"),
        ([x, y.subset([0, 0, 2])], "the key 'a' twice"),
        ([x, {"n": np.arange(2)}], "two datasets that have keys"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fastio.merge(parts, by="key")


def test_pandas_is_read_by_position():
    frame = pytest.importorskip("pandas").DataFrame({0: [1, 2, 3], 1: [0.5, 1.5, 2.5]}).iloc[::-1]
    assert fastio.concat([frame[0], frame[0][1:]]).batch(range(5)).tolist() == [3, 2, 1, 2, 1]
    assert fastio.concat([frame]).read([0, 2]) == [{0: 3, 1: 2.5}, {0: 1, 1: 0.5}]
    assert fastio.merge({"x": frame[0].astype(str)}).column("x") == ["3", "2", "1"]
