"""The low-level fetch: runs of bytes from any file, by any index."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._base.failures import corrupt, replaced
from fastio._core import Catalog, Request, as_indices
from fastio._formats.ranges import ByteRanges
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session


def _column(name: str, values: ArrayLike) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must be flat, not of shape {array.shape}")
    column = array.astype(np.int64)
    for k in np.flatnonzero(column < 0)[:1]:
        raise ValueError(f"{name}[{k}] is {array[k]}, which no file has")
    return column


class RecordFile:
    """Record i is the `sizes[i]` bytes at `offsets[i]`. Safe across threads, fork and pickling."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        offsets: ArrayLike,
        sizes: ArrayLike,
        *,
        io: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
        pickle_secrets: bool = False,
    ) -> None:
        self._io = io
        self._offsets, self._sizes = _column("offsets", offsets), _column("sizes", sizes)
        if len(self._offsets) != len(self._sizes):
            raise ValueError(f"there are {len(self._offsets)} offsets but {len(self._sizes)} sizes")
        session = Session(storage_options, pickle_secrets)
        with session.opening():
            file = source_of(path, session).open(io)
        self._session = session if session.is_used else None
        self._path, self._version = file.name, file.watch()
        for k in np.flatnonzero(self._sizes > file.size - self._offsets)[:1]:
            place = f"its {self._sizes[k]:,} bytes at {self._offsets[k]:,}"
            raise corrupt(file.name, f"{place} run past the file's end, at {file.size:,}", k)
        self._catalog: Catalog | None = ByteRanges(file, self._offsets, self._sizes).catalog
        self._closed = False

    def __len__(self) -> int:
        return len(self._offsets)

    def fetch(self, indices: Any, out: Any = None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The records end to end, and bounds: record k is `data[bounds[k]:bounds[k + 1]]`.

        With `out`, a uint8 array that is large enough, the data is its start.
        """
        checked = as_indices(indices, len(self))
        request = Request(len(checked))
        request.add(self._open(), checked)
        return request.fetch(out)

    def _open(self) -> Catalog:
        catalog = self._catalog
        if self._closed:
            raise ValueError(f"{self._path} is closed")
        if catalog is None:
            file = source_of(self._path, self._session).open(self._io)
            if file.watch() != self._version:
                raise replaced(self._path)
            catalog = self._catalog = ByteRanges(file, self._offsets, self._sizes).catalog
        return catalog

    def close(self) -> None:
        self._closed, self._catalog = True, None

    def __enter__(self) -> RecordFile:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_catalog": None}
