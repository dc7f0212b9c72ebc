"""Links, virtual datasets and external storage."""

import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastio
from fastio import FormatError

X = np.arange(1, 9).reshape(4, 2)


def source(path, values=X):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["x"] = values


def link(group, name, path):
    group[name] = h5py.ExternalLink(path, "x")


def virtual(group, name, path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(path, "x", X.shape)
    group.create_virtual_dataset(name, layout)


def storage(group, name, path):
    with h5py.File(os.path.join(os.path.dirname(group.file.filename), path)) as file:
        at = file["x"].id.get_offset()
    parts = [(path, at, 24), (path, at + 24, h5py.h5f.UNLIMITED)]
    group.create_dataset(name, X.shape, X.dtype, external=parts)


# A dataset's name, the options that make records of it, and its values in those.
RECORDS = {
    "rows": ("x", {}, lambda ds: [record["x"] for record in ds]),
    "fields": ("g/x", {"fields": "g/x"}, lambda ds: [record["g/x"] for record in ds]),
    "numbered": ("0", {}, lambda ds: ds[0]),
    "child": ("x", {"record": "group"}, lambda ds: ds[0]),
    "group": ("g/x", {"record": "group", "fields": "x"}, lambda ds: ds[0]["x"]),
    "file": ("g/x", {"record": "file"}, lambda ds: ds[0]["g/x"]),
}
each_way = pytest.mark.parametrize("way", [link, virtual, storage])
each_record = pytest.mark.parametrize("record", RECORDS)


def write(way, path, record="rows", name="d/a.h5"):
    os.makedirs("d", exist_ok=True)
    with h5py.File(name, "w") as file:
        way(file, RECORDS[record][0], path)


def read(record="rows", name="d/a.h5", **options):
    _, own, values = RECORDS[record]
    ds = pickle.loads(pickle.dumps(fastio.open(name, **own, **options)))
    return np.array(values(ds)).tolist()


@each_way
@each_record
def test_a_file_below_its_folder_is_read_from_any_working_folder(make, way, record):
    source("d/parts/b.h5")
    source("parts/b.h5", -X)
    write(way, "parts/b.h5", record)
    assert read(record) == X.tolist()


@each_way
@each_record
def test_a_file_outside_its_folder_needs_external(make, way, record):
    source("d2/b.h5")
    os.mkdir("d")
    os.symlink("../d2", "d/link")
    for path in ("../d2/b.h5", os.path.abspath("d2/b.h5"), "link/b.h5"):
        write(way, path, record)
        with pytest.raises(FormatError, match=r"a\.h5.*b\.h5, which is outside.*external=True"):
            read(record)
        assert read(record, external=True) == X.tolist()
        os.remove("d/a.h5")


@each_way
@pytest.mark.parametrize("first", [link, virtual])
def test_a_file_in_the_folder_leads_no_further(make, first, way):
    source("b.h5")
    write(way, os.path.abspath("b.h5"), name="d/between.h5")
    write(first, "between.h5")
    with pytest.raises(FormatError, match="external=True"):
        read()
    assert read(external=True) == X.tolist()


@each_way
@each_record
def test_a_missing_file_is_not_zeros_and_is_not_dropped(make, way, record):
    source("d/b.h5")
    write(way, "b.h5", record)
    os.remove("d/b.h5")
    with pytest.raises(FormatError, match=r"a\.h5.*b\.h5, which is missing"):
        read(record)


@each_way
def test_a_file_that_goes_after_the_open_is_not_zeros(make, way):
    source("d/b.h5")
    write(way, "b.h5")
    ds = fastio.open("d/a.h5")
    os.remove("d/b.h5")
    with pytest.raises(FormatError, match="missing"):
        ds[0]


@pytest.mark.parametrize("way", [virtual, storage])
def test_a_source_that_is_too_short_raises(make, way):
    source("d/b.h5")
    write(way, "b.h5")
    source("d/b.h5", X[:2])
    with pytest.raises(FormatError, match=r"does not fit its source|cut short"):
        read()


def test_fields_can_leave_out_what_is_missing_or_outside(make):
    source("b.h5")
    source("d/a.h5")
    with h5py.File("d/a.h5", "a") as file:
        link(file, "far", "../b.h5")
        virtual(file, "gone", "gone.h5")
    for options in ({}, {"record": "file"}):
        assert np.array_equal(fastio.open("d/a.h5", fields="x", **options).column("x").squeeze(), X)


def test_a_folder_of_links_to_blobs_is_one_folder(make):
    source("d/b.h5")
    write(virtual, "b.h5")
    os.mkdir("blobs")
    for name in "ab":
        shutil.move(f"d/{name}.h5", f"blobs/{name}")
        os.symlink(f"../blobs/{name}", f"d/{name}.h5")
    assert read() == X.tolist()


def test_every_name_of_a_dataset_is_a_field(make):
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = X
        file["hard"], file["soft"], file["g/up"] = file["g/x"], h5py.SoftLink("/g/x"), file
    assert fastio.open("a.h5").fields == ["g/x", "hard", "soft"]
    assert list(fastio.open("a.h5", record="group")[0]) == ["x"]


def test_a_series_of_sources_is_checked_to_its_end(make):
    for k in range(3):
        source(f"d/p{k}.h5", X + k)
    space = h5py.h5s.create_simple((0, 2), (h5py.h5s.UNLIMITED, 2))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (4, 1), (4, 2))
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_virtual(space, b"p%b.h5", b"x", h5py.h5s.create_simple(X.shape))
    with h5py.File("d/a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT64, space, plist)
    assert read() == np.concatenate([X, X + 1, X + 2]).tolist()
    source("b.h5")
    os.symlink("../b.h5", "d/p3.h5")
    with pytest.raises(FormatError, match="external=True"):
        read()


def test_sources_beyond_the_descriptors_are_not_zeros(program):
    layout = h5py.VirtualLayout((80,), np.int64)
    for k in range(80):
        source(f"{k}.h5", [1])
        layout[k : k + 1] = h5py.VirtualSource(f"{k}.h5", "x", (1,))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert fastio.open("all.h5").column("x").sum() == 80
    printed = program(
        """
        import resource, fastio
        ds = fastio.open("all.h5")
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            print(ds.batch(range(80))["x"].sum())
        except OSError as error:
            print(error)
        """
    )
    assert "Too many open files" in printed
