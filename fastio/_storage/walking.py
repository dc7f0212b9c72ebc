"""Every file below a local folder, in order, with only a few folders' names held at a time."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastio._core import list_folder
from fastio._storage.source import Run


def local_runs(
    root: str, wanted: Callable[[str], Any] | None, skipped: Callable[[str], Any]
) -> Iterator[Run]:
    """See `Source.runs`."""
    pending = [(_identity(root), _entries(root, "", skipped))]
    while pending:
        entry = next(pending[-1][1], None)
        if entry is None:
            pending.pop()
        elif isinstance(entry, str):
            identity = _identity(folder := os.path.join(root, entry))
            if all(identity != ancestor for ancestor, _ in pending):  # or it links back up
                pending.append((identity, _entries(folder, entry, skipped)))
        elif wanted is None:
            yield entry
        elif any(kept := [bool(wanted(name)) for name in entry[0]]):
            yield list(itertools.compress(entry[0], kept)), entry[1][kept]


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _entries(folder: str, prefix: str, skipped: Callable[[str], Any]) -> Iterator[Run | str]:
    """Its runs of files, and between them the paths of its folders."""
    names, sizes = list_folder(folder)
    kept = [k for k, name in enumerate(names) if not skipped(name)]
    for k in np.flatnonzero(sizes < 0).tolist():
        names[k] += "/"  # A folder sorts as the paths below it do.
    kept.sort(key=names.__getitem__)
    paths, sizes, start = [prefix + names[k] for k in kept], sizes[kept], 0
    del names, kept
    for stop in [*np.flatnonzero(sizes < 0).tolist(), len(paths)]:
        if start < stop:
            yield paths[start:stop], sizes[start:stop]
        yield from paths[stop : stop + 1]
        start = stop + 1
