"""shuffle="blocks"."""

import functools
import itertools
import json
import pickle
import random

import numpy as np
import pytest

import fastio
from fastio import Loader, MixSampler
from fastio._base.blocks import blocks_of
from fastio._views.items import Items
from fastio.dataset import dataset_of, reader_of

MIB = 2**20


class Claimed(Items):
    """Record numbers, in blocks of any size that take no disk."""

    def __init__(self, counts, nbytes):
        super().__init__(range(sum(counts)), None)
        self.claimed = blocks_of(counts, [nbytes] * len(counts))

    def blocks(self):
        return self.claimed

    def read(self, indices):
        return indices.tolist()


def claimed(counts, nbytes=MIB):
    return dataset_of(Claimed(counts, nbytes))


def batches(loader, epoch=0):
    """Computed, and not read."""
    return [
        job.indices for job in loader._order.jobs(loader._cursor.seed, epoch, 0, loader._ranks())
    ]


def shares(ds, size, world_size, epoch=0, **options):
    options = {"shuffle": "blocks", "even": False, "world_size": world_size, **options}
    return [batches(Loader(ds, size, rank=rank, **options), epoch) for rank in range(world_size)]


def steps(of_ranks):
    return [
        np.concatenate(step).tolist()
        for step in itertools.zip_longest(*of_ranks, fillvalue=np.zeros(0, int))
    ]


@pytest.mark.parametrize("seed", range(25))
def test_each_record_comes_once_and_a_step_is_the_same_on_any_ranks(seed):
    rng = random.Random(seed)
    counts = [rng.choice([0, 1, 3, 20]) for _ in range(rng.choice([0, 1, 2, 7, 300, 900]))]
    ds = claimed(counts, rng.choice([0, MIB, 50 * MIB, 5000 * MIB]))
    size, world_size = rng.randint(1, 40), rng.randint(1, 5)
    whole = steps(shares(ds, size * world_size, 1, seed=seed))
    assert sorted(itertools.chain(*whole)) == list(range(len(ds)))
    assert steps(shares(ds, size, world_size, seed=seed)) == whole


def test_it_resumes_under_another_world_size_and_batch_size():
    ds = claimed([7] * 300)
    loader = Loader(ds, 50, shuffle="blocks", seed=3)
    seen = [batch for _, batch in zip(range(9), loader, strict=False)]
    state = json.loads(json.dumps(loader.state_dict()))
    for rank in range(3):
        resumed = Loader(ds, 11, shuffle="blocks", rank=rank, world_size=3, even=False)
        resumed.load_state_dict(state)
        seen += pickle.loads(pickle.dumps(resumed))
    assert sorted(np.concatenate(seen)) == list(range(2100))
    assert loader.indices(0, 4).tolist() == seen[4].tolist()
    for other in (Loader(ds), Loader(claimed([14] * 150), shuffle="blocks")):
        with pytest.raises(ValueError, match="another order"):
            other.load_state_dict(state)


