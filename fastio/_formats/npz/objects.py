"""Object arrays, which are one pickle each."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.limits import UNPACKED_BYTES
from fastio._codecs import pickles
from fastio._core import File
from fastio._formats.npz.archive import StoredArray, member_data
from fastio.errors import CorruptDataError, FormatError


def load_objects(
    stored: File, archive: zipfile.ZipFile | None, array: StoredArray, allow_pickle: bool
) -> np.ndarray:
    if array.compressed and array.nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("the pickle of an object array"))
    data = (
        b"".join(member_data(archive, array))
        if archive
        else stored.read(array.offset, array.nbytes)
    )
    objects = pickles.loads(data, allow_pickle)
    if not isinstance(objects, np.ndarray) or objects.shape != array.header.shape:
        raise CorruptDataError(
            "an object array's pickle is not the array that its header describes"
        )
    return objects


def pickled_rows(
    objects: np.ndarray, stored_nbytes: int, as_lists: bool
) -> Callable[[NDArray[np.int64]], list[Any]]:
    """Pickle each row again: no object is kept for it, and each read gives the caller its own."""
    if objects.size == 0 and len(objects) > UNPACKED_BYTES.get() // 256:
        raise FormatError(UNPACKED_BYTES.refusal("an object array of empty rows"))
    limit = 4 * stored_nbytes + UNPACKED_BYTES.get()  # rows that share a value each get a copy
    blob = bytearray()
    bounds = np.zeros(len(objects) + 1, np.int64)
    for number, row in enumerate(objects, 1):
        try:
            blob += pickle.dumps(row.tolist() if as_lists and objects.ndim > 1 else row, 5)
        except (RecursionError, pickle.PicklingError, TypeError, AttributeError) as error:
            raise FormatError(
                f"row {number - 1} of an object array can't be copied: {error}"
            ) from None
        if len(blob) > limit:
            raise FormatError(UNPACKED_BYTES.refusal("the rows of an object array"))
        bounds[number] = len(blob)
    view = memoryview(blob)

    def read(numbers: NDArray[np.int64]) -> list[Any]:
        # These pickles are our own, of values that have already passed the checks.
        ranges = zip(bounds[numbers].tolist(), bounds[numbers + 1].tolist(), strict=True)
        return [pickle.loads(view[start:end]) for start, end in ranges]

    return read
