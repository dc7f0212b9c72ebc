"""Writing the old DataSaver layout, so that a crash leaves the file as it was last flushed."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from fastio._base import exits
from fastio._base.dtypes import dtype_to_json
from fastio._storage.disk import replacing, write_at
from fastio.compat import _old_pickles

_HEADER_NBYTES = 8
_MIN_ROOM_NBYTES = 2**20


class DatasaverWriter:
    """The header always points at a whole footer, which is moved out of the records' way.

    Old readers take records one after another without seeking, so the footer can't be left
    between them. It moves by doubling steps, and comes back to the data's end at each flush.
    """

    def __init__(self, path: str, comment: Any) -> None:
        self._path = path
        self._pid = os.getpid()
        self._comment = comment
        # Each record's start, end and description, together so that no interrupt parts them.
        self._records: list[tuple[int, int, list[tuple[Any, ...]]]] = []
        self._footer_at = _HEADER_NBYTES
        self._footer = b""
        self._flushed = -1
        with replacing(path) as partial:
            self._file = open(partial, "r+b", buffering=0)  # noqa: SIM115
            self.flush()
        exits.call_at_exit(self)

    @property
    def _end(self) -> int:
        return self._records[-1][1] if self._records else _HEADER_NBYTES

    def save(self, arrays: list[np.ndarray]) -> None:
        self._require_open()
        for position, array in enumerate(arrays):
            try:
                dtype_to_json(array.dtype)
            except TypeError as error:
                where = f"{self._path}, record {len(self._records)}: element {position}"
                raise TypeError(f"{where}: {error}") from None
        data = b"".join([array.tobytes() for array in arrays])
        end = self._end + len(data)
        if end > self._footer_at:
            self._publish(self._footer, 2 * end + _MIN_ROOM_NBYTES)
        self._write(data, self._end)
        described = [(array.shape, array.dtype, array.nbytes) for array in arrays]
        self._records.append((self._end, end, described))
        if exits.has_begun:
            self.flush()

    def _at_exit(self) -> None:
        if not self._file.closed:
            self.flush()

    def flush(self) -> None:
        self._require_open()
        count = len(self._records)
        if count != self._flushed:
            offsets, descriptions = ([record[k] for record in self._records] for k in (0, 2))
            self._publish(_old_pickles.dumps((offsets, descriptions, self._comment), 2), self._end)
            self._flushed = count

    def close(self) -> None:
        try:
            if not self._file.closed and os.getpid() == self._pid:
                self.flush()
        finally:
            self._file.close()

    def _require_open(self) -> None:
        if self._file.closed:
            raise ValueError(f"the saver of {self._path} is closed")
        if os.getpid() != self._pid:
            raise ValueError(f"the saver of {self._path} belongs to the process that opened it")

    def _publish(self, footer: bytes, offset: int) -> None:
        taken_to = self._footer_at + len(self._footer)
        if offset < taken_to and self._footer_at < offset + len(footer):
            self._publish(footer, max(taken_to, offset + len(footer)))
        self._write(footer, offset)
        os.fsync(self._file.fileno())
        self._write(offset.to_bytes(_HEADER_NBYTES, "little"), 0)
        self._footer, self._footer_at = footer, offset
        os.fsync(self._file.fileno())
        self._file.truncate(offset + len(footer))

    def _write(self, data: bytes, offset: int) -> None:
        write_at(self._file.fileno(), offset, data, self._path)
