"""What a record is: `record=`, `order=` and `classes=`, and the warnings that name them."""

import os
import pickle

import h5py
import lmdb
import numpy as np
import pytest

import fastio
from fastio import FormatError, LayoutWarning
from tests.formats.support import assert_reads


def write_h5(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file.create_dataset(name, data=value, **(options if np.ndim(value) else {}))


def write_lmdb(entries):
    with lmdb.open("a.lmdb", map_size=2**26) as environment, environment.begin(write=True) as txn:
        for key, value in entries.items():
            txn.put(key, value)


WRITERS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "h5": write_h5,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_is_a_record_at_any_depth(make, suffix):
    make(
        {
            "d/README.md": "",
            "d/b/stats.json": "{}",
            "d/.ipynb_checkpoints/0." + suffix: "x",
            "d/a/.keep": "",
        }
    )
    names = [f"a/2.{suffix}", f"a/10.{suffix}", f"b/1.{suffix}"]
    arrays = [{"x": np.arange(2 * k + 2).reshape(2, -1).T, "y": np.int64(k)} for k in range(3)]
    for name, values in zip(names, arrays, strict=True):
        WRITERS[suffix](f"d/{name}", values)
    for source in ("d", f"d/*/*.{suffix}", [f"d/{name}" for name in names]):
        ds = pickle.loads(pickle.dumps(fastio.open(source, record="file")))
        assert list(ds.keys) == names and ds.batch([2, 0])["y"].tolist() == [2, 0]
        assert [record["x"].tolist() for record in ds] == [a["x"].tolist() for a in arrays]
    assert list(fastio.open("d", record="file", fields="y", exclude="10.*")[1]) == ["y"]
    with pytest.raises(FormatError, match="record='file'"):
        fastio.open("d")

    os.truncate(f"d/{names[1]}", 40)
    with pytest.raises(fastio.FastioError) as caught:
        ds.batch([0, 1])
    assert (caught.value.path, caught.value.index) == (os.path.abspath(f"d/{names[1]}"), 1)


def test_an_npy_file_is_its_array(make):
    arrays = [np.ones((2, 3), "f4"), np.asfortranarray(np.arange(6, dtype="f4").reshape(3, 2))]
    for k, array in enumerate(arrays):
        np.save(f"{k}.npy", array)
    ds = fastio.open(".", record="file")
    assert [record.tolist() for record in ds] == [array.tolist() for array in arrays]
    assert ds.batch([1, 0]).shape == (2, 3, 3) and ds.lengths(0).tolist() == [2, 3]


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize(
    ("arrays", "warns"),
    [
        (lambda k: {"x": np.ones((5, 2)), "age": 30 + k}, True),
        (lambda k: {"x": np.ones((5, 2)), "label": 0}, True),
        (lambda k: {"x": np.ones((3, 16, 16))}, True),
        (lambda k: {"x": np.ones((32, 24, 3))}, True),
        (lambda k: {"x": np.ones((5 + k, 2)), "mean": 0.5, "shard_id": k, "n": 5 + k}, False),
        (lambda k: {"x": np.ones((20, 8, 8))}, False),
        (lambda k: {"x": np.ones((20, 1024, 3))}, False),
    ],
)
def test_files_that_look_like_samples_warn(make, suffix, arrays, warns):
    for k in range(4):
        WRITERS[suffix](f"{k}.{suffix}", arrays(k))
    rows = len(fastio.open(".", record="row"))
    if warns:
        with pytest.warns(LayoutWarning, match="record='file'"):
            assert len(fastio.open(".")) == rows
    else:
        assert len(fastio.open(".")) == rows


@pytest.mark.parametrize(
    ("shapes", "warns"),
    [
        ({"a": (9, 4), "b": (9,)}, True),
        ({"train_images": (9, 4), "train_masks": (9, 4)}, True),
        ({"train": (9, 4), "val": (9, 4)}, False),
        ({"x_0": (9, 4), "x_1": (7, 5)}, False),
    ],
)
def test_inputs_and_labels_do_not_pass_for_shards(make, recwarn, shapes, warns):
    for name, shape in shapes.items():
        np.save(name, np.ones(shape))
    fastio.open(".", record="row")
    assert not recwarn
    fastio.open(".")
    assert ["fastio.merge" in str(warning.message) for warning in recwarn] == [True] * warns


def test_bytes_after_an_array_warn(make):
    with open("a.npy", "wb") as file:
        np.save(file, [1, 2])
        np.save(file, [3])
    with pytest.warns(LayoutWarning, match="136 bytes follow"):
        assert list(fastio.open("a.npy")) == list(fastio.open("a.npy", record="row")) == [1, 2]


@pytest.mark.parametrize("options", [{}, {"compression": "lzf"}])
def test_each_child_of_the_root_is_a_record(make, options):
    records = [{"in/x": np.arange(k + 1), "name": b"n%d" % k, "y": np.int64(k)} for k in range(12)]
    datasets = {
        f"case {k}/{name}": v for k, record in enumerate(records) for name, v in record.items()
    }
    write_h5("a.h5", datasets, **options)
    ds = fastio.open("a.h5", record="group")
    assert_reads(ds, records)
    assert ds.index_of("case 10") == 10
    assert fastio.open("a.h5", record="group", fields="y").batch([11, 2])["y"].tolist() == [11, 2]
    with pytest.raises(FormatError, match=r"and 6 more.*record='group'"):
        fastio.open("a.h5")


@pytest.mark.parametrize(
    ("datasets", "warns"),
    [
        ({f"img_{k}": np.ones((4, 4)) for k in range(3)}, True),
        ({f"s{k}/x": np.ones(4) for k in range(3)}, True),
        ({f"{name}/x": np.ones(4) for name in "abcdefgh"}, True),
        ({f"feature_{k}": np.ones(4) for k in range(5)} | {"label": np.ones(4)}, False),
        ({f"{name}/x": np.ones(4) for name in ("left", "right", "top")}, False),
        ({f"camera_{k}/image": np.ones((4, 2, 2)) for k in range(2)}, False),
    ],
)
def test_children_that_look_like_samples_warn(make, recwarn, datasets, warns):
    write_h5("a.h5", datasets)
    assert len(fastio.open("a.h5", record="row")) == 4 and not recwarn
    assert len(fastio.open("a.h5")) == 4
    assert ["record='group'" in str(warning.message) for warning in recwarn] == [True] * warns


def test_other_conventions_of_hdf5_are_named(make):
    write_h5("sparse.h5", {"X/data": np.ones(7), "X/indices": np.ones(7), "X/indptr": np.ones(3)})
    write_h5("matlab.h5", {"#refs#/a": np.ones(2), "cells": np.ones((1, 5))})
    write_h5("pandas.h5", {"df/axis0": np.ones(2), "df/block0_values": np.ones((9, 2))})
    with h5py.File("pandas.h5", "a") as file:
        file["df"].attrs["pandas_type"] = "frame"
    for name in ("sparse", "MATLAB", "pandas"):
        with pytest.raises(FormatError, match=f"h5: .*{name}"):
            fastio.open(f"{name.lower()}.h5")
    with pytest.raises(FormatError, match=r"no field 'X'.*sparse matrix"):
        fastio.open("sparse.h5", fields="X")


def test_netcdfs_placeholders_are_left_out_only_where_they_are_in_the_way(make):
    for name, sizes in {"a.nc": {"sample": 4}, "b.nc": {"sample": 4, "feature": 2}}.items():
        with h5py.File(name, "w") as file:
            file["x"] = np.ones((4, 2))
            for dimension, size in sizes.items():
                scale = file.create_dataset(dimension, (size,), ">f4")
                scale.make_scale("This is a netCDF dimension but not a netCDF variable.   4")
    assert (fastio.open("a.nc").fields, fastio.open("b.nc").fields) == (["sample", "x"], ["x"])


@pytest.mark.parametrize("count", [12, 1001, 30_000])
@pytest.mark.parametrize("key", [b"%d", b"img_%d.jpg"])
def test_keys_without_leading_zeros_warn_and_can_be_put_in_order(make, count, key):
    write_lmdb({key % k: b"\xff%d" % k for k in range(count)} | {b"__len__": b"\xff"})
    with pytest.warns(LayoutWarning, match="order='numeric'"):
        assert list(fastio.open("a.lmdb").keys) == list(fastio.open("a.lmdb", order="key").keys)
    assert list(fastio.open("a.lmdb", order="numeric")) == [b"\xff%d" % k for k in range(count)]


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ([b"001", b"002", b"010", b"length"], 3),
        ([b"001", b"002", b"num-samples"], 3),
        ([b"height", b"length", b"width"], 3),
        ([b"train-1", b"train-2", b"train-3", b"val-1"], 4),
    ],
)
def test_only_a_count_beside_numbered_keys_is_left_out(make, keys, kept):
    write_lmdb(dict.fromkeys(keys, b"\xff\xff"))
    assert list(fastio.open("a.lmdb").keys) == keys[:kept]


