"""torch asks a dataset for `__getitems__`, and a wrapper must not answer with the inner one's."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset, Subset

import fastio
from fastio import compat


class Backwards:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[len(self) - 1 - index]


class Forwarding(Backwards):
    def __getattr__(self, name):
        return getattr(self.inner, name)


class ThroughAHelper(Backwards):
    def find(self, name):
        return getattr(self.inner, name)

    __getattr__ = lambda self, name: self.find(name)  # noqa: E731


class Batched(fastio.Dataset):
    def __getitems__(self, indices):
        return self.read(indices)


@pytest.fixture(params=["fio", "subclass", "MMAPDataset"])
def numbers(request, save, tmp_path):
    if request.param == "MMAPDataset":
        compat.create_mmap([(k, k, []) for k in range(4)], tmp_path)
        return compat.MMAPDataset(tmp_path)
    ds = fastio.open(save(range(4)))
    return ds if request.param == "fio" else Batched(ds)


@pytest.mark.parametrize("wrap", [Forwarding, ThroughAHelper])
def test_a_wrappers_own_getitem_is_used(numbers, wrap):
    ds = wrap(numbers)
    assert next(iter(DataLoader(ds, 4))).tolist() == [3, 2, 1, 0]
    assert next(iter(DataLoader(Subset(ds, [0, 1]), 4))).tolist() == [3, 2]
    assert next(iter(DataLoader(StackDataset(ds), 4)))[0].tolist() == [3, 2, 1, 0]
    assert next(iter(fastio.Loader(ds, shuffle=False))).tolist() == [3, 2, 1, 0]
    assert [list(getattr(numbers, name)([2])) for name in ["__getitems__"]] == [[2]]


def test_a_loader_uses_the_getitem_of_a_subclass_that_inherits_getitems():
    class Base(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitems__(self, indices):
            return indices

    class Shifted(Base):
        def __getitem__(self, index):
            return np.int64(index + 10)

    assert next(iter(fastio.Loader(Shifted(), shuffle=False))).tolist() == [10, 11]


def test_a_worker_that_is_not_dumpable_sends_its_batches_by_value(program):
    printed = program("""
        import ctypes, numpy as np, fastio
        from torch.utils.data import DataLoader
        libc = ctypes.CDLL(None)
        libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())  # Root may pry.
        loader = DataLoader(
            [np.full(10_000, k) for k in range(4)], 2, num_workers=1,
            collate_fn=fastio.torch.Collate(), worker_init_fn=lambda _: libc.prctl(4, 0, 0, 0, 0),
        )
        print([batch[:, 0].tolist() for batch in loader])
    """)
    assert printed == "[[0, 1], [2, 3]]\n"
