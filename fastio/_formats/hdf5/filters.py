"""The filters of HDF5 that are undone without libhdf5."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio._codecs import inflate
from fastio._core import from_blosc, from_lzf, unshuffled
from fastio.errors import CorruptDataError

GZIP, SHUFFLE, FLETCHER32, LZF, BLOSC = 1, 2, 3, 32000, 32001

# A filter's number, and for shuffle the size of an item; in the order that the writer applied them.
Filters = Sequence[tuple[int, int]]

_WORDS_AT_ONCE = 2**16  # few enough that their weighted sum fits int64


def most_stored(nbytes: int) -> int:
    """More than these filters can make of `nbytes`, at any stage."""
    return 2 * nbytes + 4096


@functools.cache
def blosc_address() -> int:
    """That of `blosc_decompress_ctx` in hdf5plugin's filter, or 0 if it can't be had."""
    ctypes = imported("ctypes")
    try:
        library = ctypes.CDLL(f"{imported('hdf5plugin').PLUGIN_PATH}/libh5blosc.so")
        return int(ctypes.cast(library.blosc_decompress_ctx, ctypes.c_void_p).value)
    except (ImportError, OSError, AttributeError):
        return 0


def undoable(
    listed: Sequence[tuple[Any, ...]], known: Collection[int] = (GZIP, FLETCHER32, LZF, BLOSC)
) -> Filters | None:
    """Takes what `filters_of` gives. None if one of them is neither shuffle nor `known`."""
    used = []
    for number, _, parameters, _ in listed:
        if number == SHUFFLE and len(parameters) == 1:
            used.append((number, parameters[0]))
        elif number in known and (number != BLOSC or blosc_address()):
            used.append((number, 0))
        else:
            return None
    return used


class Undoing:
    """Restores the chunks of the dataset `name`, which have `nbytes` each."""

    def __init__(self, name: str, filters: Filters, nbytes: int, verify: bool) -> None:
        self._name, self._nbytes, self._verify = name, nbytes, verify
        self.steps = list(enumerate(filters))[::-1]
        # Up to this filter, the data had the size of a chunk.
        self._first = next((k for k, (number, _) in enumerate(filters) if number != SHUFFLE), 0)

    def __call__(self, data: bytes, skipped: int = 0) -> bytes:
        """Bit k of `skipped` says that this chunk missed filter k."""
        most = most_stored(self._nbytes)
        try:
            for k, (number, item_nbytes) in self.steps:
                if skipped >> k & 1:
                    continue
                if number == GZIP:
                    data = inflate.unzlib(data, most)
                elif number == FLETCHER32:
                    data = _checked(data) if self._verify else data[:-4]
                elif number == LZF:  # It does not say its size, and a spare byte costs a copy.
                    data = from_lzf(data, self._nbytes if k == self._first else most)
                elif number == BLOSC:
                    data = from_blosc(blosc_address(), data, most)
                elif item_nbytes > 1:
                    data = unshuffled(data, item_nbytes)
            if len(data) != self._nbytes:
                raise CorruptDataError(f"it holds {len(data):,} bytes instead of {self._nbytes:,}")
        except CorruptDataError as error:
            cause = f"a chunk of {self._name!r} is damaged: {error.cause}"
            raise CorruptDataError(cause) from error
        return data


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
