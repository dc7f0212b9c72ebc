"""Many files, with no Python object for each."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Iterable

import numpy as np

from fastio._storage.source import FolderFiles, Source


class Listing:
    """Files as (name, label, size on disk), in arrays. Names are relative to `root`.

    File k's is `text[bounds[k]:bounds[k + 1]]`.
    """

    def __init__(self, root: Source, files: Iterable[tuple[str, int, int]]) -> None:
        self.root = root
        names = bytearray()
        numbers: list[int] = []
        for name, label, size in files:
            names += os.fsencode(name)
            numbers += (len(names), label, size)
        ends, self.labels, self.sizes = np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        self.text = bytes(names)
        self.bounds = np.append(0, ends)

    @classmethod
    def of_folders(cls, root: Source, folders: Iterable[tuple[FolderFiles, int]]) -> Listing:
        """From files that come a folder at a time, with their label. It is much the quicker."""
        listing, joined = cls(root, ()), bytearray()
        bounds, labels, sizes = [listing.bounds], [listing.labels], [listing.sizes]
        for (names, nbytes), label in folders:
            text = os.fsencode("\0".join(names) + "\0")
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == 0) - np.arange(len(names))
            bounds.append(len(joined) + ends)
            joined += text.replace(b"\0", b"")
            labels.append(np.full(len(names), label, np.int64))
            sizes.append(nbytes)
        listing.text, listing.bounds = bytes(joined), np.concatenate(bounds)
        listing.labels, listing.sizes = np.concatenate(labels), np.concatenate(sizes)
        return listing

    def __len__(self) -> int:
        return len(self.sizes)

    def names(self, numbers: np.ndarray) -> list[str]:
        starts, ends = self.bounds[numbers].tolist(), self.bounds[numbers + 1].tolist()
        return [os.fsdecode(self.text[a:b]) for a, b in zip(starts, ends, strict=True)]

    def sample(self) -> str:
        """Its names and sizes, and the start of a few of the files."""
        checksum = zlib.crc32(self.text)
        for column in (self.bounds, self.labels, self.sizes):
            checksum = zlib.crc32(column.data, checksum)
        for name in self.names(np.arange(0, len(self), len(self) // 4 + 1)):
            with contextlib.suppress(OSError), self.root.child(name).stream() as stream:
                checksum = zlib.crc32(stream.read(4096), checksum)
        return f"{len(self)}:{checksum:08x}"
