"""Where a dataset's bytes are in its file, for the datasets that can be read without libhdf5."""

from __future__ import annotations

import array
import functools
import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._base.dtypes import dtype_from_json, dtype_to_json
from fastio._base.limits import MAX_RANK, UNPACKED_BYTES
from fastio._core import File
from fastio._formats.hdf5 import filters
from fastio._formats.hdf5.library import h5py
from fastio.errors import CorruptDataError, FormatError


class Contiguous(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int


class Chunked(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    filters: filters.Filters
    # A row each for the stored chunks' places in the grid (in C order, ascending), their offsets,
    # their sizes and their filter masks.
    table: NDArray[np.int64]
    fill: bytes | None  # an item of the chunks that are missing, if any are


def grid_of(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> list[int]:
    return [-(-size // step) for size, step in zip(shape, chunk_shape, strict=True)]


def locate(file: Any, dataset: Any, stored: File) -> Contiguous | Chunked | None:
    """None for a dataset that only h5py can read."""
    dtype = plain_dtype(dataset)
    if dtype is None or dataset.shape is None or dataset.id.fileno != file.id.fileno:
        return None
    # To NumPy, the axes of an array type are further axes of the data.
    shape = (*dataset.shape, *dtype.shape)
    if len(shape) >= MAX_RANK or math.prod(filter(None, shape)) * dtype.base.itemsize >= 2**62:
        return None
    nbytes = math.prod(shape) * dtype.base.itemsize
    if not nbytes:
        return Contiguous(dtype.base, shape, 0)
    plist = dataset.id.get_create_plist()
    layout, h5d = plist.get_layout(), h5py().h5d
    if layout == h5d.CHUNKED:
        return _chunked(file, dataset, plist, dtype, stored)
    # Behind a user block, an unallocated dataset reports an offset all the same.
    if layout != h5d.CONTIGUOUS or plist.get_external_count() or not dataset.id.get_storage_size():
        return None
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() < nbytes or offset + nbytes > stored.size:
        raise CorruptDataError(f"the dataset {dataset.name!r} does not fit its place in the file")
    return Contiguous(dtype.base, shape, offset)


def filters_of(plist: Any) -> list[tuple[Any, ...]]:
    """Each filter's number, flags, parameters and name."""
    return [plist.get_filter(k) for k in range(plist.get_nfilters())]


def plain_dtype(dataset: Any) -> np.dtype[Any] | None:
    """The dataset's dtype, if its stored bytes are the values that h5py gives."""
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError) as error:
        raise FormatError(f"h5py can't read the type of {dataset.name!r}: {error}") from None
    if dtype.hasobject or not dtype.itemsize or dtype.base.subdtype:
        return None
    try:
        if not dataset.id.get_type().equal(h5py().h5t.py_create(dtype, logical=True)):
            return None
        return np.dtype((without_notes(dtype.base), dtype.shape))
    except (TypeError, ValueError):
        return None


def without_notes(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Equal dtypes share a layout, so h5py's notes on one must not go with it."""
    return dtype_from_json(dtype_to_json(dtype))


def is_misplaced(dataset: Any) -> bool:
    """With one unlimited axis that is not the first, the newer index lists chunks wrongly."""
    return dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None


def _chunked(
    file: Any, dataset: Any, plist: Any, dtype: np.dtype[Any], stored: File
) -> Chunked | None:
    used = filters.undoable(filters_of(plist), (filters.GZIP, filters.FLETCHER32))
    if used is None:
        return None
    shape, chunk_shape = dataset.shape, plist.get_chunk()
    nbytes = math.prod(chunk_shape) * dtype.itemsize
    if (
        is_misplaced(dataset)
        or nbytes > UNPACKED_BYTES.get()
        or not hasattr(dataset.id, "chunk_iter")
    ):
        return None

    listed = _list_chunks(dataset, stored.size)
    listed = listed[(listed[:, 3:] < np.array(shape)).all(axis=1)]
    grid, corners = grid_of(shape, chunk_shape), listed[:, 3:]
    places = np.ravel_multi_index(tuple((corners // chunk_shape).T), grid)
    table = np.vstack([places, listed[:, :3].T]).take(places.argsort(), axis=1)
    places, offsets, sizes, masks = table
    if file.userblock_size and not _addresses_count_user_block():
        offsets += file.userblock_size
    unsound = (sizes > filters.most_stored(nbytes)) if used else (sizes != nbytes)
    if (unsound | (offsets > stored.size - sizes)).any() or (places[1:] == places[:-1]).any():
        raise CorruptDataError(f"the list of the chunks of {dataset.name!r} is damaged")

    # A writer may ask for edge chunks to be left unfiltered, which neither h5py nor a mask tells.
    at_edge = (corners + chunk_shape > np.array(shape)).any(axis=1)
    if used and (at_edge & (listed[:, 1] == nbytes) & (listed[:, 2] == 0)).any():
        return None
    masks &= (1 << len(used)) - 1

    fill = None
    if len(places) < math.prod(grid):
        # Asking for an item settles fill values, fill times and their absence as h5py does.
        missing = int(np.count_nonzero(places == np.arange(len(places))))
        corner = np.multiply(np.unravel_index(missing, grid), chunk_shape).tolist()
        item = dataset[tuple(slice(start, start + 1) for start in corner)]
        fill = np.asarray(item, dtype.base).tobytes()
    shape, chunk_shape = (*shape, *dtype.shape), (*chunk_shape, *dtype.shape)
    return Chunked(dtype.base, shape, chunk_shape, used, table, fill)


def _list_chunks(dataset: Any, file_nbytes: int) -> NDArray[np.int64]:
    """A row for each stored chunk: its offset, size and filter mask, then its corner."""
    numbers = array.array("Q")
    room = file_nbytes

    def note(chunk: Any) -> bool | None:
        nonlocal room
        corner, mask, offset, nbytes = chunk
        numbers.extend((offset, nbytes, mask, *corner))
        # Chunks do not overlap, so an index that loops soon lists more than the file holds.
        room -= nbytes or 1
        return room < 0 or None

    dataset.id.chunk_iter(note)
    listed = np.frombuffer(numbers, np.int64).reshape(-1, 3 + len(dataset.shape))
    if room < 0 or (listed < 0).any():
        raise CorruptDataError(f"the list of the chunks of {dataset.name!r} is damaged")
    return listed


@functools.cache
def _addresses_count_user_block() -> bool:
    """Releases of libhdf5 differ in this, so the one in use is tried."""
    image, mark = io.BytesIO(), b"a chunk of a known content"
    with h5py().File(image, "w", userblock_size=512) as file:
        dataset = file.create_dataset("probe", data=np.frombuffer(mark, np.uint8), chunks=True)
        offset = int(_list_chunks(dataset, len(mark))[0, 0])
    return image.getvalue()[offset:].startswith(mark)


def is_native(dtype: np.dtype[Any], rank: int) -> bool:
    # A lone string batches as a list by every other route, and shards must agree.
    return rank > 0 or dtype.kind != "S"
