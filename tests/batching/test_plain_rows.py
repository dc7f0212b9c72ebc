"""Rows of arrays that are only copied take a shorter way, from the second batch on."""

import numpy as np
import pytest

import fastio
from fastio import Pack, Pad

RULES = {
    "none": (None, lambda x: x),
    "its own dtype": (Pad(dtype="float32"), lambda x: x),
    "another dtype": (Pad(dtype="float64"), lambda x: x.astype(np.float64)),
    "cut": (Pad(max_length=3), lambda x: x[:, :3]),
    "wider": (Pad(multiple_of=64), lambda x: np.pad(x, [(0, 0), (0, 24), (0, 0)])),
    "packed": (Pack(), lambda x: x.reshape(-1, 2)),
}


@pytest.fixture
def arrays(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((700, 40, 2), np.float32), rng.integers(0, 9, 700)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    return fastio.open(tmp_path / "a.npz"), x, y


@pytest.mark.parametrize("name", RULES)
def test_batches_are_numpys(arrays, name):
    (ds, x, y), (rule, plain), rng = arrays, RULES[name], np.random.default_rng(1)
    for _ in range(30):
        runs = [np.arange(at, at + rng.choice([1, 2, 300])) for at in rng.integers(-700, 400, 3)]
        indices = np.concatenate(runs)[: rng.choice([1, 5, 900])]
        batch = ds.batch(indices, rule and {"x": rule})
        np.testing.assert_array_equal(batch["x"], plain(x[indices]), strict=True)
        np.testing.assert_array_equal(batch["y"], y[indices], strict=True)


def test_the_limit_counts_all_rows(arrays, monkeypatch):
    ds, _, _ = arrays
    monkeypatch.setenv("FASTIO_MAX_BATCH_BYTES", "10000")
    for _ in range(20):
        assert len(ds.batch(range(20))["x"]) == 20
    with pytest.raises(ValueError, match="FASTIO_MAX_BATCH_BYTES"):
        ds.batch(range(40))
