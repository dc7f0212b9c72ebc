"""The view behind `fastio.concat`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.blocks import Blocks, joined
from fastio._base.classes import joint_classes
from fastio._base.layouts import Hidden, Name, Selection
from fastio._base.records import merged
from fastio._core import Request, by_member
from fastio._reading.joint_catalog import JointCatalog
from fastio._reading.mapped import Mapped
from fastio._reading.numbering import Indices, gather, starts_of
from fastio._reading.reader import Marks, Place, Reader, Route, digest
from fastio._reading.shard_set import ShardSet

_MEMBER = -1


class Concat(Reader):
    """A concat of concats is one concat of all their members."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        members: list[Reader] = []
        # How they were joined, which saved states depend on. It is in postfix: _MEMBER stands for
        # the next member, and any other number for a concat of the last so many.
        nesting: list[int] = []
        for reader in readers:
            members += reader.members if isinstance(reader, Concat) else [reader]
            nesting += reader.nesting if isinstance(reader, Concat) else [_MEMBER]
        self._begin(members, [*nesting, len(readers)])
        self.classes()

    def _begin(self, members: list[Reader], nesting: list[int]) -> None:
        self.members = members
        self.nesting = nesting
        self.count = sum(member.count for member in members)
        self.starts = starts_of([member.count for member in members])
        self.native = all(member.native for member in members)
        self._joint: JointCatalog | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_joint": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "parts" in state:  # from release 0.1
            members = state.pop("parts")
            state.update(members=members, nesting=[*[_MEMBER] * len(members), len(members)])
        vars(self).update(state, _joint=None)

    def _catalog(self) -> JointCatalog:
        joint = self._joint
        if joint is None or joint.released:
            joint = self._joint = JointCatalog([m.route() for m in self.members], self.starts)
        return joint

    def read(self, indices: Indices) -> list[Any]:
        catalog, numbers, others = self._catalog().split(indices)
        if catalog is not None and others is None:
            return catalog.read(numbers)
        return gather(self.starts, indices, lambda k, within: self.members[k].read(within))

    def iterate(self, indices: Indices) -> Iterator[Any]:
        if self.native:
            return super().iterate(indices)
        # Each member reads ahead in its own share of the records.
        streams, owners = {}, np.empty(len(indices), np.int64)
        for k, within, positions in by_member(self.starts, indices):
            streams[k], owners[positions] = self.members[k].iterate(within), k
        return _in_turns(streams, owners.tolist())

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        catalog, numbers, others = self._catalog().split(indices)
        if catalog is not None:
            if others is None:
                request.add(catalog, numbers, rows)
                return
            rows = np.arange(len(indices)) if rows is None else rows
            request.add(catalog, numbers[~others], rows[~others])
            indices, rows = indices[others], rows[others]
        for k, within, positions in by_member(self.starts, indices):
            self.members[k].fill(request, within, positions if rows is None else rows[positions])

    def fetch_ahead(self, indices: Indices) -> None:
        for k, within, _ in by_member(self.starts, indices):
            self.members[k].fetch_ahead(within)

    def route(self) -> Route | None:
        stored: list[tuple[ShardSet, Selection]] = []
        for member in self.members:
            route = member.route()
            if route is None or route.chosen is not None:
                return None
            stored += route.stored
        return Route(tuple(stored), None)

    def select(self, names: tuple[Name, ...]) -> Reader:
        selected = Concat([])
        selected._begin([member.select(names) for member in self.members], self.nesting)
        return selected

    def fields(self, quickly: bool = False) -> list[Name]:
        return list({name: None for member in self.members for name in member.fields(quickly)})

    def check_fields(self, names: Sequence[Name]) -> None:
        for member in self.members:
            member.check_fields(names)

    def lengths(self, name: Name) -> Indices:
        return np.concatenate([np.empty(0, np.int64), *(m.lengths(name) for m in self.members)])

    def locate(self, index: int) -> list[Place]:
        k = int(self.starts.searchsorted(index, "right")) - 1
        return self.members[k].locate(index - int(self.starts[k]))

    def has(self, name: Hidden) -> bool:
        return any(member.has(name) for member in self.members)

    def hidden(self, name: Hidden, indices: Indices) -> list[Any]:
        return gather(self.starts, indices, lambda k, within: self.members[k].hidden(name, within))

    def metadata(self) -> dict[str, Any]:
        return {**merged(member.metadata() for member in self.members), **self.classes()}

    def classes(self) -> dict[str, Any]:
        """Raises if the members number them differently. A function may have renumbered its own."""
        stored = {
            id(files): files
            for member in self.members
            if not _runs_a_function(member)
            for files, _ in member.shard_sets()
        }
        members = stored.values() if len(stored) > 1 else ()
        return joint_classes((files.paths[0], files.metadata()) for files in members)

    def fingerprint(self) -> str:
        members = iter(self.members)
        stack: list[str] = []
        for count in self.nesting:
            if count == _MEMBER:
                stack.append(next(members).fingerprint())
            else:
                first = len(stack) - count
                stack[first:] = [digest(*stack[first:])]
        return stack[0]

    def marks(self) -> Marks:
        marks = [member.marks() for member in self.members]
        return Marks([s for m in marks for s in m.shards], [c for m in marks for c in m.choices])

    def blocks(self) -> Blocks:
        return joined([member.blocks() for member in self.members])

    def shard_sets(self) -> list[tuple[ShardSet, Selection]]:
        return [files for member in self.members for files in member.shard_sets()]

    def describe(self) -> str:
        return f"{self.nesting[-1]:,} datasets joined"


def _runs_a_function(reader: Reader) -> bool:
    parent = getattr(reader, "parent", None)
    return isinstance(reader, Mapped) or (parent is not None and _runs_a_function(parent))


def _in_turns(streams: dict[int, Iterator[Any]], owners: list[int]) -> Iterator[Any]:
    last = {k: position for position, k in enumerate(owners)}
    for position, k in enumerate(owners):
        # A stream holds on to the records that it read last, so it goes with its last one.
        yield next(streams.pop(k) if last[k] == position else streams[k])
