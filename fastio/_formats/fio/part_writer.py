"""Writing one part of a folder of shards.

A shard counts once the one before it is committed as continued. So a commit that spans several
shards ends with the oldest, and they all appear at once or not at all. As in a FileWriter, any
step may be cut off and a commit may still follow.

Shards that are to replace others wait under hidden names. Renaming shard 0 replaces them all at
once, since readers look under its hidden name for a shard that does not follow the one before.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
from typing import Any

from fastio._formats.fio import structs
from fastio._formats.fio.chain import (
    follow_chain,
    hidden_name,
    is_shard_name,
    shard_name,
    shards_among,
    without_other_parts,
)
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.structs import NO_ID, Preamble
from fastio._formats.fio.writer import FileWriter, Settings, sync_last_commit
from fastio._storage import disk
from fastio._storage.local import source_of
from fastio._storage.paths import absolute
from fastio.errors import FastioError

_FULL = structs.CLOSED | structs.CONTINUED


class PartLock:
    """One part's lock: a hidden file, which is there only while a saver runs or if it died."""

    def __init__(self, folder: str, part: int, suffix: str = ".lock") -> None:
        self._path = os.path.join(folder, f".part-{part:05}{suffix}")
        while True:
            self._file = disk.LockedFile(folder, os.O_RDWR | os.O_CREAT, opened_as=self._path)
            if self._file.is_at(self._path):
                return
            self._file.close()  # Its last holder removed it after it was opened here.

    def close(self) -> None:
        with contextlib.closing(self._file), contextlib.suppress(OSError):
            if self._file.is_open:
                os.unlink(self._path)


