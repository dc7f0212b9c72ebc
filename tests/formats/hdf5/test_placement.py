"""Whatever h5py writes, fastio reads as h5py does."""

import ctypes
import itertools
import pickle
import random
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import fastio
from fastio._formats.hdf5 import library
from fastio._formats.hdf5.rows import RowsShard

STRUCT = np.dtype([("id", ">i4"), ("tag", "S3"), ("box", "<f4", (2, 2))], align=True)
DTYPES = [
    *(order + code for order in "<>" for code in ("i2", "u4", "i8", "f2", "f4", "f8", "c8")),
    *("u1", "i1", "?", "S5", "V3", STRUCT, np.dtype(("<u2", (3,)))),
    h5py.enum_dtype({"cat": 0, "dog": 1}, "i2"),
]


def assert_equal(found, expected):
    assert type(found) is type(expected)
    if not isinstance(expected, np.ndarray | np.generic):
        assert found == expected
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.names:
        for name in expected.dtype.names:
            assert_equal(found[name], expected[name])
    elif expected.dtype.hasobject:
        for one, other in zip(found.flat, expected.flat, strict=True):
            assert_equal(one, other)
    else:
        assert found.tobytes() == expected.tobytes()


def assert_batch(found, rows):
    if not isinstance(rows[0], np.ndarray | np.generic) or isinstance(rows[0], bytes):
        assert found == rows
        return
    assert found.dtype.isnative and found.flags.writeable
    assert_equal(found, np.array(rows, rows[0].dtype).astype(found.dtype))
    assert found.dtype == rows[0].dtype.newbyteorder("=")


def assert_as_h5py(path, names, batch=True, **options):
    with h5py.File(path) as file:
        expected = {name: [file[name][i] for i in range(len(file[name]))] for name in names}
    count = len(expected[names[0]])
    order = random.Random(count).choices(range(count), k=count + 3)
    with fastio.open(path, fields=names, **options) as ds:
        assert len(ds) == count
        for name, rows in expected.items():
            for number, row in enumerate(rows):
                assert_equal(ds[number][name], row)
            for record, number in zip(ds.read(order), order, strict=True):
                assert_equal(record[name], rows[number])
            if batch:
                assert_batch(ds.batch(order)[name], [rows[number] for number in order])


@pytest.fixture
def without_h5py(monkeypatch):
    """Fails a read that goes through h5py."""
    monkeypatch.setattr(library.Handle, "get", lambda self: pytest.fail("h5py was asked"))


def random_values(rng, dtype, shape):
    dtype = np.dtype(dtype)
    nbytes = int(np.prod(shape)) * dtype.itemsize
    alphabet = b"\0\1" if dtype.kind == "b" else b"\0\1\2abc"
    data = bytes(rng.choices(alphabet, k=nbytes))
    return np.ndarray(shape + dtype.shape, dtype.base, bytearray(data))


def create(file, name, dtype, shape, plist, maxshape=None):
    kind = h5t.py_create(np.dtype(dtype), logical=True)
    return h5py.Dataset(
        h5d.create(file.id, name.encode(), kind, h5s.create_simple(shape, maxshape), plist)
    )


