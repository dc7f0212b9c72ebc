"""The low-level fetch: runs of bytes from any file, by any index."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._base.failures import corrupt, replaced
from fastio._base.handles import Handle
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
    if column.min(initial=0) < 0:
        k = (column < 0).argmax()
        raise ValueError(f"{name}[{k}] is {array[k]}, which no file has")
    return column


class RecordFile(Handle):
    """Runs of bytes in any file, by number. It is safe across threads, fork and pickling.

        data, bounds = fastio.RecordFile("words.bin", offsets=[0, 3], sizes=[3, 5]).fetch([1, 0])

    Args:
        path: A file or a URL.
        offsets: Where each record starts.
        sizes: How many bytes each record has.
        io: "mmap", "pread" or "auto", as for `fastio.open`.
        storage_options: For a URL: obstore's options, such as keys and an endpoint.
        pickle_secrets: Let any pickle hold the secrets of the URL and `storage_options`.
    """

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
        if (is_past := self._sizes > file.size - self._offsets).any():
            k = int(is_past.argmax())
            place = f"its {self._sizes[k]:,} bytes at {self._offsets[k]:,}"
            raise corrupt(file.name, f"{place} run past the file's end, at {file.size:,}", k)
        self._catalog: Catalog | None = ByteRanges(file, self._offsets, self._sizes).catalog
        self._closed = False

    def __len__(self) -> int:
        return len(self._offsets)

    def fetch(self, indices: Any, out: Any = None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The records end to end, and bounds: record k is `data[bounds[k]:bounds[k + 1]]`.

        Args:
            indices: The records' numbers.
            out: A uint8 array that is large enough. The data is then its start.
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
        """Release the file."""
        self._closed, self._catalog = True, None

    def __enter__(self) -> RecordFile:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_catalog": None}
