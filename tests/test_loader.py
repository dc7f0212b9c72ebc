import gc
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections import namedtuple
from itertools import cycle, islice

import ml_dtypes
import numpy as np
import pytest
import torch

import fastio
from fastio import BucketSampler, ChunkSampler, Loader, Pad
from tests.training import PAD, check, damage, ids, record, run_python, write

COUNT = 103


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("loader") / "a.fio", COUNT)


@pytest.fixture
def ds(path):
    with fastio.open(path) as dataset:
        yield dataset


def order(loader):
    return [ids(batch) for batch in loader]


def flat(batches):
    return [index for batch in batches for index in batch]


def through_json(state):
    return json.loads(json.dumps(state))


def thread_count():
    return len(os.listdir("/proc/self/task"))


def settles(measure, value):
    """Whether `measure()` comes down to `value`: a joined thread takes a moment to leave /proc."""
    deadline = time.monotonic() + 5
    while measure() > value and time.monotonic() < deadline:
        time.sleep(0.01)
    return measure() <= value


# Batches


@pytest.mark.parametrize(
    "options", [{}, {"threads": 1, "prefetch": 1}, {"threads": 3}, {"threads": 0}]
)
@pytest.mark.parametrize("transform", [None, dict])
def test_an_epoch_holds_each_record_once_whatever_the_threads(ds, options, transform):
    loader = Loader(ds, 10, collate=PAD, transform=transform, **options)
    batches = list(loader)
    for batch in batches:
        check(batch)
    assert [len(batch["id"]) for batch in batches] == [10] * 10 + [3] and len(loader) == 11
    assert sorted(flat(order(batches))) == list(range(COUNT)) != flat(order(batches))
    assert order(batches) == order(Loader(ds, 10))


def test_without_shuffle_the_order_is_as_stored(ds):
    assert flat(order(Loader(ds, 10, shuffle=False))) == list(range(COUNT))
    loader = Loader(ds, 10, shuffle=False, drop_last=True)
    assert flat(order(loader)) == list(range(100)) and len(loader) == 10


def test_an_empty_dataset_has_empty_epochs(tmp_path):
    loader = Loader(fastio.open(write(tmp_path / "empty.fio", 0)))
    assert list(loader) == [] and len(loader) == 0
    assert loader.epoch == loader.state_dict()["epoch"] == 1


def test_any_dataset_will_do(ds):
    expected = order(Loader(ds.subset(range(5, 50)), 7))
    assert order(Loader([record(i) for i in range(5, 50)], 7)) == expected
    assert order(Loader(torch.utils.data.Subset(ds, range(5, 50)), 7)) == expected
    assert order(Loader(ds.subset(range(5, 50)).map(dict), 7)) == expected


def test_a_transform_runs_in_a_loader_thread(ds):
    threads = set(Loader(ds, 10, transform=lambda batch: threading.get_ident()))
    assert threads and threading.get_ident() not in threads


def test_torch_output_shares_memory_and_keeps_what_torch_lacks(tmp_path):
    halves = np.array([1.5, -2], ml_dtypes.bfloat16)
    with fastio.Saver(tmp_path / "a.fio") as saver:
        for _ in range(2):
            days = np.array([3], "datetime64[D]")
            saver.save({"x": np.arange(3), "half": halves, "days": days, "name": "a"})
    (batch,) = Loader(fastio.open(tmp_path / "a.fio"), output="torch")
    assert batch["x"].tolist() == [[0, 1, 2]] * 2
    assert not batch["x"].untyped_storage().resizable()  # borrowed, where a copy would own it
    assert batch["half"].dtype == torch.bfloat16 and batch["half"].tolist() == [[1.5, -2]] * 2
    assert batch["days"].dtype == "datetime64[D]" and batch["name"] == ["a", "a"]


def test_with_torch_output_a_transform_gets_tensors_and_may_return_arrays(ds):
    Pair = namedtuple("Pair", "flipped frozen")

    def transform(batch):
        assert isinstance(batch["id"], torch.Tensor)
        numbers = batch["id"].numpy()
        return {"pair": Pair(numbers[::-1], np.broadcast_to(numbers, (2, 3)))}

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader = Loader(ds, 3, shuffle=False, transform=transform, output="torch")
        pair = next(iter(loader))["pair"]
    assert torch.equal(pair.flipped, torch.tensor([2, 1, 0]))
    assert torch.equal(pair.frozen, torch.tensor([[0, 1, 2]] * 2))


