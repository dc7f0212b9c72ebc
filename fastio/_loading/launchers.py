"""Whether this process is one of several, where no process group says so."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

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


class Launch(NamedTuple):
    witness: str  # what says that there are several processes
    rank: int


def find_launch() -> Launch | None:
    """None for a process that is alone, as far as is known."""
    for count_name, rank_name in _VARIABLES:
        count, rank = os.environ.get(count_name, ""), os.environ.get(rank_name, "")
        # The shell of `srun --pty` is the first task of its step, and the only one with input.
        is_shell = rank_name == "SLURM_PROCID" and rank == "0" and "SLURM_PTY_PORT" in os.environ
        if count.isdecimal() and rank.isdecimal() and int(count) > 1 and not is_shell:
            return Launch(f"{count_name}={count}", int(rank))
    rank_in_jax, count_in_jax = _jax_rank()
    if count_in_jax > 1:
        return Launch(f"jax.process_count() is {count_in_jax}", rank_in_jax)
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
