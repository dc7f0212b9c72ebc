"""Columns that a user gives to be saved: lists, arrays, tensors or Arrow arrays."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastio._core.conversions import tensor_values

Columns = dict[str, Any]  # each a list, a NumPy array or an Arrow array, and all of one length


def is_arrow(column: Any) -> bool:
    pa = sys.modules.get("pyarrow")
    return pa is not None and isinstance(column, pa.Array | pa.ChunkedArray)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def checked_columns(given: Any) -> Columns:
    """From a mapping, a DataFrame or an Arrow table."""
    if isinstance(given, Mapping):
        pairs: Any = given.items()
    elif hasattr(given, "column_names"):
        pairs = ((name, given[name]) for name in given.column_names)
    elif hasattr(given, "columns"):
        pairs = ((name, given[name]) for name in given.columns)
    else:
        raise TypeError(
            f"expected columns by name, as in {{'x': values}}, not {type(given).__name__}"
        )
    columns = {name: _column(name, values) for name, values in pairs}
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(values):,}" for name, values in columns.items())
        raise ValueError(f"the columns' lengths differ: {lengths}")
    return columns


def _column(name: Any, values: Any) -> Any:
    if not isinstance(name, str):
        raise TypeError(f"a column's name must be a string, not {name!r}")
    if hasattr(values, "iloc") and values.ndim == 1:  # pandas, which has nulls of several kinds
        is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"
        if not is_plain:
            return [None if no else v for v, no in zip(values, values.isna(), strict=True)]
    elif hasattr(values, "to_arrow"):  # Polars
        values = values.to_arrow()
    if is_arrow(values):
        return values
    if _is_tensor(values):
        values = tensor_values(values.cpu())
    if hasattr(values, "__array__") and np.ndim(values):
        values = np.asanyarray(values)
        if values.dtype.kind in "OSUT" or hasattr(values, "_mask"):
            return values.tolist()
        return np.asarray(values)
    if not isinstance(values, Sequence) or isinstance(values, str | bytes | bytearray):
        raise TypeError(
            f"column {name!r} must have a value for each record, but is {values!r:.40};"
            " give a list, an array or a tensor"
        )
    if values and _is_tensor(values[0]):
        return [tensor_values(one.cpu()) if _is_tensor(one) else one for one in values]
    return values if type(values) is list else list(values)


def as_lists(columns: Columns) -> dict[str, list[Any]]:
    """Numbers keep their dtypes."""
    return {
        name: _from_arrow(values) if is_arrow(values) else list(values)
        for name, values in columns.items()
    }


def _from_arrow(array: Any) -> list[Any]:
    pa = sys.modules["pyarrow"]
    is_, type_ = pa.types, array.type
    if isinstance(array, pa.ChunkedArray):
        return list(itertools.chain.from_iterable(map(_from_arrow, array.chunks)))
    if array.null_count:
        values = iter(_from_arrow(array.drop_null()))
        return [next(values) if is_valid else None for is_valid in array.is_valid().to_pylist()]
    if isinstance(type_, pa.FixedShapeTensorType) and len(array):
        return list(array.to_numpy_ndarray())
    is_list = is_.is_list(type_) or is_.is_large_list(type_) or is_.is_fixed_size_list(type_)
    items = array.flatten() if is_list else array
    is_number = is_.is_integer(items.type) or is_.is_floating(items.type)
    if items.null_count or not (is_number or is_.is_boolean(items.type)):
        return array.to_pylist()
    numbers = items.to_numpy(zero_copy_only=False)
    return rows_of(numbers, array.value_lengths().to_numpy().cumsum()) if is_list else list(numbers)


def rows_of(items: Any, stops: Any) -> list[Any]:
    return [items[start:stop] for start, stop in itertools.pairwise([0, *stops.tolist()])]
