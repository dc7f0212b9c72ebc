"""What follows the first array of a .npy file, as when `np.save` is called twice on one file."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence

from fastio._base.extras import imported
from fastio._codecs import npy
from fastio._core import File
from fastio._formats.base import Options
from fastio._formats.npz.archive import StoredArray
from fastio._storage import cache
from fastio._storage.streams import FileStream
from fastio.errors import CorruptDataError, FormatError

_MOST_PADDING = 2**20
_SAVE_APART = "read them with np.load, one call for each, and save them with np.savez"


def _array_at(stored: File, start: int) -> StoredArray:
    stream = FileStream(stored)
    stream.seek(start)
    header = npy.read_header(stream.read)
    offset = start + header.nbytes
    return StoredArray(stored, header, offset, stored.size - offset).sized()


def only_array(stored: File, options: Options) -> StoredArray:
    """The file's array. Under record="row", several become one."""
    arrays = [_array_at(stored, 0)]
    while (end := arrays[-1].offset + arrays[-1].nbytes) < stored.size:
        left = stored.size - end
        if stored.read(end, min(left, len(npy.MAGIC))) == npy.MAGIC:
            if options.extra.get("record") != "row":
                raise FormatError(
                    "a second array follows its first, as when np.save is called twice on one"
                    f" file; record='row' reads the rows of all, end to end, or else {_SAVE_APART}"
                )
            arrays.append(_array_at(stored, end))
        elif options.partial or (left <= _MOST_PADDING and not any(stored.read(end, left))):
            break
        else:
            raise CorruptDataError(
                f"{left:,} bytes follow its array, as when rows were added but not counted in its"
                " header; partial=True reads the array without them"
            )
    return arrays[0] if len(arrays) == 1 else _joined(stored, arrays, options.io)


def _joined(stored: File, arrays: list[StoredArray], io: str) -> StoredArray:
    first = arrays[0].header
    for header in (array.header for array in arrays):
        is_alike = (header.dtype, header.shape[1:]) == (first.dtype, first.shape[1:])
        if not (is_alike and header.shape) or header.fortran:
            raise FormatError(
                f"its arrays, of {first.dtype} {first.shape} and {header.dtype} {header.shape},"
                f" are not rows of one kind in C order; {_SAVE_APART}"
            )

    count = sum(array.header.shape[0] for array in arrays)
    header = first._replace(shape=(count, *first.shape[1:]))
    return StoredArray(in_one_file(stored, io, arrays, "joined"), header, 0, header.data_nbytes)


def in_one_file(stored: File, io: str, arrays: Sequence[StoredArray], kind: str) -> File:
    """The arrays' data end to end, in the cache."""
    return cache.unpacked(stored, io, lambda: (b for array in arrays for b in array.data()), kind)


def require_one_pickle(data: bytes) -> None:
    """An object array's header does not say where it ends, and a loader ignores what follows."""
    if pickle.STOP + npy.MAGIC not in data:
        return
    stream = io.BytesIO(data)
    try:
        for _ in imported("pickletools").genops(stream):
            pass
    except ValueError:  # The loader says what is wrong, if anything is.
        return
    if stream.tell() < len(data):
        raise FormatError(f"a second array follows its array of objects; {_SAVE_APART}")
