"""Each contestant's way to write tokens for a bucket, and to read a shuffled epoch from there.

All write shards of 64 MB, and give the same padded batches, though each in its own order.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.workloads import BATCH_SIZE, Record

SHARD_NBYTES = 2**26


@dataclass(frozen=True)
class Streamer:
    load: Callable[[], Any]
    write: Callable[[Path, Iterable[Record]], None]
    # From the prefix, a signed URL for each object, an empty cache folder and one of `settings`.
    epoch: Callable[[str, list[str], str, Any], Iterable[Any]]
    settings: Sequence[Any]  # how many DataLoader workers


def collate(rows: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    out = np.zeros((len(rows), max(len(tokens) for tokens, _ in rows)), np.int32)
    for k, (tokens, _) in enumerate(rows):
        out[k, : len(tokens)] = tokens
    return out, np.array([label for _, label in rows])


def as_bytes(tokens: np.ndarray, label: int) -> bytes:
    """One field is the quickest for the peers, whose cost is by the field."""
    return np.append(tokens, np.int32(label)).tobytes()


def from_bytes(data: bytes) -> Record:
    numbers = np.frombuffer(data, np.int32)
    return numbers[:-1], numbers[-1]


def data_loader(dataset: Any, workers: int, batch: Callable[[list[Any]], Any]) -> Any:
    import torch

    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers, collate_fn=batch)


def write_fastio(folder: Path, records: Iterable[Record]) -> None:
    with fastio.Saver(folder, "w", shard_size=SHARD_NBYTES) as saver:
        for record in records:
            saver.save(record)


def fastio_epoch(prefix: str, *_: Any) -> Iterable[Any]:
    return fastio.Loader(fastio.open(prefix), BATCH_SIZE, shuffle="blocks")


def write_litdata(folder: Path, records: Iterable[Record]) -> None:
    import litdata

    writer = litdata.streaming.Cache(str(folder), chunk_bytes=SHARD_NBYTES)
    for number, record in enumerate(records):
        writer[number] = (as_bytes(*record),)
    writer.done()
    writer.merge()


def litdata_epoch(prefix: str, _: Any, cache: str, workers: int) -> Iterable[Any]:
    import litdata

    # By default it decodes 256 records at a time, and with two workers one of them then crawls.
    options = {"shuffle": True, "drop_last": False, "batch_decode": 0}
    dataset = litdata.StreamingDataset(prefix, cache_dir=cache, **options)
    dataset.set_batch_size(BATCH_SIZE)
    dataset.set_num_workers(workers)
    return data_loader(dataset, workers, lambda rows: collate([from_bytes(x) for (x,) in rows]))


def mosaic() -> Any:
    """Without its top module, which imports torchvision for datasets that are not used here."""
    if "streaming" not in sys.modules:
        spec = importlib.util.find_spec("streaming")
        if spec is None:
            raise ImportError("No module named 'streaming'")
        sys.modules["streaming"] = types.ModuleType("streaming")
        sys.modules["streaming"].__path__ = list(spec.submodule_search_locations or ())
    return importlib.import_module("streaming.base")


def write_mosaic(folder: Path, records: Iterable[Record]) -> None:
    options = {"columns": {"x": "bytes"}, "size_limit": SHARD_NBYTES}
    with mosaic().MDSWriter(out=str(folder), **options) as writer:
        for record in records:
            writer.write({"x": as_bytes(*record)})


def mosaic_epoch(prefix: str, _: Any, cache: str, workers: int) -> Iterable[Any]:
    options = {"shuffle": True, "batch_size": BATCH_SIZE}
    dataset = mosaic().StreamingDataset(remote=prefix, local=cache, **options)
    return data_loader(dataset, workers, lambda rows: collate([from_bytes(r["x"]) for r in rows]))


def write_webdataset(folder: Path, records: Iterable[Record]) -> None:
    import webdataset

    options = {"maxsize": SHARD_NBYTES, "maxcount": 10**9, "verbose": 0, "encoder": False}
    with webdataset.ShardWriter(str(folder / "%05d.tar"), mtime=0, **options) as writer:
        for number, record in enumerate(records):
            writer.write({"__key__": str(number), "x": as_bytes(*record)})


def webdataset_epoch(_: str, urls: list[str], __: str, workers: int) -> Iterable[Any]:
    import webdataset

    dataset = webdataset.WebDataset(urls, shardshuffle=len(urls), empty_check=False).shuffle(10_000)
    return data_loader(dataset, workers, lambda rows: collate([from_bytes(r["x"]) for r in rows]))


def _loading(*modules: str) -> Callable[[], Any]:
    return lambda: list(map(importlib.import_module, modules))


STREAMERS = {
    "fastio": Streamer(_loading("fastio"), write_fastio, fastio_epoch, [None]),
    "LitData": Streamer(_loading("litdata", "obstore"), write_litdata, litdata_epoch, [2, 0]),
    "Mosaic streaming": Streamer(mosaic, write_mosaic, mosaic_epoch, [2, 0]),
    "WebDataset": Streamer(
        _loading("torch", "webdataset"), write_webdataset, webdataset_epoch, [2, 0]
    ),
}
