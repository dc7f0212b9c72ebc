"""Programs for two ranks. `python -m tests.loading.group_programs` prints what came of each.

Each gives the records that its rank read. One pair of processes runs them all, to save imports.
"""

import contextlib
import json
import multiprocessing
import os
import random
import threading
from datetime import timedelta
from itertools import islice

import torch
import torch.distributed as dist
from torch.utils import data

import fastio
from fastio import Loader
from fastio._loading import agreement

RECORDS = range(40)
PROGRAMS = {}
failures = []


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def read(loader):
    return [int(k) for batch in loader for k in batch]


def train(loader, every=1):
    """With collectives in its loop. A rank that fails still takes part, so that both end."""
    records, batches = [], iter(loader)
    for step in range(1, len(loader) + 1):
        try:
            records += read(islice(batches, 1))
        except ValueError as error:
            failures.append(str(error))
        if step % every == 0:
            dist.barrier()
    return records + read(batches)


def in_workers(count, make):
    """What a DataLoader's workers read. An error waits until they end, or torch would for 5 s."""

    class Records(data.IterableDataset):
        def __iter__(self):
            try:
                yield from read(make())
            except ValueError as error:
                yield error

    found = list(
        data.DataLoader(Records(), None, num_workers=count, multiprocessing_context="fork")
    )
    if isinstance(found[0], ValueError):
        raise found[0]
    return sorted(found)


def own_file(rank, name, values):
    os.makedirs(f"node-{rank}", exist_ok=True)
    with fastio.Saver(f"node-{rank}/{name}") as saver:
        for value in values:
            saver.save(value)
    return fastio.open(f"node-{rank}/{name}")


def in_turns(rank, work):
    for turn in range(2):
        if turn == rank:
            records = work()
        dist.barrier()
    return records


class Shuffler:
    def __init__(self, seed):
        self.seed = seed

    def __len__(self):
        return len(RECORDS)

    def __iter__(self):
        return iter(random.Random(self.seed).sample(RECORDS, len(RECORDS)))


@program
def a_seed_for_each(rank):
    return read(Loader(RECORDS, 5, seed=42 + rank))


@program
def a_seed_for_each_and_ranks_given(rank):
    return read(islice(Loader(RECORDS, 5, seed=rank, rank=rank, world_size=2), 1))


@program
def a_seed_for_each_sampler(rank):
    return read(Loader(RECORDS, batch_sampler=fastio.BucketSampler([1] * 40, 5, seed=rank)))


@program
def a_seed_for_each_distributed_sampler(rank):
    return read(Loader(RECORDS, sampler=data.DistributedSampler(RECORDS, seed=rank), world_size=1))


@program
def a_seed_for_each_after_a_loader_of_rank_0(rank):
    if rank == 0:
        read(Loader(RECORDS, 5, seed=1))
    return read(Loader(RECORDS, 5, seed=rank))


@program
def an_order_for_each(rank):
    return read(Loader(RECORDS, 5, sampler=Shuffler(rank)))


@program
def a_generator_for_each(rank):
    sampler = data.RandomSampler(RECORDS, generator=torch.Generator().manual_seed(rank))
    return read(Loader(RECORDS, 64, sampler=sampler))


@program
def a_batch_size_for_each(rank):
    return read(Loader(RECORDS, 5 + rank))


def peeking(rank, sets_epoch):
    loader = Loader(RECORDS, 5)
    for epoch in range(3):
        if sets_epoch:
            loader.set_epoch(epoch)
        records = train(loader)
        if rank == 0:
            next(iter(loader))
    return records


@program
def rank_0_peeks(rank):
    return peeking(rank, sets_epoch=False)


@program
def only_rank_0_loads_the_state(rank):
    loader = Loader(RECORDS, 5)
    if rank == 0:
        loader.load_state_dict({**loader.state_dict(), "position": 2})
    return train(loader)


@program
def an_epoch_for_each_while_gradients_accumulate(rank):
    loader = Loader(RECORDS, 1)
    loader.set_epoch(rank)
    return train(loader, every=5)


@program
def files_for_each(rank):
    return train(Loader(own_file(rank, f"part-{rank}.fio", RECORDS[rank::2]), 5))


@program
def a_split_for_each(rank):
    generator = torch.Generator().manual_seed(rank)
    return train(Loader(data.random_split(RECORDS, [30, 10], generator)[0], 5))


@program
def rank_0_evaluates(rank):
    return read(Loader(RECORDS, 5, shuffle=False)) if rank == 0 else []


@program
def ranks_given_but_not_workers(rank):
    loader = Loader(RECORDS, 5, rank=rank, world_size=2)
    return in_workers(2, lambda: loader)


@program
def right_rank_0_evaluates(rank):
    return read(Loader(RECORDS, 5, shuffle=False, world_size=1)) if rank == 0 else []


@program
def right_rank_0_peeks(rank):
    return peeking(rank, sets_epoch=True)


@program
def right_a_loader_of_rank_0(rank):
    def make(seed):
        return Loader(RECORDS, 5, seed=seed)

    if rank == 0:
        read(make(7))
    return train(make(0))