class PartWriter:
    """Has the methods of a FileWriter, and begins a new shard whenever the last is full."""

    def __init__(
        self,
        folder: str,
        mode: str,
        settings: Settings,
        shard_size: int | None,
        part: tuple[int, int] | None,
    ) -> None:
        self.folder = absolute(folder)
        self.settings = settings
        self.shard_size = shard_size or 2**62
        self.part, self.parts = part or (0, 1)
        self._before = 0  # records in the shards before the current one
        self._full: list[FileWriter] = []  # shards that await their last commit, oldest first
        self._stale: set[int] = set()  # numbers of shards that may be there without counting
        self._others: list[str] = []  # old shards of another number of parts
        self.is_hidden = False
        if os.path.exists(self.folder) and not os.path.isdir(self.folder):
            cause = "Is a file, but shard_size= and part= need a folder"
            raise OSError(errno.EEXIST if mode == "x" else errno.ENOTDIR, cause, self.folder)
        disk.make_folder(self.folder)
        self._lock = PartLock(self.folder, self.part)
        try:
            self._current = self._open(mode, whole=part is None)
        except BaseException:
            self._lock.close()
            raise
        self._first = self._current.preamble
        self.frames, self.due, self.state = self._current.frames, 0, self._current.state

    def _open(self, mode: str, whole: bool) -> FileWriter:
        folder = source_of(self.folder)
        names = os.listdir(self.folder)
        if self._resolve_hidden(names):
            names = os.listdir(self.folder)
        names = names if whole else without_other_parts(names, self.part, self.parts)
        listed = {key: shard.path for key, shard in shards_among(folder, names).items()}
        visible = sorted(name for name in names if not name.startswith("."))
        mine = {key[2]: path for key, path in listed.items() if key[:2] == (self.part, self.parts)}
        if mine and not whole and (mode == "x" or (mode == "w" and not self._is_unfinished(mine))):
            pattern = shard_name(self.part, self.parts, 0).replace("-000000.", "-*.")
            cause = (
                "This part exists, and a new one could mix with the other parts of its run;"
                f" remove the folder to start afresh, or {pattern} to save this part again"
            )
            raise FileExistsError(errno.EEXIST, cause, mine[min(mine)])
        if mode == "x" and whole and visible:
            cause = "File exists; mode='w' would replace it"
            raise FileExistsError(errno.EEXIST, cause, mine[min(mine)] if mine else self.folder)
        if strays := [n for n in visible if n.endswith(".fio") and not is_shard_name(n)]:
            cause = "It is no shard, and would keep the folder from opening"
            raise FileExistsError(errno.EEXIST, cause, os.path.join(self.folder, strays[0]))
        others = sorted((key for key in listed if key[1] != self.parts), reverse=True)
        self._others = [listed[key] for key in others]
        if others and mode != "w":
            raise ValueError(
                f"{self._others[0]} is one of {others[0][1]} parts, not of {self.parts}"
            )
        self._stale = set(mine)
        if mode == "w" and (mine or self._others):
            self.is_hidden = True
            disk.sync_folder(self.folder)  # A killed saver's renames must not come undone later.
        return self._create(0, NO_ID) if mode == "w" or not mine else self._reopen(mine)

    def _reopen(self, paths: dict[int, str]) -> FileWriter:
        chain = self._chain(paths)
        for contents in chain[:-1]:
            self._before += contents.count
            if contents.slots[0] != contents.slots[1]:  # Its last commit was cut off.
                with contextlib.closing(disk.LockedFile(contents.path, os.O_RDWR)) as file:
                    file.admit_readers()
                    sync_last_commit(file, contents)
        # Each shard has all of the metadata so far, and a reader goes by the last.
        metadata = {**chain[-1].metadata(), **self.settings.metadata}
        self.settings = dataclasses.replace(self.settings, metadata=metadata)
        file = disk.LockedFile(chain[-1].path, os.O_RDWR)
        return FileWriter.reopen(file, self.settings, sharded=True)

    def _chain(self, paths: dict[int, str]) -> list[Contents]:
        found = {shard: Contents(source_of(path)) for shard, path in paths.items()}
        return follow_chain(source_of(self.folder), self.part, self.parts, found)

    def _is_unfinished(self, paths: dict[int, str]) -> bool:
        try:
            return not self._chain(paths)[-1].slot.flags & structs.CLOSED
        except FastioError:
            return False

    def _path(self, shard: int) -> str:
        return os.path.join(self.folder, shard_name(self.part, self.parts, shard))

    def _hidden_path(self, shard: int) -> str:
        return os.path.join(self.folder, hidden_name(self.part, self.parts, shard))

    def _create(self, shard: int, previous_id: bytes) -> FileWriter:
        place = {"part": self.part, "parts": self.parts, "shard": shard, "previous_id": previous_id}
        hidden = self._hidden_path(shard) if self.is_hidden else None
        self._stale.add(shard)
        # It replaces any that an earlier, failed try left.
        return FileWriter.create(self._path(shard), self.settings, True, hidden, **place)

    def _resolve_hidden(self, names: list[str]) -> bool:
        """Gives hidden shards their names if shard 0 has taken its own, and else removes them.

        Returns whether there were any.
        """
        keys = shards_among(source_of(self.folder), (n for n in names if n[0] == "."), hidden=True)
        shards = sorted(key[2] for key in keys if key[:2] == (self.part, self.parts))
        if not shards:
            return False
        # Shard 0 decides the fate of the others, so a sync comes between its change and theirs.
        if shards[0] and os.path.exists(self._path(0)):
            disk.sync_folder(self.folder)
            for shard in shards:
                disk.rename(self._hidden_path(shard), self._path(shard))
            disk.sync_folder(self.folder)
        else:
            for shard in filter(None, shards):
                disk.remove(self._hidden_path(shard))
            disk.sync_folder(self.folder)
            disk.remove(self._hidden_path(0))
        return True

    def _has_replaced(self) -> bool:
        """Whether an interrupted `publish` got as far as renaming shard 0."""
        with contextlib.suppress(FileNotFoundError), open(self._path(0), "rb") as file:
            return Preamble.from_bytes(file.read(structs.PREAMBLE_BYTES)) == self._first
        return False

    def publish(self) -> None:
        if not self.is_hidden:
            return
        current = self._current
        with current.file.critical():
            if not self._has_replaced():
                paths = map(self._hidden_path, range(current.preamble.shard + 1))
                if gone := [path for path in paths if not os.path.exists(path)]:
                    raise FileNotFoundError(errno.ENOENT, f"{gone[0]} was removed")
                disk.rename(self._hidden_path(0), self._path(0))
            self._resolve_hidden(os.listdir(self.folder))
            for path in self._others:
                disk.remove(path)
            disk.sync_folder(self.folder)
        current.file.admit_readers()
        self._remove_stale()
        self.is_hidden = False
        if current.slot.flags & structs.REPLACING:
            current.commit(flags=structs.CLOSED)

    def _remove_stale(self) -> None:
        beyond = [shard for shard in self._stale if shard > self._current.preamble.shard]
        for shard in sorted(beyond, reverse=True):
            disk.remove(self._path(shard))
        if beyond:
            disk.sync_folder(self.folder)
        self._stale.clear()

    def begin(self, state: Any) -> None:
        if not self.is_hidden:
            self._remove_stale()
        self._current.begin(state)

    @property
    def count(self) -> int:
        return self._before + self._current.count

    @property
    def has_records_after_state(self) -> bool:
        current = self._current
        return current.has_records_after_state or (self._before > 0 and not current.slot.state)

    def maintain(self) -> None:
        if self._current.count and self.frames.position >= self.shard_size:
            self._begin_next_shard()
        self._current.maintain()
        self.due = min(self._current.due, self.shard_size)

    def _begin_next_shard(self) -> None:
        if self._full and self._full[0].slot.flags & structs.CONTINUED:
            self._close_full()  # Its commit was cut off, so the shards after it may count already.
        old = self._current
        try:
            new = self._create(old.preamble.shard + 1, old.preamble.file_id)
        except OSError as error:
            if error.errno == errno.EIO:  # As final as a failed sync of the shard itself.
                old.file.failure = OSError(error.errno, error.strerror)
            raise
        after = [*self._full, old], self._before + old.count, new, new.frames, 0
        # One statement that calls nothing, so that Ctrl-C comes before it or after.
        self._full, self._before, self._current, self.frames, self.due = after
        # With a state, the oldest stays open, which hides the others until the next commit.
        self._close_full(leave=0 if self.settings.auto_commit else 1)

    def _close_full(self, leave: int = 0) -> None:
        while len(self._full) > leave:
            self._full[-1].commit(flags=_FULL)
            self._full.pop().close()

    def commit(self, state: Any = None, flags: int = 0) -> None:
        if flags & structs.CLOSED and self.is_hidden:
            flags |= structs.REPLACING
        elif flags & structs.CLOSED:  # A shard after the last one would be damage.
            self._remove_stale()
        self._current.commit(state, flags)
        self._close_full()

    def close(self) -> None:
        # No ExitStack: Ctrl-C in one leaves a cycle, which holds the locks until it is collected.
        with contextlib.closing(self._lock), contextlib.closing(self._current):
            for writer in self._full:
                writer.close()
            if self.is_hidden:
                with contextlib.suppress(OSError):  # The next saver tries again.
                    self._resolve_hidden(os.listdir(self.folder))