def test_a_released_pickle_still_counts_the_count(make):
    write_lmdb({b"1": b"\xff1", b"2": b"\xff2", b"length": b"\xff3"})
    files = fastio.open("a.lmdb")._reader.files
    state = {**files.__getstate__(), "counts": [3]}
    del state["samples"]
    files.__setstate__(state)
    assert files.shards()[0].count == 3


def test_the_entries_of_one_number_are_a_record_with_a_codec_each(make):
    entries = {b"image-%09d" % k: b"\xff\xd8%d" % k for k in range(1, 200)}
    entries |= {b"label-%09d" % k: pickle.dumps([k]) for k in range(1, 200)}
    write_lmdb(entries | {b"num-samples": b"199"})
    with pytest.warns(LayoutWarning, match="record='group'"):
        assert len(fastio.open("a.lmdb", codec="raw")) == 399
    ds = fastio.open("a.lmdb", record="group")
    assert_reads(ds, [{"image": b"\xff\xd8%d" % k, "label": [k]} for k in range(1, 200)])
    assert ds.index_of(7) == 6 and ds.select("label").batch([0, 8])["label"].tolist() == [[1], [9]]


def test_groups_of_keys_that_do_not_fit_are_named(make):
    write_lmdb({b"x-1": b"\xff1", b"y-1": b"\xff2", b"x-2": b"\xff3", b"mean": b"\xff4"})
    with pytest.warns(LayoutWarning, match="mean"):
        assert fastio.open("a.lmdb", record="group")[1] == {"x": b"\xff3"}
    write_lmdb({b"x_01": b""})
    with pytest.raises(FormatError, match="same field"):
        fastio.open("a.lmdb", record="group")


