import copy
import json
import pickle
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from fastio import BucketSampler, ChunkSampler


def token_lengths(count):
    return np.random.default_rng(0).lognormal(5.2, 0.7, count).clip(8, 1024).astype(np.int64)


SAMPLERS = {
    "chunks": lambda: ChunkSampler(range(103), 10, seed=5),
    "rows": lambda: BucketSampler(token_lengths(103), 8, seed=5),
    "tokens": lambda: BucketSampler(token_lengths(103), max_tokens=2048, seed=5),
}
every_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


@pytest.mark.parametrize(
    ("size", "width"), [(0, 4), (3, 4), (12, 4), (103, 10), (50, 1), (10_001, 7), (20_000, 6000)]
)
def test_chunks_are_whole_runs_with_the_short_one_last(size, width):
    order = list(ChunkSampler(range(size), width))
    assert sorted(order) == list(range(size))
    assert all(type(index) is int for index in order)
    for start in range(0, size, width):
        run = order[start : start + width]
        assert run[0] % width == 0 and run == list(range(run[0], run[0] + len(run)))
    whole = size - size % width
    assert order[whole:] == list(range(whole, size))


def test_a_billion_records_resume_without_a_replay():
    sampler = ChunkSampler(range(10**10), 1000)
    sampler.load_state_dict({**sampler.state_dict(), "position": 9_999_999_000})
    last = list(iter(sampler))
    assert last == list(range(last[0], last[0] + 1000))


@pytest.mark.parametrize("seed", range(40))
def test_buckets_hold_each_record_once_within_their_limits(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, rng.choice([1, 5, 100, 10**6]) + 1, rng.integers(0, 400))
    rows = [None, int(rng.integers(1, 40))][seed % 3 > 0]
    budget = [None, int(lengths.max(initial=1) * rng.uniform(1, 9))][seed % 3 < 2]
    sampler = BucketSampler(lengths, rows, max_tokens=budget, seed=seed)
    for _ in range(3):
        batches = list(sampler)
        assert len(batches) == len(sampler)
        assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
        assert all(0 < len(batch) <= (rows or 400) for batch in batches)
        if budget is None:
            assert all(len(batch) == rows for batch in batches[:-1])
        else:
            assert all(len(batch) * lengths[batch].max() <= budget for batch in batches)


@pytest.mark.parametrize("limit", [{"batch_size": 256}, {"max_tokens": 65_536}])
def test_buckets_waste_little_and_change_each_epoch(limit):
    lengths = token_lengths(400_000)
    sampler = BucketSampler(lengths, **limit)
    first, second = list(sampler), list(sampler)
    padded = sum(len(batch) * lengths[batch].max() for batch in first)
    assert 1 - lengths.sum() / padded < 0.05
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    widths = [lengths[batch].max() for batch in first]
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.15


def test_buckets_waste_little_where_records_are_sparse():
    lengths = token_lengths(20_000)
    sampler = BucketSampler(lengths, 256)
    first, second = list(sampler), list(sampler)
    assert 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in first) < 0.05
    assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_a_token_budget_is_well_used():
    lengths = token_lengths(50_000)
    assert len(BucketSampler(lengths, max_tokens=16_384)) < 1.06 * lengths.sum() / 16_384


def test_buckets_of_distinct_lengths_change_too():
    sampler = BucketSampler(2 ** np.arange(60), 10)
    assert not set(map(frozenset, sampler)) & set(map(frozenset, sampler))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: BucketSampler([3, 99, 4], max_tokens=50), ValueError, "record 1 has length 99"),
        (lambda: BucketSampler([3, -1], 2), ValueError, "record 1"),
        (lambda: BucketSampler([3]), ValueError, "batch_size, max_tokens or both"),
        (lambda: BucketSampler([3], 0), ValueError, "batch_size"),
        (lambda: BucketSampler([3.5], 2), TypeError, "integers"),
        (lambda: BucketSampler([[3]], 2), ValueError, "one number per record"),
        (lambda: ChunkSampler([3], 0), ValueError, "chunk_size"),
        (lambda: ChunkSampler([3], 2, seed=0.5), TypeError, "seed"),
        (lambda: ChunkSampler([3], 2).set_epoch(-1), ValueError, "epoch"),
    ],
)
def test_bad_options_raise_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


