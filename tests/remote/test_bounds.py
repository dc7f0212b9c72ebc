"""More data than the cache holds, from a real server, with bytes and requests counted."""

import gzip
import json
import multiprocessing
import os
import shutil
import signal

import h5py
import numpy as np
import pytest

import fastio
from fastio._storage.cache import copies, room
from tests.formats import test_tar
from tests.remote.support import cache_nbytes, rows
from tests.remote.test_reading import on_one_server

SHARDS, EACH = 24, 100

fork = multiprocessing.get_context("fork")


def noise(number):
    return np.random.default_rng(number).bytes(2000).hex()


def write_text(path, numbers):
    lines = "".join(json.dumps({"n": n, "text": noise(n)}) + "\n" for n in numbers)
    path.with_suffix(".json.gz").write_bytes(gzip.compress(lines.encode(), 1))


def write_hdf5(path, numbers):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["n"], file["x"] = np.array(numbers), np.tile(rows(numbers), 4)


def write_npz(path, numbers):
    values = np.array([np.frombuffer(noise(n).encode(), np.uint8) for n in numbers])
    np.savez_compressed(path, n=np.array(numbers), x=values)


def written(folder, write):
    """Each shard is 400 KB when it is whole. Also gives the bytes of all, as they are stored."""
    folder.mkdir()
    for k in range(SHARDS):
        write(folder / f"{k:02}", range(k * EACH, (k + 1) * EACH))
    return folder, sum(path.stat().st_size for path in folder.iterdir())


@on_one_server
@pytest.mark.parametrize("write", [write_text, write_hdf5, write_npz])
def test_whole_copies_go_through_a_small_cache(upload, proxy, tmp_path, monkeypatch, write):
    folder, nbytes = written(tmp_path / "set", write)
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "5000000")
    monkeypatch.setattr(copies, "in_memory", None)
    ds = fastio.open(upload(folder))
    assert cache_nbytes() <= 5_000_000 and proxy.fetched_nbytes < 1.25 * nbytes
    proxy.fetched.clear()
    seen = []
    for batch in fastio.Loader(ds.select("n"), 50, shuffle=False):
        seen += batch["n"].tolist()
        with room.unchanged():
            assert cache_nbytes() <= 5_000_000
    assert seen == list(range(SHARDS * EACH)) and proxy.fetched_nbytes < 1.25 * nbytes


@on_one_server
def test_a_tar_larger_than_the_cache_is_scanned_in_few_requests(
    upload, proxy, tmp_path, monkeypatch
):
    members = {f"{n:03}.jpg": bytes([n]) * 60_000 for n in range(200)}
    url = upload(test_tar.write(tmp_path / "a.tar", members))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "8000000")
    ds = fastio.open(url)
    assert len(proxy.fetched) < 30 and proxy.fetched_nbytes < 12_500_000
    assert cache_nbytes() <= 8_000_000
    proxy.fetched.clear()
    assert fastio.open(url)[20] == ds[20] == {"jpg": members["020.jpg"]}
    assert proxy.fetched_nbytes < 300_000  # The index has outlived the data.


@on_one_server
def test_ranks_read_on_while_the_folder_is_deleted_and_one_is_killed(upload, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "4000000")
    ds = fastio.open(upload(written(tmp_path / "set", write_text)[0]))
    barrier, steps = fork.Barrier(2), fork.Semaphore(0)

    def work(rank):
        for k in np.random.default_rng(rank).permutation(SHARDS).tolist():
            for n in (k * EACH, k * EACH + 77):
                assert ds[n] == {"n": n, "text": noise(n)}
            steps.release()
        barrier.wait(60) if rank < 2 else signal.pause()

    ranks = [fork.Process(target=work, args=[rank]) for rank in range(3)]
    try:
        for rank in ranks:
            rank.start()
        for step in range(2 * SHARDS):
            assert steps.acquire(timeout=60)
            if step == 15:
                ranks[2].kill()
            elif step % 9 == 0:
                shutil.rmtree(os.environ["FASTIO_CACHE_DIR"], ignore_errors=True)
        for rank in ranks:
            rank.join(60)
        assert [rank.exitcode for rank in ranks] == [0, 0, -signal.SIGKILL]
    finally:
        for rank in ranks:
            rank.kill()
    assert cache_nbytes() <= 4_000_000
