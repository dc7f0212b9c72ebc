"""The members of structs in Arrow and Parquet, which the core reads as it does columns."""

import sys

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio import DecodeImage, Pad
from tests.images.support import jpeg
from tests.oracles import assert_same
from tests.views.stores import OPENERS
from tests.views.test_field_paths import listed

TABLES = ["parquet", "arrow", "memory", "concat"]


def shape_of(random, depth):
    """A type, as a value that has it."""
    choice = random.integers(3 if depth > 3 else 7)
    if choice < 3:
        return [1, "s", True][choice]
    if choice == 3:
        return [shape_of(random, depth + 1)]
    return {name: shape_of(random, depth + 1) for name in "abc"[: random.integers(1, 4)]}


def value_of(random, shape):
    if random.random() < 0.1:
        return None
    if isinstance(shape, list):
        return [value_of(random, shape[0]) for _ in range(random.integers(3))]
    if isinstance(shape, dict):
        return {name: value_of(random, inner) for name, inner in shape.items()}
    return type(shape)(random.integers(3))


def paths_in(shape):
    if isinstance(shape, list):
        yield from paths_in(shape[0])
    for name, inner in shape.items() if isinstance(shape, dict) else ():
        yield [name]
        yield from ([name, *path] for path in paths_in(inner))


def by_hand(value, path):
    if isinstance(value, list):
        return [by_hand(one, path) for one in value]
    return by_hand(value[path[0]], path[1:]) if path and value is not None else value


@pytest.mark.parametrize("store", TABLES)
@pytest.mark.parametrize("seed", range(8))
def test_every_path_gives_what_following_it_by_hand_does(tmp_path, store, seed):
    random = np.random.default_rng(seed)
    shape = {"x": shape_of(random, 0), "y": [{"p": 1, "q": shape_of(random, 2)}], "z": {"r": [1]}}
    records = [{"top": shape}] + [{"top": value_of(random, shape)} for _ in range(9)]
    paths = {".".join(["top", *path]): path for path in paths_in(shape)}
    ds = OPENERS[store](tmp_path, records).select(list(paths))
    expected = [{name: by_hand(r["top"], path) for name, path in paths.items()} for r in records]
    assert listed(list(ds)) == expected


def calls_in(function):
    function()
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    function()
    sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("store", TABLES)
def test_no_python_runs_for_each_record_under_select_or_a_rule(tmp_path, store):
    def side(k):
        return {"text": "t", "ids": [k] * (k % 3), "spans": [{"to": 0.5}, {"to": None}]}

    records = [{"n": k, "chosen": side(k), "rejected": side(k + 1)} for k in range(64)]
    ds = OPENERS[store](tmp_path, records)
    rules = {"chosen.ids": Pad(), "bad": Pad(source="rejected.ids"), "chosen.spans.to": Pad()}
    expected = {
        "n": np.array([2, 0]),
        "chosen.ids": np.array([[2, 2], [0, 0]]),
        "bad": np.array([[0], [1]]),
        "chosen.spans.to": np.array([[0.5, np.nan]] * 2),
    }
    assert_same(ds.batch([2, 0], rules), expected)
    assert_same(ds.map(dict).batch([2, 0], rules), expected)
    many, chosen = np.arange(1024) % 64, ds.select(["chosen.ids", "rejected.text"])
    framed = ds.frames({"n": [0, 1]}).subset(many)
    assert calls_in(lambda: chosen.batch(many)) < 200
    assert calls_in(lambda: ds.batch(many, rules)) < 200
    assert calls_in(lambda: framed.batch(range(1024), rules)) < 400
    loader = fastio.Loader(ds.subset(np.tile(many, 4)), 4096, collate=rules, threads=0)
    assert calls_in(lambda: list(loader)) < 4096


@pytest.mark.parametrize("rules", [DecodeImage(4), {"image": DecodeImage(4)}])
def test_the_bytes_of_hugging_faces_images_are_decoded_where_they_lie(rules):
    images = [{"path": "a.jpg", "bytes": jpeg()}, {"path": "b.jpg", "bytes": None}]
    ds = fastio.open(pa.table({"image": images, "n": [0, 1]}))
    expected = {"image": fastio.pad([jpeg()], DecodeImage(4)), "n": np.array([0])}
    assert_same(ds.batch([0], rules), expected)
    assert calls_in(lambda: ds.batch([0] * 256, rules)) < 100
    with pytest.raises(ValueError, match="record 1: field 'image' holds text or a path"):
        ds.batch([0, 1], rules)
