"""Several processes with no process group, and orders that can't be shared out unasked."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils import data

import fastio
from fastio import Loader
from fastio.compat import RandomChunkSampler
from tests.loading.group_programs import in_workers

RECORDS = range(9)
SBATCH = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 2, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
SRUN = {**SBATCH, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
SEVERAL = {
    "torchrun": {"WORLD_SIZE": 2, "RANK": 0, "LOCAL_RANK": 0},
    "lightning": {"WORLD_SIZE": 2, "LOCAL_RANK": 1, "NODE_RANK": 0},
    "srun": SRUN,
    "srun in a shell": {**SRUN, "SLURM_PTY_PORT": 4000, "SLURM_PROCID": 1},
    "open mpi": {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": 1},
    "mpich": {**SBATCH, "PMI_SIZE": 2, "PMI_RANK": 0},
    "mvapich": {"MV2_COMM_WORLD_SIZE": 2, "MV2_COMM_WORLD_RANK": 0},
}
ALONE = {
    "sbatch": SBATCH,
    "sbatch that exports a size": {**SBATCH, "WORLD_SIZE": 2},
    "a step of one task": {**SRUN, "SLURM_STEP_NUM_TASKS": 1},
    "a shell": {**SRUN, "SLURM_PTY_PORT": 4000},
    "torchrun of one": {"WORLD_SIZE": 1, "RANK": 0},
    "other words": {"WORLD_SIZE": "large", "RANK": "major"},
}


def seen(*loaders):
    return sorted(int(k) for loader in loaders for batch in loader for k in batch)


def on_ranks(count, options=dict, **more):
    return [Loader(RECORDS, 2, rank=k, world_size=count, **options(), **more) for k in range(count)]


@pytest.fixture
def launch(monkeypatch):
    def launch(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launch


@pytest.mark.parametrize("name", SEVERAL)
def test_a_pass_under_a_launcher_needs_a_world_size(launch, name):
    launch(SEVERAL[name])
    loader = Loader(RECORDS, 2)  # The group may yet come.
    assert "5 batches" in repr(loader)
    with pytest.raises(ValueError, match=r"=2\).*world_size="):
        seen(loader)
    assert loader.epoch == 0
    assert seen(Loader(RECORDS, 2, world_size=1)) == seen(*on_ranks(3)) == list(RECORDS)
    shares = [data.DistributedSampler(RECORDS, 3, rank) for rank in range(3)]
    assert seen(*(Loader(RECORDS, 2, sampler=share) for share in shares)) == list(RECORDS)


@pytest.mark.parametrize("name", ALONE)
def test_a_lone_process_of_a_job_reads_everything(launch, name):
    launch(ALONE[name])
    assert seen(Loader(RECORDS, 2)) == list(RECORDS)


def test_the_command_ignores_launchers(program, save):
    code = "import runpy; runpy.run_module('fastio', run_name='__main__')"
    arguments = "bench", save(RECORDS), "--seconds=0.01", "--threads=1"
    assert "9 records" in program(code, *arguments, WORLD_SIZE="2", RANK="1")


@pytest.mark.parametrize("has_backends", [False, True])
def test_jax_is_asked_without_starting_its_backends(monkeypatch, has_backends):
    cluster = SimpleNamespace(process_id=0, num_processes=1)

    def process_count():
        assert has_backends
        return cluster.num_processes

    modules = {
        "jax": SimpleNamespace(process_count=process_count, process_index=int),
        "jax._src.xla_bridge": SimpleNamespace(backends_are_initialized=lambda: has_backends),
        "jax._src.distributed": SimpleNamespace(global_state=cluster),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    assert seen(Loader(RECORDS)) == list(RECORDS)
    cluster.num_processes = 4
    with pytest.raises(ValueError, match=r"jax.*4.*world_size="):
        seen(Loader(RECORDS))


def test_a_loader_in_several_workers_needs_a_world_size():
    with pytest.raises(ValueError, match=r"2 workers.*world_size="):
        in_workers(2, lambda: Loader(RECORDS, 2))
    assert in_workers(1, lambda: Loader(RECORDS, 2)) == list(RECORDS)
    shared = in_workers(2, lambda: on_ranks(2, even=False)[data.get_worker_info().id])
    assert shared == list(RECORDS)


UNSHUFFLED = {
    "shuffle=False": lambda: {"shuffle": False},
    "list": lambda: {"sampler": list(RECORDS)},
    "range": lambda: {"sampler": RECORDS},
    "array": lambda: {"sampler": np.arange(9)},
    "tensor": lambda: {"sampler": torch.arange(9)},
    "sequential": lambda: {"sampler": data.SequentialSampler(RECORDS)},
    "lists": lambda: {"batch_sampler": [[0, 1], [2, 3], [4, 5], [6, 7], [8]]},
    "batches": lambda: {
        "batch_sampler": data.BatchSampler(data.SequentialSampler(RECORDS), 2, False)
    },
}


@pytest.mark.parametrize("options", UNSHUFFLED.values(), ids=UNSHUFFLED)
def test_an_unshuffled_order_on_several_ranks_must_say_what_is_meant(options):
    for loader in on_ranks(4, options):
        with pytest.raises(ValueError, match=r"world_size=1.*even=False.*valid=.*drop_last=True"):
            seen(loader)
    assert seen(*on_ranks(1, options)) == seen(*on_ranks(4, options, even=False)) == list(RECORDS)
    marked = [batch for loader in on_ranks(4, options, valid="valid") for batch in loader]
    assert seen([numbers[valid] for numbers, valid in marked]) == list(RECORDS)
    assert seen(*on_ranks(4, options, even=True)) == [*range(8), 8, 8, 8, 8]
    assert seen(*on_ranks(4, options, drop_last=True)) == list(range(8))


RANDOM = {
    "random": lambda **given: data.RandomSampler(RECORDS, **given),
    "subset": lambda **given: data.SubsetRandomSampler(RECORDS, **given),
    "weighted": lambda **given: data.WeightedRandomSampler([1] * 9, 9, False, **given),
    "subclass": lambda **given: type("Mine", (data.RandomSampler,), {})(RECORDS, **given),
}


@pytest.mark.parametrize("make", RANDOM.values(), ids=RANDOM)
@pytest.mark.parametrize("is_batched", [False, True])
def test_a_random_sampler_on_several_ranks_needs_a_generator(make, is_batched):
    def options(**given):
        if is_batched:
            return {"batch_sampler": data.BatchSampler(make(**given), 2, False)}
        return {"sampler": make(**given)}

    with pytest.raises(ValueError, match="generator="):
        seen(*on_ranks(2, options))
    assert seen(*on_ranks(1, options)) == list(RECORDS)
    seeded = on_ranks(2, lambda: options(generator=torch.Generator().manual_seed(0)), even=False)
    assert seen(*seeded) == seen(*seeded) == list(RECORDS)


def test_the_classic_chunk_sampler_follows_its_process_too():
    with pytest.raises(ValueError, match="RandomChunkSampler"):
        seen(*on_ranks(2, sampler=RandomChunkSampler(RECORDS, 2)))
    assert seen(*on_ranks(5, sampler=fastio.ChunkSampler(RECORDS, 2))) == list(RECORDS)


def test_a_sampler_that_seeds_itself_is_dealt_out():
    class Own(data.RandomSampler):
        def __iter__(self):
            return iter(random.Random(0).sample(RECORDS, 9))

    class Seeding(data.RandomSampler):
        def set_epoch(self, epoch):
            self.generator = torch.Generator().manual_seed(epoch)

    class Rotating(list):
        def set_epoch(self, epoch):
            self[:] = np.roll(RECORDS, epoch)

    for kind in (Own, Seeding, Rotating):
        assert seen(*on_ranks(5, sampler=kind(RECORDS))) == list(RECORDS)
