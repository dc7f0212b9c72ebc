import itertools
import os
import pickle
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset, random_split

import fastio
from fastio._views.unread import Records
from fastio.torch import Collate
from tests.training import PAD, check, damage, ids, record, run_python, write

COUNT, WIDTH = 60, 50  # wide enough for a batch of ten to travel in shared memory


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("dataloader") / "a.fio", COUNT, WIDTH)


@pytest.fixture
def ds(path):
    with fastio.open(path) as dataset:
        yield dataset


def checked_ids(loader):
    batches = list(loader)
    for batch in batches:
        assert type(batch) is dict and type(batch["tokens"]) is torch.Tensor
        check(batch, WIDTH)
    return [index for batch in batches for index in ids(batch)]


@pytest.mark.parametrize(
    ("method", "workers", "persistent"),
    [
        (None, 0, False),
        ("fork", 2, False),
        ("fork", 2, True),
        ("spawn", 1, True),
        ("forkserver", 1, False),
    ],
)
def test_every_start_method_gives_two_right_and_different_epochs(ds, method, workers, persistent):
    ds.batch([0, 1])
    loader = DataLoader(
        ds,
        10,
        shuffle=True,
        collate_fn=Collate(PAD),
        num_workers=workers,
        multiprocessing_context=method,
        persistent_workers=persistent,
    )
    first, second = checked_ids(loader), checked_ids(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(COUNT))


@pytest.mark.parametrize("workers", [0, 2])
def test_torchs_wrappers_work(ds, workers):
    def read(dataset):
        return checked_ids(DataLoader(dataset, 10, collate_fn=Collate(PAD), num_workers=workers))

    chosen = [5, 3, 59, 3]
    for indices in (chosen, np.array(chosen, np.uint8), torch.tensor(chosen)):
        assert read(Subset(ds, indices)) == chosen
    left, right = random_split(ds, [45, 15])
    assert read(left) == left.indices
    assert read(ConcatDataset([right, ds])) == right.indices + list(range(COUNT))
    stacked = StackDataset(id=ds.map(lambda r: r["id"]), tokens=ds.map(lambda r: r["tokens"]))
    assert read(stacked) == list(range(COUNT))


def test_collate_builds_no_record_objects(ds, monkeypatch):
    for name in ("__iter__", "__getitem__"):
        monkeypatch.setattr(Records, name, None)
    assert checked_ids(DataLoader(Subset(ds, [4, 2]), 2, collate_fn=Collate(PAD))) == [4, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_other_collate_functions_see_ordinary_records(ds, workers):
    batch = next(iter(DataLoader(ds.select(["id"]), 4, num_workers=workers)))
    assert torch.equal(batch["id"], torch.arange(4))
    records = next(iter(DataLoader(ds, 4, collate_fn=lambda batch: batch, num_workers=workers)))
    assert np.array_equal(records[3]["tokens"], record(3, WIDTH)["tokens"])


def test_collate_takes_plain_lists_and_pickles():
    collate = pickle.loads(pickle.dumps(Collate(fastio.Pad(lengths="n"))))
    x, names, lengths = collate([(torch.tensor([1, 2]), "a"), (np.array([3]), "b")])
    assert x.tolist() == [[1, 2], [3, 0]] and names == ["a", "b"] and lengths.tolist() == [2, 1]
    assert torch.equal(Collate()([1.5, 2]), torch.tensor([1.5, 2], dtype=torch.float64))
    with pytest.raises(ValueError, match="at least one record"):
        collate([])


@pytest.mark.parametrize("size", [0, 3, 20_000])
def test_every_kind_of_field_crosses_from_a_worker(size):
    fields = {
        "half": np.arange(size).astype(ml_dtypes.bfloat16),
        "flags": np.arange(size) % 3 == 0,
        "waves": np.arange(size) * 1j,
        "days": np.arange(size).astype("datetime64[D]"),
        "none": np.empty((0, 2), np.float32),
        "name": "a",
        "nested": {"a": [1]},
    }
    (batch,) = DataLoader([fields] * 2, 2, collate_fn=Collate(), num_workers=1)
    assert batch["half"].dtype == torch.bfloat16 and batch["none"].shape == (2, 0, 2)
    assert np.array_equal(batch["half"][1].float(), fields["half"].astype(np.float32))
    for name in ("flags", "waves", "days"):
        assert np.array_equal(batch[name], [fields[name]] * 2)
    assert batch["name"] == ["a", "a"] and batch["nested"] == [{"a": [1]}] * 2


class Reversed(fastio.Dataset):
    def __getitem__(self, index):
        return super().__getitem__(len(self) - 1 - index)


class Forwarding:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]

    def __getattr__(self, name):
        return getattr(self.dataset, name)


