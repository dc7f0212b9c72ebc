"""The tokens and images workloads: an array and an int label per record."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fastio

BATCH_SIZE = 256
IMAGE = (3, 64, 64)

Record = tuple[np.ndarray, int]


@dataclass(frozen=True)
class Workload:
    name: str  # "tokens" or "images"
    count: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("int32" if self.name == "tokens" else "uint8")

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self.name == "tokens" else IMAGE

    def records(self) -> Iterator[Record]:
        rng = np.random.default_rng(0)
        for start in range(0, self.count, 10_000):
            count = min(10_000, self.count - start)
            labels = rng.integers(0, 1000, count).tolist()
            if self.shape:
                yield from zip(rng.integers(0, 256, (count, *IMAGE), np.uint8), labels, strict=True)
                continue
            lengths = np.clip(rng.lognormal(5.2, 0.7, count), 8, 1024).astype(int)
            flat = rng.integers(0, 50_000, lengths.sum(), np.int32)
            yield from zip(np.split(flat, lengths.cumsum()[:-1]), labels, strict=True)

    def batches(self) -> list[np.ndarray]:
        return shuffled(self.count, BATCH_SIZE)


def shuffled(count: int, batch_size: int) -> list[np.ndarray]:
    """The indices of a Loader's first epoch, so that everyone reads the same batches."""
    return list(fastio.Loader(range(count), batch_size))


def first_epoch(loader: fastio.Loader) -> fastio.Loader:
    loader.set_epoch(0)
    return loader


def files_of(folder: Path) -> Iterator[int]:
    """A descriptor for each file below the folder, and for each folder."""
    for path in [*folder.rglob("*"), folder]:
        fd = os.open(path, os.O_RDONLY)
        try:
            yield fd
        finally:
            os.close(fd)


def sync(folder: Path) -> None:
    for fd in files_of(folder):
        os.fsync(fd)


def warm(folder: Path) -> None:
    """Reads the files through. Some machines drop idle pages even when memory is plentiful."""
    room = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(room):
                pass


def evict(folder: Path) -> None:
    """Drops the files from the page cache. Pages that are mapped stay, so close readers first."""
    for fd in files_of(folder):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
