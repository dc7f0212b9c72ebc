"""States that hold digests of their shards, as the last build of release 0.1 saved them."""

import json
import shutil
from pathlib import Path

import pytest

import fastio

SAMPLES = Path(__file__).parent.parent / "data" / "release-0.1-digests"
OPENED = {
    "lines": lambda: fastio.open("lines"),
    "a subset": lambda: fastio.open("lines").subset([5, 0, 3, 1, 2]),
    "class folders": lambda: fastio.open("one", "files"),
    "a list of folders": lambda: fastio.open(["one", "two"], "files"),
    "a glob of folders": lambda: fastio.open("one/*", "files"),
    "a glob of files": lambda: fastio.open("one/*/*.bin", "files"),
    "a list of files": lambda: fastio.open([f"one/b/{k}.bin" for k in (2, 0, 1)], "files"),
    "partitions": lambda: fastio.open("hive"),
}


def loader_of(name):
    return fastio.Loader(OPENED[name](), 1, seed=3)


def rest(loader):
    """Each record's first field, since labels and Hive's values are not what is being pinned."""
    return [(b["y"] if isinstance(b, dict) else b[0]).tolist() for b in loader]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES / "files", tmp_path / "files"))
    return json.loads((SAMPLES / "states.json").read_text())


@pytest.mark.parametrize("name", OPENED)
def test_it_resumes_on_a_copy_of_its_files(saved, name):
    loader = loader_of(name)
    loader.load_state_dict(saved[name]["state"])
    assert rest(loader) == saved[name]["then"]


@pytest.mark.parametrize("name", OPENED)
def test_it_is_refused_once_the_files_have_changed(saved, name):
    Path("one/b/0.bin").write_text("other")
    Path("lines/0.jsonl").write_text('{"y": 9}\n' * 3)
    shutil.copy("hive/month=02/a.parquet", "hive/month=01/a.parquet")
    with pytest.raises(ValueError, match="other content"):
        loader_of(name).load_state_dict(saved[name]["state"])
