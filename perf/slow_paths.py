"""A cold start beside what the disk can do, and work that must grow no faster than its input."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import shutil
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.arrays import LOADER, loader_pass
from perf.bench import Bench
from perf.harness import Target, rate, seconds_of
from perf.workloads import BATCH_SIZE, evict

_BATCHES, _PAGE_NBYTES = 30, 4096


def _page_reads(path: Path) -> float:
    """Random pages a second, with a batch's worth always announced ahead of the one awaited."""
    pages = np.random.default_rng(0).permutation(path.stat().st_size // _PAGE_NBYTES)
    offsets = (pages[: _BATCHES * BATCH_SIZE] * _PAGE_NBYTES).tolist()
    with open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)

        def read() -> None:
            for k in range(-BATCH_SIZE, len(offsets)):
                if k + BATCH_SIZE < len(offsets):
                    os.posix_fadvise(fd, offsets[k + BATCH_SIZE], 4096, os.POSIX_FADV_WILLNEED)
                if k >= 0:
                    os.pread(fd, _PAGE_NBYTES, offsets[k])

        return len(offsets) / seconds_of(read)


def disk(bench: Bench) -> None:
    section = bench.section(f"cold: {_BATCHES} batches of tokens, beside the disk's own reads")
    folder = bench.stored(bench.workload("tokens"), "fastio")

    def batches(path: Path) -> float:
        one = loader_pass(path)
        return rate(lambda: itertools.islice(one(), _BATCHES), 60)

    def turn(read: Callable[[Path], float]) -> float:
        evict(folder)
        return read(folder / "data.fio")

    ways = {LOADER: batches, f"4 KB reads at depth {BATCH_SIZE}": _page_reads}
    section.in_turns("a second", {name: functools.partial(turn, way) for name, way in ways.items()})
    section.ratio(*ways, 0.65)
    evict(folder)  # Pages read one by one would slow the suites that follow.


# Each of these prepares a job of the given size in an empty folder, and returns it.
Job = Callable[[], Any]


def _bad_lines(folder: Path, count: int) -> Job:
    line = json.dumps({"text": "some words " * 40})
    (folder / "a.jsonl").write_text((f"{line}\n" * 9 + f"{line[:-1]}\n") * count)

    def job() -> None:
        ds = fastio.open(folder / "a.jsonl")
        for index in range(9, len(ds), 10):
            with contextlib.suppress(fastio.CorruptDataError):
                ds[index]
                raise SystemExit("a bad line was read")

    return job


def _save_parts(folder: Path, count: int) -> None:
    for part in range(count):
        with fastio.Saver(folder, part=(part, count)) as saver:
            saver.save({"x": part})


def _saving_parts(folder: Path, count: int) -> Job:
    return lambda: _save_parts(Path(tempfile.mkdtemp(dir=folder)), count)


def _opening_parts(folder: Path, count: int) -> Job:
    _save_parts(folder, count)
    return lambda: fastio.open(folder).batch(range(count))


def _fields(folder: Path, count: int) -> Job:
    names = [f"field{k}" for k in range(count)]
    with fastio.Saver(folder / "a.fio") as saver:
        saver.save(dict.fromkeys(names, np.ones(2)))
    chosen = itertools.cycle(range(1, 9))  # so that no earlier selection is used again
    path, rule = folder / "a.fio", fastio.Pad()
    return lambda: fastio.open(path).select(names[next(chosen) :]).batch([0], rule)


def _sequences(folder: Path, count: int) -> fastio.Dataset:
    arrays = [np.arange(1 + 7 * k, dtype=np.int32) for k in range(16)]
    with fastio.Saver(folder / "a.fio") as saver:
        for number in range(count):
            saver.save({"x": arrays[number % 16]})
    return fastio.open(folder / "a.fio")


def _epoch(ds: fastio.Dataset, **options: Any) -> int:
    return sum(1 for _ in fastio.Loader(ds, 64, threads=0, **options))


def _windows(folder: Path, count: int) -> Job:
    ds = _sequences(folder, count)
    return lambda: _epoch(ds.windows(256, targets="y"))


def _packed(folder: Path, count: int) -> Job:
    ds = _sequences(folder, count)
    return lambda: _epoch(ds.packed(256, positions="at"))


def _mixed(_: Path, count: int) -> Job:
    parts = [range(count // 2), range(count // 4), range(count // 4)]
    return lambda: sum(fastio.MixSampler(parts, [70, 25, 5]))


def _weighted(_: Path, count: int) -> Job:
    weights = np.random.default_rng(0).random(count)
    return lambda: sum(fastio.WeightedSampler(weights))


_JOBS = {
    "bad lines of a jsonl file": (_bad_lines, 200),
    "parts of a folder, saved": (_saving_parts, 40),
    "parts of a folder, opened": (_opening_parts, 40),
    "fields to select": (_fields, 500),
    "records under windows": (_windows, 30_000),
    "records under packed": (_packed, 30_000),
    "draws of MixSampler": (_mixed, 100_000),
    "draws of WeightedSampler": (_weighted, 100_000),
}


def peak_nbytes(work: Job) -> int:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def linear(bench: Bench) -> None:
    """The speed for each unit is 1 under linear growth, and 0.1 under quadratic."""
    section = bench.section(
        "growth: ten times as many, in speed for each and in peak memory", is_long=True
    )
    for name, (prepare, few) in _JOBS.items():
        counts = {f"{name}, {times}x": bench.count(few) * times for times in (10, 1)}
        folders = [bench.folder(f"linear-{count}") for count in counts.values()]
        jobs = dict(zip(counts, map(prepare, folders, counts.values()), strict=True))
        turns = {k: lambda job=jobs[k], n=n: n / seconds_of(job) for k, n in counts.items()}
        section.in_turns("a second", turns)
        section.ratio(*counts, 0.5)
        large, small = (section.rows[key] for key in jobs)
        large.peak_mb, small.peak_mb = (peak_nbytes(job) / 1e6 for job in jobs.values())
        section.targets.append(Target(f"{name}, memory", large.peak_mb / small.peak_mb, 15, True))
        for folder in folders:
            shutil.rmtree(folder)
