"""Indexes of version 1, and states that were saved on them. The samples are never made again."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fastio
from fastio._formats.base import size_and_stamp
from tests.oracles import PlainFio

SAMPLES = Path(__file__).parents[1] / "data" / "index-1"
STATES = json.loads((SAMPLES / "states.json").read_text())
DOCUMENTS = [list(range(10 * n, 10 * n + 1 + n % 4)) for n in range(8)]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))


@pytest.mark.parametrize(("name", "field"), [("parquet", "ids"), ("lines", "ids"), ("tars", "npy")])
def test_its_records_and_windows_are_read(name, field):
    ds = fastio.open(f"{name}.index")
    assert ds.lengths(field).tolist() == list(map(len, DOCUMENTS))
    assert [list(record[field]) for record in ds] == DOCUMENTS
    windows = ds.windows(5).batch(range(4))[field]
    assert windows.ravel().tolist() == np.concatenate(DOCUMENTS).tolist()


def test_its_listing_is_read():
    ds = fastio.open("classes.index")
    assert ds.metadata["classes"] == ["even", "odd"]
    assert [(list(x), label) for x, label in ds] == [(DOCUMENTS[n], n % 2) for n in (0, 2, 1, 3)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", STATES)
def test_its_state_resumes(name):
    loader = fastio.Loader(fastio.open(f"{name}.index"), 2, shuffle="shards", seed=1, index="i")
    loader.load_state_dict(STATES[name]["state"])
    batch = next(iter(loader))
    assert batch[-1 if name == "classes" else "i"].tolist() == STATES[name]["then"]


def test_an_objects_stamp_stays_the_same():
    """With another, every stored index of a bucket would take its shards for changed."""
    source = SimpleNamespace(is_file=lambda: True, stamp=lambda: (3, 5))
    assert size_and_stamp([source]) == (3, 896943841653512092)


def test_the_specification_names_every_field():
    fastio.index("parquet", "new.index")
    page = (Path(__file__).parents[2] / "docs" / "index-format.md").read_text()
    *records, header = PlainFio("new.index").records
    parts = [*records, header, header["options"], header["shards"], *header["shards"]["traits"]]
    assert [name for part in parts for name in part if f"`{name}`" not in page] == []
