"""Shared memory that a worker fills again and again, and the trainer borrows.

A region is a memfd, so it needs no room in /dev/shm and goes away with the last process that has
it, however that ends. The receiver opens it through /proc, maps it and closes it again, which
takes no socket and leaves it no descriptor.

A region's first word says whose turn it is, and each side writes it only in its own turn:

    FREE      the worker may refill the region, once its own views are gone
    a ticket  a reference with this number is on its way
    HELD      the receiver has views of it
    SPENT     the receiver forked while it had them, so the worker must let it go
"""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any, NamedTuple

FREE, HELD, SPENT = 0, 1, 2
HEADER_BYTES = 64  # keeps the batch aligned
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_PR_GET_DUMPABLE = 3
_MAP_FAILED = ctypes.c_void_p(-1).value


class RegionMap:
    """A region in this process's memory. Python's own mmap would keep a descriptor."""

    count = 0
    address = 0
    _unmap = _libc.munmap  # module globals may be gone when the last batch is dropped

    def __init__(self, fd: int, nbytes: int) -> None:
        self.size = HEADER_BYTES + nbytes
        address = _libc.mmap(
            None, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0
        )
        if address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, f"can't map a batch of {nbytes:,} bytes: {os.strerror(code)}")
        self.address = address
        self.turn = ctypes.c_uint64.from_address(address)
        RegionMap.count += 1

    def __del__(self) -> None:
        if self.address:
            self._unmap(self.address, self.size)
            self.__class__.count -= 1


def array_interface(address: int, nbytes: int) -> dict[str, Any]:
    return {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (address, False)}


class Forks:
    """A child's views of a region can't be seen, so one that is held at a fork is never reused."""

    count = 0

    @classmethod
    def note(cls) -> None:
        cls.count += 1


# After as well as before, for a batch that another thread receives in between.
os.register_at_fork(before=Forks.note, after_in_parent=Forks.note, after_in_child=Forks.note)


class Reference(NamedTuple):
    """All that crosses the queue."""

    pid: int
    fd: int
    inode: int
    capacity: int
    closed: int  # how many regions the worker has given up
    ticket: int
    nbytes: int


def is_dumpable() -> bool:
    """If not, only root may open this process's descriptors. It can change at any time."""
    return _libc.prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1
