"""The seam that a format plugs into.

A format is a module, listed in `fastio.formats.NAMES`, with

    OPTIONS: tuple[str, ...]                  the keywords of its own that `fastio.open` accepts
    sniff(probe: Probe) -> bool               whether this file or folder is in the format
    open_shard(path: str, options: Options) -> Shard

and, if it needs them,

    WHOLE_FOLDER = True                       a folder is one dataset, never a set of shards
    arrange(shards, options, excluded)        check and order the shards that a folder holds
    compare(shards)                           raise if they can't be one dataset, however found

It deals with one file (or one folder that is a single dataset). Shards, globs, field selection,
subsets, padding, threads, descriptors and pickling are common to all formats.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._core import Catalog, Segment, Source, Table
from fastio._layout import Name, layout_of
from fastio.errors import FormatError

T = TypeVar("T")

HEAD_BYTES = 4096


@dataclass(frozen=True)
class Options:
    """The arguments of `fastio.open`. They are pickled, to open the file again in a worker."""

    io: str = "auto"
    verify: bool = True
    allow_pickle: bool = False
    # Selection is applied above the shard. This is for formats where `fields` defines the record.
    fields: tuple[Name, ...] | None = None
    # The format's own keywords. An os.PathLike, and `index` and `data`, come as absolute paths.
    extra: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    """What `sniff` judges by. It may read more of the file, and returns False rather than raise."""

    path: str
    is_dir: bool
    size: int
    head: bytes  # the first HEAD_BYTES of a file
    extra: Mapping[str, Any]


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

    def __init__(self, path: str, count: int, identity: Hashable = None) -> None:
        """`identity` must differ when the file is opened again and holds other records.

        By default it is the size and time of `path`, so a folder gives its files' `stamp`s.
        """
        self.path = path
        self.count = count
        self.identity = stamp(path) if identity is None else identity
        self.metadata: dict[str, Any] = {}

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        """New, writable records, for numbers that are in range, in any order and with repeats.

        A top-level field may be a `Span`. A dict record may leave out what is not in `fields`.
        """
        raise NotImplementedError

    def field_names(self) -> list[Name] | None:
        """The fields, or None to have them found from the segment or the first record."""
        return None

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        """Each record's first dimension (-1 if unknown), or None to have the records looked at."""
        return None

    def fingerprint(self) -> str:
        """What tells this data from other data of the same count, and survives a copy."""
        return ""

    def disk_bytes(self) -> int:
        """The size of the files that it is read from."""
        return os.path.getsize(self.path)


def common_rows(shapes: Mapping[Any, Sequence[int] | None], noun: str) -> int:
    """The count of records, where each is a row of every one of these named arrays."""
    counts = {}
    for name, shape in shapes.items():
        if not shape:
            raise FormatError(f"the {noun} {name!r} has no rows: it is a single value")
        counts[name] = int(shape[0])
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
        raise FormatError(f"the {noun}s differ in their rows ({listed}); choose some with fields=")
    return max(counts.values(), default=0)


def stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


class ByteRanges:
    """Runs of bytes in a file, fetched by the core a batch at a time.

    `segment` makes a native shard whose records are those bytes.
    """

    def __init__(
        self,
        source: Source,
        offsets: ArrayLike,
        sizes: ArrayLike,
        checksums: ArrayLike | None = None,
        verify: bool = True,
    ) -> None:
        layout = layout_of("single", [(0, "bytes", None, 1)])
        self.segment = Table(source, [layout], offsets, sizes, checksums=checksums)
        self.catalog = Catalog([self.segment], [len(self.segment)], verify)

    def read(self, numbers: NDArray[np.int64]) -> list[bytes]:
        return self.catalog.read(numbers)


class LazySequence(Sequence[T]):
    """A read-only list whose items `fetch` makes on demand, for `keys` and `properties`."""

    _CHUNK = 4096

    def __init__(self, count: int, fetch: Callable[[NDArray[np.int64]], list[T]]) -> None:
        self._count = count
        self.fetch = fetch

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(self._count)[index]
        if isinstance(chosen, range):
            return self.fetch(np.arange(chosen.start, chosen.stop, chosen.step, dtype=np.int64))
        return self.fetch(np.array([chosen], np.int64))[0]

    def __iter__(self) -> Any:
        for start in range(0, self._count, self._CHUNK):
            yield from self[start : start + self._CHUNK]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple | LazySequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self[:3]))
        return f"[{shown}, ... {self._count:,} in all]" if self._count > 3 else f"[{shown}]"
