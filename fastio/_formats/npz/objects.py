"""Object arrays, which are one pickle each."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.limits import UNPACKED_BYTES
from fastio._codecs import pickles
from fastio._core import File, decode_object, encode_exactly
from fastio._formats.npz.appended import require_one_pickle
from fastio._formats.npz.archive import StoredArray, member_data
from fastio.errors import CorruptDataError, FormatError


def load_objects(stored: File, array: StoredArray, allow_pickle: bool) -> np.ndarray:
    if array.compressed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("the pickle of an object array"))
    data = (
        b"".join(member_data(stored, array))
        if array.member
        else stored.read(array.offset, array.nbytes)
    )
    require_one_pickle(data)
    objects = pickles.loads(data, allow_pickle)
    if not isinstance(objects, np.ndarray) or objects.shape != array.header.shape:
        raise CorruptDataError(
            "an object array's pickle is not the array that its header describes"
        )
    return objects


def rows_of(objects: np.ndarray, stored_nbytes: int, as_lists: bool) -> ObjectRows | RaggedRows:
    """No object is kept for a row, and each read gives the caller its own."""
    limit = 4 * stored_nbytes + UNPACKED_BYTES.get()  # rows that share a value each get a copy
    if objects.ndim == 1 and _are_ragged(arrays := objects.tolist()):
        bounds = np.cumsum([0, *map(len, arrays)])
        if bounds[-1] * arrays[0].itemsize <= limit:
            return RaggedRows(np.concatenate(arrays), bounds)
    return ObjectRows(objects, limit, as_lists)


def _are_ragged(items: list[Any]) -> bool:
    if set(map(type, items)) != {np.ndarray}:
        return False
    dtype = items[0].dtype
    is_plain = dtype.kind in "biufc" and dtype.isnative and not dtype.metadata
    return is_plain and all(item.dtype is dtype and item.ndim == 1 for item in items)


class RaggedRows:
    """Flat arrays of one dtype, end to end."""

    def __init__(self, values: np.ndarray, bounds: NDArray[np.int64]) -> None:
        self._values, self._bounds = values, bounds

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return (self._bounds[numbers + 1] - self._bounds[numbers]) * self._values.itemsize

    def __call__(self, numbers: NDArray[np.int64]) -> list[Any]:
        starts, ends = self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist()
        return [self._values[start:end].copy() for start, end in zip(starts, ends, strict=True)]


class ObjectRows:
    """Any other rows, each encoded again."""

    def __init__(self, objects: np.ndarray, limit: int, as_lists: bool) -> None:
        if objects.size == 0 and len(objects) > UNPACKED_BYTES.get() // 256:
            raise FormatError(UNPACKED_BYTES.refusal("an object array of empty rows"))
        rows = map(np.ndarray.tolist, objects) if as_lists and objects.ndim > 1 else objects
        self._blob, bounds = bytearray(), [0]
        for number, row in enumerate(rows):
            try:
                self._blob += encode_exactly(row) or pickle.dumps(row, 5)
            except (RecursionError, pickle.PicklingError, TypeError, AttributeError) as error:
                raise FormatError(
                    f"row {number} of an object array can't be copied: {error}"
                ) from None
            bounds.append(len(self._blob))
            if bounds[-1] > limit:
                raise FormatError(UNPACKED_BYTES.refusal("the rows of an object array"))
        self._bounds = np.array(bounds)

    def sizes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._bounds[numbers + 1] - self._bounds[numbers]

    def __call__(self, numbers: NDArray[np.int64]) -> list[Any]:
        # These pickles are our own, of values that have already passed the checks.
        blob, view, mark = self._blob, memoryview(self._blob), pickle.PROTO[0]
        starts, ends = self._bounds[numbers].tolist(), self._bounds[numbers + 1].tolist()
        return [
            (pickle.loads if blob[start] == mark else decode_object)(view[start:end])
            for start, end in zip(starts, ends, strict=True)
        ]
