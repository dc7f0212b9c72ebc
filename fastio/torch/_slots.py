"""Shared memory that a worker fills again and again, and the trainer borrows.

A slot is a memfd, so it needs no room in /dev/shm and goes away with the last process that has
it, however that ends. The receiver opens it through /proc, maps it and closes it again, which
takes no socket and leaves it no descriptor.

A slot's first word says whose turn it is, and each side writes it only in its own turn:

    FREE      the worker may refill the slot, once its own views are gone
    a ticket  a reference with this number is on its way
    HELD      the receiver has views of it
    SPENT     the receiver forked while it had them, so the worker must let it go
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
import multiprocessing
import os
import threading
import weakref
from collections.abc import MutableMapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

FREE, HELD, SPENT = 0, 1, 2
HEADER_BYTES = 64  # keeps the batch aligned

SMALL_BYTES = 16 * 1024  # up to here the queue's pipe is as quick as a mapping
SPARE_SLOTS = 4  # idle slots that a worker keeps
USUAL_SLOTS = 16  # past this, each new slot replaces one that the receiver is keeping
MAX_SLOTS = 64  # each costs the worker a descriptor
MAX_BORROWED = 8192  # past this the receiver copies, to stay far below vm.max_map_count

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Mapping:
    """A slot in this process's memory. Python's own mmap would keep a descriptor."""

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
        _Mapping.count += 1

    def __del__(self) -> None:
        if self.address:
            self._unmap(self.address, self.size)
            self.__class__.count -= 1


def _interface(address: int, nbytes: int) -> dict[str, Any]:
    return {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (address, False)}


class _Forks:
    """A child's views of a slot are out of sight, so one that is held at a fork is never reused."""

    count = 0

    @classmethod
    def note(cls) -> None:
        cls.count += 1


# After as well as before, for a batch that another thread receives in between.
os.register_at_fork(before=_Forks.note, after_in_parent=_Forks.note, after_in_child=_Forks.note)


class _Reference(NamedTuple):
    """All that crosses the queue."""

    pid: int
    fd: int
    inode: int
    capacity: int
    closed: int  # how many slots the worker has given up
    ticket: int
    nbytes: int


# The worker's side


class _Slot:
    closed = 0

    def __init__(self, nbytes: int) -> None:
        self.fd = -1
        self.fd = os.memfd_create("fastio-batch")
        self.inode = os.fstat(self.fd).st_ino
        self.capacity = self.used = 0
        self.lease: weakref.ref[Lease] | None = None
        self.sent = False
        self.forks_before = _Forks.count
        self.grow(nbytes)

    def grow(self, nbytes: int) -> None:
        # Pages cost nothing until they are written, so ample room saves mapping again.
        os.ftruncate(self.fd, HEADER_BYTES + 2 * nbytes)
        self.mapping = _Mapping(self.fd, 2 * nbytes)
        self.capacity = 2 * nbytes

    def is_free(self) -> bool:
        # In this order: only a live lease can be sent.
        return (self.lease is None or self.lease() is None) and self.mapping.turn.value == FREE

    def is_spent(self) -> bool:
        forked_here = self.forks_before != _Forks.count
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
    slot, and otherwise a copy.
    """

    _tickets = itertools.count(SPENT + 1)

    def __init__(self, nbytes: int, slot: _Slot | None) -> None:
        self.nbytes = nbytes
        self._memory: Any
        if slot is None:
            self._memory = _aligned(nbytes)
            self.address = self._memory.ctypes.data
        else:
            self._memory = slot.mapping
            self.address = slot.mapping.address + HEADER_BYTES
            slot.lease, slot.used, slot.sent = weakref.ref(self), nbytes, False
        self._unsent = [] if slot is None else [slot]
        self._pid = os.getpid()
        self.__array_interface__ = _interface(self.address, nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._unsent or self._pid != os.getpid():
            return _by_value, (np.asarray(self).tobytes(),)
        slot, ticket = self._unsent.pop(), next(self._tickets)
        slot.mapping.turn.value = ticket
        slot.sent = True
        where = self._pid, slot.fd, slot.inode, slot.capacity
        return _borrow, tuple(_Reference(*where, _Slot.closed, ticket, self.nbytes))


class Pool:
    """A worker's slots. It never waits for one, and never refills one that anybody can see."""

    def __init__(self) -> None:
        self._slots: list[_Slot] = []  # the one that was filled longest ago first
        self._lock = threading.Lock()
        self._shares = _parent_can_borrow()

    def lease(self, nbytes: int) -> Lease:
        if nbytes > SMALL_BYTES and self._shares:
            with self._lock:
                try:
                    slot = self._take(nbytes)
                except OSError:  # out of descriptors, say; a copy needs none
                    slot = None
                return Lease(nbytes, slot)
        return Lease(nbytes, None)

    def _take(self, nbytes: int) -> _Slot | None:
        slots = self._slots
        free = []
        for slot in tuple(slots):
            if slot.is_free() and slot.forks_before == _Forks.count:
                free.append(slot)
            elif slot.is_spent():
                slots.remove(slot)
        if len(free) > SPARE_SLOTS:
            slots.remove(free[0])
        if free:
            slot = free[-1]
            slots.remove(slot)
            if slot.capacity < nbytes:
                slot.grow(nbytes)
        else:
            if len(slots) >= USUAL_SLOTS:
                self._retire_one()
            if len(slots) >= MAX_SLOTS:
                return None
            slot = _Slot(nbytes)
        slots.append(slot)
        return slot

    def _retire_one(self) -> None:
        """Leave a slot to those who hold it. One that is still on its way needs its descriptor."""
        for slot in self._slots:
            if slot.has_arrived():
                self._slots.remove(slot)
                # An earlier, larger batch's pages would stay for as long as this one is kept.
                os.ftruncate(slot.fd, HEADER_BYTES + slot.used)
                return


