"""The seam that a format plugs into.

A format deals with one file, or with one folder that is a single dataset. Finding shards, choosing
fields, views, padding, threads, descriptors and pickling are common to all formats.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, even_blocks
from fastio._base.layouts import Name
from fastio._base.partitions import Partitions
from fastio._base.records import merged
from fastio._core import Catalog, File, Segment
from fastio._formats.listing import Listing
from fastio._storage.local import source_of
from fastio._storage.patterns import Exclusion
from fastio._storage.remote.session import Session
from fastio._storage.source import Source

HEAD_BYTES = 4096


@dataclass(frozen=True)
class Option:
    """A keyword of `fastio.open` that some formats take, and a flag of the command."""

    name: str
    help: str
    # A "path" names another file that the format reads. A "switch" is on unless it is turned off.
    kind: Literal["text", "count", "path", "switch", "names"] = "text"
    metavar: str | None = None


# Every format takes record="row". Those with other `records` declare this.
RECORD = Option("record", "what a record is: row, file or group.", metavar="KIND")
DECODE = Option("decode", "decode a tar's members, or apply HDF5's scale_factor.", "switch")
CLASSES = Option("classes", "the classes' names, in the order of their labels.", "names", "A,B")


@dataclass(frozen=True)
class Options:
    """The arguments of `fastio.open`. They are pickled, to open the file again in a worker."""

    io: str = "auto"
    verify: bool = True
    allow_pickle: bool = False
    # Selection is applied above the shard. This is for formats where `fields` defines the record.
    fields: tuple[Name, ...] | None = None
    # The values of the format's own options. Paths are absolute.
    extra: Mapping[str, Any] = field(default_factory=dict)
    is_format_named: bool = False
    # Whether to read what is there of a dataset that is unfinished or lacks shards.
    partial: bool = False
    # Where a record is a file and no folder is walked for them: the files, by their shard's path.
    listing: Mapping[str, Listing] | None = None
    exclusion: Exclusion = field(default=Exclusion(), compare=False)
    partitions: Partitions = ()
    # For tables whose shards differ: Arrow's schema of the columns that all are read as.
    schema: bytes | None = None
    # Where a URL was named: what `storage_options` gave, and the versions that were opened.
    session: Session | None = field(default=None, repr=False, compare=False)

    def source(self, name: str) -> Source | None:
        """What an option of the kind "path" names, if it was given."""
        path = self.extra.get(name)
        return source_of(path) if path else None


@dataclass(frozen=True)
class Probe:
    """What `Format.sniff` judges by."""

    source: Source
    is_folder: bool
    size: int
    head: bytes  # the first HEAD_BYTES of a file
    extra: Mapping[str, Any]


def probe_of(source: Source, extra: Mapping[str, Any]) -> Probe:
    if source.is_folder():
        return Probe(source, True, 0, b"", extra)
    file = source.open("pread")
    return Probe(source, False, file.size, file.read(0, min(file.size, HEAD_BYTES)), extra)


class Format(ABC):
    """A format's module has one, as `FORMAT`, and is listed in `NAMES`."""

    options: tuple[Option, ...] = ()
    records: tuple[str, ...] = ("row",)  # what record= may be
    takes_partitions = False  # as fields, from Hive's folders
    # Whether any folder is one dataset of all that it holds, and never a set of shards.
    takes_whole_folder = False
    # Whether a record that is a list of numbers is one value, as in JSON, and not that many fields.
    has_whole_lists = False
    # Whether a file's records are all of about one size.
    has_even_records = False
    # Whether one record may be larger than memory. It is then a dict of one array.
    has_endless_records = False
    # Whether opening a file reads only its headers, so that many in a store can be opened at once.
    opens_by_headers = False

    @abstractmethod
    def sniff(self, probe: Probe) -> bool:
        """Whether this file or folder is in the format. It may read more, but does not raise."""

    @abstractmethod
    def open(self, source: Source, options: Options) -> Shard: ...

    def arrange(
        self, shards: list[Any], options: Options, excluded: Callable[[str], bool]
    ) -> list[Any]:
        """Checks and orders the shards, where they are all that their folder holds."""
        return shards

    def unify(self, shards: Sequence[Any], options: Options) -> Options:
        """Makes shards whose types differ read alike. Returns the options that open each so."""
        return options

    def compare(self, shards: Sequence[Any], options: Options) -> None:  # noqa: B027
        """Raises if these can't be one dataset, however they were found."""

    def read_file(self, source: Source, options: Options, fields: tuple[Name, ...] | None) -> Any:
        """For record="file": the whole file, as a record of `Shard.read`."""
        raise NotImplementedError

    def metadata(self, shards: Sequence[Any]) -> dict[str, Any]:
        return merged([shard.metadata for shard in shards])


