"""Object arrays, which are one pickle each."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from fastio._base.limits import UNPACKED_BYTES
from fastio._codecs import pickles
from fastio._core import decode_object, encode_exactly
from fastio._formats.base import Numbers
from fastio._formats.columns import Column
from fastio._formats.npz.appended import require_one_pickle
from fastio._formats.npz.archive import StoredArray
from fastio.errors import CorruptDataError, FormatError


def load_objects(array: StoredArray, allow_pickle: bool) -> np.ndarray:
    if array.compressed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("the pickle of an object array"))
    require_one_pickle(data := array.whole())
    objects = pickles.loads(data, allow_pickle)
    if not isinstance(objects, np.ndarray) or objects.shape != array.header.shape:
        raise CorruptDataError("an object array's pickle is not what its header describes")
    return objects


class ObjectColumn(Column):
    """No object is kept for a row, and each read gives the caller its own.

    Flat arrays of one dtype are kept end to end. Any other rows are each encoded again.
    """

    def __init__(self, array: StoredArray, allow_pickle: bool, as_lists: bool) -> None:
        objects = load_objects(array, allow_pickle)
        super().__init__(objects.dtype, objects.shape[1:])
        limit = 4 * array.nbytes + UNPACKED_BYTES.get()  # Rows that share a value each get a copy.
        self._kept: Any
        flat = objects.tolist() if objects.ndim == 1 else []
        bounds = np.cumsum([0, *map(len, flat)]) if _are_ragged(flat) else None
        if bounds is not None and bounds[-1] * flat[0].itemsize <= limit:
            self._kept, self._bounds = np.concatenate(flat), bounds
        else:
            self._kept, self._bounds = _encoded(objects, limit, as_lists)

    def nbytes_of(self, numbers: Numbers) -> Numbers:
        return (self._bounds[numbers + 1] - self._bounds[numbers]) * self._kept.itemsize

    def rows(self, numbers: Numbers) -> list[Any]:
        kept, mark = self._kept, pickle.PROTO[0]
        ends = zip(self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist(), strict=True)
        if isinstance(kept, np.ndarray):
            return [kept[start:stop].copy() for start, stop in ends]
        # These pickles are our own, of values that have already passed the checks.
        return [
            (pickle.loads if kept[start] == mark else decode_object)(kept[start:stop])
            for start, stop in ends
        ]


def _are_ragged(items: list[Any]) -> bool:
    if set(map(type, items)) != {np.ndarray}:
        return False
    dtype = items[0].dtype
    is_plain = dtype.kind in "biufc" and dtype.isnative and not dtype.metadata
    return is_plain and all(item.dtype is dtype and item.ndim == 1 for item in items)


def _encoded(objects: np.ndarray, limit: int, as_lists: bool) -> tuple[memoryview, Numbers]:
    """The rows end to end, and their bounds."""
    if objects.size == 0 and len(objects) > UNPACKED_BYTES.get() // 256:
        raise FormatError(UNPACKED_BYTES.refusal("an object array of empty rows"))
    rows = map(np.ndarray.tolist, objects) if as_lists and objects.ndim > 1 else objects
    data, bounds = bytearray(), [0]
    for number, row in enumerate(rows):
        try:
            data += encode_exactly(row) or pickle.dumps(row, 5)
        except (RecursionError, pickle.PicklingError, TypeError, AttributeError) as error:
            raise FormatError(f"row {number} of an object array can't be copied: {error}") from None
        bounds.append(len(data))
        if bounds[-1] > limit:
            raise FormatError(UNPACKED_BYTES.refusal("the rows of an object array"))
    return memoryview(data), np.array(bounds)
