"""What the fields of a selection are in a table: columns, members of structs, and stacks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastio._base.field_paths import follow_path, missing_field, top_field, top_fields
from fastio._base.layouts import Field, Selection, layout_of
from fastio._base.nests import Level, Nest
from fastio._batching.conversions import item
from fastio._batching.fields import Unlisted
from fastio._batching.stacks import Stack
from fastio._core import Nesting
from fastio._formats.tables.columns import Column
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.types import Tree, with_fields


class Encoded(NamedTuple):
    """In a selection, a field that a rule decodes. Of Hugging Face's structs it takes the bytes."""

    name: str
    is_guess: bool = False  # The rule was given alone, and prefers a column that is bytes itself.


@dataclass(frozen=True)
class Filled:
    """In a selection, a field whose null integers are `null` in a batch, for `Pad`."""

    name: str
    null: Any


class Member(NamedTuple):
    """A column, or what lies inside it."""

    column: Column
    path: tuple[int, ...] = ()  # which member of each struct on the way
    stands_for_column: bool = False  # which is then read wherever the core can't read the member
    null: bytes | None = (
        None  # the item that the core puts for a null, where it has none of its own
    )

    def trees(self) -> list[Tree]:
        """From the column's to its own."""
        trees = [self.column.tree]
        for k in self.path:
            while trees[-1].kind == "list":
                trees.append(trees[-1].children[0])
            trees.append(trees[-1].children[k])
        return trees

    def inside(self, top: str, name: str) -> Member:
        """As `member_of`. It raises too where only the values could tell."""
        if name == top:
            return self
        tree = self.trees()[-1]
        while tree.kind == "list" and tree.extension is None:
            tree = tree.children[0]
        is_struct = tree.kind == "struct" and tree.extension is None
        keys = [field.name for field in tree.type] if is_struct else []
        key = top_field(name[len(top) + 1 :], keys)
        if keys.count(key) != 1:
            raise missing_field(name, [f"{top}.{key}" for key in keys], f"those inside {top!r}")
        return Member(self.column, (*self.path, keys.index(key))).inside(f"{top}.{key}", name)

    def as_field(self) -> tuple[Field, Nest | None]:
        """Those of a column that held only this, but with the structs among the nest's levels."""
        if self.null is not None:
            own, nest = self._replace(null=None).as_field()
            return own, nest and nest._replace(null=self.null)
        if not self.path:
            return self.column.field, self.column.nest
        above, steps = self.trees()[:-1], list(self.path)
        structs: list[Level | None] = []
        field = above[-1].type.field(steps[-1])
        for tree in reversed(above):
            if tree.kind == "list":
                field = pyarrow().field("", with_fields(tree.type, [field]))
                structs.insert(0, None)
            else:
                skipped = sum(child.n_nodes for child in tree.children[: steps.pop()])
                structs.insert(0, Level(0, 1, skipped))
        alone = Column(field)
        if alone.nest is None:
            return alone.field, None
        lists = iter(alone.nest.levels)
        levels = (*(level or next(lists) for level in structs), *lists)
        return alone.field, alone.nest._replace(levels=levels)

    def values(self, arrays: Mapping[str, Any]) -> Any:
        """Its own of the columns' arrays. No list may be on the way."""
        array = arrays[self.column.name]
        for k in self.path:
            array = array.flatten()[k]
        return array


class StackedColumn(Column):
    """One that is made of others, as each block is decoded."""

    def __init__(self, stack: Stack, members: list[Member]) -> None:
        pa = pyarrow()
        type_ = pa.list_(pa.from_numpy_dtype(stack.dtype), len(members))
        super().__init__(pa.field(stack.name, type_))
        self._stack, self._members = stack, members
        inputs = [(one.column.name, one.column.description, one.path) for one in members]
        self.description += f" of {inputs} or {stack.fill}"
        self.inputs = [member.column for member in members]

    def made_of(self, arrays: Mapping[str, Any], path: str, first: int) -> Any:
        """The arrays start at that file's record `first`."""
        pa, columns = pyarrow(), []
        for member in self._members:
            array = member.values(arrays)
            if not array.null_count or pa.types.is_floating(array.type):
                columns.append((array.to_numpy(zero_copy_only=False), None))
            else:
                array = array.cast(pa.int8()) if array.type in (pa.null(), pa.bool_()) else array
                is_null = array.is_null().to_numpy(zero_copy_only=False)
                columns.append((array.fill_null(0).to_numpy(), is_null))
        rows = self._stack.rows_of(columns, lambda row: (path, first + row))
        return pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), len(columns))


def members_of(columns: Mapping[str, Column], selection: Selection) -> dict[Any, Member]:
    """By the names that a reader sees. Raises ValueError for a name that the types do not have."""
    members: dict[Any, Member] = {name: Member(column) for name, column in columns.items()}
    names: Sequence[Any]
    for names in selection:
        members = dict(_chosen(name, members) for name in names)
    return members


def _chosen(name: Any, members: dict[Any, Member]) -> tuple[Any, Member]:
    if isinstance(name, Stack):
        inputs = [follow_path(column, members, Member.inside) for column in name.columns]
        return name.name, Member(StackedColumn(name, inputs))
    if isinstance(name, Encoded):
        return name.name, _encoded(name, members)
    if isinstance(name, Filled):
        return name.name, _filled(members[name.name], name.null)
    if not isinstance(name, Unlisted):
        return name, follow_path(name, members, Member.inside)
    try:
        return name, follow_path(name.name, members, Member.inside)
    except ValueError:  # The rule then looks for it in each record, and says where it is not.
        (top,) = top_fields([name.name], members)
        return top, members[top]


def _filled(member: Member, null: Any) -> Member:
    _, kind, dtype, _ = member.as_field()[0]
    if kind == "scalar" and dtype is not None and dtype.kind in "iu":
        with contextlib.suppress(ValueError):  # The rule widens the column, or says why it can't.
            return member._replace(null=item(null, dtype))
    return member


def _encoded(field: Encoded, members: dict[Any, Member]) -> Member:
    member = members[field.name]
    tree = member.column.tree
    if member.path or tree.kind != "struct" or tree.extension is not None:
        return member
    if field.is_guess and any(_may_be_file(one.as_field()[0]) for one in members.values()):
        return member
    keys = [one.name for one in tree.type]
    if keys.count("bytes") != 1 or tree.children[keys.index("bytes")].kind != "bytes":
        return member
    return Member(member.column, (keys.index("bytes"),), stands_for_column=True)


def _may_be_file(field: Field) -> bool:
    return field.kind == "bytes" or (field.rank == 1 and field.dtype == np.dtype(np.uint8))


def nesting_of(columns: Sequence[Column], members: Mapping[Any, Member]) -> Nesting:
    """Of these fields, in strips whose nodes are those of these columns, one after another."""
    firsts, n_nodes = {}, 0
    for column in columns:
        firsts[column], n_nodes = n_nodes, n_nodes + column.n_nodes
    fields, nests = [], []
    readers: list[Callable[..., list[Any]]] = []
    for name, member in members.items():
        (field, nest), first = member.as_field(), firsts[member.column]
        fields.append(field._replace(name=name))
        nests.append(nest and nest._replace(first_node=first))
        readers.append(member.column.reader(first, () if member.stands_for_column else member.path))

    def value_of(f: int, file: Any, nodes: Any, row: int) -> Any:
        return readers[f](file, nodes, row, row + 1)[0]

    return Nesting(layout_of("dict", fields), nests, n_nodes, value_of)
