import gzip
import pickle
import random
import struct
import zlib

import msgpack_numpy
import numpy as np
import pytest
import tfrecord

import fastio
from fastio._formats.tfrecord import frame
from tests.codecs.support import assert_same
from tests.formats.support import assert_reads, count_refusals

PACKS = [bytes, gzip.compress, zlib.compress]


def write(path, values, pack=bytes):
    crc = tfrecord.TFRecordWriter.masked_crc
    lengths = [struct.pack("<Q", len(value)) for value in values]
    frames = [n + crc(n) + value + crc(value) for n, value in zip(lengths, values, strict=True)]
    path.write_bytes(pack(b"".join(frames)))
    return path


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("pack", PACKS)
def test_examples_from_the_tfrecord_package_read(tmp_path, pack, io):
    rng, path, expected = random.Random(0), tmp_path / "a", []
    writer = tfrecord.TFRecordWriter(str(path))
    for _ in range(60):
        ints = [rng.randrange(-(2**63), 2**63) for _ in range(rng.randrange(5))]
        floats = [rng.random() for _ in range(rng.randrange(5))]
        strings = [rng.randbytes(rng.randrange(300)) for _ in range(rng.randrange(3))]
        writer.write({"i": (ints, "int"), "f": (floats, "float"), "s": (strings, "byte")})
        expected.append({"i": np.array(ints, "i8"), "f": np.array(floats, "f4"), "s": strings})
    writer.close()
    path.write_bytes(pack(path.read_bytes()))
    ds = fastio.open(path, io=io)
    assert_reads(ds, expected)
    batch = ds.batch(range(60))
    for row, record in zip(batch["i"], expected, strict=True):
        assert row.tolist() == [*record["i"], 0, 0, 0, 0][:4]


def test_sequence_examples_from_the_tfrecord_package_read(tmp_path):
    writer = tfrecord.TFRecordWriter(str(tmp_path / "a"))
    writer.write({"n": (2, "int")}, {"steps": ([[0.5], [1.5, 2.5]], "float")})
    writer.close()
    steps = [np.array([0.5], "f4"), np.array([1.5, 2.5], "f4")]
    assert_reads(fastio.open(tmp_path / "a"), [({"n": np.array([2])}, {"steps": steps})])
    assert_reads(fastio.open(tmp_path / "a", codec="example"), [{"n": np.array([2])}])


def test_a_guess_never_drops_the_lists_of_a_later_record(tmp_path):
    writer = tfrecord.TFRecordWriter(str(tmp_path / "a"))
    writer.write({"n": (1, "int")})
    writer.write({"n": (2, "int")}, {"steps": ([[1]], "int")})
    writer.close()
    with pytest.raises(fastio.CorruptDataError, match=r"record 1: .*codec="):
        fastio.open(tmp_path / "a")[1]


def test_our_frames_are_those_of_the_tfrecord_package(tmp_path):
    values = [b"", b"a", bytes(range(256)) * 9]
    assert b"".join(map(frame, values)) == write(tmp_path / "a", values).read_bytes()


@pytest.mark.parametrize("encode", [pickle.dumps, msgpack_numpy.packb])
def test_pickle_and_msgpack_are_guessed(tmp_path, encode):
    records = [[np.arange(n), n] for n in range(5)]
    assert_reads(fastio.open(write(tmp_path / "a", list(map(encode, records)))), records)


def test_a_function_is_a_codec_and_keeps_its_own_errors(tmp_path):
    ds = fastio.open(write(tmp_path / "a", [b"12", b"x"]), codec=int)
    assert ds[0] == 12
    with pytest.raises(ValueError, match="invalid literal"):
        ds[1]


@pytest.mark.parametrize("pack", PACKS)
def test_raw_values_batch_as_bytes(tmp_path, pack):
    ds = fastio.open(write(tmp_path / "a", [b"ab", b"", b"c"], pack))
    assert_reads(ds, [b"ab", b"", b"c"])
    batch = ds.batch([2, 0, 1], {0: fastio.Pad(dtype="int16", shift=1)})
    assert_same(batch, np.array([[100, 0], [98, 99], [0, 0]], "i2"))


@pytest.mark.parametrize("nbytes", [0x8B1F, 0x088B1F, 0x9C78, 0x0178])
def test_a_first_length_may_look_like_gzip_or_zlib(tmp_path, nbytes):
    assert_reads(fastio.open(write(tmp_path / "a", [bytes(nbytes)])), [bytes(nbytes)])


@pytest.mark.parametrize("pack", PACKS)
def test_an_empty_file_has_no_records(tmp_path, pack):
    assert_reads(fastio.open(write(tmp_path / "a.tfrecord", [], pack)), [])
    assert_reads(fastio.open(write(tmp_path / "a", [], pack), format="tfrecord"), [])


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_cut_frame_raises_under_the_name_of_the_file(tmp_path, wrap):
    whole = write(tmp_path / "a", [b"first", b"second"]).read_bytes()
    for end in range(len(frame(b"first")) + 1, len(whole)):
        (tmp_path / "a").write_bytes(wrap(whole[:end]))
        with pytest.raises(fastio.CorruptDataError) as caught:
            fastio.open(tmp_path / "a")
        assert caught.value.path == str(tmp_path / "a")
        assert str(caught.value).startswith(caught.value.path)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_changed_value_fails_its_checksum_unless_verify_is_off(tmp_path, wrap):
    path = write(tmp_path / "a", [b"first", b"second"], lambda b: wrap(b.replace(b"fi", b"wo")))
    ds = fastio.open(path)
    assert ds[1] == b"second"
    with pytest.raises(fastio.CorruptDataError) as caught:
        ds[0]
    assert (caught.value.path, caught.value.index) == (str(path), 0)
    assert fastio.open(path, verify=False)[0] == b"worst"


@pytest.mark.parametrize("pack", PACKS)
def test_damage_never_gives_other_values(tmp_path, pack):
    values = [b"value %d" % n * n for n in range(1, 6)]

    def check(found):
        assert found == values[: len(found)]  # a cut between two frames leaves no trace

    assert count_refusals(write(tmp_path / "a.bin", values, pack), check=check) > 250
