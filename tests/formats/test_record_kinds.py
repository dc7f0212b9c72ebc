"""What a record is: `record=`, `order=` and `group=`, and the errors that name them."""

import os
import pickle

import h5py
import lmdb
import numpy as np
import pytest

import fastio
from fastio import FormatError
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
    ("count", "arrays"),
    [
        (4, lambda k: {"x": np.ones((5, 2)), "sentiment": 30 + k}),
        (1, lambda k: {"x": np.ones((5, 2)), "label": 0}),
        (2, lambda k: {"x": np.ones((5, 2)), "caption": np.bytes_(b"a cat")}),
        (3, lambda k: {"x": np.ones((3, 16, 16))}),
        (2, lambda k: {"x": np.ones((32, 24, 3))}),
        (2, lambda k: {"x": np.ones((80, 50 + k))}),
    ],
)
def test_files_that_look_like_samples_raise(make, suffix, count, arrays):
    for k in range(count):
        WRITERS[suffix](f"{k}.{suffix}", arrays(k))
    with pytest.raises(FormatError, match=f"0.{suffix}: .*record='file'.*record='row'"):
        fastio.open(".")
    assert len(fastio.open(".", record="row")) == count * len(arrays(0)["x"])
    for k, record in enumerate(fastio.open(".", record="file")):
        np.testing.assert_equal(record, arrays(k))


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize(
    "arrays",
    [
        lambda k: {"x": np.ones((5 + k, 2)), "mean": 0.5, "shard_id": k, "rows": 5 + k},
        lambda k: {"x": np.ones((5, 2)), "num_labels": 2, "y_std": 0.5, "rate": 16000},
        lambda k: {"x": np.ones((20, 8, 8))},
        lambda k: {"x": np.ones((20, 1024, 3))},
    ],
)
def test_shards_of_rows_open_unasked(make, suffix, arrays):
    for k in range(4):
        WRITERS[suffix](f"{k}.{suffix}", arrays(k))
    assert len(fastio.open(".")) == sum(len(arrays(k)["x"]) for k in range(4))


@pytest.mark.parametrize(
    "shapes",
    [
        {"a": (9, 4), "b": (9,)},
        {"X": (9, 4), "y": (9, 4)},
        {"noisy": (9, 4), "clean": (9, 4)},
        {"trainImages": (9, 4), "trainMasks": (9, 4)},
        {"inputs/0": (9, 4), "targets/0": (9, 4)},
    ],
)
def test_inputs_and_labels_do_not_pass_for_shards(make, shapes):
    paths = [f"{name}.npy" for name in shapes]
    make(dict.fromkeys(paths, ""))
    for k, (path, shape) in enumerate(zip(paths, shapes.values(), strict=True)):
        np.save(path, np.full(shape, k))
    for source in (paths, "**/*.npy"):
        with pytest.raises(FormatError, match=r"fastio\.merge.*record='row'"):
            fastio.open(source)
    assert len(fastio.open(paths, record="row")) == 18
    record = fastio.merge({"x": fastio.open(paths[0]), "y": fastio.open(paths[1])})[8]
    assert (record["x"].max(), record["y"].min()) == (0, 1)


@pytest.mark.parametrize("names", [("train", "val"), ("a", "b"), ("data", "more_data")])
def test_a_list_of_alike_files_is_taken_as_written(make, names):
    for name in names:
        np.save(name, np.ones((9, 4)))
    assert len(fastio.open([f"{name}.npy" for name in names])) == 18


def save_in_turn(*arrays, save=np.save):
    with open("a.npy", "wb") as file:
        for array in arrays:
            save(file, array)


def test_arrays_after_the_first_are_read_or_raise(make):
    save_in_turn([[1, 2], [3, 4]], np.zeros((0, 2), int), [[5, 6]])
    with pytest.raises(FormatError, match=r"a\.npy: a second array.*record='row'"):
        fastio.open("a.npy")
    with pytest.raises(FormatError, match="a second array"):
        fastio.open("a.npy", record="file")[0]
    assert_reads(fastio.open("a.npy", record="row"), list(np.arange(1, 7).reshape(3, 2)))


