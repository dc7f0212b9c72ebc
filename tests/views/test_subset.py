import pickle

import numpy as np
import pytest

import fastio


def test_subsets_of_subsets_match_slices_of_a_list(save):
    rng, whole = np.random.default_rng(0), fastio.open(save(range(200)))
    for _ in range(300):
        ds, expected = whole, list(range(200))
        for _ in range(4):
            ends = [None if rng.random() < 0.6 else int(rng.integers(0, 60)) for _ in range(2)]
            chosen = range(len(ds))[slice(*ends, int(rng.choice([1, 1, 2, -1, -3])))]
            chosen = chosen if rng.random() < 0.6 else rng.permutation(list(chosen)).astype(int)
            ds, expected = ds.subset(chosen), [expected[k] for k in chosen]
        assert list(ds) == expected


def test_subsets_nest_to_any_depth(save):
    ds = fastio.open(save(range(2000)))
    for _ in range(1500):
        ds = ds.subset(range(1, len(ds)))
    assert pickle.loads(pickle.dumps(ds)).batch([0, -1]).tolist() == [1500, 1999]


def test_one_record_of_any_view_is_the_one_that_a_read_gives(save):
    ds = fastio.open(save([{"n": k} for k in range(9)]))
    doubled = ds.subset([8, 0, 3]).map(lambda record: {"n": 2 * record["n"]})
    empty, backwards = ds.subset([]), ds.subset(range(8, 0, -3))
    view = fastio.concat([empty, backwards, empty, empty, doubled, ds, empty]).subset(range(15))
    wanted = [{"n": n} for n in [8, 5, 2, 16, 0, 6, *range(9)]]
    for one in (view, fastio.concat([backwards, empty, doubled, ds])):
        assert [one[k] for k in np.arange(-15, 15)] == wanted * 2
        for index in (15, -16):
            with pytest.raises(IndexError, match=f"record {index} is out of range for 15"):
                one[index]
