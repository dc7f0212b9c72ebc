"""The view behind `fastio.merge`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.field_paths import top_field, top_fields
from fastio._base.layouts import Field, Layout, Name, Selection, layout_of
from fastio._base.records import Single, select_record
from fastio._core import Merging, Request, add_array, prepare_member
from fastio._formats import TABLE_FORMATS
from fastio._views.concat import Concat
from fastio._views.numbering import Indices
from fastio._views.reader import Reader, Signature, digest, joined_signatures, require_fields

_NAME_IT = "name it, as in merge({'x': ds})"


class ArrayRows(Reader):
    """An array in memory, whose records are its rows."""

    native = True

    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__(len(array))
        self.array = np.require(array, requirements=["C", "A"])

    def read(self, indices: Indices) -> list[Any]:
        return list(self.array[indices])

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        add_array(request, self.array, indices, rows)

    def describe(self) -> str:
        return "an array"


def member_of(request: Request, reader: Reader, indices: Indices) -> Request:
    """These records, as rows that are to be merged into a request."""
    member = Request(len(indices))
    prepare_member(member, request)
    reader.fill(member, indices, None)
    return member


class Merged(Reader):
    """Each member has a name, under which its whole record goes, or None to give its own fields.

    `unused` has the numbers of those without a name that have none of the selected fields.
    """

    def __init__(
        self,
        members: Sequence[tuple[Name | None, Reader]],
        selection: Selection = (),
        unused: frozenset[int] = frozenset(),
    ) -> None:
        super().__init__(members[0][1].count, *(reader for _, reader in members))
        self.members, self.selection = list(members), selection
        self.native = all(reader.native for _, reader in members)
        self._unused = unused
        self._wanted = [
            one for k, one in enumerate(members) if k not in unused and self._is_wanted(one[0])
        ]
        self._merging = Merging(
            functools.partial(_merged_layout, [name for name, _ in self._wanted]), selection
        )
        for name, reader in members:
            if reader.count != self.count:
                first, other = (
                    reader.describe() if name is None else repr(name)
                    for name, reader in (members[0], (name, reader))
                )
                raise ValueError(
                    f"can't merge {first}, of {self.count:,} records, with {other}, of"
                    f" {reader.count:,}"
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return Merged, (self.members, self.selection, self._unused)

    def check_names(self) -> None:
        for name, reader in self.members:
            if name is None and not all(
                isinstance(field, str | bytes) for field in reader.fields(quickly=True)
            ):
                raise ValueError(f"the records of {reader.describe()} are no dicts; {_NAME_IT}")
        for field, count in Counter(self.fields(quickly=True)).items():
            if count > 1:
                raise ValueError(f"the field {field!r} comes twice; ds.select can leave one out")

    def _is_wanted(self, member: Name | None) -> bool:
        if member is None or not self.selection:
            return True
        return any(top_field(name, [member]) == member for name in self.selection[0])

    def read(self, indices: Indices) -> list[Any]:
        return self._joined(indices, (reader.read(indices) for _, reader in self._wanted))

    def read_some(self, indices: Indices, nbytes: int) -> Collection[Any]:
        if self.native:
            return super().read_some(indices, nbytes)
        found = []
        for _, reader in self._wanted:  # Each member knows how many of its own records fit.
            found.append(list(reader.read_some(indices, nbytes)))
            indices = indices[: len(found[-1])]
        return self._joined(indices, (values[: len(indices)] for values in found))

    def _joined(self, indices: Indices, found: Iterable[list[Any]]) -> list[Any]:
        """`found` has the records of each member that is wanted."""
        records: list[dict[Name, Any]] = [{} for _ in range(len(indices))]
        for (name, reader), values in zip(self._wanted, found, strict=True):
            for record, value, index in zip(records, values, indices, strict=True):
                if name is None and not isinstance(value, Mapping):
                    raise ValueError(
                        f"record {index} of {reader.describe()} is no dict; {_NAME_IT}"
                    )
                for field, item in value.items() if name is None else [(name, value)]:
                    if field in record:
                        raise ValueError(f"record {index}: the field {field!r} comes twice")
                    record[field] = item
        return (
            [select_record(record, self.selection) for record in records]
            if self.selection
            else records
        )

    def fill(self, request: Request, indices: Indices, rows: Indices | None) -> None:
        # Under a random map each row comes alone, and is not worth a request for each member.
        if self._wanted and (self.native or len(indices) > 1):
            members = [_rows_of(request, *member, indices) for member in self._wanted]
            if self._merging.merge(request, members, indices, rows):
                return
        super().fill(request, indices, rows)

    def fetch_ahead(self, indices: Indices) -> None:
        for _, reader in self._wanted:
            reader.fetch_ahead(indices)

    def select(self, names: tuple[Name, ...]) -> Reader:
        """Tables are told which columns are wanted, or else they would decode them all."""
        fields = dict.fromkeys(self.fields(quickly=True) if self.native else ())
        if len(self.selection) > 1 or not fields.keys() >= set(top_fields(names, fields)):
            return Merged(self.members, (*self.selection, names), self._unused)
        members, unused = list(self.members), set(self._unused)
        fields = dict.fromkeys(_names_in(self._wanted, True))
        for k, (name, reader) in enumerate(members):
            if name is None and k not in unused and is_table(reader):
                own = set(reader.fields(quickly=True))
                if chosen := tuple(one for one in names if top_field(one, fields) in own):
                    members[k] = None, reader.select(chosen)
                else:
                    unused.add(k)
        return Merged(members, (names,), frozenset(unused))

    def with_members(self, change: Callable[[Reader], Reader | None]) -> Merged | None:
        """With those that give their own fields changed, or None if `change` gives only None."""
        found = [change(reader) if name is None else None for name, reader in self.members]
        if all(one is None for one in found):
            return None
        pairs = zip(self.members, found, strict=True)
        members = [(name, old if new is None else new) for (name, old), new in pairs]
        return Merged(members, self.selection, self._unused)

    def fields(self, quickly: bool = False) -> list[Name]:
        if self.selection:
            return list(self.selection[-1])
        return _names_in(self.members, quickly)

    def check_fields(self, names: Sequence[Name]) -> None:
        if self.native or self.selection:
            require_fields(names, self.fields())

    def lengths(self, name: Name) -> Indices:
        self.check_fields([name])
        for own, reader in self.members:
            if own is None and name in reader.fields(quickly=True):
                return reader.lengths(name)
        return super().lengths(name)

    def fingerprint(self) -> str:
        return digest("merge", *(reader.fingerprint() for _, reader in self.members))

    def signature(self) -> Signature:
        """Side by side, the members' order does not matter."""
        return joined_signatures(sorted(reader.signature() for reader in self.parents))

    def describe(self) -> str:
        return f"{len(self.members):,} datasets merged"


