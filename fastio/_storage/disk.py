"""Every system call that makes, locks, writes, syncs or replaces a file."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import struct
import time
import weakref
from collections.abc import Iterator
from typing import Any

from fastio._base.failures import unsupported
from fastio._core import start_writeback
from fastio._storage.paths import resolved
from fastio._storage.remote.urls import refuse_url

_ENOTSUPP = 524  # The kernel's own code, which Cray's DVS lets out.
_NO_SUPPORT = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, _ENOTSUPP)
_FAR_OFFSET = 2**62
_WRITEBACK_BYTES = 1 << 19

_open_files: weakref.WeakSet[LockedFile] = weakref.WeakSet()


def _drop_in_child() -> None:
    # A child's copy of a descriptor would keep the lock after the parent has died.
    for file in list(_open_files):
        file.close(unlock=False)


os.register_at_fork(after_in_child=_drop_in_child)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Makes `path` the file name of the block's OSErrors."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def _open(path: str, flags: int) -> int:
    try:  # Without O_NONBLOCK, opening a named pipe would wait for its other end.
        return os.open(path, flags | os.O_CLOEXEC | os.O_NONBLOCK, 0o666)
    except BlockingIOError:  # Samba or nfsd holds a lease on it, and has now been asked to let go.
        return os.open(path, flags | os.O_CLOEXEC, 0o666)


def _try_lock(fd: int, kind: int) -> bool:
    """False if another holds the lock. A lockf would be lost when a reader closes the file."""
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # the second from CIFS
        return False
    except OSError as error:
        if error.errno == errno.EBADF and kind == fcntl.LOCK_EX:
            return _try_lock(fd, fcntl.LOCK_SH)  # All that NFS gives to a read-only descriptor.
        if error.errno not in _NO_SUPPORT:
            raise
    return True


def _lock_far_byte(fd: int, kind: int) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", kind, os.SEEK_SET, _FAR_OFFSET, 1, 0))


def _taken(path: str) -> BlockingIOError:
    return BlockingIOError(errno.EAGAIN, "Another saver has it open", path)


class LockedFile:
    """An open file that no other saver has. Errors name `path`, never `opened_as`."""

    fd = -1
    _locks_far_byte = False

    def __init__(self, path: str, flags: int, opened_as: str | None = None) -> None:
        self.path = path
        self.failure: OSError | None = None
        try:
            with _naming(path):
                self.fd = _open(opened_as or path, flags)
                _open_files.add(self)
                if not stat.S_ISREG(os.fstat(self.fd).st_mode):
                    raise unsupported(path, "not a regular file")
                if not _try_lock(self.fd, fcntl.LOCK_EX):
                    raise _taken(path)
        except BaseException:
            self.close(unlock=False)
            raise

    @property
    def is_open(self) -> bool:
        """False in a forked child too."""
        return self.fd >= 0

    def admit_readers(self) -> None:
        """On CIFS a lock bars every other descriptor from reading, so it moves past the data."""
        if self._locks_far_byte:
            return
        with contextlib.suppress(OSError), open(self.path, "rb", buffering=0) as other:
            try:
                os.pread(other.fileno(), 1, 0)
            except (PermissionError, BlockingIOError):
                self._locks_far_byte = True
        if self._locks_far_byte:
            fcntl.flock(self.fd, fcntl.LOCK_UN)
            writable = fcntl.fcntl(self.fd, fcntl.F_GETFL) & os.O_RDWR
            try:
                _lock_far_byte(self.fd, fcntl.F_WRLCK if writable else fcntl.F_RDLCK)
            except (BlockingIOError, PermissionError):
                raise _taken(self.path) from None

    def lock_new_name(self) -> None:
        """FUSE gives each name of a file its own lock, so the new name may need locking too."""
        size = os.fstat(self.fd).st_size
        fd = _open(self.path, os.O_RDWR)
        try:
            for _ in range(50):  # A saver that is refused holds the lock for a moment.
                if _try_lock(fd, fcntl.LOCK_EX):
                    self.fd, fd = fd, self.fd
                    if os.fstat(self.fd).st_size == size and self.is_at(self.path):
                        return
                    break
                # If the lock in the way is our own, it can be shared. No saver gets in meanwhile.
                if _try_lock(self.fd, fcntl.LOCK_SH) and _try_lock(fd, fcntl.LOCK_SH):
                    fcntl.flock(fd, fcntl.LOCK_UN)
                    if _try_lock(self.fd, fcntl.LOCK_EX):
                        return
                time.sleep(0.002)
            raise _taken(self.path)
        finally:
            os.close(fd)

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.fstat(self.fd), os.stat(path))
        except FileNotFoundError:
            return False

    def check(self) -> None:
        if self.failure is not None:
            cause = (
                f"{self.failure.strerror}; nothing since the last flush can be trusted to be there"
            )
            raise OSError(self.failure.errno, cause, self.path)

    def write(self, offset: int, data: Any) -> None:
        self.check()
        done = 0
        with _naming(self.path), memoryview(data) as view:
            while done < len(view):
                done += os.pwrite(self.fd, view[done:], offset + done)
        if done >= _WRITEBACK_BYTES:
            start_writeback(self.fd, offset, done)

    @contextlib.contextmanager
    def critical(self) -> Iterator[None]:
        """A failure in here is final. The kernel reports a lost write once, then forgets it."""
        self.check()
        try:
            with _naming(self.path):
                yield
        except OSError as error:
            self.failure = self.failure or OSError(error.errno, error.strerror)
            raise

    def sync(self) -> None:
        with self.critical():
            if hasattr(fcntl, "F_FULLFSYNC"):  # macOS's fsync stops at the drive's cache.
                with contextlib.suppress(OSError):
                    fcntl.fcntl(self.fd, fcntl.F_FULLFSYNC)
            os.fsync(self.fd)

    def resize(self, size: int) -> None:
        with _naming(self.path):
            if os.fstat(self.fd).st_size != size:
                os.ftruncate(self.fd, size)

    def publish(self, hidden: str) -> None:
        """Moves a file that `create` put at `hidden` to its own path. It may be called again."""
        with self.critical():
            if self.is_at(hidden):
                rename(hidden, self.path)
            elif not self.is_at(self.path):
                raise FileNotFoundError(errno.ENOENT, f"The new data was removed from {hidden}")
            sync_folder(os.path.dirname(self.path))
        self.admit_readers()

    def discard(self, hidden: str) -> None:
        """Removes the file if it is open, and still at `hidden`."""
        with contextlib.suppress(OSError):
            if self.is_at(hidden):
                os.unlink(hidden)

    def close(self, unlock: bool = True) -> None:
        fd, self.fd = self.fd, -1
        if fd < 0:
            return
        try:
            if unlock:  # A child that has only just been forked still shares the lock.
                with contextlib.suppress(OSError):
                    fcntl.flock(fd, fcntl.LOCK_UN)
                    if self._locks_far_byte:
                        _lock_far_byte(fd, fcntl.F_UNLCK)
        finally:
            os.close(fd)

    def __del__(self) -> None:
        self.close()


def open_existing(path: str, to_write: bool = True) -> LockedFile | None:
    """Without `to_write` it is only locked, which a file that can't be written allows too."""
    flags = os.O_RDWR
    while True:
        try:
            file = LockedFile(path, flags)
        except FileNotFoundError:
            return None
        except OSError as error:
            if to_write or not flags or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            flags = os.O_RDONLY
            continue
        try:
            if file.is_at(path):  # If not, another saver replaced it before the lock was ours.
                file.admit_readers()
                return file
        except BaseException:
            file.close()
            raise
        file.close()


