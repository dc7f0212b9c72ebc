import pytest

from fastio._base.machine import usable_memory


@pytest.mark.parametrize(
    ("membership", "limit"),
    [
        ("0::/slurm/job_7/step_0\n", "slurm/job_7/memory.max"),
        ("5:cpu:/a\n4:memory:/slurm/job_7\n", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/../outside\n", "memory.max"),
    ],
)
def test_the_tightest_limit_along_the_processs_cgroup_counts(make, membership, limit):
    make({"cgroup": membership, "root/slurm/job_7/step_0/memory.max": "max\n"})
    make({"root/slurm/job_8/memory.max": "1\n", f"root/{limit}": "5000\n"})
    assert usable_memory("root", "cgroup") == 5000
