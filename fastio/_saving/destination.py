"""Where a job saves, and whether it may. It only ever replaces .fio data."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastio._base.names import is_beside_shards
from fastio._formats.fio.chain import follow_chain, is_shard_name, list_shards
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.structs import MAGIC
from fastio._formats.fio.writer import Settings
from fastio._storage import disk
from fastio._storage.local import source_of
from fastio._storage.paths import resolved
from fastio._storage.remote.urls import is_url, refuse_url
from fastio.saver import Writer, check_suffix, open_writer


class DestinationError(ValueError):
    """The job may not write there. It has changed nothing."""


@dataclass(frozen=True)
class Destination:
    """A .fio file, or with `shard_size` a folder of shards."""

    path: str
    shard_size: int | None = None
    overwrite: bool = False
    resume: bool | None = None  # None for a job that can't be resumed

    def __post_init__(self) -> None:
        path = self.path
        if not path:
            raise DestinationError("the name of the destination is empty")
        if path.endswith(os.sep) and self.shard_size is None:
            raise DestinationError(f"{path} names a folder; add shard_size=, or name a .fio file")
        if self.resume and self.overwrite:
            raise DestinationError("give resume=True or overwrite=True, not both")
        try:
            refuse_url(path)
            # Of a file that is in another format, `check` has more to say.
            if not os.path.exists(path) or (self.overwrite and _may_be_fio(path)):
                check_suffix(path)
        except ValueError as error:
            raise DestinationError(str(error)) from None

    def check(self, sources: Iterable[str], listed: Iterable[str]) -> None:
        """Raises if saving would harm the paths that are read, or anything that is not .fio data.

        `listed` are the folders that are read by listing them, which a new file would change.
        """
        path = self.path
        if folder := next((folder for folder in listed if _is_within(path, folder)), None):
            raise DestinationError(f"{path} is inside the source {folder}; choose another place")
        if not os.path.lexists(path):
            return
        if source := next((source for source in sources if _is_within(source, path)), None):
            relation = "is also" if _is_within(path, source) else f"holds {source},"
            raise DestinationError(f"{path} {relation} a source; choose another destination")
        # Such a file is most often the last of a shell's glob, with the destination forgotten.
        if os.path.exists(path) and not _may_be_fio(path):
            raise DestinationError(
                f"the destination {path} exists and is not a .fio file, so it is never overwritten"
            )
        if not (self.overwrite or self.resume):
            resuming = "" if self.resume is None else ", resume=True finishes it"
            raise FileExistsError(f"{path} exists; overwrite=True replaces it{resuming}")
        if os.path.isdir(path):
            _check_only_shards(path, allow_notes=self.shard_size is not None)

    def committed(self) -> list[Contents]:
        """The shards, or the one file, that there are to resume. It only reads."""
        if not (self.resume and os.path.lexists(self.path)):
            return []
        top = source_of(self.path)
        if not top.is_folder():
            return [Contents(top)]
        shards = list_shards(top)
        if any(parts != 1 for _, parts, _ in shards) or not (shards or self.shard_size):
            raise DestinationError(f"{self.path} was not begun by this job, so it can't be resumed")
        found = {key[2]: Contents(shard) for key, shard in shards.items()}
        return follow_chain(top, 0, 1, found) if found else []

    @contextlib.contextmanager
    def writing(self, settings: Settings, state: Any = None) -> Iterator[Writer]:
        """A writer, which the block commits as CLOSED. Only then is any old data replaced."""
        path, mode = self.path, "w" if self.overwrite else "a" if self.resume else "x"
        with contextlib.ExitStack() as stack:
            is_folder = self.shard_size is not None
            if self.overwrite and os.path.exists(path) and os.path.isdir(path) != is_folder:
                path = stack.enter_context(_swapping(resolved(path)))
            writer = open_writer(path, mode, settings, state, self.shard_size)
            stack.callback(writer.close)
            yield writer
            writer.publish()


def _is_within(path: str, folder: str) -> bool:
    """By identity, so that links and other spellings make no difference."""
    if is_url(path) or not os.path.exists(folder):
        return False
    real = Path(os.path.realpath(path))
    return any(os.path.exists(step) and step.samefile(folder) for step in (real, *real.parents))


def _may_be_fio(path: str) -> bool:
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        return path.endswith(".fio") or file.read(len(MAGIC)) == MAGIC


def _check_only_shards(folder: str, allow_notes: bool) -> None:
    names = [name for name in os.listdir(folder) if not is_shard_name(name)]
    names = [name for name in names if not name.startswith((".part-", ".fastio-"))]
    if others := [name for name in names if not (allow_notes and is_beside_shards(name))]:
        raise DestinationError(
            f"{folder} holds {min(others)}, which is no shard; choose another destination"
        )


@contextlib.contextmanager
def _swapping(path: str) -> Iterator[str]:
    """Where to write a file that is to replace the folder at `path`, or the reverse."""
    _require_unlocked(path)
    folder = os.path.dirname(path)
    aside = disk.draft_path(folder)
    new, old = os.path.join(aside, "new"), os.path.join(aside, "old")
    disk.make_folder(aside)
    try:
        yield new
        _require_unlocked(path)
        if os.path.isdir(path):  # Something may have been put there meanwhile.
            _check_only_shards(path, allow_notes=False)
        disk.rename(path, old)
        disk.rename(new, path)
        disk.sync_folder(folder)
    finally:
        if os.path.exists(old) and not os.path.exists(path):
            disk.rename(old, path)
        shutil.rmtree(aside, ignore_errors=True)


def _require_unlocked(path: str) -> None:
    """Raises if a saver has the file, or a part of the folder."""
    for lock in Path(path).glob(".part-*.lock") if os.path.isdir(path) else [path]:
        if (file := disk.open_existing(str(lock), to_write=False)) is not None:
            file.close()
