"""Formats, views and rules on top of each other, beside the plain way, at two sizes.

The plain ways of batches have their data in memory, prepared beforehand. The goals are floors, well
below what each combination gives: a fall to a slow path, or a cost that grows, misses one.
"""

from __future__ import annotations

import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.bench import Bench, can_import
from perf.harness import Pass, Section, check_same, rate, seconds_of
from perf.tables import empty_cache
from perf.workloads import BATCH_SIZE, first_epoch, shuffled

FLOATS = [f"f_{k}" for k in range(12)]
KINDS = [f"kind {k}" for k in range(50)]
EPISODE_ROWS, N_FRAMES, TURN_SECONDS = 200, 16, 0.06

Plain = Callable[[np.ndarray], tuple[Any, ...]]  # from record numbers to a batch


def _table(count: int) -> Any:
    import pyarrow as pa

    rng = np.random.default_rng(0)

    def lists(lengths: np.ndarray, values: Any) -> Any:
        return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)

    lengths = rng.integers(1, 30, count)
    ids = lists(lengths, rng.integers(0, 50_000, lengths.sum()))
    corners = lists(np.full(2 * count, 4), rng.random(8 * count))
    columns = {
        "episode": np.arange(count) // EPISODE_ROWS,
        "kind": np.array(KINDS)[rng.integers(0, len(KINDS), count)],
        "age": pa.array(rng.integers(0, 90, count), mask=rng.random(count) < 0.1),
        **{name: rng.random(count).round(4) for name in FLOATS},
        "meta": pa.StructArray.from_arrays([ids, pa.array(lengths)], ["ids", "length"]),
        "boxes": lists(np.full(count, 2), corners),
    }
    return pa.table(columns)


class Data:
    """One table: in memory, as Parquet, and less its nested columns as CSV and .fio."""

    def __init__(self, folder: Path, count: int) -> None:
        import pyarrow.csv
        import pyarrow.parquet as pq

        self.table, self.count, self.path = _table(count), count, folder / "data.parquet"
        pq.write_table(self.table, self.path, 20_000)
        pyarrow.csv.write_csv(self.table.drop_columns(["meta", "boxes"]), folder / "data.csv")
        self.parquet, self.csv = fastio.open(self.path), fastio.open(folder / "data.csv")
        self.fio = self.csv.save(folder / "data.fio")
        self.matrix = np.stack([self.table[name].to_numpy() for name in FLOATS], 1).astype("f4")
        self.episodes = self.table["episode"].to_numpy()

    def frames(self, rows: np.ndarray) -> tuple[Any, ...]:
        episodes, wanted = self.episodes[rows], rows[..., None] + np.arange(N_FRAMES)
        last = np.minimum((episodes[..., None] + 1) * EPISODE_ROWS, self.count) - 1
        return episodes, self.matrix[np.minimum(wanted, last)], wanted > last

    def framed(self) -> fastio.Dataset:
        stacked = self.parquet.select(["episode", *FLOATS]).stack("x", "f_*")
        return stacked.frames({"x": range(N_FRAMES)}, within="episode")


def _loader(ds: fastio.Dataset, **options: Any) -> fastio.Loader:
    return fastio.Loader(ds, BATCH_SIZE, threads=0, **options)


def _csv_filtered(data: Data) -> tuple[fastio.Loader, Plain]:
    kept = np.flatnonzero(keep := data.episodes % 3 != 1)
    ds = data.csv.filter(keep).select(["kind", *FLOATS]).stack("x", "f_*")
    codes = np.array(list(map(KINDS.index, data.table["kind"].to_pylist())))[kept]
    matrix = data.matrix[kept]
    return _loader(ds, collate={"kind": fastio.Codes(KINDS)}), lambda i: (codes[i], matrix[i])


def _merged_frames(data: Data) -> tuple[fastio.Loader, Plain]:
    merged = fastio.merge([data.parquet, {"x": data.matrix}]).select(["episode", "x"])
    return _loader(merged.frames({"x": range(N_FRAMES)}, within="episode")), data.frames


def _mixed_paths(data: Data) -> tuple[fastio.Loader, Plain]:
    ds = data.parquet.select(["episode", "meta"])
    parts = [ds.subset(share) for share in np.array_split(np.arange(data.count), 4)]
    sampler = fastio.MixSampler(parts, [4, 3, 2, 1], shuffle="shards")
    ids = data.table["meta"].combine_chunks().field("ids")

    def plain(rows: np.ndarray) -> tuple[Any, ...]:
        lists = ids.take(rows)
        lengths = lists.value_lengths().to_numpy()
        padded = np.zeros((len(rows), lengths.max()), np.int64)
        padded[np.arange(lengths.max()) < lengths[:, None]] = lists.flatten().to_numpy()
        return data.episodes[rows], padded

    rules = {"meta.ids": fastio.Pad()}
    return _loader(fastio.concat(parts), sampler=sampler, collate=rules), plain


