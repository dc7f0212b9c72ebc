"""The seam that a format plugs into.

A format deals with one file, or with one folder that is a single dataset. Finding shards, choosing
fields, views, padding, threads, descriptors and pickling are common to all formats.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.blocks import Blocks, even_blocks
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Hidden, Layout, Name, Selection
from fastio._base.records import merged
from fastio._core import Catalog, File, Pieces, Segment
from fastio._storage.cache.entries import digest
from fastio._storage.local import source_of
from fastio._storage.patterns import Exclusion
from fastio._storage.remote.session import Session
from fastio._storage.source import Source

if TYPE_CHECKING:
    from fastio._base.partitions import Partitions
    from fastio._formats.listing import Listing

Numbers = NDArray[np.int64]
Fields = tuple[Name, ...] | None  # those that are wanted; None for all

HEAD_BYTES = 4096
MOST_LAYOUTS = 64  # in a description
_HIDDEN = tuple(Hidden)
_KEPT_SEGMENTS = 16
_SHARD_NBYTES = 2**14  # about how much memory any open shard holds
_GROUP_NBYTES = 160  # and for each of its row groups


class Option(NamedTuple):
    """A keyword of `fastio.open` that some formats take, and a flag of the command."""

    name: str
    help: str
    # A "path" names another file that the format reads. A "switch" is on unless it is turned off.
    kind: Literal["text", "count", "path", "switch", "names"] = "text"
    metavar: str | None = None


# Every format takes record="row". Those with other `records` declare this.
RECORD = Option("record", "what a record is: row, file or group.", metavar="KIND")
CODEC = Option("codec", "pickle, msgpack, raw, example or sequence_example.", metavar="NAME")
DECODE = Option("decode", "decode a tar's members, or apply HDF5's scale_factor.", "switch")
CLASSES = Option("classes", "the classes' names, in the order of their labels.", "names", "A,B")


@dataclass(frozen=True)
class Options:
    """The arguments of `fastio.open`. They are pickled, to open the file again in a worker."""

    io: str = "auto"
    verify: bool = True
    allow_pickle: bool = False
    # Selection is applied above the shard. This is for formats where `fields` defines the record.
    fields: Fields = None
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

    def key(self) -> str | None:
        """A digest of those that decide what a shard holds. None with a function among them."""
        if any(map(callable, self.extra.values())):
            return None
        chosen = self.allow_pickle, self.fields, self.is_format_named, self.partial
        return digest(*chosen, sorted(self.extra.items()), self.partitions, self.schema)

    def changed(self, **changes: Any) -> Options:
        """As `dataclasses.replace`, which would take a twentieth of the time of opening a file."""
        options = object.__new__(Options)
        vars(options).update(vars(self), **changes)
        return options

    def source_of(self, path: str) -> Source:
        return source_of(path, self.session)

    def source(self, name: str) -> Source | None:
        """What an option of the kind "path" names, if it was given."""
        return self.source_of(path) if (path := self.extra.get(name)) else None


class Probe(NamedTuple):
    """What `Format.sniff` judges by."""

    source: Source
    is_folder: bool
    size: int
    head: bytes  # the first HEAD_BYTES of a file
    extra: Mapping[str, Any]


def probe_of(source: Source, extra: Mapping[str, Any], file: File | None = None) -> Probe:
    """`file` is the source, where that is open already."""
    if file is None:
        if source.is_folder():
            return Probe(source, True, 0, b"", extra)
        file = source.open("pread")
    return Probe(source, False, file.size, file.head(HEAD_BYTES), extra)


class Format(ABC):
    """A format's module has one, as `FORMAT`, and is listed in `NAMES`.

    It writes `sniff` and `open`. All else has a default.
    """

    options: tuple[Option, ...] = ()
    records: tuple[str, ...] = ("row",)  # what record= may be
    takes_partitions = False  # as fields, from Hive's folders
    # Whether opening a file reads only its headers, so that many in a store can be opened at once.
    opens_by_headers = False

    @abstractmethod
    def sniff(self, probe: Probe) -> bool:
        """Whether this file or folder is in the format. It may read more, but does not raise."""

    @abstractmethod
    def open(self, source: Source, options: Options) -> Shard:
        """An error that names no file gets the source's path from `open_shard`."""

    def arrange(self, shards: list[Any], options: Options) -> list[Any]:
        """Checks and orders the shards, where they are all that their folder holds."""
        return shards

    def check(self, shards: Sequence[Any], options: Options) -> Options | None:
        """Raises if these can't be one dataset. May return other options to reopen them with.

        It may be given only a few shards of each `likeness`.
        """
        return None

    def read_file(self, source: Source, options: Options, fields: Fields) -> Any:
        """For record="file": the whole file, as a record of `Shard.read`."""
        raise NotImplementedError

    def metadata(self, shards: Sequence[Any]) -> dict[str, Any]:
        return merged([shard.metadata for shard in shards])


