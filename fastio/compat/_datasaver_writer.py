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
from fastio._storage.remote.urls import refuse_url
from fastio.compat import _numpy1_pickles

_HEADER_NBYTES = 8
_MIN_ROOM_NBYTES = 2**20


class DatasaverWriter:
    """The header always points at a whole footer, which is moved out of the records' way.

    Old readers take records one after another without seeking, so the footer can't be left
    between them. It moves by doubling steps, and comes back to the data's end at each flush.
    """

    def __init__(self, path: str, comment: Any) -> None:
        refuse_url(path)
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        self._path, self._comment = resolved(path), comment
        # Each record's start, end and description, together so that no interrupt parts them.
        self._records: list[tuple[int, int, list[tuple[Any, ...]]]] = []
        self._footer, self._footer_at, self._flushed = self._new_footer(), _HEADER_NBYTES, 0
        # Where it is written until its first flush, if there is an old file to replace.
        self._hidden = disk.draft_path(os.path.dirname(self._path)) if os.path.exists(path) else ""
        content = self._footer_at.to_bytes(_HEADER_NBYTES, "little") + self._footer
        self._file = disk.create(self._path, content, replace=True, hidden=self._hidden or None)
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
            self._move_footer(self._footer, 2 * end + _MIN_ROOM_NBYTES)
        self._file.write(self._end, data)
        described = [(array.shape, array.dtype, array.nbytes) for array in arrays]
        self._records.append((self._end, end, described))
        if exits.has_begun:
            self.flush()

    def flush(self) -> None:
        self._require_open()
        if (count := len(self._records)) != self._flushed:
            self._move_footer(self._new_footer(), self._end)
            self._flushed = count
        if self._hidden:
            self._file.publish(self._hidden)
            self._hidden = ""

    def close(self, flush: bool = True) -> None:
        """Without `flush`, an old file that has not been replaced stays."""
        with contextlib.closing(self._file):
            try:
                if self._file.is_open and (flush or not self._hidden):
                    self.flush()
            finally:
                self._file.discard(self._hidden)

    def abandon(self) -> None:
        """Closes a saver that was dropped. It replaces an old file only if it has records."""
        self.close(flush=bool(self._records))

    def _at_exit(self) -> None:
        if self._hidden and not self._records:
            self.abandon()
        elif self._file.is_open:  # It stays so, since a later exit hook may save.
            self.flush()

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        self.close(flush=kind is None)

    def _require_open(self) -> None:
        if not self._file.is_open:
            raise ValueError(f"the saver of {self._path} is closed, or is another process's")

    def _new_footer(self) -> bytes:
        offsets, descriptions = ([record[k] for record in self._records] for k in (0, 2))
        return _numpy1_pickles.dumps((offsets, descriptions, self._comment), 2)

    def _move_footer(self, footer: bytes, offset: int) -> None:
        old_end = self._footer_at + len(self._footer)
        if offset < old_end and self._footer_at < offset + len(
            footer
        ):  # It would tear the old one.
            self._move_footer(footer, max(old_end, offset + len(footer)))
        self._file.write(offset, footer)
        self._file.sync()
        self._file.write(0, offset.to_bytes(_HEADER_NBYTES, "little"))
        self._footer, self._footer_at = footer, offset
        self._file.sync()
        self._file.resize(offset + len(footer))
