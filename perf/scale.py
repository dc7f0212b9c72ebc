"""Ten million records, ten times the tokens, and more data than memory."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf import stores
from perf.arrays import LOADER, loader_pass, on_one_thread
from perf.bench import Bench, can_import
from perf.harness import in_new_process, private_mb, rate, seconds_of, size_mb
from perf.workloads import Workload, evict, warm


def save_small(path: str, count: int) -> list[float]:
    """Private memory after a tenth of the records, and after all."""
    arrays, sizes = [np.arange(1 + k, dtype=np.int32) for k in range(8)], []
    with fastio.Saver(path) as saver:
        for number in range(count):
            saver.save({"x": arrays[number % 8], "label": number})
            if number in (count // 10, count - 1):
                sizes.append(private_mb())
    return sizes


def small_records(bench: Bench, count: int) -> tuple[Path, float]:
    """A file of that many small records, and how much the saver's memory grew."""
    return _saved_small(bench.folder(f"small-{count}") / "data.fio", bench.count(count))


@functools.cache
def _saved_small(path: Path, count: int) -> tuple[Path, float]:
    early, late = in_new_process(save_small, path, count)
    return path, late - early


def open_mb(path: str, other: str) -> float:
    fastio.open(other)[0]  # imports the format
    before, ds = private_mb(), fastio.open(path)
    ds[-1]
    return private_mb() - before


def epoch_growth_mb(path: str, workers: int) -> float:
    """From a tenth of the way through a shuffled epoch to its end, in the process that reads."""
    ds, batches = fastio.open(path), None
    loader: Any = fastio.Loader(ds)
    pids: list[Any] = ["self"]
    if workers:
        import multiprocessing

        from torch.utils.data import DataLoader

        options = {"num_workers": workers, "persistent_workers": True}
        sampler = fastio.ChunkSampler(ds, 1)
        loader = DataLoader(ds, 256, sampler=sampler, collate_fn=fastio.torch.Collate(), **options)
        batches = iter(loader)
        pids = [child.pid for child in multiprocessing.active_children()]
    sizes = [
        [private_mb(pid) for pid in pids]
        for number, _ in enumerate(batches or loader)
        if number in (len(loader) // 10, len(loader) - 1)
    ]
    return float(np.subtract(sizes[-1], sizes[0]).max())


def ten_million(bench: Bench) -> None:
    section = bench.section("scale: ten million small records")
    (few, _), (many, growth) = small_records(bench, 10_000), small_records(bench, 10_000_000)

    warm(many.parent)

    def turn(path: Path) -> float:
        return 1e6 * seconds_of(lambda: [fastio.open(path)[-1] for _ in range(100)]) / 100

    paths = {"opening ten thousand": few, "opening ten million": many}
    section.in_turns("µs", {name: functools.partial(turn, path) for name, path in paths.items()})
    section.ratio("opening ten million", "opening ten thousand", 10, at_most=True)
    sizes = {
        "memory to open": in_new_process(open_mb, many, few),
        "growth while saving": growth,
        "growth over a Loader's epoch": in_new_process(epoch_growth_mb, many, 0),
    }
    if can_import("torch", section):
        sizes["a worker's growth over an epoch"] = in_new_process(epoch_growth_mb, many, 2)
    for name, size in sizes.items():
        section.add(name, "MB", [size])
        section.bound(name, 10)


@contextlib.contextmanager
def memory_cap(nbytes: int) -> Iterator[Path]:
    """A control group inside this process's own, for a child to join. Raises OSError if denied."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path.lstrip("/") for _, controllers, path in entries}
    old = "memory" in own
    parent = Path("/sys/fs/cgroup", *(("memory", own["memory"]) if old else (own.get("", ""),)))
    group = parent / f"fastio-bench-{os.getpid()}"
    group.mkdir()
    try:
        with open(group / ("memory.limit_in_bytes" if old else "memory.max"), "r+") as limit:
            limit.write(str(nbytes))
        yield group
    finally:
        group.rmdir()


def capped_rate(group: str, store: str, folder: str, count: int) -> float:
    Path(group, "cgroup.procs").write_text(str(os.getpid()))
    if store == "fastio":
        batches = iter(loader_pass(Path(folder, "data.fio"))())
    else:
        rng = np.random.default_rng(0)
        fetch = stores.numpy_reader(Path(folder), Workload("tokens", count))
        batches = (fetch(rng.integers(count, size=256)) for _ in itertools.count())
    rate(lambda: itertools.islice(batches, count // 512), 3)  # fills the memory that it may have
    return rate(lambda: batches, 2)


def growth(bench: Bench) -> None:
    section, passes = bench.section("growth: ten times the tokens workload"), {}
    for times in (1, 10):
        work = bench.workload("tokens", times)
        fio, flat = bench.stored(work, "fastio"), bench.stored(work, "NumPy")
        passes[f"{LOADER}, {times}x"] = loader_pass(fio / "data.fio")
        passes[f"NumPy, {times}x"] = on_one_thread(stores.numpy_reader(flat, work), work.batches())
    for times, store in itertools.product((10, 1), ("NumPy", "fastio")):
        bench.stored(bench.workload("tokens", times), store)  # warm again, after all that writing
    section.race(passes, same=False)
    section.ratio(f"{LOADER}, 10x", f"{LOADER}, 1x")
    passes.clear()

    def turn(store: str, folder: Path) -> float:
        evict(folder)
        with memory_cap(max(int(size_mb(fio) * 1e6 / 4), 200_000_000)) as group:
            return float(in_new_process(capped_rate, group, store, folder, work.count))

    section = bench.section(
        "growth: the same, with memory capped at a quarter of the data", is_long=True
    )
    turns = {LOADER: lambda: turn("fastio", fio), "NumPy": lambda: turn("NumPy", flat)}
    try:
        section.in_turns("records/s", turns)
    except OSError as error:
        section.notes.append(f"this machine does not allow a memory cap: {error}")
    section.ratio(LOADER, "NumPy")
    for folder in (fio, flat):
        shutil.rmtree(folder)
