"""Every file below a folder is a record, labelled by its top-level subfolder."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import placed, some_of
from fastio._base.layouts import Name
from fastio._base.names import (
    LFS_ADVICE,
    LFS_POINTER,
    NOTE_SUFFIXES,
    are_numbered,
    is_litter,
    is_paperwork,
    natural_key,
)
from fastio._base.sequences import LazySequence
from fastio._codecs import inflate
from fastio._core import File, Span
from fastio._formats.base import CLASSES, Format, Option, Options, Probe, Shard
from fastio._formats.listing import Listing
from fastio._storage.local import LocalSource
from fastio._storage.source import Run, Source
from fastio._storage.streams import FileStream
from fastio.errors import CorruptDataError, FastioError

_GZIP_HEADER_NBYTES = 10
_AT_ONCE_NBYTES = 2**24
_UINT8 = np.dtype(np.uint8)


def find(folder: Source) -> list[tuple[str, int]]:
    """The relative path and size of each regular file below `folder`, sorted. Links count."""
    return sorted(folder.walk(bool, lambda name: False))


def _matcher(pattern: str | None) -> Callable[[str], Any] | None:
    """A pattern with a slash is for the relative path, any other for the file's name."""
    if pattern is None:
        return None
    if not isinstance(pattern, str):
        raise ValueError(f"pattern must be a string such as '*.exe', not {pattern!r}")
    # As in glob, "**/" also stands for no folder at all.
    spellings = {pattern, pattern.replace("**/", "")}
    match = re.compile("|".join(map(fnmatch.translate, spellings))).match
    return match if "/" in pattern else lambda name: match(name.rpartition("/")[2])


def _checked_classes(chosen: Any) -> list[str]:
    classes = (
        list(chosen)
        if isinstance(chosen, Iterable) and not isinstance(chosen, str | Set)
        else [None]
    )
    if not all(isinstance(name, str) for name in classes) or len(set(classes)) < len(classes):
        raise ValueError(
            f"classes must be a list of the folders' names, each once, not {chosen!r:.80}"
        )
    return list(map(str, classes))


class _Labelling:
    """Gives each run of files its label, and notes the files and folders that have none."""

    def __init__(self, classes: list[str]) -> None:
        self._labels = {name: label for label, name in enumerate(classes)}
        self.unlisted: set[str] = set()
        self.notes: list[str] = []  # among the files that are in no folder

    def __call__(self, run: Run) -> tuple[Run, int]:
        top, slash, _ = run[0][0].partition("/")
        if not slash:
            self.notes += [n for n in run[0] if is_paperwork(n) or _has_note_suffix(n)]
        elif top not in self._labels:
            self.unlisted.add(top)
        return run, self._labels.get(top, 0) if slash else 0


def _has_note_suffix(name: str) -> bool:
    return name.lower().endswith(NOTE_SUFFIXES)


def _doubts_of_classes(path: str, folders: list[str], classes: list[str]) -> Iterator[str]:
    if classes != folders[: len(classes)]:
        litter = [name for name in folders if is_litter(name)]
        yield (
            f"{path}: {some_of(litter)} is litter and no class, so the labels differ from those of"
            " tools that count it; classes= fixes their order, and may list it"
        )
    if are_numbered(classes) and classes != sorted(classes, key=natural_key):
        yield (
            f"{path}: the classes are numbered, but their labels follow the order of the text"
            f" ({some_of(classes, 4)}); classes= gives the order that you mean"
        )


def _doubts_of_files(folder: Source, listing: Listing, notes: list[str]) -> Iterator[str]:
    sample = listing.names(np.arange(0, len(listing), len(listing) // 64 + 1))
    if notes and not any(_has_note_suffix(name) for name in sample if "/" in name):
        yield (
            f"{folder.path}: {some_of(notes)}, in no class's folder, is read as a record with the"
            " label 0; pattern= chooses the files"
        )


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
        self.sample = listing.sample()
        self.listing = listing
        self.keys = LazySequence(len(listing), listing.names)
        self._max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
        self._gunzip = gunzip
        self._io = io
        if isinstance(listing.root, LocalSource):
            contents_of = functools.partial(_content_of, listing, self._max_length, io)
            self.segment = listing.segment(
                self._max_length, "pread" if io == "auto" else io, contents_of if gunzip else None
            )

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        labels = self.listing.labels[numbers].tolist()
        if fields is not None and 0 not in fields:
            return [(None, label) for label in labels]
        names = self.listing.names(numbers)
        return list(zip(map(self._content, names, numbers.tolist()), labels, strict=True))

    def expect(self, numbers: NDArray[np.int64]) -> None:
        self.listing.root.prepare(self.listing.names(numbers), self._max_length)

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


def _content_of(
    listing: Listing, max_length: int, io: str, number: int
) -> Span | NDArray[np.uint8]:
    (name,) = listing.names(np.array([number]))
    return content(listing.root.child(name), number, max_length, True, io)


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
    pieces = inflate.stream(FileStream(file), max_length)
    return bytearray().join(inflate.within_limit(pieces))


class Files(Format):
    options = (
        Option("pattern", "only these files.", metavar="PATTERN"),
        Option("max_length", "only the first N bytes.", "count", "N"),
        Option("gunzip", "unpack gzip (the default).", "switch"),
        CLASSES,
    )
    takes_whole_folder = True

    def sniff(self, probe: Probe) -> bool:
        return False  # any folder would do, so the format must be named

    def open(self, source: Source, options: Options) -> FilesShard:
        max_length = options.extra.get("max_length")
        if max_length is not None and operator.index(max_length) < 0:
            raise ValueError(f"max_length must not be negative, not {max_length}")
        pattern = options.extra.get("pattern")
        wanted, keeps_litter = _matcher(pattern), options.as_released
        runs: Iterable[Run] = []
        if source.is_folder():
            root, folders = source, sorted(source.subfolders())
            runs = source.runs(wanted, (lambda name: False) if keeps_litter else is_litter)
        else:  # one of the files that a glob or a list has named
            root, folders = source.parent, []
            if wanted is None or wanted(source.name):
                runs = [([source.name], np.array([source.size()], np.int64))]
        classes = [name for name in folders if keeps_litter or not is_litter(name)]
        if (chosen := options.extra.get("classes")) is not None:
            classes = _checked_classes(chosen)
        labelling = _Labelling(classes)
        listing = Listing.of_runs(root, map(labelling, runs))
        if chosen is not None and labelling.unlisted:
            unlisted = some_of(sorted(labelling.unlisted))
            raise ValueError(f"classes= does not list {unlisted}, which {source.path} has files in")
        gunzip = options.extra.get("gunzip", True)
        shard = FilesShard(source, listing, max_length, gunzip, options.io)
        shard.metadata = {"classes": classes}
        for name in listing.names(np.arange(max(len(listing) - 1, 0), len(listing))):
            with contextlib.suppress(OSError), root.child(name).stream() as stream:
                if listing.sizes[-1] < 1024 and stream.read(len(LFS_POINTER)) == LFS_POINTER:
                    shard.doubts.append(f"{root.child(name).path}: {LFS_ADVICE}")
        if chosen is None:
            shard.doubts += _doubts_of_classes(source.path, folders, classes)
        if pattern is None and classes:
            shard.doubts += _doubts_of_files(source, listing, labelling.notes)
        return shard


FORMAT = Files()