def test_an_override_of_getitem_is_used_for_batches(ds):
    ds = Reversed(ds)
    expected = list(range(COUNT))[::-1]
    for dataset in (ds, Forwarding(ds), Subset(ds, range(COUNT))):
        assert checked_ids(DataLoader(dataset, 10, collate_fn=Collate(PAD))) == expected
        loader = fastio.Loader(dataset, 10, shuffle=False, collate=PAD, output="torch")
        assert checked_ids(loader) == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_writing_into_a_batch_changes_nothing_else(ds, workers):
    loader = DataLoader(ds, 10, collate_fn=Collate(PAD), num_workers=workers)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for batch in loader:
            check(batch, WIDTH)
            batch["tokens"].zero_()
    assert checked_ids(loader) == list(range(COUNT))


@pytest.mark.parametrize("collate", [Collate(PAD), list])
def test_a_damaged_record_reaches_the_loop_with_its_place(tmp_path, collate):
    path = write(tmp_path / "a.fio", 30)
    damage(path, 17)
    running = iter(DataLoader(fastio.open(path), 10, collate_fn=collate, num_workers=2))
    next(running)
    with pytest.raises(fastio.CorruptDataError) as caught:
        next(running)
    assert (caught.value.path, caught.value.index) == (str(path), 17)
    assert len(list(running)) == 1


def test_a_file_that_shrinks_raises_in_spite_of_the_workers_own_signal_handler(tmp_path):
    path = write(tmp_path / "a.fio", COUNT, WIDTH)
    ds = fastio.open(path, io="mmap")
    ds.batch(range(COUNT))
    os.truncate(path, 16_384)
    running = iter(DataLoader(ds, COUNT, collate_fn=Collate(PAD), num_workers=1))
    with pytest.raises(fastio.CorruptDataError) as caught:
        next(running)
    assert list(running) == []
    assert caught.value.path == str(path)


def test_a_file_replaced_before_a_worker_opens_it_raises(tmp_path):
    path = write(tmp_path / "a.fio", 10)
    loader = DataLoader(
        fastio.open(path), 10, collate_fn=Collate(), num_workers=1, multiprocessing_context="spawn"
    )
    os.replace(write(tmp_path / "b.fio", 10), path)
    running = iter(loader)
    with pytest.raises(fastio.FastioError, match=r"a\.fio.*(replaced|changed)"):
        next(running)
    assert list(running) == []


def test_two_thousand_shards_need_few_descriptors(tmp_path):
    shard = write(tmp_path / "first", 2).read_bytes()
    (tmp_path / "shards").mkdir()
    for number in range(2000):
        (tmp_path / "shards" / f"{number}.fio").write_bytes(shard)
    run_python(f"""
        import resource, fastio, fastio.torch, torch
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for io in ("mmap", "pread"):
            ds = fastio.open({str(tmp_path / "shards")!r}, io=io)
            loader = torch.utils.data.DataLoader(
                ds, 500, shuffle=True, num_workers=2, collate_fn=fastio.torch.Collate()
            )
            assert torch.cat([batch["id"] for batch in loader]).bincount().tolist() == [2000, 2000]
    """)


def private_bytes():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) for line in lines if "Private_Dirty" in line) * 1024


def test_a_workers_private_memory_stays_flat_over_ten_million_records(tmp_path):
    with fastio.Saver(tmp_path / "a.fio") as saver:
        for index in range(100_000):
            saver.save(index)
    ds = fastio.open([tmp_path / "a.fio"] * 100)
    collate, measure = Collate(), itertools.cycle([private_bytes] + [int] * 49)
    loader = DataLoader(
        ds,
        batch_sampler=(np.arange(start, len(ds), 1000) for start in range(1000)),
        collate_fn=lambda records: (collate(records), next(measure)()),
        num_workers=1,
    )
    total, sizes = 0, []
    for batch, size in loader:
        total += int(batch.sum())
        sizes.append(size)
    assert total == 100 * sum(range(100_000))
    assert max(sizes) - sizes[50] < 8_000_000  # a byte per record would be more


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda ds: DataLoader(ds, 4, collate_fn=Collate), r"Collate\(\), not"),
        (lambda ds: DataLoader(ds, None, collate_fn=Collate()), "give the DataLoader a batch_size"),
        (lambda ds: DataLoader(ds, sampler=fastio.BucketSampler([1], 1)), "in batch_sampler="),
        (lambda ds: DataLoader(ds, batch_sampler=fastio.ChunkSampler(ds, 4)), "in sampler="),
        (lambda ds: fastio.Loader(ds, collate=sum), "transform="),
        (lambda ds: fastio.BucketSampler(ds, 4), r"ds\.lengths"),
        (lambda ds: ds[:2], r"ds\.read"),
        (lambda ds: ds["id"], r"ds\.select"),
    ],
)
def test_a_common_mistake_is_told_what_to_do(save, mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        next(iter(mistake(fastio.open(save(map(record, range(9)))))))
