"""Indexes of data in a bucket, counted at the server."""

import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio import CorruptDataError
from fastio.cli import main
from tests.formats import test_tar
from tests.oracles import PlainFio
from tests.remote import servers
from tests.remote.mocks import Hub, Web
from tests.remote.support import rows

SHARDS, EACH = 4, 50


@pytest.fixture
def bucket(request):
    return request.getfixturevalue("seaweedfs" if servers.weed() else "moto")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write(folder, format, salt=0):
    folder.mkdir()
    for k in range(SHARDS):
        own = rows(range(k * EACH, (k + 1) * EACH), salt)
        if format == "tar":
            test_tar.write(folder / f"{k}.tar", {f"{k}_{j}.npy": npy(x) for j, x in enumerate(own)})
        else:
            pq.write_table(pa.table({"npy": list(own)}), folder / f"{k}.parquet", row_group_size=10)
    return folder


@pytest.fixture
def new_node(monkeypatch, tmp_path_factory, proxy):
    """Empties the cache, and gives the names that are asked for from then on."""

    def start():
        monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        names = set()
        proxy.fault = lambda request: names.add(Path(request.path).name)
        proxy.fetched.clear()
        return names

    return start


@pytest.mark.parametrize("format", ["tar", "parquet"])
def test_only_the_shard_that_is_read_is_touched(format, upload, tmp_path, new_node):
    url = upload(write(tmp_path / "data", format))
    fastio.index(url, tmp_path / "a.index")
    index = upload(tmp_path / "a.index")
    names = new_node()
    ds = fastio.open(index)
    windows = ds.windows(128)
    assert (len(ds), ds.fields, len(windows)) == (SHARDS * EACH, ["npy"], 2 * SHARDS * EACH)
    for shuffle in ("blocks", "shards"):
        fastio.Loader(windows, 8, shuffle=shuffle).state_dict()
    assert main(["info", index]) == 0
    assert not any(name.endswith(format) for name in names - {f"0.{format}"})
    names.clear()  # The index has moved, so the first shard was looked for beside it.
    assert (windows[2 * 120 + 1]["npy"] == rows([120])[0, 128:]).all()
    assert names - {"a.index"} == {f"2.{format}"}


def test_a_tar_is_not_scanned_again(upload, tmp_path, new_node, proxy):
    members = {f"{k}.npy": npy(rows(range(k, k + 20))) for k in range(200)}
    test_tar.write(tmp_path / "a.tar", members)
    fastio.index(upload(tmp_path / "a.tar"), tmp_path / "a.index")
    new_node()
    assert (fastio.open(tmp_path / "a.index")[150]["npy"] == rows(range(150, 170))).all()
    assert proxy.fetched_nbytes < (tmp_path / "a.tar").stat().st_size / 5


def test_an_object_that_has_changed_or_gone_is_named(upload, bucket, tmp_path, new_node):
    url = upload(write(tmp_path / "data", "tar"))
    fastio.index(url, tmp_path / "a.index")
    prefix, data = url.split("/", 3)[3], bytearray((tmp_path / "data/1.tar").read_bytes())
    data[5000] ^= 1
    bucket.put(f"{prefix}/1.tar", bytes(data))
    bucket.delete(f"{prefix}/2.tar")
    new_node()
    ds = fastio.open(tmp_path / "a.index")
    with pytest.raises(CorruptDataError, match=r"1\.tar: it has changed since"):
        ds[EACH]
    with pytest.raises(FileNotFoundError, match=r"2\.tar"):
        ds[2 * EACH]
    assert (ds[3 * EACH]["npy"] == rows([3 * EACH])[0]).all()


def test_it_is_written_to_a_bucket_with_no_secret(upload, bucket, tmp_path, monkeypatch):
    url = upload(write(tmp_path / "data", "parquet"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bucket.port}")  # It takes uploads.
    options = {"access_key_id": servers.KEY, "secret_access_key": servers.SECRET}
    for _ in range(2):
        ds = fastio.index(url, f"{url}/all.index", storage_options=options)
        assert (ds.batch(range(len(ds)))["npy"] == rows(range(SHARDS * EACH))).all()
    (tmp_path / "all.index").write_bytes(bucket.get(f"{url}/all.index".split("/", 3)[3]))
    assert servers.SECRET.encode() not in pickle.dumps(PlainFio(tmp_path / "all.index").records)
    local = fastio.open(tmp_path / "all.index", data=tmp_path / "data")
    assert (local.batch([199])["npy"] == rows([199])).all()


@pytest.mark.parametrize("versions", [["ETag"], ["Last-Modified"], []])
def test_it_opens_on_any_web_server(tmp_path, versions):
    with Web(write(tmp_path / "data", "tar"), versions=versions) as web:
        fastio.index(f"{web.url}/{{0..3}}.tar", tmp_path / "a.index")
        assert (fastio.open(tmp_path / "a.index")[120]["npy"] == rows([120])[0]).all()
        os.utime(shutil.copy(tmp_path / "data/0.tar", tmp_path / "data/1.tar"), (1e9, 1e9))
        with pytest.raises(CorruptDataError, match=r"1\.tar: it has changed since"):
            fastio.open(tmp_path / "a.index")[EACH]


def test_it_outlasts_commits_on_the_hub_that_leave_its_shards(tmp_path, monkeypatch):
    for commit in "ab":
        (tmp_path / (commit * 40)).mkdir()
        write(tmp_path / (commit * 40) / "data", "parquet")
    with Web(tmp_path) as cdn, Hub(tmp_path, cdn) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.branches = {"main": "a" * 40}
        fastio.index("hf://datasets/owner/name/data/*.parquet", tmp_path / "a.index", jobs=2)
        hub.branches = {"main": "b" * 40}
        assert (fastio.open(tmp_path / "a.index")[120]["npy"] == rows([120])[0]).all()


def test_a_folder_of_files_is_not_listed_again(upload, tmp_path, new_node):
    for name in ("cat/1.bin", "cat/2.bin", "dog/3.bin"):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    fastio.index(upload(tmp_path / "data"), tmp_path / "a.index", format="files")
    names = new_node()
    content, label = fastio.open(tmp_path / "a.index")[2]
    assert (bytes(content), label) == (b"dog/3.bin", 1)
    assert "3.bin" in names and all(name.endswith(".bin") for name in names)
