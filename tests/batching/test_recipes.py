"""A recipe serves many mixes of types, and must give each what one made for it alone would."""

import json
import weakref

import numpy as np
import pytest

import fastio
from fastio import Pack, Pad
from fastio.collate import Collation, from_records
from fastio.dataset import reader_of
from tests.oracles import assert_same

CHOICES = [
    [[], [1, 2], (3,), [2**40]],
    [[], [0.5], [1, 2]],
    [[], (), [True, False]],
    [[], np.arange(3, dtype="f4")],
    [[], b"ab"],
    [1, 2.5],
    ["text", None],
]


class Counting(Collation):
    compiled = 0

    def compile(self, variants, where):
        self.compiled += 1
        return super().compile(variants, where)


def outcome(ds, indices, collation):
    try:
        return reader_of(ds).request(indices, collation).batch()
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize(
    "rules", [None, Pad(), Pad(-1, dtype="int16"), Pad(dtype="S2"), Pack(), {"a": Pad(mask="m")}]
)
@pytest.mark.parametrize("seed", range(4))
def test_a_batch_does_not_depend_on_the_batches_before_it(save, rules, seed):
    rng = np.random.default_rng(seed)
    for trial in range(6):
        choices = {name: CHOICES[rng.integers(len(CHOICES))] for name in "abc"}
        records = [
            {name: choices[name][rng.integers(len(choices[name]))] for name in order}
            for order in rng.choice(["abc", "cba"], 30, p=[0.8, 0.2])
        ]
        ds, used = fastio.open(save(records, f"{trial}.fio")), Collation(rules)
        for _ in range(40):
            indices = rng.integers(0, 30, rng.integers(1, 4))
            found = outcome(ds, indices, used)
            assert_same(found, outcome(ds, indices, Collation(rules)))
            assert not isinstance(found, dict) or list(found) == list(
                outcome(ds, indices[::-1], used)
            )


def sometimes_empty(count, n_fields):
    rng = np.random.default_rng(0)
    return [
        {f"f{k}": [n] * int(rng.integers(0, 2) * (k + 1)) for k in range(n_fields)}
        for n in range(count)
    ]


@pytest.mark.parametrize("n_fields", [10, 12], ids=["listed", "inline"])
@pytest.mark.parametrize("format", ["fio", "jsonl"])
def test_fields_that_are_sometimes_empty_need_one_recipe(save, tmp_path, format, n_fields):
    records, path = sometimes_empty(3000, n_fields), tmp_path / "a.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    ds, collation = fastio.open(save(records) if format == "fio" else path), Counting(None)
    for start in range(0, 3000, 20):
        chosen = records[start : start + 1 + start % 19]
        batch = outcome(ds, range(start, start + len(chosen)), collation)
        for name, rows in batch.items():
            width = max(len(record[name]) for record in chosen)
            assert rows.dtype == np.int64
            assert rows.tolist() == [(r[name] + [0] * width)[:width] for r in chosen]
    assert collation.compiled == 1


def test_fields_that_are_not_selected_do_not_count(save):
    files = [save([{f"own{k}": [0.5] * k, "x": [k, k]}], f"{k}.fio") for k in range(20)]
    ds, collation = fastio.concat(map(fastio.open, files)).select("x"), Counting(None)
    for k in range(19):
        assert outcome(ds, [k + 1, k], collation)["x"].tolist() == [[k + 1] * 2, [k] * 2]
    assert collation.compiled == 1


def test_names_that_are_equal_but_sort_apart_are_never_swapped():
    ds = fastio.concat([[{1: 10, 2: 20}, {2: 20, True: 10}]])
    with pytest.raises(ValueError, match="names differ in type"):
        ds.batch([0, 1])


@pytest.mark.parametrize("value", [[1], [[1]]], ids=["plain", "converted first"])
def test_a_recipe_keeps_nothing_of_the_batch_that_it_was_made_for(value):
    collation, array = Collation({"x": Pad()}), np.ones(3)
    kept = weakref.ref(array)
    from_records([{"x": value, "y": array}], collation).batch()
    del array
    assert kept() is None
