"""Splits, packing, mixes and blocks. Checkpoints rely on them: never update these values."""

import itertools

import numpy as np
import pytest

import fastio
from fastio import Loader, MixSampler, WeightedSampler
from tests.loading.test_blocks import claimed


def mix():
    return MixSampler([range(5), range(100), range(1000)], [0.2, 0.3, 0.5], size=10**12, seed=7)


def in_blocks():
    return claimed([5 + k % 7 for k in range(3000)])


def test_a_split_never_changes():
    assert list(map(list, fastio.concat([range(20)]).split([0.5, 0.3, 0.2], seed=7))) == [
        [0, 1, 2, 4, 7, 9, 13, 16, 17, 19],
        [5, 8, 10, 12, 14, 18],
        [3, 6, 11, 15],
    ]


def test_packing_never_changes():
    ds = fastio.concat([[{"x": np.full(1 + k * k % 7, k)} for k in range(12)]])
    rows = [sorted(set(row["x"].tolist()) - {-1}) for row in ds.packed(8, value=-1)]
    assert rows == [[0, 1, 6, 11], [2, 3], [4, 5], [7, 8], [9, 10]]


def test_draws_never_change():
    assert list(itertools.islice(mix(), 12)) == [808, 99, 711, 842, 640, 3, 30, 407, 750, 915, 0, 2]
    assert mix().counts(10**12 + 500) == [200000000103, 300000000151, 500000000246]
    assert mix().dataset(1).read(range(4)) == [23, 520, 84, 45]
    weighted = WeightedSampler(np.arange(1000) % 7, seed=7)
    weighted.set_epoch(3)
    assert list(weighted)[:8] == [13, 460, 643, 717, 937, 342, 410, 995]


def test_the_order_by_blocks_never_changes():
    large = Loader(claimed([50] * 40, 100 << 20), 6, shuffle="blocks", seed=7)
    assert large.indices(1, 200).tolist() == [898, 1904, 602, 1016, 1088, 1418]
    mixed = MixSampler([in_blocks(), claimed([9] * 5)], [3, 1], shuffle="blocks", seed=7)
    assert list(mixed)[9000:9008] == [21086, 24031, 9185, 23955, 11789, 23995, 20394, 9911]


@pytest.mark.parametrize(
    ("loader", "state", "following"),
    [
        (
            lambda: Loader(range(1105), 4, sampler=mix()),
            {
                "records": 1105,
                "dataset": "99ac989a1bfba9fe",
                "order": "mix",
                "parts": [5, 100, 1000],
                "weights": "bd39443306c4da26",
                "shuffle": True,
                "start": [0, 0, 0],
                "size": 10**12,
                "epoch": 1,
                "position": 4,
            },
            [76, 77, 48, 62],
        ),
        (
            lambda: Loader(range(1000), 4, sampler=WeightedSampler(np.arange(1000) % 7)),
            {
                "records": 1000,
                "dataset": "84401ae7a14cb97b",
                "order": "weighted",
                "weights": 3339250717,
                "size": 1000,
                "epoch": 4,
                "position": 4,
            },
            [732, 552, 144, 670],
        ),
        (
            lambda: Loader(in_blocks(), 4, shuffle="blocks"),
            {
                "records": 23994,
                "dataset": "45cc80ac6f867129",
                "order": "blocks",
                "blocks": 54811082,
                "epoch": 3,
                "position": 12000,
            },
            [13778, 11292, 12367, 12405],
        ),
    ],
)
def test_a_saved_state_resumes_with_the_same_batch(loader, state, following):
    loader = loader()
    loader.load_state_dict({"version": 1, "seed": 7, **state})
    assert next(iter(loader)).tolist() == following