def write_random(rng, file, name, rows):
    dtype = np.dtype(rng.choice(DTYPES))
    shape = (rows, *(rng.randint(1, 6) for _ in range(rng.randint(0, 3))))
    plist, maxshape = h5p.create(h5p.DATASET_CREATE), None
    layout = rng.choices(["contiguous", "chunked", "compact"], [3, 8, 1])[0]
    if layout == "chunked":
        maxshape = tuple(rng.choice([size, size, size + 9, h5s.UNLIMITED]) for size in shape)
        sizes = [rng.choice([1, size, rng.randint(1, size + 3)]) for size in shape]
        plist.set_chunk(tuple(map(min, sizes, maxshape)))
        filters = [plist.set_shuffle, plist.set_fletcher32, lambda: plist.set_deflate(4)]
        for add in rng.sample(filters, rng.randint(0, 3)):
            add()
        if rng.random() < 0.1:
            plist.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_OPTIONAL)
    elif layout == "compact" and np.prod(shape) * dtype.itemsize < 60_000:
        plist.set_layout(h5d.COMPACT)
    if dtype.kind in "iuf" and rng.random() < 0.5:
        plist.set_fill_value(np.array(7, dtype))
    if rng.random() < 0.15:
        plist.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    dataset = create(file, name, dtype, shape, plist, maxshape)
    for _ in range(rng.choice([0, 1, 2]) if rng.random() < 0.4 else -1):
        starts = [rng.randrange(size) for size in shape]
        box = [slice(a, rng.randint(a + 1, b)) for a, b in zip(starts, shape, strict=True)]
        dataset[tuple(box)] = random_values(rng, dtype, tuple(s.stop - s.start for s in box))
    if rng.random() < 0.6:
        dataset[...] = random_values(rng, dtype, shape)


def random_file(rng, path):
    return h5py.File(
        path,
        "w",
        libver=rng.choice(["earliest", "latest"]),
        userblock_size=rng.choice([0, 0, 512, 8192]),
    )


@pytest.mark.parametrize("seed", range(10))
def test_rows_and_batches_of_random_datasets_equal_h5pys(tmp_path, seed):
    rng = random.Random(seed)
    for number in range(25):
        path, rows = tmp_path / f"{number}.h5", rng.randint(1, 14)
        names = ["a", "b", "c"][: rng.randint(1, 3)]
        with random_file(rng, path) as file:
            for name in names:
                write_random(rng, file, name, rows)
        assert_as_h5py(path, names, io=rng.choice(["mmap", "pread"]))


@pytest.mark.parametrize("seed", range(4))
def test_random_numbered_datasets_equal_h5pys(tmp_path, seed):
    rng = random.Random(seed)
    with random_file(rng, tmp_path / "a.h5") as file:
        for number in range(60):
            write_random(rng, file, str(number), rng.randint(1, 5))
        file["60"], file["61"], file["62"], file["63"] = (
            2.5,
            "text",
            np.zeros((0, 2)),
            np.bytes_("a"),
        )
    ds = pickle.loads(pickle.dumps(fastio.open(tmp_path / "a.h5")))
    with h5py.File(tmp_path / "a.h5") as file:
        assert len(ds) == 64
        for number, record in enumerate(ds):
            assert_equal(record, file[str(number)][()])


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("user_block", [0, 1024])
def test_the_usual_layouts_are_read_without_h5py(tmp_path, without_h5py, libver, user_block):
    data = np.arange(23 * 5 * 7, dtype=">i4").reshape(23, 5, 7)
    shapes = [(1, 5, 7), (4, 5, 7), (3, 2, 4)]
    with h5py.File(tmp_path / "a.h5", "w", libver=libver, userblock_size=user_block) as file:
        file["plain"], file["label"], file["flag"] = data, np.arange(23.0), np.arange(23) > 9
        for k, (chunks, packed) in enumerate(itertools.product(shapes, [False, True])):
            options = {"compression": "gzip", "shuffle": True, "fletcher32": True} if packed else {}
            file.create_dataset(f"c{k}", data=data, chunks=chunks, **options)
        sparse = file.create_dataset(
            "sparse", data.shape, "f4", chunks=(2, 3, 3), fillvalue=-1, maxshape=(None, 5, 7)
        )
        sparse[7, 1] = 5
        names = list(file)
    assert_as_h5py(tmp_path / "a.h5", names)