@every_sampler
def test_a_pass_takes_its_epoch_at_its_first_item(make):
    reference = make()
    epochs = [list(reference) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]

    sampler = make()
    iter(sampler), iter(sampler)
    running = iter(sampler)
    assert next(running) == epochs[0][0] and sampler.epoch == 0
    del running
    assert sampler.epoch == 1 and list(sampler) == epochs[1]
    unstarted = iter(sampler)
    sampler.set_epoch(0)
    assert list(unstarted) == epochs[0]


@every_sampler
def test_a_state_resumes_anywhere(make):
    reference = make()
    first, second = list(reference), list(reference)
    for taken in range(len(first) + 1):
        sampler, resumed = make(), make()
        running = iter(sampler)
        list(islice(running, taken))
        resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
        resumed.set_epoch(resumed.epoch)
        assert list(resumed) == (first[taken:] or second)


@every_sampler
def test_a_copy_goes_on_with_the_next_epoch(make):
    sampler = make()
    running = iter(sampler)
    next(running)
    copies = [pickle.loads(pickle.dumps(sampler)), copy.deepcopy(sampler)]
    assert [other.epoch for other in copies] == [1, 1]
    assert list(copies[0]) == list(copies[1]) == list(sampler)


def test_a_state_from_other_lengths_or_limits_is_refused():
    sampler = BucketSampler([1, 2, 3, 4], 2)
    next(iter(sampler))
    state = sampler.state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        BucketSampler([4, 3, 2, 1], 2).load_state_dict(state)
    with pytest.raises(ValueError, match="same batch_size"):
        BucketSampler([1, 2, 3, 4], 1).load_state_dict(state)
    with pytest.raises(ValueError, match="another order"):
        ChunkSampler(range(4), 2).load_state_dict(state)


def torch_loader(kind, sampler, **options):
    if isinstance(sampler, BucketSampler):
        return kind(range(103), batch_sampler=sampler, collate_fn=list, **options)
    return kind(range(103), 10, sampler=sampler, collate_fn=list, **options)


@pytest.mark.parametrize("name", ["chunks", "tokens"])
@pytest.mark.parametrize("persistent", [False, True])
def test_epochs_differ_and_are_the_same_for_any_worker_count(name, persistent):
    alone = torch_loader(DataLoader, SAMPLERS[name]())
    expected = [list(alone), list(alone)]
    assert expected[0] != expected[1]
    for workers in (1, 2):
        options = {"num_workers": workers, "persistent_workers": persistent}
        loader = torch_loader(DataLoader, SAMPLERS[name](), **options)
        assert [list(loader), list(loader)] == expected
        assert len(loader) == len(expected[0])


@pytest.mark.parametrize("limits", [(8, None), (None, 2048), (8, 2048)])
def test_accelerate_loses_no_bucket_and_sets_the_epoch(limits):
    from accelerate.data_loader import prepare_data_loader

    def make():
        return BucketSampler(token_lengths(103), limits[0], max_tokens=limits[1])

    shares = []
    for rank in range(3):
        loader = prepare_data_loader(torch_loader(DataLoader, make()), None, 3, rank)
        loader.set_epoch(5)
        shares.append(list(loader))
    reference = make()
    reference.set_epoch(5)
    dealt = [index for step in zip(*shares, strict=True) for batch in step for index in batch]
    assert dealt[:103] == [index for batch in reference for index in batch]


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
@pytest.mark.parametrize("name", ["chunks", "tokens"])
@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_resumes_in_the_middle_and_at_both_ends_of_an_epoch(name, workers):
    def make():
        return torch_loader(StatefulDataLoader, SAMPLERS[name](), num_workers=workers)

    loader, batches, states = make(), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append((len(batches), copy.deepcopy(loader.state_dict())))
        states.append((len(batches), copy.deepcopy(loader.state_dict())))

    steps = len(loader)
    for done, state in (states[2], states[steps - 1], states[steps], states[steps + 1]):
        resumed, rest = make(), []
        resumed.load_state_dict(state)
        while done + len(rest) < len(batches):
            rest += resumed
        assert rest == batches[done:]