def _parent_can_borrow() -> bool:
    """Whether this system has memfds, and lets the parent open ours through /proc."""
    parent = multiprocessing.parent_process()
    if parent is None or not hasattr(os, "memfd_create"):
        return False
    try:
        # The kernel asks the same of us for this link as of the parent for our descriptors.
        os.readlink(f"/proc/{parent.pid}/exe")
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


# The receiver's side


class _Loan:
    """A received batch's memory; the slot goes back when its last view is dropped."""

    _forks = _Forks

    def __init__(self, mapping: _Mapping, nbytes: int) -> None:
        self._mapping = mapping
        self._forks_before = _Forks.count
        self.__array_interface__ = _interface(mapping.address + HEADER_BYTES, nbytes)
        mapping.turn.value = HELD

    def __del__(self, free: int = FREE, spent: int = SPENT) -> None:
        self._mapping.turn.value = free if self._forks_before == self._forks.count else spent


class _Lender:
    """One worker's slots, kept mapped because faulting a batch in costs as much as building it.

    They go with the worker's Process object, and so with the DataLoader's iterator.
    """

    by_pid: ClassVar[MutableMapping[int, _Lender]] = weakref.WeakValueDictionary()
    by_process: ClassVar[MutableMapping[Any, _Lender]] = weakref.WeakKeyDictionary()

    def __init__(self, pid: int) -> None:
        self._mappings: dict[int, _Mapping] = {}
        self._closed = 0
        for process in multiprocessing.active_children():
            if process.pid == pid:
                self.by_pid[pid] = self.by_process[process] = self

    @classmethod
    def forget_all(cls) -> None:
        cls.by_process.clear()

    def mapping(self, reference: _Reference) -> _Mapping:
        if self._closed != reference.closed:
            self._closed, self._mappings = reference.closed, {}
        mapping = self._mappings.get(reference.inode)
        if mapping is None or mapping.size < HEADER_BYTES + reference.nbytes:
            mapping = self._mappings[reference.inode] = _map(reference)
        return mapping


os.register_at_fork(after_in_child=_Lender.forget_all)


def _map(reference: _Reference) -> _Mapping:
    path = f"/proc/{reference.pid}/fd/{reference.fd}"
    try:
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        pass
    else:
        try:
            if os.fstat(fd).st_ino == reference.inode:
                return _Mapping(fd, reference.capacity)
        finally:
            os.close(fd)
    raise RuntimeError(f"worker process {reference.pid} has exited, and its batch is gone")


def _borrow(*numbers: int) -> np.ndarray:
    reference = _Reference(*numbers)
    mapping = (_Lender.by_pid.get(reference.pid) or _Lender(reference.pid)).mapping(reference)
    if mapping.turn.value != reference.ticket:
        raise RuntimeError(f"this batch from worker process {reference.pid} was received already")
    memory = np.asarray(_Loan(mapping, reference.nbytes))
    return memory if _Mapping.count <= MAX_BORROWED else _by_value(memory)


def _by_value(data: Any) -> np.ndarray:
    memory = _aligned(len(data))
    memory[:] = np.frombuffer(data, np.uint8)
    return memory


def _aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + nbytes]
