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
from fastio._fio.writer import FileWriter, Settings, settle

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
        disk.make_folder(self.folder)
        lock_path = os.path.join(self.folder, f".part-{self.part:05}.lock")
        self._lock = disk.File(self.folder, os.O_RDWR | os.O_CREAT, opened_as=lock_path)
        try:
            self._use(self._open(mode, whole=part is None), self._before)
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
        for (_, parts, _), path in sorted(listed.items(), reverse=True):
            if parts != self.parts and mode != "w":
                raise ValueError(f"{path} is one of {parts} parts, not of {self.parts}")
            if parts != self.parts:
                disk.remove(path)
        if mode == "w" or not mine:
            # The new first shard ends the chain, so the old ones go at once or not at all.
            self._stale = [path for number, path in sorted(mine.items()) if number]
            return self._create(0, NO_ID)

        chain = follow_chain(
            self.folder, self.part, self.parts, {n: Contents(path) for n, path in mine.items()}
        )
        for contents in chain[:-1]:
            self._before += contents.count
            if contents.slots[0] != contents.slots[1]:  # Later shards hang on its last commit.
                with contextlib.closing(disk.File(contents.path, os.O_RDWR)) as file:
                    settle(file, contents)
        self._stale = [path for number, path in sorted(mine.items()) if number >= len(chain)]
        return FileWriter.reopen(disk.File(chain[-1].path, os.O_RDWR), self.settings, sharded=True)

    def _create(self, shard: int, previous_id: bytes) -> FileWriter:
        path = os.path.join(self.folder, shard_name(self.part, self.parts, shard))
        preamble = Preamble(os.urandom(16), self.part, self.parts, shard, previous_id)
        # It replaces any that an earlier, failed try left.
        return FileWriter.create(path, preamble, self.settings, replace=True)

    def _use(self, writer: FileWriter, before: int) -> None:
        self._current, self._before, self.frames, self.due = writer, before, writer.frames, 0

    def begin(self, state: Any) -> None:
        for path in reversed(self._stale):
            disk.remove(path)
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
        if self._head is not None and self._head.slot.flags & structs.CONTINUED:
            self._release_head()  # Its commit was cut off, and may no longer hide what follows.
        following = self._create(full.preamble.shard + 1, full.preamble.file_id)
        try:
            if self._head is None and not self.settings.auto_commit:
                self._head = full
            else:
                full.commit(flags=_FULL)
                full.close()
        except BaseException:
            following.close()
            raise
        self._use(following, self._before + full.count)

    def commit(self, state: Any = None, flags: int = 0) -> None:
        self._lock.check()
        self._current.commit(state, flags)
        self._release_head()

    def _release_head(self) -> None:
        if self._head is not None:
            self._head.commit(flags=_FULL)
            head, self._head = self._head, None
            head.close()

    def close(self) -> None:
        with contextlib.closing(self._lock), contextlib.closing(self._current):
            if self._head is not None:
                self._head.close()
