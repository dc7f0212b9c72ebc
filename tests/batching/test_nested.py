import json

import numpy as np
import pytest

import fastio
from fastio import Pack, Pad
from tests.oracles import assert_same


@pytest.fixture(params=["fio", "jsonl"])
def of(request, save, tmp_path):
    def of(*values):
        records = [{"id": k, "box": value, "name": "n"} for k, value in enumerate(values)]
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
        return fastio.open(save(records) if request.param == "fio" else tmp_path / "a.jsonl")

    return of


def test_nested_lists_batch_as_arrays_under_their_own_rule(of):
    ds = of([[1, 2], [3, 4]], [], [[5, 6.5]])
    batch = ds.batch([0, 1], {"box": Pad(-1, mask="mask")})
    assert_same(batch["box"], np.array([[[1, 2], [3, 4]], [[-1, -1], [-1, -1]]]))
    assert list(batch) == ["id", "box", "name", "mask"] and batch["name"] == ["n", "n"]
    packed = next(iter(fastio.Loader(ds, shuffle=False, collate={"box": Pack(lengths="n")})))
    assert_same(packed["box"], np.array([[1, 2], [3, 4], [5, 6.5]]))
    assert packed["n"].tolist() == [2, 0, 1]
    assert ds.batch([0, 2])["box"] == [[[1, 2], [3, 4]], [[5, 6.5]]]


@pytest.mark.parametrize("rules", [None, {"box": Pad()}])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, r"None \(a null\)"),
        ([1, None], r"a list with None \(a null\) in it"),
        ([2**53 + 1, 0.5], "a large integer beside floats"),
        ([2**70], "an integer too large"),
        ([[1], [2, 3]], "nested lists of unequal length"),
        (["a"], "a list with text in it"),
        ({"a": 1}, "a dict"),
        ("a", "text"),
    ],
)
def test_a_value_that_makes_no_array_is_called_what_it_is(of, rules, value, cause):
    with pytest.raises(ValueError, match=f"(fio|jsonl), record 1: field 'box' (has|holds) {cause}"):
        of([1, 2], value).batch([0, 1], rules)


def test_a_later_misfit_still_names_its_record(of):
    with pytest.raises(ValueError, match=r"record 1: field 'box' holds a value that int8"):
        of([[1]], [[300]]).batch([1, 0], {"box": Pad(dtype="int8")})


def test_a_masked_array_is_refused_until_it_is_filled():
    masked = np.ma.array([1, 2], mask=[False, True])
    with pytest.raises(ValueError, match=r"record 1: field 0 holds a masked array.*\.filled\(\)"):
        fastio.pad([[3], masked])
    assert fastio.pad([[3], masked.filled(0)]).tolist() == [[3, 0], [1, 0]]
