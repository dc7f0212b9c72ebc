"""The user's cache folder: indexes found by scanning, and streams unpacked for random access.

Each data file has a folder there, named for its path. Nothing in it is needed: what is missing,
stale or damaged is made again, and where the folder can't be written it is kept in memory.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import errors_in
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._storage.disk import Draft
from fastio.errors import FormatError

Arrays = Sequence[NDArray[Any]]

_VERSION = 1  # of what the formats store; a new one makes every entry stale
_EDGE_NBYTES = 4096
# On disk, a stream may unpack to more than the limit for memory, up to this many times its size.
_USUAL_RATIO = 200
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def folder() -> str:
    if chosen := os.environ.get("FASTIO_CACHE_DIR"):
        return os.path.abspath(chosen)
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "fastio")


def index(file: File, kind: str, scan: Callable[[], Arrays]) -> Arrays:
    """The arrays, all of one length, that `scan` gives for this version of the file."""
    # The change time also sees an edit in the middle after which the file's time was put back.
    key = _digest(_version_of(file), os.stat(file.name).st_ctime_ns, kind).encode()
    with contextlib.suppress(OSError, ValueError):
        return _load_index(os.path.join(_entry(file), "index"), key)
    arrays = [np.ascontiguousarray(array, np.int64) for array in scan()]
    checksum = zlib.crc32(key + bytes(len(arrays)))
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    with contextlib.suppress(OSError), Draft(_made_entry(file), "index-") as draft:
        with open(draft.path, "xb") as out:
            out.writelines([key, np.array([len(arrays), checksum], np.int64).data])
            out.writelines(array.data for array in arrays)
        draft.publish(os.path.join(_entry(file), "index"))
    return arrays


def _load_index(path: str, key: bytes) -> Arrays:
    with open(path, "rb") as stored:
        if stored.read(len(key)) != key:
            raise ValueError("stale")
        count, checksum = np.frombuffer(stored.read(16), np.int64).tolist()
        numbers = np.fromfile(stored, np.int64)
    if not 0 < count < 256 or zlib.crc32(numbers.data, zlib.crc32(key + bytes(count))) != checksum:
        raise ValueError("damaged")
    return np.split(numbers, count)


def unpacked(file: File, io: str, unpack: Callable[[], Iterable[bytes]], kind: str = "") -> File:
    """A copy that holds what `unpack` yields, made once for each version of `file` and `kind`.

    Errors about the copy name `file`.
    """
    version = _version_of(file)
    with errors_in(file.name):
        path = _unpack_to_disk(file, version, f"{version}-{_digest(kind)}-", unpack)
        return File(path, io, copy_of=file.name) if path else _unpack_to_memory(file, unpack)


def _unpack_to_disk(
    file: File, version: str, prefix: str, unpack: Callable[[], Iterable[bytes]]
) -> str | None:
    if found := _find(file, prefix):
        return found
    with contextlib.ExitStack() as stack:
        try:
            entry = _made_entry(file)
            alone = stack.enter_context(_locked(entry))
            if found := _find(file, prefix):  # another rank has made it meanwhile
                return found
            _remove_stale(entry, version, alone)
            draft = stack.enter_context(Draft(entry, "unpacking-"))
            out = open(draft.path, "xb")  # noqa: SIM115
        except OSError:
            return None
        try:
            with out:
                limit = max(UNPACKED_BYTES.get(), _USUAL_RATIO * file.size)
                nbytes = _write(out, unpack(), limit, "the unpacked file")
                os.fsync(out.fileno())
        except OSError as error:
            if error.errno not in _UNWRITABLE:
                raise
            return None
        path = os.path.join(entry, f"{prefix}{nbytes}")
        if not _find(file, prefix):  # without locks, it may be there and in use
            draft.publish(path)
        return path


def _unpack_to_memory(file: File, unpack: Callable[[], Iterable[bytes]]) -> File:
    what = f"with no room in {folder()} (FASTIO_CACHE_DIR moves it), the file unpacked in memory"
    with _anonymous_file() as out:
        _write(out, unpack(), UNPACKED_BYTES.get(), what)
        copy = File(f"/dev/fd/{out.fileno()}", "mmap", copy_of=file.name)  # The mapping keeps it.
    if copy.size and not copy.mapped:
        raise OSError(errno.ENOMEM, f"{what} could not be mapped")
    return copy


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("fastio"), "wb")
    return tempfile.TemporaryFile()


def _write(out: IO[bytes], pieces: Iterable[bytes], limit: int, what: str) -> int:
    nbytes = 0
    for piece in pieces:
        nbytes += len(piece)
        if nbytes > limit:
            raise FormatError(UNPACKED_BYTES.refusal(what))
        out.write(piece)
    out.flush()
    return nbytes


def _find(file: File, prefix: str) -> str | None:
    """An unpacked file's name ends in its size, so that one that was cut is not used."""
    with contextlib.suppress(OSError), os.scandir(_entry(file)) as copies:
        for copy in copies:
            if copy.name.startswith(prefix) and copy.name == f"{prefix}{copy.stat().st_size}":
                return copy.path
    return None


def _remove_stale(entry: str, version: str, alone: bool) -> None:
    """Remove the copies of the file's earlier versions, and what a killed process left."""
    kinds = ("unpacked-", "unpacking-") if alone else "unpacked-"
    for name in os.listdir(entry):
        if name.startswith(kinds) and not name.startswith(version):
            os.unlink(os.path.join(entry, name))


def _version_of(file: File) -> str:
    # The file's two ends tell apart versions that were written within one tick of the clock.
    nbytes = min(file.size, _EDGE_NBYTES)
    edges = zlib.crc32(file.read(0, nbytes) + file.read(file.size - nbytes, nbytes))
    return "unpacked-" + _digest(_VERSION, *file.identity, edges)


def _digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).hexdigest()


def _entry(file: File) -> str:
    root = folder()
    if not os.path.isabs(root):  # "~" itself: never write into the working folder
        raise FileNotFoundError(errno.ENOENT, "there is no home folder", root)
    name = os.path.basename(file.name)[-48:]
    return os.path.join(root, f"{name}-{_digest(os.path.realpath(file.name))}")


def _made_entry(file: File) -> str:
    entry = _entry(file)
    os.makedirs(entry, 0o700, exist_ok=True)
    return entry


@contextlib.contextmanager
def _locked(entry: str) -> Iterator[bool]:
    with open(os.path.join(entry, "lock"), "wb") as lock:
        locked = False
        with contextlib.suppress(OSError):  # where there are no locks, each process unpacks
            fcntl.flock(lock, fcntl.LOCK_EX)
            locked = True
        try:
            yield locked
        finally:
            with contextlib.suppress(OSError):  # closing is not enough if a child was forked
                fcntl.flock(lock, fcntl.LOCK_UN)
