"""The values that make no array, as pyarrow's `to_pylist` gives them.

They are read from the file through the core, a record at a time, so they need no copy of their
column, and damage is an error instead of a crash.
"""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._core import File, Values
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.types import Tree
from fastio.errors import FormatError

# NumPy makes the same Python values of these as pyarrow does, and costs less for each call.
_TIMES = {f"timestamp[{unit}]": ("i8", f"M8[{unit}]") for unit in ("s", "ms", "us")}
_TIMES["date32[day]"] = ("i4", "M8[D]")


def reader_of(tree: Tree, numbers: Iterator[int], path: Sequence[int] = ()) -> Values:
    """`numbers` counts the nodes. With a `path`, each struct on the way gives only that member."""
    node, kind = next(numbers), tree.kind
    if path and kind == "struct":
        for _ in range(sum(child.n_nodes for child in tree.children[: path[0]])):
            next(numbers)
        member = reader_of(tree.children[path[0]], numbers, path[1:])
        return Values(kind, node, (member,), 0, 0, [0], _only_members)
    children = tuple(reader_of(child, numbers, path) for child in tree.children)
    finish: Any = None if tree.extension is None else functools.partial(_extended, tree)
    detail: Any = None
    if kind == "number":
        detail = tree.dtype
    elif kind == "struct":
        detail = [field.name for field in tree.type]
        finish = finish if len(set(detail)) == len(detail) else _refuse_twins
    elif kind == "fixed":
        kind, detail = "other", functools.partial(_fixed, pyarrow(), tree.type)
        if dtypes := _TIMES.get(str(tree.type)):
            detail = functools.partial(_times, np.dtype(dtypes[0]), np.dtype(dtypes[1]), detail)
    elif kind == "union":
        kind, detail = "other", functools.partial(_unions, tree.type, children)
    return Values(kind, node, children, tree.offset_nbytes, tree.size, detail, finish)


def _only_members(structs: list[Any]) -> list[Any]:
    return [struct and struct[0] for struct in structs]


def _times(stored: Any, dtype: Any, otherwise: Any, data: bytes, *where: Any) -> Any:
    values = np.frombuffer(data, stored).astype(dtype).tolist()
    for value in values:
        if not isinstance(value, datetime.date):  # Python can't hold it.
            return otherwise(data, *where)
    return values


def _fixed(pa: Any, type_: Any, data: bytes, _: File, __: Any, start: int, stop: int) -> Any:
    array = pa.Array.from_buffers(type_, stop - start, [None, pa.py_buffer(data)])
    try:
        return array.to_pylist()
    except (ValueError, ArithmeticError, LookupError):
        return [_sound_value(pa, array[k : k + 1]) for k in range(len(array))]


def _sound_value(pa: Any, array: Any) -> Any:
    """A time that Python can't hold, such as one after the year 9999, is given as NumPy's."""
    try:
        return array[0].as_py()
    except (pa.ArrowException, LookupError) as error:  # such as a time zone that this machine lacks
        raise FormatError(f"pyarrow can't give its {array.type}: {error}") from error
    except (ValueError, ArithmeticError) as error:
        is_ = pa.types
        if is_.is_timestamp(array.type) or is_.is_date(array.type) or is_.is_duration(array.type):
            return array.to_numpy(zero_copy_only=False)[0]
        raise FormatError(f"Python can't hold its {array.type}: {error}") from error


def _unions(
    type_: Any, children: tuple[Values, ...], codes: bytes, file: File, nodes: Any, *ends: int
) -> Any:
    places: Any = range(*ends)
    if type_.mode == "dense":
        places = np.frombuffer(children[0](file, nodes, *ends), np.int32).tolist()
        children = children[1:]
    by_code = dict(zip(type_.type_codes, children, strict=True))
    if not by_code.keys() >= set(codes):
        raise ValueError("it has a type that its union lacks, so the file is damaged")
    return [
        by_code[code](file, nodes, at, at + 1)[0] for code, at in zip(codes, places, strict=True)
    ]


def _extended(tree: Tree, values: list[Any]) -> Any:
    pa = pyarrow()
    with decoding("its value"):
        storage = pa.array(values, tree.type)
        return pa.ExtensionArray.from_storage(tree.extension, storage).to_pylist()


def _refuse_twins(_: list[Any]) -> Any:
    raise FormatError("it is a struct with two members of one name, which no dict can hold")
