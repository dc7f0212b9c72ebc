"""A loader's `index=`, `valid=`, `position`, `indices` and `repr`."""

import numpy as np
import pytest

import fastio
from tests import training

ORDERS = {
    "shuffled": lambda ds: {},
    "chunks": lambda ds: {"sampler": fastio.ChunkSampler(ds, 4)},
    "buckets": lambda ds: {"batch_sampler": fastio.BucketSampler(ds.lengths("tokens"), 4)},
    "mix": lambda ds: {"sampler": fastio.MixSampler([ds], [1])},
    "list": lambda ds: {"sampler": list(range(-1, -len(ds) - 1, -1))},
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return fastio.open(training.write(tmp_path_factory.mktemp("notes") / "a.fio", 25))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("threads", [0, 2])
def test_valid_rows_count_each_record_once(ds, order, threads):
    seen, repeats, steps = [], 0, set()
    for rank in range(3):
        options = {"rank": rank, "world_size": 3, "index": "i", "valid": "ok", "threads": threads}
        loader = fastio.Loader(ds, 4, **options, **ORDERS[order](ds))
        loader.set_epoch(2)
        for step, batch in enumerate(loader):
            assert (batch["i"].dtype, batch["ok"].dtype) == (np.int64, bool)
            assert batch["i"].tolist() == batch["id"].tolist() == loader.indices(2, step).tolist()
            seen += batch["i"][batch["ok"]].tolist()
            repeats += (~batch["ok"]).sum()
        steps.add(step)
        with pytest.raises(IndexError, match=f"no step {step + 1}"):
            loader.indices(2, step + 1)
    assert sorted(seen) == list(range(25))
    assert repeats > 0
    assert len(steps) == 1


def test_they_follow_the_outputs_of_rules(save):
    ds = fastio.open(save([np.arange(n) for n in (1, 2)]))
    options = {"shuffle": False, "valid": "ok", "index": "i", "output": "torch"}
    (batch,) = fastio.Loader(ds, collate=fastio.Pad(lengths="n"), **options)
    assert [part.tolist() for part in batch] == [[[0, 0], [0, 1]], [1, 2], [0, 1], [True, True]]
    (batch,) = fastio.Loader(ds, index="i", shuffle=False, transform=len)
    assert batch == 2


def test_a_name_may_not_come_twice(ds):
    with pytest.raises(ValueError, match="'id' comes twice"):
        next(iter(fastio.Loader(ds, index="id")))
    with pytest.raises(ValueError, match="'x' comes twice"):
        fastio.Loader(ds, index="x", valid="x")
    with pytest.raises(ValueError, match="must be a name"):
        fastio.Loader(ds, index=True)


def test_position_counts_all_ranks_and_outlives_a_resume(ds):
    loader = fastio.Loader(ds, 4, rank=1, world_size=2)
    assert loader.position == 0
    assert [loader.position for _ in loader] == [8, 16, 24, 25]
    assert loader.position == 0
    batches = iter(loader)
    next(batches)
    resumed = fastio.Loader(ds, 10, seed=9)
    resumed.load_state_dict(loader.state_dict())
    assert [resumed.position, *(resumed.position for _ in resumed)] == [8, 18, 25]


def test_repr_sums_a_loader_up(ds):
    text = repr(fastio.Loader(ds, 4, seed=7, rank=1, world_size=2))
    assert "4 batches of 4, order shuffled, seed 7, rank 1 of 2, epoch 0, position 0" in text
    assert repr(ds) in text
    assert "batches of 4" in repr(fastio.Loader(ds, 4, sampler=iter([1])))
