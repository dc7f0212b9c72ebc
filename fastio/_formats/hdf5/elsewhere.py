"""Data that an HDF5 file keeps in other files: by links, virtual datasets and external storage.

libhdf5 reads any file that one names, and gives zeros for what is missing there.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastio._formats.hdf5.library import file_of, find_raw, find_source, h5py, lies_with
from fastio._storage.local import source_of
from fastio.errors import FormatError

_MOST_DEPTH = 16  # of virtual datasets that are made of virtual datasets


class Reach(NamedTuple):
    """The other files that one may name: those in or below its folder, unless it is trusted."""

    path: str | None  # None if libhdf5 has a file object, which it takes every other file for
    is_trusted: bool

    def require_path(self, name: str) -> str:
        if self.path is None:
            raise FormatError(
                f"its {name!r} lies in other files, which can't be read from a URL, or until its"
                " writer has closed it; download its folder, or leave that out with fields="
            )
        return self.path

    def require(self, other: str, name: str) -> None:
        path = self.require_path(name)
        if not (self.is_trusted or lies_with(path, other)):
            raise FormatError(
                f"its {name!r} would be read from {other}, which is outside its folder;"
                " external=True allows that, for a file that you trust"
            )

    def require_link(self, group_id: Any, object_id: Any, name: str) -> None:
        """For an object that was opened from this group, by a path that may have links in it."""
        if object_id.fileno != group_id.fileno:
            self.require(file_of(object_id), name)


def readable(dataset: Any, reach: Reach, name: str, to_read: bool = False) -> Any:
    """What to index for the dataset's values, once all the files that they lie in are checked."""
    if dataset.external:
        reach.require_path(name)
        return _RawFiles(dataset, reach, name)
    if dataset.is_virtual:
        reach.require_path(name)
        if to_read:
            _open_sources(dataset)
        _check_sources(dataset, reach, name, 0)
    return dataset


def _open_sources(dataset: Any) -> None:
    """libhdf5 opens a source at its first use, and takes any failure for an empty source.

    So it is made to open them all before they are checked. If it ran out of descriptors, so
    does the check.
    """
    plist = dataset.id.get_create_plist()
    for k in range(plist.get_virtual_count()):
        if corners := _corners(plist.get_virtual_vspace(k)):
            dataset[tuple(slice(start, start + 1) for start in corners[0])]


def _corners(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The first and last place of a selection. None where it is empty or has no end."""
    h5s = h5py().h5s
    if space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        _, _, counts, blocks = space.get_regular_hyperslab()
        if h5s.UNLIMITED in (*counts, *blocks):
            return None
    return space.get_select_bounds() if space.shape and space.get_select_npoints() else None


def _check_sources(dataset: Any, reach: Reach, name: str, depth: int) -> None:
    if depth > _MOST_DEPTH:
        raise FormatError(f"the virtual dataset {name!r} is made of itself")
    plist, own = dataset.id.get_create_plist(), file_of(dataset.id)
    for k in range(plist.get_virtual_count()):
        target = plist.get_virtual_vspace(k)
        if target.get_select_type() == h5py().h5s.SEL_NONE:
            continue
        patterns = plist.get_virtual_filename(k), plist.get_virtual_dsetname(k)
        for is_needed, (written, inner) in _expanded(patterns):
            path = own if written == "." else find_source(written, own)
            if path is not None:
                reach.require(path, name)
                with h5py().File(path, "r") as file:
                    if isinstance(source := file.get(inner), h5py().Dataset):
                        reach.require_link(file.id, source.id, name)
                        _check_fit(source, plist.get_virtual_srcspace(k), target, name)
                        _check_further(source, reach, name, depth)
                        continue
            if is_needed:
                what = written if path is None else f"{inner!r} in {path}"
                raise FormatError(
                    f"the virtual dataset {name!r} is made of {what}, which is missing; put it"
                    " back, or leave the dataset out with fields="
                )
            break


def _expanded(patterns: tuple[str, str]) -> Iterator[tuple[bool, list[str]]]:
    """The names of a mapping's sources, and whether each must exist. `%b` counts until one ends."""
    is_series = any("%b" in pattern.replace("%%", "") for pattern in patterns)
    for number in itertools.count() if is_series else [0]:
        parts = [re.split("(%[%b])", pattern) for pattern in patterns]
        meanings = {"%%": "%", "%b": str(number)}
        yield not number, ["".join(meanings.get(part, part) for part in own) for own in parts]


def _check_fit(source: Any, chosen: Any, target: Any, name: str) -> None:
    """libhdf5 would read past the end of a source that is smaller than its mapping says."""
    if chosen.get_select_type() == h5py().h5s.SEL_ALL:
        fits = _corners(target) is None or target.get_select_npoints() == source.size
    else:
        corners, shape = _corners(chosen), source.shape or ()
        fits = not corners or (len(corners[1]) == len(shape) and all(np.less(corners[1], shape)))
    if not fits:
        raise FormatError(
            f"the virtual dataset {name!r} does not fit its source in {file_of(source.id)},"
            f" whose shape is {source.shape}; make it again, or leave it out with fields="
        )


def _check_further(source: Any, reach: Reach, name: str, depth: int) -> None:
    if source.is_virtual:
        _check_sources(source, reach, name, depth + 1)
    elif source.external:
        _RawFiles(source, reach, name)
        if not all(written.startswith("/") for written, _, _ in source.external):
            raise FormatError(
                f"the virtual dataset {name!r} is made of external storage with a relative name,"
                f" which libhdf5 looks for in the working folder; open {file_of(source.id)} itself"
            )


class _RawFiles:
    """A dataset in external storage. libhdf5 would look for it in the working folder alone."""

    def __init__(self, dataset: Any, reach: Reach, name: str) -> None:
        self._dtype, self._shape = dataset.dtype, dataset.shape or ()
        self._row_nbytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        self._parts: list[tuple[str, int, int]] = []  # each one's path, offset and size
        own, left = file_of(dataset.id), math.prod(self._shape) * self._dtype.itemsize
        for written, offset, size in dataset.external:
            reach.require(path := find_raw(written, own), name)
            size, file = min(size, left), source_of(path)
            if size and (not file.is_file() or file.size() < offset + size):
                raise FormatError(
                    f"its {name!r} is in external storage, in {path}, which is missing or cut"
                    " short; put it back, or leave the dataset out with fields="
                )
            self._parts.append((path, offset, size))
            left -= size
        stored = h5py().h5t.py_create(self._dtype, logical=True)
        if left or self._dtype.hasobject or not dataset.id.get_type().equal(stored):
            raise FormatError(
                f"its {name!r} is in external storage, in a form that is not NumPy's;"
                " h5repack -l CONTI copies it into the file"
            )

    def __getitem__(self, selection: Any) -> Any:
        if isinstance(selection, slice):
            return self._rows(selection.start, selection.stop)
        if isinstance(selection, list):
            return [self[number] for number in selection]
        if selection == () and self._shape:
            return self._rows(0, self._shape[0])
        return self._rows(selection or 0, (selection or 0) + 1)[0]

    def _rows(self, first: int, stop: int) -> Any:
        data, start, end = bytearray(), first * self._row_nbytes, stop * self._row_nbytes
        for path, offset, size in self._parts:
            if (nbytes := min(end, size) - max(start, 0)) > 0:
                data += source_of(path).open("pread").read(offset + max(start, 0), nbytes)
            start, end = start - size, end - size
        return np.ndarray((stop - first, *self._shape[1:]), self._dtype, data)
