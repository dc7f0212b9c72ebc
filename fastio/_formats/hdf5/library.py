"""Opening files with h5py, keeping a few of them open, and putting its errors in our terms."""

from __future__ import annotations

import atexit
import contextlib
import os
import resource
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from fastio._base.extras import require
from fastio._base.failures import corrupt, placed
from fastio._storage.source import Source
from fastio.errors import FastioError

_MAX_OPEN = 128
_H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, IndexError)


def h5py() -> Any:
    return require("h5py", "HDF5 data")


def open_file(path: Any) -> Any:
    """The file, read-only, even if a writer holds it or its file system has no locks."""
    # The defaults come first: within a process, libhdf5 refuses two ways of opening one file.
    try:
        return h5py().File(path, "r")
    except OSError as error:
        for options in ({"locking": False}, {"locking": False, "swmr": True}):
            with contextlib.suppress(OSError, ValueError):
                return h5py().File(path, "r", **options)
        if isinstance(error, BlockingIOError):
            # A writer of the newer format also marks the file, which only this driver overlooks.
            with contextlib.suppress(OSError):
                return h5py().File(open(path, "rb"), "r")
        raise


def open_source(source: Source) -> Any:
    """libhdf5 needs a path to find the other files that one links to."""
    return h5py().File(source.stream(), "r") if source.is_remote else open_file(source.path)


def file_of(object_id: Any) -> str:
    return os.path.join(os.getcwd(), os.fsdecode(h5py().h5f.get_name(object_id)))


def lies_with(path: str, other: str) -> bool:
    """Whether `other` is in or below the folder of `path`, once links are followed.

    Where `path` is a link itself, as in the Hub's cache, its target's folder counts too.
    """
    folders = os.path.realpath(os.path.dirname(path)), os.path.dirname(os.path.realpath(path))
    return os.path.realpath(other).startswith(tuple(os.path.join(one, "") for one in folders))


def find_source(written: str, own: str) -> str | None:
    """The file that libhdf5 takes for a source of a virtual dataset in the file `own`."""
    if os.path.isabs(written) and os.path.exists(written):
        return written
    name = os.path.basename(written) if os.path.isabs(written) else written
    folders = os.path.dirname(own), "", os.path.dirname(os.path.realpath(own))
    return _first(name, *_prefixes("HDF5_VDS_PREFIX", own), *folders)


def find_raw(written: str, own: str) -> str:
    """A file of external storage: beside the file `own`, or else where libhdf5 would look."""
    found = _first(written, *_prefixes("HDF5_EXTFILE_PREFIX", own), os.path.dirname(own), "")
    return found or os.path.join(os.path.dirname(own), written)


def _prefixes(variable: str, own: str) -> list[str]:
    listed = filter(None, os.environ.get(variable, "").split(os.pathsep))
    return [prefix.replace("${ORIGIN}", os.path.dirname(own)) for prefix in listed]


def _first(name: str, *folders: str) -> str | None:
    paths = (os.path.join(os.getcwd(), folder, name) for folder in folders)
    return next(filter(os.path.exists, paths), None)


def flush_writers(file: Any) -> None:
    """Puts on disk what this process has written to the file by other handles."""
    h5f = h5py().h5f
    for writer in h5f.get_obj_ids(file.id, h5f.OBJ_FILE):
        h5f.flush(writer)


def identity_of(file: Any, source: Source) -> Callable[[], tuple[int, int]]:
    """Tells of the file that libhdf5 has open, which its path may no longer lead to."""
    if file.driver != "sec2":
        return source.identity
    fd = file.id.get_vfd_handle()
    return lambda: ((status := os.fstat(fd)).st_size, status.st_mtime_ns)


@contextlib.contextmanager
def errors_of(path: str, index: int | None = None) -> Iterator[None]:
    """h5py reports damage with any of several builtin exceptions, and names no file."""
    try:
        yield
    except FastioError as error:
        raise placed(error, path, index) from None
    except _H5PY_ERRORS as error:
        if isinstance(error, OSError) and error.filename == path:
            raise
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, os.strerror(error.errno), path) from error
        raise corrupt(path, f"it is cut short or damaged; h5py says: {error}", index) from error


# The most recently used last. Nothing is closed by hand, since another thread may be reading it:
# h5py closes a file with its last reference. There is no lock, which a fork could leave held.
_open: dict[object, Any] = {}
os.register_at_fork(after_in_child=_open.clear)
atexit.register(_open.clear)  # libhdf5 would call a Python file object after Python has ended


class Handle:
    """What `opener(*args)` opens: once in each process, and again if others have pushed it out."""

    def __init__(self, opener: Callable[..., Any], *args: Any) -> None:
        self._opener = opener
        self._args = args
        self._key = object()
        weakref.finalize(self, _open.pop, self._key, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._opener, *self._args)

    def get(self) -> Any:
        opened = _open.pop(self._key, None)
        if opened is None:
            descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            room = _MAX_OPEN if descriptors < 0 else min(max(descriptors // 8, 2), _MAX_OPEN)
            for key in list(_open)[: 1 - room]:
                _open.pop(key, None)
            opened = self._opener(*self._args)
        _open[self._key] = opened
        return opened
