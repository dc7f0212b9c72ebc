"""shuffle="shards", apart from stores."""

import gzip
import itertools
import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import Loader, MixSampler
from fastio.dataset import reader_of
from tests.loading.imagined import batches_of, imagined, jobs_of
from tests.loading.test_blocks import steps

MIB, GIB = 2**20, 2**30


def any_data(rng):
    counts = [rng.choice([0, 1, 3, 20, 300]) for _ in range(rng.choice([1, 2, 7, 40]))]
    kind = rng.choice([{}, {"groups": 1}, {"groups": 40}, {"is_whole": True}])
    ds = imagined(counts, rng.choice([0, MIB, 60 * MIB, 9 * GIB]), **kind)
    chosen = rng.choice([None, range(1, len(ds), 2), rng.sample(range(len(ds)), len(ds) // 2)])
    return ds if chosen is None else ds.subset(chosen)


def flat(batches):
    return np.concatenate([np.zeros(0, int), *batches]).tolist()


@pytest.mark.parametrize("seed", range(40))
def test_each_record_comes_once_and_a_step_is_the_same_on_any_ranks(seed):
    rng = random.Random(seed)
    ds, size, world_size = any_data(rng), rng.randint(1, 40), rng.randint(1, 6)
    options = {"seed": seed, "epoch": seed % 3, "lanes": rng.choice([1, 5, 4 * world_size, 999])}
    whole = steps(batches_of(ds, size * world_size, 1, **options))
    assert sorted(itertools.chain(*whole)) == list(range(len(ds)))
    assert steps(batches_of(ds, size, world_size, **options)) == whole


@pytest.mark.parametrize("count", [2, 96, 97, 98, 101, 107])
@pytest.mark.parametrize("lanes", [None, 7])
def test_ranks_have_as_many_batches_as_they_say_and_repeats_are_marked(count, lanes):
    def epochs(**options):
        options.update(shuffle="shards", lanes=lanes, world_size=3)
        loaders = [Loader(range(count), 4, rank=rank, **options) for rank in range(3)]
        found = list(map(list, loaders))
        assert list(map(len, found)) == list(map(len, loaders))
        return found

    even = epochs(valid=1)
    assert len(set(map(len, even))) == 1
    assert sorted(flat(rows[valid] for rows, valid in itertools.chain(*even))) == list(range(count))
    assert sorted(flat(itertools.chain(*epochs(even=False)))) == list(range(count))
    assert len(flat(itertools.chain(*epochs(drop_last=True)))) == count - count % 12


@pytest.mark.parametrize("later", [1, 2, 3, 8, 96])
def test_a_state_keeps_its_lanes_and_so_its_steps_on_any_ranks(later):
    ds = imagined([37] * 50, MIB)
    first = Loader(ds, 24, shuffle="shards", seed=5, rank=0, world_size=4)
    list(itertools.islice(first, 7))
    state = json.loads(json.dumps(first.state_dict()))
    assert state["lanes"] == 64
    options = {"shuffle": "shards", "even": False, "world_size": later}
    loaders = [Loader(ds, 96 // later, rank=rank, **options) for rank in range(later)]
    for loader in loaders:
        loader.load_state_dict(state)
    assert steps(map(list, loaders)) == steps(batches_of(ds, 24, 4, seed=5))[7:]
    assert steps(map(list, loaders)) == steps(batches_of(ds, 24, 4, epoch=1, seed=5))


def test_lanes_change_only_between_epochs():
    ds = imagined([30] * 20, MIB)
    first, other = Loader(ds, 10, shuffle="shards"), Loader(ds, 10, shuffle="shards", lanes=4)
    next(iter(first))
    with pytest.raises(ValueError, match=r"lanes=16, and here lanes=4; .* leave lanes= out"):
        other.load_state_dict(first.state_dict())
    list(first)
    other.load_state_dict(first.state_dict())
    assert flat(other) == flat(batches_of(ds, 10, 1, epoch=2, lanes=4)[0])
    for lanes in (None, 0, "16", 2**40):
        with pytest.raises(ValueError, match="not a state"):
            other.load_state_dict({**first.state_dict(), "lanes": lanes})


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="lanes= is for shuffle='shards'"):
        Loader(range(9), lanes=4)
    with pytest.raises(ValueError, match="give lanes= to a MixSampler"):
        Loader(range(9), shuffle="shards", lanes=4, sampler=range(9))
    for lanes in (0, 2**40):
        with pytest.raises(ValueError, match="lanes must be at"):
            Loader(range(9), shuffle="shards", lanes=lanes)
    with pytest.raises(ValueError, match="2 parts but 3 lanes"):
        MixSampler([range(9)] * 2, [1, 1], shuffle="shards", lanes=[1, 2, 3])


@pytest.mark.parametrize(
    ("nbytes", "kind", "lanes"),
    [
        (GIB, {}, 16),
        (2 * GIB, {"groups": 1000}, 16),
        (MIB, {"is_whole": True}, 16),
        (300 * MIB, {"is_whole": True}, 4),
        (5 * GIB, {"groups": 1}, 1),
    ],
)
def test_a_rank_has_fewer_lanes_where_one_record_costs_much(nbytes, kind, lanes):
    loader = Loader(imagined([1000] * 99, nbytes, **kind), shuffle="shards", rank=0, world_size=3)
    assert loader.state_dict()["lanes"] == 3 * lanes


@pytest.mark.parametrize(("world_size", "size"), [(4, 50), (7, 3), (12, 16)])
def test_only_a_shard_at_a_cut_is_on_two_ranks_in_any_epoch(world_size, size):
    """The short last step, and the repeats in it, count too."""
    ds = imagined([50 + k % 9 for k in range(97)], MIB, is_whole=True)
    bounds = reader_of(ds).shards().bounds
    held = [set() for _ in range(world_size)]
    for epoch in range(2):
        for own, batches in zip(held, batches_of(ds, size, world_size, epoch, even=True)):  # noqa: B905
            own.update(bounds.searchsorted(flat(batches), "right").tolist())
    assert sum(map(len, held)) <= 97 + world_size - 1


def test_two_lanes_need_the_whole_shard_that_they_share_at_the_same_time():
    ds = imagined([100] * 43, MIB, is_whole=True)
    for epoch in range(3):
        (batches,) = batches_of(ds, 16, 1, epoch)
        for shard in range(43):
            used = np.flatnonzero([(batch // 100 == shard).any() for batch in batches])
            assert (np.diff(used) == 1).all()


def test_a_rank_asks_only_for_its_own_shards_blocks():
    ds = imagined([10**6] * 25_000, 2 * GIB, groups=1000)
    loader = Loader(ds, 64, shuffle="shards", rank=700, world_size=1024)
    loader.state_dict()
    assert reader_of(ds).asked == []
    assert set(next(iter(loader)) // 10**6) == set(reader_of(ds).asked)
    assert 8 < len(reader_of(ds).asked) <= 16  # Two lanes may begin in the shard that they share.


def test_a_very_large_shard_counts_as_several():
    def spans(nbytes):
        batches = batches_of(imagined([4000], nbytes), 100, 4)[0]
        return 1 + np.count_nonzero(np.diff(np.sort(flat(batches))) > 1)

    assert spans(GIB) == 1 and spans(100 * GIB) > 20


def test_sorted_data_is_mixed_and_each_seed_and_epoch_differs():
    ds = imagined([2000] * 160, 100 * MIB)  # A class is 200 neighbours.
    (batches,) = batches_of(ds, 256, 1)
    assert np.mean([len(set(batch // 2000)) for batch in batches]) >= 16
    assert np.mean([len(set(batch // 200)) for batch in batches]) > 90
    for other in ({"epoch": 1}, {"epoch": 2}, {"seed": 1}):
        later = next(
            jobs_of(
                Loader(ds, 256, shuffle="shards", seed=other.get("seed", 0)), other.get("epoch", 0)
            )
        )
        assert len(set(later.indices // 2000) & set(batches[0] // 2000)) < 8


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    for shard, numbers in enumerate(np.split(np.arange(18_000), 60)):
        table = pa.table({"tokens": [np.full(5 + n % 20, n, np.int32) for n in numbers]})
        pq.write_table(table, folder / f"{shard:02}.parquet")
    return fastio.open(folder)


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.split([0.7, 0.3], seed=1)[0],
        lambda ds: ds.subset(range(len(ds))[::-3]),
        lambda ds: fastio.concat([ds.subset(range(9000, 18_000)), ds.subset(range(9000))]),
        lambda ds: fastio.merge([ds, {"n": np.arange(len(ds))}]),
        lambda ds: ds.subset(range(6000)).map(dict),
        lambda ds: ds.windows(64),
        lambda ds: ds.windows(8, across=False),
        lambda ds: ds.packed(64),
    ],
)
def test_views_give_each_row_once_and_keep_ranks_to_their_shards(tokens, view):
    ds, seen, held = view(tokens), [], []
    for rank in range(2):
        options = {"rank": rank, "world_size": 2, "even": False, "index": "i", "lanes": 4}
        batches = list(Loader(ds, 500, shuffle="shards", **options))
        assert np.array_equal(batches[0]["tokens"], ds.batch(batches[0]["i"])["tokens"])
        seen += flat(batch["i"] for batch in batches)
        held.append(set(flat(b["tokens"][b["tokens"] > 0] // 300 for b in batches)))
    assert sorted(seen) == list(range(len(ds)))
    # A packed row draws on a group of 8,192 records, which is 28 of these shards.
    assert len(held[0] & held[1]) <= (30 if "packed" in repr(ds) else 4)


def test_random_seeds_and_pickles_follow_the_order():
    ds = imagined([30] * 9, MIB).map(noisy, rng=True)

    def epoch(size, **ranks):
        return Loader(ds, size, shuffle="shards", lanes=6, even=False, **ranks)

    shares = [flat(epoch(7, rank=rank, world_size=2)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == sorted(flat(epoch(32)))
    loader = epoch(32)
    next(iter(loader))
    assert flat(pickle.loads(pickle.dumps(loader))) == flat(loader)


def noisy(number, generator):
    return number + generator.random()


def test_a_cache_that_is_smaller_than_a_ranks_shards_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / "data").mkdir()
    for shard in range(20):
        lines = (json.dumps({"n": 50 * shard + k, "text": "a" * 4000}) for k in range(50))
        (folder / f"{shard:02}.json.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    ds = fastio.open(folder)
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "1500000")
    loader = Loader(ds, 32, shuffle="shards")
    with pytest.raises(
        ValueError, match=r"\d\.json\.gz: this rank works on .* fewer than lanes=16"
    ):
        next(iter(loader))
    fewer = Loader(ds, 32, shuffle="shards", lanes=2)
    assert sorted(flat(batch["n"] for batch in fewer)) == list(range(1000))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "8000000")
    assert (loader.epoch, sorted(flat(batch["n"] for batch in loader))) == (0, list(range(1000)))


# Mixes


def mixed(parts, weights, rows, world_size, epoch=0, **options):
    sampler = MixSampler(parts, weights, shuffle="shards", **options)
    ds = fastio.concat(parts)
    return sampler, batches_of(ds, rows, world_size, epoch, sampler=sampler)


@pytest.mark.parametrize("seed", range(25))
def test_a_mix_keeps_its_shares_and_repeats_no_record_before_the_rest_of_its_part(seed):
    rng = random.Random(seed)
    parts = [part for part in (any_data(rng) for _ in range(rng.randint(1, 5))) if len(part)]
    parts = [*parts, imagined([5], 0)]
    weights = [*(rng.choice([0, 0.01, 1, 3]) for _ in parts[1:]), 1]
    size, world_size = rng.randint(1, 40), rng.randint(1, 4)
    options = {"size": rng.randint(1, 900), "seed": seed, "lanes": rng.choice([1, 9, 64])}
    sampler = MixSampler(parts, weights, shuffle="shards", **options)
    epochs = [list(sampler), list(sampler)]
    draws, firsts = np.array(epochs[0] + epochs[1]), np.cumsum([0, *map(len, parts)])
    owners = firsts.searchsorted(draws, "right") - 1
    counts = np.bincount(owners, minlength=len(parts))
    assert counts.tolist() == sampler.counts(len(draws))
    assert np.abs(counts - len(draws) * np.divide(weights, sum(weights))).max() < 2
    for k, part in enumerate(parts):
        own = draws[owners == k].tolist()
        laps = [own[at : at + len(part)] for at in range(0, len(own), len(part))]
        assert all(len(set(lap)) == len(lap) for lap in laps)

    found = steps(mixed(parts, weights, size, world_size, 1, **options)[1])
    assert found == steps(mixed(parts, weights, size * world_size, 1, 1, **options)[1])
    step = size * world_size
    assert list(map(sorted, found)) == [
        sorted(epochs[1][at : at + step]) for at in range(0, options["size"], step)
    ]
    assert list(sampler.dataset(1)) == fastio.concat(parts).read(epochs[1])


def test_a_mix_gives_lanes_by_weight_and_a_state_keeps_them():
    parts = [imagined([100] * 60, MIB) for _ in range(3)]

    def loader(size, **ranks):
        sampler = MixSampler(parts, [12, 4, 0.001], shuffle="shards")
        return Loader(fastio.concat(parts), size, sampler=sampler, index=1, **ranks)

    shares = [loader(8, rank=rank, world_size=4) for rank in range(4)]
    passes = list(map(iter, shares))
    list(map(next, passes))
    for state in (shares[0].state_dict(), shares[0].sampler.state_dict()):
        assert state["lanes"] == [48, 16, 1]
    resumed, by_sampler = loader(32), loader(32)
    resumed.load_state_dict(shares[0].state_dict())
    by_sampler.sampler.load_state_dict(shares[0].sampler.state_dict())
    expected = flat(next(one)[1] for one in passes)
    assert next(iter(resumed))[1].tolist() == next(iter(by_sampler))[1].tolist() == expected


def test_a_mix_goes_on_in_each_part_under_other_weights():
    parts = [imagined([100] * 30, MIB), imagined([100] * 30, MIB), imagined([100] * 30, MIB)]
    first = MixSampler(parts, [7, 1, 0], size=800, shuffle="shards")
    before, counts = list(first), first.counts(800)
    later = MixSampler(parts, [1, 1, 2], size=2000, shuffle="shards", start=counts)
    assert len(set(before + (after := list(later)))) == 2800
    assert later.state_dict()["lanes"] == [14, 2, 8]

    stored = pickle.loads(pickle.dumps(counts))
    with pytest.raises(ValueError, match=r"pass lanes=state\['lanes'\]"):
        MixSampler(parts, [1, 1, 2], shuffle="shards", start=stored)
    options = {"start": stored, "lanes": first.state_dict()["lanes"]}
    again = list(MixSampler(parts, [1, 1, 2], size=2000, shuffle="shards", **options))
    assert [n for n in again if n < 6000] == [n for n in after if n < 6000]


def test_a_late_epoch_of_a_long_mix_is_the_same_in_a_loader_and_alone():
    parts = [imagined([70] * 9, MIB)] * 3
    options = {"size": 10**12 + 1, "lanes": 20}
    sampler = MixSampler(parts, [0.1, np.pi, 0.7], shuffle="shards", **options)
    sampler.set_epoch(1000)
    batch = Loader(fastio.concat(parts), 999, sampler=sampler).indices(1000, 0)
    assert sorted(batch) == sorted(itertools.islice(sampler, 999))
