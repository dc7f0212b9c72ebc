"""What must not grow with the data: the first batch of an index, and a rank's memory."""

from __future__ import annotations

import functools
import os
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastio
from perf.bench import Bench
from perf.harness import in_new_process, private_mb, seconds_of

_GROUPS, _GROUP_ROWS = 20, 100


def write_shards(folder: Path, count: int) -> None:
    """Parquet files of text, as FineWeb's. They are links to a hundred, to spare the disk."""
    rng, rows = np.random.default_rng(0), _GROUPS * _GROUP_ROWS
    paths = [folder / f"{k:05}.parquet" for k in range(count)]
    for path in paths[:100]:
        texts = [rng.bytes(n).hex() for n in rng.integers(100, 1000, rows)]
        table = pa.table({"text": texts, "score": rng.random(rows)})
        pq.write_table(table, path, row_group_size=_GROUP_ROWS)
    for k in range(100, count):
        os.link(paths[k % 100], paths[k])


def _started(source: str) -> tuple[fastio.Loader, dict[str, list[str]]]:
    loader = fastio.Loader(fastio.open(source), 256, shuffle="shards")
    return loader, next(iter(loader))


def first_batch(source: str, other: str, scratch: str) -> tuple[float, float]:
    """Its milliseconds and megabytes, with an empty cache. `other` takes the cost of imports."""
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        os.environ["FASTIO_CACHE_DIR"] = cache
        _started(other)
        before, began = private_mb(), time.perf_counter()
        _loader, batch = _started(source)
        measured = 1e3 * (time.perf_counter() - began), private_mb() - before
    if len(set(batch["text"])) < 100:
        raise SystemExit(f"the first batch of {source} repeats its records")
    return measured


def index(bench: Bench) -> None:
    section = bench.section("index: the first batch by shards, of Parquet files")
    indexes: dict[int, Path] = {}
    for count in (2, 250, max(bench.count(25_000), 251)):
        write_shards(folder := bench.folder(f"shards-{count}"), count)
        indexes[count] = bench.root / f"shards-{count}.index"
        seconds = seconds_of(functools.partial(fastio.index, folder, indexes[count], jobs=2))
    other, few, many = indexes
    nbytes = indexes[many].stat().st_size
    section.notes.append(f"Indexing {many:,} shards took {seconds:.0f} s, and {nbytes:,} bytes.")
    names = {count: f"{count:,} shards" for count in (few, many)}
    sizes: dict[int, list[float]] = {few: [], many: []}

    def turn(count: int) -> float:
        taken, size = in_new_process(first_batch, indexes[count], indexes[other], bench.root)
        sizes[count].append(size)
        return float(taken)

    section.in_turns("ms", {f"time, {names[n]}": functools.partial(turn, n) for n in names})
    for count, name in names.items():
        section.add(f"memory, {name}", "MB", sizes[count])
    for what in ("time", "memory"):
        section.ratio(f"{what}, {names[many]}", f"{what}, {names[few]}", 3, at_most=True)


def write_megatron(prefix: Path, count: int) -> int:
    """Returns the count of tokens. They are a hole in the file, since only the index matters."""
    lengths = np.random.default_rng(0).integers(1, 400, count, dtype="<i4")
    ends = lengths.cumsum(dtype="<i8")
    with open(prefix.with_suffix(".idx"), "wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
        for array in (lengths, 2 * (ends - lengths), np.arange(count + 1, dtype="<i8")):
            array.tofile(file)
    with open(prefix.with_suffix(".bin"), "wb") as file:
        file.truncate(2 * int(ends[-1]))
    return int(ends[-1])


def rows_mb(path: str, other: str, kind: str) -> tuple[float, int]:
    """Private memory after a thousand shuffled batches, and the count of rows."""

    def read(source: str) -> fastio.Dataset:
        rows = getattr(fastio.open(source), kind)(2048)
        for _ in zip(range(1000), fastio.Loader(rows, 8), strict=False):
            pass
        return rows

    read(other)
    before, rows = private_mb(), read(path)
    return private_mb() - before, len(rows)


def megatron(bench: Bench) -> None:
    count, folder = bench.count(30_000_000), bench.folder("megatron")
    section = bench.section(f"Megatron: private memory over {count:,} documents")
    tokens = write_megatron(folder / "large", count)
    write_megatron(folder / "small", 1000)
    for kind in ("windows", "packed"):
        for rank in ("a node's first rank", "any later one"):
            size, rows = in_new_process(rows_mb, folder / "large.bin", folder / "small.bin", kind)
            if not tokens // 2048 <= rows <= tokens // 2000 + 1:
                raise SystemExit(f"{kind} made {rows:,} rows of {tokens:,} tokens")
            section.add(f"{kind}, {rank}", "MB", [size])
            section.bound(f"{kind}, {rank}", 60)
    for path in folder.iterdir():
        path.unlink()
