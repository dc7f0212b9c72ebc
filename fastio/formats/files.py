"""Every file below a folder is a record, labelled by its top-level subfolder."""

from __future__ import annotations

import fnmatch
import operator
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._codecs import cache, inflate, placed
from fastio._core import Source, Span
from fastio._layout import Name
from fastio.errors import CorruptDataError, FastioError
from fastio.formats.base import LazySequence, Options, Probe, Shard

OPTIONS = ("pattern", "max_length", "gunzip")
WHOLE_FOLDER = True

_GZIP_HEADER_NBYTES = 10
_AT_ONCE_NBYTES = 2**24
_UINT8 = np.dtype(np.uint8)


def sniff(probe: Probe) -> bool:
    return False  # any folder would do, so the format must be named


def open_shard(path: str, options: Options) -> FilesShard:
    max_length = options.extra.get("max_length")
    if max_length is not None and operator.index(max_length) < 0:
        raise ValueError(f"max_length must not be negative, not {max_length}")
    pattern = options.extra.get("pattern")
    if os.path.isdir(path):
        root, found = path, find(path, pattern)
        with os.scandir(path) as entries:
            classes = sorted(entry.name for entry in entries if _is_folder(entry))
    else:  # one of the files that a glob or a list has named
        root, name = os.path.split(path)
        found, classes = [(name, os.path.getsize(path))] if _matcher(pattern)(name) else [], []
    labels = {name: label for label, name in enumerate(classes)}
    listing = Listing(
        root, ((name, labels.get(name.partition("/")[0], 0), size) for name, size in found)
    )
    shard = FilesShard(path, listing, max_length, options.extra.get("gunzip", True), options.io)
    shard.metadata = {"classes": classes}
    return shard


def find(folder: str, pattern: str | None = None) -> list[tuple[str, int]]:
    """The relative path and size of each regular file below `folder`, sorted. Links count."""
    return sorted(_walk(folder, _matcher(pattern)))


def _walk(root: str, matches: Callable[[str], Any]) -> Iterator[tuple[str, int]]:
    pending: list[tuple[str, tuple[Any, ...]]] = [("", ())]
    while pending:
        prefix, ancestors = pending.pop()
        folder = os.path.join(root, prefix) if prefix else root
        status = os.stat(folder)
        identity = status.st_dev, status.st_ino
        if identity in ancestors:  # a link back up the tree
            continue
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + entry.name
                if _is_folder(entry):
                    pending.append((name + "/", (*ancestors, identity)))
                elif _leads_somewhere(entry) and entry.is_file() and matches(name):
                    yield name, entry.stat().st_size


def _leads_somewhere(entry: os.DirEntry[str]) -> bool:
    return not entry.is_symlink() or os.path.exists(entry.path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return _leads_somewhere(entry) and entry.is_dir()


def _matcher(pattern: str | None) -> Callable[[str], Any]:
    """A pattern with a slash is for the relative path, any other for the file's name."""
    if pattern is None:
        return bool
    if not isinstance(pattern, str):
        raise ValueError(f"pattern must be a string such as '*.exe', not {pattern!r}")
    # As in glob, "**/" also stands for no folder at all.
    spellings = {pattern, pattern.replace("**/", "")}
    match = re.compile("|".join(map(fnmatch.translate, spellings))).match
    return match if "/" in pattern else lambda name: match(name.rpartition("/")[2])


class Listing:
    """Files as (name, label, size on disk), in arrays. Names are relative to `root`."""

    def __init__(self, root: str, files: Iterable[tuple[str, int, int]]) -> None:
        self.root = root
        names = bytearray()
        numbers: list[int] = []
        for name, label, size in files:
            names += os.fsencode(name)
            numbers += (len(names), label, size)
        ends, self.labels, self.sizes = np.array(numbers, np.int64).reshape(-1, 3).T.copy()
        self._names = bytes(names)
        self._bounds = np.append(0, ends)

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


class FilesShard(Shard):
    def __init__(
        self,
        path: str,
        listing: Listing,
        max_length: int | None = None,
        gunzip: bool = True,
        io: str = "auto",
    ) -> None:
        super().__init__(path, len(listing), listing.checksum())
        self.listing = listing
        self.keys = LazySequence(len(listing), listing.names)
        self._prefix = os.path.join(listing.root, "")
        self._max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
        self._gunzip = gunzip
        self._io = io

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        labels = self.listing.labels[numbers].tolist()
        if fields is not None and 0 not in fields:
            return [(None, label) for label in labels]
        names = self.listing.names(numbers)
        return list(zip(map(self._content, names, numbers.tolist()), labels, strict=True))

    def field_names(self) -> list[Name]:
        return [0, 1]

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        if name != 0 or self._gunzip:
            return None
        return np.minimum(self.listing.sizes, self._max_length)

    def disk_bytes(self) -> int:
        return int(self.listing.sizes.sum())

    def _content(self, name: str, number: int) -> Span | NDArray[np.uint8]:
        return content(self._prefix + name, number, self._max_length, self._gunzip, self._io)


def content(
    path: str, number: int, max_length: int | None, gunzip: bool = True, io: str = "auto"
) -> Span | NDArray[np.uint8]:
    """The first `max_length` bytes of the file that is record `number`."""
    max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
    # A mapping that is used once costs more to make and undo than the copy that it saves.
    source = Source(path, "pread" if io == "auto" else io)
    head = source.read(0, min(source.size, _GZIP_HEADER_NBYTES)) if gunzip else b""
    if inflate.wrapper_of(head) == "gzip":
        try:
            return np.frombuffer(_unpack(source, max_length), _UINT8)
        except FastioError as error:
            # Three bytes match by chance in a large collection; a whole header does not.
            if inflate.is_usual_gzip_header(head) or not isinstance(error, CorruptDataError):
                raise placed(error, source.path, number) from error
    return Span(source, 0, _UINT8, (min(source.size, max_length),))


def _unpack(source: Source, max_length: int) -> bytearray:
    if source.size <= min(max_length, _AT_ONCE_NBYTES):
        return bytearray(inflate.gunzip(source.read(0, source.size), max_length))
    pieces = inflate.stream(cache.chunks(source, 2**18), "gzip", max_length)
    return bytearray().join(inflate.within_limit(pieces))
