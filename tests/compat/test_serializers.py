import fractions
import os
import pickle
import random
import tracemalloc

import h5py
import lmdb
import numpy as np
import pytest

import fastio
from fastio.compat import (
    HDF5Serializer,
    LMDBSerializer,
    NumpySerializer,
    TFRecordSerializer,
    _lmdb_writer,
    _numpy1_pickles,
)
from tests.codecs.support import assert_same
from tests.compat.support import run

PATHS = ["data/image", "label"]
SERIALIZERS = {
    "lmdb": (LMDBSerializer, (), {"shuffle": False}),
    "npz": (NumpySerializer, (), {"shuffle": False}),
    "tfrecord": (TFRecordSerializer, (), {}),
    "h5": (HDF5Serializer, (PATHS,), {"shuffle": False}),
}


def datapoints(count=30):
    return [[np.full((2, 3), n, "f4"), np.int64(n)] for n in range(count)]


class Flow:
    def __init__(self, points, length):
        self.points, self.length, self.resets = points, length, 0

    def reset_state(self):
        self.resets += 1

    def __len__(self):
        if self.length is None:
            raise NotImplementedError
        return self.length

    def __iter__(self):
        assert self.resets == 1
        return iter(self.points)


@pytest.fixture(params=SERIALIZERS)
def round_trip(request, tmp_path):
    serializer, paths, options = SERIALIZERS[request.param]

    def round_trip(df):
        serializer.save(df, tmp_path / f"a.{request.param}", *paths)
        return serializer.load(tmp_path / f"a.{request.param}", *paths, **options)

    return round_trip


@pytest.mark.parametrize("make", [iter, lambda p: Flow(p, None), lambda p: Flow(p, 3)])
def test_any_iterable_comes_back_whatever_its_length_says(round_trip, make):
    df = pickle.loads(pickle.dumps(round_trip(make(datapoints()))))
    df.reset_state()
    assert len(df) == df.size() == 30
    assert_same([list(df), list(df.get_data())], [datapoints(), datapoints()])


def test_an_empty_dataflow(round_trip):
    df = round_trip([])
    assert (len(df), list(df)) == (0, [])


def test_a_dataflow_that_reuses_its_buffers(round_trip):
    def flow():
        point = [np.zeros((2, 3), "f4"), None]
        for number in range(4):
            point[0][:], point[1] = number, np.int64(number)
            yield point

    assert_same(list(round_trip(flow())), datapoints(4))


@pytest.mark.parametrize("name", ["npz", "tfrecord", "h5"])
def test_a_failed_save_leaves_the_old_file(tmp_path, name):
    serializer, paths, _ = SERIALIZERS[name]
    serializer.save(datapoints(), tmp_path / f"a.{name}", *paths)
    with pytest.raises(ZeroDivisionError):
        serializer.save(([1, 1 / n] for n in (1, 0)), tmp_path / f"a.{name}", *paths)
    assert len(serializer.load(tmp_path / f"a.{name}", *paths)) == 30
    assert os.listdir(tmp_path) == [f"a.{name}"]


@pytest.mark.parametrize("name", ["lmdb", "npz", "h5"])
def test_each_pass_is_shuffled_anew(tmp_path, name):
    serializer, paths, _ = SERIALIZERS[name]
    serializer.save(datapoints(), str(tmp_path / "a"), *paths)
    df = serializer.load(str(tmp_path / "a"), *paths)
    random.seed(0)
    first, second = ([point[1] for point in df] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(30)) and first != second


@pytest.mark.parametrize("codec", ["pickle", "msgpack"])
@pytest.mark.parametrize("name", ["lmdb", "tfrecord"])
def test_the_codec_is_found_by_itself(tmp_path, name, codec):
    serializer, _, options = SERIALIZERS[name]
    points = [{"x": np.arange(n), "text": "é", "raw": b"\0"} for n in range(5)]
    serializer.save(points, tmp_path / "a", codec=codec)
    assert_same(list(serializer.load(tmp_path / "a", **options)), points)
    with pytest.raises(ValueError, match="codec"):
        serializer.save(points, tmp_path / "b", codec="json")


