"""An error carries its file, record and cause as data, and names the user's file."""

import gzip
import pickle
import shutil

import numpy as np
import pytest

import fastio
from fastio._formats.tfrecord import frame


def raised(path, **options):
    with pytest.raises(fastio.FastioError) as caught:
        list(fastio.open(path, **options))
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value) and error.cause.removeprefix("it ") in str(error)
    assert str(path) not in error.cause and error.path == str(path)
    return error


def test_a_refusal_has_its_file_and_record(tmp_path):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(frame(pickle.dumps(1)) + frame(pickle.dumps(range(3))))
    error = raised(path)
    assert type(error) is fastio.FormatError and error.index == 1
    assert error.cause.startswith("the pickle holds builtins.range")


def test_a_bad_line_has_its_record(tmp_path):
    (tmp_path / "a.jsonl").write_text("1\n\n{\n")
    error = raised(tmp_path / "a.jsonl")
    assert error.index == 1 and error.cause.startswith("bad JSON") and "line 3" in str(error)


@pytest.mark.parametrize("format", ["fio", "hdf5", "npz", "lmdb", "tfrecord", "datasaver", None])
def test_a_foreign_file_is_named_by_each_format(tmp_path, format):
    (tmp_path / "a").write_bytes(bytes(range(1, 200)))
    assert raised(tmp_path / "a", format=format).index in (None, 0)


@pytest.mark.parametrize("writable", [True, False])
def test_damage_in_a_compressed_file_names_that_file(tmp_path, monkeypatch, writable):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache") if writable else "/dev/null")
    path = tmp_path / "a.tfrecord.gz"
    path.write_bytes(gzip.compress(frame(b"first") + frame(b"second").replace(b"sec", b"bea")))
    assert raised(path, codec="raw").index == 1


def test_trouble_with_the_caches_copy_names_the_users_file(tmp_path, monkeypatch, io):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    np.savez_compressed(tmp_path / "a.npz", x=np.arange(10_000))
    ds = fastio.open(tmp_path / "a.npz", io=io)
    next((tmp_path / "cache").glob("*/unpacked*")).write_bytes(b"")
    with pytest.raises(fastio.CorruptDataError, match="cache's copy") as caught:
        ds.batch([9000])
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "a.npz"), 9000)
    shutil.rmtree(tmp_path / "cache")
    assert fastio.open(tmp_path / "a.npz")[9000]["x"] == 9000
