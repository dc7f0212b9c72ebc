"""Where in the cache a data file's things are, and which version of it they were made from.

Nodes may share the folder and have other files under one path. So what a node makes has its host in
its name: any node may use it, but only that one removes it for being stale.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import re
import weakref
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastio._storage.paths import absolute

if TYPE_CHECKING:  # The process that fetches does without the core.
    from fastio._core import File

VERSION = 2  # of what the formats store; a new one makes every entry stale
_EDGE_NBYTES = 4096

# The folder may be one that holds the user's own files too. Only these are ever removed.
is_entry = re.compile(r"(?s)(.*)-[0-9a-f]{24}").fullmatch
kind_of = re.compile(r"(index|unpacked|piece|fetched|redirect|draft)-[0-9a-f]{12}").match

# Following a path's links takes a system call for each step, and every piece needs the name.
_entry_names: weakref.WeakKeyDictionary[File, str] = weakref.WeakKeyDictionary()


class NotStoredError(Exception):
    """The cache can't take it. Unlike an OSError, this can't have come from reading the data."""


@contextlib.contextmanager
def storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotStoredError from error


def folder() -> str:
    if chosen := os.environ.get("FASTIO_CACHE_DIR"):
        is_plain = chosen[0] == "/" and ".." not in chosen
        return os.path.normpath(chosen) if is_plain else absolute(os.path.expanduser(chosen))
    base = os.path.expanduser(os.environ.get("XDG_CACHE_HOME", ""))
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "fastio")


def entry_of(file: File | str) -> str:
    """A text names an entry that belongs to no one file."""
    root = folder()
    if root[0] != "/":  # "~" itself: never write into the working folder
        raise FileNotFoundError(errno.ENOENT, "there is no home folder", root)
    if isinstance(file, str):
        return os.path.join(root, f"{file}-{digest(file)}")
    if file.origin is not None:
        return os.path.join(root, os.path.basename(file.origin.entry))
    if (name := _entry_names.get(file)) is None:
        name = f"{os.path.basename(file.name)[-48:]}-{digest(os.path.realpath(file.name))}"
        _entry_names[file] = name
    return os.path.join(root, name)


def listed(file: File | str, prefix: str) -> list[str]:
    try:
        entry = entry_of(file)
        return [os.path.join(entry, name) for name in os.listdir(entry) if name.startswith(prefix)]
    except OSError:
        return []


def remove_own(file: File | str, prefix: str, but: str | None = None) -> None:
    for path in listed(file, prefix):
        name = os.path.basename(path)
        if host() in name and not (but and name.startswith(but)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def host() -> str:
    return _host_of(os.uname().nodename)


@functools.cache
def _host_of(node: str) -> str:
    return digest(node)[:12]


def edges_of(file: File) -> int:
    nbytes = min(file.size, _EDGE_NBYTES)
    return zlib.crc32(file.read(0, nbytes) + file.read(file.size - nbytes, nbytes))


def stamp_of(file: File) -> tuple[int, ...]:
    if file.origin is not None:
        return VERSION, *file.identity
    # The change time sees an edit after which the file's time was put back. The file's two ends
    # tell apart versions that were written within one tick of the clock.
    return VERSION, *file.identity, os.stat(file.name).st_ctime_ns, edges_of(file)


def digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).hexdigest()
