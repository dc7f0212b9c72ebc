"""Every view tells how its records lie in shards, and in the blocks of each."""

import gzip
import json

import numpy as np
import pytest

import fastio
from fastio.dataset import reader_of

COUNTS = [9000, 0, 7, 12000, 3000]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("shards"), np.random.default_rng(0)
    for k, count in enumerate(COUNTS):
        with fastio.Saver(folder / f"{k}.fio") as saver:
            for length in rng.integers(1, 200, count).tolist():
                saver.save({"tokens": np.zeros(length, np.int32)})
    return fastio.open(folder)


def shuffled(ds):
    return ds.subset(np.random.default_rng(1).permutation(len(ds))[:5000])


VIEWS = {
    "stored": lambda ds: ds,
    "map": lambda ds: ds.map(dict),
    "range": lambda ds: ds.subset(range(9003, len(ds), 3)),
    "backwards": lambda ds: ds.subset(range(len(ds) - 1, -1, -2)),
    "split": lambda ds: ds.split([0.3, 0.7])[0],
    "shuffled": shuffled,
    "concat": lambda ds: fastio.concat([shuffled(ds), ds.subset(range(5)), ds]),
    "of a concat": lambda ds: fastio.concat([shuffled(ds), ds]).subset(range(0, 20000, 7)),
    "merge": lambda ds: fastio.merge([{"weight": np.ones(len(ds))}, ds]),
    "windows": lambda ds: ds.windows(512),
    "within": lambda ds: ds.windows(64, across=False),
    "windows of shuffled": lambda ds: shuffled(ds).windows(512),
    "packed of shuffled": lambda ds: shuffled(ds).packed(512),
}


@pytest.mark.parametrize("view", VIEWS)
def test_each_place_is_in_the_shard_that_holds_its_record(stored, view):
    ds = VIEWS[view](stored)
    shards = reader_of(ds).shards()
    records = np.arange(len(ds)) if shards.order is None else shards.order
    assert sorted(records.tolist()) == list(range(len(ds))) and shards.bounds[-1] == len(ds)
    for k, count in enumerate(np.diff(shards.bounds).tolist()):
        blocks = shards.blocks_in(k)
        assert blocks.order is None and (blocks.bounds[0], blocks.bounds[-1]) == (0, count)
        ends = records[shards.bounds[k] + np.append(blocks.bounds[:-1], blocks.bounds[1:] - 1)]
        assert {ds.locate(record)[0][0] for record in ends} == {shards.path_of(k)}


def test_the_blocks_of_the_shards_are_those_of_the_whole(stored):
    for view in ("stored", "range", "split", "within"):
        reader = reader_of(VIEWS[view](stored))
        shards = reader.shards()
        each = [np.diff(shards.blocks_in(k).bounds) for k in range(len(shards.nbytes))]
        assert np.concatenate(each).tolist() == np.diff(reader.blocks().bounds).tolist()


def test_packed_rows_change_shard_only_between_groups(stored):
    ds = stored.packed(512)
    shards = reader_of(ds).shards()
    assert shards.spills and shards.used.sum() == reader_of(stored).shards().nbytes.sum()
    assert ds.locate(shards.bounds[2])[0][1] == 2 * 8192 - 9007
    for k, count in enumerate(np.diff(shards.bounds).tolist()):
        assert shards.blocks_in(k).bounds[[0, -1]].tolist() == [0, count]


def test_a_subset_uses_its_share_of_the_bytes(stored):
    shards = reader_of(stored.subset(range(3000))).shards()
    assert shards.used.tolist() == [pytest.approx(shards.nbytes[0] / 3, abs=1)]


def test_a_compressed_shard_is_read_whole(tmp_path):
    text = "".join(json.dumps({"k": k}) + "\n" for k in range(50)).encode()
    (tmp_path / "0.jsonl").write_bytes(text)
    (tmp_path / "1.jsonl.gz").write_bytes(gzip.compress(text))
    shards = reader_of(fastio.open(tmp_path)).shards()
    assert shards.grains.tolist() == [0, (tmp_path / "1.jsonl.gz").stat().st_size]


def test_a_list_is_one_shard_of_no_bytes():
    shards = reader_of([1, 2, 3]).shards()
    assert (shards.bounds.tolist(), shards.nbytes.tolist()) == ([0, 3], [0])
    assert reader_of([]).shards().bounds.tolist() == [0]
