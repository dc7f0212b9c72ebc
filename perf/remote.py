"""Reading from an object store: a real S3 server on loopback, over TLS, at 20 ms a round trip."""

from __future__ import annotations

import atexit
import functools
import json
import os
import shutil
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fastio
from fastio._base.blocks import Blocks, even_blocks, joined
from fastio._loading.fetching_ahead import BlockPlan
from fastio._loading.lanes import BlockLanes
from fastio._loading.ranks import Ranks
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._views.reader import Reader
from perf import loopback
from perf.bench import Bench, can_import
from perf.harness import Section, in_new_process, private_mb, seconds_of, size_mb
from perf.streamers import STREAMERS
from perf.workloads import BATCH_SIZE, Workload, first_epoch, warm
from tests.remote import servers

_MOST_ROUNDS = 3  # of whole epochs, which take the peers many seconds each
_MOST_SECONDS = 120
_GOALS = {"LitData": 1.3, "Mosaic streaming": 3, "WebDataset": 3}


def _forked(function: Callable[[], Any]) -> tuple[Any, float]:
    """Its result, and the CPU seconds of all its processes. Imports are not paid for again."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            signal.alarm(_MOST_SECONDS + 30)  # for one that hangs
            result = function()
            atexit._run_exitfuncs()  # which end the processes that it has started
            os.write(writing, json.dumps(result).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writing)
    usage = os.wait4(pid, 0)[2]
    os.set_blocking(reading, False)
    with open(reading, "rb") as pipe:
        return json.loads(pipe.read() or "null"), usage.ru_utime + usage.ru_stime


def _timed(name: str, place: list[Any], cache: str, setting: Any, most_seconds: float) -> Any:
    os.environ["FASTIO_CACHE_DIR"] = cache
    began, first, sums = time.perf_counter(), 0.0, np.zeros(3, np.int64)
    for tokens, labels in STREAMERS[name].epoch(*place, cache, setting):
        first = first or time.perf_counter() - began
        sums += len(labels), labels.sum(), tokens[:, :8].sum()
        if time.perf_counter() - began > most_seconds:
            break
    return {"seconds": time.perf_counter() - began, "first": first, "sums": sums.tolist()}


def _epochs(places: dict[str, Any], sums: list[int], rounds: int, root: str) -> Any:
    """Each one's runs under its best setting, from an empty cache, in turns."""

    def run(name: str, setting: Any, most_seconds: float = _MOST_SECONDS) -> Any:
        with tempfile.TemporaryDirectory(dir=root) as cache:
            found, cpu = _forked(lambda: _timed(name, places[name], cache, setting, most_seconds))
        is_whole = found is not None and found["sums"] == sums
        return {**found, "cpu": cpu, "setting": setting} if is_whole else None

    runs: dict[str, list[Any]] = {name: [] for name in places}
    for name in places:
        STREAMERS[name].load()
    for name, best in runs.items():
        for setting in STREAMERS[name].settings:
            found = run(name, setting, best[0]["seconds"] if best else _MOST_SECONDS)
            best[:] = [found] if found else best
    for _ in range(rounds - 1):
        for name, found in runs.items():
            found += filter(None, [run(name, found[0]["setting"])] if found else [])
    return runs


def _written(name: str, folder: str, count: int) -> str:
    """Nothing, or why it can't be imported."""
    try:
        STREAMERS[name].load()
    except ImportError as error:
        return str(error)
    STREAMERS[name].write(Path(folder), Workload("tokens", count).records())
    return ""


