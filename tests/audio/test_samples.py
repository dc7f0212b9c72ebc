"""What DecodeAudio gives, beside soundfile and soxr, on clips from several encoders."""

import os
import pickle
import shutil
import subprocess

import numpy as np
import pytest

import fastio
from fastio import DecodeAudio
from tests.audio.support import (
    KINDS,
    OPUS_TOLERANCE,
    assert_crops_are_slices,
    assert_near,
    by_ffmpeg,
    clip,
    decoded,
    encoded,
    plain,
    rate_of,
    voice,
)


def check(data, is_opus=False):
    """Whole and in crops, at its own rate and at another."""
    own = rate_of(data)
    for rate in (own, 22050 if own == 16000 else 16000):
        assert_near(decoded(data, rate), plain(data, rate))
        assert_crops_are_slices(data, rate, OPUS_TOLERANCE if is_opus else 1e-6 * (rate != own))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (48000, 2)])
def test_each_kind_is_as_soundfile_and_soxr_have_it(kind, rate, channels):
    check(clip(kind, 3.3, rate, channels), kind == "opus")


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
)
def test_each_type_of_wav_is_scaled_alike(subtype, channels):
    samples = voice(3001, 11025, channels)
    for format in ("WAV", "WAVEX", "RF64"):
        data = encoded(samples, 11025, format, subtype)
        assert_near(decoded(data, 11025), plain(data))
        assert_near(decoded(data, 11025, channel=channels - 1), samples[:, -1], 0.02)
    assert_crops_are_slices(data, 11025)


@pytest.mark.parametrize(
    ("format", "codec", "rate", "channels", "kbits"),
    [
        ("wav", "adpcm_ima_wav", 16000, 2, 0),
        ("wav", "adpcm_ms", 8000, 1, 0),
        ("wav", "libmp3lame", 16000, 1, 32),
        ("flac", "flac", 11025, 2, 0),
        ("mp3", "libmp3lame", 44100, 2, 128),
        ("ogg", "vorbis", 44100, 2, 0),
        ("ogg", "libopus", 16000, 1, 12),
        ("ogg", "opus", 48000, 1, 64),
    ],
)
def test_clips_by_ffmpeg(format, codec, rate, channels, kbits):
    check(by_ffmpeg(format, codec, 4, rate, channels, kbits), "opus" in codec)


@pytest.mark.parametrize(
    "command",
    [
        "lame -V2 --add-id3v2 --tt title {} out",
        "lame -p -b 128 --tt title {} out",
        "lame -b 8 --resample 24 -m s {} out",
        "flac -8 {} -o out",
        "flac -0 -b 192 {} -o out",
        "flac --lax -b 65535 {} -o out",
        "oggenc -q8 {} -o out",
        "opusenc {} out",
        "opusenc --bitrate 12 --framesize 60 {} out",
        "opusenc --max-delay 0 --framesize 2.5 {} out",
        "sox {} -t wav -e ms-adpcm out",
        "sox {} -t ogg -r 8000 out",
    ],
)
def test_clips_by_the_reference_encoders(command, tmp_path):
    words = command.format("in.wav").split()
    if shutil.which(words[0]) is None:
        pytest.skip(f"{words[0]} is not installed")
    (tmp_path / "in.wav").write_bytes(clip("wav", 4, 44100, 2))
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    check((tmp_path / "out").read_bytes(), "opus" in command)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2, 577, 4096, 4097])
def test_a_very_short_clip(kind, count):
    data = encoded(voice(count, 48000), 48000, *KINDS[kind])
    assert_near(decoded(data, 48000), plain(data))
    assert len(decoded(data, 16000)) == max(int(count / 3 + 0.5), 1)


@pytest.mark.parametrize(("own", "rate"), [(44101, 16000), (8000, 48000), (192000, 8000)])
def test_odd_and_distant_rates(own, rate):
    data = clip("wav", 2.5, own)
    assert_near(decoded(data, rate), plain(data, rate))
    assert_crops_are_slices(data, rate, 1e-5)


