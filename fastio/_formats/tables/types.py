"""Arrow's types, as trees of the few kinds of array that their values lie in."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastio._base.limits import DEPTH
from fastio._formats.tables.library import pyarrow
from fastio.errors import CorruptDataError, FormatError

_HUGGING_FACE = "datasets.features.features.Array"
_EXOTIC = ("string_view", "binary_view", "list_view", "large_list_view", "run_end")


class Tree(NamedTuple):
    """An array, which is one node of a strip. Its children are the nodes after it."""

    # "null", "bool", "number", "fixed" (any other of one width), "list", "map", "struct", "union",
    # "bytes" or "str". The last two have a child, "raw". So has a dense union, for its offsets.
    kind: str
    type: Any
    children: tuple[Tree, ...] = ()
    offset_nbytes: int = 0
    size: int = 0  # a leaf's bits, or the children of each entry where there are no offsets
    extension: Any = None  # a type whose values pyarrow makes from these

    def walk(self) -> Iterator[Tree]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def n_nodes(self) -> int:
        return 1 + sum(child.n_nodes for child in self.children)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind == "bool":
            return np.dtype(bool)
        name = str(self.type)
        return np.dtype({"halffloat": "f2", "float": "f4"}.get(name, name))

    def describe(self) -> str:
        """The same for types whose values are read alike, however they were encoded."""
        inner = [child.describe() for child in self.children if child.kind != "raw"]
        if self.kind in ("struct", "union"):
            inner = [f"{field.name}: {text}" for field, text in zip(self.type, inner, strict=True)]
        if self.extension is not None or not self.children:
            return str(self.type if self.extension is None else self.extension)
        size = f"[{self.size}]" if self.kind == "list" and not self.offset_nbytes else ""
        return self.kind + (f"<{', '.join(inner)}>" if inner else "") + size


def _storage(type_: Any) -> Any:
    return type_.storage_type if isinstance(type_, pyarrow().BaseExtensionType) else type_


def types_in(type_: Any, depth: int = 0) -> Iterator[Any]:
    """It and those inside it, as a record batch lists their arrays."""
    if depth > DEPTH.get():
        raise FormatError(DEPTH.refusal("a column's type"))
    yield (type_ := _storage(type_))
    for k in range(type_.num_fields):
        yield from types_in(type_.field(k).type, depth + 1)


def is_exotic(type_: Any) -> bool:
    """Whether it is an encoding other than a dictionary."""
    return str(type_).startswith(_EXOTIC)


def is_encoded(type_: Any) -> bool:
    return any(pyarrow().types.is_dictionary(one) or is_exotic(one) for one in types_in(type_))


def plain_type(type_: Any) -> Any:
    """The type with the same values and no encoding. It has room for what those expand to."""
    pa = pyarrow()
    if not is_encoded(type_):
        return type_
    type_, is_ = _storage(type_), pa.types
    if is_.is_dictionary(type_) or is_.is_run_end_encoded(type_):
        wide = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
        return wide.get(values := plain_type(type_.value_type), values)
    if not type_.num_fields:
        return pa.large_string() if str(type_) == "string_view" else pa.large_binary()
    fields = [type_.field(k) for k in range(type_.num_fields)]
    return with_fields(type_, [field.with_type(plain_type(field.type)) for field in fields])


def with_fields(type_: Any, fields: list[Any]) -> Any:
    """The same kind of nested type, of other children. A view of lists becomes a large list."""
    pa, is_ = pyarrow(), pyarrow().types
    if is_.is_struct(type_):
        return pa.struct(fields)
    if is_.is_map(type_):
        return pa.map_(*fields[0].type)
    if is_.is_union(type_):
        return pa.union(fields, type_.mode, type_.type_codes)
    if is_.is_fixed_size_list(type_):
        return pa.list_(fields[0], type_.list_size)
    return pa.list_(fields[0]) if is_.is_list(type_) else pa.large_list(fields[0])


def tree_of(type_: Any) -> Tree:
    """For a plain type."""
    pa = pyarrow()
    is_ = pa.types
    if isinstance(type_, pa.BaseExtensionType):
        is_its_storage = type_.extension_name.startswith(_HUGGING_FACE)
        return tree_of(type_.storage_type)._replace(extension=None if is_its_storage else type_)
    children = tuple(tree_of(type_.field(k).type) for k in range(type_.num_fields))
    raw = (Tree("raw", None, size=8),)
    offset_nbytes = 8 if str(type_).startswith("large_") else 4
    if is_.is_string(type_) or is_.is_large_string(type_):
        return Tree("str", type_, raw, offset_nbytes)
    if is_.is_binary(type_) or is_.is_large_binary(type_):
        return Tree("bytes", type_, raw, offset_nbytes)
    if is_.is_fixed_size_binary(type_) and not is_.is_decimal(type_):
        return Tree("bytes", type_, raw, size=type_.byte_width)
    if is_.is_fixed_size_list(type_):
        if type_.list_size < 0:
            raise CorruptDataError(f"its schema is damaged: a list has {type_.list_size} items")
        return Tree("list", type_, children, size=type_.list_size)
    if is_.is_struct(type_):
        return Tree("struct", type_, children)
    if is_.is_union(type_):
        offsets = (Tree("raw", None, size=32),) if type_.mode == "dense" else ()
        return Tree("union", type_, offsets + children, size=8)
    if children:
        return Tree("map" if is_.is_map(type_) else "list", type_, children, offset_nbytes)
    if is_.is_null(type_):
        return Tree("null", type_)
    is_number = is_.is_integer(type_) or is_.is_floating(type_)
    kind = "number" if is_number else "bool" if is_.is_boolean(type_) else "fixed"
    return Tree(kind, type_, size=type_.bit_width)


def declared_shape(field: Any) -> list[int | None] | None:
    """That of Hugging Face's Array2D and its kin, whether or not `datasets` is imported."""
    type_, metadata = field.type, field.metadata or {}
    if getattr(type_, "extension_name", "").startswith(_HUGGING_FACE):
        return list(type_.shape)
    if metadata.get(b"ARROW:extension:name", b"").startswith(_HUGGING_FACE.encode()):
        return list(json.loads(metadata[b"ARROW:extension:metadata"])[0])
    return None
