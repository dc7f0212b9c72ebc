"""Arrow and Parquet, beside Hugging Face's datasets, Lance and LitData."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fastio
from perf import stores
from perf.arrays import on_one_thread
from perf.bench import Bench, can_import
from perf.harness import Pass, check_same, in_new_process, private_mb, seconds_of, size_mb
from perf.workloads import BATCH_SIZE, Workload, first_epoch, sync, warm

GROUP_ROWS = 1000
DATASETS = "datasets, as NumPy, and padding"
TIMES = 10

# Nothing here may reach the network.
os.environ.update(HF_DATASETS_OFFLINE="1", LITDATA_DISABLE_VERSION_CHECK="1")


def _table(bench: Bench, work: Workload) -> Any:
    import pyarrow as pa

    table = pa.ipc.open_file(bench.stored(work, "Arrow IPC") / "data.arrow").read_all()
    return table.cast(pa.schema({"x": pa.list_(pa.int32()), "label": pa.int64()}))


def _padded(rows: Any) -> np.ndarray:
    out = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for row, values in zip(out, rows, strict=True):
        row[: len(values)] = values
    return out


def _through_datasets(dataset: Any) -> stores.Fetch:
    dataset = dataset.with_format("numpy")

    def fetch(indices: np.ndarray) -> Any:
        batch = dataset[indices.tolist()]
        return _padded(batch["x"]), batch["label"]

    return fetch


def _through_lance(table: Any, folder: Path) -> stores.Fetch:
    import lance

    dataset = lance.write_dataset(table, folder)

    def fetch(indices: np.ndarray) -> Any:
        x, labels = (column.combine_chunks() for column in dataset.take(indices).columns)
        bounds = x.offsets.to_numpy()
        return stores.pad_slices(x.values.to_numpy(), bounds[:-1], bounds[1:]), labels.to_numpy()

    return fetch


def _litdata_epoch(work: Workload, folder: Path) -> Pass:
    """In its own shuffle, which goes chunk by chunk. Random access is a hundred times slower."""
    import litdata

    writer = litdata.streaming.Cache(str(folder), chunk_bytes="64MB")
    for number, record in enumerate(work.records()):
        writer[number] = record
    writer.done()
    writer.merge()

    def epoch() -> Iterator[Any]:
        while rows := list(itertools.islice(records, BATCH_SIZE)):
            yield _padded([x for x, _ in rows]), np.array([label for _, label in rows])

    # Each turn goes on from the last, so that it pays for its start only once.
    dataset = litdata.StreamingDataset(str(folder), shuffle=True)
    records = itertools.chain.from_iterable(itertools.repeat(dataset))
    return epoch


def arrow(bench: Bench) -> None:
    section = bench.section("tokens as Hugging Face saves them, in batches on one thread")
    if not (can_import("pyarrow", section) and can_import("datasets", section)):
        return
    import datasets

    datasets.disable_progress_bars()
    work, folder = bench.workload("tokens"), bench.folder("arrow")
    table = _table(bench, work)
    datasets.Dataset(table).save_to_disk(folder / "saved")
    fetches = {
        "fastio": fastio.open(folder / "saved").batch,
        "fastio, on .fio": fastio.open(bench.stored(work, "fastio") / "data.fio").batch,
        DATASETS: _through_datasets(datasets.load_from_disk(folder / "saved")),
    }
    if can_import("lance", section):
        fetches["Lance, converted"] = _through_lance(table, folder / "lance")
    batches = work.batches()
    passes = {name: on_one_thread(fetch, batches) for name, fetch in fetches.items()}
    check_same(passes)
    if can_import("litdata", section):
        passes["LitData, converted, in its own order"] = _litdata_epoch(work, folder / "litdata")
    sync(folder)
    warm(folder)
    bench.stored(work, "fastio")
    section.race(passes, same=False)
    for name in list(passes)[1:]:
        section.ratio("fastio", name, {DATASETS: 30, "fastio, on .fio": 0.8}.get(name, 1))
    opening = [1e3 * seconds_of(lambda: fastio.open(folder / "saved")) for _ in range(bench.rounds)]
    section.add("opening", "ms", opening)
    shutil.rmtree(folder)


def _parquet(bench: Bench, times: int = 1) -> Path:
    """A folder of so many shards of the workload. They are links to one file, to save time."""
    import pyarrow.parquet as pq

    folder = bench.folder(f"parquet-{times}")
    first = bench.folder("parquet-1") / "0.parquet"
    if not first.exists():
        pq.write_table(_table(bench, bench.workload("tokens")), first, GROUP_ROWS)
        sync(first.parent)
    for k in range(times):
        with contextlib.suppress(FileExistsError):
            os.link(first, folder / f"{k}.parquet")
    warm(first.parent)
    return folder


def _converted(folder: Path, cache: Path) -> stores.Fetch:
    import datasets

    datasets.disable_progress_bars()
    paths = sorted(map(str, folder.iterdir()))
    return _through_datasets(datasets.Dataset.from_parquet(paths, cache_dir=str(cache)))


@contextlib.contextmanager
def empty_cache(folder: Path, **environment: str) -> Iterator[None]:
    with mock.patch.dict(os.environ, FASTIO_CACHE_DIR=str(folder), **environment):
        yield
    shutil.rmtree(folder, ignore_errors=True)


def cold(cache: Path, work: Callable[[], Any]) -> Callable[[], float]:
    def turn() -> float:
        with empty_cache(cache):
            return seconds_of(work)

    return turn


def _drain(one: Pass) -> None:
    for _ in one():
        pass


def parquet(bench: Bench) -> None:
    section = bench.section(f"tokens in Parquet, in groups of {GROUP_ROWS:,}: later epochs")
    if not (can_import("pyarrow", section) and can_import("datasets", section)):
        return
    folder, cache = _parquet(bench), bench.root / "cold-cache"
    batches = bench.workload("tokens").batches()
    with empty_cache(cache):
        ds = fastio.open(folder)
        loader = fastio.Loader(ds, BATCH_SIZE)
        passes = {
            "fastio": on_one_thread(ds.batch, batches),
            "fastio Loader": lambda: first_epoch(loader),
            DATASETS: on_one_thread(_converted(folder, cache / "datasets"), batches),
        }
        check_same(passes)
        sync(cache)
        section.race(passes, same=False)
        section.ratio("fastio", DATASETS, 25)
        ds.close()

    section = bench.section("the same: the first epoch, with opening and any conversion")
    section.rounds = min(bench.rounds, 3)
    epochs: dict[str, Pass] = {
        "fastio": lambda: map(fastio.open(folder).batch, batches),
        "fastio Loader": lambda: fastio.Loader(fastio.open(folder), BATCH_SIZE),
        DATASETS: lambda: map(_converted(folder, cache), batches),
    }
    section.in_turns("s", {n: cold(cache, lambda e=e: _drain(e)) for n, e in epochs.items()})
    section.ratio(DATASETS, "fastio", 4)


def epoch_by_blocks(folder: str) -> dict[str, float]:
    """The rate, and the most private memory and disk that were seen on the way."""
    loader = fastio.Loader(fastio.open(folder), BATCH_SIZE, shuffle="blocks")
    peaks = {"memory": 0.0, "cache": 0.0}

    def epoch() -> None:
        for step, _ in enumerate(loader):
            if step % max(len(loader) // 10, 1) == 0:
                with contextlib.suppress(FileNotFoundError):
                    peaks["cache"] = max(
                        peaks["cache"], size_mb(Path(os.environ["FASTIO_CACHE_DIR"]))
                    )
                peaks["memory"] = max(peaks["memory"], private_mb())

    return {"rate": len(loader.dataset) / seconds_of(epoch), **peaks}


def large_parquet(bench: Bench) -> None:
    section = bench.section(f"{TIMES} times that, by blocks: from opening to the first batch")
    if not (can_import("pyarrow", section) and can_import("datasets", section)):
        return
    section.rounds = 1
    folder, cache = _parquet(bench, TIMES), bench.root / "cold-cache"
    indices = bench.workload("tokens").batches()[0]
    firsts = {
        "fastio": lambda: next(iter(fastio.Loader(fastio.open(folder), shuffle="blocks"))),
        "datasets": lambda: _converted(folder, cache)(indices),
        "fastio, opening alone": lambda: fastio.open(folder),
    }
    section.in_turns("s", {name: cold(cache, work) for name, work in firsts.items()})
    section.ratio("datasets", "fastio", 5)

    bound_mb = 2500
    section = bench.section(
        f"growth: a first epoch of Parquet by blocks, in a cache of {bound_mb:,} MB"
    )
    for times in (1, TIMES):
        with empty_cache(cache, FASTIO_CACHE_BYTES=str(bound_mb * 10**6)):
            found = in_new_process(epoch_by_blocks, _parquet(bench, times))
        section.add(f"{times}x", "records/s", [found["rate"]])
        section.add(f"{times}x, private memory", "MB", [found["memory"]])
        section.add(f"{times}x, the cache", "MB", [found["cache"]])
    section.ratio(f"{TIMES}x", "1x", 0.5)
    section.ratio(f"{TIMES}x, private memory", "1x, private memory", 1.5, at_most=True)
    section.bound(f"{TIMES}x, the cache", bound_mb)


def block_quality(bench: Bench) -> None:
    """Only the order is computed, so the labels are imagined: a thousand, in equal sorted runs."""
    section = bench.section("classes in a step of 1,024, on that data sorted into 1,000")
    if not can_import("pyarrow", section):
        return
    ds = fastio.open(_parquet(bench, TIMES))
    for name, shuffle in (("by blocks", "blocks"), ("in a full shuffle", True)):
        loader = fastio.Loader(ds, 1024, shuffle=shuffle)
        steps = itertools.islice(range(len(loader)), 0, None, max(len(loader) // 400, 1))
        kinds = [len(np.unique(loader.indices(0, step) * 1000 // len(ds))) for step in steps]
        section.add(f"{name}, on average", "classes", [np.mean(kinds)])
        section.add(f"{name}, in the first step", "classes", kinds[:1])
    section.ratio("by blocks, on average", "in a full shuffle, on average")
