"""Worked examples, bad input, and rows under loaders and workers."""

import functools
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fastio
import fastio.torch
from fastio import Offsets, Pad
from tests.oracles import assert_same
from tests.samples import tokens

THREE = [{"tokens": np.array(t, np.uint16)} for t in ([1, 2, 3], [], [4, 5], [6, 7, 8, 9])]


@pytest.fixture
def ds(save):
    return fastio.open(save(THREE))


def listed(rows):
    batch = rows.batch(range(len(rows)))
    return {name: batch[name].tolist() for name in rows.fields}


def test_windows_by_hand(ds):
    assert listed(ds.windows(5, tail="pad", positions="at", labels="l", targets="y")) == {
        "tokens": [[1, 2, 3, 4, 5], [6, 7, 8, 9, 0]],
        "at": [[0, 1, 2, 0, 1], [0, 1, 2, 3, 0]],
        "l": [[-100, 2, 3, -100, 5], [-100, 7, 8, 9, -100]],
        "y": [[2, 3, 4, 5, 6], [7, 8, 9, -100, -100]],
    }


def test_packed_rows_by_hand(ds):
    rows = ds.packed(5, value=99, positions="at", targets="y")
    assert listed(rows) == {
        "tokens": [[1, 2, 3, 4, 5], [6, 7, 8, 9, 99]],
        "at": [[0, 1, 2, 0, 1], [0, 1, 2, 3, 0]],
        "y": [[2, 3, -100, 5, -100], [7, 8, 9, -100, -100]],
    }
    assert "90.0% full, with 0 records cut" in repr(rows)
    assert "with 2 records dropped" in repr(ds.packed(2, too_long="drop"))


@pytest.mark.parametrize("length", [2**16, 2**16 + 1])
def test_positions_count_to_the_end_of_a_long_row(save, length):
    rows = fastio.open(save([np.ones(length, "u1")])).packed(length, positions="at")
    assert_same([rows[0]["at"], rows.batch([0])["at"][0]], [np.arange(length)] * 2)


def test_offsets_are_where_runs_start(ds):
    rows = ds.packed(5, positions="at")
    batch = rows.batch([0, 1], {"cu": Offsets("at", longest="most")})
    assert list(batch) == ["tokens", "at", "cu", "most"]
    assert_same([batch["cu"], batch["most"]], [np.array([0, 3, 5, 9, 10], np.int32), 4])
    rules = {"cu": Offsets("at", longest="most")}
    for loader in (
        fastio.Loader(rows, 2, shuffle=False, collate=rules, output="torch"),
        torch.utils.data.DataLoader(rows, 2, collate_fn=fastio.torch.Collate(rules), num_workers=1),
    ):
        (batch,) = loader
        assert (batch["cu"].dtype, batch["cu"].tolist()) == (torch.int32, [0, 3, 5, 9, 10])
        assert_same(batch["most"], 4)


def test_offsets_start_a_run_at_each_row_and_follow_a_tuple(save):
    ds = fastio.open(save([(np.array([3, 4, 0]),), (np.array([1, 0, 0]),)]))
    _, starts, longest = ds.batch([0, 1], {"cu": Offsets(0, "most")})
    assert (starts.tolist(), longest) == ([0, 2, 3, 4, 5, 6], 2)


def test_offsets_of_a_packed_field(ds):
    rules = {"tokens": fastio.Pack(positions="at"), "cu": Offsets("at")}
    assert ds.batch([0, 2, 3], rules)["cu"].tolist() == [0, 3, 5, 9]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"cu": Offsets("nowhere")}, "nowhere"),
        ({"at": Offsets("at")}, "'at'"),
        ({"cu": Offsets("at", longest="tokens")}, "'tokens' comes twice"),
        ({"cu": Offsets("tokens"), "tokens": Pad(dtype="f4")}, "integer positions"),
        (Offsets("at"), "needs a name"),
    ],
)
def test_bad_offsets(ds, rules, message):
    with pytest.raises(ValueError, match=message):
        ds.packed(5, positions="at").batch([0], rules)


