"""An object or a prefix in a store, as a file or a folder."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import io as streams
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, cast

from fastio._base.partial_reads import most_whole_nbytes
from fastio._core import File
from fastio._storage.cache.sparse import CHUNK_NBYTES
from fastio._storage.remote import urls
from fastio._storage.remote.messages import UNSIZED
from fastio._storage.remote.objects import RemoteObject, fetch
from fastio._storage.remote.session import Session
from fastio._storage.source import FolderFiles, Source, Test, by_folder
from fastio._storage.streams import FileStream


class RemoteSource(Source):
    is_remote = True

    def __init__(self, path: str, session: Session) -> None:
        super().__init__(path)
        self.session = session

    @property
    def parent(self) -> Source:
        is_top = not urls.split(self.path)[1]
        return self if is_top else RemoteSource(self.path.rpartition("/")[0], self.session)

    def child(self, name: str) -> Source:
        return RemoteSource(f"{self.path}/{name}", self.session)

    def exists(self) -> bool:
        return self.is_file() or self.is_folder()

    def is_file(self) -> bool:
        return self.session.stat(self.path) is not None

    def is_folder(self) -> bool:
        return self.session.is_folder(self.path)

    def size(self) -> int:
        size = 0 if self.is_folder() else self.session.version(self.path).size
        return self.open().size if size == UNSIZED else size

    def identity(self) -> tuple[int, int]:
        return self._object().identity

    def _object(self) -> RemoteObject:
        return RemoteObject(self.session, self.path)

    def open(self, io: str = "auto", growing: bool = False) -> File:
        return self._object().open(io)

    def stream(self) -> BinaryIO:
        return cast(BinaryIO, streams.BufferedReader(FileStream(self.open("pread")), 4096))

    def downloaded(self) -> Source:
        return _Downloaded(self.path, self.session)

    def children(self) -> list[Source]:
        return list(map(self.child, self.session.folder(self.path)))

    def subfolders(self) -> list[str]:
        return [name for name, stat in self.session.folder(self.path).items() if stat is None]

    def walk_by_folder(self, wanted: Test | None, skipped: Test) -> Iterator[FolderFiles]:
        self.session.list_below(self.path)
        found, pending = [], [""]
        while pending:
            prefix = pending.pop()
            for name, stat in self.session.folder(f"{self.path}/{prefix}"[:-1]).items():
                if skipped(name):
                    continue
                if stat is None:
                    pending.append(f"{prefix}{name}/")
                elif wanted is None or wanted(prefix + name):
                    found.append((prefix + name, stat.size))
        return by_folder(sorted(found))

    def prepare(self, names: Sequence[str], nbytes: int | None = None) -> None:
        paths = [f"{self.path}/{name}" for name in names]
        fetch_parts(self.session, paths, lambda size: [(0, min(size, nbytes or size))])

    def matches(self) -> list[str]:
        """What this matches as a glob, by the rules of `glob.glob`."""
        place, pattern = urls.split(self.path)
        if urls.is_web(place) or not glob.has_magic(pattern):
            return []
        found, steps = [place], pattern.split("/")
        for k, step in enumerate(steps):
            found = [m for path in found for m in self._step(path, step, k == len(steps) - 1)]
        self.session.look_at(found)
        return [path for path in dict.fromkeys(found) if RemoteSource(path, self.session).exists()]

    def _step(self, path: str, step: str, is_last: bool) -> Iterator[str]:
        if not glob.has_magic(step):
            yield f"{path}/{step}"
            return
        if step == "**":
            self.session.list_below(path)
            yield path
        for name, stat in self.session.folder(path).items():
            if name.startswith(".") and not step.startswith("."):
                continue
            if step == "**" and stat is None:
                yield from self._step(f"{path}/{name}", step, is_last)
            elif (is_last or stat is None) and fnmatch.fnmatchcase(name, step):
                yield f"{path}/{name}"


class _Downloaded(RemoteSource):
    """Its copy stays in the cache for as long as this does."""

    _file: File | None = None

    def open(self, io: str = "auto", growing: bool = False) -> File:
        self._file = self._file or self._object().open(io, is_whole=True)
        return self._file

    def stream(self) -> BinaryIO:
        return cast(BinaryIO, FileStream(self.open()))


def fetch_parts(
    session: Session, paths: Sequence[str], parts: Callable[[int], list[tuple[int, int]]]
) -> None:
    """Fetches at once what would be read in turn. Reading it reports any failure."""
    with contextlib.suppress(PermissionError, FileNotFoundError):
        session.look_at(paths)
        wants = {}
        for path in paths:
            if (stat := session.stat(path)) and stat.size and stat.is_ranged:
                origin = RemoteObject(session, path)
                ranges = parts(stat.size)
                if stat.size > most_whole_nbytes():  # The core asks for the rest of what it reads.
                    ranges = [(start, min(stop, start + CHUNK_NBYTES)) for start, stop in ranges]
                if origin.lacks(ranges):
                    wants[origin] = ranges
        fetch(wants)
