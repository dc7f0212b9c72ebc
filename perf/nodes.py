"""shuffle="shards": what nodes fetch, how well it mixes, and what its order costs."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastio
from fastio._storage.cache.sparse import CHUNK_NBYTES
from perf import loopback
from perf.bench import Bench, can_import
from perf.harness import in_new_process, size_mb
from perf.workloads import BATCH_SIZE, first_epoch
from tests.loading.imagined import imagined, jobs_of
from tests.remote import servers

MIB, GIB = 2**20, 2**30
RANKS, CACHE_NBYTES = 8, 64 * GIB  # of a simulated node
_NODES_PER_SAMPLE = 16


class Shape(NamedTuple):
    """Of a dataset that is imagined. Its records are fewer and larger than the real ones."""

    shards: int
    blocks: int  # of each, within a tenth
    block_nbytes: int
    records: int  # in a block
    kind: str  # what is fetched for a record: its "block", its "row group" or its "file"
    opening_nbytes: int  # a shard's ends and samples, and its footer or its part of the index

    def dataset(self, seed: int = 0) -> tuple[Any, Any]:
        """With each shard's blocks."""
        shares = np.random.default_rng(seed).uniform(0.9, 1.1, self.shards)
        blocks = (shares * self.blocks).astype(np.int64)
        kind = {"row group": {"groups": blocks}, "file": {"is_whole": True}}.get(self.kind, {})
        return imagined(blocks * self.records, blocks * self.block_nbytes, **kind), blocks


SHAPES = {
    "25,000 Parquet files of 2 GiB": Shape(25_000, 1000, 2 * MIB, 2, "row group", 2 * MIB),
    "10,000 tars of 1 GiB": Shape(10_000, 1024, MIB, 4, "block", 2 * MIB),
    "10,000 .json.gz of 300 MiB": Shape(10_000, 300, MIB, 8, "file", 0),
    "1,024 .json.gz of 300 MiB": Shape(1024, 300, MIB, 64, "file", 0),
}


def simulated(loaders: list[Any], shape: Shape, blocks: Any, steps: int | None = None) -> Any:
    """The bytes that a node of these ranks fetches and uses, by their real batches.

    A unit is fetched again once the cache has taken in its own size since the unit's last use.
    """
    ends, is_whole = blocks.cumsum(), shape.kind == "file"
    last_use = np.full(len(blocks) if is_whole else ends[-1], -np.inf)
    opened, fetched, used = np.zeros(len(blocks), bool), 0.0, 0.0
    for jobs in itertools.islice(zip(*map(jobs_of, loaders), strict=True), steps):
        held = np.concatenate([job.indices for job in jobs]) // shape.records
        shards = ends.searchsorted(held, "right")
        units = np.unique(shards if is_whole else held)
        new = units[last_use[units] < fetched - CACHE_NBYTES]
        fetched += (blocks[new].sum() if is_whole else len(new)) * shape.block_nbytes
        fetched += len(new) * CHUNK_NBYTES
        last_use[units], opened[shards] = fetched, True
        used += len(held) * shape.block_nbytes / shape.records
    return np.array([fetched + opened.sum() * shape.opening_nbytes, used])


