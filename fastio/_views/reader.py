"""The interface that a Dataset reads through, which stored data and each view implement."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastio._base.blocks import Blocks, even_blocks
from fastio._base.failures import place
from fastio._base.field_paths import missing_field, top_field
from fastio._base.layouts import Field, Hidden, Name, Selection
from fastio._base.partial_reads import reading_parts
from fastio._base.records import merged, select_record, split_record
from fastio._base.shards import Shards, one_shard
from fastio._batching.alternatives import by_suffix
from fastio._core import Request, as_indices
from fastio._views.lengths import Lengths, held
from fastio._views.numbering import Indices
from fastio._views.shard_set import ShardSet
from fastio.collate import Collation

_LENGTHS_AT_ONCE = 4096
# How far iteration reads ahead. More would leave the processor's cache before it is used.
AHEAD_RECORDS, AHEAD_NBYTES = 256, 1 << 19


class Route(NamedTuple):
    """How the core can reach a reader's records with no help from it."""

    stored: tuple[tuple[ShardSet, Selection], ...]  # end to end
    chosen: range | Indices | None  # which of their records; None for all


class Signature(NamedTuple):
    """What tells data apart more closely than a fingerprint does, and survives a copy."""

    shards: list[str]  # the count and version of each, in order
    choices: list[int]  # a checksum of each subset's record numbers


class Origin(NamedTuple):
    """The records of a parent that some of a view's come from."""

    parent: Reader
    indices: Indices
    positions: Indices | None = None  # of the view's records among those asked for; None for all


Place = tuple[str, int, int | None, int | None]  # a file, a record in it, and a slice of that


