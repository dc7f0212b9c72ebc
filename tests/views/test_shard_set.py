"""Shards open when they are read, and those used longest ago are let go."""

import gzip
import io
import json
import os
import pickle
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio import _formats
from fastio._views import shard_set
from tests.faults import probes


@pytest.fixture
def opened(monkeypatch):
    """The names of the shards that are opened from now on."""
    names, open_shard = [], _formats.open_shard

    def noting(name, source, options):
        names.append(source.name)
        return open_shard(name, source, options)

    monkeypatch.setattr(_formats, "open_shard", noting)
    return names


def numbered(folder, count):
    for k in range(count):
        np.save(folder / f"{k}.npy", np.arange(3 * k, 3 * k + 3))
    return fastio.open(folder)


def mapped_in(folder):
    return Path("/proc/self/maps").read_text().count(os.fspath(folder))


@pytest.mark.parametrize("name", [name for name in probes.FORMATS if name != "files"])
def test_a_worker_opens_only_the_shard_that_it_reads(tmp_path, name, opened):
    for k in range(3):
        options, _ = probes.write(name, tmp_path / str(k), 5)
    ds = fastio.open([tmp_path / str(k) for k in range(3)], **options)
    expected, sent = probes.frozen([ds[7]]), pickle.dumps(ds)
    opened.clear()
    assert probes.frozen([pickle.loads(sent)[7]]) == expected and len(opened) == 1


def test_views_and_states_open_no_other_shard(tmp_path, opened):
    whole = numbered(tmp_path, 300)
    joined = fastio.concat(fastio.open(tmp_path / f"{k}.npy") for k in range(300))
    for ds in (whole, joined, whole.subset(range(900)).map(int)):
        state, copy = (
            fastio.Loader(ds, 4, shuffle="blocks").state_dict(),
            pickle.loads(pickle.dumps(ds)),
        )
        opened.clear()
        assert len(copy) == 900 and copy.keys is None
        assert fastio.Loader(copy, 4, shuffle="blocks").state_dict() == state and not opened
        assert copy.batch([450, 451]).tolist() == [450, 451] and opened == ["150.npy"]


def test_past_the_bound_the_shards_used_longest_ago_are_let_go(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(shard_set, "MOST_HELD_NBYTES", 8 * 2**14)
    ds = pickle.loads(pickle.dumps(numbered(tmp_path, 60)))
    ds[0]
    opened.clear()
    for k in range(1, 40):
        assert ds.batch([0, 3 * k]).tolist() == [0, 3 * k] and mapped_in(tmp_path) <= 8
    assert opened == [f"{k}.npy" for k in range(1, 40)]
    assert ds.batch(range(180)).tolist() == list(range(180)) and mapped_in(tmp_path) <= 8
    ds.close()
    assert mapped_in(tmp_path) == 0


def test_threads_read_on_while_their_shards_are_let_go(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_set, "MOST_HELD_NBYTES", 3 * 2**14)
    ds = numbered(tmp_path, 20)
    joined = fastio.concat([ds.subset(range(30)), ds.subset(range(30, 60))])

    def read(seed):
        rng = random.Random(seed)
        for _ in range(100):
            indices = rng.choices(range(60), k=5)
            assert rng.choice([ds, joined]).batch(indices).tolist() == indices
        return sorted(np.concatenate(list(fastio.Loader(joined, 7, seed=seed))).tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [list(range(60))] * 4


@pytest.mark.parametrize("suffix", ["jsonl.gz", "tar.gz"])
def test_unpacked_copies_keep_within_the_cache(tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(most := 1_500_000))
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "400000")  # So they can't go into memory.
    (folder := tmp_path / "data").mkdir()
    texts = [[f"{k} {j} " + "x" * 5000 for j in range(40)] for k in range(20)]
    for k, own in enumerate(texts):
        if suffix == "jsonl.gz":
            lines = "\n".join(json.dumps({"txt": text}) for text in own)
            (folder / f"{k}.{suffix}").write_bytes(gzip.compress(lines.encode()))
            continue
        with tarfile.open(folder / f"{k}.{suffix}", "w:gz") as tar:
            for j, text in enumerate(own):
                (member := tarfile.TarInfo(f"{k}_{j}.txt")).size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
    ds, read = fastio.open(folder), []
    assert ds.metadata == {}
    for batch in fastio.Loader(ds, 16, shuffle=False, threads=0):
        read += batch["txt"]
        assert sum(file.stat().st_size for file in cache.glob("*/unpacked-*")) <= most
    assert read == [text for own in texts for text in own]
