"""A sampler's own state says what the training loop was handed, whoever draws from it."""

import pickle
from itertools import islice, pairwise

import pytest
from torch.utils.data import DataLoader

from fastio import BucketSampler, ChunkSampler, Loader, MixSampler, WeightedSampler

RECORDS = range(43)
SAMPLERS = {
    "chunks": lambda seed: ChunkSampler(RECORDS, 3, seed=seed),
    "buckets": lambda seed: BucketSampler([1 + k % 5 for k in RECORDS], 4, seed=seed),
    "mix": lambda seed: MixSampler([range(40), range(3)], [2, 1], seed=seed),
    "weighted": lambda seed: WeightedSampler(RECORDS, seed=seed),
}


def loader_of(kind, sampler, **options):
    if isinstance(sampler, BucketSampler):
        return kind(RECORDS, batch_sampler=sampler, **options)
    return kind(RECORDS, 4, sampler=sampler, **options)


def lists(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)
@pytest.mark.parametrize("is_loaded_first", [False, True])
def test_it_resumes_a_loader(make, is_loaded_first):
    sampler = make(5)
    loader = loader_of(Loader, sampler)
    steps = [(batch.tolist(), sampler.state_dict()) for _ in range(2) for batch in loader]
    for (_, state), (following, _) in pairwise(steps):
        fresh = make(0)
        if is_loaded_first:
            fresh.load_state_dict(state)
        resumed = loader_of(Loader, fresh)
        if not is_loaded_first:
            fresh.load_state_dict(state)
        assert lists(islice(resumed, 1)) == [following]


def test_a_loaders_own_state_wins():
    loader = loader_of(Loader, ChunkSampler(RECORDS, 3))
    untouched = loader.sampler.state_dict()
    batches = iter(loader)
    next(batches)
    resumed = loader_of(Loader, ChunkSampler(RECORDS, 3))
    resumed.load_state_dict(loader.state_dict())
    resumed.sampler.load_state_dict(untouched)
    assert lists(resumed) == lists(batches)


def test_a_state_inside_a_batch_raises():
    sampler = ChunkSampler(RECORDS, 3)
    sampler.load_state_dict({**sampler.state_dict(), "position": 6})
    with pytest.raises(ValueError, match="same batch_size"):
        list(Loader(RECORDS, 4, sampler=sampler))
    assert sum(map(len, Loader(RECORDS, 3, sampler=sampler))) == 37


def test_other_weights_need_strict_off():
    state = {**WeightedSampler([1, 2], 10).state_dict(), "position": 4}
    sampler = WeightedSampler([0, 1], 10)
    with pytest.raises(ValueError, match=r"weights.*strict=False"):
        sampler.load_state_dict(state)
    sampler.load_state_dict(state, strict=False)
    assert list(sampler) == [1] * 6


@pytest.mark.parametrize(
    ("name", "options"),
    [("buckets", {}), ("chunks", {"drop_last": True}), ("mix", {"persistent_workers": True})],
)
def test_what_a_dataloaders_workers_read_ahead_is_not_counted(name, options):
    def states(**more):
        sampler = SAMPLERS[name](5)
        loader = loader_of(DataLoader, sampler, **more)
        found = [sampler.state_dict() for _ in loader]
        found.append(sampler.state_dict())
        list(islice(loader, 9))  # by when every batch has been asked for
        return found, [sampler.state_dict(), pickle.loads(pickle.dumps(sampler)).state_dict()]

    steps, after_break = states(num_workers=2, multiprocessing_context="fork", **options)
    width = 1 if name == "buckets" else 4
    expected = [(0, width * k) for k in range(1, len(steps) - 1)] + [(1, 0)] * 2
    assert [(state["epoch"], state["position"]) for state in steps] == expected
    assert [(state["epoch"], state["position"]) for state in after_break] == [(1, 9 * width)] * 2
