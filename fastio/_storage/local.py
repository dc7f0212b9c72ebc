"""Files on a local or mounted disk."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from fastio._base.extras import imported
from fastio._core import File
from fastio._storage.paths import absolute
from fastio._storage.remote.session import Session
from fastio._storage.remote.urls import is_url, spelled
from fastio._storage.source import FolderFiles, Source, Test
from fastio._storage.walking import walk_by_folder


class LocalSource(Source):
    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def size(self) -> int:
        return os.path.getsize(self.path)

    def identity(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def stamp(self) -> tuple[int, ...]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def open(self, io: str = "auto", growing: bool = False) -> File:
        return File(self.path, io, growing)

    def stream(self) -> BinaryIO:
        return open(self.path, "rb")

    def children(self) -> list[Source]:
        return list(map(self.child, os.listdir(self.path)))

    def subfolders(self) -> list[str]:
        with os.scandir(self.path) as entries:
            return [entry.name for entry in entries if _is_folder(entry)]

    def walk_by_folder(self, wanted: Test | None, skipped: Test) -> Iterator[FolderFiles]:
        return walk_by_folder(self.path, wanted, skipped)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return (not entry.is_symlink() or os.path.exists(entry.path)) and entry.is_dir()


def source_of(path: str | bytes | os.PathLike[str], session: Session | None = None) -> Source:
    """What a path or URL names, now and after any change of the working folder."""
    if is_url(text := spelled(path)):
        session = session or Session(None)
        return imported("fastio._storage.remote.source").RemoteSource(session.adopt(text), session)
    return LocalSource(absolute(text))


def paths_matching(pattern: str, session: Session) -> list[str]:
    """What a glob matches, in no set order. `**` stands for any depth."""
    source: Any = source_of(pattern, session)
    if source.is_remote:
        return source.matches()
    return list(map(absolute, glob.glob(pattern, recursive=True)))
