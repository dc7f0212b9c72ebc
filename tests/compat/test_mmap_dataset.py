import copy
import gzip
import json
import pickle
import random

import numpy as np
import pytest
from torch.utils.data import DataLoader, Dataset, Subset

import fastio
from fastio.compat import MMAPDataset, compress, create_mmap, decompress
from fastio.torch import Collate
from tests.codecs.support import assert_same, random_json


def items(count):
    return [(f"id{n}", {"n": n, "tokens": [1] * (n % 3 + 1)}, [n, "x"], n) for n in range(count)]


@pytest.fixture
def folder(tmp_path):
    create_mmap(iter(items(10)), tmp_path / "set", 10)
    return tmp_path / "set"


class Odd(MMAPDataset):
    def __init__(self, folder):
        super().__init__(folder)
        kept = [i for i in range(len(self)) if int(self._properties[i][0]) % 2]
        self._indexes = [self._indexes[i] for i in kept]
        self._properties = [self._properties[i] for i in kept]


class Named(MMAPDataset):
    def __getitem__(self, idx):
        name, start, end = self._indexes[idx]
        assert decompress(self._mmap[start:end]) == super().__getitem__(idx)
        return name


def test_the_files_are_what_the_standard_library_reads(tmp_path):
    rng = random.Random(0)
    values = [float("nan"), 2**70, "\ud800", *(random_json(rng) for _ in range(50))]
    create_mmap(((f"é{n}", v, [n, 0.5]) for n, v in enumerate(values)), tmp_path, commit_batch=20)
    data, ds = (tmp_path / "data.bin").read_bytes(), MMAPDataset(str(tmp_path))
    lines = (tmp_path / "index.txt").read_text("utf-8").splitlines()
    for number, (line, value) in enumerate(zip(lines, values, strict=True)):
        name, start, end, *properties = line.split("\t")
        assert (name, properties) == (f"é{number}", [str(number), "0.5"])
        assert_same(json.loads(gzip.decompress(data[int(start) : int(end)])), value)
        assert ds._indexes[number] == (name, int(start), int(end))
        assert_same(decompress(compress(value)), value)
    assert isinstance(ds, Dataset)
    assert_same(list(ds), values)


@pytest.mark.parametrize("index", [-1, 10])
def test_an_index_out_of_range_raises(folder, index):
    for read in (lambda ds: ds[index], lambda ds: ds.__getitems__([0, index])):
        with pytest.raises(IndexError):
            read(MMAPDataset(folder))


def test_the_bar_counts_entries_and_estimates_the_size(tmp_path, capsys):
    create_mmap([("a", 1, [], 20), ("b", 2, [], 50)], tmp_path, total_len=100)
    last = capsys.readouterr().err.split("\r")[-1]
    size = 2 * (tmp_path / "data.bin").stat().st_size
    assert "50/100" in last and f"saved=2, estimated size={size}" in last


