"""How many ranks share a machine, and how many of its cores each may use."""

import os
import sys
from types import SimpleNamespace

import pytest

from fastio._loading.processes import count_local_ranks, count_own_cores

LIGHTNING = {"WORLD_SIZE": "16", "NODE_RANK": "0", "LOCAL_RANK": "2"}
SRUN = {"SLURM_STEP_NUM_TASKS": "11", "SLURM_PROCID": "9", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}


@pytest.mark.parametrize(
    ("variables", "gpus", "count"),
    [
        ({}, 8, None),
        ({**LIGHTNING, "LOCAL_WORLD_SIZE": "4"}, 8, 4),
        (LIGHTNING, 8, 8),
        (LIGHTNING, 0, 16),
        (LIGHTNING, 1, 3),  # Each rank is shown only its own.
        ({**LIGHTNING, "WORLD_SIZE": "4"}, 8, 4),
        ({**LIGHTNING, "SLURM_NODEID": "1", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 8, 8),
        ({**SRUN, "SLURM_NODEID": "1"}, 1, 4),
        ({**SRUN, "SLURM_NODEID": "2"}, 1, 3),
        ({**SRUN, "SLURM_NODEID": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x11)"}, 8, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "6"}, 8, 6),
    ],
)
def test_each_launcher_is_understood(monkeypatch, variables, gpus, count):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(device_count=lambda: gpus))
    assert count_local_ranks() == count
    is_guessed = "NODE_RANK" in variables and "LOCAL_WORLD_SIZE" not in variables
    assert count_local_ranks(may_guess=False) == (None if is_guessed else count)


@pytest.mark.parametrize(
    ("own", "launchers", "share"), [(64, 64, 8), (8, 64, 8), (32, 64, 8), (16, 16, 2), (4, 4, 1)]
)
def test_cores_that_a_launcher_has_divided_are_not_divided_again(
    monkeypatch, own, launchers, share
):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    cores = {0: range(own), os.getppid(): range(launchers)}
    monkeypatch.setattr(os, "sched_getaffinity", cores.get, raising=False)
    assert count_own_cores() == share
