"""The rows of datasets that only libhdf5 can read."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.extras import imported
from fastio._base.failures import corrupt, replaced
from fastio._base.layouts import Name
from fastio._base.limits import MAX_RANK, UNPACKED_BYTES
from fastio._base.nests import ANY_SIZE
from fastio._core import File, unpacked_limit
from fastio._formats.hdf5.cached import Runs
from fastio._formats.hdf5.contents import Access, datasets_below
from fastio._formats.hdf5.elsewhere import readable
from fastio._formats.hdf5.library import (
    Handle,
    errors_of,
    h5py,
    identity_of,
    open_source,
)
from fastio._formats.hdf5.packing import Packing, packing_of
from fastio._formats.hdf5.placement import filters_of, without_notes
from fastio._storage.source import Source
from fastio.errors import FastioError, FormatError

_ROWS_AT_ONCE = 256  # h5py takes quadratic time over a list of rows


class Reopened:
    """A file that h5py reads data from."""

    def __init__(self, source: Source, sample: str, access: Access) -> None:
        self.file, stored = open_source(source), source.open("pread")
        self.datasets: dict[str, Any] = {}  # that are in use
        self._path, self._size = source.path, stored.size
        self._identity = identity_of(self.file, source)
        if self._identity() != stored.identity or stored.watch() != sample:
            raise replaced(source.path)
        self.access = access.for_file(self.file)
        self.root = self.access.root(self.file)

    def require_uncut(self) -> None:
        """For after a read: libhdf5 gives zeros for what lies past the end of a file."""
        if self._identity()[0] < self._size:
            raise corrupt(self._path, "the file has been cut short since it was opened")


def handle_for(source: Source, sample: str, access: Access) -> Handle:
    return Handle(Reopened, source, sample, access)


def check_chunk_size(dataset: Any) -> None:
    """libhdf5 unpacks a whole chunk to read any of it."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal(f"a chunk of {dataset.name!r}"))


def read_with_h5py(dataset: Any, selection: Any) -> Any:
    try:
        return dataset[selection]
    except OSError:
        if not isinstance(dataset, h5py().Dataset):
            raise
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


@functools.lru_cache(maxsize=64)
def _dtype_of(encoded_type: bytes) -> np.dtype[Any]:
    return h5py().h5t.decode(encoded_type).dtype


@functools.cache
def _memory_type(dtype: np.dtype[Any]) -> Any:
    return h5py().h5t.py_create(dtype)


def read_dataset(dataset_id: Any, name: str, access: Access) -> Any:
    """All of it. h5py's own Dataset costs more to make than a small array does to read."""
    dtype, shape, library = _dtype_of(dataset_id.get_type().encode()), dataset_id.shape, h5py()
    if math.prod(shape or ()) * dtype.itemsize > unpacked_limit():
        raise FormatError(UNPACKED_BYTES.refusal("the dataset"))
    packing = packing_of(dataset_id, name, access.decode)
    is_usual = dtype.kind in "iuf" and dtype.isnative and not dtype.metadata and shape is not None
    if is_usual and dataset_id.get_offset() is not None:  # so it has no chunks or filters
        values = np.zeros(shape, dtype)  # as h5py leaves a dataset that was never written
        dataset_id.read(library.h5s.ALL, library.h5s.ALL, values, _memory_type(dtype))
        values = values if shape else values[()]
    else:
        dataset = library.Dataset(dataset_id, readonly=True)
        check_chunk_size(dataset)
        values = read_with_h5py(readable(dataset, access.reach, name, to_read=True), ())
    return values if packing is None or shape is None else packing.unpack(values)


def read_group(group_id: Any, fields: Sequence[Name] | None, access: Access) -> dict[str, Any]:
    """Every dataset below it, or those in `fields` if it has them all."""
    names = [name for name in fields or () if isinstance(name, str) and name[:1] not in "/"]
    found = [(name, access.open(group_id, name)) for name in names]
    kind = h5py().h5d.DatasetID
    has_all = fields and sum(isinstance(one, kind) for _, one in found) == len(fields)
    wanted = found if has_all else datasets_below(group_id, access)
    return {name: read_dataset(dataset_id, name, access) for name, dataset_id in wanted}