def _first_epochs(bench: Bench, section: Section, bucket: Any, work: Workload) -> None:
    import boto3
    import botocore.config

    signer = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
    places = {}
    for name in STREAMERS:
        folder = bench.folder("for-s3") / name.split()[0]
        folder.mkdir()
        if problem := in_new_process(_written, name, folder, work.count):
            section.notes.append(f"{name} is not installed here, so it was not measured: {problem}")
            continue
        keys = [
            {"Bucket": servers.BUCKET, "Key": f"{folder.name}/{f.name}"} for f in folder.iterdir()
        ]
        signed = [signer.generate_presigned_url("get_object", key) for key in keys]
        places[name] = bucket.upload(folder, folder.name), signed
        if name != "fastio":
            shutil.rmtree(folder)
    os.sync()
    sums = np.sum([(1, label, tokens[:8].sum()) for tokens, label in work.records()], 0).tolist()
    runs = in_new_process(_epochs, places, sums, min(bench.rounds, _MOST_ROUNDS), bench.root)
    for name, found in runs.items():
        if not found:
            section.notes.append(f"{name} failed, or did not give each record once")
            continue
        row = section.add(name, "records/s", (work.count / one["seconds"] for one in found))
        row.note = "" if name == "fastio" else f"{found[0]['setting']} workers"
    for what, key in (("first batch", "first"), ("CPU", "cpu")):
        for name in filter(runs.get, runs):
            section.add(f"{name}, {what}", "s", (one[key] for one in runs[name]))
    for name, goal in _GOALS.items():
        section.ratio("fastio", name, goal)
        for what in ("first batch", "CPU") if name != "WebDataset" else ():
            section.ratio(f"fastio, {what}", f"{name}, {what}", 1, at_most=True)


def _with_new_cache(bench: Bench, **settings: str) -> Any:
    cache = tempfile.mkdtemp(dir=bench.folder("for-s3"))
    return mock.patch.dict(os.environ, FASTIO_CACHE_DIR=cache, **settings)


def _warm(bench: Bench, url: str, local: Path) -> None:
    section = bench.section("tokens from S3: later epochs, from a warm cache")
    with _with_new_cache(bench), fastio.open(url) as there, fastio.open(local) as here:
        for shuffle in ("blocks", True):
            loaders = {
                f"{name}, shuffle={shuffle!r}": fastio.Loader(ds, BATCH_SIZE, shuffle=shuffle)
                for name, ds in (("cache", there), ("local file", here))
            }
            warm(local)
            section.race({name: functools.partial(first_epoch, v) for name, v in loaders.items()})
            section.ratio(*loaders, 0.8)


def _shares(bench: Bench, url: str, local: Path, relay: loopback.Relay) -> None:
    section = bench.section("tokens from S3: what all nodes fetch in an epoch")
    relay.take_count()
    for rank in range(4):
        with _with_new_cache(bench, LOCAL_WORLD_SIZE="1"), fastio.open(url) as ds:
            for _ in fastio.Loader(ds, BATCH_SIZE, shuffle="blocks", rank=rank, world_size=4):
                pass
    name = "4 nodes, as sent by the server"
    section.add(name, "times the data", [relay.take_count() / 1e6 / size_mb(local)])
    section.bound(name, 1.1)
    for nodes in (4, 64, 1024):
        name = f"{nodes:,} nodes, simulated on {16 * bench.count(2**30) / 2**30:.3g} GiB"
        section.add(name, "times the data", [simulated_share(nodes, bench.count(2**30))])
        section.bound(name, 1.1)
    section.notes.append("The order has 256 lanes, so each block goes to 4 of 1,024 nodes.")


class _Imagined(Reader):
    """Shards of tokens, of which there are only the sizes."""

    N_SHARDS, RECORD_NBYTES = 16, 950

    def __init__(self, shard_nbytes: int) -> None:
        self.each = shard_nbytes // self.RECORD_NBYTES
        self.count = self.N_SHARDS * self.each

    def blocks(self) -> Blocks:
        return joined([even_blocks(self.each, self.each * self.RECORD_NBYTES)] * self.N_SHARDS)