class Traits(NamedTuple):
    """The part of a description that most shards of a dataset have in common."""

    fields: tuple[Name, ...] | None  # None where only its records can tell
    layouts: tuple[Layout, ...] | None  # that its records have, where they are known and few
    hidden: tuple[Hidden, ...]
    has_all_fields: bool
    has_segment: bool
    is_native: bool
    is_decoded: bool  # into the cache, a block at a time
    has_own_blocks: bool
    has_starts: bool


class Description(NamedTuple):
    """What is known of a shard without opening it."""

    path: str
    version: str
    count: int  # type: ignore[assignment]
    nbytes: int
    size: int  # of all its files
    grain: int
    held: int
    stamp: int  # changes whenever one of its files may have; 0 for a folder of files
    traits: Traits
    files: list[str]
    incomplete: str | None


def size_and_stamp(files: Sequence[Source]) -> tuple[int, int]:
    """Zeros unless all of them are files."""
    try:
        if not all(file.is_file() for file in files):
            return 0, 0
    except PermissionError:  # The files have been opened, so this is a folder that can't be listed.
        return 0, 0
    stamps = [file.stamp() for file in files]
    return sum(stamp[0] for stamp in stamps), int(digest(stamps)[:15], 16)


class Shard:
    """One file's records. Safe across threads and fork; released when the last reference goes.

    A shard calls `watch`, and either sets `segment` or writes `read`. With a segment, its batches
    need no Python per record. All else has a default, and adds speed or detail.

    Most formats start from a subclass: `EncodedShard` for a value in each range of bytes,
    `GroupedShard` for several such values in a record, or `ArraysShard` for the rows of arrays.
    """

    segment: Segment | None = None
    keys: Sequence[Any] | None = None
    properties: Sequence[list[str]] | None = None
    # What to say in an IncompleteFileWarning, if the file deserves one.
    incomplete: str | None = None
    # False where a segment's batches need Python all the same, as compressed ones do.
    gil_free = True
    # False where `field_names` may leave some out, so that asking for another is no error yet.
    has_all_fields = True
    # True where `blocks` gives other blocks than those that the count and `nbytes` imply.
    has_own_blocks = False
    made_of: list[Source] | None = None  # where that is other files than its source alone
    index_nbytes = 24  # about how much memory it holds for each record
    # False where a record can't be had without fetching or unpacking all of the file.
    is_ranged = True
    copies_nbytes = 0  # of the unpacked or downloaded copies that it pins in the cache
    has_starts = False  # whether `starts_in` may give any
    n_examples = 1  # how many of its `likeness` the format's `check` needs to see

    def __init__(self, source: Source, count: int) -> None:
        self.source, self.path, self.count = source, source.path, count
        self.metadata: dict[str, Any] = {}
        # The same for a copy of the file, and not for other records. Saved loader states hold it.
        self.version = ""
        self.watched: list[File] = []
        self._narrowed: dict[tuple[Name, ...], Segment | None] = {}

    def watch(self, file: File, start: int = 0, stop: int | None = None) -> None:
        """Adds a sample of these bytes to `version`, and has reads raise if they are rewritten."""
        self.version += file.watch(start, stop)
        self.watched.append(file)

    # For a shard with no segment

    def read(self, numbers: Numbers, fields: Fields) -> list[Any]:
        """New, writable records, for numbers that are in range, in any order and with repeats.

        A top-level field may be a `Span`. A dict record may leave out what is not in `fields`.
        """
        raise NotImplementedError

    def read_for_batch(self, numbers: Numbers, fields: Fields) -> list[Any]:
        """As `read`, but a top-level field may be anything that a `Request` takes."""
        return self.read(numbers, fields)

    def sizes(self, numbers: Numbers) -> Numbers | None:
        """About how many bytes each record has. With None, iteration does not read ahead."""
        return None

    def expect(self, numbers: Numbers) -> tuple[Catalog, Numbers] | None:
        """For one in a store: fetches these records, or says where their bytes are."""
        return None

    # What it can tell without reading its records

    def field_names(self) -> Iterable[Name] | None:
        """None to have them found from the first record."""
        if self.segment is None:
            return None
        return {name: None for layout in self.segment.layouts for name in layout.field_numbers()}

    def all_field_names(self) -> tuple[Name, ...]:
        """Without `has_all_fields`: those that a look at every record finds."""
        raise NotImplementedError

    def lengths(self, name: Name) -> Numbers | None:
        """Each record's first dimension (-1 if unknown), or None to have the records looked at."""
        return None

    def lengths_in(self, name: Name, stretches: Iterable[range]) -> Iterator[tuple[range, Numbers]]:
        """The same for some records at a time, in new arrays. Write it where that spares memory."""
        known = self.lengths(name)
        for records in stretches:
            if known is None:
                yield records, np.full(len(records), -1, np.int64)
            else:
                yield records, np.array(known[records.start : records.stop], np.int64)

    def starts_in(self, records: range) -> tuple[Numbers, int] | None:
        """Where its one field starts in each of these, in place, as a `fio_stretch` has that."""
        return None

    def likeness(self) -> object:
        """All that the format's `check` and `metadata` go by, as a value with a lasting `ascii`.

        Where not all shards can be open at once, those see only a few of each likeness.
        """
        return list(self.field_names() or ()), min(self.count, 2), self.metadata

    def nbytes(self) -> int:
        """The size of its data. The order by blocks depends on it."""
        return sum(file.size for file in self.watched) or sum(file.size() for file in self.files())

    def grain_nbytes(self) -> int:
        """The stored bytes that reading one record takes, where that is more than its own.

        It depends on the content alone, since the order by shards does.
        """
        file = self.data_file()
        is_unpacked = bool(file and self.watched) and file not in self.watched
        return 0 if self.is_ranged and not is_unpacked else self.nbytes()

    def data_file(self) -> File | None:
        """Where the core reads its records: in the stored file, or in an unpacked copy."""
        return None if self.segment is None else self.segment.file

    # For a shard that decodes blocks of columns into the cache

    def segment_of(self, fields: tuple[Name, ...]) -> Segment | None:
        """A new segment of only these fields of a dict, where that spares work; else None."""
        return None

    def blocks(self) -> Blocks:
        """From headers alone, and the same under any `fields`. Saved states depend on it."""
        return even_blocks(self.count, self.nbytes())

    def cached_nbytes(self, fields: Fields) -> int:
        """About how much reading these fields of every record fetches or decodes into the cache."""
        return self.nbytes() if self.source.is_remote else 0

    # Derived

    def files(self) -> list[Source]:
        """The files that it is read from."""
        return self.made_of or [self.source]

    def hidden(self, name: Hidden) -> Sequence[Any] | None:
        return self.keys if name is Hidden.KEY else self.properties

    def selected(self, selection: Selection) -> tuple[Segment, Selection]:
        """The segment to read these fields from, and what is left to select in it."""
        assert self.segment is not None
        if not selection:
            return self.segment, selection
        if len(self._narrowed) > _KEPT_SEGMENTS:
            self._narrowed.clear()
        fields = selection[-1]
        for names in reversed(selection[:-1]):  # A path may lead into a field that was chosen.
            fields = top_fields(fields, names)
        narrow = self._narrowed.get(fields)
        if narrow is None:
            narrow = self._narrowed[fields] = self.segment_of(fields)
        return (self.segment, selection) if narrow is None else (narrow, (fields, selection[-1]))

    def chosen(self, fields: Fields) -> list[Any]:
        """Those of `field_names` that must be read for these fields, which may lie inside them."""
        names = dict.fromkeys(self.field_names() or ())
        wanted = names if fields is None else set(top_fields(fields, names))
        return [name for name in names if name in wanted]

    def held_nbytes(self) -> int:
        n_groups = len(self.segment.held) if isinstance(self.segment, Pieces) else 0
        return _SHARD_NBYTES + self.count * self.index_nbytes + n_groups * _GROUP_NBYTES

    def describe(self) -> Description:
        names, segment, files = self.field_names(), self.segment, self.files()
        layouts = segment.layouts if segment is not None and self.has_all_fields else ()
        if any(field.kind == "encoded" for layout in layouts for field in layout.fields):
            layouts = ()  # Only decoding a record tells its types.
        traits = Traits(
            fields=None if names is None else tuple(names),
            layouts=layouts if 0 < len(layouts) <= MOST_LAYOUTS else None,
            hidden=tuple(name for name in _HIDDEN if self.hidden(name) is not None),
            has_all_fields=self.has_all_fields,
            has_segment=segment is not None,
            is_native=segment is not None and self.gil_free,
            is_decoded=isinstance(segment, Pieces),
            has_own_blocks=self.has_own_blocks,
            has_starts=self.has_starts,
        )
        nbytes, (size, stamp) = self.nbytes(), size_and_stamp(files)
        return Description(
            self.path,
            self.version,
            self.count,
            nbytes,
            size or nbytes,
            self.grain_nbytes(),
            self.copies_nbytes,
            stamp,
            traits,
            [file.path for file in files],
            self.incomplete,
        )
