import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import fastio
from fastio import Pack, Pad
from tests.oracles import assert_same, plain_pack, plain_pad
from tests.samples import DTYPES, STRUCT, random_array

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
REALS = ["f2", ml_dtypes.bfloat16, "f4", "f8"]


@pytest.fixture(params=["mmap", "pread", "zstd", "decoded"])
def batch(request, save):
    """Batches records by each road that leads to the padding code."""

    def batch(records, rules=None):
        path = save(records, mode="w", compression="zstd" if request.param == "zstd" else None)
        ds = fastio.open(path, io="pread" if request.param == "pread" else "mmap")
        ds = ds.map(lambda record: record) if request.param == "decoded" else ds
        return ds.batch(range(len(records)), rules)

    return batch


def pick(rng, options):
    return options[rng.integers(len(options))]


def test_random_rules_match_plain_numpy(batch):
    rng = np.random.default_rng(0)
    for _ in range(60):
        source, rank = pick(rng, [*INTEGERS, *REALS, ">i4", ">f8", ">u2"]), rng.integers(1, 4)
        common = {
            "max_length": pick(rng, [None, None, 0, 3]),
            "dtype": pick(rng, [None, *INTEGERS, *REALS]),
            "shift": pick(rng, [0, 0, 3]),
            "lengths": "n",
        }
        if rng.random() < 0.7:
            shapes = rng.integers(0, 12, (rng.integers(1, 9), rank))
            width = pick(rng, [{}, {"multiple_of": 4}, {"length": 12}, {"length": [20, 2, 9]}])
            side = pick(rng, ["left", "right"])
            rule, plain = Pad(pick(rng, [0, 7]), side, mask="m", **width, **common), plain_pad
        else:
            shapes = [(rng.integers(0, 12), *[3] * (rank - 1)) for _ in range(rng.integers(1, 9))]
            first = pick(rng, [None, 9])
            rule, plain = Pack(first=first, offsets="o", positions="p", **common), plain_pack
        arrays = [random_array(rng, source, tuple(shape)) for shape in shapes]
        assert_same(batch(arrays, rule), plain(arrays, rule))


@pytest.mark.parametrize("shapes", [[(70_001,), (300_003,)], [(900, 41), (3, 90)]], ids=str)
@pytest.mark.parametrize("dtype", [None, "f4"])
def test_fields_larger_than_any_inner_buffer(batch, shapes, dtype):
    rng = np.random.default_rng(0)
    arrays = [
        random_array(rng, source, s) for source, s in zip(["<i4", ">i4"], shapes, strict=True)
    ]
    rule = Pad(-1, dtype=dtype, max_length=200_000)
    assert_same(batch(arrays, rule), plain_pad(arrays, rule)[0])


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(np.longdouble).newbyteorder()], ids=str)
def test_every_dtype_pads_with_zeros_in_native_order(dtype):
    rng = np.random.default_rng(0)
    arrays = [random_array(rng, dtype, (size,)) for size in (2, 0, 3)]
    native = arrays[0].dtype if arrays[0].dtype.isnative else arrays[0].dtype.newbyteorder("=")
    expected = np.zeros((3, 3), native)
    expected[0, :2], expected[2] = arrays[0], arrays[2]
    assert_same(fastio.pad(arrays), expected)
    assert native != STRUCT


@pytest.mark.parametrize("source", [*INTEGERS, "f4", "f8"])
def test_a_value_converts_exactly_when_the_target_holds_it(source):
    edges = [sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)
             for step in (-1, 0, 1)]  # fmt: skip
    if source in INTEGERS:
        edges = [edge for edge in edges if np.iinfo(source).min <= edge <= np.iinfo(source).max]
    for target, shift, edge in itertools.product(INTEGERS, (0, 1, -200), edges):
        array = np.array([edge], source)
        wanted, rule = int(array[0]) + shift, Pad(dtype=target, shift=shift)
        beyond = not -(2**63) <= int(array[0]) < 2**64
        if np.iinfo(target).min <= wanted <= np.iinfo(target).max and not beyond:
            assert fastio.pad([array], rule).tolist() == [[wanted]]
        else:
            with pytest.raises(ValueError, match="can't hold"):
                fastio.pad([array], rule)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(REALS, 2)))
