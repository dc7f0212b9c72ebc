"""Nodes that read by shards, each a process with a cache of its own."""

import json
import os
import time

import numpy as np
import pytest

import fastio
from fastio import Loader
from tests.loading.shard_files import write_shards
from tests.remote import servers
from tests.remote.support import finished, start

pytestmark = pytest.mark.parametrize(
    "bucket", ["seaweedfs" if servers.weed() else "moto"], indirect=True
)

NODE = """
    import json
    options = {"rank": int(sys.argv[2]), "world_size": 2, "even": False}
    options["threads"] = 0 if options["rank"] else None
    loader = fastio.Loader(fastio.open(sys.argv[1]), 8, shuffle="shards", lanes=4, **options)
    print(json.dumps([batch.get("n", batch.get("cls")).tolist() for batch in loader]))
"""


def indexed(url, tmp_path, monkeypatch):
    """What reads it afterwards starts with an empty cache."""
    fastio.index(url, tmp_path / "data.index")
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "data.index"


def read_on_nodes(index, local, proxy, tmp_path):
    """Each keeps to its own shards, with few requests, and their steps are those of one rank."""
    steps = []
    for rank in range(2):
        own = {"FASTIO_CACHE_DIR": str(tmp_path / f"cache-{rank}"), "LOCAL_WORLD_SIZE": "1"}
        before = len(proxy.fetched)
        steps.append(json.loads(finished(start(NODE, index, rank, env={**os.environ, **own}))))
        assert len({path for path, _, _ in proxy.fetched[before:]}) <= 10
    # Only the last one's count is steady: threads ask for single records until fetching is ahead.
    # A shard costs 8 samples and the gaps between them. One request a record would make it 50.
    assert len(proxy.fetched) - before <= 10 * 20
    alone = Loader(local, 16, shuffle="shards", lanes=4)
    expected = [alone.indices(0, step).tolist() for step in range(len(alone))]
    assert [first + second for first, second in zip(*steps, strict=True)] == expected


def read_ahead(ds, proxy):
    """Shards that no batch has come to yet are fetched while the loop stands still."""
    batches = iter(Loader(ds, 2, shuffle="shards", lanes=2, threads=0, index="i"))
    used = {ds.locate(int(i))[0][0] for _ in range(3) for i in next(batches)["i"]}
    deadline = time.monotonic() + 60
    while len({path for path, _, _ in proxy.fetched}) <= len(used):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert sum(len(batch["i"]) for batch in batches) == len(ds) - 6


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("kind", ["parquet", "tar", "json.gz"])
def test_each_byte_is_fetched_about_once(upload, proxy, tmp_path, monkeypatch, kind):
    """The two ways share their data, since it takes longer to make than to read."""
    folder = write_shards(tmp_path / "data", kind, 18, 40, 20_000)
    index = indexed(upload(folder), tmp_path, monkeypatch)

    proxy.fetched.clear()
    read_on_nodes(index, fastio.open(folder), proxy, tmp_path)
    assert proxy.fetched_nbytes < 1.15 * size_of(folder)

    proxy.fetched.clear()
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "small"))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(10 * 10**6))
    read_ahead(fastio.open(index), proxy)
    assert proxy.fetched_nbytes < 1.15 * size_of(folder)


def test_a_full_shuffle_that_outgrows_the_cache_is_refused(upload, proxy, tmp_path, monkeypatch):
    folder = write_shards(tmp_path / "data", "parquet", 14, 200, 4000)
    ds = fastio.open(upload(folder))
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(5 * 10**6))
    proxy.fetched.clear()
    with pytest.raises(
        ValueError, match=r"s3://.*\.parquet: .* take a Loader with shuffle='shards'"
    ):
        next(iter(Loader(ds, 16)))
    assert not proxy.fetched
    numbers = [batch["n"] for batch in Loader(ds, 16, shuffle="shards", lanes=2)]
    assert sorted(np.concatenate(numbers)) == list(range(len(ds)))
    assert proxy.fetched_nbytes < 1.15 * size_of(folder)


def test_a_fault_of_the_store_is_never_skipped(upload, bucket, tmp_path, monkeypatch):
    url = upload(write_shards(tmp_path / "data", "tar", 4, 40, 20_000))
    ds = fastio.open(indexed(url, tmp_path, monkeypatch))
    bucket.delete(url.split("/", 3)[3] + "/00002.tar")
    with pytest.raises(FileNotFoundError, match=r"00002\.tar"):
        list(Loader(ds, 16, shuffle="shards", skip_bad=1000))