class Reader:
    """Records by number. The `indices` that methods take are already checked and not negative.

    A view calls `__init__` with its parents, and writes `read` and `describe`. One that renumbers
    or combines records also writes `origins` and `fingerprint`. Keys, metadata, `locate`, fetching
    ahead and saved states follow from those. The methods under "For speed" are optional.
    """

    native = False  # whether a request can run to its end without the GIL
    keeps_keys = True  # whether a record has the key and the properties of its origin

    def __init__(self, count: int, *parents: Reader) -> None:
        self.count, self.parents = count, parents

    def __len__(self) -> int:
        return self.count

    def read(self, indices: Indices) -> list[Any]:
        """New records, in this order."""
        raise NotImplementedError

    def describe(self) -> str:
        """A few words for `repr` and for errors."""
        raise NotImplementedError

    def origins(self, indices: Indices) -> Iterable[Origin]:
        """Unless overridden, record i comes from record i of each parent."""
        return [Origin(parent, indices) for parent in self.parents]

    def fingerprint(self) -> str:
        """Equal for the same data, wherever it has been moved. Saved loader states hold it."""
        return self.parents[0].fingerprint() if self.parents else digest(self.count)

    # For speed

    def item(self, index: int) -> Any:
        """One record, by a number that is not yet checked."""
        return self.read(as_indices([index], self.count))[0]

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        """Gives these rows of a batch, or all of them, their records."""
        request.put(self.read(indices), rows, None, indices, self)

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Selected(self, names)

    def fields(self, quickly: bool = False) -> list[Name]:
        """`quickly` may leave out those that only a look at every record would find."""
        return list(split_record(self.read(np.zeros(1, np.int64))[0])[1]) if self.count else []

    def check_fields(self, names: Sequence[Name]) -> None:
        """Raises now for a field that is not there, if that takes no user code to find out."""

    def lengths(self, name: Name) -> Indices:
        return self.measure(name, range(self.count))

    def stretches(self, name: Name) -> Lengths:
        """The same, to be read a stretch at a time. Unless overridden, they are all read now."""
        return held(self.lengths(name))

    def lists_lengths(self, name: Name) -> bool:
        """Whether an index has them, so that no record is read for them."""
        return False

    def field_types(self) -> dict[Name, Field] | None:
        """The fields that every record has, and no others, where that is known without a read.

        Lists of numbers are given as the arrays that they batch as.
        """
        return None

    def blocks(self) -> Blocks:
        """Unless overridden, those of the largest parent."""
        found = [parent.blocks() for parent in self.parents] or [even_blocks(self.count, 0)]
        return max(found, key=lambda blocks: blocks.nbytes.sum())

    def shards(self) -> Shards:
        """Unless overridden, those of the largest parent that has as many records."""
        found = [parent.shards() for parent in self.parents if parent.count == self.count]
        found = found or [one_shard(self.count, self.describe())]
        return max(found, key=lambda shards: shards.used.sum())

    def route(self) -> Route | None:
        return None

    def iterate(self, indices: Indices) -> Iterator[Any]:
        """The records one by one. An error comes after the sound records before it."""
        return itertools.chain.from_iterable(self.read_ahead(indices))

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        """As many of the first as fit in `nbytes`, and at least one. They can be taken once."""
        if not self.native:  # Their sizes are not known before they are read.
            return self.read(indices[:1])
        return self.filled(indices).stream(nbytes)

    # Derived

    def filled(self, indices: Indices, collation: Collation | None = None) -> Request:
        request = Request(len(indices), collation)
        if collation is not None and self.native and (suffixes := collation.suffixes):
            request.alternatives = by_suffix(suffixes, self._known_fields)
        if collation is not None and collation.reads_parts:
            with reading_parts():
                self.fill(request, indices, None)
        else:
            self.fill(request, indices, None)
        return request

    @functools.cached_property
    def _known_fields(self) -> frozenset[Name]:
        return frozenset(self.fields(quickly=True))

    def request(self, indices: Any, collation: Collation) -> Request:
        return self.filled(as_indices(indices, self.count), collation)

    def read_ahead(self, indices: Indices) -> Iterator[Collection[Any]]:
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

    def measure(self, name: Name, indices: Any, axis: int = 0) -> Indices:
        """`lengths` the slow way, by looking at each record."""
        lengths = np.empty(len(indices), np.int64)
        reader = self.select((name,)) if "." in str(name) else self  # which follows a path
        step = _LENGTHS_AT_ONCE if self.native else 64
        for start in range(0, len(indices), step):
            chunk = as_indices(indices[start : start + step], self.count)
            found = reader.filled(chunk).lengths(name, axis)
            for k in np.flatnonzero(found < 0):
                value = split_record(reader.read(chunk[k : k + 1])[0])[1][name]
                try:
                    found[k] = np.shape(value)[axis] if axis else len(value)
                except (TypeError, IndexError, ValueError):
                    where, lacks = place(None, chunk[k]), f"axis {axis}" if axis else "length"
                    raise ValueError(f"{where}: field {name!r} has no {lacks}") from None
            lengths[start : start + step] = found
        return lengths

    def shapes(self, indices: Indices) -> list[dict[Name, tuple[Field, list[int]]]]:
        """These records' fields and their dimensions, with as little read as can be."""
        return self.filled(indices).shapes()

    def fetch_ahead(self, indices: Indices) -> None:
        """Brings what these records need from a store into the cache. It runs no user's code."""
        for parent, within, _ in self.origins(indices):
            parent.fetch_ahead(np.sort(within))

    def locate(self, index: int) -> list[Place]:
        origins = self.origins(np.array([index], np.int64))
        return [at for parent, within, _ in origins for k in within for at in parent.locate(int(k))]

    def has(self, name: Hidden) -> bool:
        return self.keeps_keys and any(parent.has(name) for parent in self.parents)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        """Keys or properties, with None for a record that has none."""
        values: list[Any] = [None] * len(indices)
        for parent, within, positions in self.origins(indices) if self.keeps_keys else ():
            if parent.has(name):
                found = parent.hidden(name, within)
                if positions is None:
                    return found
                for position, value in zip(positions.tolist(), found, strict=True):
                    values[position] = value
        return values

    def metadata(self) -> dict[str, Any]:
        return merged(parent.metadata() for parent in self.parents)

    def signature(self) -> Signature:
        return joined_signatures(parent.signature() for parent in self.parents)

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        """All the files that its records come from."""
        return [files for parent in self.parents for files in parent.shard_sets()]

    def ancestry(self) -> Iterator[Reader]:
        """This reader, and all that it is a view of."""
        yield self
        for parent in self.parents:
            yield from parent.ancestry()


class Selected(Reader):
    """Some of the fields of a reader that can only give them all."""

    def __init__(self, parent: Reader, names: tuple[Name, ...]) -> None:
        super().__init__(parent.count, parent)
        self._selection = (names,)

    def read(self, indices: Indices) -> list[Any]:
        return [select_record(record, self._selection) for record in self.parents[0].read(indices)]

    def iterate(self, indices: Indices) -> Iterator[Any]:
        return (select_record(one, self._selection) for one in self.parents[0].iterate(indices))

    def describe(self) -> str:
        return self.parents[0].describe()


def require_fields(names: Iterable[Name], present: Collection[Name]) -> None:
    if missing := [name for name in names if top_field(name, present) not in present]:
        raise missing_field(missing[0], present)


def digest(*parts: Any) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


def joined_signatures(signatures: Iterable[Signature]) -> Signature:
    joined = Signature([], [])
    for shards, choices in signatures:
        joined.shards.extend(shards)
        joined.choices.extend(choices)
    return joined
