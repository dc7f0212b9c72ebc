"""What a record is does not depend on where its file lies."""

import tarfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio import FormatError
from tests.formats.tables import written
from tests.formats.test_tar import with_links
from tests.remote.mocks import Web


@pytest.fixture
def web(make):
    with Web(Path.cwd()) as server:
        yield server.url


def test_records_that_are_put_together(make, web):
    link = tarfile.LNKTYPE, "0.cls"
    make({"a.tar": with_links({"0.txt": b"a", "1.txt": b"b", "0.cls": b"7", "1.cls": link})})
    make({"b.tar": with_links({"1.json": b"1", "0.json": b"0"})})
    make({"a.arrow": b"".join(written("stream", pa.table({"x": [k]}), 1) for k in (1, 2))})
    make({f"{k}.parquet": written("parquet", pa.table({"x": [k]}), 1) for k in (1, 0.5)})
    with open("a.npy", "wb") as file:
        np.save(file, [1])
        np.save(file, [2])
    tars = [fastio.open(f"{web}/{name}.tar") for name in "ab"]
    with pytest.raises(ValueError, match="by='key'"):
        fastio.merge(tars)
    assert fastio.merge(tars, by="key")[1] == {"txt": "b", "cls": 7, "json": 1}
    assert fastio.open(f"{web}/a.arrow").column("x").tolist() == [1, 2]
    assert fastio.open([f"{web}/1.parquet", f"{web}/0.5.parquet"]).column("x").tolist() == [1, 0.5]
    assert list(fastio.open(f"{web}/a.npy", record="row")) == [1, 2]


@pytest.mark.parametrize("way", ["link", "virtual", "storage"])
def test_an_hdf5_file_reads_no_local_file(web, tmp_path, way):
    with h5py.File(local := str(tmp_path / "b.h5"), "w") as file:
        file["x"] = [1, 2]
    with h5py.File("a.h5", "w") as file:
        file["x"] = [3, 4]
        if way == "link":
            file["y"] = h5py.ExternalLink(local, "x")
        elif way == "storage":
            file.create_dataset("y", (2,), "u1", external=local)
        else:
            layout = h5py.VirtualLayout((2,), "i8")
            layout[:] = h5py.VirtualSource(local, "x", (2,))
            file.create_virtual_dataset("y", layout)
    for options in ({}, {"external": True}, {"record": "file"}, {"record": "group"}):
        with pytest.raises(FormatError, match=r"'y' lies in other files.*fields="):
            list(fastio.open(f"{web}/a.h5", **options))
    assert fastio.open(f"{web}/a.h5", fields="x")[1] == {"x": 4}
