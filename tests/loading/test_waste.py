"""Which passes are refused, at sizes that take no disk. tests/remote has one that is real."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastio
from fastio import Loader
from fastio._loading.waste import Node, refuse_waste
from fastio.dataset import dataset_of, reader_of
from tests.loading.imagined import Imagined
from tests.loading.shard_files import write_shards

MIB, GIB = 2**20, 2**30


class InStore(Imagined):
    def shard_sets(self):
        return [(SimpleNamespace(is_remote=True, paths=[""], metadata=dict), ())]


def parquet(shards=1000):
    return dataset_of(InStore([10**5] * shards, 200 * MIB, groups=100))


def tars():
    return dataset_of(InStore([10**4] * 1000, GIB))


def tokens():
    return dataset_of(InStore([10**6] * 100, 500 * MIB))


def check(ds, nodes=1, cache=20 * GIB, **options):
    order = Loader(ds, 256, **options)._order
    refuse_waste(reader_of(ds), order, Node(1 / nodes, 2048, cache, 1))


def mix(shuffle):
    parts = [parquet(20) for _ in range(200)]
    sampler = fastio.MixSampler(parts, [1] * 200, shuffle=shuffle)
    return check(fastio.concat(parts), 128, sampler=sampler)


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (lambda: check(parquet()), "shuffle='shards', or give the cache 210 GB"),
        (lambda: check(tokens(), cache=GIB), "shuffle='shards', or give the cache"),
        (lambda: check(parquet(), 64, 10**12), "shuffle='shards', or copy the data to a disk"),
        (lambda: check(parquet(), cache=100 * MIB, shuffle="blocks"), "shuffle='shards'"),
        (lambda: check(parquet(9000), 4096, shuffle="blocks"), "shuffle='shards'"),
        (lambda: check(parquet().subset(range(0, 10**8, 3))), "shuffle='shards'"),
        (lambda: mix(True), r"MixSampler\(shuffle='shards'\)"),
        (lambda: mix("blocks"), r"MixSampler\(shuffle='shards'\)"),
    ],
)
def test_a_wasteful_pass_names_the_order_to_take(program, advice):
    with pytest.raises(ValueError, match=rf"would fetch .* times the .* that it uses; .*{advice}"):
        program()


@pytest.mark.parametrize(
    "program",
    [
        lambda: check(parquet(), cache=300 * GIB),
        lambda: check(parquet(), 8, cache=300 * GIB),
        lambda: check(parquet(), shuffle=False),
        lambda: check(parquet(), 64, shuffle=False),  # A node's step is two row groups.
        lambda: check(parquet(), 64, shuffle="blocks"),
        lambda: check(parquet(10), 128),  # a small job
        lambda: check(tars(), 128),  # A record is fetched by itself.
        lambda: check(parquet().subset(range(0, 10**8, 5000))),  # No order would fetch less.
        lambda: check(parquet().subset(np.arange(10**6) // 500 * 50_000 + np.arange(10**6) % 500)),
        lambda: check(
            parquet(100), 1, GIB, sampler=fastio.WeightedSampler(np.arange(10**7) < 10**5)
        ),
        lambda: check(dataset_of(Imagined([10**5] * 1000, 200 * MIB, groups=100))),  # on a disk
    ],
)
def test_any_other_pass_is_let_be(program):
    assert program() is None


def test_files_that_would_be_unpacked_for_each_batch_are_refused_on_a_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    ds = fastio.open(write_shards(tmp_path / "data", "json.gz", 24, 200, 1000))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "2000000")
    with pytest.raises(ValueError, match=r"\.json\.gz: .* would unpack .* shuffle='shards'"):
        next(iter(Loader(ds, 32)))
    for options in ({"shuffle": False}, {"shuffle": "shards", "lanes": 2}):
        numbers = np.concatenate([batch["n"] for batch in Loader(ds, 32, **options)])
        assert sorted(numbers) == list(range(len(ds)))
