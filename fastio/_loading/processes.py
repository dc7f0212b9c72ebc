"""Which of a job's processes this is, by torch's process group or else by its launcher."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from fastio._base.checks import checked_int

# The variables that count the processes, and that number this one. A count alone is not enough:
# a job's script exports it for what it starts. Nor is SLURM_NTASKS, which a lone sbatch script has.
_VARIABLES = (
    ("WORLD_SIZE", "RANK"),  # torchrun, accelerate, DeepSpeed, Kubeflow
    ("WORLD_SIZE", "LOCAL_RANK"),  # Lightning
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),  # MPICH, Intel MPI
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


class _Launch(NamedTuple):
    witness: str  # what says that there are several processes
    rank: int


def _find_launch() -> _Launch | None:
    """None for a process that is alone, as far as is known."""
    for count_name, rank_name in _VARIABLES:
        count = os.environ.get(count_name, "")
        rank = count and os.environ.get(rank_name, "")
        # The shell of `srun --pty` is the first task of its step, and the only one with input.
        is_shell = rank_name == "SLURM_PROCID" and rank == "0" and "SLURM_PTY_PORT" in os.environ
        if count.isdecimal() and rank.isdecimal() and int(count) > 1 and not is_shell:
            return _Launch(f"{count_name}={count}", int(rank))
    rank_in_jax, count_in_jax = _jax_rank()
    if count_in_jax > 1:
        return _Launch(f"jax.process_count() is {count_in_jax}", rank_in_jax)
    return None


def _jax_rank() -> tuple[int, int]:
    jax, bridge = sys.modules.get("jax"), sys.modules.get("jax._src.xla_bridge")
    if jax is None:
        return 0, 1
    if bridge is None or bridge.backends_are_initialized():
        count = jax.process_count()
        return jax.process_index() if count > 1 else 0, count
    # Asking JAX would start its backends, after which jax.distributed.initialize fails.
    cluster = sys.modules["jax._src.distributed"].global_state
    return cluster.process_id, cluster.num_processes or 1


def count_workers() -> int:
    """Those of the DataLoader whose worker this process is; 0 in any other process."""
    data = sys.modules.get("torch.utils.data")
    worker = None if data is None else data.get_worker_info()
    return 0 if worker is None else worker.num_workers


def count_local_ranks() -> int | None:
    """Those on this machine, if the launcher says."""
    count = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(int(count), 1) if count.isdecimal() else None


def process_group() -> Any:
    """torch's default group, or None. A program that has not imported torch has none."""
    distributed = sys.modules.get("torch.distributed")
    # It lacks this while it is being imported, and in a build without distributed training.
    is_initialized = getattr(distributed, "is_initialized", None)
    return distributed.group.WORLD if distributed and is_initialized and is_initialized() else None


def group_rank() -> tuple[int, int]:
    """This process's rank in that group, and its size."""
    if process_group() is None:
        return 0, 1
    distributed = sys.modules["torch.distributed"]
    return distributed.get_rank(), distributed.get_world_size()


def process_rank() -> int:
    """Which of a job's processes this is, whatever share it reads."""
    launch = _find_launch() if process_group() is None else None
    return group_rank()[0] if launch is None else launch.rank


def check_not_launched() -> None:
    """For a pass that was not told its world size, and would read everything."""
    if process_group() is None and (launch := _find_launch()):
        raise ValueError(
            f"this is one of several processes ({launch.witness}), but torch.distributed has no"
            " process group, so each would read every record; start the group before the first"
            " pass, or pass rank= and world_size=, or world_size=1 to read everything"
        )


def check_not_in_workers() -> None:
    """For a pass whose world size does not count a DataLoader's workers."""
    if (workers := count_workers()) > 1:
        raise ValueError(
            f"this Loader is in one of a DataLoader's {workers} workers, which would all read the"
            " same records; use the Loader by itself, or make one in each worker with a rank= and"
            " world_size= that count the workers, or with world_size=1 to read everything"
        )


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size as given, with gaps filled from torch.distributed."""
    group = group_rank()
    world_size = group[1] if world_size is None else checked_int("world_size", world_size, 1)
    if rank is None:
        if world_size not in (1, group[1]):
            raise ValueError(
                f"world_size={world_size} needs rank= too, since torch.distributed has no "
                "process group of that size"
            )
        rank = group[0] if world_size > 1 else 0
    rank = checked_int("rank", rank, 0)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is impossible with world_size={world_size}")
    return rank, world_size
