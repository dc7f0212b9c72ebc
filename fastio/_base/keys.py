"""The keys of every random order. Saved states replay through them, so they never change."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1

# Words that keep apart the orders of one seed. No epoch is negative.
SPLIT, MIX_TURNS, MIX_RECORDS, WEIGHTED = -1, -2, -3, -4
LANES, LANE_BLOCKS, LANE_RECORDS = -20, -21, -22
SHARDS, SHARD_PIECES, SHARD_BLOCKS, SHARD_RECORDS, STAND_INS = -30, -31, -32, -33, -34
ROW_SEEDS, RANDOM_MAPS, IMAGE_VIEWS = -101, -102, -103
AUDIO_CROPS = -110


def shuffle_key(*words: int) -> int:
    """The 64-bit key of a permutation, from a seed, an epoch and whatever else sets it apart.

    Each word goes through SplitMix64's finaliser, which keeps (seed + 1, epoch) unrelated to
    (seed, epoch + 1).
    """
    key = 0
    for word in words:
        key = ((key ^ word) + 0x9E3779B97F4A7C15) & _MASK
        key = ((key ^ key >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        key = ((key ^ key >> 27) * 0x94D049BB133111EB) & _MASK
        key ^= key >> 31
    return key


def random_words(key: int, start: int, stop: int) -> NDArray[np.uint64]:
    """Places `start` to `stop` of SplitMix64's stream from `key`."""
    return _word_at(np.arange(start + 1, stop + 1, dtype=np.uint64), np.uint64(key))


def row_seeds(
    seed: int, epoch: int, indices: NDArray[np.int64], places: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """What each row's random choices are made from."""
    key = np.uint64(shuffle_key(seed, ROW_SEEDS, epoch))
    return _word_at(places.astype(np.uint64), _word_at(indices.astype(np.uint64), key))


def _word_at(
    places: NDArray[np.uint64], keys: NDArray[np.uint64] | np.uint64
) -> NDArray[np.uint64]:
    words = places * np.uint64(0x9E3779B97F4A7C15) + keys
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)
