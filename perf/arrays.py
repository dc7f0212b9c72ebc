"""Tokens and images: beside bare C, NumPy and the libraries; warm, cold, and written."""

from __future__ import annotations

import functools
import gc
import importlib
import itertools
import resource
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from fastio import Pack, Pad
from perf import stores
from perf.bench import Bench, can_import
from perf.harness import (
    Pass,
    Section,
    check_same,
    drained,
    in_new_process,
    private_mb,
    rate,
    seconds_of,
    size_mb,
    turns_of,
)
from perf.stores import LIBRARIES, STORES, Fetch
from perf.workloads import BATCH_SIZE, Workload, evict, first_epoch, sync

LOADER = "fastio Loader"


def on_one_thread(fetch: Fetch, batches: list[np.ndarray]) -> Pass:
    return lambda: map(fetch, batches)


def on_two_threads(make: Callable[[], Fetch], batches: list[np.ndarray]) -> Pass:
    own, fetches = threading.local(), [make(), make()]
    pool = ThreadPoolExecutor(2, initializer=lambda: setattr(own, "fetch", fetches.pop()))

    def one() -> Iterator[Any]:
        pending: deque[Future[Any]] = deque()
        for indices in batches:
            pending.append(pool.submit(lambda wanted: own.fetch(wanted), indices))
            if len(pending) > 3:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    return one


def pass_of(store: str, folder: Path, work: Workload, setting: Any, threads: int) -> Pass:
    make = functools.partial(STORES[store].reader, folder, work, setting)
    if threads == 1:
        return on_one_thread(make(), work.batches())
    return on_two_threads(make, work.batches())


def loader_pass(path: Path, **options: Any) -> Pass:
    return functools.partial(first_epoch, fastio.Loader(fastio.open(path), **options))


def peak_mb(store: str, folder: str, name: str, count: int, setting: Any, threads: int) -> float:
    """The most private memory that opening and reading add to a new process."""
    work = Workload(name, count)
    importlib.import_module(STORES[store].module)
    work.batches()
    before = peak = private_mb()
    if store == "fastio":
        one = loader_pass(Path(folder, "data.fio"))
    else:
        one = pass_of(store, Path(folder), work, setting, threads)
        before += count * 8 / 1e6  # the list of batches, which is the benchmark's
    for _ in itertools.islice(one(), 400):
        peak = max(peak, private_mb())
    return max(peak - before, 0)


def reading(bench: Bench, name: str) -> Section:
    work, section = bench.workload(name), bench.section(f"{name}: shuffled batches of 256")
    batches, fio, flat = work.batches(), bench.stored(work, "fastio"), bench.stored(work, "NumPy")
    passes = {
        LOADER: loader_pass(fio / "data.fio"),
        "fastio batch": on_one_thread(stores.fio_reader(fio, work), batches),
        "fastio batch, verify=False": on_one_thread(stores.fio_reader(fio, work, False), batches),
        "bare C": on_one_thread(stores.bare_reader(flat, work, 0), batches),
        "bare C with prefetch": on_one_thread(stores.bare_reader(flat, work, 4), batches),
        "NumPy": on_one_thread(stores.numpy_reader(flat, work), batches),
        "NumPy, two threads": pass_of("NumPy", flat, work, None, 2),
    }
    chosen: dict[str, tuple[Any, int]] = {"fastio": (True, 0), "NumPy": (None, 1)}
    for library, store in LIBRARIES.items():
        if not can_import(store.module, section):
            continue
        folder = bench.stored(work, library)
        ways = itertools.product(store.settings, (1, 2))
        tried = {way: pass_of(library, folder, work, *way) for way in ways}
        chosen[library] = max(tried, key=lambda way: max(rate(tried[way], 0.3) for _ in range(2)))
        passes[library] = tried[chosen[library]]
    section.race(passes)

    for store_name, (setting, threads) in chosen.items():
        folder = bench.stored(work, store_name)
        row = section.rows[LOADER if store_name == "fastio" else store_name]
        row.peak_mb = in_new_process(
            peak_mb, store_name, folder, name, work.count, setting, threads
        )
        row.file_mb = size_mb(folder)
        if store_name in LIBRARIES:
            row.note = f"threads: {threads}" + ("" if setting is None else f", setting: {setting}")
    return section


def tokens(bench: Bench) -> None:
    section = reading(bench, "tokens")
    section.ratio("fastio batch, verify=False", "bare C", 1)
    section.ratio("fastio batch", "bare C", 0.85)
    section.ratio("fastio batch", "bare C with prefetch")
    section.ratio("fastio batch", "NumPy", 2)
    section.ratio(LOADER, section.fastest(LIBRARIES), 12)


def images(bench: Bench) -> None:
    section = reading(bench, "images")
    section.ratio(LOADER, "NumPy", 1)
    section.ratio(LOADER, section.fastest(LIBRARIES))  # All are a copy, at the speed of memory.
    section.ratio(LOADER, section.fastest(set(LIBRARIES) - {section.fastest(LIBRARIES)}))