def test_importing_fastio_and_loading_arrays_leaves_torch_alone(path):
    run_python(f"""
        import sys, fastio
        assert len(list(fastio.Loader(fastio.open({str(path)!r})))) == 1
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        for use in (lambda: fastio.torch, lambda: fastio.Loader([1], output="torch")):
            try:
                use()
            except ImportError as error:
                assert "pip install torch" in str(error)
            else:
                sys.exit("no error")
    """)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.5}, TypeError, "batch_size"),
        ({"threads": -1}, ValueError, "threads"),
        ({"prefetch": -1}, ValueError, "prefetch"),
        ({"seed": None}, TypeError, "seed"),
        ({"output": "jax"}, ValueError, "output"),
        ({"device": "abacus"}, ValueError, "device"),
        ({"device": "cuda:99"}, ValueError, "CUDA devices"),
        ({"transform": 3}, TypeError, "transform"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank=2"),
        ({"rank": -1, "world_size": 2}, ValueError, "rank"),
        ({"rank": 1}, ValueError, "rank=1"),
        ({"world_size": 2}, ValueError, "needs rank"),
        ({"rank": 0, "world_size": 0}, ValueError, "world_size"),
        ({"sampler": [0], "batch_sampler": [[0]]}, ValueError, "not both"),
        ({"sampler": BucketSampler([1] * COUNT, 2)}, ValueError, "batch_sampler="),
        ({"batch_sampler": ChunkSampler(range(COUNT), 2)}, ValueError, "as sampler="),
        ({"sampler": ChunkSampler(range(50), 2)}, ValueError, "made for 50 records"),
    ],
)
def test_bad_options_raise_at_once(ds, options, error, message):
    with pytest.raises(error, match=message):
        Loader(ds, **options)


def test_a_path_is_not_a_dataset(path):
    for source in (path, str(path)):
        with pytest.raises(TypeError, match=r"fastio\.open"):
            Loader(source)


# Epochs and states


def test_a_pass_takes_its_epoch_at_its_first_batch(ds):
    reference = Loader(ds, 10)
    epochs = [order(reference) for _ in range(4)]
    assert len({str(epoch) for epoch in epochs}) == 4
    assert order(Loader(ds, 10, seed=1)) not in epochs

    loader = Loader(ds, 10)
    iter(loader), iter(loader)
    assert [loader.epoch for _ in loader] == [0] * 11 and loader.epoch == 1
    for batch in loader:
        assert ids(batch) == epochs[1][0]
        break
    assert loader.epoch == 2 and order(loader) == epochs[2]
    unstarted = iter(loader)
    loader.sampler.set_epoch(1)
    assert order(unstarted) == epochs[1]


def test_set_epoch_leaves_a_running_pass_alone(ds):
    loader = Loader(ds, 10)
    running = iter(loader)
    first = ids(next(running))
    loader.set_epoch(7)
    assert loader.epoch == loader.state_dict()["epoch"] == 0
    assert [first, *order(running)] == order(Loader(ds, 10))
    assert loader.epoch == loader.state_dict()["epoch"] == 7


ORDERS = {
    "shuffled": lambda ds: {},
    "sequential": lambda ds: {"shuffle": False},
    "chunks": lambda ds: {"sampler": ChunkSampler(ds, 5, seed=3)},
    "buckets": lambda ds: {"batch_sampler": BucketSampler(ds.lengths("tokens"), 10, seed=3)},
    "budget": lambda ds: {"batch_sampler": BucketSampler(ds.lengths("tokens"), max_tokens=150)},
    "indices": lambda ds: {"sampler": np.arange(len(ds))[::-1]},
    "batches": lambda ds: {"batch_sampler": np.array_split(np.arange(len(ds)), 11)},
}
every_order = pytest.mark.parametrize("options", ORDERS.values(), ids=ORDERS)


