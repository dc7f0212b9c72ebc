"""Every file below a folder is a record, labelled by its top-level subfolder."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, blocks_of
from fastio._base.failures import placed, unsupported
from fastio._base.layouts import Name
from fastio._base.names import LFS_ADVICE, LFS_POINTER, is_hidden
from fastio._codecs import inflate
from fastio._core import File, Files, Span
from fastio._formats.base import CLASSES, Fields, Format, Numbers, Option, Options, Probe
from fastio._formats.listing import Listing
from fastio._formats.whole_files import ListedShard
from fastio._storage.source import FolderFiles, Source, Test, by_folder
from fastio._storage.streams import FileStream, within_limit
from fastio.errors import CorruptDataError, FastioError

_GZIP_HEADER_NBYTES = 10
_AT_ONCE_NBYTES = 2**24
_UINT8 = np.dtype(np.uint8)


def find(folder: Source) -> list[tuple[str, int]]:
    """The relative path and size of each regular file below `folder`, sorted. Links count."""
    return list(folder.walk(None, lambda name: False))


def _matcher(pattern: str | None) -> Test | None:
    """A pattern with a slash is for the relative path, any other for the file's name."""
    if pattern is None:
        return None
    if not isinstance(pattern, str):
        raise ValueError(f"pattern must be a string such as '*.exe', not {pattern!r}")
    # As in glob, "**/" also stands for no folder at all.
    spellings = {pattern, pattern.replace("**/", "")}
    match = re.compile("|".join(map(fnmatch.translate, spellings))).match
    return match if "/" in pattern else lambda name: match(name.rpartition("/")[2])


class _Labelling:
    """Gives files their label: that of the first folder on their path that is a class."""

    def __init__(self, root: Source, classes: list[str]) -> None:
        self._labels = {name: label for label, name in enumerate(classes)}
        self._own = self._labels.get(root.name)  # The root may be a class's own folder.
        if self._own is not None and not self._labels.keys().isdisjoint(root.subfolders()):
            self._own = None
        self.folders: set[str] = set()  # that hold files, relative to the root
        self.unlisted: set[str] = set()
        self.loose: list[str] = []  # the files that lie beside the classes' folders
        self.is_flat = False  # whether there are subfolders, but none has any files

    def __call__(self, found: Iterable[FolderFiles]) -> Iterator[tuple[FolderFiles, int]]:
        for names, sizes in found:
            *steps, _ = names[0].split("/")
            self.folders.add("/".join(steps))
            label = next((self._labels[s] for s in steps if s in self._labels), self._own)
            if label is not None or not self._labels:
                yield (names, sizes), label or 0
            elif steps:
                self.unlisted.add("/".join(steps))
            else:
                self.loose += names


def _files_of(folder: Source, options: Options) -> Iterator[FolderFiles]:
    """Those that `pattern` matches, of all below the folder or of those that were named."""
    matches, excluded = _matcher(options.extra.get("pattern")), options.exclusion
    if options.listing is not None:
        named = options.listing[folder.path]
        files = zip(named.names(np.arange(len(named))), named.sizes.tolist(), strict=True)
        return by_folder(file for file in files if matches is None or matches(file[0]))

    def is_wanted(path: str) -> Any:
        return not excluded(f"{folder.path}/{path}") and (matches is None or matches(path))

    if excluded:
        return folder.walk_by_folder(is_wanted, excluded.is_hidden)
    return folder.walk_by_folder(matches, is_hidden)


class FilesShard(ListedShard):
    def __init__(self, source: Source, options: Options) -> None:
        max_length, classes = options.extra.get("max_length"), options.extra["classes"]
        if max_length is not None and operator.index(max_length) < 0:
            raise ValueError(f"max_length must not be negative, not {max_length}")
        self.labelling = _Labelling(source, classes or [])
        listing = Listing.kept_or(source, lambda: self._walk(source, options))
        if self.labelling.is_flat:
            classes = []
        super().__init__(listing)
        self.has_own_blocks = options.listing is not None
        self.metadata = {} if classes is False else {"classes": classes}
        self._fields: list[Name] = [0] if classes is False else [0, 1]
        self._most = most = 2**62 if max_length is None else min(int(max_length), 2**62)
        self._gunzip = gunzip = options.extra.get("gunzip", True)
        # A mapping that is used once costs more to make and undo than the copy that it saves.
        io = "pread" if options.io == "auto" else options.io
        self._content = functools.partial(_content_at, listing, most, gunzip, io)
        if not source.is_remote:
            labels = None if classes is False else listing.labels
            unpack = self._content if gunzip else None
            names = listing.text, listing.bounds
            sizes = listing.sizes if listing.is_indexed else None
            self.segment = Files(source.path, *names, labels, most, io, unpack, sizes)

    def _walk(self, source: Source, options: Options) -> Listing:
        listing = Listing.of_folders(source, self.labelling(_files_of(source, options)))
        if self.labelling.loose and self.labelling.folders == {""}:
            self.labelling = _Labelling(source, [])
            self.labelling.is_flat = True
            listing = Listing.of_folders(source, self.labelling(_files_of(source, options)))
        return listing

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        labels = self.listing.labels[numbers].tolist()
        if fields is not None and 0 not in fields:
            return [(None, label) for label in labels]
        contents = map(self._content, numbers.tolist())
        return [record[: len(self._fields)] for record in zip(contents, labels, strict=True)]

    def expect(self, numbers: Numbers) -> None:
        self.source.prepare(self.listing.names(numbers), self._most)

    def field_names(self) -> list[Name]:
        return self._fields

    def lengths(self, name: Name) -> Numbers | None:
        return None if name != 0 or self._gunzip else np.minimum(self.listing.sizes, self._most)

    def blocks(self) -> Blocks:
        """Each file that a glob or a list names is a block."""
        ones = np.ones(self.count, np.int64)
        return blocks_of(ones, self.listing.sizes) if self.has_own_blocks else super().blocks()


def _content_at(listing: Listing, max_length: int, gunzip: bool, io: str, number: int) -> Any:
    (name,) = listing.names(np.array([number]))
    return content(listing.source(number, name), number, max_length, gunzip, io)


def content(
    source: Source, number: int, max_length: int | None, gunzip: bool = True, io: str = "pread"
) -> Span | np.ndarray:
    """The first `max_length` bytes of the file that is record `number`."""
    max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
    file = source.open(io)
    head = file.head(_GZIP_HEADER_NBYTES) if gunzip else b""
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
    return bytearray().join(within_limit(inflate.stream(FileStream(file), max_length)))


class AnyFiles(Format):
    options = (
        Option("pattern", "only these files.", metavar="PATTERN"),
        Option("max_length", "only the first N bytes.", "count", "N"),
        Option("gunzip", "unpack gzip (the default).", "switch"),
        CLASSES,
    )

    def sniff(self, probe: Probe) -> bool:
        return False  # any folder would do, so the format must be named

    def open(self, source: Source, options: Options) -> FilesShard:
        shard = FilesShard(source, options)
        # A clone that Git LFS has not filled has a small pointer in place of each file.
        if shard.count and shard.listing.sizes[-1] < 1024:
            last = source.child(shard.listing.names(np.array([shard.count - 1]))[0])
            with contextlib.suppress(OSError), last.stream() as stream:
                if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise unsupported(last.path, LFS_ADVICE)
        return shard


FORMAT = AnyFiles()