def test_rows_that_are_gzip_chunks_are_fetched_by_the_core_beside_zstd_records(tmp_path):
    rows = np.arange(600).reshape(6, 100)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=rows[:3], chunks=(1, 100), compression="gzip", shuffle=True)
        file["y"] = np.arange(3)
    with fastio.Saver(tmp_path / "b.fio", compression="zstd") as saver:
        for number in range(3, 6):
            saver.save({"x": rows[number], "y": np.int64(number)})
    chunked = fastio.open(tmp_path / "a.h5")
    assert chunked._reader.files.has_segments
    order = [4, 0, 5, 2, 2, 3, 1]
    batch = fastio.concat([chunked, fastio.open(tmp_path / "b.fio")]).batch(order)
    assert (batch["x"].tolist(), batch["y"].tolist()) == (rows[order].tolist(), order)


def test_contiguous_files_need_no_python_for_a_batch(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"], file["y"] = np.ones((4, 3), ">f4"), np.arange(4)
    with h5py.File(tmp_path / "numbered.h5", "w") as file:
        for number in range(11):
            file[str(number)] = np.arange(number)
    assert fastio.open(tmp_path / "rows.h5")._reader.native
    ds = fastio.open(tmp_path / "numbered.h5")
    assert ds._reader.native
    assert ds.lengths(0).tolist() == list(range(11))
    assert ds.batch([2, 0, 3]).tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 2]]


def test_a_user_block_that_was_added_later_moves_everything(tmp_path, without_h5py):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["x"] = np.arange(10)
        file.create_dataset("y", data=np.arange(10), chunks=(3,), compression="gzip")
    path.write_bytes(b"#" * 2048 + path.read_bytes())
    assert_as_h5py(path, ["x", "y"])


def test_each_chunk_follows_its_own_filter_mask(tmp_path, without_h5py):
    row = np.arange(8, dtype="<i4")
    shuffled = row.view("u1").reshape(8, 4).T.tobytes()
    stored = [zlib.compress(shuffled), zlib.compress(row.tobytes()), shuffled, row.tobytes()]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", (4, 8), "<i4", chunks=(1, 8), shuffle=True, compression="gzip")
        for mask, data in enumerate(stored):
            x.id.write_direct_chunk((mask, 0), data, mask)
    assert fastio.open(tmp_path / "a.h5").batch(range(4))["x"].tolist() == [row.tolist()] * 4


@pytest.mark.parametrize("values", [np.zeros(9, "u1"), np.full(8, 255, "u1"), None])
def test_fletcher32_agrees_with_libhdf5_at_its_corners(tmp_path, without_h5py, values):
    if values is None:
        values = np.random.default_rng(0).integers(0, 256, 400_001, "u1")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values[None], chunks=(1, len(values)), fletcher32=True)
    assert_as_h5py(tmp_path / "a.h5", ["x"])


def test_edge_chunks_that_were_left_unfiltered(tmp_path):
    plist = h5p.create(h5p.DATASET_CREATE)
    plist.set_chunk((4,))
    plist.set_shuffle()
    # h5py does not wrap this call, but its modules link the library that has it.
    assert ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(plist.id), 2) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        create(file, "x", "<i4", (7,), plist)[...] = np.arange(7) * 1000
    assert_as_h5py(tmp_path / "a.h5", ["x"])


def test_a_fill_value_that_is_never_written_reads_as_in_h5py(tmp_path):
    plist = h5p.create(h5p.DATASET_CREATE)
    plist.set_chunk((2,))
    plist.set_fill_value(np.array(9, "i4"))
    plist.set_fill_time(h5d.FILL_TIME_NEVER)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        create(file, "x", "i4", (6,), plist)[2:4] = 1
    assert_as_h5py(tmp_path / "a.h5", ["x"])