def require_unlocked(path: str) -> None:
    if (file := open_existing(path, to_write=False)) is not None:
        file.close()


def sync_folder(folder: str) -> None:
    with _naming(folder):
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_CLOEXEC)
        except PermissionError:  # a folder that may be written but not listed
            return
        try:
            os.fsync(fd)
        except OSError as error:
            if error.errno not in (errno.EINVAL, *_NO_SUPPORT):
                raise
        finally:
            os.close(fd)


def make_folder(folder: str) -> None:
    with _naming(folder), contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    sync_folder(os.path.dirname(os.path.realpath(folder)))


def remove(path: str) -> None:
    with _naming(path), contextlib.suppress(FileNotFoundError):  # Other parts may remove it too.
        os.unlink(path)


def rename(source: str, path: str) -> None:
    """Readers of a file that this replaces keep the old one."""
    with _naming(path):
        os.rename(source, path)


def draft_path(folder: str) -> str:
    """A new hidden name to write under, so that a file appears under its own name only whole."""
    return os.path.join(folder, f".fastio-{os.urandom(8).hex()}.tmp")


@contextlib.contextmanager
def drafting(folder: str) -> Iterator[str]:
    """A path for a file that the block renames. If the block fails, the file is removed."""
    path = draft_path(folder)
    try:
        yield path
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise


def _rename_exclusively(source: str, path: str) -> None:
    """Raises FileExistsError if `path` exists."""
    try:
        os.link(source, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, *_NO_SUPPORT):
            raise
        # No hard links here: claim the name, then fill it.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        os.rename(source, path)
    else:
        os.unlink(source)


def create(path: str, content: bytes, replace: bool, hidden: str | None = None) -> LockedFile:
    """A new file that appears at `path` whole, synced and locked, or not at all.

    With `hidden`, which needs `replace`, it appears there instead, to be renamed to `path` later.
    """
    folder = os.path.dirname(path)
    with drafting(folder) as draft, _naming(path):
        file = LockedFile(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, draft)
        try:
            file.write(0, content)
            file.sync()
            if replace:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    os.fchmod(file.fd, stat.S_IMODE(os.stat(path).st_mode))
                os.rename(draft, hidden or path)
            else:
                _rename_exclusively(draft, path)
                file.lock_new_name()
            if hidden is None:
                file.admit_readers()
            sync_folder(folder)
        except BaseException:
            file.close()
            raise
    return file


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[str]:
    """The path of an empty file to fill, which is synced and replaces `path` at the end.

    It has the permissions of the file that it replaces.
    """
    refuse_url(path)
    target = resolved(os.fspath(path))
    with drafting(os.path.dirname(target)) as draft:
        with _naming(os.fspath(path)):
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o666))
        with contextlib.suppress(OSError):
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        yield draft
        with open(draft, "rb") as file:
            os.fsync(file.fileno())
        rename(draft, target)
