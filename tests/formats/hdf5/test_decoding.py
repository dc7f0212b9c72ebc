"""LZF, Blosc and the heap are read without libhdf5, and give what it gives."""

import ctypes
import struct

import h5py
import hdf5plugin
import numpy as np
import pytest

import fastio
from fastio._formats.hdf5 import direct, filters
from fastio._formats.hdf5.through_h5py import LibraryColumn
from tests.formats.hdf5.test_placement import assert_as_h5py, create

BLOSCS = [hdf5plugin.Blosc(name, 5, k % 3) for k, name in enumerate(["lz4", "blosclz", "zstd"])]


@pytest.fixture
def without_h5py(monkeypatch):
    """Fails a read that libhdf5 would decode."""
    monkeypatch.setattr(LibraryColumn, "_select", lambda *_: pytest.fail("h5py was asked"))


def repeats(rng, nbytes):
    """Patterns of many periods and lengths, among noise."""
    runs = (
        np.resize(rng.integers(0, 256, rng.integers(1, 40), "u1"), rng.integers(1, 400))
        for _ in range(nbytes // 100)
    )
    return np.resize(np.concatenate(list(runs)), nbytes)


@pytest.mark.usefixtures("without_h5py")
@pytest.mark.parametrize(
    "layout", [{"compression": "lzf"}, {"compression": "lzf", "shuffle": True}, *BLOSCS]
)
def test_compressed_chunks(tmp_path, layout):
    rng = np.random.default_rng(0)
    values = repeats(rng, 130 * 9600).reshape(130, -1)
    values[:4] = rng.integers(0, 256, (4, 9600))  # These do not compress.
    shapes = {"u1": (1, 9600), "<u2": (3, 1111), ">u4": (16, 2400), "<u8": (130, 4), "V3": (4, 999)}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dtype, chunks in shapes.items():
            file.create_dataset(dtype, data=values.view(dtype), chunks=chunks, **layout)
    ds = fastio.open(tmp_path / "a.h5")
    for dtype in shapes:
        assert np.array_equal(ds.batch(range(130))[dtype], values.view(dtype))


def test_chunks_that_are_missing_or_were_left_unfiltered_go_through_h5py(tmp_path):
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_chunk((4, 512))
    plist.set_shuffle()
    plist.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_OPTIONAL)
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(plist.id), 2) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        create(file, "edge", "<i4", (7, 512), plist)[...] = np.arange(512)
        options = {"chunks": (2, 512), "compression": "lzf", "fillvalue": 3}
        file.create_dataset("sparse", (7, 512), "i4", **options)[3] = 1
    assert_as_h5py(tmp_path / "a.h5", ["edge", "sparse"])


def test_no_chunk_is_asked_for_where_none_was_written(tmp_path, monkeypatch):
    """libhdf5 leaves its size unset, and h5py then tries to allocate whatever that is."""
    monkeypatch.setattr(direct._Chunks, "_fetch", lambda *_: pytest.fail("a chunk was asked for"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (70, 512), "f4", chunks=(8, 512), compression="lzf", fillvalue=7)
        file.create_dataset("text", (70,), h5py.string_dtype(), maxshape=(None,))
    assert_as_h5py(tmp_path / "a.h5", ["x", "text"])


def test_blosc_goes_through_h5py_where_its_library_is_not_found(tmp_path, monkeypatch):
    monkeypatch.setattr(filters, "blosc_address", lambda: 0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((9, 300)), chunks=(3, 300), **BLOSCS[0])
    assert_as_h5py(tmp_path / "a.h5", ["x"])


@pytest.mark.parametrize("layout", [{"compression": "lzf"}, BLOSCS[0]])
@pytest.mark.parametrize("change", ["cut", "stub", "longer", "shorter"])
def test_a_chunk_of_another_size_is_named(tmp_path, layout, change):
    width = {"longer": 9000, "shorter": 500}.get(change, 1000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        other = file.create_dataset("y", data=np.ones((2, width)), chunks=(1, width), **layout)
        x = file.create_dataset("x", data=np.ones((2, 1000)), chunks=(1, 1000), **layout)
        data = other.id.read_direct_chunk((0, 0))[1]
        x.id.write_direct_chunk((1, 0), data[: {"cut": -1, "stub": 3}.get(change)])
    ds = fastio.open(tmp_path / "a.h5", fields="x")
    with pytest.raises(fastio.CorruptDataError, match=r"a\.h5, record 1: a chunk of 'x'"):
        ds[1]


@pytest.mark.usefixtures("without_h5py")
@pytest.mark.parametrize("layout", [{}, {"chunks": (7,), "compression": "gzip"}, {"chunks": (1,)}])
@pytest.mark.parametrize("options", [{}, {"userblock_size": 512, "libver": "latest"}])
def test_values_of_variable_length_that_were_written_in_any_order(tmp_path, layout, options):
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "a.h5", "w", **options) as file:
        tokens = file.create_dataset("tokens", (60,), h5py.vlen_dtype("u2"), **layout)
        text = file.create_dataset("text", (60,), h5py.string_dtype(), **layout)
        for k in [*rng.permutation(60), *rng.integers(60, size=30)]:  # Some are written again.
            tokens[k] = rng.integers(999, size=rng.choice([0, 1, 5, 3000]), dtype="u2")
            text[k] = "é" * rng.choice([0, 1, 4, 900])
    assert_as_h5py(tmp_path / "a.h5", ["tokens", "text"], batch=False)


def test_values_of_variable_length_that_are_left_to_h5py(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["text"] = ["one-two", "three", "", "four"]
        file.create_dataset("sparse", (4,), h5py.vlen_dtype("i4"), chunks=(2,))[3] = [1, 2]
        file.create_dataset("unwritten", (4,), h5py.string_dtype())
    path.write_bytes(path.read_bytes().replace(b"one-two", b"one\0two"))
    assert_as_h5py(path, ["text", "sparse", "unwritten"], batch=False)


@pytest.mark.parametrize(("at", "number"), [(0, 4), (4, 9), (12, 77)])
def test_a_damaged_heap_id_raises(tmp_path, at, number):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["text"] = ["abc"]
        offset = file["text"].id.get_offset()
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, offset + at, number)
    path.write_bytes(data)
    with pytest.raises(fastio.CorruptDataError, match=r"a\.h5, record 0"):
        fastio.open(path)[0]