def test_types_whose_bytes_are_not_their_value(tmp_path):
    spaced, ended, narrow = h5t.C_S1.copy(), h5t.C_S1.copy(), h5t.STD_I16LE.copy()
    spaced.set_size(4)
    spaced.set_strpad(h5t.STR_SPACEPAD)
    ended.set_size(4)
    narrow.set_precision(12)
    narrow.set_offset(2)
    stored = {"spaced": (spaced, b"ab  c   "), "ended": (ended, b"a\0zzbc\0z")}
    stored["narrow"] = (narrow, b"\xfc\x3f\x04\x00")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, (kind, data) in stored.items():
            dataset = h5d.create(file.id, name.encode(), kind, h5s.create_simple((2,)))
            dataset.write(h5s.ALL, h5s.ALL, np.frombuffer(data, f"V{len(data) // 2}"), kind)
    assert_as_h5py(tmp_path / "a.h5", list(stored))
    assert fastio.open(tmp_path / "a.h5")[0] == {"spaced": b"ab", "ended": b"a", "narrow": -1}


def test_variable_length_data(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["text"] = ["one", "", "thrée"]
        file.create_dataset("grid", data=[["a", "bb"]] * 3, dtype=h5py.string_dtype())
        tokens = file.create_dataset("tokens", (3,), h5py.vlen_dtype("i4"))
        tokens[0], tokens[2] = [1, 2], [3]
    assert_as_h5py(tmp_path / "a.h5", ["text", "grid", "tokens"], batch=False)
    ds = fastio.open(tmp_path / "a.h5")
    assert ds.lengths("tokens").tolist() == [2, 0, 1]
    assert ds.batch([2, 0])["tokens"].tolist() == [[3, 0], [1, 2]]
    assert ds.batch([2, 0])["text"] == ["thrée".encode(), b"one"]


def test_data_in_other_files_and_behind_links(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["filler"], file["x"] = np.ones(500), np.arange(12).reshape(4, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("other.h5", "x")
        view = h5py.VirtualLayout((4, 3), "i8")
        view[:] = h5py.VirtualSource("other.h5", "x", (4, 3))
        file.create_virtual_dataset("virtual", view)
        file.create_dataset("raw", data=np.arange(4) + 5, external=str(tmp_path / "raw.bin"))
        file.create_dataset("scaled", data=np.arange(4) + 100, scaleoffset=0)
        file["soft"], file["loop"] = h5py.SoftLink("/raw"), file
    assert_as_h5py(tmp_path / "a.h5", ["linked", "virtual", "raw", "scaled", "soft"])
    assert fastio.open(tmp_path / "a.h5").fields == ["linked", "raw", "scaled", "soft", "virtual"]


def test_shards_of_different_layouts_batch_together(tmp_path):
    layouts = [{}, {"compression": "gzip"}, {"compression": "lzf"}]
    for k, options in enumerate(layouts):
        with h5py.File(tmp_path / f"{k}.h5", "w") as file:
            file.create_dataset("x", data=np.full((2, 3), k, ">i2" if k else "<i2"), **options)
            file.create_dataset("y", data=np.full(2, k, "<f4" if k else ">f4"), **options)
            file.create_dataset("name", data=np.array([b"n" * k] * 2, "S4"), **options)
    batch = fastio.open(tmp_path).batch([4, 0, 3])
    assert batch["x"].tolist() == [[2] * 3, [0] * 3, [1] * 3]
    assert (batch["y"].tolist(), batch["name"]) == ([2, 0, 1], [b"nn", b"", b"n"])
    batch = fastio.open(tmp_path, fields=["x", "y"]).batch([4, 0, 3])
    assert (batch["x"].dtype, batch["y"].tolist()) == (np.int16, [2, 0, 1])


@pytest.mark.parametrize("rows", [1, 7, 64])
def test_plain_chunks_of_whole_rows_take_no_python(tmp_path, monkeypatch, io, rows):
    x, y = np.arange(150, dtype=">i4").reshape(50, 3), np.arange(50.0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(rows, 3), maxshape=(None, 3))
        file["y"] = y
    monkeypatch.setattr(RowsShard, "read", None)
    order = np.random.default_rng(0).permutation(50)
    batch = fastio.open(tmp_path / "a.h5", io=io).batch(order)
    assert batch["x"].tolist() == x[order].tolist() and batch["y"].tolist() == y[order].tolist()
