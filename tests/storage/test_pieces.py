"""Blocks that are decoded into the cache, under eviction, kills, a full disk and deletion."""

import errno
import gc
import multiprocessing
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio._core import File
from fastio._formats import parquet
from fastio._storage.cache import locks, pieces
from fastio.cli import main
from tests.storage.test_cache import cache, taken  # noqa: F401

GROUPS, ROWS, WIDTH = 16, 256, 1024  # a MiB in each group
MIB = 2**20

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pieces") / "a.parquet"
    numbers = np.arange(GROUPS * ROWS, dtype=np.int32)
    values = pa.FixedSizeListArray.from_arrays(numbers.repeat(WIDTH), WIDTH)
    pq.write_table(
        pa.table({"x": values, "note": [{"n": n} for n in numbers.tolist()]}), path, ROWS
    )
    return path


@pytest.fixture
def folder():
    return Path(os.environ["FASTIO_CACHE_DIR"])


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """Gives the groups that this process and its children have decoded."""
    decode, log = parquet._Footer.decode, tmp_path / "log"

    def noting(self, groups, names):
        with open(log, "a") as out:
            print(*groups, file=out)
        return decode(self, groups, names)

    log.touch()
    monkeypatch.setattr(parquet._Footer, "decode", noting)
    return lambda: sorted(map(int, log.read_text().split()))


def read_some(ds, rng, count=6):
    numbers = [rng.randrange(len(ds)) for _ in range(count)]
    batch = ds.batch(numbers)
    assert (numbers == batch["x"].T).all() and batch["note"] == [{"n": n} for n in numbers]


def read_all(ds):
    for batch in fastio.Loader(ds, 64, shuffle=False, index="i", threads=2):
        assert (batch["i"] == batch["x"].T).all()


def mapped(folder):
    return [
        line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line
    ]


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def test_a_group_is_decoded_once_for_all_processes_and_only_when_needed(path, decoded):
    ds = fastio.open(path)
    assert decoded() == [] and ds[ROWS]["x"][0] == ROWS and decoded() == [1]
    ranks = [forked(read_all, ds) for _ in range(3)]
    assert [rank.join(60) or rank.exitcode for rank in ranks] == [0] * 3
    read_all(fastio.open(path))
    assert decoded() == list(range(GROUPS))


def test_a_pass_that_ends_does_not_wait_for_the_rest_of_a_batch(path, decoded, monkeypatch):
    decode = parquet._Footer.decode
    monkeypatch.setattr(parquet._Footer, "decode", lambda *given: time.sleep(0.2) or decode(*given))
    order = [[0], list(range(0, GROUPS * ROWS, ROWS))]
    batches = iter(fastio.Loader(fastio.open(path), batch_sampler=order, threads=2))
    next(batches)
    batches.close()
    assert len(decoded()) < GROUPS


def test_other_columns_are_not_kept(path, folder):
    for ds in (fastio.open(path, fields="note"), fastio.open(path).select("note")):
        assert len(list(ds)) == GROUPS * ROWS
    assert taken(folder) < MIB / 4


def test_the_cache_and_what_is_mapped_stay_within_the_bound(path, folder, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(5 * MIB))
    ds, rng = fastio.open(path), random.Random(0)
    for _ in range(12):
        read_some(ds, rng)
        assert MIB < taken(folder) <= 5 * MIB and len(mapped(folder)) <= 4
    gc.disable()
    try:
        ds.close()
        assert not mapped(folder)
    finally:
        gc.enable()


def test_an_order_that_does_not_fit_warns_and_gives_the_same_batches(path, monkeypatch):
    def first(shuffle, ds=None):
        return next(iter(fastio.Loader(ds or fastio.open(path), 8, shuffle=shuffle)))["x"][
            :, 0
        ].tolist()

    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(3 * MIB))
    with pytest.warns(UserWarning, match="shuffle='blocks'"):
        first(True)
    with pytest.warns(UserWarning, match="FASTIO_CACHE_BYTES"):
        slow = first("blocks")
    with np.testing.assert_no_warnings():
        first(False), first(True, fastio.open(path).subset(range(ROWS)))
        monkeypatch.delenv("FASTIO_CACHE_BYTES")
        assert first("blocks") == slow


