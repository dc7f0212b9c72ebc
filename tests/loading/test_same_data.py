"""Whether a state is resumed on the data and the order that it was saved on."""

import json
import random
import shutil
from itertools import islice

import numpy as np
import pytest

import fastio
from tests.faults import probes


def halfway(ds, **options):
    loader = fastio.Loader(ds, 2, **options)
    list(islice(loader, 2))
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("name", sorted(probes.FORMATS.keys() - {"fio"}))
def test_swapped_shards_raise_other_content_warns_and_a_copy_is_silent(tmp_path, name, recwarn):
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
    with pytest.raises(ValueError, match="another order"):
        fastio.Loader(opened("here", 1, 0)).load_state_dict(state)
    with pytest.warns(UserWarning, match="other content"):
        fastio.Loader(opened("here", 0, 2)).load_state_dict(state)


def test_a_subset_that_differs_in_one_record_warns(recwarn):
    ds = fastio.concat([range(10_000)])
    chosen = np.arange(5000)
    state = halfway(ds.subset(chosen))
    fastio.Loader(ds.subset(range(5000))).load_state_dict(state)
    assert not recwarn
    chosen[1] = 9999
    with pytest.warns(UserWarning, match="another subset"):
        fastio.Loader(ds.subset(chosen)).load_state_dict(state)


class Shuffler:
    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        return iter(random.Random(self.seed).sample(range(40), 40))


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_sampler_that_does_not_repeat_its_order_warns(recwarn, world_size):
    state = halfway(range(40), sampler=Shuffler(0), rank=1, world_size=2)
    for seed in (0, 1):
        loader = fastio.Loader(range(40), 2, sampler=Shuffler(seed), rank=0, world_size=world_size)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        next(iter(loader))
        assert ["sampler" in str(warning.message) for warning in recwarn] == [True] * seed


def test_a_samplers_error_comes_after_its_last_whole_batch():
    def sampler():
        yield from range(7)
        raise KeyError

    batches = []
    with pytest.raises(KeyError):
        batches.extend(fastio.Loader(range(9), 3, sampler=sampler()))
    assert len(batches) == 2