@pytest.mark.parametrize("world_size", [4, 6, 64])
def test_a_rank_needs_about_its_share_of_the_blocks_in_every_epoch(world_size):
    ds = claimed([40] * 4096)
    epochs = [shares(ds, 768 // world_size, world_size, epoch) for epoch in (0, 1)]
    needed = [len(np.unique(np.concatenate(a + b) // 40)) for a, b in zip(*epochs, strict=True)]
    assert sum(needed) < 1.05 * 4096
    assert not np.array_equal(epochs[0][0][0] // 40, epochs[1][0][0] // 40)


@pytest.mark.parametrize("block_mib", [1, 3, 100, 700])
def test_a_cache_of_three_gibibytes_loads_each_block_about_once(block_mib):
    loads = []
    load = functools.lru_cache(3072 // block_mib)(loads.append)
    for batch in shares(claimed([30] * 9000, block_mib * MIB), 4, 1)[0]:
        for block in (batch // 30).tolist():
            load(block)
    assert 9000 <= len(loads) < 9000 * 1.05


def test_a_step_of_sorted_data_has_most_of_the_classes_of_a_full_shuffle():
    ds = claimed([100] * 10_000)
    kinds = [
        np.mean(
            [len(np.unique(batch // 1000)) for batch in batches(Loader(ds, 1024, shuffle=shuffle))]
        )
        for shuffle in ("blocks", True)
    ]
    assert kinds[0] > 0.75 * kinds[1]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("blocks") / "a.fio"
    with fastio.Saver(path) as saver:
        for number in range(20_000):
            saver.save({"x": np.full(50 + number % 101, number, np.int32), "n": number})
    return fastio.open(path)


VIEWS = {
    "whole": lambda ds: ds,
    "range": lambda ds: ds.subset(range(100, 19_000, 3)),
    "reversed": lambda ds: ds.subset(range(19_999, -1, -2)),
    "split": lambda ds: ds.split([0.5, 0.5])[0],
    "scattered": lambda ds: ds.subset(np.random.default_rng(0).integers(0, 20_000, 5000)),
    "concat": lambda ds: fastio.concat([ds.subset([19_000, 5, 19_001]), ds.subset([]), ds]),
    "mapped": lambda ds: ds.select("x").map(dict),
    "merged": lambda ds: fastio.merge([{"a": np.arange(20_000)}, ds]),
    "windows": lambda ds: ds.windows(700, "x", stride=500),
    "short windows": lambda ds: ds.windows(100, "x", across=False),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_inherits_the_blocks(stored, name):
    view = VIEWS[name](stored)
    blocks, own = reader_of(view).blocks(), reader_of(stored).blocks()
    assert len(own.nbytes) == 8 and blocks.bounds[-1] == len(view) and len(blocks.nbytes) >= 8
    order = np.arange(len(view)) if blocks.order is None else blocks.order
    for start, stop in itertools.pairwise(blocks.bounds):
        firsts = np.array(
            [view.locate(order[k])[0][1] for k in (start, (start + stop) // 2, stop - 1)]
        )
        assert len(set(own.holding(firsts))) == 1
    found = [batch["i"] for batch in Loader(view, 999, shuffle="blocks", index="i")]
    assert sorted(np.concatenate(found)) == list(range(len(view)))


def test_packed_rows_keep_their_groups_together(stored):
    rows = stored.packed(512, "x")
    bounds = reader_of(rows).blocks().bounds
    assert [rows.locate(row)[0][1] for row in bounds[:-1]] == [0, 8192, 16384]
    scattered = VIEWS["scattered"](stored)
    for view in (rows, scattered.packed(512, "x"), scattered.windows(99, "x")):
        assert sorted(np.concatenate(shares(view, 64, 1)[0])) == list(range(len(view)))


def test_the_windows_of_one_large_record_are_cut_into_blocks(tmp_path):
    np.zeros(3 * MIB, np.uint16).tofile(tmp_path / "train.bin")
    rows = fastio.open(tmp_path / "train.bin", "tokens", dtype="uint16").windows(1024)
    assert reader_of(rows).blocks().bounds.tolist() == list(range(0, 3073, 512))


def test_a_mix_draws_each_part_by_blocks_and_keeps_ranks_to_their_share():
    parts = [claimed([40] * 1024), claimed([40] * 512), range(9)]
    sampler = MixSampler(parts, [80, 40, 1], shuffle="blocks", size=61_952)
    draws = np.array(list(sampler))
    assert sampler.dataset().read([0, 5000]) == fastio.concat(parts).read(draws[[0, 5000]])
    first = draws[draws < 40_960][:40_000]
    assert len(set(first)) == len(first)
    of_ranks = shares(fastio.concat(parts), 256, 4, sampler=sampler)
    assert sorted(np.concatenate(of_ranks[0] + of_ranks[1] + of_ranks[2] + of_ranks[3])) == sorted(
        draws
    )
    assert sum(len(np.unique(np.concatenate(share) // 40)) for share in of_ranks) < 1.15 * 1536
    later = MixSampler(parts, [1, 0, 0], shuffle="blocks", start=sampler.counts(5000))
    assert list(itertools.islice(later, 99)) == first[sampler.counts(5000)[0] :][:99].tolist()


def test_any_other_string_raises():
    for make in (
        lambda: Loader(range(3), shuffle="block"),
        lambda: MixSampler([[1]], [1], shuffle="no"),
    ):
        with pytest.raises(ValueError, match="True, False, 'blocks' or 'shards'"):
            make()