@pytest.mark.parametrize(
    ("first", "save", "cause"),
    [
        ([0.5], np.save, "not rows of one kind"),
        (np.array([None]), np.save, "second array follows its array of objects"),
        ([1], np.savez, "second zip"),
    ],
)
def test_arrays_that_cannot_be_joined_raise(make, first, save, cause):
    save_in_turn(first, [2], save=save)
    with pytest.raises(FormatError, match=cause):
        fastio.open("a.npy", record="row")


def test_rows_that_the_header_does_not_count_raise(make):
    save_in_turn([1, 2])
    with open("a.npy", "ab", buffering=0) as file:
        file.write(bytes(8))
        assert list(fastio.open("a.npy")) == [1, 2]
        file.write(np.int64(3).tobytes())
    with pytest.raises(fastio.CorruptDataError, match=r"16 bytes follow.*partial=True"):
        fastio.open("a.npy")
    assert list(fastio.open("a.npy", partial=True)) == [1, 2]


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
    with pytest.raises(FormatError, match=r"and 9 more.*record='group'"):
        fastio.open("a.h5")


@pytest.mark.parametrize(
    ("names", "shape", "count"),
    [
        (["img_0", "img_1"], (4, 4), 2),
        (["1", "2", "3"], (4,), 3),
        (["cat.jpg", "dog.jpg"], (4,), 2),
        ([f"{a}{b}" for a in "abcd" for b in "abcd"], (4, 4), 16),
        ([f"P{a}{b}" for a in "ABCDEFGH" for b in range(8)], (4,), 64),
        (["alice/image", "alice/mask", "bob/image", "bob/mask"], (4,), 2),
        (["alice/in/image", "alice/mask", "bob/in/image"], (4,), 2),
    ],
)
@pytest.mark.parametrize("group", ["", "data/all"])
def test_children_that_look_like_samples_raise(make, names, shape, count, group):
    write_h5("a.h5", {f"{group}/{name}": np.ones(shape) for name in names})
    advice = f"record='group' with group='{group}'" if group else "record='group' reads"
    with pytest.raises(FormatError, match=f"a.h5: .*{advice}.*fields=.*record='row'"):
        fastio.open("a.h5")
    with pytest.raises(FormatError, match=f"no field 'image'.*{advice}"):
        fastio.open("a.h5", fields="image")
    assert len(list(fastio.open("a.h5", record="group", group=group))) == count
    assert len(fastio.open("a.h5", record="row")) == 4


@pytest.mark.parametrize(
    "datasets",
    [
        {f"feature_{k}": np.ones(4) for k in range(5)} | {"weight": np.ones(4)},
        {f"view_{k}": np.ones((4, 2)) for k in range(3)} | {"label": np.ones(4)},
        dict.fromkeys(["x1", "x2"], np.ones(4)),
        dict.fromkeys(["image", "mask", "depth"], np.ones((4, 2, 2))),
        dict.fromkeys(["camera/time", "camera/image", "lidar/time", "lidar/points"], np.ones(4)),
    ],
)
def test_the_datasets_of_a_table_open_unasked(make, datasets):
    write_h5("a.h5", datasets)
    assert fastio.open("a.h5").fields == sorted(datasets)


