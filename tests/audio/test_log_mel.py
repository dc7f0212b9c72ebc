"""LogMel, beside Whisper's own extractor."""

import numpy as np
import pytest

import fastio
from fastio import DecodeAudio, LogMel
from tests.audio.support import assert_near, clip, encoded, plain, voice

transformers = pytest.importorskip("transformers")


def as_wav(samples):
    return encoded(samples, 16000, "WAV", "FLOAT")


CLIPS = [
    *(as_wav(voice(count, seed=count)) for count in (1, 159, 160, 161, 1400, 479_801, 480_000)),
    as_wav(np.zeros(5000)),
    as_wav(np.sin(np.arange(20000) / 3)),
    as_wav(np.append(voice(3200) / 1000, 1)),  # Its loudest frame reaches into the padding.
    as_wav(voice(20000) / 30000),
    clip("flac", 7.3),
    clip("mp3", 2, 44100, 2),
]


def extracted(clips, mels=80, **options):
    extractor = transformers.WhisperFeatureExtractor(mels)
    samples = [plain(data, 16000) for data in clips]
    found = extractor(samples, sampling_rate=16000, return_attention_mask=True, **options)
    return np.array(found["input_features"]), np.array(found["attention_mask"], bool)


@pytest.mark.parametrize("mels", [80, 128])
def test_thirty_seconds_equal_the_extractors(mels):
    rule = DecodeAudio(16000, 30, features=LogMel(mels), lengths="n", mask="mask")
    features, lengths, mask = fastio.pad(CLIPS, rule)
    expected, expected_mask = extracted(CLIPS, mels)
    assert features.dtype == np.float32
    assert_near(features, expected, 1e-4)
    assert np.array_equal(mask, expected_mask) and np.array_equal(lengths, mask.sum(1))


@pytest.mark.parametrize("count", [400, 16000, 16050, 1279])
def test_any_other_width_equals_the_extractors_at_that_length(count):
    rule = DecodeAudio(16000, count / 16000, crop="start", features=LogMel(), mask="mask")
    features, mask = fastio.pad(CLIPS, rule)
    expected, expected_mask = extracted(CLIPS, max_length=count)
    assert_near(features, expected, 1e-4)
    assert np.array_equal(mask, expected_mask)


def test_without_seconds_a_row_is_the_start_of_its_thirty_whatever_is_beside_it():
    clips = CLIPS[:5] + CLIPS[7:]
    thirty = fastio.pad(clips, DecodeAudio(16000, 30, features=LogMel()))
    features = fastio.pad(clips, DecodeAudio(16000, features=LogMel(), multiple_of=16))
    assert_near(features, thirty[..., :736], 0)
    for data, row in zip(clips, thirty, strict=True):
        (alone,) = fastio.pad([data], DecodeAudio(16000, features=LogMel()))
        assert_near(alone, row[:, : -(-len(plain(data, 16000)) // 160)], 0)


def test_a_bad_clips_features_are_zeros():
    features, ok = fastio.pad([b"", CLIPS[4]], DecodeAudio(16000, features=LogMel(), decoded="ok"))
    assert ok.tolist() == [False, True] and not features[0].any() and features[1].all()


@pytest.mark.parametrize("mels", [0, 257, 80.0])
def test_a_bad_number_of_mels_is_named(mels):
    with pytest.raises(ValueError, match="mels"):
        LogMel(mels)
