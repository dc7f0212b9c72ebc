"""What a new order gets by writing `records` alone, and what a store does not change."""

from itertools import islice

import numpy as np
import pytest

import fastio
from fastio._loading.orders import Order
from fastio._loading.sampling import Sampler
from tests.remote.mocks import Web


class Rotation(Order):
    def __init__(self, size):
        super().__init__(size, {"order": "rotation", "records": size})

    def records(self, seed, epoch, start, stop):
        return (np.arange(start, stop) + seed + epoch) % self.size


def test_an_order_that_writes_only_its_records_is_sampled_dealt_and_resumed():
    def loader(size, **ranks):
        return fastio.Loader(range(10), size, sampler=Sampler(Rotation(10), 3), **ranks)

    sampler = Sampler(Rotation(10), 3)
    assert [list(sampler)[:2], list(sampler)[:2]] == [[3, 4], [4, 5]]
    first = loader(2, rank=1, world_size=2)
    assert [batch.tolist() for batch in islice(first, 1)] == [[5, 6]]
    resumed = loader(4)
    resumed.load_state_dict(first.state_dict())
    assert [batch.tolist() for batch in resumed] == [[7, 8, 9, 0], [1, 2]]


def test_a_samplers_error_waits_for_its_turn_while_a_store_is_fetched_ahead(tmp_path, monkeypatch):
    def sampler():
        yield from range(30)
        raise KeyError

    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    np.save(tmp_path / "rows.npy", np.arange(40).repeat(20_000).reshape(40, -1))
    seen = []
    with Web(tmp_path) as web, pytest.raises(KeyError):
        for batch in fastio.Loader(fastio.open(f"{web.url}/rows.npy"), 1, sampler=sampler()):
            seen.append(int(batch[0, 0]))
    assert seen == list(range(30))