def _null_integers(data: Data) -> tuple[fastio.Loader, Plain]:
    loader = _loader(data.parquet.select(["episode", "age"]), collate={"age": fastio.Pad(null=-1)})
    ages = data.table["age"].combine_chunks()
    return loader, lambda rows: (data.episodes[rows], ages.take(rows).fill_null(-1).to_numpy())


def _nested_lists(data: Data) -> tuple[fastio.Loader, Plain]:
    loader = _loader(data.parquet.select(["episode", "boxes"]), collate={"boxes": fastio.Pad()})
    boxes = data.table["boxes"].combine_chunks()
    return loader, lambda rows: (data.episodes[rows], np.array(boxes.take(rows).to_pylist()))


def _fio_stacked(data: Data) -> tuple[fastio.Loader, Plain]:
    names = ["age", *FLOATS]
    ds = data.fio.select(["episode", *names])

    def plain(rows: np.ndarray) -> tuple[Any, ...]:
        records = ds.read(rows)
        vectors = [[record[name] or 0 for name in names] for record in records]
        return np.array([record["episode"] for record in records]), np.array(vectors, "f4")

    return _loader(ds.stack("x", names, fill=0)), plain


_BATCHES = {
    "CSV, filter, stack and Codes": (_csv_filtered, 0.05),
    "Parquet, merge and frames": (_merged_frames, 0.15),
    "Parquet, subsets mixed by shards, a path": (_mixed_paths, 0.3),
    "Parquet, Pad(null=) on integers": (_null_integers, 0.4),
    "Parquet, Pad on nested lists": (_nested_lists, 0.15),
    ".fio, stack with nulls": (_fio_stacked, 0.4),
}


def _race(section: Section, name: str, ours: Pass, plain: Pass, goal: float) -> None:
    passes = {name: ours, f"{name}: the plain way": plain}
    check_same(passes)
    turns = {key: functools.partial(rate, one, TURN_SECONDS) for key, one in passes.items()}
    section.in_turns("records/s", turns, collect=False)
    section.ratio(*passes, goal)


def _under_loader(section: Section, data: Data) -> None:
    for name, (prepare, goal) in _BATCHES.items():
        loader, plain = prepare(data)
        batches = [np.asarray(loader.indices(0, step)) for step in range(min(len(loader), 200))]
        ours = functools.partial(first_epoch, loader)
        _race(section, name, ours, functools.partial(map, plain, batches), goal)


class _FramesByItem:
    def __init__(self, data: Data) -> None:
        self._data = data

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self._data.frames(np.array(index))


def _under_data_loader(section: Section, data: Data) -> None:
    from torch.utils.data import DataLoader

    batches = [batch.tolist() for batch in shuffled(data.count, BATCH_SIZE)]
    options: Any = {"batch_sampler": batches, "num_workers": 2, "persistent_workers": True}
    ours = DataLoader(data.framed(), collate_fn=fastio.torch.Collate(), **options)
    plain = DataLoader(_FramesByItem(data), **options)
    _race(section, "Parquet, stack and frames, in DataLoader", lambda: ours, lambda: plain, 8)


def _pace(work: Callable[[], Any], count: int) -> float:
    return count / seconds_of(work)


def _whole(section: Section, data: Data, folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    order = np.random.default_rng(0).permutation(data.count)
    some = data.fio.subset(range(data.count // 10))
    lines = folder / "data.jsonl"
    lines.write_text("".join(f"{json.dumps(row)}\n" for row in some.to_arrow().to_pylist()))
    stacked = fastio.open(lines).stack("x", "f_*")

    def parsed() -> list[Any]:
        with lines.open() as file:
            return [np.array([r[name] for name in FLOATS], "f4") for r in map(json.loads, file)]

    jobs = {
        "to_arrow of shuffled Parquet": (
            data.parquet.subset(order).to_arrow,
            lambda: pq.read_table(data.path, use_threads=False).take(order),
            0.45,
        ),
        "to_arrow of .fio": (some.to_arrow, lambda: pa.Table.from_pylist(list(some)), 1),
        "iterating over JSON lines, stacked": (lambda: [r["x"] for r in stacked], parsed, 0.6),
    }
    for name, (ours, plain, goal) in jobs.items():
        found, expected = ours(), plain()
        if not (np.array_equal if isinstance(found, list) else pa.Table.equals)(found, expected):
            raise SystemExit(f"{name} does not give what the plain way gives")
        ways = {name: ours, f"{name}: the plain way": plain}
        turns = {key: functools.partial(_pace, way, len(found)) for key, way in ways.items()}
        section.in_turns("records/s", turns, collect=False)
        section.ratio(*ways, goal)


def views(bench: Bench) -> None:
    for times in (1, 10):
        count = bench.count(30_000) * times
        section = bench.section(f"combinations, on a table of {count:,} rows")
        if not can_import("pyarrow", section):
            return
        folder = bench.folder(f"combined-{times}")
        with empty_cache(folder / "cache"):
            data = Data(folder, count)
            _under_loader(section, data)
            if can_import("torch", section):
                _under_data_loader(section, data)
            _whole(section, data, folder)
        shutil.rmtree(folder)
