"""The decoder of FLAC, on every kind of frame, and on damaged ones."""

import random

import numpy as np
import pytest

import fastio
from tests.audio.flac_writer import random_flac
from tests.audio.support import decoded, plain


@pytest.mark.parametrize("width", [4, 8, 12, 16, 20, 24])
@pytest.mark.parametrize("n_channels", [1, 2, 3, 8])
def test_any_frames_give_their_exact_samples(width, n_channels):
    rng = random.Random(width + 100 * n_channels)
    for _ in range(24 // n_channels):
        parts, samples = random_flac(rng, width, n_channels)
        data, wanted = b"".join(parts), (samples / 2 ** (width - 1)).astype(np.float32)
        for channel in range(n_channels):
            np.testing.assert_array_equal(decoded(data, channel=channel), wanted[:, channel])
        np.testing.assert_allclose(decoded(data), wanted.mean(1), atol=1e-6)
        if width % 8 == 0:  # libsndfile takes no others. It vouches for the test's encoder.
            np.testing.assert_array_equal(plain(data, channel=0), wanted[:, 0])


def test_any_changed_bit_of_a_frame_raises():
    rng = random.Random(0)
    parts, _ = random_flac(rng, 16, 2)
    data = b"".join(parts)
    for at in range(len(parts[0]), len(data)):
        changed = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        with pytest.raises(fastio.CorruptDataError, match=r"damaged|cut short"):
            decoded(changed)


@pytest.mark.parametrize("order", [[1, 3, 4], [1, 3, 2, 4], [1, 2, 2, 4]])
def test_frames_that_are_lost_or_moved_raise(order):
    parts, _ = random_flac(random.Random(1), 16, 1)
    with pytest.raises(fastio.CorruptDataError, match=r"no sound FLAC frame at byte \d+"):
        decoded(b"".join(parts[k] for k in [0, *order]))
