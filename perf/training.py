"""What a trainer feels: DataLoader workers, and the wait for each batch."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.bench import Bench, can_import
from perf.harness import check_same
from perf.stores import open_flat
from perf.workloads import first_epoch

STEP_SECONDS = 0.005
STEPS = 200

COLLATE = "DataLoader with Collate"
PER_ITEM = "DataLoader over NumPy items"


class PerItem:
    def __init__(self, folder: Path) -> None:
        self.data, self.offsets, self.labels = open_flat(folder, np.int32)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        import torch

        array = self.data[self.offsets[index] : self.offsets[index + 1]].copy()
        return torch.from_numpy(array), int(self.labels[index])


def pad_items(items: list[Any]) -> Any:
    import torch

    arrays, labels = zip(*items, strict=True)
    return torch.nn.utils.rnn.pad_sequence(list(arrays), batch_first=True), torch.tensor(labels)


def data_loaders(bench: Bench, persistent: bool) -> dict[str, Callable[[], Iterable[Any]]]:
    from torch.utils.data import DataLoader

    work = bench.workload("tokens")
    batches = [batch.tolist() for batch in work.batches()]
    options: Any = {"batch_sampler": batches, "num_workers": 2, "persistent_workers": persistent}
    ds = fastio.open(bench.stored(work, "fastio") / "data.fio")
    ours = DataLoader(ds, collate_fn=fastio.torch.Collate(), **options)
    theirs = DataLoader(PerItem(bench.stored(work, "NumPy")), collate_fn=pad_items, **options)
    return {COLLATE: lambda: ours, PER_ITEM: lambda: theirs}


def workers(bench: Bench) -> None:
    section = bench.section("tokens: torch's DataLoader, two workers")
    if can_import("torch", section):
        section.race(data_loaders(bench, persistent=True))
        section.ratio(COLLATE, PER_ITEM, 6)


def waits_ms(batches: Iterable[Any]) -> list[float]:
    """How long each step waited, the first included, while steps hold the GIL throughout."""
    waits, clock = [], time.perf_counter
    asked = clock()
    for _ in itertools.islice(batches, STEPS):
        got = clock()
        waits.append(1e3 * (got - asked))
        while (asked := clock()) < got + STEP_SECONDS:
            pass
    return waits


def waiting(bench: Bench) -> None:
    section = bench.section("tokens: the wait of a 5 ms step that holds the GIL")
    if not can_import("torch", section):
        return
    path = bench.stored(bench.workload("tokens"), "fastio") / "data.fio"
    loader = fastio.Loader(fastio.open(path), output="torch")
    passes = {"fastio Loader": lambda: first_epoch(loader), **data_loaders(bench, persistent=False)}
    check_same(passes)
    runs: dict[str, list[list[float]]] = {name: [] for name in passes}
    for _, name in itertools.product(range(bench.rounds), passes):
        runs[name].append(waits_ms(passes[name]()))
    for label, summary in (
        ("median", lambda waits: np.median(waits[1:])),
        ("99th percentile", lambda waits: np.percentile(waits[1:], 99)),
        ("first batch", lambda waits: waits[0]),
    ):
        for name in passes:
            section.add(f"{name}, {label}", "ms", [float(summary(waits)) for waits in runs[name]])
