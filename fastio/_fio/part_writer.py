"""Writing one part of a folder of shards.

A shard counts once the one before it is committed as continued. So a commit that spans several
shards ends with the oldest, and they all appear at once or not at all.
"""

from __future__ import annotations

import contextlib
import errno
import os
from typing import Any

from fastio._fio import disk, structs
from fastio._fio.chain import follow_chain, list_shards, shard_name
from fastio._fio.contents import Contents
from fastio._fio.structs import NO_ID, Preamble
from fastio._fio.writer import FileWriter, Settings

_FULL = structs.CLOSED | structs.CONTINUED


class PartWriter:
    """Stands in for a FileWriter."""

    def __init__(
        self,
        folder: str,
        mode: str,
        settings: Settings,
        shard_size: int | None,
        part: tuple[int, int] | None,
    ) -> None:
        self.folder = os.path.abspath(folder)
        self.settings = settings
        self.shard_size = shard_size or 2**62
        self.part, self.parts = part or (0, 1)
        self._before = 0  # records in the shards before the current one
        self._head: FileWriter | None = None  # a full shard that awaits the next commit
        self._stale: list[str] = []
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.folder)
        disk.sync_folder(os.path.dirname(self.folder))
        lock_path = os.path.join(self.folder, f".part-{self.part:05}.lock")
        self._lock = disk.File(lock_path, os.O_RDWR | os.O_CREAT)
        try:
            self._use(self._open(mode, whole=part is None))
        except BaseException:
            self._lock.close()
            raise
        self.state = self._current.state

    def _open(self, mode: str, whole: bool) -> FileWriter:
        listed = list_shards(self.folder)
        mine = {key[2]: path for key, path in listed.items() if key[:2] == (self.part, self.parts)}
        taken = whole and any(not name.startswith(".") for name in os.listdir(self.folder))
        if mode == "x" and (mine or taken):
            cause = "File exists; mode='w' would replace it"
            raise FileExistsError(errno.EEXIST, cause, mine[min(mine)] if mine else self.folder)
        for (part, parts, _), path in sorted(listed.items(), reverse=True):
            if parts != self.parts and mode != "w":
                raise ValueError(f"{path} is one of {parts} parts, not of {self.parts}")
            if mode == "w" and (part == self.part or parts != self.parts):
                with contextlib.suppress(FileNotFoundError):  # The other parts do the same.
                    os.unlink(path)
        if mode == "w" or not mine:
            return self._create(0, NO_ID)

        chain = follow_chain(
            self.folder, self.part, self.parts, {n: Contents(path) for n, path in mine.items()}
        )
        self._before = sum(contents.count for contents in chain[:-1])
        self._stale = [path for number, path in sorted(mine.items()) if number >= len(chain)]
        return FileWriter.reopen(disk.File(chain[-1].path, os.O_RDWR), self.settings, sharded=True)

    def _create(self, shard: int, previous_id: bytes) -> FileWriter:
        path = os.path.join(self.folder, shard_name(self.part, self.parts, shard))
        preamble = Preamble(os.urandom(16), self.part, self.parts, shard, previous_id)
        # It replaces any that an earlier, failed try left.
        return FileWriter.create(path, preamble, self.settings, replace=True)

    def _use(self, writer: FileWriter) -> None:
        self._current, self.frames, self.due = writer, writer.frames, 0

    def begin(self, state: Any) -> None:
        for path in reversed(self._stale):
            os.unlink(path)
        if self._stale:
            disk.sync_folder(self.folder)
        self._current.begin(state)

    @property
    def count(self) -> int:
        return self._before + self._current.count

    @property
    def has_unstated_records(self) -> bool:
        current = self._current
        return current.has_unstated_records or (self._before > 0 and not current.slot.state)

    def tend(self) -> None:
        full = self._current
        if full.count and full.frames.position >= self.shard_size:
            # Half a change of shards can't be made whole again, so it ends the saver.
            self._lock.check()
            self._lock.failure = OSError(errno.EIO, "A change of shards did not finish")
            try:
                self._roll(full)
            except OSError as error:
                self._lock.failure = OSError(error.errno, error.strerror)
                raise
            self._lock.failure = None
        self._current.tend()
        self.due = min(self._current.due, self.shard_size)

    def _roll(self, full: FileWriter) -> None:
        following = self._create(full.preamble.shard + 1, full.preamble.file_id)
        if self._head is None and not self.settings.auto_commit:
            self._head = full
            self._before += full.count
        else:
            full.commit(flags=_FULL)
            self._before += full.count
            full.close()
        self._use(following)

    def commit(self, state: Any = None, flags: int = 0) -> None:
        self._lock.check()
        self._current.commit(state, flags)
        if self._head is not None:
            self._head.commit(flags=_FULL)
            head, self._head = self._head, None
            head.close()

    def close(self) -> None:
        for writer in (self._head, self._current):
            if writer is not None:
                writer.close()
        self._lock.close()