def test_a_batch_of_all_kinds_is_padded_with_zeros():
    clips = [clip(kind, 0.3 + k / 7, 48000 >> k % 2, 1 + k % 2) for k, kind in enumerate(KINDS)]
    expected = [plain(data, 16000) for data in clips]
    for options, width in (({}, 13943), ({"multiple_of": 320}, 14080), ({"seconds": 1}, 16000)):
        rule = DecodeAudio(16000, lengths="n", mask="mask", **options)
        rows, lengths, mask = fastio.pad(clips, rule)
        assert rows.dtype == np.float32 and rows.shape == (5, width)
        assert lengths.tolist() == list(map(len, expected))
        assert np.array_equal(mask, np.arange(width) < lengths[:, None])
        assert_near(rows[mask], np.concatenate(expected))
        assert not rows[~mask].any()


def test_each_crop_and_its_start():
    clips = [clip("flac", 2), clip("wav", 0.25)] * 100
    whole = plain(clips[0])
    for crop, starts in (("start", [0]), ("center", [12000]), ("random", None)):
        rule = DecodeAudio(16000, 0.5, crop=crop, lengths="n", starts="at")
        rows, lengths, found = next(iter(fastio.Loader(clips, 200, shuffle=False, collate=rule)))
        assert lengths.tolist() == [8000, 4000] * 100 and not found[1::2].any()
        assert np.array_equal(rows[::2], [whole[at : at + 8000] for at in found[::2]])
        if starts:
            assert sorted(set(found[::2])) == starts
        else:
            assert np.histogram(found[::2], 4, (0, 24000))[0].min() > 12


def test_a_longer_clip_raises_and_names_the_crops(save):
    ds = fastio.open(path := save([{"x": clip("wav", 1)}, {"x": clip("wav", 1.5)}]))
    with pytest.raises(ValueError, match=r"record 1: it lasts 1\.5 seconds.*crop='start'") as error:
        ds.batch([0, 1], DecodeAudio(16000, 1, decoded="ok"))
    assert str(path) in str(error.value)
    batch = ds.batch([0, 1], DecodeAudio(16000, 1, crop="start"))
    assert_near(batch["x"][1], plain(clip("wav", 1.5))[:16000])


def test_a_channel_that_a_clip_lacks_raises():
    with pytest.raises(ValueError, match=r"record 1: it has no channel=1.*channel='mean'"):
        fastio.pad([clip("flac", channels=2), clip("flac")], DecodeAudio(16000, channel=1))


def test_several_outputs_of_one_field(save):
    data = clip("flac", 2, channels=2)
    rules = {
        "left": DecodeAudio(16000, channel=0, source="x"),
        "right": DecodeAudio(8000, channel=1, source="x"),
        "a": DecodeAudio(16000, 0.1, crop="random", starts="a at", source="x"),
        "b": DecodeAudio(16000, 0.1, crop="random", starts="b at", source="x"),
    }
    batch = next(iter(fastio.Loader(fastio.open(save([{"x": data}] * 4)), 4, collate=rules)))
    assert_near(batch["left"][0], plain(data, channel=0))
    assert_near(batch["right"][3], plain(data, 8000, 1))
    assert "x" not in batch and (batch["a at"] != batch["b at"]).all()


@pytest.mark.parametrize("kind", [float, int, np.float32, np.uint8, lambda x: np.array([x], ">f8")])
def test_a_segment_by_any_kind_of_number(save, kind):
    data = clip("flac", 4)
    ds = fastio.open(save([{"x": data, "at": kind(1), "times": {"for": kind(2)}}]))
    for options, (start, stop) in (
        ({"start": "at"}, (1, 4)),
        ({"duration": "times.for"}, (0, 2)),
        ({"start": "at", "duration": "times.for"}, (1, 3)),
        ({"start": "at", "duration": "times.for", "seconds": 1, "crop": "center"}, (1.5, 2.5)),
    ):
        batch = ds.batch([0], {"x": DecodeAudio(16000, starts="first", **options)})
        # A rule that reads a member of a struct takes the struct's place.
        assert list(batch) == ["x", "at", *["times"] * ("duration" not in options), "first"]
        assert batch["first"] == start * 16000
        assert_near(batch["x"][0], plain(data)[int(start * 16000) : int(stop * 16000)], 0)


