"""The formats that people already have, beside the plain Python way to read each."""

from __future__ import annotations

import contextlib
import functools
import gzip
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np
from isal import isal_zlib

import fastio
from fastio import compat
from perf.bench import Bench, can_import
from perf.harness import Section, drained, seconds_of, turns_of
from perf.plain_ways import mapped
from perf.workloads import first_epoch, shuffled, warm

RESIDUES = ["ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY", "HIS", "ILE", "LEU", "LYS"]


def proteins(bench: Bench, count: int) -> Path:
    """A gzjson folder of records with about 6 KB of JSON each."""
    rng, folder = np.random.default_rng(0), bench.folder(f"proteins-{count}")
    if (folder / "index.txt").exists():
        return folder

    def protein() -> dict[str, Any]:
        size = int(rng.integers(100, 220))
        return {
            "residues": rng.choice(RESIDUES, size).tolist(),
            "coordinates": rng.normal(0, 20, (size, 3)).round(3).tolist(),
            "b_factors": rng.uniform(10, 90, size).round(2).tolist(),
        }

    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        compat.create_mmap(((f"p{k}", protein(), [k], k) for k in range(count)), folder)
    return folder


def gzjson(bench: Bench) -> None:
    section = bench.section("gzjson: shuffled values, item by item")
    if not can_import("torch", section):
        return
    folder = proteins(bench, bench.count(3000))
    ds, (members, _) = compat.MMAPDataset(folder), _members(folder)

    def plain(index: int) -> Any:
        with gzip.GzipFile(fileobj=io.BytesIO(members(index))) as member:
            return json.loads(member.read())

    _item_by_item(section, len(ds), {"MMAPDataset": ds.__getitem__, "GzipFile and json": plain})
    section.ratio("MMAPDataset", "GzipFile and json", 2.5)
    _small_dicts(bench)


def _small_dicts(bench: Bench) -> None:
    section = bench.section("gzjson of many small dicts: shuffled values, item by item")
    rng, folder = np.random.default_rng(0), bench.folder("atoms")

    def atoms() -> list[dict[str, Any]]:
        places = rng.normal(0, 20, (rng.integers(100, 220), 3)).round(3).tolist()
        return [{"residue": RESIDUES[len(str(p)) % 12], "xyz": p, "chain": "A"} for p in places]

    with contextlib.redirect_stderr(io.StringIO()):
        compat.create_mmap(((k, atoms(), [k, "x"], k) for k in range(bench.count(1000))), folder)
    ds, (members, properties) = compat.MMAPDataset(folder), _members(folder)
    decode, bare = msgspec.json.Decoder().decode, "isal and msgspec alone"

    def plain(index: int) -> Any:
        return decode(isal_zlib.decompress(members(index), 31))

    readers = {"MMAPDataset": ds.__getitem__, bare: plain}
    with_properties = {
        "MMAPDataset, with _properties[i]": lambda k: (ds[k], ds._properties[k]),
        f"{bare}, with a list": lambda k: (plain(k), properties[k]),
    }
    for pair in (readers, with_properties):
        _item_by_item(section, len(ds), pair)
        section.ratio(*pair, 0.95)
    alone = {"_properties[i] alone": ds._properties.__getitem__, "a list": properties.__getitem__}
    _item_by_item(section, len(ds), alone)
    section.ratio(*alone)


def _members(folder: Path) -> tuple[Callable[[int], bytes], list[list[str]]]:
    """As the classic reader has them: the stored bytes by number, and the properties."""
    lines = [line.split("\t") for line in (folder / "index.txt").read_text().splitlines()]
    ranges = [slice(int(line[1]), int(line[2])) for line in lines]
    data = mapped(folder / "data.bin")
    return lambda index: data[ranges[index]], [line[3:] for line in lines]


def _item_by_item(section: Section, count: int, readers: dict[str, Callable[[int], Any]]) -> None:
    order, (ours, plain) = np.random.default_rng(0).permutation(count).tolist(), readers.values()
    if any(ours(index) != plain(index) for index in order[:200]):
        raise SystemExit(f"{' and '.join(readers)} do not give the same records")
    steps = {name: lambda r=read: drained(map(r, order), count) for name, read in readers.items()}
    turns = {name: turns_of(one, 0.015) for name, one in steps.items()}
    section.in_turns("records/s", turns, collect=False, slices=10)


