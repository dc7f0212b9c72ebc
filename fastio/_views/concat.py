"""The view behind `fastio.concat`."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, joined
from fastio._base.classes import joint_classes
from fastio._base.layouts import Field, Name, Selection
from fastio._base.shards import Shards, joined_shards
from fastio._core import Request, as_index, by_member, runs_of_members
from fastio._storage import cache
from fastio._views.joint_catalog import JointCatalog
from fastio._views.lengths import Lengths, joined_lengths
from fastio._views.mapped import Mapped
from fastio._views.numbering import Indices, gather, starts_of
from fastio._views.reader import Origin, Reader, Route, digest
from fastio._views.shard_set import ShardSet
from fastio._views.sliced import Sliced

_MEMBER = -1


class Concat(Reader):
    """A concat of concats is one concat of all their members."""

    def __init__(self, members: Sequence[Reader], nesting: list[int]) -> None:
        super().__init__(sum(member.count for member in members), *members)
        # How they were joined, which saved states depend on. It is in postfix: _MEMBER stands for
        # the next member, and any other number for a concat of the last so many.
        self.nesting = nesting
        self.starts = starts_of([member.count for member in members])
        self.native = all(member.native for member in members)

    @classmethod
    def of(cls, readers: Sequence[Reader]) -> Concat:
        members: list[Reader] = []
        nesting: list[int] = []
        for reader in readers:
            members += reader.parents if isinstance(reader, Concat) else [reader]
            nesting += reader.nesting if isinstance(reader, Concat) else [_MEMBER]
        joined = cls(members, [*nesting, len(readers)])
        joined.classes()
        return joined

    def __reduce__(self) -> tuple[Any, ...]:
        return Concat, (self.parents, self.nesting)

    @functools.cached_property
    def _joint(self) -> JointCatalog:
        return JointCatalog([member.route() for member in self.parents], self.starts)

    @functools.cached_property
    def _sliced(self) -> tuple[Sliced, list[Any], Concat] | None:
        """If the members all make their rows from runs alike, one request reads the runs of all.

        It gives a member to join them, what finds each one's runs, and their records end to end.
        """
        members = [member for member in self.parents if isinstance(member, Sliced)]
        if not self.native or not 1 < len(members) == len(self.parents):
            return None
        if not all(member.joins_like(members[0]) for member in members):
            return None
        nesting = [_MEMBER] * len(members) + [len(members)]
        records = Concat([member.records for member in members], nesting)
        return members[0], [member.runs for member in members], records

    def origins(self, indices: Indices) -> list[Origin]:
        return [Origin(self.parents[k], *rest) for k, *rest in by_member(self.starts, indices)]

    @functools.cached_property
    def _firsts(self) -> list[int]:
        return self.starts.tolist()  # type: ignore[no-any-return]

    def item(self, index: int) -> Any:
        index = as_index(index, self.count)
        k = bisect.bisect_right(self._firsts, index) - 1
        return self.parents[k].item(index - self._firsts[k])

    def read(self, indices: Indices) -> list[Any]:
        catalog, numbers, others = self._joint.split(indices)
        if catalog is not None and others is None:
            return catalog.read(numbers)
        return gather(self.starts, indices, lambda k, within: self.parents[k].read(within))

    def iterate(self, indices: Indices) -> Iterator[Any]:
        if self.native:
            return super().iterate(indices)
        # Each member reads ahead in its own share of the records.
        streams, owners = {}, np.empty(len(indices), np.int64)
        for k, within, positions in by_member(self.starts, indices):
            streams[k], owners[positions] = self.parents[k].iterate(within), k
        return _in_turns(streams, owners.tolist())

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        if self._sliced is not None and len(indices):
            first, finders, records = self._sliced
            groups = by_member(self.starts, indices)
            runs, within, positions = runs_of_members(groups, finders, records.starts)
            first.join(
                request, runs, records, within, positions if rows is None else rows[positions]
            )
            return
        catalog, numbers, others = self._joint.split(indices)
        if catalog is not None:
            cache.make_way()
            if others is None:
                request.add(catalog, numbers, rows)
                return
            rows = np.arange(len(indices)) if rows is None else rows
            request.add(catalog, numbers[~others], rows[~others])
            indices, rows = indices[others], rows[others]
        for k, within, positions in by_member(self.starts, indices):
            self.parents[k].fill(request, within, positions if rows is None else rows[positions])

    def route(self) -> Route | None:
        stored: list[tuple[ShardSet, Selection]] = []
        for member in self.parents:
            route = member.route()
            if route is None or route.chosen is not None:
                return None
            stored += route.stored
        return Route(tuple(stored), None)

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Concat([member.select(names) for member in self.parents], self.nesting)

    def fields(self, quickly: bool = False) -> list[Name]:
        return list({name: None for member in self.parents for name in member.fields(quickly)})

    def check_fields(self, names: Sequence[Name]) -> None:
        for member in self.parents:
            member.check_fields(names)

    def lengths(self, name: Name) -> Indices:
        return np.concatenate([np.empty(0, np.int64), *(m.lengths(name) for m in self.parents)])

    def stretches(self, name: Name) -> Lengths:
        return joined_lengths([member.stretches(name) for member in self.parents])

    def lists_lengths(self, name: Name) -> bool:
        return all(member.lists_lengths(name) for member in self.parents)

    def field_types(self) -> dict[Name, Field] | None:
        first, *others = [member.field_types() for member in self.parents] or [None]
        return first if all(other == first for other in others) else None

    def metadata(self) -> dict[str, Any]:
        return {**super().metadata(), **self.classes()}

    def classes(self) -> dict[str, Any]:
        """Raises if the members number them differently. A function may have renumbered its own."""
        stored = {
            id(files): files
            for member in self.parents
            if not any(isinstance(view, Mapped) for view in member.ancestry())
            for files, _ in member.shard_sets()
        }
        members = stored.values() if len(stored) > 1 else ()
        return joint_classes((files.paths[0], files.metadata()) for files in members)

    def fingerprint(self) -> str:
        members = iter(self.parents)
        stack: list[str] = []
        for count in self.nesting:
            if count == _MEMBER:
                stack.append(next(members).fingerprint())
            else:
                first = len(stack) - count
                stack[first:] = [digest(*stack[first:])]
        return stack[0]

    def blocks(self) -> Blocks:
        return joined([member.blocks() for member in self.parents])

    def shards(self) -> Shards:
        return joined_shards([member.shards() for member in self.parents])

    def describe(self) -> str:
        return f"{self.nesting[-1]:,} datasets joined"


def _in_turns(streams: dict[int, Iterator[Any]], owners: list[int]) -> Iterator[Any]:
    last = {k: position for position, k in enumerate(owners)}
    for position, k in enumerate(owners):
        # A stream holds on to the records that it read last, so it goes with its last one.
        yield next(streams.pop(k) if last[k] == position else streams[k])
