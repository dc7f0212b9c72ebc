import collections
import contextlib
import datetime
import itertools
import os
import pickle
import random
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from fastio import CorruptDataError, FastioError, FormatError
from fastio._codecs import constructors, pickles
from tests.codecs.support import assert_same, damaged, random_array, random_json

PROTOCOLS = range(6)
RECONSTRUCT = np.zeros(1).__reduce__()[0]
SCALAR = np.float32(1).__reduce__()[0]


class Reduced:
    """Pickles as any call, with any state."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def array_with_state(*state):
    return Reduced(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, *state))


def dtype_with_state(spec, names=None, fields=None, itemsize=-1, flags=0):
    state = (3, "|", None, names, fields, itemsize, 1, flags)
    return Reduced(np.dtype, (spec, False, True), state)


def random_value(rng, depth=3):
    kind = rng.randrange(9 if depth else 5)
    if kind == 0:
        return random_json(rng)
    if kind == 1:
        return random_array(rng).T
    if kind == 2:
        return random_array(rng, shape=())[()]
    if kind == 3:
        data = rng.randbytes(rng.choice([0, 3, 300]))
        return rng.choice([data, bytearray(data), 1 - 2j, -(2**200), "\ud800", float("nan")])
    if kind == 4:
        return rng.choice([set, frozenset])([1, "a", (2, (3,))][: rng.randrange(4)])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    if kind == 5:
        return tuple(items)
    if kind == 6:
        return dict(zip(["a", 2, (3, 4), b"b"], items, strict=False))
    if kind == 7:
        return np.fromiter(items, object, len(items))
    return items + items[:1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_loads_as_the_standard_loader_has_it(protocol):
    rng = random.Random(protocol)
    for _ in range(300):
        data = pickle.dumps(random_value(rng), protocol)
        assert_same(pickles.loads(data), pickle.loads(data))
        assert pickles.is_pickle(data)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_unusual_numpy_values_load(protocol):
    with_objects = np.zeros(2, [("name", "O"), ("xy", "f4", (2,)), ("inner", [("o", "O")])])
    with_objects["name"] = ["a", None]
    values = [
        with_objects,
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
        np.asfortranarray(np.array([[1, "a", None], [2, "b", 0.5]], object)),
        np.zeros(2, [(("title", "name"), "i4")]),
        np.zeros(2, "V3"),
        np.zeros(2, np.longdouble),
        np.array(["NaT"], "M8"),
        np.str_(""),
        np.bytes_(b""),
        np.dtype(("f4", (2, 3))),
        np.dtype("S5", metadata={"h5py_encoding": "ascii"}),
    ]
    if hasattr(np.dtypes, "StringDType"):
        values.append(np.array(["a", "long " * 9], np.dtypes.StringDType()))
    for value in values:
        assert_same(pickles.loads(pickle.dumps(value, protocol)), value)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_values_that_span_frames_and_a_long_memo_load(protocol):
    names = [f"name {n}" for n in range(12_000)]
    for value in ([names, names, b"x" * 70_000, list(range(70_000))], (names, names[-1])):
        assert pickles.loads(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("allow_pickle", [False, True])
def test_arrays_of_numbers_are_the_callers_own_at_any_size(protocol, allow_pickle):
    for code in "?bBhHiIlLefdFD":
        arrays = [np.arange(n).astype(code).reshape(-1, 2) for n in (0, 6, 40_000)]
        value = {"arrays": arrays, "scalar": arrays[1][1, 1], "0-d": np.ones((), code)}
        data = pickle.dumps(value, protocol)
        found = pickles.loads(data, allow_pickle)
        assert_same(found, value)
        for array in found["arrays"]:
            assert array.flags.aligned
            array[...] = 0
        assert_same(pickles.loads(data, allow_pickle), value)


def test_arrays_of_the_same_bytes_do_not_share_their_memory():
    shared = bytes(50_000)
    arrays = [array_with_state((50_000,), np.dtype("u1"), False, shared) for _ in range(2)]
    first, second = pickles.loads(pickle.dumps([*arrays, b"x" * 60_000], 4))[:2]
    assert not np.shares_memory(first, second)


def test_names_that_are_nearly_alike_stay_apart():
    names = ["".join(letters) for letters in itertools.product("aé\0b", repeat=5)]
    assert pickles.loads(pickle.dumps(names * 2)) == names * 2


def test_loading_keeps_no_reference_even_when_it_fails():
    data = pickle.dumps([None, {"a": (np.arange(3), np.float32(1))}, [np.arange(2)] * 2], 3)
    watched = [np.dtype("i8"), constructors.NDARRAY]
    before = list(map(sys.getrefcount, watched))
    for end in range(len(data) + 1):
        with contextlib.suppress(CorruptDataError):
            pickles.loads(data[:end])
    assert list(map(sys.getrefcount, watched)) == before


def test_any_run_of_opcodes_that_loads_gives_what_the_standard_loader_does():
    opcodes = [b"K\1", b"N", b"\x8c\2ab", b"(", b"(", b"h\0", b"q\0", b"q\2", b"h\2", b"\x94"]
    opcodes += [bytes([code]) for code in b"t)\x85\x86\x87]ae}suld01\x8f\x90\x91"]
    rng, loaded = random.Random(0), 0
    for _ in range(60_000):
        data = b"".join(rng.choices(opcodes, k=rng.randrange(1, 8))) + b"."
        with contextlib.suppress(FastioError):
            found, loaded = pickles.loads(data), loaded + 1
            assert repr(found) == repr(pickle._loads(data))
    assert loaded > 2000


def test_shared_and_recursive_containers_keep_their_identity():
    array = np.arange(3)
    value = [array, array]
    value.append(value)
    found = pickles.loads(pickle.dumps(value))
    assert found[0] is found[1]
    assert found[2] is found


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_a_read_only_array_comes_back_writable(allow_pickle):
    data = pickle.dumps(np.frombuffer(b"abc", np.uint8), 5)
    assert pickles.loads(data, allow_pickle).flags.writeable


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_python_2_strings_are_latin1(allow_pickle):
    assert pickles.loads(b"(lp0\nS'caf\\xe9\\n'\np1\naL5L\na.", allow_pickle) == ["café\n", 5]
    assert pickles.loads(b"\x80\x02U\x04caf\xe9q\x00.", allow_pickle) == "café"


@pytest.mark.parametrize("core", [b"numpy.core", b"numpy._core"])
def test_both_homes_of_numpy_load(core):
    data = pickle.dumps(np.arange(3), 2).replace(b"numpy._core", b"numpy.core")
    assert_same(pickles.loads(data.replace(b"numpy.core", core)), np.arange(3))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_code_runs_without_allow_pickle(tmp_path, protocol):
    made = tmp_path / "made"
    data = pickle.dumps([Reduced(os.mkdir, (str(made),))], protocol)
    assert pickles.is_pickle(data)
    with pytest.raises(FormatError, match=r"mkdir.*allow_pickle=True"):
        pickles.loads(data)
    assert not made.exists()
    pickles.loads(data, allow_pickle=True)
    assert made.exists()


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (datetime.date(2020, 1, 2), "datetime.date"),
        (collections.OrderedDict(a=1), "OrderedDict"),
        (range(3), "range"),
        (np.ma.array([1]), "numpy.ma"),
        (Reduced(np.ndarray, ((1,), "O", b"\x01" * 8)), "numpy.ndarray"),
        ([set], "class or function"),
    ],
)
def test_a_refusal_names_the_class_and_the_option(value, name):
    with pytest.raises(FormatError, match=f"{name}.*allow_pickle"):
        pickles.loads(pickle.dumps(value))


def test_a_trusted_pickle_of_a_missing_class_says_so():
    with pytest.raises(FormatError, match="no_such_module"):
        pickles.loads(b"cno_such_module\nThing\n.", allow_pickle=True)


POINTER = b"\x01" * 8
DISGUISED = dtype_with_state("V8", ("a",), {"a": (np.dtype("O"), 0)}, 8)


@pytest.mark.parametrize(
    "value",
    [
        array_with_state((1,), np.dtype("O"), False, POINTER),
        array_with_state((1,), dtype_with_state("O8"), False, POINTER),
        array_with_state((1,), DISGUISED, False, POINTER),
        array_with_state((9,), np.dtype("O"), False, [1]),
        array_with_state((2**40,), np.dtype("u1"), False, b"x"),
        array_with_state((-1,), np.dtype("u1"), False, b"x"),
        array_with_state((1,) * 99, np.dtype("u1"), False, b"x"),
        Reduced(SCALAR, (np.dtype("O"), POINTER)),
        Reduced(SCALAR, (DISGUISED, POINTER)),
        Reduced(SCALAR, (np.dtype("f8"), b"x")),
        Reduced(SCALAR, (np.dtype("U1"), b"\xff" * 4)),
        dtype_with_state("V8", ("a",), {"a": (np.dtype("f8"), 2**20)}, 8),
        dtype_with_state("V8", ("a", "b"), {"a": (np.dtype("O"), 0), "b": (np.dtype("i8"), 0)}, 8),
        Reduced(bytearray, (2**40,)),
        Reduced(bytes, (2**40,)),
    ],
)
def test_constructors_refuse_arguments_that_the_real_ones_trust(value):
    with pytest.raises(CorruptDataError):
        pickles.loads(pickle.dumps(value, 4))


def test_flags_from_the_file_never_reach_a_dtype():
    assert not pickles.loads(pickle.dumps(dtype_with_state("i8", flags=63))).hasobject


def test_a_finished_dtype_takes_no_second_state():
    state = pickle.dumps((3, "<", None, None, None, -1, -1, 63), 2)[2:-1]
    with pytest.raises(CorruptDataError, match="finished"):
        pickles.loads(pickle.dumps(np.dtype("i8"), 2)[:-1] + state + b"b.")


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04Nr\xff\xff\xff\x7f.",
        b"Np2000000000\n.",
        b"\x80\x04B\xff\xff\xff\x7fx.",
        b"\x80\x04X\xff\xff\xff\x7fx.",
        b"\x80\x05\x96" + struct.pack("<Q", 2**33) + b".",
        b"\x80\x04\x95" + struct.pack("<Q", 2**33) + b"N.",
        b"\x80\x04\x8b\xff\xff\xff\x7f.",
        b"B\xff\xff\xff\x7fx.",
    ],
)
def test_nothing_is_allocated_for_a_garbage_size(data):
    pickles.loads(b"N.")
    tracemalloc.start()
    try:
        with contextlib.suppress(CorruptDataError):
            pickles.is_pickle(data)
            pickles.loads(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**22


def test_shared_bytes_cannot_be_multiplied_past_the_limit(monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "100000")
    shared = bytes(10_000)
    arrays = [array_with_state((10_000,), np.dtype("u1"), False, shared) for _ in range(100)]
    with pytest.raises(FormatError, match="FASTIO_MAX_UNPACKED_BYTES"):
        pickles.loads(pickle.dumps(arrays))
    assert pickles.loads(pickle.dumps(np.zeros(10**6, "u1"))).size == 10**6


def test_a_key_that_doubles_at_each_level_is_not_hashed():
    doubling = b"q\x00h\x00\x86" * 100
    with pytest.raises(FormatError, match="shared values"):
        pickles.loads(b"\x80\x02})" + doubling + b"Ns.")


def test_nested_dtypes_and_object_arrays_stop_at_the_depth_limit(monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_DEPTH", "5")
    dtype, array = np.dtype("u1"), np.zeros(1)
    for _ in range(7):
        dtype, array = np.dtype([("a", dtype)]), np.fromiter([array], object, 1)
    for value in (dtype, array):
        with pytest.raises(FormatError, match="FASTIO_MAX_DEPTH"):
            pickles.loads(pickle.dumps(value))


def test_deep_nesting_does_not_overflow_the_stack():
    program = r"""
from fastio import FormatError
from fastio._codecs.pickles import loads
n = 200_000
assert type(loads(b"]" * n + b"a" * (n - 1) + b".")) is list
assert type(loads(b")" + b"\x85" * n + b".")) is tuple
for data in (b"})" + b"\x85" * n + b"Ns.", b"()" + b"\x85" * n + b"\x91."):
    try:
        loads(data)
    except FormatError:
        print("refused")
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (run.returncode, run.stdout.split()) == (0, [b"refused"] * 2), run.stderr


@pytest.mark.parametrize("data", [b"", b".", b"Not a pickle.", b"I think so.", b"\xff\xd8\xff."])
def test_other_bytes_are_not_taken_for_a_pickle(data):
    assert not pickles.is_pickle(data)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damage_gives_a_value_or_our_error():
    rng = random.Random(0)
    refused = 0
    for _ in range(400):
        data = pickle.dumps(random_value(rng), rng.choice(PROTOCOLS))
        for _ in range(15):
            try:
                pickles.loads(damaged(rng, data))
            except FastioError:
                refused += 1
    assert refused > 3000