@every_order
@pytest.mark.parametrize("drop_last", [False, True])
def test_resuming_after_every_batch_gives_the_unbroken_run(ds, options, drop_last):
    def make():
        return Loader(ds, 10, drop_last=drop_last, prefetch=6, **options(ds))

    unbroken = make()
    expected = order(unbroken) + order(unbroken)
    state, seen = make().state_dict(), []
    for _ in expected:
        loader = make()
        loader.load_state_dict(through_json(state))
        assert loader.state_dict() == state
        running = iter(loader)
        seen.append(ids(next(running)))
        state = loader.state_dict()
    assert seen == expected
    assert state == unbroken.state_dict() and (state["epoch"], state["position"]) == (2, 0)


def test_a_state_saved_after_a_break_resumes_there(ds):
    loader, resumed = Loader(ds, 10), Loader(ds, 10)
    list(islice(loader, 4))
    resumed.load_state_dict(loader.state_dict())
    assert order(resumed) == order(Loader(ds, 10))[4:]
    loader.set_epoch(1)
    assert loader.state_dict() == resumed.state_dict()


def test_set_epoch_keeps_a_loaded_position_only_in_its_epoch(ds):
    loader = Loader(ds, 10)
    loader.set_epoch(3)
    list(islice(loader, 4))
    for epoch, batches in [(3, 7), (4, 11)]:
        resumed = Loader(ds, 10)
        resumed.load_state_dict(loader.state_dict())
        assert resumed.epoch == 3
        resumed.set_epoch(epoch)
        assert len(order(resumed)) == batches
        resumed.set_epoch(3)
        assert len(order(resumed)) == 11


def test_a_state_brings_its_seed(ds):
    loader, resumed = Loader(ds, 10, seed=-(2**70)), Loader(ds, 10, seed=2)
    resumed.load_state_dict(through_json(loader.state_dict()))
    assert order(resumed) == order(loader)


def test_a_state_fits_a_copy_of_the_dataset_and_no_other(ds, path, tmp_path):
    state = Loader(ds).state_dict()
    Loader(fastio.open(shutil.copy(path, tmp_path / "copy.fio"))).load_state_dict(state)
    for other in (fastio.open(write(tmp_path / "other.fio", COUNT)), ds.subset(range(50))):
        with pytest.raises(ValueError, match="another dataset"):
            Loader(other).load_state_dict(state)
    with pytest.raises(ValueError, match="another order"):
        Loader(ds, shuffle=False).load_state_dict(state)


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"position": -1}, {"position": 104}, {"epoch": "1"}, {"seed": None}]
)
def test_a_damaged_state_is_refused_and_changes_nothing(ds, change):
    loader = Loader(ds)
    before = loader.state_dict()
    with pytest.raises(ValueError, match=next(iter(change))):
        loader.load_state_dict({**before, "seed": 9, **change})
    assert loader.state_dict() == before


def test_a_sampler_takes_another_batch_size_only_between_epochs(ds):
    loader = Loader(ds, 10, sampler=ChunkSampler(ds, 5))
    other = Loader(ds, 20, sampler=ChunkSampler(ds, 5))
    other.load_state_dict(loader.state_dict())
    next(iter(loader))
    with pytest.raises(ValueError, match="same batch_size"):
        other.load_state_dict(loader.state_dict())


def test_a_loader_pickles_with_its_position(ds):
    loader = Loader(ds, 10, collate=PAD, output="torch")
    loader.load_state_dict({**loader.state_dict(), "epoch": 2, "position": 30})
    assert order(pickle.loads(pickle.dumps(loader))) == order(loader)


# Samplers


def test_a_loader_gives_its_samplers_order_and_follows_its_epoch(ds):
    chunks, buckets = ChunkSampler(ds, 7, seed=2), BucketSampler(ds.lengths("tokens"), 9, seed=2)
    chunks.set_epoch(4)
    loaders = Loader(ds, 10, sampler=chunks), Loader(ds, batch_sampler=buckets)
    assert loaders[0].epoch == 4
    for epoch in (6, 6, 2):
        chunks.set_epoch(epoch), buckets.set_epoch(epoch)
        assert flat(order(loaders[0])) == list(chunks)
        assert order(loaders[1]) == list(buckets)
    assert order(loaders[1]) == list(buckets)


