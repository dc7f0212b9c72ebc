"""Writing the old DataSaver layout, so that a crash leaves the file as it was last flushed."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import Any

import numpy as np

from fastio._base import exits
from fastio._base.dtypes import dtype_to_json
from fastio._storage import disk
from fastio._storage.paths import resolved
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
        self._target = resolved(path)
        if os.path.isdir(self._target):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        # Where it is written, until its first flush replaces an old file.
        self._hidden: str | None = disk.new_draft(path).path
        self._file = open(self._hidden, "r+b", buffering=0)  # noqa: SIM115
        try:
            self._commit()
            if not os.path.exists(self._target):
                self.flush()
        except BaseException:
            self._release()
            raise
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
        if self._hidden and not self._records:
            self._release()
        elif not self._file.closed:
            self.flush()

    def _commit(self) -> None:
        count = len(self._records)
        if count != self._flushed:
            offsets, descriptions = ([record[k] for record in self._records] for k in (0, 2))
            self._publish(_old_pickles.dumps((offsets, descriptions, self._comment), 2), self._end)
            self._flushed = count

    def flush(self) -> None:
        self._require_open()
        self._commit()
        if self._hidden:
            disk.rename(self._hidden, self._target)
            self._hidden = None
            disk.sync_folder(os.path.dirname(self._target))

    def close(self) -> None:
        try:
            if not self._file.closed and os.getpid() == self._pid:
                self.flush()
        finally:
            self._release()

    def abandon(self) -> None:
        """Callers never close it, so this does, unless that would replace a file by no record."""
        if self._records:
            self.close()
        self._release()

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if kind is None or not self._hidden:
            self.close()
        self._release()

    def _release(self) -> None:
        self._file.close()
        if self._hidden and os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                os.unlink(self._hidden)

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
        disk.write_at(self._file.fileno(), offset, data, self._path)
