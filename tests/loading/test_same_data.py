"""Whether a state is resumed on the data and the order that it was saved on."""

import json
import random
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DistributedSampler, RandomSampler, random_split

import fastio
from tests.faults import probes


def halfway(ds, **options):
    loader = fastio.Loader(ds, 2, **options)
    list(islice(loader, 2))
    return json.loads(json.dumps(loader.state_dict()))


def rest(ds, state, strict=True, **options):
    loader = fastio.Loader(ds, 2, index="index", **options)
    loader.load_state_dict(state, strict=strict)
    return [int(k) for b in loader for k in (b["index"] if isinstance(b, dict) else b[-1])]


@pytest.mark.parametrize("name", sorted(probes.FORMATS.keys() - {"fio"}))
def test_swapped_shards_and_other_content_raise_and_a_copy_is_silent(tmp_path, name, recwarn):
    (tmp_path / "here").mkdir()
    for k in range(3):
        probes.FORMATS[name](tmp_path / "here" / str(k), [[n, k] for n in range(4)])
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)

    def opened(folder, *numbers):
        paths = [tmp_path / folder / str(k) for k in numbers]
        return fastio.open(paths, "files" if name == "files" else None)

    state = halfway(opened("here", 0, 1))
    fastio.Loader(opened("there", 0, 1)).load_state_dict(state)
    assert not recwarn
    for numbers, cause in [((1, 0), "another order"), ((0, 2), "other content")]:
        loader = fastio.Loader(opened("here", *numbers))
        with pytest.raises(ValueError, match=f"{cause}.*strict=False"):
            loader.load_state_dict(state)
        assert loader.position == 0
        loader.load_state_dict(state, strict=False)
        assert loader.position == 4


def test_a_subset_that_differs_in_one_record_raises():
    ds = fastio.concat([range(10_000)])
    chosen = np.arange(5000)
    state = halfway(ds.subset(chosen))
    expected = rest(ds.subset(range(5000)), state)
    chosen[1] = 9999
    with pytest.raises(ValueError, match=r"another subset.*strict=False"):
        rest(ds.subset(chosen), state)
    assert rest(ds.subset(chosen), state, strict=False) == expected and len(expected) == 4996


def test_torchs_views_are_told_apart(save):
    one, other = (fastio.open(save(range(20), name)) for name in ("a.fio", "b.fio"))

    def split(ds, seed):
        return random_split(ds, [15, 5], torch.Generator().manual_seed(seed))[0]

    state = halfway(split(one, 0))
    assert len(rest(split(one, 0), state)) == 11
    joined = halfway(ConcatDataset([one, other]))
    assert len(rest(ConcatDataset([one, other]), joined)) == 36
    for ds in (split(one, 1), split(other, 0)):
        with pytest.raises(ValueError, match="strict=False"):
            rest(ds, state)
    with pytest.raises(ValueError, match="strict=False"):
        rest(ConcatDataset([other, one]), joined)
    del state["wrapped"]  # as release 0.1 saved it
    assert len(rest(split(one, 0), state)) == 11


def test_without_strict_a_state_goes_on_in_data_of_another_length():
    state = halfway(range(10), shuffle=False)
    with pytest.raises(ValueError, match=r"records=10.*records=7.*strict=False"):
        rest(range(7), state, shuffle=False)
    assert rest(range(7), state, False, shuffle=False) == [4, 5, 6]
    assert rest(range(3), state, False, shuffle=False) == [0, 1, 2]  # the next epoch
    with pytest.raises(ValueError, match="another order"):
        rest(range(10), state, False, batch_sampler=[[0], [1]])


def test_a_mix_of_parts_that_are_joined_in_another_order_raises(save):
    ds = fastio.open(save(range(20)))
    files = [ds, fastio.open(save(range(9), "b.fio"))]
    for parts in (files, ds.split([0.8, 0.2])):
        sampler = fastio.MixSampler(parts, [0, 1])
        with pytest.raises(ValueError, match="same list"):
            fastio.Loader(fastio.concat(parts[::-1]), sampler=sampler)
        drawn = np.concatenate(list(fastio.Loader(fastio.concat(parts), sampler=sampler)))
        assert set(drawn) == set(parts[1])


class Shuffler:
    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        return iter(random.Random(self.seed).sample(range(40), 40))


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_sampler_that_does_not_repeat_its_order_raises(world_size):
    state = halfway(range(40), sampler=Shuffler(0), rank=1, world_size=2)
    ranks = {"rank": 0, "world_size": world_size}
    loader = fastio.Loader(range(40), 2, sampler=Shuffler(0), **ranks)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert next(iter(loader)).tolist() == list(Shuffler(0))[8:10]
    with pytest.raises(ValueError, match=r"sampler does not repeat.*strict=False"):
        rest(range(40), state, sampler=Shuffler(1), **ranks)
    assert (
        rest(range(40), state, False, sampler=Shuffler(1), **ranks)[:2] == list(Shuffler(1))[8:10]
    )


def test_a_resume_with_torchs_random_sampler_raises():
    state = halfway(range(40), sampler=RandomSampler(range(40)))
    with pytest.raises(ValueError, match="sampler does not repeat"):
        rest(range(40), state, sampler=RandomSampler(range(40)))


def test_one_state_serves_a_distributed_sampler_on_as_many_ranks():
    def on(rank, count, seed=0):
        return {"sampler": DistributedSampler(range(40), count, rank, seed=seed), "world_size": 1}

    state = halfway(range(40), **on(0, 2))
    assert state == halfway(range(40), **on(1, 2))
    assert rest(range(40), state, **on(1, 2)) == list(on(1, 2)["sampler"])[4:]
    for other in (on(1, 4), on(1, 2, seed=1)):
        with pytest.raises(ValueError, match="sampler does not repeat"):
            rest(range(40), state, **other)


@pytest.mark.parametrize("saver", [0, 1])
def test_one_state_serves_ranks_whose_samplers_shard_by_themselves(monkeypatch, saver):
    def on(rank, first=0):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        return {"sampler": range(first + rank, 12, 2), "world_size": 1}

    state = halfway(range(12), **on(saver))
    assert [rest(range(12), state, **on(rank)) for rank in (0, 1)] == [[8, 10], [9, 11]]
    with pytest.raises(ValueError, match="sampler does not repeat"):
        rest(range(12), state, **on(saver, first=2))


def test_a_samplers_error_comes_after_its_last_whole_batch():
    def sampler():
        yield from range(7)
        raise KeyError

    batches = []
    with pytest.raises(KeyError):
        batches.extend(fastio.Loader(range(9), 3, sampler=sampler()))
    assert len(batches) == 2