@pytest.mark.parametrize("name", ["lmdb", "npz", "tfrecord"])
def test_other_classes_need_allow_pickle(tmp_path, name):
    serializer, _, _ = SERIALIZERS[name]
    serializer.save([[fractions.Fraction(1, 3)]], tmp_path / "a.npz")
    with pytest.raises(fastio.FormatError, match="allow_pickle"):
        list(serializer.load(tmp_path / "a.npz"))
    assert list(serializer.load(tmp_path / "a.npz", allow_pickle=True)) == [
        [fractions.Fraction(1, 3)]
    ]


def test_pickles_name_numpy_as_numpy_1_does_and_values_stay_as_they_are():
    nested = b"cnumpy._core.multiarray\nscalar\n"
    value = [nested, np.arange(3), np.float32(1), nested.decode()]
    data = _numpy1_pickles.dumps(value)
    assert (data.count(b"numpy._core"), data.count(b"numpy.core")) == (2, 2)
    assert_same(pickle.loads(data), value)


@pytest.mark.parametrize("in_folder", [False, True])
def test_lmdb_has_tensorpacks_keys_a_small_map_and_is_never_written_over(tmp_path, in_folder):
    path = tmp_path if in_folder else tmp_path / "a.lmdb"
    LMDBSerializer.save(datapoints(3), path)
    with pytest.raises(FileExistsError):
        LMDBSerializer.save([], path)
    keys = [b"00000000", b"00000001", b"00000002"]
    with (
        lmdb.open(str(path), subdir=in_folder, readonly=True, map_size=0) as env,
        env.begin() as txn,
    ):
        assert list(txn.cursor().iternext(values=False)) == [*keys, b"__keys__"]
        assert pickle.loads(txn.get(b"__keys__")) == keys
        assert env.info()["map_size"] < 2**30


def test_a_map_that_fills_in_mid_transaction_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(_lmdb_writer, "FIRST_MAP_NBYTES", 2**16)
    points = [[np.full(3000, n)] for n in range(200)]
    LMDBSerializer.save(points, tmp_path, write_frequency=70)
    assert_same(list(LMDBSerializer.load(tmp_path, shuffle=False)), points)


def test_lmdb_commits_as_it_goes(tmp_path):
    with pytest.raises(ZeroDivisionError):
        LMDBSerializer.save(([1 / (8 - n)] for n in range(9)), tmp_path, 3)
    assert len(LMDBSerializer.load(tmp_path)) == 6


@pytest.mark.parametrize("name", ["lmdb", "tfrecord", "h5"])
def test_a_datapoint_that_cannot_be_saved_is_named_and_leaves_nothing(tmp_path, name):
    serializer, paths, _ = SERIALIZERS[name]
    with pytest.raises(TypeError, match=f"a.{name}, datapoint 2"):
        serializer.save([*datapoints(2), lambda: 0], tmp_path / f"a.{name}", *paths)
    assert os.listdir(tmp_path) == []


def test_npz_keeps_dtypes_where_components_have_one_shape(tmp_path):
    points = [[np.ones(3, "u1"), np.ones(3, "f2")]] * 2
    NumpySerializer.save(points, tmp_path / "a.npz")
    assert_same(list(NumpySerializer.load(tmp_path / "a.npz")), points)


def test_tfrecord_size_fixes_the_length_and_goes_round(tmp_path):
    TFRecordSerializer.save([[n] for n in range(3)], tmp_path / "a")
    df = TFRecordSerializer.load(tmp_path / "a", size=4)
    assert (len(df), list(df), list(df)) == (4, [[0], [1], [2], [0]], [[1], [2], [0], [1]])
    df.reset_state()
    assert next(iter(df)) == [0]
    TFRecordSerializer.save([], tmp_path / "a")
    with pytest.raises(ValueError, match="none"):
        TFRecordSerializer.load(tmp_path / "a", size=4)


