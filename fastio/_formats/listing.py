"""Many files, with no Python object for each."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable

import numpy as np

from fastio._base.failures import corrupt
from fastio._storage import scans
from fastio._storage.source import FolderFiles, Source

LISTING = "listing"  # the kind of its scan
CHANGED = "it has changed since its index was made; fastio.index makes that again"


class Listing:
    """Files as (name, label, size on disk), in arrays. Names are relative to `root`.

    File k's is `text[bounds[k]:bounds[k + 1]]`.
    """

    is_indexed = False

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

    @classmethod
    def kept_or(cls, root: Source, make: Callable[[], Listing]) -> Listing:
        """That of an index, if the shard is being opened by one."""
        made: list[Listing] = []

        def scan() -> scans.Arrays:
            made.append(make())
            return ()

        arrays = scans.scanned(LISTING, scan)
        if made:
            return made[0]
        listing = cls(root, ())
        text, *columns = arrays
        name_nbytes, listing.labels, listing.sizes = (one.astype(np.int64) for one in columns)
        listing.text, listing.is_indexed = text.astype(np.uint8).tobytes(), True
        listing.bounds = np.append(0, name_nbytes.cumsum())
        if len({len(column) for column in columns}) > 1 or listing._leads_out():
            raise ValueError("a listing is malformed")
        return listing

    def _leads_out(self) -> bool:
        """Whether a name has a null, starts with a slash, or has a step that is two dots."""
        text = np.frombuffer(self.text, np.uint8)
        parted = b"/" + np.insert(text, self.bounds[1:], ord("/")).tobytes()
        return b"\0" in parted or b"/../" in parted or (b"//" in parted and not self.root.is_remote)

    def arrays(self) -> scans.Arrays:
        """As an index holds it."""
        return np.frombuffer(self.text, np.uint8), np.diff(self.bounds), self.labels, self.sizes

    def source(self, number: int, name: str) -> Source:
        """A file, which must be as large as an index says."""
        source = self.root.child(name)
        if self.is_indexed and source.size() != self.sizes[number]:
            raise corrupt(source.path, CHANGED, number)
        return source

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
