import os
import pickle
import random
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

import fastio
from fastio._formats.hdf5 import library
from fastio.compat import HDF5Dataset, get_loaders, get_num_in_shard, getitem_func


def write(path, first, rows=4, **options):
    with h5py.File(path, "w") as file:
        images = np.random.default_rng(first).integers(0, 256, (rows, 3, 2, 5), "u1")
        file.create_dataset("data", data=images, **options)
        file["label"] = np.arange(first, first + rows)
    return str(path)


@pytest.fixture
def paths(tmp_path):
    options = [{}, {"compression": "gzip"}]
    return [write(tmp_path / f"p{k:02}.h5", 10 * k, **options[k % 2]) for k in range(5)]


def label_of(file, index):
    return {"sample": 0, "label": int(file["label"][index])}


def labels(ds):
    return [int(item["label"]) for item in ds]


def test_shards_are_sorted_then_shuffled_by_the_seed(paths):
    ds = HDF5Dataset(paths[::-1], label_of, {}, shuffle_shards=False)
    assert (ds.ps, ds.num_per_shard, len(ds), ds[-1]["label"]) == (paths, 4, 20, 43)
    order = list(range(5))
    random.Random(7).shuffle(order)
    for getitem in (label_of, getitem_func):
        ds = pickle.loads(pickle.dumps(HDF5Dataset(paths, getitem, None, seed=7)))
        assert labels(ds) == [10 * k + row for k in order for row in range(4)]


def test_faces_are_read_natively_as_channels_last_rgb(paths, monkeypatch):
    monkeypatch.setattr(library.Handle, "get", lambda self: pytest.fail("h5py was asked"))
    ds = HDF5Dataset(paths, getitem_func, {}, shuffle_shards=False)
    order = [7, 0, 5, 7, 19]
    (batch,) = DataLoader(ds, batch_sampler=[order])
    for index, sample in zip(order, batch["sample"], strict=True):
        with h5py.File(paths[index // 4]) as file:
            wanted = file["data"][index % 4][::-1].transpose(1, 2, 0)
            for found in (sample, ds[index]["sample"], getitem_func(file, index % 4)["sample"]):
                np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)
    assert batch["label"].tolist() == [13, 0, 11, 13, 43]


@pytest.mark.parametrize("getitem", [label_of, getitem_func])
def test_both_transforms_are_applied(paths, getitem):
    ds = HDF5Dataset(paths, getitem, {}, lambda sample: "seen", lambda label: -label, False)
    assert ds[5] == ds.__getitems__([5])[0] == {"sample": "seen", "label": -11}


def test_an_overridden_getitem_is_used_for_batches(paths):
    class Labels(HDF5Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["label"] + 100

    ds = Labels(paths, getitem_func, {}, shuffle_shards=False)
    assert next(iter(DataLoader(ds, 2))).tolist() == [100, 101]


def test_a_file_is_opened_once_and_not_for_every_item(paths):
    opened = []
    counts = {os.path.basename(path): 4 for path in paths}
    ds = HDF5Dataset(paths, getitem_func, counts, opener=lambda p: opened.append(p) or h5py.File(p))
    assert len(labels(ds) + labels(ds)) == 40
    assert sorted(opened) == paths


def test_more_shards_than_descriptors(tmp_path):
    image = Path(write(tmp_path / "model", 0)).read_bytes()
    limit = len(os.listdir("/dev/fd")) + 100
    paths = [tmp_path / f"{number}.h5" for number in range(limit)]
    for path in paths:
        path.write_bytes(image)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        assert labels(HDF5Dataset(paths, label_of, {})) == [0, 1, 2, 3] * limit
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_only_the_last_shard_may_be_shorter(paths, tmp_path):
    short = write(tmp_path / "p99.h5", 0, 3)
    with pytest.warns(UserWarning, match=r"p99\.h5: it has 3 rows"):
        assert HDF5Dataset.filter_smaller_shards([short, *paths]) == (paths, 4)
    for name, rows in (("p02b.h5", 3), ("p99.h5", 5)):
        with pytest.raises(ValueError, match=rf"{name} has {rows} rows but .*p00\.h5 has 4"):
            HDF5Dataset([*paths, write(tmp_path / name, 0, rows)], label_of, {})


def test_no_shards_and_missing_shards_raise(paths):
    with pytest.raises(ValueError, match="empty"):
        HDF5Dataset([], label_of, {})
    with pytest.raises(ValueError, match=r"gone\.h5 is missing"):
        HDF5Dataset([*paths, "gone.h5"], label_of, {"gone.h5": 4})


def test_rows_are_counted_where_they_are_not_given(paths, tmp_path):
    assert get_num_in_shard(paths[0], {"p00.h5": 2}) == 2
    assert get_num_in_shard(paths[1], {"p00.h5": 2}) == 4
    with h5py.File(tmp_path / "numbered.h5", "w") as file:
        file["0"] = file["1"] = np.zeros(9)
    assert get_num_in_shard(tmp_path / "numbered.h5", {}) == 2
    counts = {"p00.h5": 2, "p01.h5": 2}
    assert labels(HDF5Dataset(paths[:2], getitem_func, counts, shuffle_shards=False)) == [
        0,
        1,
        10,
        11,
    ]
    with pytest.raises(ValueError, match=r"p00\.h5 has 4 rows, but files_and_shards says 1,500"):
        HDF5Dataset(paths[:1], getitem_func, {"p00.h5": 1500})


@pytest.mark.parametrize("getitem", [label_of, getitem_func])
def test_a_shard_that_was_replaced_is_not_read(paths, getitem):
    pickled = pickle.dumps(HDF5Dataset(paths[:1], getitem, {}))
    write(paths[0], 50, 9)
    with pytest.raises(fastio.CorruptDataError, match="replaced"):
        pickle.loads(pickled)[0]


@pytest.mark.parametrize("as_prefix", [lambda folder: f"{folder}/", Path])
def test_loaders_split_by_file_name_and_use_the_given_function(tmp_path, as_prefix):
    folder = tmp_path / "p01 [runs]"  # which must not make every file a test file
    folder.mkdir()
    for k in range(4):
        write(folder / f"p{k:02}.h5", 10 * k)
    options = {"batch_size": 3, "num_workers": 0, "use_gpu": False, "transform_label": abs}
    train, test = get_loaders({}, as_prefix(folder), ["p01", "p03"], label_of, **options)
    assert [batch["label"].tolist() for batch in test] == [[10, 11, 12], [13, 30, 31], [32, 33]]
    passes = [[batch["label"].tolist() for batch in train] for _ in range(8)]
    assert np.shape(passes) == (8, 2, 3) and len(set(map(str, passes))) > 1
    assert set(np.ravel(passes)) <= {0, 1, 2, 3, 20, 21, 22, 23}
    assert next(iter(train))["sample"].tolist() == [0, 0, 0]
    assert get_loaders({}, as_prefix(folder), "p01", label_of, num_workers=1)[0].pin_memory
    with pytest.raises(ValueError, match=r"4 files match .* and 0 of them"):
        get_loaders({}, as_prefix(folder), ["p07"], label_of)


def test_getitem_func_takes_channels_2_1_0():
    file = {"data": np.arange(4).reshape(1, 4, 1, 1), "label": [0]}
    assert getitem_func(file, 0)["sample"].tolist() == [[[2, 1, 0]]]
