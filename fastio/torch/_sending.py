"""The worker's side of the shared regions: a pool of them, leased to one batch at a time."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import threading
import weakref
from typing import Any

import numpy as np

from fastio.torch._receiving import aligned, borrow, by_value
from fastio.torch._regions import (
    FREE,
    HEADER_BYTES,
    HELD,
    SPENT,
    Forks,
    Reference,
    RegionMap,
    array_interface,
    is_dumpable,
)

SMALL_BYTES = 16 * 1024  # up to here the queue's pipe is as quick as a mapping
SPARE_REGIONS = 4  # idle regions that a worker keeps
USUAL_REGIONS = 16  # past this, each new region replaces one that the receiver is keeping
MAX_REGIONS = 64  # each costs the worker a descriptor


class _Region:
    closed = 0  # how many this process has given up
    fd = -1

    def __init__(self, nbytes: int) -> None:
        self.fd = os.memfd_create("fastio-batch")
        self.inode = os.fstat(self.fd).st_ino
        self.capacity = self.used = 0
        self.lease: weakref.ref[Lease] | None = None
        self.sent = False
        self.forks_before = Forks.count
        self.grow(nbytes)

    def grow(self, nbytes: int) -> None:
        # Pages cost nothing until they are written, so ample room saves mapping again.
        os.ftruncate(self.fd, HEADER_BYTES + 2 * nbytes)
        self.mapping = RegionMap(self.fd, 2 * nbytes)
        self.capacity = 2 * nbytes

    def is_free(self) -> bool:
        # In this order: only a live lease can be sent.
        return (self.lease is None or self.lease() is None) and self.mapping.turn.value == FREE

    def is_spent(self) -> bool:
        forked_here = self.forks_before != Forks.count
        return self.mapping.turn.value == SPENT or (forked_here and self.is_free())

    def has_arrived(self) -> bool:
        return self.sent and self.mapping.turn.value in (FREE, HELD)

    def __del__(self, close: Any = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)
            self.__class__.closed += 1


class Lease:
    """One batch's memory in a worker; every view of the batch keeps it alive.

    Pickling it gives the receiver a uint8 array: the same memory the first time, if that is a
    region, and otherwise a copy.
    """

    _tickets = itertools.count(SPENT + 1)

    def __init__(self, nbytes: int, region: _Region | None) -> None:
        self.nbytes = nbytes
        self._memory: Any
        if region is None:
            self._memory = aligned(nbytes)
            self.address = self._memory.ctypes.data
        else:
            self._memory = region.mapping
            self.address = region.mapping.address + HEADER_BYTES
            region.lease, region.used, region.sent = weakref.ref(self), nbytes, False
        self._unsent = [] if region is None else [region]
        self._pid = os.getpid()
        self.__array_interface__ = array_interface(self.address, nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._unsent or self._pid != os.getpid():
            return by_value, (np.asarray(self).tobytes(),)
        region, ticket = self._unsent.pop(), next(self._tickets)
        region.mapping.turn.value = ticket
        region.sent = True
        where = self._pid, region.fd, region.inode, region.capacity
        return borrow, tuple(Reference(*where, _Region.closed, ticket, self.nbytes))


class Pool:
    """A worker's regions. It never waits for one, and never refills one that anybody can see."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []  # the one that was filled longest ago first
        self._lock = threading.Lock()
        self._shares = _parent_can_borrow()

    def lease(self, nbytes: int) -> Lease:
        if nbytes > SMALL_BYTES and self._shares and is_dumpable():
            with self._lock:
                try:
                    region = self._take(nbytes)
                except OSError:  # out of descriptors, say; a copy needs none
                    region = None
                return Lease(nbytes, region)
        return Lease(nbytes, None)

    def _take(self, nbytes: int) -> _Region | None:
        regions = self._regions = [region for region in self._regions if not region.is_spent()]
        free = [one for one in regions if one.is_free() and one.forks_before == Forks.count]
        if len(free) > SPARE_REGIONS:
            regions.remove(free[0])
        if free:
            region = free[-1]
            regions.remove(region)
            if region.capacity < nbytes:
                region.grow(nbytes)
        else:
            if len(regions) >= USUAL_REGIONS:
                self._retire_one()
            if len(regions) >= MAX_REGIONS:
                return None
            region = _Region(nbytes)
        regions.append(region)
        return region

    def _retire_one(self) -> None:
        """Leave a region to its holders. One that is still on its way needs its descriptor."""
        for region in self._regions:
            if region.has_arrived():
                self._regions.remove(region)
                # An earlier, larger batch's pages would stay for as long as this one is kept.
                os.ftruncate(region.fd, HEADER_BYTES + region.used)
                return


def _parent_can_borrow() -> bool:
    """Whether this system has memfds, and lets the parent open ours through /proc."""
    parent = multiprocessing.parent_process()
    if parent is None or not hasattr(os, "memfd_create"):
        return False
    try:
        # This fails if the two differ in their user, or if /proc hides processes.
        os.readlink(f"/proc/{parent.pid}/exe")
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False
