"""ds.frames stacks the rows around each record, within its episode."""

import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio import Codes, Pad
from tests.oracles import assert_same
from tests.views.stores import OPENERS
from tests.views.test_field_paths import listed


def by_hand(records, offsets, within, edge):
    found = []
    for k, record in enumerate(records):
        new, is_whole = {}, True
        for name, value in record.items():
            if name not in offsets:
                new[name] = value
                continue
            rows, pads = [], []
            for offset in offsets[name]:
                at, step = k, 1 if offset > 0 else -1
                while at != k + offset and 0 <= at + step < len(records):
                    if within and records[at + step][within] != record[within]:
                        break
                    at += step
                rows.append(records[at][name])
                pads.append(at != k + offset)
            new |= {name: rows, f"{name}_is_pad": pads} if edge == "repeat" else {name: rows}
            is_whole &= not any(pads)
        if is_whole or edge == "repeat":
            found.append(new)
    return found


@pytest.mark.parametrize("store", OPENERS)
@pytest.mark.parametrize("seed", range(6))
def test_it_equals_walking_each_episode_by_hand(tmp_path, store, seed):
    random = np.random.default_rng(seed)
    episodes = np.repeat([4, 7, 4, 2], [*random.integers(1, 6, 3), 8]).tolist()
    records = [
        {"e": [e, str(e)][seed % 2], "a.b": [k, -0.5], "r": k, "t": f"#{k}"}
        for k, e in enumerate(episodes)
    ]
    offsets = {name: random.integers(-3, 4, random.integers(1, 5)) for name in ("a.b", "r", "t")}
    within, edge = [None, "e", "e"][seed % 3], ["repeat", "drop"][seed // 3]
    ds = OPENERS[store](tmp_path, records).frames(offsets, within, edge=edge)
    expected = by_hand(records, offsets, within, edge)
    assert listed(list(ds)) == listed(list(pickle.loads(pickle.dumps(ds)))) == expected
    assert ds.fields == list(expected[0])
    order = random.permutation(len(ds))
    assert listed(ds.batch(order)) == {
        name: [expected[k][name] for k in order] for name in ds.fields
    }
    assert ds.select(["t", "e"])[1] == {"t": expected[1]["t"], "e": expected[1]["e"]}
    assert ds.lengths("r").tolist() == [len(offsets["r"])] * len(ds)


@pytest.fixture
def robot():
    action = pa.FixedSizeListArray.from_arrays(np.arange(2000, dtype="f4"), 2)
    step = pa.array([{"n": k, "mode": "ab"[k % 2]} for k in range(1000)])
    return fastio.open(pa.table({"episode": np.arange(1000) // 100, "action": action, "s": step}))


def test_a_batch_keeps_the_dtype_and_takes_no_python_for_each_record(robot):
    ds = robot.frames({"action": range(3)}, within="episode").select(["action", "action_is_pad"])
    assert_same(
        ds.batch([98]),
        {
            "action": np.array([[[196, 197], [198, 199], [198, 199]]], "f4"),
            "action_is_pad": np.array([[False, False, True]]),
        },
    )
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    ds.batch(range(1000))
    sys.setprofile(None)
    assert len(calls) < 200


def test_paths_stacks_and_rules_go_with_it(robot):
    ds = robot.frames({"s.mode": [-1, 0]}, within=["episode"])
    assert ds.batch([100, 101], {"s.mode": Codes(["b", "a"])})["s.mode"].tolist() == [
        [1, 1],
        [1, 0],
    ]
    ds = robot.stack("x", ["s.n", "episode"]).frames({"x": [-2, 0]}, edge="drop")
    assert len(ds) == 998 and ds[99]["x"].tolist() == [[99, 0], [101, 1]]
    assert ds.locate(99) == robot.locate(101)


def test_nulls_and_rows_of_unequal_shape_are_left_to_a_rule():
    table = pa.table({"n": [1, None, 3], "x": [0.5, None, 1.5], "v": [[1], [2], [3, 4]]})
    ds = fastio.open(table).frames({"n": [0, 1], "x": [0, 1], "v": [0, 0]})
    with pytest.raises(ValueError, match=r"record 0: field 'n' .*Pad\(null=0\)"):
        ds.batch([0, 2])
    batch = ds.batch([0, 2], {"n": Pad(null=-1), "v": Pad(9)})
    assert batch["n"].tolist() == [[1, -1], [3, 3]]
    assert batch["v"].tolist() == [[[1, 9], [1, 9]], [[3, 4], [3, 4]]]
    assert_same(batch["x"], np.array([[0.5, np.nan], [1.5, 1.5]]))


def test_a_loader_resumes_only_on_the_same_frames(robot):
    def loader(offsets):
        return fastio.Loader(robot.frames({"action": offsets}, "episode"), 300)

    first, again = loader(range(4)), loader(range(4))
    batches = iter(first)
    next(batches)
    again.load_state_dict(state := first.state_dict())
    assert_same(list(again), list(batches))
    with pytest.raises(ValueError, match="dataset"):
        loader(range(5)).load_state_dict(state)


def test_a_random_split_is_refused_on_either_side(robot):
    with pytest.raises(ValueError, match=r"would share rows.*ds\.filter"):
        robot.frames({"action": range(4)}, edge="drop").split([0.9, 0.1])
    with pytest.raises(ValueError, match=r"not those in time.*ds\.filter"):
        robot.split([0.9, 0.1])[0].frames({"action": range(4)})
    held_out = robot.filter(robot.column("episode") % 5 == 0).frames({"s.n": [0, 1]}, "episode")
    assert [held_out[k]["s.n"].tolist() for k in (99, 100)] == [[99, 99], [500, 501]]


def test_series_that_are_interleaved_must_be_sorted(robot):
    with pytest.raises(ValueError, match=r"changes at every record.*argsort"):
        robot.frames({"s.n": [0, 1]}, "s.mode")
    ds = robot.subset(np.argsort(robot.column("s.mode"), kind="stable"))
    assert ds.frames({"s.n": [0, 1]}, "s.mode")[0]["s.n"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("offsets", "options", "cause"),
    [
        ({"action": 16}, {}, "offsets are whole numbers of rows"),
        ({"action": [0, 0.1]}, {}, "offsets are whole numbers of rows"),
        ({"action": []}, {}, "offsets are whole numbers of rows"),
        ({"act": [0]}, {}, "there is no field 'act'"),
        ({"action": [0]}, {"within": "ep"}, "there is no field 'ep'"),
        ({"action": [0]}, {"edge": "pad"}, "edge must be"),
        ({"action": [100]}, {"within": "episode", "edge": "drop"}, "longest episode has 100"),
    ],
)
def test_bad_arguments_are_refused(robot, offsets, options, cause):
    with pytest.raises(ValueError, match=cause):
        robot.frames(offsets, **options)
