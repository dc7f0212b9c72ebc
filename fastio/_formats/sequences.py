"""Records that are one run of token ids each, as the formats of token files have them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.layouts import Name, layout_of
from fastio._core import File, Table
from fastio._formats.base import Shard
from fastio._storage.source import Source


class TokensShard(Shard):
    def __init__(
        self,
        source: Source,
        file: File,
        dtype: np.dtype[Any],
        offsets: Any,
        lengths: Any,
    ) -> None:
        super().__init__(source, len(lengths))
        self.watch(file)
        self._lengths = np.asarray(lengths, np.int64)
        self.segment = Table(
            file, [layout_of("dict", [("tokens", "array", dtype, 1)])], offsets, self._lengths
        )

    def lengths(self, name: Name) -> NDArray[np.int64] | None:
        return self._lengths
