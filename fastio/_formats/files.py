"""Every file below a folder is a record, labelled by its top-level subfolder."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, blocks_of
from fastio._base.failures import placed, unsupported
from fastio._base.layouts import Name
from fastio._base.names import LFS_ADVICE, LFS_POINTER, is_hidden
from fastio._base.sequences import LazySequence
from fastio._codecs import inflate
from fastio._core import File, Span
from fastio._formats.base import CLASSES, Format, Option, Options, Probe, Shard
from fastio._formats.listing import Listing, in_runs
from fastio._storage.local import LocalSource
from fastio._storage.patterns import Exclusion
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


class _Labelling:
    """Gives each run of files its label: that of the first folder on its path that is a class."""

    def __init__(self, root: Source, classes: list[str]) -> None:
        self._labels = {name: label for label, name in enumerate(classes)}
        self._own = self._labels.get(root.name)  # The root may be a class's own folder.
        if self._own is not None and not self._labels.keys().isdisjoint(root.subfolders()):
            self._own = None
        self.folders: set[str] = set()  # that hold files, relative to the root
        self.unlisted: set[str] = set()
        self.loose: list[str] = []  # the files that lie beside the classes' folders

    def __call__(self, runs: Iterable[Run]) -> Iterator[tuple[Run, int]]:
        for run in runs:
            *steps, _ = run[0][0].split("/")
            self.folders.add("/".join(steps))
            label = next((self._labels[s] for s in steps if s in self._labels), self._own)
            if label is not None or not self._labels:
                yield run, label or 0
            elif steps:
                self.unlisted.add("/".join(steps))
            else:
                self.loose += run[0]


def _walk(
    folder: Source, wanted: Callable[[str], Any] | None, excluded: Exclusion
) -> Iterator[Run]:
    if not excluded:
        return folder.runs(wanted, is_hidden)

    def is_wanted(path: str) -> bool:
        return not excluded(f"{folder.path}/{path}") and (wanted is None or bool(wanted(path)))

    return folder.runs(is_wanted, excluded.is_hidden)


def _runs_in(listing: Listing, wanted: Callable[[str], Any] | None) -> Iterator[Run]:
    files = zip(listing.names(np.arange(len(listing))), listing.sizes.tolist(), strict=True)
    return in_runs(file for file in files if wanted is None or wanted(file[0]))


class FilesShard(Shard):
    labelling: _Labelling

    def __init__(
        self,
        source: Source,
        listing: Listing,
        max_length: int | None = None,
        gunzip: bool = True,
        io: str = "auto",
        has_labels: bool = True,
    ) -> None:
        super().__init__(source, len(listing))
        self.version = listing.sample()
        self.listing = listing
        self.keys = LazySequence(len(listing), listing.names)
        self._max_length = 2**62 if max_length is None else min(int(max_length), 2**62)
        self._gunzip = gunzip
        self._io = io
        self._fields: list[Name] = [0, 1] if has_labels else [0]
        if isinstance(listing.root, LocalSource):
            contents_of = functools.partial(_content_of, listing, self._max_length, io)
            self.segment = listing.segment(
                self._max_length,
                "pread" if io == "auto" else io,
                contents_of if gunzip else None,
                has_labels,
            )

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        labels = self.listing.labels[numbers].tolist()
        if fields is not None and 0 not in fields:
            return [(None, label) for label in labels]
        contents = map(self._content, self.listing.names(numbers), numbers.tolist())
        return [record[: len(self._fields)] for record in zip(contents, labels, strict=True)]

    def expect(self, numbers: NDArray[np.int64]) -> None:
        self.listing.root.prepare(self.listing.names(numbers), self._max_length)

    def field_names(self) -> list[Name]:
        return self._fields

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        if name != 0 or self._gunzip:
            return None
        return np.minimum(self.listing.sizes, self._max_length)

    def blocks(self) -> Blocks:
        """Each file that a glob or a list names is a block."""
        ones = np.ones(self.count, np.int64)
        return blocks_of(ones, self.listing.sizes) if self.has_own_blocks else super().blocks()

    def nbytes(self) -> int:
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

    def sniff(self, probe: Probe) -> bool:
        return False  # any folder would do, so the format must be named

    def open(self, source: Source, options: Options) -> FilesShard:
        max_length = options.extra.get("max_length")
        if max_length is not None and operator.index(max_length) < 0:
            raise ValueError(f"max_length must not be negative, not {max_length}")
        wanted, classes = _matcher(options.extra.get("pattern")), options.extra["classes"]

        def listed() -> tuple[_Labelling, Listing]:
            if options.listing is None:
                runs = _walk(source, wanted, options.exclusion)
            else:
                runs = _runs_in(options.listing[source.path], wanted)
            labelling = _Labelling(source, classes or [])
            return labelling, Listing.of_runs(source, labelling(runs))

        labelling, listing = listed()
        if labelling.loose and labelling.folders == {""}:  # No subfolder has any files.
            classes = []
            labelling, listing = listed()
        gunzip = options.extra.get("gunzip", True)
        shard = FilesShard(source, listing, max_length, gunzip, options.io, classes is not False)
        shard.labelling, shard.has_own_blocks = labelling, options.listing is not None
        shard.metadata = {} if classes is False else {"classes": classes}
        _refuse_pointers(listing)
        return shard


def _refuse_pointers(listing: Listing) -> None:
    if len(listing) and listing.sizes[-1] < 1024:
        last = listing.root.child(listing.names(np.array([len(listing) - 1]))[0])
        with contextlib.suppress(OSError), last.stream() as stream:
            if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                raise unsupported(last.path, LFS_ADVICE)


FORMAT = Files()
