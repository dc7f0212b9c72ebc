"""The view behind `fastio.merge`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.field_paths import top_field
from fastio._base.layouts import Field, Layout, Name, Selection, layout_of
from fastio._base.records import select_record
from fastio._core import Merging, Request, add_array, prepare_member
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
    """Each member has a name, under which its whole record goes, or None to give its own fields."""

    def __init__(
        self, members: Sequence[tuple[Name | None, Reader]], selection: Selection = ()
    ) -> None:
        super().__init__(members[0][1].count, *(reader for _, reader in members))
        self.members, self.selection = list(members), selection
        self.native = all(reader.native for _, reader in members)
        self._merging = Merging(
            functools.partial(_merged_layout, [name for name, _ in members]), selection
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
        return Merged, (self.members, self.selection)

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
        records: list[dict[Name, Any]] = [{} for _ in range(len(indices))]
        for name, reader in self.members:
            if not self._is_wanted(name):
                continue
            for record, value, index in zip(records, reader.read(indices), indices, strict=True):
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
        if self.native:
            members = [member_of(request, reader, indices) for reader in self.parents]
            if self._merging.merge(request, members, indices, rows):
                return
        super().fill(request, indices, rows)

    def fetch_ahead(self, indices: Indices) -> None:
        for name, reader in self.members:
            if self._is_wanted(name):
                reader.fetch_ahead(indices)

    def select(self, names: tuple[Name, ...]) -> Reader:
        return Merged(self.members, (*self.selection, names))

    def fields(self, quickly: bool = False) -> list[Name]:
        if self.selection:
            return list(self.selection[-1])
        return [
            field
            for name, r in self.members
            for field in (r.fields(quickly) if name is None else [name])
        ]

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
