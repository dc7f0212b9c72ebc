"""The interface that a Dataset reads through, which stored data and each view implement."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Blocks, even_blocks
from fastio._base.failures import place
from fastio._base.layouts import Field, Hidden, Name, Selection
from fastio._base.records import split_record
from fastio._core import Request, as_indices
from fastio._reading.numbering import Indices
from fastio._reading.shard_set import ShardSet
from fastio.collate import Collation

_LENGTHS_AT_ONCE = 4096
# How far iteration reads ahead. More would leave the processor's cache before it is used.
AHEAD_RECORDS, AHEAD_NBYTES = 256, 1 << 19


class Route(NamedTuple):
    """How the core can reach a reader's records with no help from it."""

    stored: tuple[tuple[ShardSet, Selection], ...]  # end to end
    chosen: range | Indices | None  # which of their records; None for all


class Marks(NamedTuple):
    """What tells data apart more closely than a fingerprint does, and survives a copy."""

    shards: list[str]  # a sample of each, in order
    choices: list[int]  # a checksum of each subset's record numbers


Place = tuple[str, int, int | None, int | None]  # a file, a record in it, and a slice of that


class Reader:
    """Records by number. The `indices` that methods take are already checked and not negative."""

    count: int
    # Whether a request can run to its end without the GIL.
    native = False

    def __len__(self) -> int:
        return self.count

    def read(self, indices: Indices) -> list[Any]:
        raise NotImplementedError

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        """As many of the first as fit in `nbytes`, and at least one. They can be taken once."""
        if not self.native:  # Their sizes are not known before they are read.
            return self.read(indices[:1])
        request = Request(len(indices))
        self.fill(request, indices, None)
        return request.stream(nbytes)

    def iterate(self, indices: Indices) -> Iterator[Any]:
        """The records one by one. An error comes after the sound records before it."""
        return itertools.chain.from_iterable(self._read_ahead(indices))

    def _read_ahead(self, indices: Indices) -> Iterator[Collection[Any]]:
        start, step = 0, 1
        while start < len(indices):
            try:
                records = self.read_some(indices[start : start + step], AHEAD_NBYTES)
            except (ValueError, OSError):
                if step == 1:
                    raise
                step = 1
                continue
            start, step = start + len(records), min(2 * len(records), AHEAD_RECORDS)
            yield records

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        request.put(self.read(indices), rows, None, indices, self)

    def fetch_ahead(self, indices: Indices) -> None:
        """Brings what these records need from a store into the cache. It runs no user's code."""

    def route(self) -> Route | None:
        return None

    def request(self, indices: Any, collation: Collation) -> Request:
        checked = as_indices(indices, self.count)
        request = Request(len(checked), collation)
        self.fill(request, checked, None)
        return request

    def select(self, names: tuple[Name, ...]) -> Reader:
        from fastio._reading.mapped import Mapped, Selector  # which builds on this module

        return Mapped(self, Selector(names))

    def fields(self, quickly: bool = False) -> list[Name]:
        """`quickly` may leave out those that only a look at every record would find."""
        return list(split_record(self.read(np.zeros(1, np.int64))[0])[1]) if self.count else []

    def check_fields(self, names: Sequence[Name]) -> None:
        """Raise now for a field that is not there, if that takes no user code to find out."""

    def lengths(self, name: Name) -> Indices:
        return self.measure(name, range(self.count))

    def measure(self, name: Name, indices: Any, axis: int = 0) -> Indices:
        """`lengths` the slow way, by looking at each record."""
        lengths = np.empty(len(indices), np.int64)
        step = _LENGTHS_AT_ONCE if self.native else 64
        for start in range(0, len(indices), step):
            chunk = as_indices(indices[start : start + step], self.count)
            request = Request(len(chunk))
            self.fill(request, chunk, None)
            found = request.lengths(name, axis)
            for k in np.flatnonzero(found < 0):
                value = split_record(self.read(chunk[k : k + 1])[0])[1][name]
                try:
                    found[k] = np.shape(value)[axis] if axis else len(value)
                except (TypeError, IndexError, ValueError):
                    where, lacks = place(None, chunk[k]), f"axis {axis}" if axis else "length"
                    raise ValueError(f"{where}: field {name!r} has no {lacks}") from None
            lengths[start : start + step] = found
        return lengths

    def shapes(self, indices: Indices) -> list[dict[Name, tuple[Field, list[int]]]]:
        """These records' fields and their dimensions, with as little read as can be."""
        request = Request(len(indices))
        self.fill(request, indices, None)
        return request.shapes()

    def locate(self, index: int) -> list[Place]:
        return []

    def has(self, name: Hidden) -> bool:
        return False

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        """Keys or properties, with None for a record that has none."""
        return [None] * len(indices)

    def metadata(self) -> dict[str, Any]:
        return {}

    def fingerprint(self) -> str:
        """Equal for the same data, wherever it has been moved. Saved loader states hold it."""
        return digest(self.count)

    def marks(self) -> Marks:
        return Marks([], [])

    def blocks(self) -> Blocks:
        return even_blocks(self.count, 0)

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        """All the files that its records come from."""
        return []

    def describe(self) -> str:
        return "a view"

    def close(self) -> None:
        """Release what this reader owns. A view owns nothing."""


def digest(*parts: Any) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


class View(Reader):
    """A reader over one other, whose keys and metadata it keeps."""

    def __init__(self, parent: Reader) -> None:
        self.parent = parent
        self.count = parent.count

    def has(self, name: Hidden) -> bool:
        return self.parent.has(name)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return self.parent.hidden(name, indices)

    def metadata(self) -> dict[str, Any]:
        return self.parent.metadata()

    def locate(self, index: int) -> list[Place]:
        return self.parent.locate(index)

    def fingerprint(self) -> str:
        return self.parent.fingerprint()

    def marks(self) -> Marks:
        return self.parent.marks()

    def blocks(self) -> Blocks:
        return self.parent.blocks()

    def fetch_ahead(self, indices: Indices) -> None:
        self.parent.fetch_ahead(indices)

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return self.parent.shard_sets()