def test_offsets_are_found_wherever_they_fall_in_a_long_row():
    rng = np.random.default_rng(0)
    for dtype, width in [("i8", 1), ("i8", 16), ("i8", 333), ("i2", 49), ("u1", 100)]:
        positions = rng.integers(-1 if dtype != "u1" else 0, 25, (7, width)).astype(dtype)
        _, starts, longest = fastio.concat([[(row,) for row in positions]]).batch(
            range(7), {"cu": Offsets(0, "most")}
        )
        flat = [*positions.reshape(-1), 0]
        assert starts.tolist() == [at for at, p in enumerate(flat) if p == 0 or at % width == 0]
        assert longest == np.diff(starts).max()


def test_masks_and_tags_are_padded_by_their_names(save):
    ds = fastio.open(save([{"ids": [5, 6], "loss_mask": [1.0, 1.0], "ner_tags": [0, 3]}]))
    for make_rows in (ds.packed, functools.partial(ds.windows, tail="pad")):
        padded = make_rows(3, ds.fields, value=9)[0]
        assert [array[-1] for array in padded.values()] == [9, 0, -100]
        padded = make_rows(3, ds.fields, value={"loss_mask": 2, "ner_tags": 0})[0]
        assert [array[-1] for array in padded.values()] == [0, 2, 0]


@pytest.mark.parametrize("options", [{}, {"tail": "pad"}, {"tail": "pad", "across": False}])
def test_unsigned_tags_raise_only_where_rows_are_padded(save, options):
    ds = fastio.open(save([{"tags": np.array([1, 2], "u1")}] * 2))
    make_rows = functools.partial(ds.windows, **options) if options else ds.packed
    assert listed(make_rows(2)) == {"tags": [[1, 2], [1, 2]]}
    with pytest.raises(ValueError, match=r"uint8 can't hold -100.*value=\{'tags': \.\.\.\}"):
        make_rows(3)
    assert make_rows(3, value={"tags": 255})[-1]["tags"][-1] == 255


def test_the_labels_of_a_series_are_a_field_like_any_other(save):
    ds = fastio.open(save([{"x": np.ones((4, 3)), "labels": np.array([1, 2, 3, 4], "i1")}]))
    assert_same(ds.windows(2, ["x", "labels"])[1]["labels"], np.array([3, 4], "i1"))


def test_a_flat_npy_is_cut_as_its_error_says(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(8, dtype=np.uint16))
    for field in (None, 0):
        with pytest.raises(ValueError, match=r"a.npy, record 0: .* single number.*record='file'"):
            fastio.open(tmp_path / "a.npy").windows(4, field)
    rows = fastio.open(tmp_path / "a.npy", record="file").windows(4)
    assert listed(rows) == {0: [[0, 1, 2, 3], [4, 5, 6, 7]]}


def test_a_column_of_numbers_is_cut_as_its_error_says(save):
    ds = fastio.open(save([{"t": k} for k in range(4)]))
    with pytest.raises(ValueError, match=re.escape("fastio.concat([[ds.column('t')]])")):
        ds.windows(2)
    assert listed(fastio.concat([[ds.column("t")]]).windows(2)) == {0: [[0, 1], [2, 3]]}


@pytest.mark.parametrize("make_rows", [fastio.Dataset.windows, fastio.Dataset.packed])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length"),
        ({"field": None}, "'a', 'b', 'short'.* all hold arrays"),
        ({"field": "nowhere"}, "nowhere"),
        (
            {"field": ["a", "short"]},
            r"data.fio, record 1: field 'short' has length 1, but 'a' has 2",
        ),
        ({"field": "text"}, r"data.fio, record 0: field 'text' holds text"),
        ({"field": "number"}, "number"),
        ({"field": "b", "targets": "y"}, "one integer for each element"),
        ({"value": -1}, "value= does not fit field 'a'"),
        ({"positions": "a"}, "'a' comes twice"),
        ({"labels": "y", "targets": "y"}, "'y' comes twice"),
        ({"targets": "labels"}, "give labels='labels'"),
        ({"positions": True}, "must be a name"),
    ],
)
def test_bad_options(save, make_rows, options, message):
    records = [
        {"a": np.ones(2, "u1"), "b": np.ones(2), "short": [1] * n, "text": "ab", "number": 3}
        for n in (2, 1)
    ]
    with pytest.raises(ValueError, match=message):
        make_rows(fastio.open(save(records)), **{"length": 4, "field": "a", **options})


def test_a_record_that_is_too_long_is_named_at_once(ds):
    with pytest.raises(ValueError, match=r"data.fio, record 3: it has length 4, .* too_long="):
        ds.packed(3)