def test_floats_round_as_numpy_does(source, target):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.uniform(-9, 4, 3000)
    array = np.append(values, [0.0, -0.0, np.inf, -np.inf]).astype(source)
    expected = array.astype("f8").astype(target)
    assert_same(fastio.pad([array], Pad(dtype=target))[0], expected)
    assert np.isnan(fastio.pad([np.array([np.nan], source)], Pad(dtype=target)).astype("f4")).all()


def test_a_batch_has_the_form_of_its_records(batch):
    one, two = np.array([1], "i2"), np.array([2, 3], "i2")
    padded = np.array([[1, 0], [2, 3]], "i2")
    assert_same(batch([one, two]), padded)
    assert_same(batch([[one, "a"], (two, "b")]), (padded, ["a", "b"]))
    assert_same(batch([{"x": one, "y": None}, {"y": {}, "x": two}]), {"x": padded, "y": [None, {}]})
    assert batch([{}, {}]) == {}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False], np.array([True, False])),
        ([1, 2], np.array([1, 2], "i8")),
        ([1, 2.5], np.array([1, 2.5])),
        ([1j, 2j], np.array([1j, 2j])),
        ([np.float32(1), np.array(2, "f4")], np.array([1, 2], "f4")),
        ([[1], (2**40, 3)], np.array([[1, 0], [2**40, 3]], "i8")),
        ([[1, 0.5], [2]], np.array([[1, 0.5], [2, 0]])),
        ([[], [0.5]], np.array([[0], [0.5]])),
        ([[], np.ones(1, "f2")], np.array([[0], [1]], "f2")),
        ([[], []], np.zeros((2, 0), "i8")),
        ([[np.int8(1)], []], np.array([[1], [0]], "i1")),
        ([[], ["a"]], [[], ["a"]]),
        ([b"a", "b"], [b"a", "b"]),
        ([[[1], [2]], None], [[[1], [2]], None]),
    ],
    ids=str,
)
def test_numbers_and_flat_lists_stack_and_the_rest_is_listed(batch, values, expected):
    assert_same(batch([{"x": value} for value in values])["x"], expected)


def test_rules_by_field_build_a_language_model_batch(batch):
    records = [{"input_ids": [5, 6, 7], "y": 1}, {"input_ids": [8], "y": 0}]
    rules = {
        "input_ids": Pad(dtype="int32", mask="attention_mask"),
        "labels": Pad(source="input_ids", dtype="int64", value=-100),
        "y": Pad(dtype="float32"),
    }
    expected = {
        "input_ids": np.array([[5, 6, 7], [8, 0, 0]], "i4"),
        "y": np.array([1, 0], "f4"),
        "labels": np.array([[5, 6, 7], [8, -100, -100]], "i8"),
        "attention_mask": np.array([[1, 1, 1], [1, 0, 0]], bool),
    }
    assert_same(batch(records, rules), expected)


def test_a_rule_on_bytes_treats_them_as_uint8(batch):
    found = batch([(b"\xff\0", 1), (b"", 0)], {0: Pad(dtype="int16", shift=1, lengths="n")})
    assert_same(found, (np.array([[256, 1], [0, 0]], "i2"), np.array([1, 0]), np.array([2, 0])))


def test_one_rule_serves_every_array_field_and_leaves_the_rest(batch):
    records = [{"a": [1], "b": np.ones(1), "n": 5, "raw": b"x"}] * 2
    found = batch(records, Pad(9, length=2, mask="mask"))
    assert {name: np.asarray(value).tolist()[0] for name, value in found.items()} == {
        "a": [1, 9], "b": [1, 9], "n": 5, "raw": b"x", "mask": [True, False],
    }  # fmt: skip
    with pytest.raises(ValueError, match="'mask'"):
        batch([{"a": [1], "b": [1, 2]}], Pad(mask="mask"))