def test_hdf5_streams_both_ways(tmp_path):
    HDF5Serializer.save([[1]], tmp_path / "a", ["x"])  # so that imports are not measured
    tracemalloc.start()
    try:
        HDF5Serializer.save(([np.full(2**15, n)] for n in range(200)), tmp_path / "a", ["x"])
        total = sum(point[0][-1] for point in HDF5Serializer.load(tmp_path / "a", ["x"]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == sum(range(200)) and peak < 200 * 2**18 / 5


def test_hdf5_widens_dtypes_as_numpy_would_and_holds_strings(tmp_path):
    points = [[1, "a", b"b", np.bytes_("c")]] * 20_000 + [[2.5, "é" * 9, b"", np.bytes_("long")]]
    HDF5Serializer.save(points, tmp_path / "a", list("wxyz"))
    with h5py.File(tmp_path / "a") as file:
        assert [file[name][0] for name in "wxyz"] == [1, b"a", b"b", b"c"]
        assert [file[name][-1] for name in "wxyz"] == [2.5, "é".encode() * 9, b"", b"long"]


def test_hdf5_takes_dicts_by_their_keys(tmp_path):
    HDF5Serializer.save([{"b": 2, "a": 1}], tmp_path / "a", ["a", "b"])
    assert list(HDF5Serializer.load(tmp_path / "a", ["b", "a", "b"])) == [[2, 1, 2]]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ([1], "1 components"),
        ({"a": 1, "c": 2}, "'c'"),
        ([1, [2, 3]], "'b': its shape"),
        ([1, "2"], "'b'.*another kind"),
        ([None, 2], "'a'.*can't hold"),
        ([b"\0", 2], "'a'.*zero byte"),
    ],
)
def test_hdf5_names_the_datapoint_that_does_not_fit(tmp_path, point, message):
    with pytest.raises((ValueError, TypeError), match=f"datapoint 1.*{message}"):
        HDF5Serializer.save([[1, 2], point], tmp_path / "a", ["a", "b"])


# In a process of its own: importing tensorpack patches msgpack, and reads its codec just once.
TENSORPACK = """
import sys, numpy as np
np.object = object  # which tensorpack 0.11 uses and NumPy has dropped
import tensorpack.dataflow as theirs
import fastio.compat as ours
from tests.codecs.support import assert_same

folder, codec = sys.argv[1:]
points = [[np.full((2, 3), n, "f4"), np.int64(n)] for n in range(30)]
paths = {"LMDB": (), "Numpy": (), "HDF5": (["data/image", "label"],)}
for name, args in paths.items():
    one, other = (getattr(module, f"{name}Serializer") for module in (ours, theirs))
    options = {"codec": codec} if name == "LMDB" else {}
    path, back, again = (f"{folder}/{name}{k}.npz" for k in range(3))
    one.save(theirs.DataFromList(points, shuffle=False), path, *args, **options)
    df = other.load(path, *args, shuffle=True)
    df.reset_state()
    assert_same(sorted(df, key=lambda point: point[1]), points)
    other.save(one.load(path, *args, shuffle=False), back, *args)
    assert_same(list(one.load(back, *args, shuffle=False)), points)
    batches = theirs.BatchData(one.load(back, *args), 10)
    batches.reset_state()
    assert [images.shape for images, _ in batches] == [(10, 2, 3)] * 3

# Its TFRecord serializer needs TensorFlow, so the tfrecord package handles the frames.
import tfrecord
from tensorpack.utils.serialize import dumps, loads
ours.TFRecordSerializer.save(points, f"{folder}/ours", codec=codec)
frames = [bytes(frame) for frame in tfrecord.tfrecord_iterator(f"{folder}/ours")]
assert_same(list(map(loads, frames)), points)

def framed(values):
    crc, length = tfrecord.TFRecordWriter.masked_crc, lambda v: len(v).to_bytes(8, "little")
    return b"".join(length(v) + crc(length(v)) + v + crc(v) for v in values)

assert framed(frames) == open(f"{folder}/ours", "rb").read()  # its reader skips the checksums
with open(f"{folder}/theirs", "wb") as file:
    file.write(framed(map(dumps, points)))
assert_same(list(ours.TFRecordSerializer.load(f"{folder}/theirs")), points)
writer = tfrecord.TFRecordWriter(f"{folder}/examples")
writer.write({"label": (7, "int")})
writer.close()
assert_same(list(ours.TFRecordSerializer.load(f"{folder}/examples")), [{"label": np.array([7])}])
print("both ways")
"""


