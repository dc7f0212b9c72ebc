"""Reading what only libhdf5 can read."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio._base.failures import corrupt, replaced
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File, unpacked_limit
from fastio._formats.base import Fields, Numbers, Options
from fastio._formats.columns import Column
from fastio._formats.hdf5.contents import Access, datasets_below
from fastio._formats.hdf5.elsewhere import readable
from fastio._formats.hdf5.library import Handle, errors_of, h5py, identity_of, open_source
from fastio._formats.hdf5.packing import Unpack, packing_of
from fastio._formats.hdf5.placement import filters_of
from fastio._storage.source import Source
from fastio.errors import FastioError, FormatError

_ROWS_AT_ONCE = 256  # h5py takes quadratic time over a list of rows


class _Reopened(Access):
    def __init__(self, source: Source, sample: str, options: Options) -> None:
        file, stored = open_source(source), source.open("pread")
        self.identity = identity_of(file, source)
        if self.identity() != stored.identity or stored.watch() != sample:
            raise replaced(source.path)
        super().__init__(file, options)
        self._in_use: dict[str, Any] = {}

    def dataset(self, name: str) -> Any:
        """That of a column, which stays open."""
        if name not in self._in_use:
            if (found := self.open(self.root.id, name)) is None:
                raise FormatError(f"its {name!r} is a link whose target has gone")
            dataset = h5py().Dataset(found, readonly=True)
            self._in_use[name] = readable(dataset, self.reach, name, to_read=True)
        return self._in_use[name]


class Reader:
    """A shard's file, which each process opens with h5py when it first needs to.

    `sample` is what `stored.watch` gave, by which it is known to be the same file.
    """

    def __init__(self, source: Source, stored: File, sample: str, options: Options) -> None:
        self._stored = stored
        self._handle = Handle(_Reopened, source, sample, options)

    def read(self, number: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """What `function(access, *arguments)` gives. Its errors name the record `number`."""
        self._stored.check(number)
        with errors_of(self._stored.name, number):
            result = function(opened := self._handle.get(), *arguments)
        # libhdf5 gives zeros for what lies past the end of a file.
        if opened.identity()[0] < self._stored.size:
            raise corrupt(self._stored.name, "the file has been cut short since it was opened")
        return result


def read_child(access: Access, name: str, fields: Fields = None) -> Any:
    """A child of the root, whole."""
    found = access.open(access.root.id, name)
    if isinstance(found, h5py().h5g.GroupID):
        return read_group(found, fields, access)
    if not isinstance(found, h5py().h5d.DatasetID):
        raise FormatError(f"{name!r} is neither a group nor a dataset")
    return _read_dataset(found, name, access)


def _check_chunk_size(dataset: Any) -> None:
    """libhdf5 decompresses a whole chunk to read any of it."""
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal(f"a chunk of {dataset.name!r}"))


def _read(dataset: Any, selection: Any) -> Any:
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


def _read_dataset(dataset_id: Any, name: str, access: Access) -> Any:
    """All of it. h5py's own Dataset costs more to make than a small array does to read."""
    dtype, shape, library = _dtype_of(dataset_id.get_type().encode()), dataset_id.shape, h5py()
    if math.prod(shape or ()) * dtype.itemsize > unpacked_limit():
        raise FormatError(UNPACKED_BYTES.refusal("the dataset"))
    unpack = packing_of(dataset_id, name, access.decode)
    is_usual = dtype.kind in "iuf" and dtype.isnative and not dtype.metadata and shape is not None
    if is_usual and dataset_id.get_offset() is not None:  # so it has no chunks or filters
        values = np.zeros(shape, dtype)  # as h5py leaves a dataset that was never written
        dataset_id.read(library.h5s.ALL, library.h5s.ALL, values, _memory_type(dtype))
        values = values if shape else values[()]
    else:
        dataset = library.Dataset(dataset_id, readonly=True)
        _check_chunk_size(dataset)
        values = _read(readable(dataset, access.reach, name, to_read=True), ())
    return values if unpack is None or shape is None else unpack(values)


def read_group(group_id: Any, fields: Fields, access: Access) -> dict[str, Any]:
    """Every dataset below it, or those in `fields` if it has them all."""
    is_absolute = any(str(name).startswith("/") for name in fields or ())
    found = access.datasets(group_id, fields) if fields and not is_absolute else {}
    has_all = found and all(one is not None for one in found.values())
    wanted = found.items() if has_all else datasets_below(group_id, access)
    return {name: _read_dataset(dataset_id, name, access) for name, dataset_id in wanted}


class LibraryColumn(Column):
    """`heap_nbytes` is the most that values of variable length can take, in the mean row."""

    def __init__(
        self, reader: Reader, name: str, dataset: Any, unpack: Unpack | None, heap_nbytes: int
    ) -> None:
        _check_chunk_size(dataset)
        dtype = dataset.dtype if unpack is None else unpack(np.zeros(0, dataset.dtype)).dtype
        super().__init__(dtype.base, (*dataset.shape[1:], *dtype.shape))
        self._reader, self._name, self._unpack = reader, name, unpack
        if dtype.hasobject:  # Its chunks hold only pointers, and the rest may be anywhere.
            self.row_nbytes = max(self.row_nbytes, heap_nbytes)
        elif dataset.chunks:
            self.band_rows = dataset.chunks[0]

    def between(self, start: int, stop: int) -> np.ndarray:
        return self._reader.read(start, self._select, slice(start, stop))

    def end_to_end(self, start: int, stop: int, item: Any) -> tuple[Numbers, np.ndarray]:
        """For values of variable length: their bounds, and all their items, which without a dtype
        are the bytes of strings.
        """
        rows = self.between(start, stop).tolist()
        values = np.frombuffer(b"".join(rows), np.uint8 if item is None else item)
        return np.cumsum([0, *map(len, rows)], dtype=np.int64), values

    def rows(self, numbers: Numbers) -> list[Any]:
        # In order, so that libhdf5 still has a chunk when its next row is asked for.
        order = numbers.argsort(kind="stable")
        rows: list[Any] = []
        for start in range(0, len(numbers), _ROWS_AT_ONCE):
            rows.extend(self._ascending(numbers[order[start : start + _ROWS_AT_ONCE]].tolist()))
        return [rows[place] for place in order.argsort().tolist()]

    def _ascending(self, numbers: list[int]) -> Any:
        first, last = numbers[0], numbers[-1]
        are_neighbours = last - first < len(numbers)
        # libhdf5 takes far longer over a list of large rows than over each alone.
        if 1 < len(numbers) == len(set(numbers)) and (are_neighbours or self.row_nbytes < 2**14):
            with contextlib.suppress(FastioError):  # Row by row, the error names the right one.
                selection = slice(first, last + 1) if are_neighbours else numbers
                return self._reader.read(first, self._select, selection)
        return [self._reader.read(number, self._select, number) for number in numbers]

    def _select(self, access: _Reopened, selection: Any) -> Any:
        values = _read(access.dataset(self._name), selection)
        return values if self._unpack is None else self._unpack(values)