@pytest.mark.parametrize(
    ("other", "rules", "message"),
    [
        ({"y": [1]}, None, "lacks field"),
        (([1],), None, "tuple"),
        ({"x": np.ones((1, 1), "i8")}, None, "'x'.*dimensions"),
        ({"x": np.ones(1, "i4")}, None, "'x'.*int32"),
        ({"x": None}, None, "'x'.*None"),
        ({"x": [1, 2, 3]}, Pad(length=[1, 2]), "'x' has length 3"),
        ({"x": [300]}, Pad(dtype="u1"), "'x'.*uint8 can't hold"),
        ({"x": [0.5]}, Pad(dtype="i8"), "'x'.*int64 can't hold"),
        ({"x": [1e9]}, Pad(dtype="f2"), "'x'.*float16 can't hold"),
        ({"x": [2**63 - 1]}, Pad(shift=1), "'x'.*shifted"),
        ({"x": [1, 2]}, {}, "'x' has shape.*rule"),
        ({"x": "text"}, {"x": Pad()}, "'x'.*no rule fits"),
    ],
    ids=str,
)
def test_a_record_that_does_not_fit_is_named_with_its_field(batch, other, rules, message):
    with pytest.raises(ValueError, match=message) as caught:
        batch([{"x": [1]}, {"x": [2]}, other], rules)
    assert "record 2" in str(caught.value)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"z": Pad()}, "no field 'z'; the fields are 'x', 'n'"),
        ({"z": Pad(source="w")}, "no field 'w'"),
        ({"x": Pad(-100)}, "uint8 can't hold -100"),
        ({"x": Pad(0.5)}, "can't hold 0.5"),
        ({"x": Pack(first=-100)}, "can't hold -100"),
        ({"x": Pad(shift=0.5)}, "shifted by 0.5"),
        ({"x": Pad(dtype="S3")}, "converted"),
        ({"x": Pad(mask="n")}, "hide"),
        ({"n": Pad(mask="m")}, "single number"),
        (Pad(source="x"), "dict"),
        ({"x": "pad"}, "collate must be"),
        (len, "collate must be"),
    ],
    ids=str,
)
def test_a_rule_that_does_not_fit_raises(batch, rules, message):
    with pytest.raises(ValueError, match=message):
        batch([{"x": np.ones(2, "u1"), "n": 1}], rules)


@pytest.mark.parametrize("large", [2**53 + 1, -(2**53) - 1])
def test_an_integer_beside_floats_is_rounded_only_on_request(batch, large):
    assert batch([{"x": 0.5}, {"x": 2**53}])["x"].tolist() == [0.5, 2**53]
    for records in ([{"x": 0.5}, {"x": large}], [{"x": [0.5]}, {"x": [large]}]):
        with pytest.raises(ValueError, match=r"record 1: field 'x'.*dtype='float64'"):
            batch(records)
        assert batch(records, {"x": Pad(dtype="float64")})["x"][1] == float(large)


def test_pack_needs_the_inner_axes_to_agree():
    with pytest.raises(ValueError, match=r"record 1.*Pack"):
        fastio.pad([np.ones((1, 2)), np.ones((1, 3))], Pack())


@pytest.mark.parametrize(
    "options",
    [
        {"side": "top"},
        {"max_length": -1},
        {"length": []},
        {"length": 2.5},
        {"multiple_of": 0},
        {"length": 4, "multiple_of": 2},
        {"dtype": "nonsense"},
        {"shift": "1"},
    ],
    ids=str,
)
def test_a_bad_option_raises_when_the_rule_is_made(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Pad(**options)


def test_rules_that_compare_equal_are_not_confused_and_pickle():
    arrays = [np.ones(0), np.ones(1)]
    assert not np.signbit(fastio.pad(arrays, Pad(0.0))[0, 0])
    assert np.signbit(fastio.pad(arrays, pickle.loads(pickle.dumps(Pad(-0.0))))[0, 0])


def test_pad_takes_tensors_and_torch_dtypes_and_refuses_nothing_to_pad():
    torch = pytest.importorskip("torch")
    found = fastio.pad([torch.ones(2), torch.ones(1)], Pad(dtype=torch.int16))
    assert_same(found, np.array([[1, 1], [1, 0]], "i2"))
    with pytest.raises(ValueError, match="at least one"):
        fastio.pad([])
