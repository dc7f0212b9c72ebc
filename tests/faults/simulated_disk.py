"""A stand-in for `os` that knows what a power cut could leave.

Calls go through to real files, which play the page cache. Beside them it keeps what has been synced
and what has not. It grants only what POSIX does: an unsynced write may be lost, reordered or torn,
space that it would have filled may hold anything, and a name needs a sync of its folder. As on
Linux, a failed sync forgets its writes, which can still be read from the cache.
"""

import os
import shutil
import stat
from dataclasses import dataclass, replace

SECTOR = 512
LONGEST_WRITE = 700_000  # A call may write less than it is given.


class Killed(BaseException):
    """The process has died, so this call and all later ones do nothing."""


@dataclass(frozen=True)
class File:
    content: bytes = b""
    unsynced: tuple = ()  # (offset, data), or (size, None)

    def settled(self, rng=None):
        """With every change made, or with those that `rng` lets through."""
        content, changes = bytearray(self.content), list(self.unsynced)
        share = rng.choice([0, 0.3, 0.5, 0.9, 1]) if rng else 1
        if rng and rng.random() < 0.5:
            rng.shuffle(changes)
        fill = rng.choice([bytes, rng.randbytes]) if rng else bytes
        for offset, data in changes:
            if rng and rng.random() >= share:
                continue
            end = offset + len(data or b"")
            content += fill(max(0, end - len(content)))
            if data is None:
                del content[end:]
            elif rng and rng.random() < 0.4:
                _tear(content, offset, data, rng)
            else:
                content[offset:end] = data
        return File(bytes(content))


def _tear(content, offset, data, rng):
    end = offset + len(data)
    for sector in range(offset - offset % SECTOR, end, SECTOR):
        start, stop = max(sector, offset), min(sector + SECTOR, end)
        stop = rng.choice([start, stop, stop, rng.randint(start, stop)])
        content[start:stop] = data[start - offset : stop - offset]


@dataclass(frozen=True)
class Folder:
    names: tuple = ()  # (name, node)
    unsynced: tuple = ()  # each is some (name, node or None) that change together

    def settled(self, rng=None):
        names = dict(self.names)
        for change in self.unsynced:
            if not rng or rng.random() < 0.5:
                names.update(change)
        return Folder(tuple(item for item in names.items() if item[1] is not None))


def leave_behind(nodes, rng, path, node=0):
    """Writes out one thing that a power cut could make of `nodes`."""
    if node == 0:
        shutil.rmtree(path, ignore_errors=True)
    settled = nodes[node].settled(rng)
    if isinstance(settled, File):
        path.write_bytes(settled.content)
        return
    path.mkdir()
    for name, child in settled.names:
        leave_behind(nodes, rng, path / name, child)


class Disk:
    def __init__(self, root, rng):
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        self.root, self.rng = root, rng
        self.nodes = [Folder()]
        self.by_inode = {root.stat().st_ino: 0}
        self.calls = []
        self.failures = {}  # by the number of the call: an errno, or Killed
        self.dead = False
        self.before_call = lambda: None
        self.skips_sync = lambda: False

    def __getattr__(self, name):
        return getattr(os, name)

    def _node(self, where):
        """None for what is not on this disk."""
        return self.by_inode.get(os.stat(where).st_ino) if self._holds(where) else None

    def _holds(self, where):
        path = os.readlink(f"/proc/self/fd/{where}") if isinstance(where, int) else where
        return f"{path}/".startswith(f"{self.root}/")

    def _call(self, name, where):
        if not self._holds(where):
            return
        self.before_call()
        failure = self.failures.get(len(self.calls))
        self.calls.append(name)
        self.dead |= failure is Killed
        if self.dead:
            raise Killed
        if failure is not None:
            raise OSError(failure, os.strerror(failure))

    def _note(self, where, change):
        if (node := self._node(where)) is not None:
            old = self.nodes[node]
            self.nodes[node] = replace(old, unsynced=(*old.unsynced, change))

    def _name(self, *changes):
        folder = os.path.dirname(changes[0][0])
        self._note(folder, tuple((os.path.basename(path), node) for path, node in changes))

    def _add(self, path):
        if self._holds(path):
            status = os.stat(path)
            self.by_inode[status.st_ino] = len(self.nodes)
            self.nodes.append(Folder() if stat.S_ISDIR(status.st_mode) else File())
            self._name((path, len(self.nodes) - 1))

    def open(self, path, flags, mode=0o777):
        new = flags & os.O_CREAT and not os.path.exists(path)
        if new:
            self._call("create", path)
        fd = os.open(path, flags, mode)
        if new:
            self._add(path)
        return fd

    def mkdir(self, path):
        self._call("mkdir", path)
        os.mkdir(path)
        self._add(path)

    def link(self, source, path):
        self._call("link", path)
        os.link(source, path)
        self._name((path, self._node(path)))

    def rename(self, source, path):
        self._call("rename", path)
        os.rename(source, path)
        self._name((path, self._node(path)), (source, None))

    def unlink(self, path):
        self._call("unlink", path)
        os.unlink(path)
        self._name((path, None))

    def ftruncate(self, fd, size):
        self._call("resize", fd)
        os.ftruncate(fd, size)
        self._note(fd, (size, None))

    def pwrite(self, fd, data, offset):
        try:
            self._call("write", fd)
        except OSError:  # A disk fills up bit by bit.
            self._write(fd, data[: self.rng.randrange(len(data))], offset)
            raise
        return self._write(fd, data[:LONGEST_WRITE], offset)

    def _write(self, fd, data, offset):
        done = os.pwrite(fd, data, offset)
        self._note(fd, (offset, bytes(data[:done])))
        return done

    def fsync(self, fd):
        node = self._node(fd)
        try:
            self._call("sync", fd)
        except OSError:
            if isinstance(self.nodes[node], File):
                self.nodes[node] = self.nodes[node].settled(self.rng)
            raise
        if node is not None and not self.skips_sync():
            self.nodes[node] = self.nodes[node].settled()
