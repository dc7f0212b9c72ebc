"""What pads labels and masks where no rule of their own says."""

import numpy as np
import pytest

import fastio
from fastio import Pack, Pad

pytestmark = pytest.mark.filterwarnings("error")


def fill_of(name, rules=None, dtype="i8", output=None):
    records = [{name: np.ones(size, dtype)} for size in (2, 1)]
    return fastio.concat([records]).batch([0, 1], rules)[output or name][1, 1]


@pytest.mark.parametrize(
    "name",
    [
        "labels",
        "label",
        "ner_tags",
        "label_ids",
        "Labels2",
        "nerTags",
        "POS-TAGS",
        "masked_lm_labels",
    ],
)
def test_labels_are_padded_with_what_a_loss_ignores(name):
    for rules in (None, Pad(), Pad(0), Pad(50256), {name: Pad()}, {name: Pad(dtype="i2")}):
        assert fill_of(name, rules) == -100
    assert fill_of(name, Pad(-1)) == -1
    assert fill_of(name, {name: Pad(0)}) == 0


@pytest.mark.parametrize("name", ["attention_mask", "assistant_masks", "label_mask", "lossMask"])
@pytest.mark.parametrize("dtype", ["i8", "u1", "?", "f4"])
def test_masks_are_padded_with_zero(name, dtype):
    for rules in (None, Pad(50256), Pad(-100), {name: Pad()}):
        assert fill_of(name, rules, dtype) == 0
    assert fill_of(name, {name: Pad(1)}, dtype) == 1


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("hashtags", "i8"), ("unlabeled", "i8"), ("masked_ids", "i8"), ("labels", "f4")],
)
def test_other_fields_take_the_value_that_was_given(name, dtype):
    assert (fill_of(name, None, dtype), fill_of(name, Pad(7), dtype)) == (0, 7)


def test_either_name_of_an_output_makes_it_labels():
    assert fill_of("ids", {"ids": Pad(), "labels": Pad(source="ids")}, output="labels") == -100
    assert fill_of("tags", {"tags": Pad(), "y": Pad(source="tags")}, output="y") == -100
    assert fill_of("labels", {"labels": Pad(dtype="f4")}) == -100


@pytest.mark.parametrize(
    ("shapes", "rule", "padded"),
    [
        ([(2,), (2,)], None, None),
        ([(), ()], None, None),
        ([(2,), (3,)], Pad(max_length=2), None),
        ([(2,), (2,)], Pad(length=[2, 4]), None),
        ([(2,), (3,)], Pack(), None),
        ([(3,), (2,)], None, 1),
        ([(2,), (2,)], Pad(multiple_of=4), 0),
        ([(2, 2), (2, 1)], Pad(7), 1),
    ],
    ids=str,
)
def test_unsigned_labels_raise_only_where_they_need_padding(save, shapes, rule, padded):
    ds = fastio.open(save([{"labels": np.ones(shape, "u1")} for shape in shapes]))
    if padded is None:
        labels = ds.batch([0, 1], rule)["labels"]
        assert labels.dtype == np.uint8 and (labels == 1).all()
        return
    message = rf"data.fio, record {padded}: field 'labels' needs padding.*-100.*dtype='int64'"
    with pytest.raises(ValueError, match=message):
        list(fastio.Loader(ds, 2, shuffle=False, collate=rule))
    assert ds.batch([0, 1], {"labels": Pad(dtype="int64", length=4)})["labels"].min() == -100