def test_other_samplers_get_the_epoch_and_may_lack_a_length(ds):
    class Window:
        def set_epoch(self, epoch):
            self.start = epoch

        def __iter__(self):
            return iter(range(self.start, self.start + 3))

    loader = Loader(ds, 2, sampler=Window())
    loader.sampler.set_epoch(5)
    assert [order(loader), order(loader)] == [[[5, 6], [7]], [[6, 7], [8]]]
    with pytest.raises(TypeError, match="no length"):
        len(loader)


def test_a_sampler_that_is_used_up_gives_no_empty_epoch(ds):
    loader = Loader(ds, 2, sampler=(index for index in range(5)))
    assert order(loader) == [[0, 1], [2, 3], [4]]
    with pytest.raises(ValueError, match=r"used up.*pass a list"):
        list(loader)
    endless = Loader(ds, 2, sampler=cycle(range(5)))
    assert [len(list(islice(endless, 9))) for _ in range(3)] == [9] * 3


def test_a_sampler_subclass_is_not_bypassed(ds):
    class Odd(ChunkSampler):
        def __iter__(self):
            return (index for index in super().__iter__() if index % 2)

    assert sorted(flat(order(Loader(ds, 10, sampler=Odd(ds, 4))))) == list(range(1, COUNT, 2))


def test_a_sampler_that_shards_is_not_sharded_again(ds):
    sampler = torch.utils.data.DistributedSampler(ds, num_replicas=2, rank=1)
    with pytest.raises(ValueError, match="world_size=1"):
        list(Loader(ds, sampler=sampler, rank=1, world_size=2))
    assert flat(order(Loader(ds, sampler=sampler, world_size=1))) == list(sampler)


# Ranks


def on_ranks(ds, world_size, batch_size, options=lambda ds: {}, **more):
    return [
        Loader(ds, batch_size, rank=rank, world_size=world_size, **options(ds), **more)
        for rank in range(world_size)
    ]


