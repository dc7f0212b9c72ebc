"""Records of every kind that can be saved."""

import ml_dtypes
import numpy as np

STRUCT = np.dtype([("a", ">i2"), ("b", "<f4", (2,)), ("c", [("d", "S3")])], align=True)
DTYPES = ["?", "u1", "i1", "<u2", ">i2", "<i4", ">u4", "<i8", "<u8", "<f2", ">f4", "<f8", "<c8"]
DTYPES += [">c16", "S5", "<U3", "<M8[ms]", ">m8[s]", "V3", ml_dtypes.bfloat16, STRUCT]

VALUES = [
    *(None, True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, 2**64, -(10**40)),
    *(1.5, -0.0, float("nan"), float("inf"), 1 - 2j),
    *(b"", b"\0bytes\0", "", "tëxt\0", "\ud800", "long " * 100),
    *([], (), [1, 2], (1, 2**40), [2**64 - 1, 0], [0.5, float("nan")], [True], [1j]),
    *([1, 2.5, True], (np.int16(1), np.int16(2)), [np.float32(0.1), 2], [2**53 + 1, 0.5]),
    *([[1, 2], [3]], ["a", None], {}, {"a": {"b": (1, [2.0])}, 3: b"x", (1, None): -(2**63)}),
    *(np.float32(1.5), np.int8(-3), np.bool_(True), np.datetime64("2020-01-02"), np.float64(2)),
    *(np.str_("s"), np.bytes_(b"b"), np.array(3, "u2"), np.zeros((0, 3), "f4")),
    *([np.arange(3, dtype="i2"), np.float16(2)], np.arange(500, dtype="i4") % 7),
]


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "V" and dtype != ml_dtypes.bfloat16:
        return np.frombuffer(rng.bytes(dtype.itemsize * int(np.prod(shape))), dtype).reshape(shape)
    return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 100, shape)).astype(dtype)


def random_record(rng):
    def value():
        if rng.random() < 0.5:
            return VALUES[rng.integers(len(VALUES))]
        shape = tuple(rng.integers(0, 5, rng.integers(0, 4)))
        return random_array(rng, DTYPES[rng.integers(len(DTYPES))], shape)

    values = [value() for _ in range(rng.integers(0, 4))]
    form = rng.integers(4)
    if form == 3 and values and not isinstance(values[0], list | tuple | dict):
        return values[0]
    return [values, tuple(values), {f"f{k}": v for k, v in enumerate(values)}][form % 3]


def tokens(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"tokens": rng.integers(0, 50_000, rng.integers(0, 40), dtype=np.int32), "label": number}
        for number in range(count)
    ]