class LibraryColumn:
    def __init__(
        self,
        stored: File,
        handle: Handle,
        name: str,
        file: Any,
        dataset: Any,
        packing: Packing | None,
        heap_nbytes: int,
    ) -> None:
        check_chunk_size(dataset)
        self._path = stored.name
        self._handle = handle
        self._name = name
        self._packing = packing
        dtype = dataset.dtype if packing is None else packing.dtype
        self.row_nbytes = math.prod(dataset.shape[1:]) * dtype.itemsize
        self._band_rows = (dataset.chunks or (1,))[0]
        if dataset.dtype.hasobject:  # Its chunks hold only pointers, and the rest may be anywhere.
            self.row_nbytes = max(self.row_nbytes, heap_nbytes)
            self._band_rows = 1
        # The cache would not see a change to another file.
        is_here = dataset.id.fileno == file.id.fileno and not dataset.is_virtual
        self._kind = (
            _kind_of(dtype, dataset.shape[1:]) if is_here and not dataset.external else None
        )

    def runs(self) -> Runs | None:
        """None if the cache can't hold such values."""
        return self._kind and Runs(*self._kind, self.row_nbytes, self._band_rows, self._run)

    def _run(self, start: int, stop: int) -> NDArray[Any]:
        return self._read(slice(start, stop), start)

    def rows(self, wanted: NDArray[np.int64]) -> list[Any]:
        # In order, so that libhdf5 still has a chunk when its next row is asked for.
        order = wanted.argsort(kind="stable")
        rows: list[Any] = [None] * len(wanted)
        for start in range(0, len(wanted), _ROWS_AT_ONCE):
            positions = order[start : start + _ROWS_AT_ONCE]
            for position, row in zip(
                positions.tolist(), self._ascending(wanted[positions].tolist()), strict=True
            ):
                rows[position] = row
        return rows

    def _ascending(self, numbers: list[int]) -> Any:
        first, last = numbers[0], numbers[-1]
        if 1 < len(numbers) == len(set(numbers)):
            with contextlib.suppress(FastioError):  # Row by row, the error names the right one.
                is_run = last - first < len(numbers)
                return self._read(slice(first, last + 1) if is_run else numbers, first)
        return [self._read(number, number) for number in numbers]

    def _read(self, selection: Any, number: int) -> Any:
        with errors_of(self._path, number):
            opened = self._handle.get()
            if self._name not in opened.datasets:
                found = opened.access.open(opened.root.id, self._name)
                if found is None:
                    raise FormatError(f"its {self._name!r} is a link whose target has gone")
                dataset = h5py().Dataset(found, readonly=True)
                reach = opened.access.reach
                opened.datasets[self._name] = readable(dataset, reach, self._name, to_read=True)
            values = read_with_h5py(opened.datasets[self._name], selection)
        opened.require_uncut()
        return values if self._packing is None else self._packing.unpack(values)


def _kind_of(
    whole: np.dtype[Any], row: tuple[int, ...]
) -> tuple[np.dtype[Any] | None, tuple[int, ...]] | None:
    """The `dtype` and `shape` of its Runs."""
    dtype, shape = whole.base, (*row, *whole.shape)
    if not dtype.hasobject:
        with contextlib.suppress(TypeError, ValueError):
            is_plain = dtype.itemsize and not dtype.subdtype and len(shape) < MAX_RANK
            return (without_notes(dtype), shape) if is_plain else None
        return None
    item = None if shape else h5py().check_vlen_dtype(dtype)
    if isinstance(item, np.dtype):
        is_plain = item.kind in "iuf" and item.isnative and not item.metadata
        return (item, (ANY_SIZE,)) if is_plain else None
    return None if item is None else (None, (ANY_SIZE,))
