"""Every file below a folder is a record, labelled by its top-level subfolder."""

from __future__ import annotations

import fnmatch
import operator
import os
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import placed
from fastio._base.layouts import Name
from fastio._base.sequences import LazySequence
from fastio._codecs import inflate
from fastio._core import File, Span
from fastio._formats.base import Format, Option, Options, Probe, Shard
from fastio._storage.source import Source
from fastio._storage.streams import FileStream
from fastio.errors import CorruptDataError, FastioError

_GZIP_HEADER_NBYTES = 10
_AT_ONCE_NBYTES = 2**24
_UINT8 = np.dtype(np.uint8)


def find(folder: Source, pattern: str | None = None) -> list[tuple[str, int]]:
    """The relative path and size of each regular file below `folder`, sorted. Links count."""
    return sorted(folder.walk(_matcher(pattern)))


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
        source: Source,
        listing: Listing,
        max_length: int | None = None,
        gunzip: bool = True,
        io: str = "auto",
    ) -> None:
        super().__init__(source, len(listing), listing.checksum())
        self.listing = listing
        self.keys = LazySequence(len(listing), listing.names)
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
        return content(
            self.listing.root.child(name), number, self._max_length, self._gunzip, self._io
        )


def content(
    source: Source, number: int, max_length: int | None, gunzip: bool = True, io: str = "auto"
) -> Span | NDArray[np.uint8]:
    """The first `max_length` bytes of the file that is record `number`."""
    max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
    # A mapping that is used once costs more to make and undo than the copy that it saves.
    file = source.open("pread" if io == "auto" else io)
    head = file.read(0, min(file.size, _GZIP_HEADER_NBYTES)) if gunzip else b""
    if inflate.wrapper_of(head) == "gzip":
        try:
            return np.frombuffer(_unpack(file, max_length), _UINT8)
        except FastioError as error:
            # Three bytes match by chance in a large collection; a whole header does not.
            if inflate.is_usual_gzip_header(head) or not isinstance(error, CorruptDataError):
                raise placed(error, file.name, number) from error
    return Span(file, 0, _UINT8, (min(file.size, max_length),))


def _unpack(file: File, max_length: int) -> bytearray:
    if file.size <= min(max_length, _AT_ONCE_NBYTES):
        return bytearray(inflate.gunzip(file.read(0, file.size), max_length))
    pieces = inflate.stream(FileStream(file), "gzip", max_length)
    return bytearray().join(inflate.within_limit(pieces))


class Files(Format):
    options = (
        Option("pattern", "only these files.", metavar="PATTERN"),
        Option("max_length", "only the first N bytes.", "count", "N"),
        Option("gunzip", "unpack gzip (the default).", "switch"),
    )
    takes_whole_folder = True

    def sniff(self, probe: Probe) -> bool:
        return False  # any folder would do, so the format must be named

    def open(self, source: Source, options: Options) -> FilesShard:
        max_length = options.extra.get("max_length")
        if max_length is not None and operator.index(max_length) < 0:
            raise ValueError(f"max_length must not be negative, not {max_length}")
        pattern = options.extra.get("pattern")
        if source.is_folder():
            root, found, classes = source, find(source, pattern), sorted(source.subfolders())
        else:  # one of the files that a glob or a list has named
            root, classes = source.parent, []
            found = [(source.name, source.size())] if _matcher(pattern)(source.name) else []
        labels = {name: label for label, name in enumerate(classes)}
        listing = Listing(
            root, ((name, labels.get(name.partition("/")[0], 0), size) for name, size in found)
        )
        shard = FilesShard(
            source, listing, max_length, options.extra.get("gunzip", True), options.io
        )
        shard.metadata = {"classes": classes}
        return shard


FORMAT = Files()