def _some_nodes(nodes: int) -> list[range]:
    """The ranks of each. The first and the last node have only one neighbour, so are left out."""
    chosen = range(_NODES_PER_SAMPLE // 2, nodes, _NODES_PER_SAMPLE)
    return [range(node * RANKS, (node + 1) * RANKS) for node in chosen]


def simulated_share(shape: Shape, nodes: int) -> float:
    (ds, blocks), total = shape.dataset(), np.zeros(2)
    for ranks in _some_nodes(nodes):
        options = {"shuffle": "shards", "world_size": nodes * RANKS}
        loaders = [fastio.Loader(ds, BATCH_SIZE, rank=rank, **options) for rank in ranks]
        total += simulated(loaders, shape, blocks)
    return total[0] / total[1]


def simulated_mix(steps: int) -> list[float]:
    """For each node. The sources' weights and sizes fall by Zipf's law, and a step is 4,096."""
    shape = Shape(0, 128, 2 * MIB, 32, "row group", MIB // 4)
    weights = 1 / np.arange(1, 201)
    made = [shape._replace(shards=int(2000 * w)).dataset(k) for k, w in enumerate(weights)]
    parts, blocks = [part for part, _ in made], np.concatenate([blocks for _, blocks in made])
    ds, sampler = fastio.concat(parts), fastio.MixSampler(parts, weights, shuffle="shards")
    found = []
    for ranks in _some_nodes(128):
        loaders = [fastio.Loader(ds, 4, sampler=sampler, rank=r, world_size=1024) for r in ranks]
        fetched, used = simulated(loaders, shape, blocks, steps)
        found.append(fetched / used)
    return found


def _node(index: str, rank: int, cache: str) -> int:
    os.environ.update(FASTIO_CACHE_DIR=cache, LOCAL_WORLD_SIZE="1")
    options = {"shuffle": "shards", "rank": rank, "world_size": 4, "even": False, "index": "i"}
    return sum(len(batch["i"]) for batch in fastio.Loader(fastio.open(index), 64, **options))


def _measured(bench: Bench, section: Any) -> None:
    from tests.loading.shard_files import write_shards

    folder, records = bench.folder("for-nodes"), bench.count(200)
    with loopback.store(bench.folder("seaweedfs")) as (bucket, relay):
        for kind in ("parquet", "tar", "json.gz"):
            local = write_shards(folder / kind, kind, 40, records, 20_000)
            index = f"{folder}/{kind}.index"
            fastio.index(bucket.upload(local, kind), index)
            index = bucket.upload(Path(index), f"{kind}.index")
            relay.take_count()
            rows = [in_new_process(_node, index, k, f"{folder}/{kind}-{k}") for k in range(4)]
            assert sum(rows) == len(fastio.open(local))
            name = f"40 {kind} shards, 4 nodes, as sent by the server"
            section.add(name, "times the data", [relay.take_count() / 1e6 / size_mb(local)])
            section.bound(name, 1.15)
    for name in ("for-nodes", "seaweedfs"):
        shutil.rmtree(bench.folder(name))


def shares(bench: Bench) -> None:
    section = bench.section("what all nodes fetch in an epoch by shards")
    modules = "obstore", "boto3", "trustme", "pyarrow"
    if servers.weed() is None:
        section.notes.append("SeaweedFS is not installed here, so there are only simulations.")
    elif all(can_import(module, section) for module in modules):
        _measured(bench, section)
    for (data, shape), nodes in itertools.product(SHAPES.items(), (64, 1024)):
        shape = shape._replace(shards=bench.count(shape.shards))
        name = f"{data}, {nodes:,} nodes, simulated"
        section.add(name, "times the data", [simulated_share(shape, nodes)])
        section.bound(name, 1.15)
    section.notes.append(
        "Two nodes share the shard at the cut between them, so files that are fetched whole cost"
        " 1 + nodes / files."
    )

    section = bench.section("what a node fetches of 200 mixed sources, on 128 nodes, simulated")
    found = simulated_mix(bench.count(4000))
    for name, value in (("on average", np.mean(found)), ("at most", max(found))):
        section.add(name, "times what it uses", [value])
    section.bound("at most", 1.5)
    section.notes.append("It is a third of an epoch, so some of what is fetched is yet to be used.")


def quality(bench: Bench) -> None:
    """Only the orders are computed. The data is shaped like ImageNet in tars."""
    ds = imagined([1250] * 1024, 140 * MIB)
    orders = {
        "a full shuffle": {},
        "by blocks": {"shuffle": "blocks"},
        **{f"by shards, {n:,} lanes": {"shuffle": "shards", "lanes": n} for n in (16, 128, 1024)},
    }
    section = bench.section("classes in a step of 1,024, on 1,024 shards sorted into 1,000")
    for name, options in orders.items():
        jobs = itertools.islice(jobs_of(fastio.Loader(ds, 1024, **options)), bench.count(1250))
        kinds = [len(np.unique(job.indices * 1000 // len(ds))) for job in jobs]
        section.add(f"{name}, on average", "classes", [np.mean(kinds)])
        section.add(f"{name}, in the first step", "classes", kinds[:1])


def speed(bench: Bench) -> None:
    section = bench.section("tokens from a disk, by shards")
    ds = fastio.open(bench.stored(bench.workload("tokens"), "fastio") / "data.fio")
    kinds = {"by shards": "shards", "by blocks": "blocks", "a full shuffle": True}
    loaders = {name: fastio.Loader(ds, BATCH_SIZE, shuffle=kind) for name, kind in kinds.items()}
    passes = {name: functools.partial(first_epoch, loader) for name, loader in loaders.items()}
    section.race(passes, same=False)
    section.ratio("by shards", "by blocks")
