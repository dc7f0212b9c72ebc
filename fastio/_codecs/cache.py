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
from typing import IO

import numpy as np
from numpy.typing import NDArray

from fastio._codecs import cause_of, placed
from fastio._core import Source
from fastio._limits import UNPACKED_BYTES
from fastio.errors import CorruptDataError, FastioError, FormatError

Columns = Sequence[NDArray[np.int64]]

_VERSION = 1  # of what the formats store; a new one makes every entry stale
_EDGE_NBYTES = 4096
_CHUNK_NBYTES = 2**20
# On disk, a stream may pass the limit for memory as long as it is no likely bomb.
_USUAL_RATIO = 200
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def folder() -> str:
    if chosen := os.environ.get("FASTIO_CACHE_DIR"):
        return os.path.abspath(chosen)
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "fastio")


def chunks(source: Source, nbytes: int = _CHUNK_NBYTES) -> Iterator[bytes]:
    for offset in range(0, source.size, nbytes):
        yield source.read(offset, min(nbytes, source.size - offset))


def index(source: Source, kind: str, scan: Callable[[], Columns]) -> Columns:
    """The columns, all of one length, that `scan` gives for this version of the file."""
    # The change time also sees an edit in the middle after which the file's time was put back.
    key = _digest(_version_of(source), os.stat(source.path).st_ctime_ns, kind).encode()
    with contextlib.suppress(OSError, ValueError):
        return _load_index(os.path.join(_entry(source), "index"), key)
    columns = [np.ascontiguousarray(column, np.int64) for column in scan()]
    checksum = zlib.crc32(key + bytes(len(columns)))
    for column in columns:
        checksum = zlib.crc32(column.data, checksum)
    with contextlib.suppress(OSError), _draft(_made_entry(source)) as draft:
        draft.writelines([key, np.array([len(columns), checksum], np.int64).data])
        draft.writelines(column.data for column in columns)
        draft.flush()
        os.replace(draft.name, os.path.join(_entry(source), "index"))
    return columns


def _load_index(path: str, key: bytes) -> Columns:
    with open(path, "rb") as file:
        if file.read(len(key)) != key:
            raise ValueError("stale")
        count, checksum = np.frombuffer(file.read(16), np.int64).tolist()
        numbers = np.fromfile(file, np.int64)
    if not 0 < count < 256 or zlib.crc32(numbers.data, zlib.crc32(key + bytes(count))) != checksum:
        raise ValueError("damaged")
    return np.split(numbers, count)


def unpacked(
    source: Source, io: str, unpack: Callable[[], Iterable[bytes]], part: str = ""
) -> Source:
    """A file of what `unpack` yields, made once for each version and `part` of `source`."""
    version = _version_of(source)
    try:
        path = _unpack_to_disk(source, version, f"{version}-{_digest(part)}-", unpack)
        return Source(path, io) if path else _unpack_to_memory(unpack)
    except FastioError as error:
        raise placed(error, source.path) from error


def blame(error: CorruptDataError, copy: Source, path: str) -> CorruptDataError:
    """`error`, which is about an unpacked copy, under the name of the user's file."""
    return CorruptDataError(cause_of(error).replace(copy.path, path), path, error.index)


def _unpack_to_disk(
    source: Source, version: str, prefix: str, unpack: Callable[[], Iterable[bytes]]
) -> str | None:
    if found := _find(source, prefix):
        return found
    with contextlib.ExitStack() as stack:
        try:
            entry = _made_entry(source)
            alone = stack.enter_context(_locked(entry))
            if found := _find(source, prefix):  # another rank has made it meanwhile
                return found
            _remove_stale(entry, version, alone)
            draft = stack.enter_context(_draft(entry, "unpacking-"))
        except OSError:
            return None
        try:
            limit = max(UNPACKED_BYTES.get(), _USUAL_RATIO * source.size)
            nbytes = _write(draft, unpack(), limit, "the unpacked file")
            os.fsync(draft.fileno())
        except OSError as error:
            if error.errno not in _UNWRITABLE:
                raise
            return None
        path = os.path.join(entry, f"{prefix}{nbytes}")
        if not _find(source, prefix):  # without locks, it may be there and in use
            os.replace(draft.name, path)
        return path


def _unpack_to_memory(unpack: Callable[[], Iterable[bytes]]) -> Source:
    what = f"with no room in {folder()} (FASTIO_CACHE_DIR moves it), the file unpacked in memory"
    with _anonymous_file() as file:
        _write(file, unpack(), UNPACKED_BYTES.get(), what)
        source = Source(f"/dev/fd/{file.fileno()}", "mmap")  # the mapping keeps the file alive
    if source.size and not source.mapped:
        raise OSError(errno.ENOMEM, f"{what} could not be mapped")
    return source


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("fastio"), "wb")
    return tempfile.TemporaryFile()


def _write(file: IO[bytes], pieces: Iterable[bytes], limit: int, what: str) -> int:
    nbytes = 0
    for piece in pieces:
        nbytes += len(piece)
        if nbytes > limit:
            raise FormatError(UNPACKED_BYTES.refusal(what))
        file.write(piece)
    file.flush()
    return nbytes


def _find(source: Source, prefix: str) -> str | None:
    """An unpacked file's name ends in its size, so that one that was cut is not used."""
    with contextlib.suppress(OSError), os.scandir(_entry(source)) as files:
        for file in files:
            if file.name.startswith(prefix) and file.name == f"{prefix}{file.stat().st_size}":
                return file.path
    return None


def _remove_stale(entry: str, version: str, alone: bool) -> None:
    """Remove the copies of the file's earlier versions, and what a killed process left."""
    kinds = ("unpacked-", "unpacking-") if alone else "unpacked-"
    for name in os.listdir(entry):
        if name.startswith(kinds) and not name.startswith(version):
            os.unlink(os.path.join(entry, name))


def _version_of(source: Source) -> str:
    # The file's two ends tell apart versions that were written within one tick of the clock.
    nbytes = min(source.size, _EDGE_NBYTES)
    edges = zlib.crc32(source.read(0, nbytes) + source.read(source.size - nbytes, nbytes))
    return "unpacked-" + _digest(_VERSION, source.size, source.mtime_ns, edges)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def _entry(source: Source) -> str:
    root = folder()
    if not os.path.isabs(root):  # "~" itself: never write into the working folder
        raise FileNotFoundError(errno.ENOENT, "there is no home folder", root)
    name = os.path.basename(source.path)[-48:]
    return os.path.join(root, f"{name}-{_digest(os.path.realpath(source.path))}")


def _made_entry(source: Source) -> str:
    entry = _entry(source)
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


@contextlib.contextmanager
def _draft(entry: str, prefix: str = "index-") -> Iterator[IO[bytes]]:
    """A new file, which is removed at the end unless it has been renamed."""
    file = open(os.path.join(entry, prefix + os.urandom(8).hex()), "xb")  # noqa: SIM115
    try:
        yield file
    finally:
        with contextlib.suppress(OSError):  # on a full disk, closing fails as the write did
            file.close()
        with contextlib.suppress(OSError):
            os.unlink(file.name)
