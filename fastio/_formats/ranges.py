"""Runs of bytes in a file, which the core fetches many at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio._base.layouts import layout_of
from fastio._core import File, Request, Table, catalog_of
from fastio._formats.columns import Column, segment_of

_GROUP_NBYTES = 2**19


def in_groups(
    read: Callable[[NDArray[np.int64]], list[bytes]],
    numbers: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> Iterable[bytes]:
    """What `read(numbers)` gives, a few at a time. Each group is decoded while it is in the
    processor's cache, and the next one takes its memory, where all at once would need new pages.
    """
    step = len(numbers)
    if step > 1:
        step = max(step * _GROUP_NBYTES // max(int(sizes[numbers].sum()), 1), 1)
    if step >= len(numbers):
        return read(numbers)
    groups = (numbers[start : start + step] for start in range(0, len(numbers), step))
    return itertools.chain.from_iterable(map(read, groups))


class Rows:
    """`count` pieces of `nbytes` each, end to end from `offset`."""

    def __init__(self, file: File, offset: int, nbytes: int, count: int) -> None:
        columns = {0: Column(np.dtype(np.uint8), (nbytes,), [offset])}
        self._catalog = catalog_of(segment_of(file, "single", count, columns), False)

    def fetch(self, numbers: NDArray[np.int64]) -> NDArray[np.uint8]:
        request = Request(len(numbers))
        request.add(self._catalog, numbers)
        return request.fetch()[0]


class ByteRanges:
    """Runs of bytes in a file, fetched by the core a batch at a time.

    `segment` makes a native shard whose records are those bytes.
    """

    def __init__(
        self,
        file: File,
        offsets: ArrayLike,
        sizes: ArrayLike,
        checksums: ArrayLike | None = None,
        verify: bool = True,
    ) -> None:
        layout = layout_of("single", [(0, "bytes", None, 1)])
        self.sizes = sizes = np.asarray(sizes, np.int64)
        self.segment = Table(file, [layout], offsets, sizes, checksums=checksums)
        self.catalog = catalog_of(self.segment, verify)

    def read(self, numbers: NDArray[np.int64]) -> list[bytes]:
        return self.catalog.read(numbers)
