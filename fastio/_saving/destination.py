"""Where a job saves, whether it may, and how new data takes the place of old.

What is to replace other data is saved under a hidden name, as a job like any other. So it can be
resumed, and the old data is untouched until the new is whole.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fastio._base.job_files import (
    STAGING,
    SWAP,
    Listing,
    Part,
    marker_name,
    marker_of,
    part_name,
    shard_of,
)
from fastio._base.names import is_beside_shards
from fastio._formats.fio.structs import MAGIC
from fastio._saving.chunks import RecordsError
from fastio._saving.places import DestinationError, OnDisk, Place, keep_permissions
from fastio._storage import disk
from fastio._storage.remote.urls import is_url
from fastio._views.reader import digest
from fastio.errors import FastioError
from fastio.saver import check_suffix

_CLAIM = ".swapping"  # in the hidden folder, from when it is whole until it is empty


def _is_ours(name: str) -> bool:
    return bool(shard_of(name) or marker_of(name) or name.startswith((".part-", ".fastio-")))


@dataclass(frozen=True)
class Destination:
    place: Place
    format: str
    is_folder: bool
    overwrite: bool = False
    resume: bool | None = None  # None for a job that can't be resumed
    part: Part | None = None

    def check(self, sources: Iterable[str], listed: Iterable[str]) -> None:
        """Raises if saving would harm the paths that are read, or anything that no job has saved.

        `listed` are the folders that are read by listing them, which a new file would change.
        """
        path, found = self.place.path, self.place.source()
        if self.resume and self.overwrite:
            raise DestinationError("give resume=True or overwrite=True, not both")
        if folder := next((folder for folder in listed if _is_within(path, folder)), None):
            raise DestinationError(f"{path} is inside the source {folder}; choose another place")
        is_file = found.is_file()
        names = [] if is_file else self.place.names()
        inside = (source for source in sources if _is_within(source, path))
        if (is_file or names) and (source := next(inside, None)):
            relation = "is also" if _is_within(path, source) else f"holds {source},"
            raise DestinationError(f"{path} {relation} a source; choose another destination")
        # Such a file is most often the last of a shell's glob, with the destination forgotten.
        if is_file and not path.endswith(f".{self.format}") and not _is_fio(self.place):
            raise DestinationError(
                f"the destination {path} exists and is not a .{self.format} file, so it is never"
                " overwritten"
            )
        if self.format == "fio":
            try:
                check_suffix(path)
            except ValueError as error:
                if not (self.resume and (is_file or names)):
                    raise DestinationError(str(error)) from None
        is_other_kind = found.exists() and is_file == self.is_folder
        is_taken = is_file or is_other_kind or any(not name.startswith(".") for name in names)
        if is_taken and not (self.overwrite or self.resume or (self.part and not is_file)):
            resuming = "" if self.resume is None else ", resume=True finishes it"
            raise FileExistsError(f"{path} exists; overwrite=True replaces it{resuming}")
        if is_other_kind and not (self.overwrite and not self.part and not found.is_remote):
            kind = "a file, and not a folder" if is_file else "a folder, and not a file"
            raise DestinationError(f"{path} is {kind}, so it was begun with another shard_size=")
        self._check_names(names)

    def _check_names(self, names: list[str]) -> None:
        others = [name for name in names if not _is_ours(name)]
        if others := [name for name in others if not (self.is_folder and is_beside_shards(name))]:
            raise DestinationError(
                f"{self.place.path} holds {min(others)}, which is no shard; choose another"
                " destination"
            )

    @contextlib.contextmanager
    def saving(self, is_this_job: Callable[[Place], bool] = bool) -> Iterator[Place | None]:
        """Where to save. At the block's end, that replaces any old data if it is whole.

        It is None for a part of data that is whole, and that part 0 is putting in its place.
        """
        place = self.place
        was_absent = isinstance(place, OnDisk) and not os.path.lexists(place.path)
        hidden = self._hidden(is_this_job)
        if hidden is not None and self.part and self.part[0] and _CLAIM in hidden.names():
            yield None
            return
        target = hidden or place
        if isinstance(target, OnDisk):
            (target if self.is_folder else target.parent).make_folder()
        try:
            yield target
        except BaseException as error:
            if self.part is None:
                if hidden and (
                    self.resume is None or isinstance(error, FastioError | RecordsError)
                ):
                    self._discard(hidden)  # No resume would get past it.
                if hidden:
                    hidden.remove_if_empty()
                if was_absent:
                    place.remove_if_empty()
            raise
        if hidden is not None and hidden.path == self._inside.path:
            self._swap_shards()
        elif hidden is not None:
            self._swap_paths()

    @property
    def _inside(self) -> Place:
        """Where shards wait to replace those of a folder, which may be a mount or have notes."""
        return self.place.child(STAGING)

    def _beside(self, suffix: str = "new") -> Place:
        """Where a file waits to replace anything on a disk, or a folder to replace a file."""
        assert isinstance(self.place, OnDisk)
        name = os.path.basename(self.place.path)
        return self.place.parent.child(f".fastio-{digest(ascii(name))}.{suffix}")

    def _hidden(self, is_this_job: Callable[[Place], bool]) -> Place | None:
        """None to save at the path itself."""
        place, inside = self.place, self._inside
        waiting = inside.names()
        if self.part is not None:
            if self.overwrite and (_CLAIM in waiting or self.part in Listing(waiting).parts):
                raise FileExistsError(
                    f"{inside.path} has {part_name(*self.part)} of an overwrite that did not"
                    " finish, and two runs must not mix; resume=True in place of overwrite=True"
                    " finishes it, or remove that folder to start afresh"
                )
            if self.resume and _CLAIM in waiting:
                if self.part[0]:
                    return inside
                self._swap_shards()
                return None
            # Whether there is old data or not: one part must not take another's for that.
            is_hidden = self.overwrite or (self.resume and waiting and is_this_job(inside))
            return inside if is_hidden else None
        if _CLAIM in waiting:
            self._swap_shards()
            waiting = []
        begun = [inside] if waiting else []
        if isinstance(place, OnDisk) and os.path.lexists(self._beside().path):
            begun.append(self._beside())
        if self.resume:
            return next(filter(is_this_job, begun), None)
        for hidden in begun:
            _require_unlocked(hidden)
            self._discard(hidden)
        if not self.overwrite:
            return None
        _require_unlocked(place)
        if self.is_folder and not place.source().is_file():
            return inside if any(map(_is_ours, place.names())) else None
        return self._beside() if isinstance(place, OnDisk) and place.source().exists() else None

    def _discard(self, hidden: Place) -> None:
        if isinstance(hidden, OnDisk):
            hidden.parent.remove([os.path.basename(hidden.path)])
        else:
            hidden.remove(hidden.names())

    def _swap_shards(self) -> None:
        """Any step may be cut off, and done again. Readers see the old data or the new throughout.

        While the folder has the swap's marker they read the hidden folder, which stays whole.
        """
        place, hidden = self.place, self._inside
        if _CLAIM not in (listing := Listing(hidden.names())).names:
            if not listing.is_finished:  # Another part will be the last.
                return
            _require_unlocked(place)
            try:
                hidden.child(_CLAIM).write(os.urandom(16), replace=False)
            except (FileExistsError, FileNotFoundError):  # Another part finished at the same time.
                return
            listing = Listing(hidden.names())
        shards = [name for own in listing.shards.values() for name in own.values()]
        if listing.is_finished:
            marker = marker_name(SWAP, shards[0].rpartition(".")[2])
            place.child(marker).write(b"")
            place.copy_from(hidden, shards)
            kept = {*shards, marker, STAGING}
            place.remove(name for name in place.names() if _is_ours(name) and name not in kept)
            place.remove([marker])
        # A first shard goes first, so that what is left never passes for whole.
        hidden.remove([own[0] for own in listing.shards.values() if 0 in own])
        hidden.remove(name for name in hidden.names() if name != _CLAIM)
        hidden.remove([_CLAIM])
        hidden.remove_if_empty()

    def _swap_paths(self) -> None:
        path, new, old = self.place.path, self._beside().path, self._beside("old")
        _require_unlocked(self.place)
        self._check_names(self.place.names())  # Something may have been put there meanwhile.
        keep_permissions(path, new)
        try:
            if os.path.lexists(path) and (os.path.isdir(path) or os.path.isdir(new)):
                self._discard(old)
                disk.rename(path, old.path)
            disk.rename(new, path)
        finally:
            if os.path.lexists(old.path) and not os.path.lexists(path):
                disk.rename(old.path, path)
        disk.sync_folder(os.path.dirname(path))
        if os.path.lexists(old.path):
            self._discard(old)


def _is_within(path: str, folder: str) -> bool:
    """On a disk by identity, so that links and other spellings make no difference."""
    if is_url(path) or is_url(folder):
        return f"{path}/".startswith(f"{folder}/")
    if not os.path.exists(folder):
        return False
    real = Path(os.path.realpath(path))
    return any(os.path.exists(step) and step.samefile(folder) for step in (real, *real.parents))


def _is_fio(place: Place) -> bool:
    with place.source().stream() as file:
        return file.read(len(MAGIC)) == MAGIC


def is_locked(place: Place) -> bool:
    try:
        _require_unlocked(place)
    except BlockingIOError:
        return True
    return False


def _require_unlocked(place: Place) -> None:
    """Raises if a saver has the file, or a part of the folder."""
    if isinstance(place, OnDisk):
        path = place.path
        for lock in Path(path).glob(".part-*.lock") if os.path.isdir(path) else [path]:
            disk.require_unlocked(str(lock))
