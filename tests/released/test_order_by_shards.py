"""shuffle="shards". Checkpoints rely on it: never update these values."""

import itertools
import zlib

import numpy as np
import pytest

import fastio
from fastio import Loader, MixSampler
from fastio.dataset import dataset_of
from tests.loading.imagined import Imagined, batches_of, imagined

MIB, GIB = 2**20, 2**30
COUNTS = [150 + k * k % 41 for k in range(45)]


class Tokens(Imagined):
    def read(self, indices):
        return [{"tokens": np.full(1 + k * k % 23, k)} for k in indices.tolist()]


def varied():
    return imagined(COUNTS, 90 * MIB)


def tokens(**kind):
    return dataset_of(Tokens([3 * count for count in COUNTS], 90 * MIB, **kind))


def parts():
    return [imagined([5], 0), varied(), imagined(COUNTS, 300 * MIB, is_whole=True)]


def mix(lanes=40):
    options = {"size": 10**12, "seed": 7, "lanes": lanes}
    return MixSampler(parts(), [0.1, 0.3, 0.6], shuffle="shards", **options)


SUBJECTS = {
    "ranges": varied,
    "row groups": lambda: imagined(COUNTS, 90 * MIB, groups=30),
    "large row groups": lambda: imagined(COUNTS, GIB, groups=3),
    "whole files": lambda: imagined(COUNTS, 300 * MIB, is_whole=True),
    "very large files": lambda: imagined([5000, 7, 3000], [100 * GIB, MIB, 5 * GIB]),
    "a list": lambda: fastio.concat([range(1000)]),
    "a split": lambda: varied().split([0.7, 0.3], seed=1)[0],
    "a reversed subset": lambda: varied().subset(range(7000, 0, -3)),
    "a concat": lambda: fastio.concat(parts()),
    "windows": lambda: tokens(groups=40).windows(32),
    "windows of whole files": lambda: tokens(is_whole=True).windows(32),
    "packed": lambda: tokens(groups=40).packed(32),
}
DIGESTS = {
    "ranges": 524420451,
    "row groups": 1093862256,
    "large row groups": 1634212800,
    "whole files": 3151840305,
    "very large files": 3860811164,
    "a list": 3748262564,
    "a split": 1892200388,
    "a reversed subset": 3254350961,
    "a concat": 2670320989,
    "windows": 3292991978,
    "windows of whole files": 2433312918,
    "packed": 3251984268,
}


def digest_of(ds):
    epochs = [batches_of(ds, 50, 3, epoch, seed=7) for epoch in (0, 1)]
    return zlib.crc32(np.concatenate([np.concatenate(one) for one in itertools.chain(*epochs)]))


@pytest.mark.parametrize("name", SUBJECTS)
def test_two_epochs_on_three_ranks_never_change(name):
    assert digest_of(SUBJECTS[name]()) == DIGESTS[name]


def test_a_batch_and_a_mix_never_change():
    loader = Loader(varied(), 6, shuffle="shards", seed=7, rank=1, world_size=3)
    assert loader.indices(1, 200).tolist() == [4953, 4882, 7555, 2032, 1059, 4064]
    assert list(itertools.islice(mix(), 8)) == [8354, 6210, 14169, 12300, 1114, 3, 11281, 12518]
    assert mix().counts(10**12 + 500) == [100000000050, 300000000150, 600000000300]


@pytest.mark.parametrize(
    ("loader", "state", "following"),
    [
        (
            lambda: Loader(varied(), 4, shuffle="shards"),
            {
                "version": 1,
                "records": 7584,
                "dataset": "3aab3ad5ad53266d",
                "order": "shards",
                "layout": "9133e8982cee629b",
                "lanes": 48,
                "seed": 7,
                "epoch": 2,
                "position": 108,
            },
            [5504, 4915, 4590, 3480],
        ),
        (
            lambda: Loader(fastio.concat(parts()), 4, sampler=mix(None)),
            {
                "version": 1,
                "records": 15173,
                "dataset": "f62a8eacaa61be08",
                "order": "mix",
                "parts": [5, 7584, 7584],
                "shuffle": "shards",
                "start": [0, 0, 0],
                "layout": "34dc173a0335731e",
                "weights": "2d333569861418ef",
                "size": 1000000000000,
                "lanes": [1, 14, 7],
                "seed": 7,
                "epoch": 2,
                "position": 108,
            },
            [6389, 1735, 6326, 3720],
        ),
    ],
)
def test_a_saved_state_resumes_with_the_same_batch(loader, state, following):
    loader = loader()
    loader.load_state_dict(state)
    assert next(iter(loader)).tolist() == following
