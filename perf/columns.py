"""Wide tables, robots' episodes and CSV, beside NumPy, datasets and pyarrow."""

from __future__ import annotations

import functools
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.arrays import on_one_thread
from perf.bench import Bench, can_import
from perf.harness import in_new_process, private_mb, seconds_of
from perf.tables import TIMES, cold, empty_cache
from perf.workloads import BATCH_SIZE, shuffled, sync, warm

N_COLUMNS = 200
N_ACTIONS, N_JOINTS, EPISODE_ROWS = 16, 14, 400
TAKE, SAMPLES = "np.take, in memory", "datasets, sample by sample"


def wide(bench: Bench) -> None:
    title = f"{N_COLUMNS} float columns with nulls in Parquet, stacked: later epochs"
    section = bench.section(f"{title}, in batches of {BATCH_SIZE}")
    if not can_import("pyarrow", section):
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, folder = np.random.default_rng(0), bench.folder("wide")
    matrix = rng.random((bench.count(400_000), N_COLUMNS), np.float32)
    matrix[matrix < 0.05] = np.nan
    labels = rng.integers(0, 10, len(matrix))
    columns = {f"f_{k}": pa.array(matrix[:, k], from_pandas=True) for k in range(N_COLUMNS)}
    pq.write_table(pa.table({**columns, "label": labels}), folder / "data.parquet", 50_000)
    del columns
    with empty_cache(folder / "cache"):
        ds = fastio.open(folder / "data.parquet").stack("x", "f_*")
        fetches = {"fastio": ds.batch, TAKE: lambda rows: (matrix.take(rows, 0), labels.take(rows))}
        for size in (BATCH_SIZE, 4096):
            if size != BATCH_SIZE:
                section = bench.section(f"the same, in batches of {size:,}")
            batches = shuffled(len(ds), size)
            ds.batch(range(0, len(ds), 100))  # It decodes every block.
            sync(folder)
            section.race({name: on_one_thread(fetch, batches) for name, fetch in fetches.items()})
            section.ratio("fastio", TAKE, 0.6)
        ds.close()
    shutil.rmtree(folder)


def _through_datasets(rows: Any, actions: Any, indices: np.ndarray) -> Any:
    """As a `Dataset` of torch's would: a row, then its actions, and at the end one stack."""
    samples = []
    for index in indices.tolist():
        row = rows[index]
        last = (int(row["episode_index"]) + 1) * EPISODE_ROWS - 1
        wanted = range(index, index + N_ACTIONS)
        chunk = actions[[min(k, last) for k in wanted]]["action"]
        samples.append((row["state"], chunk, [k > last for k in wanted], row["episode_index"]))
    return tuple(map(np.array, zip(*samples, strict=True)))


def frames(bench: Bench) -> None:
    section = bench.section(f"frames of {N_ACTIONS} actions, from Parquet: later epochs")
    if not (can_import("pyarrow", section) and can_import("datasets", section)):
        return
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    datasets.disable_progress_bars()
    rng, folder = np.random.default_rng(0), bench.folder("episodes")
    count = bench.count(1000) * EPISODE_ROWS
    state, action = (
        pa.FixedSizeListArray.from_arrays(rng.random(count * N_JOINTS, np.float32), N_JOINTS)
        for _ in range(2)
    )
    episodes = np.arange(count) // EPISODE_ROWS
    table = pa.table({"state": state, "action": action, "episode_index": episodes})
    pq.write_table(table, path := folder / "data.parquet", 1000)
    with empty_cache(folder / "cache"):
        ds = fastio.open(path).frames({"action": range(N_ACTIONS)}, within="episode_index")
        theirs = datasets.Dataset.from_parquet(str(path), cache_dir=str(folder / "cache/datasets"))
        views = theirs.with_format("numpy"), theirs.select_columns("action").with_format("numpy")
        fetches = {"fastio": ds.batch, SAMPLES: functools.partial(_through_datasets, *views)}
        batches = shuffled(count, BATCH_SIZE)
        section.race({name: on_one_thread(fetch, batches) for name, fetch in fetches.items()})
        section.ratio("fastio", SAMPLES, 100)
        ds.close()
    shutil.rmtree(folder)


def _write_csv(path: Path, count: int, times: int) -> None:
    """Ids, categories, free text, dates, and numbers with gaps. The rows come `times` over."""
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    words = np.array(["red", "green", "blue", "light grey", "black, matt", 'the "other" one'])
    columns: dict[str, Any] = {
        "id": np.arange(count),
        "file": [f"img_{number:x}.jpg" for number in rng.integers(0, 2**40, count)],
        "colour": words[rng.integers(0, len(words), count)],
        "day": np.datetime64("2020-01-01") + rng.integers(0, 2000, count),
        **{f"n_{k}": rng.integers(0, 10 ** (k + 1), count) for k in range(4)},
    }
    for k in range(12):
        columns[f"f_{k}"] = pa.array(rng.normal(size=count).round(6), mask=rng.random(count) < 0.05)
    pyarrow.csv.write_csv(pa.table(columns), path)
    rows = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        file.writelines(itertools.repeat(rows, times - 1))


def opening_mb(path: str) -> float:
    """The most private memory that was seen while the file was opened."""
    with ThreadPoolExecutor(1) as pool:
        opening, most = pool.submit(fastio.open, path), 0.0
        while wait([opening], 0.005).not_done:
            most = max(most, private_mb())
        opening.result()
    return max(most, private_mb())


def csv(bench: Bench) -> None:
    section = bench.section("opening a CSV of 20 columns")
    if not can_import("pyarrow", section):
        return
    import pyarrow.csv

    folder, count = bench.folder("csv"), bench.count(600_000)
    path, cache = folder / "1.csv", folder / "cache"
    for times in (1, TIMES):
        _write_csv(folder / f"{times}.csv", count, times)
    sync(folder)
    warm(folder)
    with empty_cache(cache):
        if not fastio.open(path).to_arrow().equals(pyarrow.csv.read_csv(path)):
            raise SystemExit("fastio does not read the table that pyarrow reads")
        again = [seconds_of(lambda: fastio.open(path)) for _ in range(bench.rounds)]
    first = cold(cache, lambda: fastio.open(path))
    theirs = functools.partial(seconds_of, lambda: pyarrow.csv.read_csv(path))
    section.in_turns("s", {"fastio": first, "pyarrow's read_csv": theirs})
    section.add("fastio, again", "s", again)
    section.ratio("fastio", "pyarrow's read_csv", 1.5, at_most=True)
    section.ratio("fastio, again", "fastio", 0.05, at_most=True)

    section = bench.section("growth: the most private memory while a CSV is opened")
    for times in (1, TIMES):
        with empty_cache(cache):
            section.add(f"{times}x", "MB", [in_new_process(opening_mb, folder / f"{times}.csv")])
    section.ratio(f"{TIMES}x", "1x", 1.2, at_most=True)
    shutil.rmtree(folder)
