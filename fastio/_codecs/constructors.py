"""Checked stand-ins for the callables that a pickle of plain data names.

The real ones trust their arguments: `dtype.__setstate__` takes its flags from the file, so that
raw bytes become pointers, and `bytearray(n)` allocates whatever it is told.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastio._base.limits import DEPTH, FIELDS, UNPACKED_BYTES
from fastio._codecs import arrays
from fastio._codecs.arrays import checked_name, checked_shape, from_bytes
from fastio._core import Constructor
from fastio.errors import FormatError

_ALIGNED_STRUCT = 0x80  # in a dtype's flags
_ELEMENT_TYPES = (bool, int, float, complex, str, bytes, type(None), np.generic)


def refusal(what: str) -> FormatError:
    return FormatError(
        f"the pickle holds {what}, and loading it could run code; "
        "pass allow_pickle=True if you trust the file"
    )


class Budget:
    """What one pickle may cost. Its memo lets two bytes stand for a value of any size."""

    __slots__ = ("_free_nbytes", "_nbytes", "_nested", "_steps")

    def __init__(self, pickle_nbytes: int) -> None:
        self._free_nbytes = 8 * pickle_nbytes  # a one-byte opcode may need a pointer
        self._nbytes = 0
        self._steps = 32 * pickle_nbytes + 2**16
        self._nested: dict[int, tuple[Any, int, int]] = {}  # id: the value, its depth, its parts

    def allocate(self, nbytes: int) -> None:
        self._nbytes += nbytes
        beyond = self._nbytes - self._free_nbytes
        if beyond > 0 and beyond > UNPACKED_BYTES.get():
            raise FormatError(UNPACKED_BYTES.refusal("the memory that the pickle asks for"))

    def work(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise FormatError(
                "the pickle repeats shared values far more often than its size allows"
            )

    def check_keys(self, keys: Iterable[Any]) -> None:
        """Hashing a tuple recurses on the C stack, and visits a shared part every time."""
        level = [key for key in keys if type(key) is not str]
        depth = 0
        while level:
            below: list[Any] = []
            for key in level:
                if type(key) in (tuple, frozenset):
                    self.work(len(key))
                    below += key
                elif type(key) is int:
                    self.work(key.bit_length() >> 8)
            level = below
            depth += 1
            if level and depth > DEPTH.get():
                raise FormatError(DEPTH.refusal("the nesting of a key in the pickle"))

    def nests_among(self, items: list[Any]) -> list[Any]:
        return [item for item in items if id(item) in self._nested] if self._nested else []

    def nest(self, value: Any, children: Iterable[Any]) -> int:
        """Count the parts of a dtype or object array. NumPy walks and frees these recursively."""
        depth = parts = 1
        for child in children:
            _, child_depth, child_parts = self._nested.get(id(child), (None, 0, 1))
            depth = max(depth, child_depth + 1)
            parts += child_parts
        if depth > 1 and depth > DEPTH.get():
            raise FormatError(DEPTH.refusal("the nesting of NumPy values in the pickle"))
        self._nested[id(value)] = value, depth, parts
        return parts


def _checked_size(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise ValueError("a dtype has a bad size or offset")
    return value


def _checked_dtype(value: Any) -> np.dtype:
    if not isinstance(value, np.dtype):
        raise ValueError(f"found {type(value).__name__} where a dtype belongs")
    return value


def _raw(budget: Budget, data: Any) -> bytes | bytearray:
    if type(data) not in (bytes, bytearray, str):
        raise ValueError(f"found {type(data).__name__} where bytes belong")
    budget.allocate(len(data))
    return data.encode("latin1") if type(data) is str else data  # str: from Python 2


def _dtype(budget: Budget, state: Any, spec: Any, align: Any = False, copy: Any = True) -> np.dtype:
    spec = checked_name(spec)
    if type(state) is not tuple or len(state) not in (8, 9):
        raise ValueError("a dtype's state has an unknown layout")
    _, order, subarray, names, fields, itemsize, _, flags = state[:8]
    metadata: Any = state[8] if len(state) == 9 else None
    if spec in ("M8", "m8"):
        metadata, (unit, count, *_) = metadata
        if checked_name(unit) != "generic":
            spec += f"[{_checked_size(count)}{checked_name(unit)}]"
    if subarray is not None:
        base, shape = subarray
        dtype = np.dtype((_checked_dtype(base), checked_shape(shape)))
        budget.nest(dtype, [base])
    elif names is not None:
        dtype = _struct(
            budget, names, fields, _checked_size(itemsize), bool(flags & _ALIGNED_STRUCT)
        )
    else:
        dtype = arrays.plain_dtype(checked_name(order) + ("O" if spec in ("O4", "O8") else spec))
    if type(metadata) is dict and metadata:
        budget.work(len(metadata))
        bare, dtype = dtype, np.dtype(dtype, metadata=metadata)
        budget.nest(dtype, [bare])
    return dtype


def _struct(budget: Budget, names: Any, fields: Any, itemsize: int, aligned: bool) -> np.dtype:
    if type(names) is not tuple or type(fields) is not dict:
        raise ValueError("a structured dtype has no fields")
    names = [checked_name(name) for name in names]
    members = [fields[name] for name in names]
    formats = [_checked_dtype(member[0]) for member in members]
    # NumPy compares each object member with every other member, to refuse an overlap.
    budget.work(len(names) + len(names) * sum(dtype.hasobject for dtype in formats) // 64)
    layout: Any = {
        "names": names,
        "formats": formats,
        "offsets": [_checked_size(member[1]) for member in members],
        "titles": [checked_name(member[2]) if len(member) > 2 else None for member in members],
        "itemsize": itemsize,
    }
    if any(member[1] + member[0].itemsize > itemsize for member in members):
        raise ValueError("a member lies outside its structured dtype")
    dtype = np.dtype(layout, align=aligned)
    if budget.nest(dtype, formats) > FIELDS.get():
        raise FormatError(FIELDS.refusal("a structured dtype in the pickle"))
    return dtype


def _string_dtype(budget: Budget, coerce: Any, *missing: Any) -> np.dtype:
    if not hasattr(np.dtypes, "StringDType"):
        raise FormatError("the pickle holds a StringDType, which needs NumPy 2")
    if not missing:
        return np.dtypes.StringDType(coerce=bool(coerce))
    if not isinstance(missing[0], _ELEMENT_TYPES):
        raise ValueError("a StringDType's missing value is not a scalar")
    return np.dtypes.StringDType(coerce=bool(coerce), na_object=missing[0])


def _reconstruct(budget: Budget, state: Any, cls: Any, _shape: Any, _typecode: Any) -> np.ndarray:
    if cls is not NDARRAY:
        raise ValueError("an array's class is not ndarray")
    if type(state) is not tuple or len(state) not in (4, 5):
        raise ValueError("an array's state has an unknown layout")
    shape, dtype, fortran, data = state[-4:]
    if not _checked_dtype(dtype).hasobject:
        return from_bytes(_raw(budget, data), dtype, shape, bool(fortran))
    shape = checked_shape(shape)
    if type(data) is not list or len(data) != math.prod(shape) or dtype.subdtype is not None:
        raise ValueError("an object array's data is not a list of its elements")
    budget.allocate(len(data) * dtype.itemsize)
    budget.work(len(data))
    children: list[Any] = []
    if dtype.kind == "O":
        children = budget.nests_among(data)
        flat = np.fromiter(data, dtype, len(data))
    else:
        flat = np.zeros(len(data), dtype)
        _fill(budget, flat, data, children)
    array = flat.reshape(shape)  # the list is in C order whatever the array's was
    if fortran:
        array = array.copy("F")
    budget.nest(array, children)
    return array


def _fill(budget: Budget, column: np.ndarray, items: list[Any], children: list[Any]) -> None:
    """Store one item a row, member by member, so that NumPy never explores a nested list."""
    dtype = column.dtype
    budget.work(len(items) + 1)
    if column.ndim == 1 and dtype.names is not None:
        if any(type(item) is not tuple or len(item) != len(dtype.names) for item in items):
            raise ValueError("an element does not have its dtype's members")
        for position, name in enumerate(dtype.names):
            _fill(budget, column[name], [item[position] for item in items], children)
        return
    for row, item in enumerate(items):
        if column.ndim > 1:
            fits = type(item) is np.ndarray and item.shape == column.shape[1:]
            fits = fits and item.dtype == dtype and (item.nbytes > 0 or item.size == 0)
        else:
            fits = dtype.kind == "O" or isinstance(item, _ELEMENT_TYPES)
        if not fits:
            raise ValueError("an element does not fit its dtype")
        if isinstance(item, np.ndarray | np.void):
            children.append(item)
        elif dtype.kind == "T" and isinstance(item, str | bytes):
            budget.allocate(len(item))
        column[row] = item


def _frombuffer(
    budget: Budget, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None
) -> np.ndarray:
    array = from_bytes(_raw(budget, data), _checked_dtype(dtype), shape, checked_name(order) == "F")
    return array if axes is None else array.transpose(checked_shape(axes))


def _scalar(budget: Budget, dtype: Any, data: Any) -> Any:
    if not _checked_dtype(dtype).hasobject:
        return arrays.scalar_from_bytes(_raw(budget, data), dtype)
    if type(data) is not np.ndarray or data.shape or data.dtype != dtype or dtype.names is None:
        raise ValueError("a scalar with object members is not given as an array")
    value = data[()]
    budget.nest(value, [data])
    return value


def _members(budget: Budget, items: Any) -> list[Any]:
    if type(items) not in (list, tuple):
        raise ValueError("a set's members are not a list")
    budget.work(len(items))
    budget.check_keys(items)
    return items


def _latin1(budget: Budget, text: Any = b"", encoding: Any = "latin1") -> bytes:
    if checked_name(encoding) not in ("latin1", "latin-1"):
        raise refusal(f"text to encode as {checked_name(encoding)[:40]!r}")
    return bytes(_raw(budget, text))


def _complex(budget: Budget, real: Any = 0.0, imaginary: Any = 0.0) -> complex:
    if type(real) not in (int, float) or type(imaginary) not in (int, float):
        raise ValueError("a complex number's parts are not numbers")
    return complex(real, imaginary)


def _ndarray(budget: Budget, *arguments: Any) -> None:
    raise refusal("a direct call of numpy.ndarray")


def _table() -> dict[tuple[str, str], Constructor]:
    builds: dict[tuple[str, str], Callable[..., Any]] = {
        ("numpy", "dtype"): _dtype,
        ("numpy", "ndarray"): _ndarray,
        ("_codecs", "encode"): _latin1,
    }
    for core in ("numpy.core", "numpy._core"):
        builds[f"{core}.multiarray", "_reconstruct"] = _reconstruct
        builds[f"{core}.multiarray", "scalar"] = _scalar
        builds[f"{core}.numeric", "_frombuffer"] = _frombuffer
        builds[f"{core}._internal", "_convert_to_stringdtype_kwargs"] = _string_dtype
    for module in ("builtins", "__builtin__"):
        builds[module, "set"] = lambda budget, items=(): set(_members(budget, items))
        builds[module, "frozenset"] = lambda budget, items=(): frozenset(_members(budget, items))
        builds[module, "bytes"] = _latin1
        builds[module, "bytearray"] = lambda budget, *given: bytearray(_latin1(budget, *given))
        builds[module, "complex"] = _complex
    return {key: Constructor(".".join(key), build) for key, build in builds.items()}


CONSTRUCTORS = _table()
NDARRAY = CONSTRUCTORS["numpy", "ndarray"]
