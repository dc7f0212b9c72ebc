"""Batches as torch tensors. Importing this module imports torch."""

from __future__ import annotations

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch


def to_tensor(array: np.ndarray) -> Any:
    """A tensor over the same memory, or the array itself where torch lacks its dtype."""
    try:
        return torch.from_numpy(array)
    except TypeError:
        # ml_dtypes and torch give bfloat16 and the 8-bit floats the same names.
        if array.dtype.type.__module__ != "ml_dtypes":
            return array
        dtype = getattr(torch, array.dtype.name, None)
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            return array
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def to_tensors(batch: Any) -> Any:
    """A batch from the core, with tensors for its arrays. Lists stay as they were read."""
    if type(batch) is dict:
        return {k: to_tensor(v) if type(v) is np.ndarray else v for k, v in batch.items()}
    if type(batch) is tuple:
        return tuple([to_tensor(v) if type(v) is np.ndarray else v for v in batch])
    return to_tensor(batch) if type(batch) is np.ndarray else batch


def adopt(value: Any) -> Any:
    """A transform's result with tensors for its arrays, copied where torch can't share them."""

    def convert(array: np.ndarray) -> Any:
        awkward = any(stride < 0 or stride % (array.itemsize or 1) for stride in array.strides)
        if awkward or not (array.flags.writeable and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return to_tensor(array)

    return map_leaves(convert, np.ndarray, value)


def map_leaves(function: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """`value` with `function` applied to every `kind` in its mappings, lists and tuples."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        for key, item in value.items():
            mapped[key] = map_leaves(function, kind, item)
        return mapped
    if type(value) in (list, tuple):
        return type(value)([map_leaves(function, kind, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([map_leaves(function, kind, item) for item in value])
    return value
