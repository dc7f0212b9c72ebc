"""Scattered pieces of one size, fetched by the core into one array."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fastio._core import Catalog, Request, Source, Stride
from fastio._layout import layout_of


class Rows:
    """`count` pieces of `nbytes` each, end to end from `offset`."""

    def __init__(self, source: Source, offset: int, nbytes: int, count: int) -> None:
        layout = layout_of("single", [(0, "array", np.dtype(np.uint8), 1)])
        self._catalog = Catalog(
            [Stride(source, layout, count, [offset], [(nbytes,)])], [count], False
        )

    def fetch(self, numbers: NDArray[np.int64]) -> NDArray[np.uint8]:
        request = Request(len(numbers))
        request.add(self._catalog, numbers)
        return request.fetch()[0]
