import os

import pytest

import fastio
from tests.saving.support import documents


@pytest.fixture(autouse=True)
def _quick_disk(monkeypatch):
    """No test here cuts the power."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


@pytest.fixture
def ds(save):
    return fastio.open(save(documents(100)))


@pytest.fixture(params=["out.fio", "out.parquet", "fio", "parquet"])
def to(request, tmp_path):
    """The arguments that say where to save, for each kind of file and of folder."""
    if "." in request.param:
        return {"path": tmp_path / request.param}
    size = 14_500 if request.param == "fio" else 600
    return {"path": tmp_path / "out", "format": request.param, "shard_size": size}


@pytest.fixture(params=["fio", "parquet"])
def folder(request, tmp_path):
    return {"path": tmp_path / "out", "format": request.param}
