import datetime
import pickle
import random
import struct

import numpy as np
import pytest

import fastio
from tests.codecs.support import assert_same, random_array
from tests.formats.support import assert_reads, count_refusals


def write(path, records, comment=None, protocol=4, edit=None):
    data, offsets, descriptions = b"", [], []
    for arrays in records:
        offsets.append(8 + len(data))
        descriptions.append([(array.shape, array.dtype, array.nbytes) for array in arrays])
        data += b"".join(array.tobytes() for array in arrays)
    if edit:
        edit(offsets, descriptions)
    footer = pickle.dumps((offsets, descriptions, comment), protocol)
    path.write_bytes(struct.pack("<Q", 8 + len(data)) + data + footer)
    return path


def random_records(seed, count=40):
    rng = random.Random(seed)
    return [[random_array(rng) for _ in range(rng.randrange(4))] for _ in range(count)]


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("protocol", range(6))
def test_records_differ_in_count_dtype_and_rank(tmp_path, protocol, io):
    records = random_records(protocol)
    ds = fastio.open(write(tmp_path / "a", records, {"é": [1]}, protocol), io=io)
    assert_reads(ds, records)
    assert ds.metadata["comment"] == {"é": [1]}
    assert all(array.flags.writeable for record in ds for array in record)


def test_batches_are_padded_and_in_native_order(tmp_path):
    records = [[np.arange(n, dtype=">i2"), np.array(n)] for n in (1, 3, 2)]
    ds = fastio.open(write(tmp_path / "a", records))
    expected = np.array([[0, 1], [0, 0]], "i2"), np.array([2, 1])
    assert_same(ds.batch([2, 0]), expected)
    assert ds.batch([0])[0].dtype.isnative
    assert ds.lengths(0).tolist() == [1, 3, 2]


def test_eight_zeros_or_an_empty_footer_are_no_records(tmp_path):
    (tmp_path / "a").write_bytes(bytes(8))
    assert_reads(fastio.open(tmp_path / "a"), [])
    assert_reads(fastio.open(write(tmp_path / "b", [])), [])


@pytest.mark.parametrize("footer", [0x8B1F, 0x088B1F, 0x9C78, ord("{"), 0x0A31])
def test_a_footer_offset_may_look_like_another_format(tmp_path, footer):
    records = [[np.zeros(footer - 8, "u1")]]
    assert_reads(fastio.open(write(tmp_path / "a", records)), records)


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_an_object_array_is_refused(tmp_path, allow_pickle):
    path = write(tmp_path / "a", [[np.zeros(1)], [np.array([None])]])
    with pytest.raises(fastio.FormatError, match=r"record 1: .*object array"):
        fastio.open(path, allow_pickle=allow_pickle)


def test_a_comment_of_another_class_needs_allow_pickle(tmp_path):
    path = write(tmp_path / "a", [[np.zeros(1)]], datetime.date(2020, 1, 2))
    with pytest.raises(fastio.FormatError, match=r"datetime\.date.*allow_pickle"):
        fastio.open(path)
    assert fastio.open(path, allow_pickle=True).metadata["comment"].year == 2020


@pytest.mark.parametrize(
    ("offset", "description"),
    [
        (2**70, ((4,), np.dtype("u1"), 4)),
        (-4, ((4,), np.dtype("u1"), 4)),
        (13, ((4,), np.dtype("u1"), 4)),
        (12, ((2**40,), np.dtype("u1"), 2**40)),
        (12, ((3,), np.dtype("u1"), 4)),
        (12, ((-2, -2), np.dtype("u1"), 4)),
        (12, ((0, 2**62, 2**62), np.dtype("u1"), 0)),
        (12, ((4,), None, 4)),
    ],
)
def test_a_footer_that_does_not_fit_the_data_names_the_record(tmp_path, offset, description):
    def edit(offsets, descriptions):
        offsets[1], descriptions[1] = offset, [description]

    with pytest.raises(fastio.CorruptDataError) as caught:
        fastio.open(write(tmp_path / "a", [[np.zeros(4, "u1")]] * 3, edit=edit))
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "a"), 1)


def test_every_cut_raises(tmp_path):
    path = write(tmp_path / "a", random_records(0, 3))
    whole = path.read_bytes()
    for end in range(len(whole)):
        path.write_bytes(whole[:end])
        with pytest.raises(fastio.CorruptDataError):
            fastio.open(path, format="datasaver")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damage_is_refused_or_harmless(tmp_path):
    assert count_refusals(write(tmp_path / "a", random_records(1, 6))) > 150