class TensorPerFile:
    def __init__(self, files: list[Any]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        import torch

        path, label, _ = self.files[index]
        with open(path, "rb") as file:
            content = file.read()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        values = np.frombuffer(content[:4_000_000], np.uint8).astype(np.int16) + 1
        return torch.from_numpy(values), label


def binaries(bench: Bench) -> None:
    section = bench.section("binaries: sorted runs of 32, as int16 plus one")
    if not can_import("torch", section):
        return
    from torch.utils.data import DataLoader

    from perf.training import pad_items

    rng, folders = np.random.default_rng(0), [bench.folder("good"), bench.folder("bad")]
    for number in range(bench.count(600)):
        # Skewed bytes, which shrink by about a third as programs do.
        content = rng.geometric(0.08, int(rng.lognormal(np.log(200_000), 0.7))).astype("u1").data
        stored = gzip.compress(content) if number % 10 == 0 else content
        (folders[number % 2] / f"{number}.bin").write_bytes(stored)
    ds = compat.BinaryDataset(*folders, sort_by_size=True)
    order = list(compat.RandomChunkSampler(ds, 32))
    ours = DataLoader(ds, 32, sampler=order, collate_fn=compat.pad_collate_func)
    theirs = DataLoader(TensorPerFile(list(ds.all_files)), 32, sampler=order, collate_fn=pad_items)
    section.race({"BinaryDataset": lambda: ours, "a tensor per file": lambda: theirs})
    section.ratio("BinaryDataset", "a tensor per file", 4)


def hdf5(bench: Bench) -> None:
    _hdf5(bench, "contiguous", 8)
    _hdf5(bench, "gzip", 3)


def _hdf5(bench: Bench, name: str, goal: float) -> None:
    section = bench.section(f"hdf5, {name}: shuffled batches of 64")
    folder = bench.folder(name)
    rng, rows, shape = np.random.default_rng(0), bench.count(1500), (3, 36, 60)
    layout = {"chunks": (1, *shape), "compression": "gzip"} if name == "gzip" else {}
    for number in range(8):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            # A walk along each line, which is as smooth as a small photograph.
            pixels = (128 + rng.integers(-3, 4, (rows, *shape)).cumsum(axis=-1)).astype(np.uint8)
            file.create_dataset("data", data=pixels, **layout)
            file.create_dataset("label", data=rng.normal(size=(rows, 2)).astype(np.float32))
    files = [h5py.File(folder / f"{number}.h5") for number in range(8)]
    datasets, batches = [(file["data"], file["label"]) for file in files], shuffled(8 * rows, 64)

    def plain() -> Iterator[Any]:
        for batch in batches:
            places = [divmod(index, rows) for index in batch.tolist()]
            yield [np.stack([datasets[shard][k][row] for shard, row in places]) for k in (0, 1)]

    warm(folder)
    ds = fastio.open(folder)
    ours = {
        "fastio batch": lambda: map(ds.batch, batches),
        "fastio Loader": functools.partial(first_epoch, fastio.Loader(ds, 64)),
    }
    section.race({**ours, "h5py": plain})
    section.ratio("fastio Loader" if name == "gzip" else "fastio batch", "h5py", goal)


def datasaver(bench: Bench) -> None:
    section = bench.section("compat.DataSaver: cost per record")
    record = [np.arange(200, dtype=np.int32), np.ones((4, 4), np.float32)]

    def turn(count: int) -> float:
        with compat.DataSaver(bench.root / "saved.fio") as saver:
            return 1e6 * seconds_of(lambda: [saver.save(record) for _ in range(count)]) / count

    counts = {f"{count:,} records": bench.count(count) for count in (1000, 100_000)}
    section.in_turns("µs", {name: functools.partial(turn, n) for name, n in counts.items()})
    section.ratio("100,000 records", "1,000 records", 1.5, at_most=True)