@pytest.mark.parametrize("count", [1, 2, 12, 13, 14, 15, 23, 24, 25])
@pytest.mark.parametrize(("world_size", "batch_size"), [(3, 4), (4, 1), (5, 2)])
def test_ranks_have_equal_counts_and_repeat_only_when_left_out(ds, count, world_size, batch_size):
    data = ds.subset(range(count))
    whole, step = flat(order(Loader(data))), world_size * batch_size
    loaders = on_ranks(data, world_size, batch_size)
    shares = [order(loader) for loader in loaders]
    assert {len(part) for part in [*shares, *loaders]} == {-(-count // step)}
    for number, batches in enumerate(zip(*shares, strict=True)):
        records = whole[number * step : (number + 1) * step]
        assert set(flat(batches)) == set(records)
        assert len(flat(batches)) == max(len(records), world_size)
        assert max(map(len, batches)) - min(map(len, batches)) <= 1

    loaders = on_ranks(data, world_size, batch_size, drop_last=True)
    shares = [order(loader) for loader in loaders]
    assert {len(part) for part in [*shares, *loaders]} == {count // step}
    assert sorted(flat(flat(shares))) == sorted(whole[: count - count % step])


@every_order
@pytest.mark.parametrize("world_size", [2, 4, 17, 120])
def test_evaluation_sees_each_record_once(ds, options, world_size):
    loaders = on_ranks(ds, world_size, 10, options, even=False)
    shares = [order(loader) for loader in loaders]
    assert sorted(flat(flat(shares))) == list(range(COUNT))
    assert list(map(len, shares)) == list(map(len, loaders))
    assert {loader.state_dict()["epoch"] for loader in loaders} == {1}


@pytest.mark.parametrize("name", ["chunks", "buckets", "budget", "indices", "batches"])
@pytest.mark.parametrize("world_size", [2, 4, 17])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_samplers_batches_are_dealt_out_whole(ds, name, world_size, drop_last):
    whole = order(Loader(ds, 10, drop_last=drop_last, **ORDERS[name](ds)))
    loaders = on_ranks(ds, world_size, 10, ORDERS[name], drop_last=drop_last, even=True)
    shares = [order(loader) for loader in loaders]
    steps = len(whole) // world_size if drop_last else -(-len(whole) // world_size)
    assert {len(part) for part in [*shares, *loaders]} == {steps}
    dealt = flat(zip(*shares, strict=True))
    assert dealt[: len(whole)] == whole[: len(dealt)]
    assert all(batch in whole for batch in dealt)


@every_order
@pytest.mark.parametrize(("before", "after"), [(1, 3), (4, 1), (2, 5)])
def test_another_world_size_resumes_with_the_rest_of_the_epoch(ds, options, before, after):
    loaders = on_ranks(ds, before, 10, options, even=True)
    seen = flat(flat(order(islice(loader, 2)) for loader in loaders))
    state = loaders[0].state_dict()
    assert all(loader.state_dict() == state for loader in loaders)
    batch_size = 10 if "batch_size" in state else 7
    for loader in on_ranks(ds, after, batch_size, options, even=False, threads=2):
        loader.load_state_dict(state)
        seen += flat(order(loader))
    assert sorted(seen) == list(range(COUNT))


# Errors and ownership


@pytest.mark.parametrize("options", [{}, {"transform": dict}, {"output": "torch"}])
def test_a_damaged_record_raises_at_its_turn_with_its_place(tmp_path, options):
    path = write(tmp_path / "a.fio", COUNT)
    damage(path, 57)
    loader, seen = Loader(fastio.open(path), 10, shuffle=False, **options), []
    with pytest.raises(fastio.CorruptDataError) as caught:
        for batch in loader:
            seen += ids(batch)
    assert (caught.value.path, caught.value.index) == (str(path), 57)
    assert seen == list(range(50)) and loader.state_dict()["position"] == 50


def test_errors_of_transforms_rules_and_samplers_reach_the_loop(ds):
    with pytest.raises(ZeroDivisionError):
        list(Loader(ds, transform=lambda batch: 1 // 0))
    with pytest.raises(ValueError, match="tokens"):
        list(Loader(ds, collate={"tokens": Pad(length=2)}))
    with pytest.raises(IndexError):
        list(Loader(ds, sampler=[0, COUNT]))
    with pytest.raises(TypeError, match="lists of indices"):
        list(Loader(ds, batch_sampler=[0, 1]))


def test_a_transform_that_raises_stop_iteration_does_not_end_the_epoch_quietly(ds):
    with pytest.raises(RuntimeError):
        list(Loader(ds, transform=lambda batch: next(iter(()))))


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_kept_views_never_change_and_cost_no_descriptors(ds, output):
    loader = Loader(ds, 2, collate=PAD, output=output)
    descriptors = len(os.listdir("/proc/self/fd"))
    kept = [(ids(batch)[0], batch["tokens"][0, :1]) for _ in range(20) for batch in loader]
    assert len(kept) > 1000 and len(os.listdir("/proc/self/fd")) <= descriptors + 1
    assert all(view[0] == record(index)["tokens"][0] for index, view in kept)


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_writing_into_a_batch_changes_nothing_else(ds, output):
    loader = Loader(ds, 10, collate=PAD, output=output)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            for batch in loader:
                check(batch)
                batch["tokens"][:] = 0


@pytest.mark.parametrize("transform", [None, dict])
def test_leaving_an_epoch_early_leaves_no_thread(ds, transform):
    loader = Loader(ds, 2, transform=transform, threads=3)
    gc.collect()
    before = thread_count()
    for _ in range(20):
        for _ in loader:
            break
    assert settles(thread_count, before)


@pytest.mark.parametrize("transform", [None, dict])
def test_closing_the_dataset_in_mid_epoch_raises(path, transform):
    ds = fastio.open(path)
    running = iter(Loader(ds, 1, collate=PAD, transform=transform, prefetch=4))
    next(running)
    ds.close()
    with pytest.raises(ValueError, match="closed"):
        for batch in running:
            check(batch)


def test_a_running_pass_keeps_its_dataset(path):
    running = iter(Loader(fastio.open(path), 1, collate=PAD))
    next(running)
    gc.collect()
    assert len([check(batch) for batch in running]) == COUNT - 1


@pytest.mark.parametrize("transform", ["None", "dict"])
def test_ctrl_c_ends_the_program(path, transform):
    code = f"""if True:
        import signal, fastio
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = fastio.Loader(fastio.open({str(path)!r}), 2, transform={transform})
        kept = iter(loader)
        next(kept)
        print(flush=True)
        while True:
            for batch in loader:
                pass
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT
