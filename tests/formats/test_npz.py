import datetime
import io
import random
import zipfile

import numpy as np
import pytest

import fastio
from tests.codecs.support import assert_same, random_array
from tests.formats.support import assert_reads, count_refusals

SAVES = [np.savez, np.savez_compressed]


def rows_of(arrays):
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def batch_of(rows):
    return list(rows) if rows.ndim == 1 and rows.dtype.kind in "SU" else rows


def objects(*items):
    return np.fromiter(items, object, len(items))


def random_column(rng, count):
    shape = count, *(rng.choice([0, 1, 2, 3, 3]) for _ in range(rng.randrange(4)))
    return np.array(random_array(rng, shape=shape), order=rng.choice("CCF"))


@pytest.mark.parametrize("save", SAVES)
def test_a_record_is_a_row_of_each_array(tmp_path, save):
    rng = random.Random(0)
    for number in range(60):
        count = rng.choice([0, 1, 7, 7])
        arrays = {name: random_column(rng, count) for name in ["z", "é", "a/b"][: 1 + number % 3]}
        save(tmp_path / f"{number}.npz", **arrays)
        ds = fastio.open(tmp_path / f"{number}.npz", io=rng.choice(["mmap", "pread"]))
        assert_reads(ds, rows_of(arrays))
        assert list(ds.fields) == list(arrays)
        if count:
            order = [count - 1, 0, 0]
            assert_same(
                ds.batch(order), {name: batch_of(array[order]) for name, array in arrays.items()}
            )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_npy_record_is_the_row_itself(tmp_path, version):
    rng = random.Random(version[0])
    for number in range(40):
        array = random_column(rng, 5)
        with open(tmp_path / str(number), "wb") as file:
            np.lib.format.write_array(file, array, version)
        ds = fastio.open(tmp_path / str(number))
        assert_reads(ds, list(array))
        assert_same(ds.batch([4, 1]), batch_of(array[[4, 1]]))
        assert array.ndim == 1 or ds[0].flags.writeable


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_member_names_may_hold_anything(tmp_path):
    array = np.ones(2, [("語", "i2"), ("it's (True,)", "u1"), (("title", 'a"\\\n'), "f4")])
    np.save(tmp_path / "a.npy", array)
    assert_reads(fastio.open(tmp_path / "a.npy"), list(array))


def test_a_wide_fortran_array_reads(tmp_path):
    array = np.asfortranarray(np.arange(5 * 40_000, dtype="i4").reshape(5, 200, 200))
    np.save(tmp_path / "a.npy", array)
    assert_reads(fastio.open(tmp_path / "a.npy"), list(array))


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + (len(text) + 1).to_bytes(2, "little") + text.encode() + b"\n" + data


def test_a_python_2_header_reads(tmp_path):
    header = "{'descr': u'|u1', 'fortran_order': False, 'shape': (2L, 1L), }"
    (tmp_path / "a").write_bytes(with_header(header, b"\1\2"))
    assert_reads(fastio.open(tmp_path / "a"), list(np.array([[1], [2]], "u1")))


@pytest.mark.parametrize(
    "shape",
    [
        "(10**9,)",
        f"({2**50},)",
        "(-1,)",
        f"(0, {2**62}, {2**62})",
        "(" * 30_000,
        "1" + "()" * 30_000,
    ],
    ids=range(6),
)
def test_a_garbage_shape_is_refused(tmp_path, shape):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}"
    (tmp_path / "a").write_bytes(with_header(header, b"\1\2"))
    with pytest.raises(fastio.FastioError):
        fastio.open(tmp_path / "a")


def test_a_stored_array_is_read_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (2**23, 1024))[-1] = 7  # sparse
    np.savez(tmp_path / "b.npz", a=np.arange(3))
    assert fastio.open(tmp_path / "a.npy")[-1].sum() == 7 * 1024
    assert fastio.open(tmp_path / "b.npz")[2] == {"a": 2}
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("save", SAVES)
def test_fields_choose_among_arrays_that_disagree(tmp_path, save):
    arrays = {"x": np.ones((3, 2)), "y": np.arange(3)}
    save(tmp_path / "a.npz", **arrays, test=np.ones(5), version=2)
    with pytest.raises(fastio.FormatError, match=r"x has 3, y has 3, test has 5.*fields="):
        fastio.open(tmp_path / "a.npz")
    assert_reads(fastio.open(tmp_path / "a.npz", fields=["y", "x"]), rows_of(arrays))
    assert len(fastio.open(tmp_path / "a.npz", fields=["test"])) == 5
    with pytest.raises(ValueError, match=r"'w'.*'x', 'y', 'test'"):
        fastio.open(tmp_path / "a.npz", fields=["w"])
    with pytest.raises(fastio.FormatError, match="no rows"):
        fastio.open(tmp_path / "a.npz", fields=["version"])


def test_single_values_are_left_out(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(2), made=datetime.date(2020, 1, 2))
    assert_reads(fastio.open(tmp_path / "a.npz"), rows_of({"x": np.arange(2)}))


def test_stored_and_packed_members_mix(tmp_path):
    arrays = {"a": np.arange(4), "b": np.ones((4, 2))}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name, method in zip(arrays, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), strict=True):
            np.save(file := io.BytesIO(), arrays[name])
            archive.writestr(f"{name}.npy", file.getvalue(), method)
        archive.writestr("notes.txt", "no array")
    assert_reads(fastio.open(tmp_path / "a.npz"), rows_of(arrays))


@pytest.mark.parametrize("save", SAVES)
def test_a_buffer_holds_whole_records(tmp_path, save):
    dicts = [{"t": np.arange(n), "y": n} for n in (1, 2)]
    save(tmp_path / "dicts.npz", buffer=objects(*dicts))
    ds = fastio.open(tmp_path / "dicts.npz")
    ds[0]["t"][:] = 9
    assert_reads(ds, dicts)
    assert_same(ds.batch([0, 1]), {"t": np.array([[0, 0], [0, 1]]), "y": np.array([1, 2])})
    assert_reads(fastio.open(tmp_path / "dicts.npz", fields=["y"]), [{"y": 1}, {"y": 2}])
    save(tmp_path / "lists.npz", buffer=objects(np.ones(2), "a", np.ones(3), "b").reshape(2, 2))
    assert_reads(fastio.open(tmp_path / "lists.npz"), [[np.ones(2), "a"], [np.ones(3), "b"]])


@pytest.mark.parametrize("save", SAVES)
def test_ragged_object_arrays_sit_beside_plain_ones(tmp_path, save):
    arrays = {"t": objects(np.arange(1), np.arange(2)), "y": np.array([5, 6])}
    save(tmp_path / "a.npz", **arrays)
    assert_reads(fastio.open(tmp_path / "a.npz"), rows_of(arrays))
    np.save(tmp_path / "a.npy", arrays["t"])
    assert_same(fastio.open(tmp_path / "a.npy").batch([0, 1]), np.array([[0, 0], [0, 1]]))


def test_object_rows_keep_their_types_layout_and_shared_parts(tmp_path):
    shared = [1]
    rows = [
        {"a": (np.arange(3), np.float16(2), None, 2**70, "é", b"b")},
        [shared, shared],
        np.ones((2, 3), order="F"),
        np.zeros(2, np.dtype("i4", metadata={"unit": "m"})),
        {1: {2}, "b": bytearray(b"x"), "c": 1j},
    ]
    np.save(tmp_path / "a.npy", np.fromiter(rows, object))
    found = list(fastio.open(tmp_path / "a.npy"))
    assert_same(found, rows)
    assert found[1][0] is found[1][1]
    assert found[2].flags.f_contiguous
    assert found[3].dtype.metadata == {"unit": "m"}


def test_a_class_needs_allow_pickle(tmp_path):
    day = datetime.date(2020, 1, 2)
    np.savez(tmp_path / "a.npz", buffer=objects({"day": day}))
    with pytest.raises(fastio.FormatError, match=r"a\.npz: .*allow_pickle"):
        fastio.open(tmp_path / "a.npz")
    assert_reads(fastio.open(tmp_path / "a.npz", allow_pickle=True), [{"day": day}])


def test_rows_cannot_multiply_a_shared_value_past_the_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", objects(*[bytes(10_000)] * 1000))
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "100000")
    with pytest.raises(fastio.FormatError, match="FASTIO_MAX_UNPACKED_BYTES"):
        fastio.open(tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.save, *SAVES])
def test_every_cut_raises(tmp_path, save):
    save(file := io.BytesIO(), np.arange(4))
    for end in range(6, len(file.getvalue())):
        (tmp_path / "a").write_bytes(file.getvalue()[:end])
        with pytest.raises(fastio.CorruptDataError):
            fastio.open(tmp_path / "a", format="npz")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("save", SAVES)
def test_damage_is_refused_or_harmless(tmp_path, save):
    save(
        tmp_path / "a.npz",
        x=np.ones((3, 2), order="F"),
        y=np.ones(3, "i1,U2"),
        z=objects(1, "a", []),
    )
    assert count_refusals(tmp_path / "a.npz") > 150


def test_a_changed_byte_in_an_object_array_is_found(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.array([b"-" * 9000 + b"sound", None], object))
    path.write_bytes(path.read_bytes().replace(b"sound", b"round"))
    with pytest.raises(fastio.CorruptDataError, match=r"a\.npz: .*x\.npy does not match its CRC"):
        fastio.open(path)
