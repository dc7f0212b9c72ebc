"""Stored bytes to Python values, and back where a classic writer needs it.

A decoder does not know where its bytes came from, so its errors have a cause but no file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import placed
from fastio.errors import FastioError


def decode_all(
    decode: Callable[[bytes], Any], stored: Iterable[bytes], path: str, numbers: NDArray[np.int64]
) -> list[Any]:
    """Decode `stored`, which are the records `numbers` of the file `path`."""
    records: list[Any] = []
    try:
        for data in stored:
            records.append(decode(data))
    except FastioError as error:
        raise placed(error, path, int(numbers[len(records)])) from error
    except Exception as error:  # from the user's own codec, so it keeps its type
        if hasattr(error, "add_note"):
            error.add_note(f"while decoding {path}, record {numbers[len(records)]}")
        raise
    return records
