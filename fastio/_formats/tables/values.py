"""The values that make no array, as pyarrow's `to_pylist` gives them.

They are read from the file through the core, a record at a time, so they need no copy of their
column, and damage is an error instead of a crash.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.types import Tree
from fastio.errors import FormatError

Nodes = list[list[int]]  # a length, and the places of the validity bits and the data
Read = Callable[[File, Nodes, int, int], Any]  # gives the entries from a start to a stop

_OUTSIDE = "its offsets point outside their buffer, so the file is damaged"


def reader_of(tree: Tree, numbers: Iterator[int] | None = None) -> Read:
    """`numbers` counts the nodes."""
    numbers = numbers or itertools.count()
    own = next(numbers)
    contents = _contents(tree, own, [reader_of(child, numbers) for child in tree.children])
    is_free = not (tree.size if not tree.children else tree.offset_nbytes)  # It may take no bytes.

    def read(file: File, nodes: Nodes, start: int, stop: int) -> Any:
        length, validity, _ = nodes[own]
        if not 0 <= start <= stop <= length:
            raise ValueError(_OUTSIDE)
        if start == stop:
            return b"" if tree.kind == "raw" else []
        if is_free and stop - start > 4096 and 64 * (stop - start) > UNPACKED_BYTES.get():
            raise FormatError(UNPACKED_BYTES.refusal(f"a list of {stop - start:,} values"))
        valid = None if validity < 0 else _bits(file, validity, start, stop)
        if valid is None or all(valid):
            return contents(file, nodes, start, stop)
        values: list[Any] = []
        for is_valid, run in itertools.groupby(valid):  # What lies under a null may be anything.
            end = start + len(list(run))
            values += contents(file, nodes, start, end) if is_valid else [None] * (end - start)
            start = end
        return values

    return read if tree.extension is None else _as_extension(tree, read)


def _bits(file: File, offset: int, start: int, stop: int) -> list[bool]:
    data = file.read(offset + start // 8, (stop + 7) // 8 - start // 8)
    return [data[at >> 3] >> (at & 7) & 1 == 1 for at in range(start & 7, stop - (start & ~7))]


def _contents(tree: Tree, own: int, children: list[Read]) -> Read:
    """For entries that are not null."""
    kind, nbytes = tree.kind, tree.size // 8

    def stored(file: File, nodes: Nodes, start: int, stop: int) -> bytes:
        return file.read(nodes[own][2] + start * nbytes, (stop - start) * nbytes)

    def fixed(file: File, nodes: Nodes, start: int, stop: int) -> Any:
        buffers = [None, pa.py_buffer(stored(file, nodes, start, stop))]
        return pa.Array.from_buffers(tree.type, stop - start, buffers).to_pylist()

    def structs(file: File, nodes: Nodes, start: int, stop: int) -> list[Any]:
        columns = [child(file, nodes, start, stop) for child in children]
        rows = zip(*columns, strict=True) if columns else [()] * (stop - start)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def unions(file: File, nodes: Nodes, start: int, stop: int) -> list[Any]:
        by_code = dict(zip(tree.type.type_codes, children[-tree.type.num_fields :], strict=False))
        places: Any = range(start, stop)
        if tree.type.mode == "dense":
            places = np.frombuffer(children[0](file, nodes, start, stop), np.int32).tolist()
        codes = stored(file, nodes, start, stop)
        if not by_code.keys() >= set(codes):
            raise ValueError("it has a type that its union lacks, so the file is damaged")
        return [
            by_code[code](file, nodes, at, at + 1)[0]
            for code, at in zip(codes, places, strict=True)
        ]

    pa = pyarrow()
    if kind == "null":
        return lambda file, nodes, start, stop: [None] * (stop - start)
    if kind == "bool":
        return lambda file, nodes, start, stop: _bits(file, nodes[own][2], start, stop)
    if kind == "number":
        dtype = tree.dtype
        return lambda *where: np.frombuffer(stored(*where), dtype).tolist()
    if kind == "struct":
        names = [field.name for field in tree.type]
        if len(set(names)) < len(names):
            return _refuse_twins
        return structs
    return {"raw": stored, "fixed": fixed, "union": unions}.get(kind) or _lists(
        tree, own, *children
    )


def _refuse_twins(*_: Any) -> Any:
    raise FormatError("it is a struct with two members of one name, which no dict can hold")


def _lists(tree: Tree, own: int, child: Read) -> Read:
    kind, width, size = tree.kind, tree.offset_nbytes, tree.size
    code = "q" if width == 8 else "i"

    def lists(file: File, nodes: Nodes, start: int, stop: int) -> list[Any]:
        if width:
            data = file.read(nodes[own][2] + start * width, (stop - start + 1) * width)
            bounds: Any = struct.unpack(f"<{stop - start + 1}{code}", data)
        else:
            bounds = [at * size for at in range(start, stop + 1)]
        first = bounds[0]
        items = child(file, nodes, first, bounds[-1])
        if kind == "map":
            items = [item and tuple(item.values()) for item in items]
        if stop - start == 1:
            return [items.decode() if kind == "str" else items]
        if sorted(bounds) != list(bounds):
            raise ValueError(_OUTSIDE)
        values = [items[low - first : high - first] for low, high in itertools.pairwise(bounds)]
        return list(map(bytes.decode, values)) if kind == "str" else values

    return lists


def _as_extension(tree: Tree, read: Read) -> Read:
    def extended(*where: Any) -> Any:
        pa, values = pyarrow(), read(*where)
        with decoding("its value"):
            return pa.ExtensionArray.from_storage(
                tree.extension, pa.array(values, tree.type)
            ).to_pylist()

    return extended