def test_readers_outlast_kills_eviction_and_deletion(path, folder, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(6 * MIB))

    def read_for(seconds, seed):
        ds, rng, deadline = fastio.open(path), random.Random(seed), time.monotonic() + seconds
        while time.monotonic() < deadline:
            read_some(ds, rng, 2)

    steady = [forked(read_for, 2, seed) for seed in range(2)]
    for turn in range(20):
        victim = forked(read_for, 60, turn)
        time.sleep(0.03 + turn / 300)
        victim.kill()
        victim.join()
        assert victim.exitcode == -9
        if turn % 5 == 0:
            shutil.rmtree(folder, ignore_errors=True)
    assert [reader.join(60) or reader.exitcode for reader in steady] == [0, 0]
    read_all(fastio.open(path))
    assert taken(folder) <= 6 * MIB
    assert main(["cache", "--clear"]) == 0 and not os.listdir(folder)


def test_a_damaged_piece_is_made_again(path, folder):
    fastio.open(path)[0]
    [piece] = folder.glob("*/piece-*")
    whole = piece.read_bytes()
    flipped = [
        whole[:at] + b"\x55" + whole[at + 1 :] for at in (9999, len(whole) - 20, len(whole) - 2)
    ]
    for broken in (b"", whole[:-8], bytes(len(whole)), *flipped):
        piece.unlink()
        piece.write_bytes(broken)
        assert (np.arange(ROWS) == fastio.open(path).batch(range(ROWS))["x"].T).all()
        assert piece.read_bytes() == whole


@pytest.mark.parametrize("trouble", ["no folder", "no room", "a full disk", "a filling disk"])
def test_bounded_memory_stands_in(path, folder, monkeypatch, decoded, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "no folder":
        folder.write_text("a file, which stops even root")
    elif trouble == "no room":
        monkeypatch.setenv("FASTIO_CACHE_BYTES", "0")
    else:
        monkeypatch.setattr(os, "pwrite" if trouble == "a full disk" else "pwritev", full)
    monkeypatch.setattr(pieces, "_MOST_IN_MEMORY_NBYTES", 5 * MIB)
    gc.collect()
    before, ds = len(mapped("memfd:fastio")), fastio.open(path)
    assert [int(record["x"][0]) for record in ds] == list(range(len(ds)))
    assert decoded() == list(range(GROUPS)) and len(mapped("memfd:fastio")) - before <= 4
    assert not folder.is_dir() or not list(folder.glob("*/*"))


def test_a_write_that_stops_short_is_carried_on(tmp_path, monkeypatch):
    rng, write = random.Random(0), os.pwrite
    buffers = [np.arange(rng.randrange(4)) + k for k in range(2500)]
    monkeypatch.setattr(
        os, "pwritev", lambda fd, some, at: write(fd, b"".join(some)[: rng.randrange(9999)], at)
    )
    with open(tmp_path / "a", "wb") as file:
        locks.write_all(file.fileno(), buffers)
    assert (tmp_path / "a").read_bytes() == b"".join(buffers)


def test_pieces_that_are_not_mapped_may_vanish_at_any_read(path, folder, monkeypatch):
    """As on a network disk, where another node evicts them."""

    def unmapped(name, io="pread", **options):
        return File(name, io, **options)

    monkeypatch.setattr(pieces, "File", unmapped)
    ds, rng = fastio.open(path), random.Random(0)
    read_all(ds)
    assert not mapped(folder)
    for piece in folder.glob("*/piece-*"):
        os.truncate(piece, 0)
    read_some(ds, rng, 40)


def test_a_rewritten_file_is_not_read_from_its_old_pieces(tmp_path):
    for value in (1, 2):
        pq.write_table(pa.table({"x": [value]}), tmp_path / "a")
        os.utime(tmp_path / "a", (1, 1))
        assert fastio.open(tmp_path / "a")[0] == {"x": value}