def test_rows_of_a_table_are_sent_to_frames(ds, save):
    with pytest.raises(ValueError, match=r"has the 5 elements .* tail='pad' .* ds\.frames"):
        ds.windows(5, across=False)
    assert len(ds.windows(5, across=False, tail="pad"))
    steps = fastio.open(save([{"state": np.ones(3, "f4")}] * 9, "steps.fio"))
    with pytest.raises(ValueError, match=r"is 3 floats, .* ds\.frames\(\{'state': range\(4\)\}\)"):
        steps.windows(4)
    assert len(steps.windows(3)) == 9


def test_data_shorter_than_a_window_has_no_rows(ds, save):
    for rows in (ds.windows(10), ds.windows(9, targets="y")):
        assert (len(rows), list(fastio.Loader(rows, 2))) == (0, [])
    empty = fastio.open(save([], "empty.fio"))
    assert len(empty.windows(4, tail="pad")) == len(empty.packed(4, "tokens")) == 0
    assert len(empty.windows(4, across=False)) == 0


@pytest.mark.parametrize(
    ("usual", "odd"), [("u1", [1, 300]), ("i8", [1, 2.5]), ("f4", [1, 0.1]), ("u1", [[1], [2]])]
)
def test_a_value_that_the_rows_dtype_cannot_hold_is_never_altered(save, usual, odd):
    records = [{"t": np.ones(2, usual)} for _ in range(200)]
    records[3] = {"t": np.array(odd)}
    rows = fastio.open(save(records)).windows(2)
    with pytest.raises(ValueError, match=r"record 3: field 't'"):
        rows[3]


def test_lists_among_which_some_are_empty(make):
    make({"a.jsonl": "\n".join(json.dumps({"ids": ids}) for ids in ([], [1, 2], [], [3]))})
    assert listed(fastio.open("a.jsonl").packed(4)) == {"ids": [[1, 2, 3, 0]]}


def test_bare_arrays_and_tuples_give_dict_rows(save):
    assert listed(fastio.open(save([np.arange(5)])).windows(2)) == {0: [[0, 1], [2, 3]]}
    ds = fastio.open(save([(7, np.arange(3))], "tuples.fio"))
    assert listed(ds.windows(2, targets="y")) == {1: [[0, 1]], "y": [[1, 2]]}


def test_rows_of_several_dtypes_share_a_batch(ds, make):
    make({"a.jsonl": json.dumps({"tokens": [70_000, 1, 2, 3]})})
    both = fastio.concat([part.windows(3, targets="y") for part in (ds, fastio.open("a.jsonl"))])
    batch = both.batch([2, 0], {"tokens": Pad(dtype="int64")})
    assert batch["tokens"].tolist() == [[70_000, 1, 2], [1, 2, 3]]
    assert batch["y"].tolist() == [[1, 2, 3], [2, 3, 4]]


@pytest.mark.parametrize("kind", ["windows", "packed"])
def test_threads_and_workers_get_the_same_rows(save, io, kind):
    ds = fastio.open(save(tokens(3000)), io=io)
    rows = getattr(ds, kind)(64, positions="at", labels="labels")
    assert len(pickle.dumps(rows)) < 4000
    expected = rows.batch(range(len(rows)))
    fresh = pickle.loads(pickle.dumps(rows))
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fresh.batch, [range(len(rows))] * 4)), [expected] * 4)
    for loader in (
        fastio.Loader(rows, 50, shuffle=False, threads=2),
        torch.utils.data.DataLoader(rows, 50, num_workers=2),
        torch.utils.data.DataLoader(rows, 50, num_workers=2, collate_fn=fastio.torch.Collate()),
    ):
        batches = list(loader)
        assert_same({n: np.concatenate([b[n] for b in batches]) for n in expected}, expected)


def test_a_state_from_other_rows_is_refused(save):
    ds = fastio.open(save(tokens(100)))
    state = fastio.Loader(ds.windows(8, stride=500), 2).state_dict()
    fastio.Loader(ds.windows(8, stride=500, positions="at"), 2).load_state_dict(state)
    other = ds.windows(8, stride=501)
    assert len(other) == state["records"]
    with pytest.raises(ValueError, match="state"):
        fastio.Loader(other, 2).load_state_dict(state)


def test_rows_end_with_their_dataset(ds):
    rows = ds.windows(2)
    ds.close()
    with pytest.raises(ValueError, match="closed"):
        rows[0]
