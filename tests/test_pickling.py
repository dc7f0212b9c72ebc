"""Handles that are pickled or copied within one version."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest

import fastio
from fastio.dataset import reader_of
from tests.released import subjects

WAYS = {
    "protocol 2": lambda value: pickle.loads(pickle.dumps(value, 2)),
    "protocol 5": lambda value: pickle.loads(pickle.dumps(value, 5)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.fixture
def ds(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(20))
    return fastio.open(tmp_path / "rows.npy")


class Reopened(fastio.Dataset):
    def __init__(self, path):
        super().__init__(fastio.open(path))
        self.path = path

    def __getstate__(self):
        return {"path": self.path}

    def __setstate__(self, state):
        self.__init__(**state)


class Locking:
    def __getstate__(self):
        return [{**vars(self), "lock": None}]

    def __setstate__(self, state):
        vars(self).update(state[0], lock=threading.Lock())


class MixedIn(Locking, fastio.Dataset):
    pass


class Derived(MixedIn):
    def __setstate__(self, state):
        super().__setstate__(state)
        self.is_restored = True


@pytest.mark.parametrize("way", WAYS)
def test_a_subclass_gets_back_the_state_that_it_gave(way, ds, tmp_path):
    assert list(WAYS[way](Reopened(tmp_path / "rows.npy"))) == list(ds)
    derived = WAYS[way](Derived(ds))
    assert derived.is_restored and not derived.lock.locked()
    assert list(derived) == list(ds)


@pytest.mark.parametrize("way", WAYS)
def test_a_loader_goes_on_from_its_state(way, ds):
    loader = fastio.Loader(ds, 4, sampler=fastio.ChunkSampler(ds, 2))
    next(iter(loader))
    twin = WAYS[way](loader)
    assert twin.state_dict() == loader.state_dict()
    assert twin.indices(1, 2).tolist() == loader.indices(1, 2).tolist()


def test_views_still_share_their_shards(ds):
    first, second = pickle.loads(pickle.dumps(ds.split([0.5, 0.5])))
    assert reader_of(first).shard_sets()[0][0] is reader_of(second).shard_sets()[0][0]


def test_the_callers_pickler_gets_the_users_objects(ds):
    def doubled(record):
        return 2 * record

    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            return "a local function" if value is doubled else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, name):
            return doubled

    file = io.BytesIO()
    Writer(file).dump(ds.map(doubled).subset([4]))
    assert list(Reader(io.BytesIO(file.getvalue())).load()) == [8]


def test_a_view_may_be_held_by_the_dataset_that_it_is_of(ds):
    own = subjects.Backwards(ds)
    own.view = own.subset([3])
    assert list(pickle.loads(pickle.dumps(own.view))) == [16]