def test_records_are_readable_after_each_commit(tmp_path):
    def source():
        for number, item in enumerate(items(8)):
            assert [value["n"] for value in MMAPDataset(tmp_path)] == list(range(number // 3 * 3))
            yield item

    create_mmap(source(), tmp_path, commit_batch=3)
    assert len(MMAPDataset(tmp_path)) == 8


def test_a_set_can_be_rewritten_from_itself(folder):
    old = MMAPDataset(folder)
    create_mmap(((n, old[n]["n"], []) for n in (7, 3)), folder)
    assert list(MMAPDataset(folder)) == [7, 3] and old[9]["n"] == 9


@pytest.mark.parametrize(
    ("name", "value", "properties"),
    [
        ("b\tad", 1, []),
        ("b\nad", 1, []),
        ("bad", 1, ["a\nb"]),
        ("bad", 1, ["\t"]),
        ("bad", 1, ["\r"]),
    ],
)
def test_a_tab_or_newline_is_refused_and_earlier_records_stay(tmp_path, name, value, properties):
    with pytest.raises(ValueError) as caught:
        create_mmap([*items(2), (name, value, properties, 2)], tmp_path)
    assert repr(name) in str(caught.value)
    assert [value["n"] for value in MMAPDataset(tmp_path)] == [0, 1]


@pytest.mark.parametrize("item", [("bad", {1}, []), ("bad", 1, 5)])
def test_an_item_that_cannot_be_written_is_named(tmp_path, item):
    with pytest.raises(TypeError, match="'bad'"):
        create_mmap([item], tmp_path)


def test_a_rewrite_that_fails_keeps_the_old_set(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(TypeError):
        create_mmap([*items(5), ("bad", {1}, [])], folder, commit_batch=2)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_what_is_not_iterable_leaves_the_old_set(folder):
    with pytest.raises(TypeError):
        create_mmap(items, folder)
    assert len(MMAPDataset(folder)) == 10


def test_empty_properties_and_ids_are_kept(tmp_path):
    properties = [[], [""], ["", ""], ["a", ""], ["", "a", " "]]
    create_mmap([("", None, row) for row in properties], tmp_path)
    assert list(MMAPDataset(tmp_path)._properties) == properties
    assert list(fastio.open(tmp_path).properties) == properties


def test_an_empty_set_opens(tmp_path):
    create_mmap([], tmp_path)
    ds = MMAPDataset(tmp_path)
    assert (len(ds), list(ds), ds._mmap[:]) == (0, [], b"")


def test_other_files_can_be_named(folder, tmp_path, monkeypatch):
    lines = (folder / "index.txt").read_text().splitlines()
    (tmp_path / "split.txt").write_text(f"{lines[8]}\n{lines[2]}")
    monkeypatch.chdir(tmp_path)
    assert [value["n"] for value in MMAPDataset(folder, specify_index="split.txt")] == [8, 2]
    (folder / "data.bin").rename("other.bin")
    assert MMAPDataset("nowhere", "other.bin", "split.txt")[1]["n"] == 2


def test_it_pickles_small_and_keeps_no_object_per_record(tmp_path):
    create_mmap(items(3000), tmp_path)
    ds = Named(tmp_path)
    assert [ds[5], ds._properties[-1], len(ds._indexes[10:20])] == ["id5", ["2999", "x"], 10]
    assert sum(1 for _ in ds._indexes) == 3000
    pickled = pickle.dumps(ds)
    assert len(pickled) < len(ds) and pickle.loads(pickled)[2999] == "id2999"


def test_assigned_lists_are_followed(folder):
    for ds in (Odd(folder), pickle.loads(pickle.dumps(Odd(folder)))):
        assert (len(ds), ds[1]["n"]) == (5, 3)
        assert next(iter(DataLoader(ds, 5, collate_fn=Collate())))["n"].tolist() == [1, 3, 5, 7, 9]


def test_a_records_properties_can_be_changed_in_place(folder):
    ds = MMAPDataset(folder)
    for row in ds._properties[:5]:
        row[0] = int(row[0])
    ds._properties[-1].append("last")
    copy.copy(ds._properties[7]).clear()
    expected = [[n if n < 5 else str(n), "x"] for n in range(9)] + [["9", "x", "last"]]
    assert list(ds._properties) == list(pickle.loads(pickle.dumps(ds))._properties) == expected
    ds._properties.reverse()
    assert ds._properties == expected[::-1]


def test_the_lists_can_be_changed_in_place(folder):
    ds = MMAPDataset(folder)
    twice = copy.copy(ds)
    twice._indexes = ds._indexes + ds._indexes[:2]
    ds._indexes.sort(reverse=True)
    del ds._indexes[2:]
    assert [value["n"] for value in copy.deepcopy(ds)] == [9, 8]
    assert (len(twice), twice[11]["n"]) == (12, 1)


def test_an_overridden_getitem_is_used_for_batches(folder):
    assert list(DataLoader(Subset(Named(folder), [4, 1]), 2)) == [["id4", "id1"]]


def test_batches_by_any_collate_function(folder):
    ds = MMAPDataset(folder)
    assert next(iter(DataLoader(ds, 2, collate_fn=Collate())))["tokens"].tolist() == [
        [1, 0],
        [1, 1],
    ]
    assert next(iter(DataLoader(ds, 2, collate_fn=list))) == [ds[0], ds[1]]


def test_a_damaged_record_is_named(folder):
    data = bytearray((folder / "data.bin").read_bytes())
    data[-6] ^= 1
    (folder / "data.bin").write_bytes(data)
    with pytest.raises(fastio.CorruptDataError, match=r"data\.bin, record 9"):
        MMAPDataset(folder)[9]


def test_properties_that_are_a_dict_become_one_json_property(tmp_path):
    create_mmap([("a", 1, {"atoms": np.int64(12), "note": "a\tb"})], tmp_path)
    assert list(map(json.loads, MMAPDataset(tmp_path)._properties[0])) == [
        {"atoms": 12, "note": "a\tb"}
    ]
