"""`ds.save` into a bucket: from one process, in parts, and on a Dask cluster."""

import functools
import os
import signal
import uuid
from pathlib import Path

import numpy as np
import pytest

import fastio
from tests.remote import servers
from tests.saving.cluster import dask_cluster
from tests.saving.support import Flaky, Twice, by_loop, documents, opens, records, uneven

EXPECTED = by_loop(documents(100), uneven, 10)


@pytest.fixture
def bucket(request):
    """The real server, where it is installed."""
    return request.getfixturevalue("seaweedfs" if servers.weed() else "moto")


@pytest.fixture
def url(bucket, monkeypatch, _own_cache_and_no_real_store):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bucket.port}")
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}/out"


@pytest.fixture
def ds(save):
    return fastio.open(save(documents(100)))


def names(bucket, url):
    prefix = url.split("/", 3)[3]
    listed = bucket.client.list_objects_v2(Bucket=servers.BUCKET, Prefix=prefix)["Contents"]
    return [one["Key"][len(prefix) :] for one in listed if not one["Key"].endswith("/")]


@pytest.mark.parametrize("suffix", [".fio", ".parquet"])
def test_one_file(ds, url, suffix):
    url += suffix
    assert records(ds.subset(range(9)).save(url)) == documents(9)
    with pytest.raises(FileExistsError):
        ds.save(url)
    with pytest.raises(ConnectionError):
        ds.save(url, Flaky(), batch_size=10, overwrite=True)
    assert records(fastio.open(url)) == documents(9)
    assert records(ds.save(url, uneven, batch_size=10, overwrite=True)) == EXPECTED
    assert records(ds.save(url, uneven, batch_size=10, resume=True)) == EXPECTED


def test_a_file_that_is_uploaded_in_parts(url):
    noise = np.random.default_rng(0).bytes(9 << 20)
    assert fastio.concat([[{"x": noise}]]).save(f"{url}.fio")[0]["x"] == noise


@pytest.mark.parametrize(("format", "size"), [("fio", 14_000), ("parquet", 900)])
def test_a_folder_resumes_and_is_overwritten_in_parts(ds, bucket, url, format, size):
    function = Flaky()
    run = functools.partial(ds.save, url, batch_size=10, format=format, shard_size=size)
    with pytest.raises(ConnectionError):
        run(function)
    assert not opens(url)
    assert records(run(function, resume=True)) == EXPECTED
    assert function.firsts.count(0) == 1
    run(part=(1, 2), overwrite=True, shard_size=None)
    assert records(fastio.open(url)) == EXPECTED
    run(part=(0, 2), overwrite=True, shard_size=None)
    assert records(fastio.open(url)) == documents(100)
    assert names(bucket, url) == [f"/part-0000{k}-of-00002-000000.{format}" for k in (0, 1)]


def test_tasks_that_run_twice_at_once_do_no_harm(ds, url):
    saved = ds.save(url, uneven, batch_size=50, executor=Twice())
    assert records(saved) == by_loop(documents(100), uneven, 50)


def dying(batch, note):
    """Kills the first worker that gets record 50."""
    if 50 in batch["n"] and not os.path.exists(note):
        Path(note).write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    columns = uneven(batch)
    return {**columns, "pid": [os.getpid()] * len(columns["n"])}


def test_a_dask_cluster_loses_a_worker_in_mid_job(ds, url, bucket, tmp_path):
    from distributed import Client

    source = ds.save(f"{url}-source", format="parquet", shard_size=900, batch_size=10)
    with dask_cluster(tmp_path) as cluster, Client(cluster) as client:
        function = functools.partial(dying, note=str(tmp_path / "died"))
        saved = source.save(url, function, batch_size=10, executor=client.get_executor())
        assert (tmp_path / "died").exists() and os.getpid() not in saved.column("pid")
        assert records(saved.select(list(EXPECTED[0]))) == EXPECTED
        assert all(name.startswith("part-") for name in names(bucket, f"{url}/"))
        with pytest.raises(ZeroDivisionError):
            source.save(tmp_path / "out", lambda batch: 1 / 0, executor=client.get_executor())
        with pytest.raises(TypeError, match=r"client\.get_executor\(\)"):
            source.save(tmp_path / "out", executor=client)
