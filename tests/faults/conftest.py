import pytest

from fastio._formats.fio import writer
from fastio._storage import disk
from tests.faults.jobs import JOBS
from tests.faults.simulated_disk import Disk


@pytest.fixture(params=JOBS, ids=str)
def job(request, monkeypatch):
    """Each kind of saver, with its upkeep due after kilobytes rather than megabytes."""
    monkeypatch.setattr(writer, "COMMIT_BYTES", 9000)
    monkeypatch.setattr(writer, "MAINTENANCE_BYTES", 700)
    monkeypatch.setattr(writer, "INDEX_ENTRIES", 9)
    monkeypatch.setattr(writer, "MAX_SCHEMAS", 4)
    return request.param


@pytest.fixture
def new_disk(tmp_path, monkeypatch):
    """Makes a simulated disk with an empty folder, and sends every saver's system calls to it."""

    def new_disk(rng):
        simulated = Disk(tmp_path / "cache", rng)
        monkeypatch.setattr(disk, "os", simulated)
        return simulated

    return new_disk