@pytest.mark.parametrize("options", [{}, {"compression": "lzf"}])
def test_a_split_is_chosen_by_its_fields_or_its_group(make, options):
    write_h5(
        "a.h5", {"train/x": [1, 2], "test/x": [3, 4], "few/0": [5], "few/1": [6, 7]}, **options
    )
    with pytest.raises(
        FormatError, match=r"test, train have the same members.*group=.train.*fields="
    ):
        fastio.open("a.h5")
    assert fastio.open("a.h5", fields="train/x").column("train/x").tolist() == [1, 2]
    for group, values in {"train": [1, 2], "test": [3, 4]}.items():
        assert_reads(fastio.open("a.h5", group=group), [{"x": np.int64(k)} for k in values])
    assert_reads(fastio.open("a.h5", group="few"), [np.array([5]), np.array([6, 7])])
    with pytest.raises(FormatError, match="no group 'val'; its root has few, test, train"):
        fastio.open("a.h5", group="val")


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
def test_keys_without_leading_zeros_need_an_order(make, count, key):
    write_lmdb({key % k: b"\xff%d" % k for k in range(count)} | {b"__len__": b"\xff"})
    with pytest.raises(FormatError, match=r"data\.mdb: .*order='numeric'.*order='key'"):
        fastio.open("a.lmdb")
    assert list(fastio.open("a.lmdb", order="key").keys) == sorted(key % k for k in range(count))
    assert list(fastio.open("a.lmdb", order="numeric")) == [b"\xff%d" % k for k in range(count)]


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ([b"001", b"002", b"010", b"length"], 3),
        ([b"001", b"002", b"num-samples"], 2),
        ([b"alice", b"bob", b"num-samples"], 2),
        ([b"001", b"002", b"meta"], 2),
        ([b"height", b"length", b"width"], 3),
        ([b"train-1", b"train-2", b"train-3", b"val-1"], 4),
    ],
)
def test_only_a_count_beside_numbered_keys_is_left_out(make, keys, kept):
    write_lmdb(dict.fromkeys(keys, b"\xff\xff"))
    assert list(fastio.open("a.lmdb").keys) == keys[:kept]


def test_the_entries_of_one_number_are_a_record_with_a_codec_each(make):
    entries = {b"image-%09d" % k: b"\xff\xd8%d" % k for k in range(1, 200)}
    entries |= {b"label-%09d" % k: pickle.dumps([k]) for k in range(1, 200)}
    write_lmdb(entries | {b"num-samples": b"199"})
    for options in ({}, {"order": "numeric"}, {"codec": bytes}):
        with pytest.raises(FormatError, match=r"image-.*label-.*record='group'.*record='row'"):
            fastio.open("a.lmdb", **options)
    assert len(fastio.open("a.lmdb", codec="raw", record="row")) == 398
    ds = fastio.open("a.lmdb", record="group")
    assert_reads(ds, [{"image": b"\xff\xd8%d" % k, "label": [k]} for k in range(1, 200)])
    assert ds.index_of(7) == 6 and ds.select("label").batch([0, 8])["label"].tolist() == [[1], [9]]


@pytest.mark.parametrize("count", [2, 127, 300])
@pytest.mark.parametrize(
    "key", ["{field}_{k}", "{k:06}.{field}", "n{k}_7.{field}", "{word}_{field}", "{field}/{word}"]
)
def test_pairs_are_found_however_their_keys_are_spelt(make, key, count):
    words = ["".join(chr(ord("a") + int(digit)) for digit in str(k)) + "q" for k in range(count)]
    write_lmdb(
        {
            key.format(field=field, k=k, word=word).encode(): b"\xff%d" % k
            for k, word in enumerate(words)
            for field in ("image", "label")
            if (k, field) != (100, "label")
        }
    )
    with pytest.raises(FormatError, match="record='group'"):
        fastio.open("a.lmdb")
    ds = fastio.open("a.lmdb", record="group")
    assert len(set(ds.keys)) == count and ds.fields == ["image", "label"]
    assert all(record["image"] == record.get("label", b"\xff100") for record in ds)


def test_an_entry_of_no_group_is_metadata_unless_it_may_be_data(make):
    write_lmdb({b"x-1": b"\xff1", b"y-1": b"\xff2", b"x-2": b"\xff3", b"mean": b"\xff4"})
    ds = fastio.open("a.lmdb", record="group")
    assert ds[1] == {"x": b"\xff3"} and ds.metadata == {"mean": b"\xff4"}
    write_lmdb({b"x-last": b""})
    with pytest.raises(FormatError, match=r"not b'x-last'; record='row'"):
        fastio.open("a.lmdb", record="group")
    write_lmdb({b"x_01": b""})
    with pytest.raises(FormatError, match="same field"):
        fastio.open("a.lmdb", record="group")
