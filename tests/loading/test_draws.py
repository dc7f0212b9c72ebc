"""`MixSampler` and `WeightedSampler`."""

import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import fastio
from fastio import MixSampler, WeightedSampler

SIZES = [700, 13, 1, 250]
PARTS = [range(end - n, end) for n, end in zip(SIZES, itertools.accumulate(SIZES), strict=True)]
WEIGHTS = [5, 2, 0.3, 1]
SAMPLERS = {
    "mix": lambda **options: MixSampler(PARTS, WEIGHTS, **options),
    "weighted": lambda **options: WeightedSampler(np.arange(964) % 5, **options),
}


def by_part(draws):
    return [[draw for draw in draws if draw in part] for part in PARTS]


@pytest.mark.parametrize("seed", range(8))
def test_each_part_is_within_five_of_its_share(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random(rng.integers(1, 31)) ** rng.choice([1, 9])
    sampler = MixSampler([range(3)] * len(weights), weights, size=4096, seed=seed)
    parts = np.array(list(sampler)) // 3
    for draws in (0, 1, 1024, 1500, 4096):
        assert sampler.counts(draws) == np.bincount(parts[:draws], minlength=len(weights)).tolist()
    for draws in 1024 * rng.integers(10**9, size=50):
        assert np.abs(sampler.counts(draws) - draws * weights / weights.sum()).max() <= 5


def test_no_record_comes_again_until_all_of_its_part_have():
    sampler = MixSampler(PARTS, WEIGHTS, size=1000)
    draws = [draw for _ in range(5) for draw in sampler]
    assert draws == list(MixSampler(PARTS, WEIGHTS, size=5000))
    for part, given in zip(PARTS, by_part(draws), strict=True):
        laps = [given[at : at + len(part)] for at in range(0, len(given) - len(part), len(part))]
        assert all(sorted(lap) == list(part) for lap in laps)
        assert len(part) == 1 or laps[0] != laps[1]
    in_order = by_part(list(MixSampler(PARTS, WEIGHTS, shuffle=False)))
    assert in_order[1][:15] == [*PARTS[1], *PARTS[1][:2]]


def test_no_rank_is_tied_to_a_part():
    draws = np.array(list(MixSampler([range(9)] * 2, [1, 1], size=8192))) // 9
    assert np.abs(draws.reshape(-1, 8).mean(0) - 0.5).max() < 0.1


def test_weights_change_with_nothing_repeated_or_lost():
    first = MixSampler(PARTS, WEIGHTS, size=777, seed=5)
    second = MixSampler(PARTS, [1, 0, 1, 4], size=900, seed=5, start=first.counts(777))
    given = by_part([*first, *second])
    assert list(map(len, given)) == second.counts(900)
    unbroken = by_part(list(MixSampler(PARTS, [1] * 4, size=5000, seed=5)))
    assert given == [whole[: len(some)] for whole, some in zip(unbroken, given, strict=True)]


def test_the_trillionth_draw_needs_no_memory():
    parts = [range(10**12), range(10**11)]
    tracemalloc.start()
    sampler = MixSampler(parts, [3, 1], size=2 * 10**12)
    loader = fastio.Loader(range(11 * 10**11), 1000, sampler=sampler)
    draws = loader.indices(0, 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    before, after = sampler.counts(10**12), sampler.counts(10**12 + 1000)
    assert (draws < 10**12).sum() == after[0] - before[0]


def test_an_epoch_of_draws_is_a_dataset(save):
    parts = [fastio.open(save([{"n": n} for n in part], f"{part[0]}.fio")) for part in PARTS]
    sampler = MixSampler(parts, WEIGHTS, size=1500, seed=2)
    sampler.set_epoch(3)
    view, draws = pickle.loads(pickle.dumps(sampler.dataset(3))), list(sampler)
    assert view.column("n").tolist() == draws
    assert view.batch([1400, 2, 1400])["n"].tolist() == [draws[1400], draws[2], draws[1400]]
    assert view.locate(5) == fastio.concat(parts).locate(draws[5])


def test_records_come_as_often_as_their_weights_say():
    sampler = WeightedSampler([0, 1e308, 0, 0.5e308, 1e308, 0], 50_000)
    draws = list(sampler)
    counts = np.bincount(draws, minlength=6)
    assert counts[[0, 2, 5]].sum() == 0
    assert np.abs(counts / 50_000 - [0, 0.4, 0, 0.2, 0.4, 0]).max() < 0.01
    assert list(sampler) != draws


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_resume_under_another_world_and_batch_replays_nothing(kind):
    def loaders(world_size, batch_size):
        return [
            fastio.Loader(
                np.arange(964), batch_size, sampler=SAMPLERS[kind](size=2500, seed=4),
                rank=rank, world_size=world_size, even=False,
            )
            for rank in range(world_size)
        ]  # fmt: skip

    def steps(ranks):
        for step in itertools.zip_longest(*ranks, fillvalue=()):
            yield [int(draw) for batch in step for draw in batch]

    sampler, before = SAMPLERS[kind](size=2500, seed=4), loaders(3, 7)
    seen = [draw for step in itertools.islice(steps(before), 60) for draw in step]
    state, after = json.loads(json.dumps(before[1].state_dict())), loaders(2, 16)
    for loader in after:
        loader.load_state_dict(state)
        assert loader.position == len(seen) == 1260
    seen += [draw for _ in range(2) for step in steps(after) for draw in step]
    assert seen == [*sampler, *sampler]


@pytest.mark.parametrize("kind", SAMPLERS)
def test_under_a_dataloader_the_sampler_has_the_state(kind):
    sampler = SAMPLERS[kind](seed=1)
    expected = list(SAMPLERS[kind](seed=1))
    batches = iter(torch.utils.data.DataLoader(range(964), 100, sampler=sampler))
    seen = next(batches).tolist()
    resumed = SAMPLERS[kind]()
    resumed.load_state_dict(sampler.state_dict())
    assert seen + list(resumed) == expected


@pytest.mark.parametrize(
    "other",
    [
        lambda: MixSampler(PARTS, [5, 2, 0.3, 1.01]),
        lambda: MixSampler(PARTS[::-1], WEIGHTS),
        lambda: MixSampler(PARTS, WEIGHTS, size=900),
        lambda: MixSampler(PARTS, WEIGHTS, shuffle=False),
        lambda: MixSampler(PARTS, WEIGHTS, start=[1, 0, 0, 0]),
        SAMPLERS["weighted"],
    ],
)
def test_a_state_from_other_options_is_refused(other):
    state = fastio.Loader(range(964), sampler=SAMPLERS["mix"]()).state_dict()
    with pytest.raises(ValueError, match="state"):
        fastio.Loader(range(964), sampler=other()).load_state_dict(state)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "1 has the weight -1"),
        ([np.nan, 1], "0 has the weight nan"),
        ([1, np.inf], "1 has the weight inf"),
        ([0, 0], "above 0"),
        ([[1, 2]], "one number per"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        MixSampler(PARTS[:2], weights)
    with pytest.raises(ValueError, match=message):
        WeightedSampler(weights)


def test_parts_must_fit_their_weights_and_the_dataset():
    assert set(MixSampler([[], range(3)], [0, 1])) == {0, 1, 2}
    with pytest.raises(ValueError, match="part 0 is empty"):
        MixSampler([[], range(3)], [1, 1])
    with pytest.raises(ValueError, match="4 parts but 2 weights"):
        MixSampler(PARTS, [1, 1])
    with pytest.raises(ValueError, match="made for 964 records, but the dataset has 700"):
        fastio.Loader(PARTS[0], sampler=SAMPLERS["mix"]())
