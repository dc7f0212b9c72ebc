"""Random crops and random maps depend on the seed, the epoch, the record and its place alone."""

import itertools
import pickle
import random

import numpy as np
import pytest
import torch

import fastio
from tests.images.support import jpeg

COUNT = 50
CROP = {"image": fastio.DecodeImage(2, "random", flip=True, boxes="draw")}


def draw(record, generator):
    return {"n": record["n"], "draw": generator.integers(2**31, size=2)}


class Wrapper:
    def __init__(self, ds):
        self.ds = ds

    def __len__(self):
        return len(self.ds)

    def __getitem__(self, index):
        try:
            return self.ds[index]
        except Exception:
            return None


@pytest.fixture
def stored(save):
    image = jpeg(300, 200, quality=5)
    return fastio.open(save([{"image": image, "n": n} for n in range(COUNT)]))


VIEWS = {
    "crop": lambda ds: (ds, CROP),
    "map": lambda ds: (ds.map(draw, rng=True), None),
    "map below views": lambda ds: (
        fastio.concat(
            [
                ds.map(draw, rng=True).subset(range(20)),
                ds.map(draw, rng=True).subset(range(20, COUNT)),
            ]
        )
        .map(dict)
        .select(["draw"]),
        None,
    ),
    "map below a wrapper": lambda ds: (Wrapper(ds.map(draw, rng=True)), None),
}


@pytest.fixture(params=VIEWS)
def view(request, stored):
    return VIEWS[request.param](stored)


def rows(view, batch_size, epoch=0, state=None, steps=None, **options):
    loader = fastio.Loader(view[0], batch_size, collate=view[1], index="i", even=False, **options)
    loader.set_epoch(epoch) if state is None else loader.load_state_dict(state)
    batches = itertools.islice(loader, steps)
    found = [
        (i, *d) for b in batches for i, d in zip(b["i"].tolist(), b["draw"].tolist(), strict=True)
    ]
    return found if steps is None else (found, loader.state_dict())


@pytest.mark.parametrize("order", ["shuffled", "blocks", "weighted"])
def test_threads_ranks_batch_size_and_a_resume_change_nothing(view, order):
    def options():
        if order == "weighted":
            return {"sampler": fastio.WeightedSampler(np.arange(COUNT) ** 4, seed=3)}
        return {"shuffle": order == "shuffled" or order, "seed": 3}

    expected = sorted(rows(view, 7, threads=0, **options()))
    assert len({row[1:] for row in expected}) == COUNT  # even where a record is drawn twice
    assert sorted(rows(view, 16, threads=3, **options())) == expected
    ranks = [rows(view, 4, rank=rank, world_size=3, **options()) for rank in range(3)]
    assert sorted(itertools.chain(*ranks)) == expected
    before, state = rows(view, 6, steps=3, **options())
    after = [rows(view, 5, state=state, rank=r, world_size=2, **options()) for r in range(2)]
    assert sorted(itertools.chain(before, *after)) == expected


def test_where_whole_batches_are_dealt(view):
    batches = [[1, 1, 2], [1, 1, 2], [3], [4, 1]]
    expected = rows(view, 1, batch_sampler=batches)
    assert len({row[1:] for row in expected}) == 9
    ranks = [rows(view, 1, batch_sampler=batches, rank=r, world_size=2) for r in range(2)]
    assert sorted(itertools.chain(*ranks)) == sorted(expected)


def test_the_seed_and_the_epoch_change_every_draw(view):
    found = [rows(view, 50, shuffle=False, seed=s, epoch=e) for s, e in ((0, 0), (0, 1), (1, 0))]
    assert len(set(itertools.chain(*found))) == 3 * COUNT


def test_a_loader_leaves_pythons_generator_alone(view):
    before = random.getstate()
    rows(view, 10)
    assert random.getstate() == before


def test_elsewhere_pythons_generator_decides(view):
    ds, rules = pickle.loads(pickle.dumps(view))

    def batch():
        return fastio.concat([ds]).batch([0, 0, 1], rules)["draw"].tolist()

    random.seed(5)
    first, second = batch(), batch()
    random.seed(5)
    assert batch() == first != second and first[0] != first[1]


def test_a_random_map_can_be_iterated_and_used_in_workers(stored):
    ds = stored.map(draw, rng=True)
    assert [record["n"] for record in ds] == list(range(COUNT))
    loader = torch.utils.data.DataLoader(ds, 5, num_workers=2, collate_fn=fastio.torch.Collate())
    assert len({tuple(row) for batch in loader for row in batch["draw"].tolist()}) == COUNT


def test_each_map_has_its_own_stream_and_runs_once_a_record(stored):
    calls = []

    def again(record, generator):
        calls.append(record["n"])
        return {**record, "again": generator.integers(2**31, size=2)}

    once = stored.map(draw, rng=True)
    (batch,) = fastio.Loader(once.map(again, rng=True), COUNT)
    assert sorted(calls) == list(range(COUNT)) and (batch["draw"] != batch["again"]).all()
    value = once.map(lambda record: record["draw"])
    (batch,) = fastio.Loader(fastio.merge({"a": value, "b": value}), COUNT)
    assert (batch["a"] != batch["b"]).all()


def test_a_random_map_below_windows(save):
    ds = fastio.open(save([{"x": np.zeros(5, int)}] * 20))
    noisy = ds.map(lambda record, generator: {"x": generator.integers(2**31, size=5)}, rng=True)
    found = [
        np.concatenate([batch["x"] for batch in fastio.Loader(noisy.windows(8, "x"), size)])
        for size in (1, 5)
    ]
    assert np.array_equal(*found) and len(np.unique(found[0])) == 96


def test_the_streams_are_pinned(stored):
    assert rows(VIEWS["crop"](stored), 2, seed=7, epoch=2, steps=1)[0] == [
        (49, 10, 1, 237, 184, 1),
        (32, 167, 90, 251, 194, 0),
    ]
    assert rows(VIEWS["map"](stored), 2, seed=7, epoch=2, steps=1)[0] == [
        (49, 72105500, 676336886),
        (32, 960615273, 1502392428),
    ]
    assert rows(VIEWS["crop"](stored), 1, batch_sampler=[[0], [5, 5]])[2] == (
        5,
        159,
        57,
        292,
        174,
        0,
    )
