"""The three filters of HDF5 that are undone without libhdf5: gzip, shuffle and fletcher32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastio._codecs import inflate
from fastio.errors import CorruptDataError

GZIP, SHUFFLE, FLETCHER32 = 1, 2, 3

# A filter's number, and for shuffle the size of an item; in the order that the writer applied them.
Filters = Sequence[tuple[int, int]]

_WORDS_AT_ONCE = 2**16  # few enough that their weighted sum fits int64


def most_stored(nbytes: int) -> int:
    """More than these filters can make of `nbytes`, at any stage."""
    return 2 * nbytes + 4096


class Undoing:
    """Restores the chunks of the dataset `name`, which have `nbytes` each."""

    def __init__(self, name: str, filters: Filters, nbytes: int, verify: bool) -> None:
        self._name, self._nbytes, self._verify = name, nbytes, verify
        self._steps = list(enumerate(filters))[::-1]

    def __call__(self, data: bytes, skipped: int = 0) -> bytes:
        """Bit k of `skipped` says that this chunk missed filter k."""
        try:
            for k, (number, item_nbytes) in self._steps:
                if skipped >> k & 1:
                    continue
                if number == GZIP:
                    data = inflate.unzlib(data, most_stored(self._nbytes))
                elif number == FLETCHER32:
                    data = _checked(data) if self._verify else data[:-4]
                elif item_nbytes > 1:
                    data = _unshuffle(item_nbytes, data)
            if len(data) != self._nbytes:
                raise CorruptDataError(f"it holds {len(data):,} bytes instead of {self._nbytes:,}")
        except CorruptDataError as error:
            cause = f"a chunk of {self._name!r} is damaged: {error.cause}"
            raise CorruptDataError(cause) from error
        return data


def _unshuffle(item_nbytes: int, data: bytes) -> bytes:
    count = len(data) // item_nbytes
    planes = np.frombuffer(data, np.uint8, count * item_nbytes).reshape(item_nbytes, count)
    if count < 32 * item_nbytes:
        items = planes.T
    else:  # NumPy is slow at a transposition whose inner axis is this short.
        items = np.empty((count, item_nbytes), np.uint8)
        for k, plane in enumerate(planes):
            items[:, k] = plane
    return items.tobytes() + data[count * item_nbytes :]


def _checked(data: bytes) -> bytes:
    body = data[:-4]
    words = np.frombuffer(body + bytes(len(body) % 2), ">u2")
    plain = weighted = 0
    for start in range(0, len(words), _WORDS_AT_ONCE):
        running = words[start : start + _WORDS_AT_ONCE].cumsum(dtype=np.int64)
        weighted += plain * len(running) + int(running.sum())
        plain += int(running[-1])
    # The sums are in ones' complement: a multiple of 65,535 is 0 only where it is 0 itself.
    low, high = (total and (total - 1) % 65535 + 1 for total in (plain, weighted))
    # Before HDF5 1.6.3 each half was stored the other way round, and libhdf5 accepts both.
    if data[-4:] not in (
        low.to_bytes(2, "little") + high.to_bytes(2, "little"),
        low.to_bytes(2, "big") + high.to_bytes(2, "big"),
    ):
        raise CorruptDataError("it does not match its fletcher32 checksum")
    return body
