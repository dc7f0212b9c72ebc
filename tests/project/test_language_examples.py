import os
import re
import signal

import pytest
import torch

from tests.project.test_examples import EXAMPLES, children, run, run_on_two_ranks, started, torchrun

pytestmark = pytest.mark.timeout(240)


def test_pretraining_resumes_on_one_rank_and_reaches_the_loss_of_an_unbroken_run(tmp_path):
    def command(name, steps):
        return EXAMPLES / "pretrain.py", tmp_path / name, f"--steps={steps}", "--save-every=5"

    with started("-m", "torch.distributed.run", *torchrun(*command("killed", 10**6))) as job:
        first = job.stdout.readline()
        assert first.startswith("step 5 ") and any("step 10 " in line for line in job.stdout)
        for pid in list(children(job.pid)):
            os.kill(pid, signal.SIGKILL)
        assert job.wait(timeout=60) != 0
    done = torch.load(tmp_path / "killed/checkpoint.pt")["loader"]["position"] // 16

    on_one_rank = ["--nproc-per-node=1", *torchrun(*command("killed", done + 20))[1:]]
    resumed = run("-m", "torch.distributed.run", *on_one_rank)
    (unbroken,) = run_on_two_ranks("torch", command("unbroken", done + 20))
    assert resumed.startswith(f"step {done + 5} ")
    assert re.findall(r"\[.*\]", resumed) == re.findall(r"\[.*\]", unbroken)[-4:]
    pattern = r"held-out loss (\S+) on (\d+) of (\d+) rows"
    (loss, counted, rows), (other, *counts) = (
        re.search(pattern, one).groups() for one in (resumed, unbroken)
    )
    assert counts == [counted, rows] and counted == rows
    assert (
        abs(float(loss) - float(other)) < 1e-3 and float(loss) < float(first.split()[3][:-1]) - 0.5
    )


def test_packed_rows_give_the_loss_of_padded_records_and_keep_documents_apart():
    output = run(EXAMPLES / "finetune_packed.py", "--steps=10")
    packed, padded = map(float, re.search(r"packed (\S+), padded (\S+)", output).groups())
    assert abs(packed - padded) < 1e-4
    as_trained, *mistakes = map(float, re.findall(r"logits by (\S+)", output))
    assert as_trained == 0 and len(mistakes) == 3 and min(mistakes) > 0.01