@pytest.mark.parametrize("codec", ["pickle", "msgpack"])
def test_files_go_to_and_from_tensorpack_and_the_tfrecord_package(tmp_path, monkeypatch, codec):
    monkeypatch.setenv("TENSORPACK_SERIALIZE", codec)
    assert run(TENSORPACK, tmp_path, codec).endswith("both ways")


def test_tensorpacks_fix_rng_seed_fixes_the_order(program):
    code = """
        import contextlib, io, os, sys
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            from tensorpack.utils import fix_rng_seed
            from fastio.compat import NumpySerializer
            NumpySerializer.save([[k] for k in range(30)], "a.npz")
        fix_rng_seed(int(sys.argv[1]))
        flow = NumpySerializer.load("a.npz")
        flow.reset_state()
        first, second = list(flow), list(flow)
        assert first != second
        print(first, second)
    """
    assert program(code, 1) == program(code, 1) != program(code, 2)


def ragged(lengths):
    rows = np.empty(len(lengths), h5py.vlen_dtype("i4"))
    rows[:] = [np.arange(length, dtype="i4") for length in lengths]
    return rows


COLUMNS = {
    "images": lambda: np.arange(300 * 12, dtype="u1").reshape(300, 3, 4),
    "flat": lambda: np.arange(600.0).reshape(300, 2),
    "empty": lambda: np.zeros((300, 0)),
    "flags": lambda: np.arange(300) % 3 == 0,
    "big-endian": lambda: np.arange(600, dtype=">i2").reshape(300, 2),
    "text": lambda: np.arange(300).astype("S3"),
    "ragged at once": lambda: ragged([k % 7 for k in range(300)]),
    "ragged late": lambda: ragged([3] * 200 + [4] * 99 + [2]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_hdf5_datapoints_are_the_rows_that_h5py_gives(tmp_path, kind):
    with h5py.File(tmp_path / "a", "w") as file:
        file["x"], file["k"] = COLUMNS[kind](), np.arange(300)
        expected = [[file["x"][k], file["k"][k]] for k in range(300)]
    for shuffle in (False, True):
        points = list(HDF5Serializer.load(tmp_path / "a", ["x", "k"], shuffle))
        assert_same(sorted(points, key=lambda point: point[1]), expected)
        assert all(x.flags.writeable for x, _ in points if isinstance(x, np.ndarray))


def test_a_damaged_hdf5_row_raises_after_the_sound_ones(tmp_path):
    with h5py.File(tmp_path / "a", "w") as file:
        rows = file.create_dataset("x", data=np.ones((50, 999)), chunks=(1, 999), compression=1)
        offset = rows.id.get_chunk_info(30).byte_offset
    with open(tmp_path / "a", "r+b") as file:
        file.seek(offset + 4)
        file.write(b"damaged")
    points = []
    with pytest.raises(fastio.CorruptDataError, match="record 30"):
        points.extend(HDF5Serializer.load(tmp_path / "a", ["x"], shuffle=False))
    assert len(points) == 30
