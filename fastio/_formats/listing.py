"""Many files, with no Python object for each."""

from __future__ import annotations

import contextlib
import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._core import Files, Segment
from fastio._storage.source import Run, Source


def in_runs(files: Iterable[tuple[str, int]]) -> Iterator[Run]:
    """Relative paths and sizes, as runs of neighbours that share their folder."""
    for _, group in itertools.groupby(files, lambda file: file[0].rpartition("/")[0]):
        names, sizes = zip(*group, strict=True)
        yield list(names), np.array(sizes, np.int64)


class Listing:
    """Files as (name, label, size on disk), in arrays. Names are relative to `root`."""

    def __init__(self, root: Source, files: Iterable[tuple[str, int, int]]) -> None:
        self.root = root
        names = bytearray()
        numbers: list[int] = []
        for name, label, size in files:
            names += os.fsencode(name)
            numbers += (len(names), label, size)
        ends, self.labels, self.sizes = np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        self._names = bytes(names)
        self._bounds = np.append(0, ends)

    @classmethod
    def of_runs(cls, root: Source, runs: Iterable[tuple[Run, int]]) -> Listing:
        """From runs of files, each with the label that all of them have."""
        listing, joined = cls(root, ()), bytearray()
        lengths, labels, sizes = [listing._bounds], [listing.labels], [listing.sizes]
        for (names, nbytes), label in runs:
            text = os.fsencode("\0".join(names) + "\0")
            lengths.append(
                np.diff(np.flatnonzero(np.frombuffer(text, np.uint8) == 0), prepend=-1) - 1
            )
            joined += text.replace(b"\0", b"")
            labels.append(np.full(len(names), label, np.int64))
            sizes.append(nbytes)
        listing._names, listing._bounds = bytes(joined), np.concatenate(lengths).cumsum()
        listing.labels, listing.sizes = np.concatenate(labels), np.concatenate(sizes)
        return listing

    def segment(
        self, max_length: int, io: str, contents_of: Callable[[int], Any] | None, has_labels: bool
    ) -> Segment:
        """Has the core read the files, which must be local."""
        labels = self.labels if has_labels else None
        return Files(self.root.path, self._names, self._bounds, labels, max_length, io, contents_of)

    def __len__(self) -> int:
        return len(self.sizes)

    def names(self, numbers: NDArray[np.int64]) -> list[str]:
        starts, ends = self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist()
        return [os.fsdecode(self._names[a:b]) for a, b in zip(starts, ends, strict=True)]

    def checksum(self) -> int:
        checksum = zlib.crc32(self._names)
        for column in (self._bounds, self.labels, self.sizes):
            checksum = zlib.crc32(column.data, checksum)
        return checksum

    def sample(self) -> str:
        """Its names and sizes, and the start of a few of the files."""
        checksum = self.checksum()
        for name in self.names(np.arange(0, len(self), len(self) // 4 + 1)):
            with contextlib.suppress(OSError), self.root.child(name).stream() as stream:
                checksum = zlib.crc32(stream.read(4096), checksum)
        return f"{len(self)}:{checksum:08x}"
