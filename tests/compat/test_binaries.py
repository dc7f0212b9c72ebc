import gzip
import os
import random

import psutil
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio.compat import BinaryDataset, RandomChunkSampler, pad_collate_func
from fastio.compat._binaries import _Files
from fastio.torch import Collate

CONTENTS = {
    "good/a": b"\x00\xff\x07",
    "good/deep/b": bytes(range(200)),
    "good/empty": b"",
    "good/z": b"\x1f\x8b is no gzip",
    "bad/c.gz": b"packed" * 50,
    "bad/d": b"abc",
}


@pytest.fixture
def folders(tmp_path):
    for name, data in reversed(CONTENTS.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tmp_path / "good", tmp_path / "bad"


def expected(max_len=None):
    xs = [torch.tensor(list(data[:max_len]), dtype=torch.int16) + 1 for data in CONTENTS.values()]
    return xs, torch.tensor([0, 0, 0, 0, 1, 1])


def assert_equal(found, wanted):
    assert type(found) is tuple
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


class Halved(BinaryDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x // 2, y


@pytest.mark.parametrize("max_len", [4_000_000, 5])
def test_items_are_the_bytes_plus_one(folders, max_len):
    ds, (xs, ys) = BinaryDataset(*folders, max_len=max_len), expected(max_len)
    for item, x, y in zip(ds, xs, ys, strict=True):
        assert_equal(item, (x, y[None]))
    assert_equal(ds[-1], ds[5])


def test_files_are_in_sorted_order_whatever_the_file_system_says(folders, tmp_path):
    paths = [str(tmp_path / name) for name in CONTENTS]
    listed = [(path, int("/bad/" in path), os.path.getsize(path)) for path in paths]
    assert BinaryDataset(*folders).all_files == listed
    by_size = BinaryDataset(*folders, sort_by_size=True)
    assert by_size.all_files == [listed[k] for k in (2, 0, 5, 3, 4, 1)]
    by_size.all_files = by_size.all_files[2:3]
    assert [x.tolist() for x, _ in by_size] == [[98, 99, 100]]


def test_a_missing_folder_raises(folders, tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        BinaryDataset(folders[0], tmp_path / "typo")


@pytest.mark.parametrize("max_len", [4_000_000, 5, 0])
def test_a_batch_is_made_without_a_tensor_for_each_file(folders, max_len, monkeypatch):
    monkeypatch.setattr(_Files, "read", lambda *args: pytest.fail("an item was made"))
    xs, ys = expected(max_len)
    ds = Subset(BinaryDataset(*folders, max_len=max_len), torch.arange(6))
    (batch,) = DataLoader(ds, 6, collate_fn=pad_collate_func)
    assert_equal(batch, (pad_sequence(xs, batch_first=True), ys))


def test_plain_items_and_other_collate_functions_give_the_same(folders):
    ds, (xs, ys) = BinaryDataset(*folders), expected()
    x = pad_sequence(xs, batch_first=True)
    assert_equal(
        next(iter(DataLoader(ConcatDataset([ds]), 6, collate_fn=pad_collate_func))), (x, ys)
    )
    assert_equal(next(iter(DataLoader(ds, 6, collate_fn=Collate()))), (x, ys[:, None]))
    (halved,) = DataLoader(Halved(*folders), 6, collate_fn=pad_collate_func)
    assert_equal(halved, (x // 2, ys))


def test_items_that_were_changed_before_collating_stay_changed(folders):
    batch = BinaryDataset(*folders).__getitems__([0])
    batch[0][0][0] = 77
    assert pad_collate_func(batch)[0].tolist() == [[77, 256, 8]]


@pytest.mark.parametrize("wrap", [lambda ds: ds, lambda ds: ConcatDataset([ds])])
def test_a_workers_batches_come_in_fastios_shared_memory(folders, wrap):
    xs, ys = expected()
    loader = DataLoader(
        wrap(BinaryDataset(*folders)), 2, collate_fn=pad_collate_func, num_workers=1
    )
    for k, (x, y) in enumerate(list(loader)):
        rows = slice(2 * k, 2 * k + 2)
        assert_equal((x, y), (pad_sequence(xs[rows], batch_first=True), ys[rows]))
        assert not x.is_shared() and not y.is_shared()  # as they would be by torch's own way


def test_a_cut_gzip_file_is_named(folders):
    path = folders[1] / "c.gz"
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(fastio.CorruptDataError, match=r"c\.gz, record 4"):
        pad_collate_func(BinaryDataset(*folders).__getitems__([0, 4]))


@pytest.mark.skipif(psutil.virtual_memory().available < 2**32, reason="the batch takes 2 GiB")
def test_a_batch_past_two_gibibytes(folders):
    with open(folders[1] / "huge", "wb") as file:
        file.seek(16_000_000 - 1)
        file.write(b"\x08\x09")
    ds = BinaryDataset(*folders, max_len=16_000_000)
    x, y = pad_collate_func(ds.__getitems__([0] * 68 + [6, 5]))
    assert x.shape == (70, 16_000_000) and x.nbytes > 2**31
    assert (x[68, -2:].tolist(), x[69, :4].tolist(), y[69]) == ([1, 9], [98, 99, 100, 0], 1)


def test_runs_stay_aligned_with_batches_because_the_short_one_is_last():
    sampler = RandomChunkSampler(Subset(range(200), range(103)), 10)
    order = list(sampler)
    assert len(sampler) == 103 and sorted(order) == list(range(103)) != order
    assert all(index == order[k - k % 10] + k % 10 for k, index in enumerate(order))
    assert order[100:] == [100, 101, 102]
    assert list(RandomChunkSampler([], 4)) == []


def test_each_pass_has_a_new_order_that_follows_random_seed():
    sampler = RandomChunkSampler(range(100), 4)
    random.seed(3)
    first, second = list(sampler), list(sampler)
    random.seed(3)
    iter(sampler)
    assert list(sampler) == first != second
