import contextlib
import functools
import weakref

import numpy as np
import pytest
import torch

import fastio
from fastio._loading import devices
from tests.training import PAD, check, ids, write

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def ds(tmp_path):
    return fastio.open(write(tmp_path / "a.fio", 200))


def test_the_cpu_as_a_device_gives_tensors(ds):
    for batch in fastio.Loader(ds, 50, collate=PAD, device="cpu"):
        assert isinstance(batch["tokens"], torch.Tensor)
        check(batch)


def test_a_transform_comes_before_the_device(ds):
    def transform(batch):
        return [batch["id"], {"sum": np.array([batch["id"].sum().item()])}, "text"]

    first, second, text = next(iter(fastio.Loader(ds, 50, transform=transform, device="meta")))
    assert first.is_meta and first.shape == (50,) and second["sum"].is_meta and text == "text"


class LateCuda:
    """Stands in for CUDA, at its least forgiving.

    A copy reads its source only when an event after it is waited for, and pinned memory is
    overwritten as soon as its last view is dropped. This checks the order of fastio's calls; it
    says nothing of a real driver.
    """

    def __init__(self, monkeypatch):
        self.pinned, self.queued, self.claimed = [], [], []
        cuda = self

        class Event:
            def __init__(self, blocking):
                pass

            def record(self, stream):
                assert stream == "side"
                self.before = list(cuda.queued)

            def synchronize(self):
                for target, source in self.before:
                    target[...] = source
                del cuda.queued[: len(self.before)]

        def to(tensor, device, non_blocking):
            assert device == torch.device("cuda", 0) and non_blocking
            memory = self.find(tensor)
            start = tensor.data_ptr() - memory.ctypes.data
            source = memory[start : start + tensor.nbytes].view(tensor.numpy().dtype)
            target = torch.zeros_like(tensor)
            self.queued.append((target.numpy(), source.reshape(tensor.shape)))
            return target

        def pin_memory(tensor):
            array = tensor.numpy()
            pinned = self.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
            pinned[...] = array
            return torch.from_numpy(pinned)

        for name, value in {
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "device": contextlib.nullcontext,
            "Stream": lambda device: "side",
            "current_stream": lambda device: "main",
            "stream": contextlib.nullcontext,
            "Event": Event,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        for name, value in {
            "to": to,
            "pin_memory": pin_memory,
            "is_pinned": lambda tensor: self.find(tensor) is not None,
            "record_stream": lambda tensor, stream: self.claimed.append((id(tensor), stream)),
        }.items():
            monkeypatch.setattr(torch.Tensor, name, value)
        monkeypatch.setattr(devices, "_pinned", self.allocate)
        monkeypatch.setattr(
            devices, "_side_stream", functools.cache(devices._side_stream.__wrapped__)
        )

    def allocate(self, nbytes):
        spare = np.empty(nbytes + 64, np.uint8)
        memory = spare[-spare.ctypes.data % 64 :][:nbytes]
        self.pinned.append(memory)
        lent = np.frombuffer(memoryview(memory), np.uint8)
        weakref.finalize(lent, memory.fill, 0xAA)
        return lent

    def find(self, tensor):
        found = (m for m in self.pinned if 0 <= tensor.data_ptr() - m.ctypes.data < m.nbytes)
        return next(found, None)


@pytest.mark.parametrize("transform", [None, lambda batch: {k: v + 0 for k, v in batch.items()}])
def test_pinned_memory_is_given_back_only_after_its_copy(ds, monkeypatch, transform):
    cuda = LateCuda(monkeypatch)
    loader = fastio.Loader(ds, 20, collate=PAD, transform=transform, device="cuda", threads=1)
    batches = list(loader)
    assert list(map(ids, batches)) == list(map(ids, fastio.Loader(ds, 20)))
    for batch in batches:
        check(batch)
    assert cuda.claimed == [(id(tensor), "main") for batch in batches for tensor in batch.values()]
    assert len(cuda.pinned) == (10 if transform is None else 30)
    assert all((memory == 0xAA).all() for memory in cuda.pinned)


@needs_cuda
def test_batches_on_a_busy_gpu_are_right(ds):
    busy = torch.randn(2048, 2048, device="cuda")
    copies = []
    for batch in fastio.Loader(ds, 4, collate=PAD, device="cuda", threads=3):
        assert batch["tokens"].is_cuda
        for _ in range(5):
            busy @ busy  # the clones wait behind this, while the loader goes on copying
        copies.append({name: tensor.clone() for name, tensor in batch.items()})
    assert list(map(ids, copies)) == list(map(ids, fastio.Loader(ds, 4)))
    for batch in copies:
        check({name: tensor.cpu() for name, tensor in batch.items()})


@needs_cuda
def test_batches_for_a_gpu_are_built_in_pinned_memory(ds):
    assert all(fastio.Loader(ds, transform=lambda batch: batch["id"].is_pinned(), device="cuda"))


def test_every_epoch_copies_on_one_stream(ds, monkeypatch):
    LateCuda(monkeypatch)
    made = []
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: made.append(device) or "side")
    loader = fastio.Loader(ds, 100, collate=PAD, device="cuda", threads=1)
    assert len([*loader, *loader, *loader]) == 3 * len(loader) and len(made) == 1


def awkward(batch):
    packed = torch.nn.utils.rnn.PackedSequence(batch["id"], torch.tensor([2, 2, 1]))
    return batch["id"][:1].clone().expand(3), packed


def test_expanded_sparse_and_packed_tensors_get_only_the_calls_that_they_take(ds, monkeypatch):
    cuda = LateCuda(monkeypatch)
    pin, strides = torch.Tensor.pin_memory, []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: strides.append(t.stride()) or pin(t))
    loader = fastio.Loader(ds, 5, shuffle=False, transform=awkward, device="cuda", threads=0)
    expanded, packed = next(iter(loader))
    assert expanded.tolist() == [0] * 3 and packed.data.tolist() == [0, 1, 2, 3, 4]
    assert (0,) not in strides and id(packed.batch_sizes) not in dict(cuda.claimed)
    cuda.claimed.clear()
    devices.CudaCopier(torch.device("cuda")).receive(torch.eye(2).to_sparse())
    assert len(cuda.claimed) == 2  # its indices and its values


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_expanded_sparse_and_packed_tensors_reach_a_gpu(ds):
    def transform(batch):
        return *awkward(batch), batch["id"].to_sparse()

    expanded, packed, sparse = next(iter(fastio.Loader(ds, 5, transform=transform, device="cuda")))
    assert expanded.is_cuda and packed.data.is_cuda and packed.batch_sizes.is_cpu and sparse.is_cuda
