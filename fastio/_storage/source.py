"""What formats know of a file or a folder. Nothing above this layer asks the file system."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fastio._core import File

Run = tuple[list[str], NDArray[np.int64]]  # some files' relative paths, and their sizes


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

    @abstractmethod
    def open(self, io: str = "auto", growing: bool = False) -> File:
        """The file, for the core to read. `growing` lets its size and time change meanwhile."""

    @abstractmethod
    def stream(self) -> BinaryIO:
        """The file, for a library that takes a file object."""

    def downloaded(self) -> Source:
        """The same file, for a library that reads it in small steps: a store's is downloaded."""
        return self

    @abstractmethod
    def local_path(self) -> str:
        """Unless it is remote. libhdf5 needs a path to find the other files that one links to."""

    def prepare(self, names: Sequence[str], nbytes: int | None = None) -> None:  # noqa: B027
        """Says that these files of the folder are about to be read, or `nbytes` of each."""

    @abstractmethod
    def children(self) -> list[Source]:
        """What the folder holds, in no set order."""

    @abstractmethod
    def subfolders(self) -> list[str]:
        """The names of the folders that it holds, in no set order."""

    @abstractmethod
    def walk(
        self, wanted: Callable[[str], Any], skipped: Callable[[str], Any]
    ) -> Iterator[tuple[str, int]]:
        """The relative path and size of each `wanted` file below the folder, in no set order.

        A file or folder whose own name is `skipped` is left out, with all that it holds.
        """

    def runs(
        self, wanted: Callable[[str], Any] | None, skipped: Callable[[str], Any]
    ) -> Iterator[Run]:
        """What `walk` gives, sorted, as runs of files of one folder. None wants them all."""
        found = sorted(self.walk(wanted or bool, skipped))
        for _, group in itertools.groupby(found, lambda file: file[0].rpartition("/")[0]):
            names, sizes = zip(*group, strict=True)
            yield list(names), np.array(sizes, np.int64)
