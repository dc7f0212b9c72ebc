"""The rows of datasets that only libhdf5 can read."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._formats.hdf5.contents import encoded
from fastio._formats.hdf5.library import (
    Handle,
    errors_of,
    h5py,
    open_file,
    require_one_file,
    require_same,
    require_uncut,
)
from fastio._formats.hdf5.placement import filters_of
from fastio._storage.source import Source
from fastio.errors import FormatError


def handle_for(source: Source, stored: File) -> Handle:
    """Its value is the h5py file, and a dict for the datasets that are in use."""
    return Handle(_reopen, source, stored.identity)


def _reopen(source: Source, identity: tuple[int, int]) -> tuple[Any, dict[str, Any]]:
    file = open_file(source.local_path())
    require_same(file, source, identity)
    return file, {}


def check_chunk_size(dataset: Any) -> None:
    """libhdf5 unpacks a whole chunk to read any of it."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal(f"a chunk of {dataset.name!r}"))


def read_with_h5py(dataset: Any, selection: Any) -> Any:
    try:
        return dataset[selection]
    except OSError:
        for number, _, _, name in filters_of(dataset.id.get_create_plist()):
            if not h5py().h5z.filter_avail(number):
                raise FormatError(
                    f"{dataset.name!r} needs the HDF5 filter {number} {name[:40]!r}, which h5py"
                    " lacks; importing the package hdf5plugin adds the usual ones"
                ) from None
        raise


class LibraryColumn:
    def __init__(
        self, source: Source, stored: File, handle: Handle, name: str, dataset: Any
    ) -> None:
        check_chunk_size(dataset)
        self._source, self._path = source, source.path
        self._size = stored.size
        self._handle = handle
        self._name = name
        self.row_nbytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize

    def rows(self, wanted: NDArray[np.int64]) -> list[Any]:
        numbers = wanted.tolist()
        with errors_of(self._path):
            file, datasets = self._handle.get()
            if self._name not in datasets:
                dataset = file[encoded(self._name)]
                require_one_file(file, dataset)
                datasets[self._name] = dataset
        dataset, rows = datasets[self._name], [None] * len(numbers)
        # In order, so that libhdf5 still has a chunk when its next row is asked for.
        for position in sorted(range(len(numbers)), key=numbers.__getitem__):
            with errors_of(self._path, numbers[position]):
                rows[position] = read_with_h5py(dataset, numbers[position])
        require_uncut(file, self._source, self._size)
        return rows
