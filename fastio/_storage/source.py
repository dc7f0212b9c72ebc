"""What formats know of a file or a folder. Nothing above this layer asks the file system."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from fastio._core import File

# Files of one folder that are neighbours in a walk: their relative paths, and their sizes.
FolderFiles = tuple[list[str], np.ndarray]
Test = Callable[[str], Any]


class Source(ABC):
    """A file or a folder, which need not exist. `path` is absolute; errors and pickles hold it."""

    is_remote = False

    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> Source:
        return type(self)(os.path.dirname(self.path))

    def child(self, name: str) -> Source:
        """What a relative path leads to from this folder."""
        return type(self)(os.path.join(self.path, name))

    @abstractmethod
    def exists(self) -> bool:
        """True also of a link that leads nowhere, so that opening it says what is wrong."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def identity(self) -> tuple[int, int]:
        """The size and modification time, as `File.identity` has them for an open file."""

    def stamp(self) -> tuple[int, ...]:
        """It changes whenever the file may have."""
        return self.identity()

    @abstractmethod
    def open(self, io: str = "auto", growing: bool = False) -> File:
        """The file, for the core to read. `growing` lets its size and time change meanwhile."""

    @abstractmethod
    def stream(self) -> BinaryIO:
        """The file, for a library that takes a file object."""

    def downloaded(self) -> Source:
        """The same file, for a library that reads it in small steps: a store's is downloaded."""
        return self

    def prepare(self, names: Sequence[str], nbytes: int | None = None) -> None:  # noqa: B027
        """Says that these files of the folder are about to be read, or `nbytes` of each."""

    @abstractmethod
    def children(self) -> list[Source]:
        """What the folder holds, in no set order."""

    @abstractmethod
    def subfolders(self) -> list[str]:
        """The names of the folders that it holds, in no set order."""

    @abstractmethod
    def walk_by_folder(self, wanted: Test | None, skipped: Test) -> Iterator[FolderFiles]:
        """The files below the folder whose relative paths are `wanted` (None wants all), sorted.

        A file or folder whose own name is `skipped` is left out, with all that it holds.
        """

    def walk(self, wanted: Test | None, skipped: Test) -> Iterator[tuple[str, int]]:
        """Each one's relative path and size."""
        for names, sizes in self.walk_by_folder(wanted, skipped):
            yield from zip(names, sizes.tolist(), strict=True)


def by_folder(files: Iterable[tuple[str, int]]) -> Iterator[FolderFiles]:
    for _, group in itertools.groupby(files, lambda file: file[0].rpartition("/")[0]):
        names, sizes = zip(*group, strict=True)
        yield list(names), np.array(sizes, np.int64)
