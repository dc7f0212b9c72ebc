"""The user's cache folder: indexes found by scanning, and streams unpacked for random access.

Each data file has a folder there, named for its path. Nothing in it is needed: what is missing,
stale or damaged is made again, and where the folder can't be written it is kept in memory.

Nodes may share the folder and have other files under one path. So what a node makes has its host in
its name: any node may use it, but only that one removes it.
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
from fastio._core import File, crc32c
from fastio._storage.disk import Draft
from fastio._storage.paths import absolute
from fastio._storage.streams import FileStream, pieces_of
from fastio.errors import FormatError

Arrays = Sequence[NDArray[Any]]

_VERSION = 2  # of what the formats store; a new one makes every entry stale
_EDGE_NBYTES = 4096
# On disk, a stream may unpack to more than the limit for memory, up to this many times its size.
_USUAL_RATIO = 200
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def folder() -> str:
    if chosen := os.environ.get("FASTIO_CACHE_DIR"):
        return absolute(os.path.expanduser(chosen))
    base = os.path.expanduser(os.environ.get("XDG_CACHE_HOME", ""))
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "fastio")


def index(file: File, kind: str, scan: Callable[[], Arrays], version: Any = None) -> Arrays:
    """The arrays, all of one length, that `scan` gives for the file as it is and this `version`."""
    family, key = f"index-{_digest(kind)}-", _digest(_stamp_of(file), version)
    for path in _listed(file, family + key):
        with contextlib.suppress(OSError, ValueError):
            return _load_index(path, key.encode())
    arrays = [np.ascontiguousarray(array, np.int64) for array in scan()]
    checksum = zlib.crc32(key.encode() + bytes(len(arrays)))
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    with contextlib.suppress(OSError), Draft(_made_entry(file), "indexing-") as draft:
        with open(draft.path, "xb") as out:
            out.writelines([key.encode(), np.array([len(arrays), checksum], np.int64).data])
            out.writelines(array.data for array in arrays)
        draft.publish(os.path.join(_entry(file), f"{family}{key}-{_host()}"))
        _remove_own(file, family, but=family + key)
    return arrays


def checksum(file: File, kind: str, pieces: Callable[[], Iterable[bytes]]) -> tuple[int, int]:
    """The size and CRC32C of what `pieces` makes of the file, which is read once per version."""

    def scan() -> Arrays:
        nbytes = crc = 0
        for piece in pieces():
            nbytes, crc = nbytes + len(piece), crc32c(piece, crc)
        return [np.array([nbytes, crc])]

    nbytes, crc = index(file, f"checksum of {kind}", scan)[0].tolist()
    return nbytes, crc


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
    with errors_in(file.name):
        # By all its bytes and not its time, so that the copies of a file share one unpacked copy.
        stored = checksum(file, "its bytes", lambda: pieces_of(FileStream(file)))
        version = "unpacked-" + _digest(_VERSION, stored, _edges_of(file))
        path = _unpack_to_disk(file, version, f"{version}-{_digest(kind)}-", unpack)
        if path is None:
            return _unpack_to_memory(file, unpack)
        copy = File(path, io, copy_of=file.name)
        copy.watch()
        return copy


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
            _remove_own(file, "unpacked-", but=version)
            if alone:  # what a killed process left
                _remove_own(file, "unpacking-")
            draft = stack.enter_context(Draft(entry, f"unpacking-{_host()}-"))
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
        path = os.path.join(entry, f"{prefix}{_host()}-{nbytes}")
        if found := _find(file, prefix):  # without locks, it may be there and in use
            return found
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


def _listed(file: File, prefix: str) -> list[str]:
    try:
        entry = _entry(file)
        return [os.path.join(entry, name) for name in os.listdir(entry) if name.startswith(prefix)]
    except OSError:
        return []


def _find(file: File, prefix: str) -> str | None:
    """An unpacked file's name ends in its size, so that one that was cut is not used."""
    for path in _listed(file, prefix):
        with contextlib.suppress(OSError):
            if path.endswith(f"-{os.path.getsize(path)}"):
                return path
    return None


def _remove_own(file: File, prefix: str, but: str | None = None) -> None:
    for path in _listed(file, prefix):
        name = os.path.basename(path)
        if _host() in name and not (but and name.startswith(but)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _host() -> str:
    return _digest(os.uname().nodename)[:12]


def _edges_of(file: File) -> int:
    nbytes = min(file.size, _EDGE_NBYTES)
    return zlib.crc32(file.read(0, nbytes) + file.read(file.size - nbytes, nbytes))


def _stamp_of(file: File) -> tuple[int, ...]:
    # The change time sees an edit after which the file's time was put back. The file's two ends
    # tell apart versions that were written within one tick of the clock.
    return _VERSION, *file.identity, os.stat(file.name).st_ctime_ns, _edges_of(file)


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
