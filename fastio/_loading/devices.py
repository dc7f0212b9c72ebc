"""A loader's tensors, copied to a device ahead of the loop. Importing this module imports torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastio._loading.tensors import adopt, map_leaves, to_tensors

Stage = Callable[[Any], Any]


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not a device that torch has: {error}") from None
    if checked.type == "cuda":
        count = torch.cuda.device_count()
        if (checked.index or 0) >= count:
            raise ValueError(f"device={device!r} can't be used: torch finds {count} CUDA devices")
    return checked


def stages(
    transform: Stage | None, device: torch.device | None
) -> tuple[Stage | None, Stage | None]:
    """What a loader's thread does with what gives a batch, and the consumer's thread after."""

    def on_host(batch_of: Stage, allocate: Callable[[int], np.ndarray] | None = None) -> Any:
        batch = to_tensors(batch_of(allocate))
        return batch if transform is None else adopt(transform(batch))

    if device is None or device.type == "cpu":
        return (None, to_tensors) if transform is None else (on_host, None)
    if device.type != "cuda":
        return lambda batch_of: _map_tensors(lambda one: one.to(device), on_host(batch_of)), None
    copier = CudaCopier(device)
    return lambda batch_of: copier.send(lambda: on_host(batch_of, _pinned)), copier.receive


@functools.cache
def _side_stream(index: int) -> torch.cuda.Stream:
    """One for good: torch caches freed memory by stream, and would hoard it for each new one."""
    return torch.cuda.Stream(torch.device("cuda", index))


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    def visit(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return function(leaf)
        # A PackedSequence needs its batch_sizes on the CPU.
        data, sizes, *orders = leaf
        return type(leaf)(function(data), sizes, *map_leaves(function, torch.Tensor, orders))

    return map_leaves(visit, (torch.Tensor, torch.nn.utils.rnn.PackedSequence), batch)


class CudaCopier:
    """Builds batches in pinned memory and copies them on a side stream.

    Pinned buffers come from torch's caching allocator, and go back to it with their last view.
    It can't see copies from NumPy's views, so the loader thread holds them until its copies have
    finished. The training loop thus gets finished tensors, and its stream waits for nothing.
    """

    def __init__(self, device: torch.device) -> None:
        # The current device is per thread, so a bare "cuda" is settled here, in the consumer's.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _side_stream(index)

    def send(self, build: Callable[[], Any]) -> Any:
        """In a loader's thread: builds a batch, and returns it on the device."""
        in_flight = []

        def start_copy(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_pinned():
                # Pinning keeps the strides, and can't write through those of an `expand`.
                tensor = (tensor.contiguous() if 0 in tensor.stride() else tensor).pin_memory()
            in_flight.append(tensor)
            return tensor.to(self._device, non_blocking=True)

        # Pinning in a thread whose device is not set would make a context on device 0.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                return _map_tensors(start_copy, build())
            finally:
                copied = torch.cuda.Event(blocking=True)  # sleeps, where the default would spin
                copied.record(self._stream)
                copied.synchronize()

    def receive(self, batch: Any) -> Any:
        """In the consumer's thread, just before it gets the batch."""
        stream = torch.cuda.current_stream(self._device)

        def claim(tensor: torch.Tensor) -> torch.Tensor:
            # The memory belongs to the side stream, which would otherwise reuse it once the
            # tensor is dropped, under the consumer's queued kernels.
            for dense in _dense_tensors(tensor):
                dense.record_stream(stream)
            return tensor

        return _map_tensors(claim, batch)


def _dense_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """What holds its memory. A sparse tensor has no `record_stream` of its own."""
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor]


def _pinned(nbytes: int) -> np.ndarray:
    return torch.empty(max(nbytes, 1), dtype=torch.uint8, device="cpu", pin_memory=True).numpy()
