"""One type for a column whose type was inferred shard by shard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastio._formats.tables.columns import Column
from fastio._formats.tables.library import pyarrow
from fastio._formats.tables.types import declared_shape, with_fields
from fastio.errors import CorruptDataError, FormatError

Path = tuple[str, ...]  # a column's name, then those of the members of structs in it
Labels = dict[Path, list[int]]  # the new number of each class label, where they change


def promoted(columns: Sequence[Column]) -> Any | None:
    """The field that holds the values of all these, or None if there is none."""
    pa = pyarrow()
    typed = [column for column in columns if column.tree.kind != "null"] or columns
    if len({column.description for column in typed}) == 1:
        return typed[0].declared
    if any(declared_shape(column.declared) for column in typed):
        return None
    schemas = [pa.schema([(column.name, column.plain_type)]) for column in typed]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None


def converted(array: Any, type_: Any, path: Path, labels: Labels) -> Any:
    """An array of a plain type in a wider one, and with its new `labels`.

    pyarrow's own casts of structs go by position or by name, depending on its version.
    """
    pa = pyarrow()
    is_ = pa.types
    if is_.is_null(array.type):
        return pa.nulls(len(array), type_)
    if is_.is_struct(type_) and type_.num_fields:
        own = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        members = [
            converted(own.get(f.name, pa.nulls(len(array))), f.type, (*path, f.name), labels)
            for f in type_
        ]
        mask = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(members, fields=list(type_), mask=mask)
    if type_.num_fields == 1 and not is_.is_union(type_):
        items = converted(array.values, type_.field(0).type, path, labels)
        outer = with_fields(array.type, [type_.field(0)])
        buffers = array.buffers()[: outer.num_buffers]
        array = pa.Array.from_buffers(outer, len(array), buffers, -1, array.offset, [items])
    elif path in labels:
        array = _renumbered(labels[path], array)
    try:
        return array.cast(type_)
    except pa.ArrowInvalid as error:
        raise FormatError(
            f"its column {path[0]!r} is read as {type_}, as the other shards need, which can't"
            f" hold a value ({error}); fields= can leave the column out"
        ) from None


def _renumbered(numbers: Sequence[int], array: Any) -> Any:
    """Each label `k` becomes `numbers[k]`. A negative one, which stands for no class, stays."""
    labels = array.fill_null(-1).to_numpy()
    if labels.max(initial=-1) >= len(numbers):
        raise CorruptDataError(f"it has the label {labels.max()}, but {len(numbers)} class names")
    labels = np.where(labels < 0, labels, np.array([*numbers, -1])[np.maximum(labels, -1)])
    return pyarrow().array(labels, mask=array.is_null().to_numpy(zero_copy_only=False))
