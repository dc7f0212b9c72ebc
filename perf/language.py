"""Rows for language models: how fast they come, and how soon they are ready."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.bench import Bench
from perf.harness import Pass, seconds_of
from perf.scale import small_records
from perf.slow_paths import peak_nbytes
from perf.workloads import first_epoch, shuffled, sync, warm

LENGTH, ROWS = 2048, 16
WIDE = {"x": fastio.Pad(dtype="int64")}
BEFOREHAND = "the same rows, saved beforehand"


def epoch_of(rows: Any, **options: Any) -> Pass:
    loader = fastio.Loader(rows, ROWS, **options)
    return lambda: first_epoch(loader)


def flat_file(bench: Bench) -> None:
    section = bench.section(f"{ROWS} windows of {LENGTH:,} from a flat file, as int64 with targets")
    folder, rng = bench.folder("flat"), np.random.default_rng(0)
    with open(path := folder / "train.bin", "wb") as file:
        for _ in range(bench.count(100_000) // 50):
            file.write(rng.integers(0, 50_000, 50 * LENGTH, np.uint16).tobytes())
    sync(folder)
    warm(folder)
    rows = fastio.open(path, "tokens", dtype="uint16").windows(LENGTH, targets="y")
    batches, rules = shuffled(len(rows), ROWS), {"tokens": fastio.Pad(dtype="int64")}
    data = np.asarray(np.memmap(path, np.uint16, "r"))  # A plain array's slices are quicker.

    def plain() -> Iterator[Any]:
        for batch in batches:
            starts = (batch * LENGTH).tolist()
            x = np.stack([data[at : at + LENGTH].astype(np.int64) for at in starts])
            yield x, np.stack([data[at + 1 : at + 1 + LENGTH].astype(np.int64) for at in starts])

    passes = {"fastio Loader": epoch_of(rows, collate=rules), "nanoGPT's way": plain}
    section.race(passes)
    section.ratio(*passes, 3)
    shutil.rmtree(folder)


def _saved(rows: fastio.Dataset, path: Path) -> fastio.Dataset:
    with fastio.Saver(path, "w") as saver:
        for row in rows:
            saver.save(row)
    return fastio.open(path)


def rows_of_tokens(bench: Bench) -> None:
    """The saved rows are as small as they can be, and are widened as they are read."""
    stored = bench.stored(bench.workload("tokens"), "fastio")
    ds, folder = fastio.open(stored / "data.fio"), bench.folder("rows")
    quarters = [ds.subset(range(len(ds) * k // 4, len(ds) * (k + 1) // 4)) for k in range(4)]
    parts = [quarter.windows(LENGTH, "x", targets="y") for quarter in quarters]
    sampler = fastio.MixSampler(parts, [50, 25, 15, 10])
    packed = ds.packed(LENGTH, "x", positions="y")
    cases = {
        "windows, with targets": (ds.windows(LENGTH, "x", targets="y"), None),
        "packed, with positions": (packed, None),
        "four parts under MixSampler": (fastio.concat(parts), sampler),
    }
    for name, (rows, order) in cases.items():
        section = bench.section(f"tokens as {ROWS} rows of {LENGTH:,}, as int64: {name}")
        narrow = rows.map(lambda row: {"x": row["x"], "y": row["y"].astype(np.int32)})
        saved = _saved(narrow, folder / "rows.fio")
        sync(folder)
        warm(stored)
        batches = order and np.split(np.array(list(order)), range(ROWS, len(rows), ROWS))
        passes = {
            name: epoch_of(rows, collate=WIDE, sampler=order),
            BEFOREHAND: epoch_of(saved, collate=fastio.Pad(dtype="int64"), batch_sampler=batches),
        }
        section.race(passes)
        section.ratio(*passes, 0.65)
        if rows is packed:
            section.add("fill", "%", [100 * int(ds.lengths("x").sum()) / (len(rows) * LENGTH)])
            section.bound("fill", 99, at_most=False)
    shutil.rmtree(folder)


def readiness(bench: Bench) -> None:
    section = bench.section(
        "rows over ten million records, from opening to the first batch", is_long=True
    )
    path, count = small_records(bench, 10_000_000)[0], bench.count(10_000_000)
    warm(path.parent)
    for kind, most_seconds in (("windows", 1), ("packed", 10)):

        def begin(kind: str = kind) -> None:
            getattr(fastio.open(path), kind)(LENGTH, "x").batch([-1] if count > LENGTH else [])

        section.add(kind, "s", [seconds_of(begin) for _ in range(section.rounds)])
        section.bound(kind, most_seconds)
        section.add(f"{kind}, peak memory", "bytes a record", [peak_nbytes(begin) / count])
        section.bound(f"{kind}, peak memory", 32)