def variants(bench: Bench) -> None:
    work, section = bench.workload("tokens"), bench.section("tokens: other work, on one thread")
    path, batches = bench.stored(work, "fastio") / "data.fio", work.batches()
    zstd, shards, lists = map(bench.folder, ("zstd", "shards", "lists"))
    stores.write_fio(zstd, work.records(), work, compression="zstd")
    stores.write_fio(lists, ((a.tolist(), label) for a, label in work.records()), work)
    records = work.records()
    for number, part in enumerate(np.array_split(np.arange(work.count), 1000)):
        with fastio.Saver(shards / f"{number}.fio") as saver:
            for array, label in itertools.islice(records, len(part)):
                saver.save({"x": array, "label": label})

    def batching(ds: fastio.Dataset, rules: Any = None) -> Pass:
        return on_one_thread(lambda indices: ds.batch(indices, rules), batches)

    ds, order = fastio.open(path), np.random.default_rng(0).permutation(work.count)
    alike = {
        "plain": batching(ds),
        "io='pread'": batching(fastio.open(path, io="pread")),
        "zstd": batching(fastio.open(zstd)),
        "1,000 shards": batching(fastio.open(shards)),
        "a subset of a subset": batching(ds.subset(order).subset(order.argsort())),
        "token lists, as int32": batching(fastio.open(lists), Pad(dtype="int32")),
    }
    check_same(alike)
    others = {
        "int64 with a mask": batching(ds, Pad(dtype="int64", mask="mask")),
        "Pack with offsets": batching(ds, Pack(offsets="offsets")),
    }
    section.race(alike | others, same=False)
    section.rows["zstd"].file_mb, section.rows["plain"].file_mb = size_mb(zstd), size_mb(path)
    for name in list(section.rows)[1:]:
        section.ratio(name, "plain", 0.22 if name == "io='pread'" else None)
    _iteration(bench, fastio.open(zstd))
    for folder in (zstd, shards, lists):
        shutil.rmtree(folder)


def _iteration(bench: Bench, ds: fastio.Dataset) -> None:
    section, starts = bench.section("tokens in zstd, as records in order"), range(0, len(ds), 100)
    ways: dict[str, Callable[[], Iterator[Any]]] = {
        "for record in ds": ds.__iter__,
        "ds.read, 100 at a time": lambda: itertools.chain.from_iterable(
            ds.read(range(start, min(start + 100, len(ds)))) for start in starts
        ),
    }
    check_same(ways)
    steps = {name: lambda way=way: drained(way(), len(ds)) for name, way in ways.items()}
    section.in_turns("records/s", {name: turns_of(one, 0.2) for name, one in steps.items()})
    section.ratio(*ways, 0.7)


def cold(bench: Bench) -> None:
    _cold(bench, "the first 20 batches", 20, 5)
    _cold(bench, "the whole first epoch", None, None)


def _cold(bench: Bench, part: str, count: int | None, goal: float | None) -> None:
    work, section = bench.workload("tokens"), bench.section(f"cold: {part} of tokens")
    batches, fio, flat = work.batches(), bench.stored(work, "fastio"), bench.stored(work, "NumPy")
    openers: dict[str, tuple[Path, Callable[[], Pass]]] = {
        LOADER: (fio, lambda: loader_pass(fio / "data.fio")),
        "NumPy": (flat, lambda: on_one_thread(stores.numpy_reader(flat, work), batches)),
    }
    check_same({name: make() for name, (_, make) in openers.items()})

    def turn(folder: Path, make: Callable[[], Pass]) -> float:
        gc.collect()
        evict(folder)
        one, before = make(), resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        speed = rate(lambda: itertools.islice(one(), count), 60)
        if resource.getrusage(resource.RUSAGE_SELF).ru_inblock == before:
            section.notes[:] = ["nothing was read from a disk: this folder can't be made cold"]
        return speed

    turns = {name: functools.partial(turn, *opener) for name, opener in openers.items()}
    section.in_turns("records/s", turns)
    section.ratio(LOADER, "NumPy", goal)
    for folder in (fio, flat):  # Pages read one by one would slow the suites that follow.
        evict(folder)


def writing(bench: Bench) -> None:
    work, section = (
        bench.workload("tokens"),
        bench.section("tokens: writing, synced to disk", is_long=True),
    )
    records = list(work.records())

    def turn(store: stores.Store) -> float:
        folder = bench.folder("written")
        seconds = seconds_of(lambda: (store.write(folder, records, work), sync(folder)))
        shutil.rmtree(folder)
        sync(bench.folder("empty"))
        return work.count / seconds

    present = {name: store for name, store in STORES.items() if can_import(store.module, section)}
    del present["NumPy"]
    section.in_turns("records/s", {n: functools.partial(turn, s) for n, s in present.items()})
    section.ratio("fastio", section.fastest(LIBRARIES), 1)
    section.ratio("fastio", "bagz", 1)


def bucketing(bench: Bench) -> None:
    work, section = bench.workload("tokens"), bench.section("tokens: padding wasted")
    lengths = fastio.open(bench.stored(work, "fastio") / "data.fio").lengths("x")
    for name, batches in (
        ("shuffled", work.batches()),
        ("BucketSampler", fastio.BucketSampler(lengths, BATCH_SIZE)),
    ):
        padded = sum(len(batch) * lengths[batch].max() for batch in batches)
        section.add(name, "%", [100 * (1 - lengths.sum() / padded)])
    section.bound("BucketSampler", 5)
