import numpy as np
import pytest

import fastio
from fastio import Pack, Pad
from tests.oracles import assert_same


@pytest.mark.parametrize("seed", range(60))
def test_a_rule_on_another_axis_is_the_rule_on_the_transposed_arrays(save, io, seed):
    rng = np.random.default_rng(seed)
    rank, packs = int(rng.integers(1, 5)), seed % 2
    axis, fixed = int(rng.integers(-rank, rank)), rng.integers(1, 4, rank)
    arrays = []
    for _ in range(5):
        shape = fixed.copy() if packs else rng.integers(0, 4, rank)
        shape[axis] = rng.integers(0, 6) * (3000 if seed % 10 < 2 and rank < 3 else 1)
        arrays.append(rng.integers(0, 99, shape).astype(">i2"))
    options = {
        "dtype": rng.choice([None, "f4"]),
        "max_length": rng.choice([None, 0, 2]),
        "lengths": "n",
    }
    if packs:
        kind, options = Pack, options | {"first": 7, "offsets": "o", "positions": "p"}
    else:
        side = rng.choice(["left", "right"])
        kind, options = Pad, options | {"value": 5, "side": side, "multiple_of": 2, "mask": "m"}
    values, *extras = fastio.pad([np.moveaxis(a, axis, 0) for a in arrays], kind(axis=0, **options))
    expected = np.moveaxis(values, 0 if packs else 1, axis % rank + (not packs))
    found = fastio.open(save(arrays), io=io).batch(range(5), kind(axis=axis, **options))
    assert_same(found, (expected, *extras))


def test_an_axis_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="2 dimensions, so it has no axis=2"):
        fastio.pad([np.ones((1, 1))], Pad(axis=2))
    with pytest.raises(ValueError, match="has length 5"):
        fastio.pad([np.ones((1, 5))], Pad(axis=1, length=3))


@pytest.mark.parametrize("extra", ["mask", "lengths"])
@pytest.mark.parametrize("max_length", [None, 50])
def test_a_mask_or_lengths_of_the_one_axis_that_does_not_vary_need_that_axis(extra, max_length):
    arrays = [np.ones((80, frames)) for frames in (17, 17, 12)]

    def shown(arrays, **options):
        _, found = fastio.pad(arrays, Pad(max_length=max_length, **{extra: "n"}, **options))
        return found.reshape(len(arrays), -1).sum(1).tolist()

    with pytest.raises(ValueError, match=r"record 2: .*\(80, 12\).*\(80, 17\).* axis="):
        shown(arrays)
    assert shown(arrays, axis=-1) == [17, 17, 12]
    assert shown(arrays, axis=0) == [max_length or 80] * 3
    assert shown(arrays[:2]) == [max_length or 80] * 2
    assert shown([np.ones((60, 1)), np.ones((70, 2))]) == [max_length or 60, max_length or 70]
