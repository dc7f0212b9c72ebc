"""A table's column as a field: what the core reads of it, and what it leaves to Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastio._base.layouts import Field
from fastio._base.limits import MAX_RANK, UNPACKED_BYTES
from fastio._base.nests import ANY_SIZE, Level, Nest
from fastio._formats.columns import array_field
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.types import declared_shape, is_encoded, plain_type, tree_of, types_in
from fastio._formats.tables.values import reader_of
from fastio.errors import FormatError


class Column:
    def __init__(self, field: Any) -> None:
        self.name: str = field.name
        self.declared = field
        self.is_encoded = is_encoded(field.type)
        self.plain_type = plain_type(field.type)
        self.tree = tree = tree_of(self.plain_type)
        self.n_nodes = tree.n_nodes
        is_tensor = isinstance(tree.extension, pyarrow().FixedShapeTensorType)
        self._tensor = tree.extension if is_tensor else None
        order = [] if self._tensor is None else self._tensor.permutation or []
        self._is_permuted = order != sorted(order)
        shape = declared_shape(field)
        self.description = tree.describe() + ("" if shape is None else f" of shape {shape}")
        self.field, self.nest = Field(self.name, "object", None, 1), None
        if tree.kind in ("bytes", "str") and tree.extension is None:
            level = Level(tree.offset_nbytes, ANY_SIZE if tree.offset_nbytes else tree.size)
            self.field = Field(self.name, tree.kind, None, 1)
            self.nest = Nest(0, (level,), (level.size,))
        elif (nest := self._as_array(shape)) is not None:
            *_, leaf = tree.walk()
            self.field, self.nest = array_field(self.name, leaf.dtype, len(nest.dims)), nest

    def _as_array(self, shape: list[int | None] | None) -> Nest | None:
        *lists, leaf = self.tree.walk()
        if leaf.kind not in ("number", "bool") or any(tree.kind != "list" for tree in lists):
            return None
        if any(tree.extension not in (None, self._tensor) for tree in self.tree.walk()):
            return None
        sizes = [ANY_SIZE if tree.offset_nbytes else tree.size for tree in lists]
        if shape is not None and len(shape) == len(sizes) and set(sizes) == {ANY_SIZE}:
            sizes = [ANY_SIZE if size is None else int(size) for size in shape]
        elif len(sizes) > 1 and ANY_SIZE in sizes:  # lists of lists
            return None
        dims = sizes if self._tensor is None else self._tensor.shape
        if len(dims) > MAX_RANK or self._is_permuted or not all(0 <= s < 2**62 for s in dims[1:]):
            return None
        levels = tuple(map(Level, [tree.offset_nbytes for tree in lists], sizes))
        null = np.array(np.nan, leaf.dtype).tobytes() if leaf.dtype.kind == "f" else None
        return Nest(0, levels, tuple(dims), leaf.kind == "bool", null)

    def reader(self, first_node: int, path: Sequence[int] = ()) -> Callable[..., list[Any]]:
        read = reader_of(self.tree, itertools.count(first_node), path)
        if self._is_permuted:
            return lambda *where: list(map(self._permuted, read(*where)))
        return read

    def _permuted(self, value: Any) -> Any:
        if value is None or None in value:
            return value
        pa = pyarrow()
        with decoding("its tensor"):
            stored = pa.array([value], self.tree.type)
            return pa.ExtensionArray.from_storage(self._tensor, stored).to_numpy_ndarray()[0].copy()

    def plain(self, array: Any) -> Any:
        """A decoded array of this column, in its plain type."""
        pa = pyarrow()
        array.validate(full=self.is_encoded)
        if not self.is_encoded:
            return array
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if _expanded_nbytes(array) > UNPACKED_BYTES.get():
            raise FormatError(UNPACKED_BYTES.refusal(f"column {self.name!r}, once it is decoded,"))
        if isinstance(array, pa.RunEndEncodedArray) and not is_encoded(array.type.value_type):
            array = pyarrow("compute").run_end_decode(array)
        if isinstance(array, pa.DictionaryArray):
            values = Column(pa.field("", array.type.value_type)).plain(array.dictionary)
            return values.cast(self.plain_type).take(array.indices)
        if any("list_view" in str(one) or "run_end" in str(one) for one in types_in(array.type)):
            # pyarrow has no sound cast of these.
            return pa.array(array.to_pylist(), self.plain_type)
        return array.cast(self.plain_type)


def _expanded_nbytes(array: Any) -> float:
    """Of what a small file can make very large: a dictionary of long values, or long runs."""
    pa, compute = pyarrow(), pyarrow("compute")
    if isinstance(array, pa.RunEndEncodedArray):
        return len(array) * array.values.nbytes / max(len(array.values), 1)
    if not isinstance(array, pa.DictionaryArray):
        return 0
    is_text = tree_of(plain_type(array.type)).kind in ("bytes", "str")
    if is_text and not is_encoded(array.dictionary.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0
    return len(array) * array.dictionary.nbytes / max(len(array.dictionary), 1)
