"""Ranks that want the same entries of a cold cache at once, and then keep them open."""

import gzip
import io
import multiprocessing
import os
import signal
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._storage.cache import drafts
from tests.remote.mocks import Web
from tests.storage.test_cache import cache  # noqa: F401

RANKS, COUNT = 3, 50

fork = multiprocessing.get_context("fork")

pytestmark = pytest.mark.usefixtures("cache")


def jsonl(path):
    lines = "".join(f'{{"y": {n}}}\n' for n in range(COUNT)).encode()
    path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)


def tar(path):
    with tarfile.open(path, "w:gz") as archive:
        for n in range(COUNT):
            member = tarfile.TarInfo(f"{n}.cls")
            member.size = 2
            archive.addfile(member, io.BytesIO(b"%02d" % n))


def npz(path):
    np.savez_compressed(path, y=np.arange(COUNT))


def parquet(path):
    pq.write_table(pa.table({"y": range(COUNT)}), path, COUNT // 2)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("y", data=np.arange(COUNT), compression="gzip")


WRITERS = {"jsonl": jsonl, "gz": jsonl, "tgz": tar, "npz": npz, "parquet": parquet, "h5": hdf5}


def values_of(ds):
    return [int(value) for record in ds for value in record.values()]


@pytest.fixture
def made(monkeypatch, tmp_path):
    """Slows each maker down, so that the others must wait. Gives the kinds that were made."""
    publish, log = drafts.Draft.publish, tmp_path / "log"

    def noting(self, name, *arguments):
        time.sleep(0.05)
        with open(log, "a") as out:
            print(name, file=out)
        return publish(self, name, *arguments)

    log.touch()
    monkeypatch.setattr(drafts.Draft, "publish", noting)
    return lambda: log.read_text().split()


def meet(source):
    barrier = fork.Barrier(RANKS)

    def work():
        barrier.wait(30)
        ds = fastio.open(source)
        assert values_of(ds) == list(range(COUNT))
        barrier.wait(30)

    ranks = [fork.Process(target=work) for _ in range(RANKS)]
    try:
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(40)
        assert [rank.exitcode for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


def assert_made_once(names, kinds):
    assert kinds <= {name.partition("-")[0] for name in names}
    large = [name for name in names if not name.startswith("index")]
    assert len(large) == len(set(large))


@pytest.mark.parametrize(
    ("suffix", "kind"),
    [
        ("jsonl", "index"),
        ("gz", "unpacked"),
        ("tgz", "unpacked"),
        ("npz", "unpacked"),
        ("parquet", "piece"),
        ("h5", "piece"),
    ],
)
def test_ranks_share_what_is_made_of_a_file(tmp_path, made, suffix, kind):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    meet(path)
    assert_made_once(made(), {kind})


@pytest.mark.parametrize(
    ("suffix", "heeds_range", "kind"),
    [("jsonl", False, "unpacked"), ("gz", True, "unpacked"), ("parquet", True, "piece")],
)
def test_ranks_share_what_is_fetched(tmp_path, made, suffix, heeds_range, kind):
    WRITERS[suffix](tmp_path / f"a.{suffix}")
    with Web(tmp_path, heeds_range) as web:
        meet(f"{web.url}/a.{suffix}")
    assert_made_once(made(), {kind})


def test_threads_share_a_copy(tmp_path, made):
    jsonl(path := tmp_path / "a.gz")
    with ThreadPoolExecutor(RANKS) as pool:
        datasets = list(pool.map(fastio.open, [path] * RANKS, timeout=30))
    assert list(map(values_of, datasets)) == [list(range(COUNT))] * RANKS
    assert_made_once(made(), {"unpacked"})


@pytest.mark.parametrize("suffix", ["gz", "parquet"])
def test_a_rank_takes_over_from_a_maker_that_is_killed(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    is_making, publish = fork.Event(), drafts.Draft.publish

    def die(self, name, *arguments):
        if name.startswith("index"):  # of its checksum, which no one waits for
            return publish(self, name, *arguments)
        self.write(b"what the next maker must not keep")
        is_making.set()
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)

    def work():
        drafts.Draft.publish = die
        values_of(fastio.open(path))

    (maker := fork.Process(target=work)).start()
    assert is_making.wait(30)
    assert values_of(fastio.open(path)) == list(range(COUNT))
    maker.join()
