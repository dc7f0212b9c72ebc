"""Datasets that are slow to read row by row go through the cache, and no others do."""

import os

import h5py
import numpy as np
import pytest

import fastio
from fastio._formats.hdf5 import cached, chunks, library
from fastio._formats.hdf5.chunks import ChunkedColumn
from tests.formats.hdf5.test_placement import assert_as_h5py

ROWS = 6000
X = np.arange(ROWS * 128, dtype="f4").reshape(ROWS, 128)  # three blocks


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sum(path.stat().st_size for path in (tmp_path / "cache").rglob("piece-*"))


def table(path, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=X, **layout)
        file.create_dataset("y", data=np.arange(ROWS), chunks=(1700,), compression="gzip")
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {"compression": "gzip"},
        {"compression": "lzf"},
        {"scaleoffset": 1},
        {"maxshape": (None, 128)},
    ],
)
def test_default_chunks_are_read_once_for_all_who_open_the_file(tmp_path, monkeypatch, layout):
    path, order = table(tmp_path / "a.h5", **layout), np.random.default_rng(0).permutation(ROWS)
    for _ in range(2):
        ds = fastio.open(path)
        assert ds._reader.native
        batch = ds.batch(order)
        assert np.array_equal(batch["x"], X[order]) and np.array_equal(batch["y"], order)
        monkeypatch.setattr(ChunkedColumn, "_chunk", None)
        monkeypatch.setattr(library.Handle, "get", None)


@pytest.mark.parametrize("few_nbytes", [0, 2**24])
def test_chunks_of_any_shape_are_put_together(tmp_path, monkeypatch, few_nbytes):
    monkeypatch.setattr(chunks, "_FEW_NBYTES", few_nbytes)
    monkeypatch.setattr(cached, "BLOCK_NBYTES", 200)
    rng = np.random.default_rng(0)
    for k in range(30):
        shape = (23, *rng.integers(1, 6, k % 4).tolist())
        values = rng.integers(0, 100, shape).astype(["u1", ">i4", "f8", "u1,i8", "S3"][k % 5])
        with h5py.File(path := tmp_path / f"{k}.h5", "w") as file:
            for name in "xy":  # One's blocks cut the other's bands.
                steps = tuple(rng.integers(1, np.add(shape, 1)).tolist())
                file.create_dataset(name, data=values, chunks=steps, compression="gzip")
        assert_as_h5py(path, ["x", "y"])


def test_a_rewritten_file_is_not_read_from_the_cache(tmp_path):
    path = table(tmp_path / "a.h5", chunks=(100, 64))
    assert fastio.open(path)[3000]["x"][0] == X[3000, 0]
    times = os.stat(path)
    with h5py.File(path, "r+") as file:
        file["x"][3000] = -1
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert fastio.open(path)[3000]["x"][0] == -1


def test_a_selection_caches_only_its_own_datasets(tmp_path, cache):
    ds = fastio.open(table(tmp_path / "a.h5", compression="gzip"))
    assert ds.column("y").tolist() == list(range(ROWS))
    assert 8 * ROWS <= cache() < 9 * ROWS


def test_large_rows_that_can_be_read_alone_stay_out_of_the_cache(tmp_path, cache):
    images = np.random.default_rng(0).integers(0, 256, (30, 20_000), "u1")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["plain"], file["name"] = images, [f"image {k}" for k in range(30)]
        file.create_dataset("lzf", data=images, chunks=(1, 20_000), compression="lzf")
        file.create_dataset("scaled", data=images, chunks=(1, 20_000), scaleoffset=0)
        file.create_dataset("label", data=np.arange(30), compression="gzip")
    assert_as_h5py(tmp_path / "a.h5", ["plain", "lzf", "scaled", "label", "name"])
    assert 0 < cache() < 20_000
    batch = fastio.open(tmp_path / "a.h5").batch([4, 5, 6, 2])
    assert np.array_equal([batch["lzf"], batch["scaled"]], 2 * [images[[4, 5, 6, 2]]])


def test_data_in_another_file_is_never_cached(tmp_path):
    for value in (1, 2):
        with h5py.File(tmp_path / "other.h5", "w") as file:
            file["x"] = np.full((4, 3), value)
        if value == 1:
            with h5py.File(tmp_path / "a.h5", "w") as file:
                view = h5py.VirtualLayout((4, 3), "i8")
                view[:] = h5py.VirtualSource("other.h5", "x", (4, 3))
                file.create_virtual_dataset("x", view)
        with fastio.open(tmp_path / "a.h5") as ds:
            assert (ds.batch([0, 1, 3])["x"] == value).all()
        del ds


def test_a_band_too_large_for_one_piece_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(cached, "_MOST_GROUP_NBYTES", 700_000)
    ds = fastio.open(table(tmp_path / "a.h5", chunks=(4000, 48), compression="gzip"))
    assert np.array_equal(ds.batch(range(ROWS))["x"], X)
    assert max(path.stat().st_size for path in tmp_path.rglob("piece-*")) < 710_000


def test_values_of_variable_length_over_many_blocks(tmp_path):
    rng = np.random.default_rng(0)
    tokens = np.fromiter((rng.integers(9, size=rng.integers(900)) for _ in range(900)), object)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("tokens", data=tokens, dtype=h5py.vlen_dtype("i8"))
        file["text"] = ["é" * (k % 7) for k in range(900)]
        file["code"] = np.array([b"a\0b"[: k % 4] for k in range(900)])
    assert_as_h5py(tmp_path / "a.h5", ["tokens", "text", "code"], batch=False)
    ds = fastio.open(tmp_path / "a.h5")
    rows = ds.windows(1000, "tokens")
    assert np.array_equal(rows[300]["tokens"], np.concatenate(tokens)[300_000:301_000])
    assert ds.batch([3, 0])["code"] == [b"a\0b", b""]


def test_blocks_are_whole_chunks_whatever_the_fields(tmp_path):
    path = table(tmp_path / "a.h5", chunks=(900, 32), compression="gzip")
    for fields in (None, ["y"]):
        blocks = fastio.open(path, fields=fields)._reader.blocks()
        assert blocks.bounds.tolist() == [0, 1800, 3600, 5400, 6000]


def test_a_full_shuffle_of_more_than_the_cache_warns_and_reads_stay_within_it(
    tmp_path, monkeypatch, cache
):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "2500000")
    ds = fastio.open(table(tmp_path / "a.h5", compression="gzip"))
    with pytest.warns(UserWarning, match="shuffle='blocks'"):
        next(iter(fastio.Loader(ds, 8)))
    seen = [batch["y"] for batch in fastio.Loader(ds, 500, shuffle=False)]
    assert np.concatenate(seen).tolist() == list(range(ROWS))
    assert cache() <= 2_500_000


def test_strings_of_a_fixed_size_do_not_slow_the_other_datasets(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["name"] = np.arange(9), np.array([b"abc"[: k % 4] for k in range(9)])
    assert fastio.open(tmp_path / "a.h5")._reader.files.has_segments
    assert_as_h5py(tmp_path / "a.h5", ["x", "name"])
