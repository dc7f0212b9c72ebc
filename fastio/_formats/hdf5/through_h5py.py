"""The rows of datasets that only libhdf5 can read."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.extras import imported
from fastio._base.failures import replaced
from fastio._base.layouts import Name
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, unpacked_limit
from fastio._formats.hdf5.contents import dataset_paths, encoded
from fastio._formats.hdf5.library import (
    Handle,
    errors_of,
    h5py,
    open_source,
    require_one_file,
    require_same,
    require_uncut,
)
from fastio._formats.hdf5.placement import filters_of
from fastio._storage.source import Source
from fastio.errors import FormatError


def handle_for(source: Source, sample: str) -> Handle:
    """Its value is the h5py file, and a dict for the datasets that are in use."""
    return Handle(_reopen, source, sample)


def _reopen(source: Source, sample: str) -> tuple[Any, dict[str, Any]]:
    file, stored = open_source(source), source.open("pread")
    require_same(file, source, stored.identity)
    if stored.watch() != sample:
        raise replaced(source.path)
    return file, {}


def check_chunk_size(dataset: Any) -> None:
    """libhdf5 unpacks a whole chunk to read any of it."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal(f"a chunk of {dataset.name!r}"))


def read_with_h5py(dataset: Any, selection: Any) -> Any:
    try:
        return dataset[selection]
    except OSError:
        used = filters_of(dataset.id.get_create_plist())
        if all(h5py().h5z.filter_avail(number) for number, *_ in used):
            raise
    # Importing it registers its filters, which the command and spawned workers can't do themselves.
    with contextlib.suppress(ImportError):
        imported("hdf5plugin")
    for number, _, _, name in used:
        if not h5py().h5z.filter_avail(number):
            raise FormatError(
                f"{dataset.name!r} needs the HDF5 filter {number} {name[:40]!r}, which h5py"
                " lacks; pip install hdf5plugin adds the usual ones"
            )
    return dataset[selection]


def read_dataset(dataset_id: Any) -> Any:
    """All of it. h5py's own Dataset costs more to make than a small array does to read."""
    dtype, shape, library = dataset_id.dtype, dataset_id.shape, h5py()
    if math.prod(shape or ()) * dtype.itemsize > unpacked_limit():
        raise FormatError(UNPACKED_BYTES.refusal("the dataset"))
    is_usual = dtype.kind in "iuf" and dtype.isnative and not dtype.metadata and shape is not None
    if is_usual and dataset_id.get_create_plist().get_layout() == library.h5d.CONTIGUOUS:
        values = np.zeros(shape, dtype)  # as h5py leaves a dataset that was never written
        dataset_id.read(library.h5s.ALL, library.h5s.ALL, values)
        return values if shape else values[()]
    dataset = library.Dataset(dataset_id, readonly=True)
    check_chunk_size(dataset)
    return read_with_h5py(dataset, ())


def read_group(group_id: Any, fields: Sequence[Name] | None) -> dict[str, Any]:
    """Every dataset below it, or those in `fields` if it has them all."""
    paths, h5d = dataset_paths(group_id), h5py().h5d
    wanted: Any = fields if fields and paths.keys() >= set(fields) else paths
    return {name: read_dataset(h5d.open(group_id, paths[name])) for name in wanted}


class LibraryColumn:
    def __init__(
        self, source: Source, stored: File, handle: Handle, name: str, dataset: Any
    ) -> None:
        check_chunk_size(dataset)
        self._source, self._path = source, source.path
        self._stored = stored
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
        require_uncut(file, self._source, self._stored.size)
        return rows