@program
def right_two_seeds_used_in_either_order(rank):
    loaders = [Loader(RECORDS, 5, seed=seed) for seed in (1, 2)]
    return {loader: read(loader) for loader in loaders[:: 1 - 2 * rank]}[loaders[0]]


@program
def right_two_datasets_made_in_either_order(rank):
    return {n: read(Loader(range(n), 5, seed=n)) for n in [40, 30][:: 1 - 2 * rank]}[40]


@program
def right_a_loader_for_each_epoch(rank):
    for epoch in range(3):
        records = train(Loader(RECORDS, 5, seed=epoch))
    return records


@program
def right_two_passes_at_once(rank):
    loader, records = Loader(RECORDS, 5), []
    for _, batch in zip(loader, loader, strict=True):
        dist.barrier()
        records += batch.tolist()
    return records


@program
def right_one_rank_after_the_other(rank):
    loader = Loader(RECORDS, 5)
    return in_turns(rank, lambda: [read(loader) for _ in range(3)][-1])


@program
def right_a_state_brings_one_seed(rank):
    loader = Loader(RECORDS, 5, seed=rank)
    loader.load_state_dict(Loader(RECORDS, 5, seed=9).state_dict())
    return train(loader)


@program
def right_a_seed_that_is_not_used(rank):
    return train(Loader(RECORDS, 5, seed=rank, shuffle=False, even=False))


@program
def right_one_order(rank):
    return train(Loader(RECORDS, 5, seed=rank, sampler=Shuffler(0)))


@program
def right_a_distributed_sampler(rank):
    return train(Loader(RECORDS, 5, sampler=data.DistributedSampler(RECORDS), world_size=1))


@program
def right_files_for_each(rank):
    ds = own_file(rank, f"own-{rank}.fio", RECORDS[rank::2])
    return train(Loader(ds, 5, seed=rank, world_size=1))


@program
def right_a_copy_that_each_node_wrote(rank):
    return train(Loader(own_file(rank, "copy.fio", RECORDS), 5))


@program
def right_copies_under_other_names(rank):
    return train(Loader(own_file(rank, f"copy-{rank}.fio", RECORDS), 5, rank=rank, world_size=2))


@program
def right_ranks_of_another_group(rank):
    options = {"seed": rank, "world_size": 4}
    return [k for own in range(4) for k in read(Loader(RECORDS[rank::2], 5, rank=own, **options))]


@program
def right_a_forked_child_leaves_the_store_alone(rank):
    store, loader = dist.distributed_c10d._get_default_store(), Loader(RECORDS, 5)
    keys = store.num_keys()
    child = multiprocessing.get_context("fork").Process(target=read, args=[loader])
    child.start()
    child.join()
    assert (child.exitcode, store.num_keys()) == (0, keys)
    dist.barrier()
    return read(loader)


@program
def right_while_a_thread_waits_in_the_store(rank):
    """It comes last, since the loader then gives up on this group's store."""
    store = dist.distributed_c10d._get_default_store()
    other = store.clone()
    waiter = threading.Thread(target=store.wait, args=[[f"awaited by {rank}"]])
    waiter.start()
    waiter.join(0.2)
    agreement._PATIENCE = 0.2
    records = read(Loader(RECORDS, 5))
    agreement._PATIENCE = 5.0
    other.set(f"awaited by {rank}", "")
    waiter.join()
    return records


def outcome_of(function, *arguments):
    try:
        records = function(*arguments)
    except ValueError as error:
        failures.append(str(error))
    outcome = {"errors": failures[:]} if failures else {"records": records}
    failures.clear()
    return outcome


@contextlib.contextmanager
def group(store, rank):
    """What gloo left in the store goes, since it would dial the addresses of the last group."""
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    yield
    dist.barrier()
    dist.destroy_process_group()
    for key in store.list_keys() if rank == 0 else []:
        if "fastio" not in key:
            store.delete_key(key)


def run_rank(rank, ports, results, barrier):
    os.environ.update(WORLD_SIZE="2", RANK=str(rank))
    outcomes = {}
    store = dist.TCPStore("127.0.0.1", ports.get(), timeout=timedelta(seconds=60))
    early = [Loader(RECORDS, 5, seed=seed) for seed in (0, rank)]
    with group(store, rank):
        outcomes["right_made_before_the_group"] = outcome_of(train, early[0])
        outcomes["a_seed_for_each_before_the_group"] = outcome_of(read, early[1])
        for name, function in PROGRAMS.items():
            outcomes[name] = outcome_of(function, rank)
            dist.barrier()
    restarts = {"right_restart": 1, "a_seed_for_each_in_a_restart": rank, "right_mended_restart": 2}
    for name, seed in restarts.items():
        barrier.wait()
        with group(store, rank):
            outcomes[name] = outcome_of(train, Loader(RECORDS, 5, seed=seed))
    results.put(outcomes)


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    ports, results, barrier = context.Queue(), context.Queue(), context.Barrier(2)
    ranks = [context.Process(target=run_rank, args=[k, ports, results, barrier]) for k in range(2)]
    for process in ranks:
        process.start()
    host = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    try:
        for _ in ranks:
            ports.put(host.port)
        print(json.dumps([results.get(timeout=90) for _ in ranks]))
    finally:
        for process in ranks:
            process.kill()
