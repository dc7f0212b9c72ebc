"""Records that differ in schema, beside the same work on records that do not."""

from __future__ import annotations

import itertools
import shutil

import numpy as np

import fastio
from perf.arrays import loader_pass, on_one_thread
from perf.bench import Bench
from perf.workloads import BATCH_SIZE, shuffled

FIELDS, SOMETIMES_EMPTY, FILES = 16, 10, 20


def empty_lists(bench: Bench) -> None:
    """An empty array has a dtype where `[]` has none, so as arrays the data has one schema."""
    section = bench.section(f"{FIELDS} list fields, {SOMETIMES_EMPTY} of them sometimes []")
    count, folder = bench.workload("tokens").count // 8, bench.folder("empty-lists")
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, (count, FIELDS))
    lengths[:, :SOMETIMES_EMPTY] *= rng.random((count, SOMETIMES_EMPTY)) < 0.5
    with fastio.Saver(folder / "lists.fio") as lists, fastio.Saver(folder / "one.fio") as one:
        for row in lengths:
            record = {f"f{k}": rng.integers(0, 50_000, n, np.int32) for k, n in enumerate(row)}
            one.save(record)
            lists.save({name: array.tolist() for name, array in record.items()})
    rule = fastio.Pad(dtype="int64")
    paths = {"sometimes []": folder / "lists.fio", "one schema": folder / "one.fio"}
    section.race({name: loader_pass(path, collate=rule) for name, path in paths.items()})
    section.ratio("sometimes []", "one schema", 0.5)
    shutil.rmtree(folder)


def concat(bench: Bench) -> None:
    section = bench.section(f"tokens in {FILES} files, on one thread")
    work, alike, unlike = bench.workload("tokens"), bench.folder("alike"), bench.folder("unlike")
    records = work.records()
    for number, share in enumerate(np.array_split(np.arange(work.count), FILES)):
        name = f"{number}.fio"
        with fastio.Saver(alike / name) as same, fastio.Saver(unlike / name) as other:
            for array, label in itertools.islice(records, len(share)):
                same.save({"x": array, "label": label, "note": 0})
                other.save({"x": array, "label": label, f"note{number}": 0})
    fields, batches = ["x", "label"], shuffled(work.count, BATCH_SIZE)
    members = [fastio.open(unlike / f"{number}.fio", fields=fields) for number in range(FILES)]
    passes = {
        "concat of files that differ": on_one_thread(fastio.concat(members).batch, batches),
        "shards of one dataset": on_one_thread(fastio.open(alike, fields=fields).batch, batches),
    }
    section.race(passes)
    section.ratio(*passes, 0.7)
    for folder in (alike, unlike):
        shutil.rmtree(folder)
