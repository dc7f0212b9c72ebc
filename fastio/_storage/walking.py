"""Every file below a local folder, in order, with only a few folders' names held at a time."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio._core import list_folder
from fastio._storage.source import FolderFiles, Test

_FOLDER, _BROKEN_LINK = -1, -2  # in place of a size
_THREADS = 8  # Most of a listing is spent in the kernel, or in waiting for a disk or a server.
_LEAST_FOR_THREADS = 64  # entries in a folder, for its neighbours to be listed ahead


def walk_by_folder(root: str, wanted: Test | None, skipped: Test) -> Iterator[FolderFiles]:
    """As `Source.walk_by_folder`."""
    with contextlib.ExitStack() as stack:
        walk = _Walk(root, skipped, stack)
        pending = [(_identity(root), walk.entries("", list_folder(root)))]
        while pending:
            entry = next(pending[-1][1], None)
            if entry is None:
                pending.pop()
            elif isinstance(entry[0], str):
                identity = _identity(os.path.join(root, entry[0]))
                if all(identity != ancestor for ancestor, _ in pending):  # or it links back up
                    pending.append((identity, walk.entries(*entry)))
            elif wanted is None:
                yield _checked(root, *entry)
            elif any(kept := [bool(wanted(name)) for name in entry[0]]):
                yield _checked(root, list(itertools.compress(entry[0], kept)), entry[1][kept])


def _checked(root: str, names: list[str], sizes: np.ndarray) -> FolderFiles:
    if sizes.min() == _BROKEN_LINK:
        cause = "This link leads nowhere; mend it, or leave it out with exclude="
        raise FileNotFoundError(errno.ENOENT, cause, os.path.join(root, names[sizes.argmin()]))
    return names, sizes


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


class _Walk:
    def __init__(self, root: str, skipped: Test, stack: contextlib.ExitStack) -> None:
        self._root, self._skipped, self._stack = root, skipped, stack
        self._pool: Any = None

    def entries(self, prefix: str, listed: FolderFiles) -> Iterator[tuple[Any, Any]]:
        """A folder's FolderFiles, and between them the path of each subfolder with its listing."""
        names, sizes = listed
        kept = [k for k, name in enumerate(names) if not self._skipped(name)]
        for k in np.flatnonzero(sizes == _FOLDER).tolist():
            names[k] += "/"  # A folder sorts as the paths below it do.
        kept.sort(key=names.__getitem__)
        paths, sizes, start = [prefix + names[k] for k in kept], sizes[kept], 0
        del listed, names, kept
        places = np.flatnonzero(sizes == _FOLDER).tolist()
        below = self._listings([os.path.join(self._root, paths[k]) for k in places])
        for stop in [*places, len(paths)]:
            if start < stop:
                yield paths[start:stop], sizes[start:stop]
            if stop < len(paths):
                yield paths[stop], next(below)
            start = stop + 1

    def _listings(self, folders: list[str]) -> Iterator[FolderFiles]:
        ahead: deque[Any] = deque()
        for k, folder in enumerate(folders):
            listed = ahead.popleft().result() if ahead else list_folder(folder)
            if len(listed[0]) >= _LEAST_FOR_THREADS:
                with contextlib.suppress(RuntimeError):  # No thread starts once Python is ending.
                    for later in folders[k + 1 + len(ahead) : k + 1 + _THREADS]:
                        ahead.append(self._threads().submit(list_folder, later))
            yield listed

    def _threads(self) -> Any:
        if self._pool is None:
            pool = imported("concurrent.futures.thread").ThreadPoolExecutor(_THREADS)
            self._pool = self._stack.enter_context(pool)
        return self._pool
