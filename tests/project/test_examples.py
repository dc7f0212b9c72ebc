import contextlib
import gzip
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"
TOY_RECORDS = 96

pytestmark = pytest.mark.timeout(240)


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [*options, *map(str, arguments)]


@contextlib.contextmanager
def started(*arguments):
    environment = {
        **os.environ,
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()  # torchrun passes this on to its ranks


def run(*arguments):
    with started(*arguments) as process:
        output = process.communicate(timeout=180)[0]
    assert process.returncode == 0, output
    return output


def run_on_two_ranks(framework, *commands):
    """Each command's output under torchrun. Imports take most of the time, so ranks are forked."""
    jobs = [torchrun("--start-method=fork", "--run-path", *command) for command in commands]
    code = f"""if True:
        import sys, torch._dynamo, torch.distributed.run, {framework}
        sys.path.insert(0, {str(EXAMPLES)!r})
        for job in {jobs!r}:
            torch.distributed.run.main(job)
            print("end of job", flush=True)
    """
    return run("-c", code).split("end of job\n")[:-1]


def children(parent):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


def test_a_killed_ddp_job_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(89):  # the last step has one file for two ranks
        content = rng.integers(0, 128, rng.integers(50, 900), np.uint8) + 128 * (number % 2)
        path = tmp_path / "files" / ["good", "bad"][number % 2] / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.tobytes() if number % 10 else gzip.compress(content.tobytes()))

    def command(name, epochs):
        options = [f"--epochs={epochs}", "--batch-size=4", "--save-every=5"]
        return EXAMPLES / "byte_classifier.py", tmp_path / "files", tmp_path / name, *options

    with started("-m", "torch.distributed.run", *torchrun(*command("killed.pt", 10**6))) as job:
        assert any("step 15 " in line for line in job.stdout)
        ranks = list(children(job.pid))
        assert len(ranks) == 2
        for pid in ranks:
            os.kill(pid, signal.SIGKILL)
        assert job.wait(timeout=60) != 0
    at_kill = torch.load(tmp_path / "killed.pt")
    epochs = at_kill["loader"]["epoch"] + 2

    output = run_on_two_ranks(
        "torch", command("killed.pt", epochs), command("unbroken.pt", epochs)
    )[0]
    assert f"step {at_kill['step'] + 5} " in output.splitlines()[0]
    assert "right on 89 of 89 " in output
    resumed, unbroken = (torch.load(tmp_path / name) for name in ("killed.pt", "unbroken.pt"))
    assert resumed["step"] == unbroken["step"] == 12 * epochs
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)


def test_padded_and_packed_losses_agree_under_trainer():
    output = run(EXAMPLES / "language_model.py", "--steps=6")
    padded, packed = np.array(re.findall(r"padded (\S+) packed (\S+)", output), float).T
    assert len(padded) == 6 and padded[-1] < padded[0] - 0.3
    assert np.abs(padded - packed).max() < 2e-4


def test_trainer_works_when_it_hides_the_lazy_batch(tmp_path):
    from transformers.trainer_utils import RemoveColumnsCollator

    import fastio
    from tests.training import PAD, check, write

    collate = RemoveColumnsCollator(fastio.torch.Collate(PAD), ["id", "tokens"])
    ds = fastio.open(write(tmp_path / "a.fio", 20)).map(lambda record: {**record, "unused": "a"})
    (batch,) = torch.utils.data.DataLoader(ds, 20, collate_fn=collate)
    check(batch)
    assert set(batch) == {"id", "tokens"}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.fio"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["toy.py", str(path)])
        runpy.run_path(str(EXAMPLES / "toy.py"), run_name="__main__")
    return path


def reports(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"rank"')]


def check_two_ranks_see_each_record_once(seen):
    epochs = []
    for epoch in (0, 1):
        shares = [
            [entry["ids"] for entry in seen if (entry["rank"], entry["epoch"]) == (rank, epoch)]
            for rank in (0, 1)
        ]
        assert sorted(np.ravel(shares)) == list(range(TOY_RECORDS))
        epochs.append(shares)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("framework", ["accelerate", "torchdata"])
def test_two_ranks_see_each_record_once(toy, framework):
    (output,) = run_on_two_ranks(framework, [EXAMPLES / f"with_{framework}.py", toy])
    check_two_ranks_see_each_record_once(reports(output))


def test_lightning_shards_and_resumes(toy, tmp_path):
    command = EXAMPLES / "with_lightning.py", toy
    outputs = run_on_two_ranks(
        "lightning",
        [*command, tmp_path / "a", "--route=dataloader"],
        [*command, tmp_path / "b"],
        [*command, tmp_path / "c", f"--resume={tmp_path}/b/step=8.ckpt"],
        [*command, tmp_path / "d", f"--resume={tmp_path}/b/step=6.ckpt"],
    )
    by_torch, whole, mid_epoch, epoch_end = map(reports, outputs)
    check_two_ranks_see_each_record_once(by_torch)
    check_two_ranks_see_each_record_once(whole)
    for rank in (0, 1):
        unbroken, *resumed = (
            [entry for entry in seen if entry["rank"] == rank]
            for seen in (whole, mid_epoch, epoch_end)
        )
        assert resumed == [unbroken[8:], unbroken[6:]]