def simulated_share(nodes: int, shard_nbytes: int) -> float:
    """The loader's own order and plan. A node also fetches index entries, and each shard's ends."""
    reader = _Imagined(shard_nbytes)
    blocks, chunks = reader.blocks(), 0
    order = BlockLanes(blocks)
    for rank in range(nodes):
        jobs = order.jobs(0, 0, 0, Ranks(rank, nodes, nodes * BATCH_SIZE, True, False))
        plan = BlockPlan(blocks, order.in_use_nbytes)
        needed = plan.new_blocks(np.concatenate([job.indices for job in jobs]))
        for nbytes in (reader.RECORD_NBYTES - 12, 8):  # frames, and index entries
            firsts = blocks.bounds[needed] * nbytes // CHUNK_NBYTES
            stops = -(-blocks.bounds[needed + 1] * nbytes // CHUNK_NBYTES)
            chunks += int((stops - np.maximum(firsts, np.append(0, stops[:-1]))).sum())
        chunks += 3 * reader.N_SHARDS
    return chunks * CHUNK_NBYTES / (reader.count * reader.RECORD_NBYTES)


def _opening(bench: Bench, bucket: Any, relay: loopback.Relay) -> None:
    section = bench.section("opening 1,000 shards in S3, with an empty cache")
    folder = bench.folder("for-s3") / "many"
    with fastio.Saver(folder, shard_size=1) as saver:
        for _ in range(bench.count(1000)):
            saver.save(np.zeros(50_000, np.uint8))
    url = bucket.upload(folder, "many")

    def opening(seconds: float) -> float:
        relay.seconds = seconds
        with _with_new_cache(bench):
            return seconds_of(lambda: fastio.open(url).close())

    section.rounds = min(bench.rounds, _MOST_ROUNDS)
    delays = {"at 20 ms": loopback.DELAY_SECONDS, "at 220 ms": 0.22}
    section.in_turns("s", {name: functools.partial(opening, s) for name, s in delays.items()})
    relay.seconds = loopback.DELAY_SECONDS
    near, far = (section.rows[name].median for name in delays)
    section.add("waited for", "round trips", [(far - near) / 0.2])
    section.bound("waited for", 20)


def _through_a_small_cache(url: str) -> Any:
    """The most that the cache took, and the private memory of both processes along the way."""
    from tests.remote.support import cache_nbytes, helpers

    loader = fastio.Loader(fastio.open(url), BATCH_SIZE, shuffle=False)
    taken, memory = [], []
    for step, _ in enumerate(loader):
        if step % (len(loader) // 100 + 1) == 0:
            taken.append(cache_nbytes())
            memory.append(private_mb() + sum(private_mb(helper.pid) for helper in helpers()))
    return max(taken), memory


def _bounds(bench: Bench, url: str, local: Path) -> None:
    section = bench.section("tokens from S3: an epoch through a cache of a sixth of their size")
    bound = int(size_mb(local) * 1e6 / 6)
    with _with_new_cache(bench, FASTIO_CACHE_BYTES=str(bound)):
        taken, memory = in_new_process(_through_a_small_cache, url)
    section.add("the cache at its largest", "times its bound", [taken / bound])
    section.bound("the cache at its largest", 1)
    half = len(memory) // 2
    section.add("private memory, first half", "MB", [max(memory[:half])])
    section.add("private memory, second half", "MB", [max(memory[half:])])
    section.ratio("private memory, second half", "private memory, first half", 1.1, at_most=True)


def s3(bench: Bench) -> None:
    section = bench.section("tokens from S3 over TLS at 20 ms: the first epoch")
    if not all(can_import(module, section) for module in ("obstore", "boto3", "trustme", "psutil")):
        return
    if servers.weed() is None:
        section.notes.append("SeaweedFS is not installed here, so nothing was measured.")
        return
    work, local = bench.workload("tokens"), bench.folder("for-s3") / "fastio"
    with loopback.store(bench.folder("seaweedfs")) as (bucket, relay):
        _first_epochs(bench, section, bucket, work)
        url = f"s3://{servers.BUCKET}/{local.name}"
        _warm(bench, url, local)
        _shares(bench, url, local, relay)
        _bounds(bench, url, local)
        _opening(bench, bucket, relay)
    for name in ("for-s3", "seaweedfs"):
        shutil.rmtree(bench.folder(name))
