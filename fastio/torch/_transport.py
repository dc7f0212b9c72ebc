"""Batches that cross from a DataLoader's worker as small references.

A collate function returns real tensors, so that code wrapped around it can use them. The reference
is made only when the worker's queue pickles a tensor that still lies in a batch's memory.
"""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from fastio._loading.tensors import to_tensors
from fastio.torch._sending import Lease, Pool

# In a worker, by the address of each tensor that lies in one.
_leases: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()


@functools.cache
def _worker_pool() -> Pool:
    ForkingPickler.register(torch.Tensor, _reduce_tensor)
    return Pool()


os.register_at_fork(after_in_child=_worker_pool.cache_clear)
os.register_at_fork(after_in_child=_leases.clear)


def build_tensors(build: Callable[[Callable[[int], np.ndarray] | None], Any]) -> Any:
    """The batch of arrays that `build(allocate)` returns, as tensors that are cheap to hand over.

    `build` is `Request.batch` or acts like it: in a worker it gets a function, which it calls at
    most once, for the uint8 memory that its arrays are views of. Elsewhere it gets None.
    """
    if torch.utils.data.get_worker_info() is None:
        return to_tensors(build(None))
    pool = _worker_pool()
    made: list[Lease] = []

    def allocate(nbytes: int) -> np.ndarray:
        made.append(pool.lease(max(nbytes, 1)))
        return np.asarray(made[0])

    def leased(array: Any) -> Any:
        """An array that was made in Python goes by value, which is quicker than torch's way."""
        if type(array) is not np.ndarray or array.base is not None:
            return array
        made.append(Lease(max(array.nbytes, 1), None))
        copy = np.asarray(made[-1])[: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    batch = build(allocate)
    if type(batch) is dict:
        batch = {name: leased(value) for name, value in batch.items()}
    batch = to_tensors(batch)
    values = batch.values() if type(batch) is dict else batch if type(batch) is tuple else [batch]
    for lease in made:
        for value in values:
            if type(value) is torch.Tensor and 0 <= value.data_ptr() - lease.address < lease.nbytes:
                _leases[value.data_ptr()] = lease
    return batch


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
    if plain and not (tensor.requires_grad or tensor.is_conj() or tensor.is_neg()):
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        lease = _leases.get(address)
        if lease is not None and tensor.numel():
            # The pickler's memo sends the lease once, however many tensors lie in it.
            count = storage.nbytes() // tensor.element_size()
            view = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
            return _rebuild_tensor, (lease, address - lease.address, count, tensor.dtype, *view)
    return torch.multiprocessing.reductions.reduce_tensor(tensor)


def _rebuild_tensor(
    memory: np.ndarray, offset: int, count: int, dtype: torch.dtype, *view: Any
) -> torch.Tensor:
    # A storage per field, so that torch.save of the labels does not save the images.
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset).as_strided(*view)