class Shard:
    """One file's records. Safe across threads and fork; released when the last reference goes.

    A native shard sets `segment`, and its batches then need no Python per record. Any other
    overrides `read`.
    """

    segment: Segment | None = None
    keys: Sequence[Any] | None = None
    properties: Sequence[list[str]] | None = None
    # What to say in an IncompleteFileWarning, if the file deserves one.
    incomplete: str | None = None
    # False where a segment's batches need Python all the same, as compressed ones do.
    gil_free = True
    # False where `field_names` may leave some out, so that asking for another is no error yet.
    fields_known = True
    # Without a segment: a catalog of the bytes that `read` decodes, for fetching them ahead.
    encoded: Catalog | None = None

    def __init__(self, source: Source, count: int, identity: Hashable) -> None:
        """`identity` is what can be had at no cost, such as the size and time. See `watch` too."""
        self.source = source
        self.path = source.path
        self.count = count
        self.identity = identity
        self.metadata: dict[str, Any] = {}
        self.sample = ""  # of the content: the same for a copy, and not for other records
        self.watched: list[File] = []

    def watch(self, file: File, start: int = 0, stop: int | None = None) -> None:
        """Adds these bytes to `sample`, and has reads raise if they are rewritten."""
        self.sample += file.watch(start, stop)
        self.watched.append(file)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        """New, writable records, for numbers that are in range, in any order and with repeats.

        A top-level field may be a `Span`. A dict record may leave out what is not in `fields`.
        """
        raise NotImplementedError

    def read_for_batch(
        self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None
    ) -> list[Any]:
        """As `read`, but a top-level field may be anything that a `Request` takes."""
        return self.read(numbers, fields)

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64] | None:
        """About how many bytes each record has. With None, iteration does not read ahead."""
        return None

    def expect(self, numbers: NDArray[np.int64]) -> tuple[Catalog, NDArray[np.int64]] | None:
        """For one in a store with no segment: fetches these records, or says where they are."""
        return None if self.encoded is None else (self.encoded, numbers)

    def field_names(self) -> list[Name] | None:
        """The fields, or None to have them found from the segment or the first record."""
        return None

    def all_field_names(self) -> list[Name] | None:
        """As `field_names`, even if that takes a look at every record."""
        return self.field_names()

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        """Each record's first dimension (-1 if unknown), or None to have the records looked at."""
        return None

    def fingerprint(self) -> str:
        """What tells this data from other data of the same count, and survives a copy."""
        return ""

    def segment_of(self, fields: tuple[Name, ...]) -> Segment | None:
        """A segment of only these fields of a dict, where that spares work; else None."""
        return None

    def blocks(self) -> Blocks:
        """From headers alone, and the same under any `fields`."""
        return even_blocks(self.count, sum(file.size for file in self.watched) or self.disk_bytes())

    def cached_nbytes(self, fields: tuple[Name, ...] | None) -> int:
        """About how much reading these fields of every record puts into the cache, by blocks."""
        return 0

    def fetched_nbytes(self, fields: tuple[Name, ...] | None) -> int:
        """Likewise, of the file's own bytes, where it is in a store."""
        return self.disk_bytes()

    def files(self) -> list[Source]:
        """The files that it is read from: the source, or else what goes with it."""
        return [self.source]

    def disk_bytes(self) -> int:
        return sum(file.size() for file in self.files())
