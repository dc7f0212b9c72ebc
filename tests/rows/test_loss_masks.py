"""Stored labels and masks, which keep a prompt out of `labels=` and `targets=`."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio

IDS = [5, 6, 7, 8]
MASKS = {
    "labels": [-100, -100, 7, 8],
    "completion_mask": [0, 0, 1, 1],
    "assistant_masks": [False, False, True, True],
    "attention_mask": [0, 0, 1, 1],
}


@pytest.fixture(params=["fio", "jsonl", "parquet", "map"])
def opened(request, save, tmp_path):
    def opened(records):
        if request.param == "jsonl":
            (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
            return fastio.open(tmp_path / "a.jsonl")
        if request.param == "parquet":
            pq.write_table(pa.Table.from_struct_array(pa.array(records)), tmp_path / "a.parquet")
            return fastio.open(tmp_path / "a.parquet")
        ds = fastio.open(save(records, mode="w"))
        return ds.map(dict) if request.param == "map" else ds

    return opened


def made(rows, name):
    return rows.batch(range(len(rows)))[name].tolist()


@pytest.mark.parametrize("name", MASKS)
def test_each_kind_masks_the_prompt_with_no_word(opened, name):
    ds = opened([{name: MASKS[name], "input_ids": IDS}] * 2)
    assert made(ds.packed(4, labels="labels"), "labels") == [[-100, -100, 7, 8]] * 2
    assert made(ds.packed(4, labels="other"), "other") == [[-100, -100, 7, 8]] * 2
    assert made(ds.packed(4, targets="y"), "y") == [[-100, 7, 8, -100]] * 2
    assert made(ds.windows(7, targets="y"), "y") == [[-100, 7, 8, -100, -100, 7, 8]]


def test_targets_take_only_the_places_of_stored_labels(opened):
    rows = opened([{"ids": IDS, "labels": [1, 2, -100, 4]}]).packed(4, labels="labels", targets="y")
    assert (made(rows, "labels"), made(rows, "y")) == ([[-100, 2, -100, 4]], [[6, -100, 8, -100]])


@pytest.mark.parametrize("labels", [[3, 1], ["good", "bad"], [0.5, 1.5], [["B"] * 4] * 2], ids=str)
def test_a_class_is_ignored(opened, labels):
    ds = opened([{"ids": IDS, "labels": value} for value in labels])
    rows = ds.packed(4, "ids", labels="labels", targets="y")
    assert made(rows, "labels") == [[-100, 6, 7, 8]] * 2
    assert made(rows, "y") == [[6, 7, 8, -100]] * 2


def test_a_list_of_classes_is_ignored_unless_labels_names_it(opened):
    ds = opened([{"ids": IDS, "labels": value} for value in ([1], [], [1, 2, 3, 4])])
    assert made(ds.packed(4, "ids", targets="y"), "y") == [[6, 7, 8, -100]] * 3
    with pytest.raises(ValueError, match="'labels' has length 1, but 'ids' has 4"):
        ds.packed(4, "ids", labels="labels")


@pytest.mark.parametrize("name", ["labels", "completion_mask"])
def test_a_mask_of_another_length_raises(opened, name):
    ds = opened([{"ids": IDS, name: MASKS[name]}, {"ids": IDS, name: MASKS[name][1:]}])
    with pytest.raises(ValueError, match=rf"record 1: field '{name}' has length 3.*ds.select"):
        ds.packed(4, "ids", targets="y")
    assert made(ds.select("ids").packed(4, targets="y"), "y") == [[6, 7, 8, -100]] * 2


@pytest.mark.parametrize("name", ["labels", "completion_mask"])
def test_a_record_without_a_mask_keeps_all_its_tokens(opened, name):
    records = [{"ids": IDS}] * 200
    records[101] = {"ids": IDS, name: MASKS[name]}
    expected = [[-100, 6, 7, 8]] * 200
    expected[101] = [-100, -100, 7, 8]
    assert made(opened(records).packed(4, labels="labels"), "labels") == expected


def test_sources_with_and_without_masks_are_packed_together(save):
    plain = fastio.open(save([{"ids": np.array(IDS, "u2")}], "plain.fio"))
    chat = fastio.open(save([{"ids": np.array(IDS, "u2"), "assistant_masks": [0, 0, 0, 1]}]))
    rows = fastio.concat([plain, chat]).packed(8, targets="y")
    assert made(rows, "y") == [[6, 7, 8, -100, -100, -100, 8, -100]]
