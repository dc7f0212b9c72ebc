"""Which of a job's processes this is, by torch's process group or else by its launcher."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from fastio._base.checks import checked_int
from fastio._base.machine import count_cores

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
_LOCAL_COUNTS = (
    "LOCAL_WORLD_SIZE",  # torchrun, accelerate
    "LOCAL_SIZE",  # DeepSpeed
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH, Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",
)


class _Launch(NamedTuple):
    witness: str  # what says that there are several processes
    rank: int
    world_size: int


def _find_launch() -> _Launch | None:
    """None for a process that is alone, as far as is known."""
    for count_name, rank_name in _VARIABLES:
        count = os.environ.get(count_name, "")
        rank = count and os.environ.get(rank_name, "")
        # The shell of `srun --pty` is the first task of its step, and the only one with input.
        is_shell = rank_name == "SLURM_PROCID" and rank == "0" and "SLURM_PTY_PORT" in os.environ
        if count.isdecimal() and rank.isdecimal() and int(count) > 1 and not is_shell:
            return _Launch(f"{count_name}={count}", int(rank), int(count))
    rank_in_jax, count_in_jax = _jax_rank()
    if count_in_jax > 1:
        return _Launch(f"jax.process_count() is {count_in_jax}", rank_in_jax, count_in_jax)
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


def count_local_ranks(may_guess: bool = True) -> int | None:
    """Those on this machine; None for a process that is alone, as far as is known.

    Lightning and mp.spawn do not say. The guess for them is a rank for each GPU.
    """
    for name in _LOCAL_COUNTS:
        if (count := os.environ.get(name, "")).isdecimal():
            return max(int(count), 1)
    tasks, local_rank = _count_slurms_tasks(), os.environ.get("LOCAL_RANK", "")
    if tasks > 1 or (tasks and not local_rank):  # A lone task may start ranks of its own.
        return tasks
    launch = _find_launch()
    world_size = max(group_rank()[1], 1 if launch is None else launch.world_size)
    if world_size == 1 or not may_guess:
        return None
    gpus = getattr(sys.modules.get("torch.cuda"), "device_count", int)()
    return max(
        min(gpus or world_size, world_size), int(local_rank) + 1 if local_rank.isdecimal() else 1
    )


def _count_slurms_tasks() -> int:
    """Those of this step on this node, of a list such as "4(x2),3"; 0 outside a step."""
    node = os.environ.get("SLURM_NODEID", "")
    if not node.isdecimal() or "SLURM_PTY_PORT" in os.environ:
        return 0
    left = int(node)
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", listed):
        if (left := left - int(nodes or 1)) < 0:
            return int(tasks)
    return 0


def count_own_cores() -> int:
    """This rank's share of the machine.

    A launcher may have bound it to its share already, as torchrun --numa-binding and srun do. So
    what is divided is what the launcher itself may use.
    """
    own = count_cores()
    return max(min(own, max(own, count_cores(os.getppid())) // (count_local_ranks() or 1)), 1)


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
