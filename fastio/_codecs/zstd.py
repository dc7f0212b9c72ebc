"""zstd for .fio fields. The package is imported only when a file uses it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.extras import require

_local = threading.local()


def _zstandard() -> Any:
    return require("zstandard", "zstd data")


def compressor() -> Callable[[Any], bytes]:
    return _zstandard().ZstdCompressor().compress


def decompress_frames(
    data: Any, ranges: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[Any, int | None]:
    """The contents of the frames at (offset, size) `ranges`, or else which frame is bad.

    One call decompresses them all, without the GIL, and never into more than `sizes`.
    """
    zstandard = _zstandard()
    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()
    decompressor = _local.decompressor
    # The builds of conda-forge and Debian, which use the system's libzstd, lack this call.
    with contextlib.suppress(AttributeError, NotImplementedError, zstandard.ZstdError, ValueError):
        frames = zstandard.BufferWithSegments(data, ranges.tobytes())
        return decompressor.multi_decompress_to_buffer(frames, sizes.tobytes()), None
    contents: list[bytes] = []
    view = memoryview(data)
    for (start, nbytes), size in zip(ranges.reshape(-1, 2).tolist(), sizes.tolist(), strict=True):
        frame = view[start : start + nbytes]
        try:
            # A size in the frame's header would be allocated, whatever limit is given.
            if zstandard.frame_content_size(frame) not in (size, -1):
                return None, len(contents)
            contents.append(decompressor.decompress(frame, size))
        except zstandard.ZstdError:
            return None, len(contents)
    return contents, None
