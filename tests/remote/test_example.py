import os
import re
import shutil
import signal

import numpy as np
import psutil
import pytest

import fastio
from tests.project.test_examples import EXAMPLES, started, torchrun
from tests.remote.support import has_ended, helpers, until


def losses_in(lines):
    return {int(m[1]): float(m[2]) for m in re.finditer(r"step (\d+) loss (\S+)", "".join(lines))}


@pytest.mark.parametrize("bucket", ["moto"], indirect=True)
def test_a_job_that_is_killed_resumes_under_another_world_size(upload, tmp_path):
    rng = np.random.default_rng(0)
    with fastio.Saver(tmp_path / "tokens", shard_size="3MB") as saver:
        for k in range(900):  # Each document counts up by a step of its own.
            saver.save({"tokens": (np.arange(2500) * (k // 300 + 1) + rng.integers(16)) % 16})
    url = upload(tmp_path / "tokens")
    options = ["--vocabulary=16", "--save-every=2", "--cache-each"]
    command = [EXAMPLES / "from_a_bucket.py", url, tmp_path / "job", *options]

    jobs = [
        torchrun(f"--nproc-per-node={ranks}", "--start-method=fork", "--run-path", *command, steps)
        for ranks, steps in ((2, "--steps=1000000"), (1, "--steps=30"))
    ]
    # Imports take most of the time, so one process forks the ranks of both.
    code = f"""if True:
        import contextlib, os, torch._dynamo, torch.distributed.run as run
        with contextlib.suppress(torch.distributed.elastic.multiprocessing.errors.ChildFailedError):
            run.main({jobs[0]!r})
        print("killed", flush=True)
        os.replace({str(tmp_path / "early.pt")!r}, {str(tmp_path / "job/checkpoint.pt")!r})
        for rank in "01":
            os.rename(f"{tmp_path}/job/cache-{{rank}}", f"{tmp_path}/cache-{{rank}}")
        run.main({jobs[1]!r})
    """
    with started("-c", code) as job:
        lines = []
        for line in job.stdout:
            lines.append(line)
            if "step 4 " in line:  # The job goes on past this checkpoint, to compare with.
                shutil.copy(tmp_path / "job/checkpoint.pt", tmp_path / "early.pt")
            if "step 30 " in line:
                break
        ranks = [rank for rank in psutil.Process(job.pid).children() if helpers(rank.pid)]
        its_helpers = [helper for rank in ranks for helper in helpers(rank.pid)]
        assert len(ranks) == len(its_helpers) == 2
        for rank in ranks:
            os.kill(rank.pid, signal.SIGKILL)
        assert "killed\n" in job.stdout
        resumed, unbroken = losses_in(job.stdout), losses_in(lines)
        assert job.wait(timeout=60) == 0
    until(lambda: all(map(has_ended, its_helpers)))

    whole = sum(path.stat().st_size for path in (tmp_path / "tokens").iterdir())
    for rank in range(2):
        cached = (tmp_path / f"cache-{rank}").glob("*/fetched-*")
        assert 0 < sum(512 * path.stat().st_blocks for path in cached) < 0.7 * whole

    assert 2 < min(resumed) <= max(resumed) == 30
    assert resumed == pytest.approx({step: unbroken[step] for step in resumed}, abs=2e-4)
    assert unbroken[30] < unbroken[2] - 0.5
