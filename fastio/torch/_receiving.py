"""The trainer's side of the shared regions: borrowing one for as long as a batch is in use."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import weakref
from typing import Any

import numpy as np

from fastio.torch._regions import (
    FREE,
    HEADER_BYTES,
    HELD,
    SPENT,
    Forks,
    Reference,
    RegionMap,
    array_interface,
)

MAX_BORROWED = 8192  # past this the receiver copies, to stay far below vm.max_map_count


class _Loan:
    """A received batch's memory; the region goes back when its last view is dropped."""

    _forks = Forks

    def __init__(self, mapping: RegionMap, nbytes: int) -> None:
        self._mapping = mapping
        self._forks_before = Forks.count
        self.__array_interface__ = array_interface(mapping.address + HEADER_BYTES, nbytes)
        mapping.turn.value = HELD

    def __del__(self, free: int = FREE, spent: int = SPENT) -> None:
        self._mapping.turn.value = free if self._forks_before == self._forks.count else spent


class _Lender:
    """One worker's regions, kept mapped because faulting a batch in costs as much as building it.

    They go with the worker's Process object, and so with the DataLoader's iterator.
    """

    def __init__(self, pid: int) -> None:
        self._mappings: dict[int, RegionMap] = {}
        self._closed = 0
        for process in multiprocessing.active_children():
            if process.pid == pid:
                _by_pid[pid] = _by_process[process] = self

    def mapping(self, reference: Reference) -> RegionMap:
        if self._closed != reference.closed:
            self._closed, self._mappings = reference.closed, {}
        mapping = self._mappings.get(reference.inode)
        if mapping is None or mapping.size < HEADER_BYTES + reference.nbytes:
            mapping = self._mappings[reference.inode] = _map(reference)
        return mapping


_by_pid: weakref.WeakValueDictionary[int, _Lender] = weakref.WeakValueDictionary()
_by_process: weakref.WeakKeyDictionary[Any, _Lender] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_by_process.clear)


def _map(reference: Reference) -> RegionMap:
    with contextlib.suppress(FileNotFoundError):
        flags = os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY  # The number may be another file's by now.
        fd = os.open(f"/proc/{reference.pid}/fd/{reference.fd}", flags)
        try:
            if os.fstat(fd).st_ino == reference.inode:
                return RegionMap(fd, reference.capacity)
        finally:
            os.close(fd)
    raise RuntimeError(f"worker process {reference.pid} has exited, and its batch is gone")


def borrow(*numbers: int) -> np.ndarray:
    reference = Reference(*numbers)
    mapping = (_by_pid.get(reference.pid) or _Lender(reference.pid)).mapping(reference)
    if mapping.turn.value != reference.ticket:
        raise RuntimeError(f"this batch from worker process {reference.pid} was received already")
    memory = np.asarray(_Loan(mapping, reference.nbytes))
    return memory if RegionMap.count <= MAX_BORROWED else by_value(memory)


def by_value(data: Any) -> np.ndarray:
    memory = aligned(len(data))
    memory[:] = np.frombuffer(data, np.uint8)
    return memory


def aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + nbytes]