def segment(start, duration):
    ds = fastio.merge({"x": [clip("wav", 2)], "at": [start], "for": [duration]})
    return ds.batch([0], {"x": DecodeAudio(16000, start="at", duration="for")})["x"][0]


@pytest.mark.parametrize(
    ("start", "duration"), [(1.5, 0.6), (2, 0.01), (-0.1, 1), (1, 0), (np.nan, 1), (0, np.inf)]
)
def test_a_segment_outside_its_clip_raises(start, duration):
    with pytest.raises(fastio.CorruptDataError, match="a clip of 2 seconds has no segment from"):
        segment(start, duration)


def test_a_segment_may_end_a_rounding_past_its_clip():
    assert_near(segment(1.5, 0.51), plain(clip("wav", 2))[24000:], 0)


@pytest.mark.parametrize(("start", "message"), [("1", "number of seconds"), ([1, 2], "one number")])
def test_a_start_that_is_no_number_is_explained(start, message):
    with pytest.raises(ValueError, match=message):
        segment(start, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 16},
        {"rate": 16000.5},
        {"rate": 2**31},
        {"seconds": 0},
        {"seconds": np.nan},
        {"seconds": "1"},
        {"crop": "end", "seconds": 1},
        {"crop": "random"},
        {"channel": "left"},
        {"channel": -1},
        {"multiple_of": 0},
        {"features": fastio.LogMel},
        {"rate": 8000, "features": fastio.LogMel()},
        {"start": 1.5},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecodeAudio(**{"rate": 16000, **options})


def test_a_rule_pickles_by_its_public_names():
    rule = DecodeAudio(16000, 30, features=fastio.LogMel(128), mask="mask")
    assert pickle.loads(data := pickle.dumps(rule)) == rule and b"_batching" not in data


def test_portable_code_gives_the_same(program):
    script = """
        import hashlib, fastio
        from tests.audio.support import clip
        clips = [clip("wav", channels=2), clip("wav", 0.3), clip("flac", channels=2)]
        for features in (None, fastio.LogMel()):
            rows = fastio.pad(clips, fastio.DecodeAudio(16000, features=features))
            print(hashlib.sha256(rows).hexdigest())
    """
    assert program(script, FASTIO_ISA="portable") == program(script)


def test_the_packages_are_needed_only_for_audio(program):
    script = """
        import sys, fastio
        assert not {"soundfile", "soxr", "fastio._core.audio"} & set(sys.modules)
        sys.modules["soxr"] = None
        try:
            fastio.Loader([b""], collate=fastio.DecodeAudio(16000))
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "pip install soxr" in program(script)


def bytes_read():
    with open(f"/proc/{os.getpid()}/io") as file:
        return int(file.readline().split()[1])


@pytest.mark.parametrize("store", ["folder", "fio"])
@pytest.mark.parametrize("kind", [*KINDS, "constant mp3"])
def test_a_crop_reads_a_small_part_of_a_long_recording(kind, store, save, tmp_path):
    options = {"bitrate_mode": "CONSTANT", "compression_level": 0.5} if " " in kind else {}
    data = clip(kind.split()[-1], 90, 8000 if kind == "opus" else 16000, **options)
    (tmp_path / "long").mkdir()
    (tmp_path / "long/clip").write_bytes(data)
    ds = fastio.open(tmp_path / "long", "files", classes=False)
    if store == "fio":
        ds = fastio.open(save([(data,)]), io="pread")
    rule = {0: DecodeAudio(16000, 0.5, crop="random", starts="at")}
    # The first crop checks a field of .fio, and counts the frames of a variable bit rate.
    fastio.pad([clip("wav")], rule[0])
    if store == "fio" or kind == "mp3":
        ds.batch([0], rule)
    before = bytes_read()
    rows, starts = next(iter(fastio.Loader(ds.subset([0] * 8), 8, collate=rule, threads=0)))
    assert (bytes_read() - before) / 8 < min(len(data) / 2, 150_000)
    whole = plain(data, 16000)
    expected = np.array([whole[at : at + 8000] for at in starts])
    assert_near(rows, expected, OPUS_TOLERANCE if kind == "opus" else 1e-6)