def _rows_of(request: Request, name: Name | None, reader: Reader, indices: Indices) -> Request:
    """A member's. Those of stored data stay unread, since a rule may need only a part of each."""
    if name is None or reader.native:
        rows = member_of(request, reader, indices)
        if name is None or isinstance(reader, ArrayRows):
            return rows
        if all(layout.form == "single" for layout in set(rows.layouts())):
            return rows
    rows = Request(len(indices))
    rows.put(list(map(Single, reader.read(indices))), None, None, indices, reader)
    return rows


def _names_in(members: Sequence[tuple[Name | None, Reader]], quickly: bool) -> list[Name]:
    return [one for name, r in members for one in (r.fields(quickly) if name is None else [name])]


def is_table(reader: Reader) -> bool:
    """Whether its records come from tables, and all have the same fields."""
    for view in reader.ancestry():
        if isinstance(view, Concat) and len({frozenset(p.fields(True)) for p in view.parents}) > 1:
            return False
    sets = reader.shard_sets()
    return bool(sets) and all(files.format in TABLE_FORMATS for files, _ in sets)


def _merged_layout(
    names: list[Name | None], layouts: list[Layout], numbers: list[dict[Name, int]]
) -> tuple[Layout, list[tuple[int, int]]] | None:
    """None unless the fields can simply be put side by side. `Merged.read` then says why not."""
    fields: dict[Name, tuple[Field, tuple[int, int]]] = {}
    for member, (name, layout, own) in enumerate(zip(names, layouts, numbers, strict=True)):
        named = own if name is None else {name: own.get(0, 0)}
        if layout.form != ("dict" if name is None else "single") or fields.keys() & named.keys():
            return None
        fields |= {n: (layout.fields[f]._replace(name=n), (member, f)) for n, f in named.items()}
    return layout_of("dict", [field for field, _ in fields.values()]), [
        at for _, at in fields.values()
    ]
