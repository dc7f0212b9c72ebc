"""Orders and states that release 0.1 wrote. Checkpoints rely on them: never update these values."""

import numpy as np
import pytest

from fastio import BucketSampler, ChunkSampler, Loader

DATA = list(range(1000))
LENGTHS = [i * i % 97 for i in DATA]
SAVED = {"version": 1, "records": 1000, "dataset": "84401ae7a14cb97b", "seed": 7, "epoch": 3}
BUCKETS = {"order": "buckets", "lengths": 951567418, "position": 2}


def test_the_shuffle_never_changes():
    assert next(iter(Loader(range(10), 10))).tolist() == [7, 8, 0, 5, 6, 3, 1, 9, 2, 4]
    assert next(iter(Loader(range(10**10), 3))).tolist() == [9134404607, 1773492969, 5194020717]


def test_sparse_buckets_never_change():
    assert next(iter(BucketSampler(2 ** np.arange(40), 10))) == [7, 15, 17, 3, 12, 14, 10, 16, 0, 1]


@pytest.mark.parametrize(
    ("options", "state", "following"),
    [
        ({}, {"order": "shuffled", "position": 8}, [[766, 315, 190, 109], [212, 424, 689, 756]]),
        (
            {"sampler": ChunkSampler(DATA, 2)},
            {"order": "chunks", "chunk_size": 2, "batch_size": 4, "position": 2},
            [[934, 935, 734, 735], [740, 741, 260, 261]],
        ),
        (
            {"batch_sampler": BucketSampler(LENGTHS, 4)},
            {**BUCKETS, "batch_size": 4, "max_tokens": None},
            [[827, 397, 9, 143], [665, 180, 693, 402]],
        ),
        (
            {"batch_sampler": BucketSampler(LENGTHS, max_tokens=200)},
            {**BUCKETS, "batch_size": None, "max_tokens": 200},
            [[433, 336], [144, 243]],
        ),
    ],
)
def test_an_old_state_resumes_with_the_same_batches(options, state, following):
    loader = Loader(DATA, 4, **options)
    loader.load_state_dict({**SAVED, **state})
    assert [batch.tolist() for batch in loader][:2] == following