def test_every_format_takes_rows_and_refuses_what_it_lacks(make):
    make({"a.jsonl": "1\n"})
    assert len(fastio.open("a.jsonl", record="row")) == 1
    for record in ("group", "file", "rows"):
        with pytest.raises(ValueError, match="record must be 'row'"):
            fastio.open("a.jsonl", record=record)


def labels(ds):
    return dict(zip(ds.keys, (label for _, label in ds), strict=True))


def test_litter_is_no_record_and_no_class(make):
    make({"d/cat/a": "", "d/cat/._a": "", "d/cat/.b": "", "d/dog/c": "", "d/dog/Thumbs.db": ""})
    make({"d/.DS_Store": "", "d/dog/.ipynb_checkpoints/c": ""})
    expected = {"cat/.b": 0, "cat/a": 0, "dog/c": 1}
    assert labels(fastio.open("d", "files")) == expected
    assert list(fastio.open("d/dog/*", "files").keys) == ["c"]
    make({"d/.git/HEAD": ""})
    with pytest.warns(LayoutWarning, match=r"\.git is litter.*classes="):
        assert labels(fastio.open("d", "files")) == expected
    ds = fastio.open("d", "files", classes=[".git", "dog", "bird", "cat"])
    assert labels(ds) == {"cat/.b": 3, "cat/a": 3, "dog/c": 1}
    for classes, cause in (
        (["cat"], "does not list dog"),
        ("cat", "a list"),
        (["cat"] * 2, "once"),
    ):
        with pytest.raises(ValueError, match=cause):
            fastio.open("d", "files", classes=classes)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"d/class 2/a": "", "d/class 10/a": ""}, "classes="),
        ({"d/cat/a.png": "", "d/README.md": ""}, "README.md.*pattern="),
        ({"d/cat/a.png": "version https://git-lfs.github.com/spec/v1\n"}, "LFS"),
    ],
)
def test_a_folder_of_files_that_is_likely_misread_warns(make, files, cause):
    make(files)
    with pytest.warns(LayoutWarning, match=cause):
        assert len(fastio.open("d", "files")) == len(files)
