"""Strict comparison, random values and random damage, for the codec and format tests."""

import numpy as np

PLAIN_DTYPES = [
    "?",
    "i1",
    "u1",
    "<i2",
    ">i4",
    "<u8",
    "<f2",
    ">f4",
    "<f8",
    "<c8",
    "S3",
    "<U2",
    ">U1",
]
DTYPES = [
    *map(np.dtype, PLAIN_DTYPES),
    np.dtype("<M8[ms]"),
    np.dtype(">m8[3D]"),
    np.dtype([("a", "<i2"), ("b", ">f4", (2,))]),
    np.dtype([("a", "u1"), ("inner", [("x", "<f8"), ("y", "S2")])], align=True),
]


def assert_same(found, expected):
    """Equal in type, dtype and shape at every level, with NaN equal to itself."""
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert np.can_cast(found.dtype, expected.dtype, "equiv")
        assert found.shape == expected.shape
        if expected.dtype.names:
            for name in expected.dtype.names:
                assert_same(found[name], expected[name])
        elif expected.dtype.hasobject:
            assert_same(found.tolist(), expected.tolist())
        else:
            np.testing.assert_array_equal(found, expected)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float | complex):
        assert repr(found) == repr(expected)
    else:
        assert found == expected


def random_array(rng, dtype=None, shape=None):
    dtype = np.dtype(rng.choice(DTYPES) if dtype is None else dtype)
    if shape is None:
        shape = tuple(rng.choice([0, 1, 2, 3, 5]) for _ in range(rng.randrange(4)))
    array = np.zeros(shape, dtype)
    if dtype.names:
        for name in dtype.names:
            array[name] = random_array(rng, dtype[name].base, array[name].shape)
    else:
        numbers = np.array([rng.randrange(100) for _ in range(array.size)], np.int64)
        array[...] = numbers.reshape(shape).astype(dtype)
    return array


def random_json(rng, depth=3):
    kind = rng.randrange(7 if depth else 5)
    if kind == 5:
        return [random_json(rng, depth - 1) for _ in range(rng.randrange(5))]
    if kind == 6:
        return {
            f"k{rng.randrange(9)}é": random_json(rng, depth - 1) for _ in range(rng.randrange(5))
        }
    return [
        rng.choice([None, True, False]),
        rng.getrandbits(rng.choice([3, 12, 31, 62])) * rng.choice([1, -1]),
        rng.random() * 10.0 ** rng.randrange(-300, 300),
        "".join(rng.choices('ab"\\\n\t[é語\u2028😀', k=rng.randrange(8))),
        [rng.randrange(70_000) for _ in range(rng.randrange(20))],
    ][kind]


def damaged(rng, data):
    """`data` cut short, or with a few bytes changed, dropped or made huge."""
    data = bytearray(data)
    kind = rng.randrange(5)
    at = rng.randrange(len(data))
    if kind == 0:
        del data[at:]
    elif kind == 1:
        del data[at]
    elif kind == 2:
        data[at : at + 4] = b"\xff\xff\xff\x7f"[: len(data) - at]
    elif kind == 3:
        data[at] ^= 1 << rng.randrange(8)
    else:
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)
