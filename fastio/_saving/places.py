"""A path to write to, on a disk or in a bucket. A file appears there whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import os
import shutil
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fastio._storage import disk
from fastio._storage.local import source_of
from fastio._storage.paths import resolved
from fastio._storage.remote import urls
from fastio._storage.remote.session import Session
from fastio._storage.source import Source
from fastio._views.reader import digest

_MOST_NOTE_NBYTES = 1 << 24


class DestinationError(ValueError):
    """The job may not write there. It has changed nothing."""


class Place(ABC):
    """A file or a folder, which need not exist. Unlike a Source, it remembers nothing."""

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def child(self, name: str) -> Place: ...

    @abstractmethod
    def source(self) -> Source:
        """For reading what is there now."""

    @abstractmethod
    def names(self) -> list[str]:
        """What it holds, if it is a folder."""

    @abstractmethod
    def read(self) -> bytes | None:
        """A small file, or None if it is absent."""

    @abstractmethod
    def write(self, content: bytes, replace: bool = True) -> None:
        """A small file. Without `replace`, of several writers all but one get FileExistsError."""

    @abstractmethod
    def drafting(self) -> contextlib.AbstractContextManager[str]:
        """A local path at which to make the file, for `put`. The block's end removes it."""

    @abstractmethod
    def put(self, draft: str, replace: bool, is_contested: bool = False) -> None:
        """It `is_contested` if another process may be putting the same file."""

    @abstractmethod
    def copy_from(self, folder: Place, names: Iterable[str]) -> None:
        """Each replaces any file of its name in this folder."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """From this folder. Any that is absent is passed over."""

    def make_folder(self) -> None:  # noqa: B027
        """With the folders above it."""

    def remove_if_empty(self) -> None:  # noqa: B027
        """A bucket has no empty folders."""


class OnDisk(Place):
    def child(self, name: str) -> Place:
        return OnDisk(os.path.join(self.path, name))

    @property
    def parent(self) -> OnDisk:
        return OnDisk(os.path.dirname(self.path))

    def source(self) -> Source:
        return source_of(self.path)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self) -> bytes | None:
        try:
            with open(self.path, "rb") as file:
                return file.read(_MOST_NOTE_NBYTES)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, content: bytes, replace: bool = True) -> None:
        disk.create(self.path, content, replace).close()

    def drafting(self) -> contextlib.AbstractContextManager[str]:
        return _drafting(self.parent.path, f".fastio-{digest(ascii(os.path.basename(self.path)))}-")

    def put(self, draft: str, replace: bool, is_contested: bool = False) -> None:
        with contextlib.closing(disk.LockedFile(self.path, os.O_RDWR, draft)) as file:
            file.sync()
        if replace:
            keep_permissions(self.path, draft)
            disk.rename(draft, self.path)
        else:
            disk._rename_exclusively(draft, self.path)
        disk.sync_folder(self.parent.path)

    def copy_from(self, folder: Place, names: Iterable[str]) -> None:
        for name in names:
            source, target = folder.child(name).path, self.child(name)
            with target.drafting() as draft:
                try:
                    os.link(source, draft)
                except OSError:  # There are no hard links here.
                    shutil.copyfile(source, draft)
                target.put(draft, replace=True)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            if os.path.isdir(path := self.child(name).path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                disk.remove(path)
        with contextlib.suppress(FileNotFoundError):
            disk.sync_folder(self.path)

    def make_folder(self) -> None:
        if not os.path.isdir(self.path):
            if not os.path.lexists(self.parent.path):
                self.parent.make_folder()
            disk.make_folder(self.path)

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path)


class InBucket(Place):
    def __init__(self, path: str, session: Session) -> None:
        super().__init__(path)
        self._session = session

    def _call(self, function: str, *arguments: Any) -> Any:
        return self._session.call(function, self.path, *arguments, is_quiet=True)

    def _address(self, name: str = "") -> Any:
        return self._session.address(f"{self.path}/{name}" if name else self.path)

    def child(self, name: str) -> Place:
        return InBucket(f"{self.path}/{name}", self._session)

    def source(self) -> Source:
        return source_of(self.path, Session(self._session.options))

    def names(self) -> list[str]:
        return list(self._call("list", self._address(), False))

    def read(self) -> bytes | None:
        return self._call("get", self._address(), _MOST_NOTE_NBYTES)

    def write(self, content: bytes, replace: bool = True) -> None:
        self._call("put", self._address(), content, replace, True)

    def drafting(self) -> contextlib.AbstractContextManager[str]:
        return _drafting(tempfile.gettempdir(), f"fastio-upload-{os.getuid()}-")

    def put(self, draft: str, replace: bool, is_contested: bool = False) -> None:
        self._call("put", self._address(), draft, replace, is_contested)

    def copy_from(self, folder: Place, names: Iterable[str]) -> None:
        assert isinstance(folder, InBucket)
        self._call("copy", [(folder._address(name), self._address(name)) for name in names])

    def remove(self, names: Iterable[str]) -> None:
        self._call("delete", list(map(self._address, names)))


def place_of(path: Any, storage_options: Mapping[str, Any] | None = None) -> Place:
    """For a user's path or URL."""
    text, session = urls.spelled(path), Session(storage_options)
    if not text:
        raise DestinationError("the name of the destination is empty")
    if not urls.is_url(text):
        return OnDisk(resolved(text).rstrip(os.sep) or os.sep)
    if urls.is_web(text) or text.startswith("hf://"):
        raise DestinationError(
            f"{urls.shown(text)} can't be written; save to s3://, gs:// or az://"
        )
    return InBucket(session.adopt(text), session)


@contextlib.contextmanager
def new_file(path: Any, storage_options: Mapping[str, Any] | None, replace: bool) -> Iterator[str]:
    """A local path at which to make a file, which is at `path` once the block has ended well."""
    place = place_of(path, storage_options)
    if not replace and place.source().exists():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), place.path)
    if isinstance(place, OnDisk):
        place.parent.make_folder()
    with place.drafting() as draft:
        yield draft
        place.put(draft, replace)


def keep_permissions(old: str, new: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.isfile(old) and os.path.isfile(new):
            os.chmod(new, stat.S_IMODE(os.stat(old).st_mode))


@contextlib.contextmanager
def _drafting(within: str, prefix: str) -> Iterator[str]:
    """A draft lies in a folder that its process locks. So a killed one's can be told, and go."""
    for left in glob.glob(glob.escape(os.path.join(within, prefix)) + "*.tmp"):
        with contextlib.suppress(OSError), _opened(left) as fd:
            if os.listdir(fd):  # An empty one may be about to be locked.
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(left)
    folder = tempfile.mkdtemp(".tmp", prefix, within)
    try:
        with _opened(folder) as fd:
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX)
            yield os.path.join(folder, "draft")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield fd
    finally:
        os.close(fd)
