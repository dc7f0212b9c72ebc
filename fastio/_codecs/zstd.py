"""zstd for .fio fields. The package is imported only when a file uses it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_local = threading.local()


def compressor() -> Callable[[Any], bytes]:
    import zstandard

    return zstandard.ZstdCompressor().compress


def decompress_frames(
    data: Any, ranges: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[Any, int | None]:
    """The contents of the frames at (offset, size) `ranges`, or else which frame is bad.

    One call decompresses them all, without the GIL, and never into more than `sizes`.
    """
    import zstandard

    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()

    def decompress(start: int, stop: int) -> Any:
        frames = zstandard.BufferWithSegments(data, ranges[2 * start : 2 * stop].tobytes())
        expected = sizes[start:stop].tobytes()
        try:
            return _local.decompressor.multi_decompress_to_buffer(frames, expected)
        except (zstandard.ZstdError, ValueError):
            return None

    contents = decompress(0, len(sizes))
    if contents is not None:
        return contents, None
    return None, next((k for k in range(len(sizes)) if decompress(k, k + 1) is None), 0)
