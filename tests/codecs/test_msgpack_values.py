import datetime
import random
import struct
import tracemalloc

import msgpack
import msgpack_numpy
import numpy as np
import pytest

from fastio import CorruptDataError, FastioError, FormatError
from fastio._codecs import msgpack_values
from tests.codecs.support import DTYPES, assert_same, damaged, random_array, random_json


def random_value(rng):
    # msgpack-numpy itself can't write times, and reads a struct's padding as members.
    dtypes = [dtype for dtype in DTYPES if dtype.kind not in "mM" and not dtype.isalignedstruct]
    return {
        "array": random_array(rng, rng.choice(dtypes)).T,
        7: [random_array(rng, rng.choice(["?", "i2", "f4", "c8"]), ())[()], 1.5 - 2j, b"\xff"],
        "data": random_json(rng),
        "objects": np.array([1, "a", None], object),
    }


def test_values_go_to_and_from_msgpack_numpy():
    rng = random.Random(0)
    for _ in range(200):
        value = random_value(rng)
        found = msgpack_values.loads(msgpack_numpy.packb(value))
        assert_same(found, value)
        assert found["array"].flags.writeable
        theirs = msgpack_numpy.unpackb(msgpack_values.dumps(value), strict_map_key=False)
        assert_same(theirs, value)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_comes_back(dtype):
    array = random_array(random.Random(0), dtype, (2, 3))
    assert_same(msgpack_values.loads(msgpack_values.dumps(array)), array)


@pytest.mark.parametrize("values", [[1, 2], [200, 255], [0xC3, 0xA9]])
@pytest.mark.parametrize("use_bin_type", [True, False])
def test_old_files_with_text_keys_no_kind_and_no_bytes_type_load(values, use_bin_type):
    described = {"nd": True, "type": "|u1", "shape": [2], "data": bytes(values)}
    data = msgpack.packb([described, "é", b"\xff"], use_bin_type=use_bin_type)
    assert_same(msgpack_values.loads(data), [np.array(values, "u1"), "é", b"\xff"])


@pytest.mark.parametrize(
    "value", [{"nd": 3, "type": "a", "data": "b"}, {"complex": 1, "data": "x"}]
)
def test_a_map_that_only_shares_key_names_stays_a_map(value):
    assert msgpack_values.loads(msgpack.packb(value)) == value


def test_an_object_array_is_a_pickle_like_any_other():
    data = msgpack_numpy.packb(np.array([datetime.date(2020, 1, 2)]))
    with pytest.raises(FormatError, match="allow_pickle"):
        msgpack_values.loads(data)
    assert msgpack_values.loads(data, allow_pickle=True)[0].year == 2020


@pytest.mark.parametrize(
    ("description", "shape"), [("|O", [1]), ([["a", "|O"]], [1]), ("<f8", [2**40]), ("i4,i4", [1])]
)
def test_pointers_and_wrong_sizes_are_refused(description, shape):
    data = msgpack.packb({"nd": True, "type": description, "shape": shape, "data": b"\x01" * 8})
    with pytest.raises(CorruptDataError):
        msgpack_values.loads(data)


def test_nothing_is_allocated_for_nested_garbage_lengths():
    data = (b"\xdd" + struct.pack(">I", 100_000)) * 500 + bytes(100_000)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptDataError):
            msgpack_values.loads(data)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_deep_nesting_is_refused():
    with pytest.raises(FormatError, match="nested"):
        msgpack_values.loads(b"\x91" * 100_000 + b"\x00")


def test_what_msgpack_cannot_hold_is_named():
    with pytest.raises(TypeError, match="date"):
        msgpack_values.dumps([datetime.date(2020, 1, 2)])


def test_damage_gives_a_value_or_our_error():
    rng = random.Random(1)
    refused = 0
    for _ in range(200):
        data = msgpack_values.dumps(random_value(rng))
        for _ in range(15):
            try:
                msgpack_values.loads(damaged(rng, data))
            except FastioError:
                refused += 1
    assert refused > 1500
