import copy
import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from fastio.torch import Collate, _receiving, _regions, _sending

SIZE = 10_000  # int32s, well past what is sent by value


class Filled:
    """Record i is an array full of i, of a size that varies if asked to."""

    def __init__(self, count, varied=False):
        self.count, self.varied = count, varied

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        size = SIZE * (1 + index * 7 % 23) if self.varied else SIZE
        return {"x": np.full(size, index, np.int32), "id": index}


def loader_of(count, collate_fn=None, varied=False, **options):
    options = {"num_workers": 1, "timeout": 60, **options}
    return DataLoader(Filled(count, varied), 1, collate_fn=collate_fn or Collate(), **options)


def region_maps():
    """The address range and inode of each region that this process has mapped."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    rows = [line.split() for line in lines if "memfd:fastio" in line]
    return [(range(*(int(end, 16) for end in row[0].split("-"))), row[4]) for row in rows]


def region_of(tensor):
    return next((inode for span, inode in region_maps() if tensor.data_ptr() in span), None)


def all_right(tensors):
    return all((tensor == index).all() for index, tensor in enumerate(tensors))


def few_descriptors(worker_id):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


@pytest.fixture(autouse=True)
def nothing_stays_mapped():
    gc.collect()
    before = len(region_maps())
    yield
    gc.collect()
    assert len(region_maps()) <= before


def test_a_few_regions_serve_a_whole_epoch():
    regions = set()
    for index, batch in enumerate(loader_of(200, varied=True)):
        assert (batch["x"] == index).all() and batch["id"].item() == index
        assert region_of(batch["x"]) == region_of(batch["id"]) is not None
        regions.add(region_of(batch["x"]))
    assert len(regions) <= 5


def test_a_thousand_kept_views_never_change_and_cost_no_descriptors():
    kept, counts = [], []
    for batch in loader_of(1000, varied=True, num_workers=2, worker_init_fn=few_descriptors):
        kept.append(batch["x"][0, -3:].numpy() if len(kept) % 2 else batch["x"][0, -3:])
        counts.append(len(os.listdir("/proc/self/fd")))
    assert all_right(kept) and max(counts) <= counts[0]
    assert region_of(kept[-2]) is not None


def test_kept_and_dropped_batches_mix():
    rng, kept = np.random.default_rng(0), {}
    loader = loader_of(300, varied=True, num_workers=2, persistent_workers=True)
    for _ in range(2):
        for index, batch in enumerate(loader):
            kept[int(rng.integers(50))] = index, batch["x"]
            assert all(x[0, 0] == x[0, -1] == number for number, x in kept.values())


def test_more_batches_in_flight_than_regions_go_by_value():
    running = iter(loader_of(400, prefetch_factor=400, worker_init_fn=few_descriptors))
    time.sleep(0.5)
    assert all_right([batch["x"] for batch in running])


def test_past_a_limit_kept_batches_are_copies(monkeypatch):
    monkeypatch.setattr(_receiving, "MAX_BORROWED", _regions.RegionMap.count + 10)
    kept = [batch["x"] for batch in loader_of(50)]
    assert all_right(kept) and sum(region_of(x) is not None for x in kept) == 10


def test_regions_that_a_worker_gives_up_are_unmapped_here_too():
    before = len(region_maps())
    running = iter(loader_of(200))
    kept = [next(running) for _ in range(100)]
    assert len(region_maps()) >= before + 100
    del kept
    for _ in range(50):
        next(running)
    assert len(region_maps()) <= before + _sending.SPARE_REGIONS + 3


@pytest.mark.parametrize("dropped_by", ["parent", "child"])
def test_a_batch_held_at_a_fork_is_safe_on_both_sides(dropped_by):
    running = iter(loader_of(60))
    held = next(running)["x"].numpy()
    wait, wake = os.pipe()
    child = os.fork()
    if child == 0:
        if dropped_by == "child":
            del held
            os._exit(0)
        os.read(wait, 1)
        os._exit(int(held.any()))
    if dropped_by == "child":
        os.waitpid(child, 0)
        assert len(list(running)) == 59 and not held.any()
    else:
        del held
        assert len(list(running)) == 59
        os.write(wake, b"!")
        assert os.waitpid(child, 0)[1] == 0
    os.close(wait), os.close(wake)


def test_regions_held_at_forks_do_not_pile_up_in_the_worker():
    collate = Collate()
    for index, (batch, regions) in enumerate(
        loader_of(20, lambda r: (collate(r), len(region_maps())))
    ):
        if index == 0:
            inherited = regions - 1
        assert (batch["x"] == index).all() and regions - inherited <= 6
        child = os.fork()
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_code_around_collate_sees_real_tensors_and_may_send_any_view():
    collate = Collate()

    def wrapper(records):
        batch = collate(records)
        x = batch["x"].add_(torch.arange(SIZE, dtype=torch.int32))
        return {
            "views": [x[:, 5::7], x.view(100, 100).T, x.view(torch.int16), x[:, :0]],
            "others": [x + 1, copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.to_sparse()],
        }

    for index, batch in enumerate(list(loader_of(8, wrapper))):
        x = torch.arange(SIZE, dtype=torch.int32)[None] + index
        expected = [x[:, 5::7], x.view(100, 100).T, x.view(torch.int16), x[:, :0]]
        assert all(map(torch.equal, batch["views"], expected))
        assert region_of(batch["views"][1]) is not None
        assert all(map(torch.equal, [t.to_dense() for t in batch["others"]], [x + 1, x, x, x]))


def test_a_batch_that_the_worker_keeps_and_sends_again_never_changes():
    collate, kept = Collate(), []

    def wrapper(records):
        kept.append(collate(records)["x"])
        return kept[-1], kept[len(kept) // 2]

    for index, (new, old) in enumerate(loader_of(100, wrapper)):
        assert (new == index).all() and (old == (index + 1) // 2).all()


def test_only_a_small_reference_is_sent_and_it_works_once():
    collate = Collate()
    running = iter(loader_of(2, lambda records: bytes(ForkingPickler.dumps(collate(records)))))
    message = next(running)
    assert len(message) < 1000
    assert pickle.loads(message)["x"].shape == (1, SIZE)
    with pytest.raises(RuntimeError, match="received already"):
        pickle.loads(message)
    (message,) = running
    del running
    with pytest.raises(RuntimeError, match="has exited"):
        pickle.loads(message)


def test_a_received_batch_can_be_saved_and_sent_on(tmp_path):
    batch = list(loader_of(3))[2]
    torch.save(batch["id"], tmp_path / "id.pt")
    assert (tmp_path / "id.pt").stat().st_size < SIZE and torch.load(tmp_path / "id.pt") == 2
    assert (pickle.loads(ForkingPickler.dumps(batch))["x"] == 2).all()


@pytest.mark.parametrize("lack", ["memfd", "descriptors"])
def test_without_sending_batches_go_by_value(lack):
    def refuse(name):
        raise OSError(24, "Too many open files")

    def start(worker_id):
        if lack == "memfd":
            del os.memfd_create
        else:
            os.memfd_create = refuse

    kept = [batch["x"] for batch in loader_of(10, worker_init_fn=start)]
    assert all_right(kept) and not any(map(region_of, kept))
    assert kept[0].add_(1).sum() == SIZE


def test_no_room_in_dev_shm_is_needed():
    kept = [batch["x"] for batch in loader_of(160, varied=True)]
    assert (
        sum(x.nbytes for x in kept) > 64 * 2**20 and all(map(region_of, kept)) and all_right(kept)
    )


def test_a_killed_worker_raises_and_kept_batches_stay():
    collate = Collate()
    running = iter(loader_of(1000, lambda records: (os.getpid(), collate(records)["x"])))
    kept = [next(running) for _ in range(5)]
    with pytest.raises(RuntimeError, match="worker"):
        os.kill(kept[0][0], signal.SIGKILL)
        os.waitid(os.P_PID, kept[0][0], os.WEXITED | os.WNOWAIT)
        list(running)
    assert all_right([x for _, x in kept])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_killed_trainer_leaves_nothing_behind(tmp_path):
    code = """if True:
        import os, time, numpy, torch, fastio.torch
        collate = fastio.torch.Collate()
        data, tagged = [numpy.ones(50_000)] * 100, lambda r: (os.getpid(), collate(r))
        running = iter(torch.utils.data.DataLoader(data, collate_fn=tagged, num_workers=2))
        kept = [next(running) for _ in range(10)]
        pids = {pid for pid, _ in kept}
        maps = [line for pid in pids for line in open(f"/proc/{pid}/maps") if "/dev/shm" in line]
        assert all("/sem." in line and "(deleted)" in line for line in maps), maps
        print(*pids, flush=True)
        time.sleep(60)
    """
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as trainer:
        workers = [int(pid) for pid in trainer.stdout.readline().split()]
        trainer.kill()
    assert len(workers) == 2
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_running, workers))
    assert list(tmp_path.iterdir()) == []
