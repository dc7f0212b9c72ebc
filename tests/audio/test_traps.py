"""Common files on which the usual way loses samples, or gives wrong ones, in silence."""

import io
import re
import struct
import threading

import av
import numpy as np
import pytest
import soundfile

import fastio
from fastio import CorruptDataError, DecodeAudio, FormatError
from tests.audio.support import (
    KINDS,
    OPUS_TOLERANCE,
    assert_crops_are_slices,
    assert_near,
    by_ffmpeg,
    clip,
    decoded,
    encoded,
    id3,
    mp3_frames,
    ogg_pages,
    patched,
    plain,
    sealed,
    voice,
)

ID3V1 = b"TAG".ljust(128, b"\0")
DELAY = 576 + 529  # of LAME and of the decoder, which only a tag lets a reader take off


def untagged(data):
    return b"".join(mp3_frames(data)[1:])


def test_a_variable_mp3_with_no_tag_is_whole():
    samples = voice(3 * 44100, 44100)
    samples[:4000] = np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 1))  # a large first frame
    samples[60000:] /= 1000
    data = encoded(samples, 44100, "MP3")
    found = decoded(untagged(data), 44100)
    assert len(found) == 1152 * (len(mp3_frames(data)) - 1)
    assert_near(found[DELAY:][: len(samples)], plain(data))
    assert_crops_are_slices(untagged(data), 44100)


def test_joined_mp3s_are_each_whole(capfd):
    first, second = clip("mp3", 2, 44100), by_ffmpeg("mp3", "libmp3lame", 1.5, 44100)
    parts = [id3(300) + first + ID3V1, second, untagged(first), first]
    expected = np.concatenate([decoded(part, 44100) for part in parts])
    assert_near(decoded(b"".join(parts), 44100), expected, 0)
    assert_near(expected[:154350], np.concatenate([plain(first), plain(second)]))
    assert_crops_are_slices(b"".join(parts), 44100, count=40)
    assert capfd.readouterr().err == ""


def test_an_mp3_whose_tag_counts_too_few_frames_is_whole():
    data = clip("mp3", 2, 44100)
    at = data.index(b"Xing") + 8
    stale = patched(data, at, ">II", 30, len(b"".join(mp3_frames(data)[:31])))
    assert_near(decoded(stale, 44100)[:88200], plain(data))


@pytest.mark.parametrize(("rate", "channels", "kbits"), [(44100, 2, 32), (24000, 2, 8)])
@pytest.mark.parametrize("piped", [False, True])
def test_crops_of_mp3_at_a_low_bit_rate_are_exact(rate, channels, kbits, piped, capfd):
    data = by_ffmpeg("mp3", "libmp3lame", 8, rate, channels, kbits, piped)
    assert_near(decoded(data, rate)[: 7 * rate], plain(data)[: 7 * rate])
    assert_crops_are_slices(data, rate, count=33)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_opus_is_in_step_with_its_input_at_every_rate(rate):
    data, source = clip("opus", 4, rate), voice(4 * rate, rate)[:, 0]
    found = decoded(data, rate)
    step = rate // 8000
    errors = [np.std(np.roll(found, shift * step) - source) for shift in range(-3, 4)]
    assert len(found) == len(source) and np.argmin(errors) == 3
    assert_crops_are_slices(data, rate, OPUS_TOLERANCE, 30)


def test_opus_with_no_rate_in_its_header_keeps_its_whole_band():
    first, *rest = ogg_pages(data := clip("opus", 1, 48000))
    unknown = sealed(patched(first, 28 + 12, "<I", 0)) + b"".join(rest)
    assert_near(decoded(unknown, 48000), plain(data), 0)


def shifted(data, granules):
    pages = ogg_pages(data)
    times = [struct.unpack_from("<q", page, 6)[0] for page in pages]
    pairs = zip(pages, times, strict=True)
    return b"".join(sealed(patched(p, 6, "<q", t + granules)) if t > 0 else p for p, t in pairs)


@pytest.mark.parametrize("kind", ["vorbis", "opus"])
@pytest.mark.parametrize("granules", [96000, -3000])
def test_ogg_that_was_copied_from_the_middle_of_a_stream(kind, granules):
    data = clip(kind, 4, 48000)
    assert_near(decoded(shifted(data, granules), 48000), plain(data)[max(-granules, 0) :], 0)
    assert_crops_are_slices(shifted(data, granules), 48000, OPUS_TOLERANCE * (kind == "opus"))


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000])
def test_a_wav_from_a_pipe_is_read_to_its_end(size):
    data = clip("wav")
    assert_near(decoded(patched(patched(data, 40, "<I", size), 4, "<I", 36)), plain(data), 0)


@pytest.mark.parametrize(("format", "codec"), [("flac", "flac"), ("wav", "pcm_s24le")])
def test_what_ffmpeg_writes_to_a_pipe_is_whole(format, codec):
    data = by_ffmpeg(format, codec, piped=True)
    assert data != by_ffmpeg(format, codec)
    assert_near(decoded(data), plain(by_ffmpeg(format, codec)), 0)
    assert_crops_are_slices(data, 16000)


def test_a_wav_of_floats_is_neither_scaled_nor_clipped():
    samples = 8 * voice(1000)
    assert_near(decoded(encoded(samples, 16000, "WAV", "FLOAT")), samples[:, 0], 0)


def test_a_tone_above_the_new_band_does_not_leak():
    tone = np.sin(2 * np.pi * 9000 * np.arange(48000) / 48000)
    leak = decoded(encoded(tone, 48000, "WAV", "FLOAT"))[1000:-1000]
    assert 20 * np.log10(np.std(leak) / np.std(tone)) < -120


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("wav", b"", b"LIST\5\0\0\0notes\0id3 \2\0\0\0ab"),
        ("wav", id3(10), bytes(300)),
        ("flac", id3(9000), ID3V1),
        ("mp3", id3(40000) + id3(5) + bytes(700), b"APETAGEX" + bytes(90) + ID3V1),
        ("mp3", b"", b"anything, once the frames of its tag are there"),
        ("vorbis", b"", ID3V1),
    ],
)
def test_tags_and_padding_change_nothing(kind, before, after):
    assert_near(decoded(before + clip(kind) + after), decoded(clip(kind)), 0)


# Bad clips


def bad(data, kind=CorruptDataError, **options):
    with pytest.raises(kind) as caught:
        decoded(data, **options)
    return caught.value.cause


@pytest.mark.parametrize("kind", KINDS)
def test_a_clip_that_is_cut_anywhere_raises(kind):
    data = clip(kind, 3)
    ends = {*range(4, 120), *range(120, len(data), 53), *range(len(data) - 40, len(data))}
    rows = [data[:end] for end in sorted(ends)]
    assert not fastio.pad(rows, DecodeAudio(16000, decoded="ok"))[1].any()
    assert "cut short" in bad(data[: len(data) // 2])
    assert "cut short" in bad(data[: len(data) // 2], seconds=0.1, crop="start")


def test_a_cut_between_frames_or_pages_raises():
    assert "end after 9 of" in bad(b"".join(mp3_frames(clip("mp3", 1, 44100))[:10]))
    for kind in ("vorbis", "opus"):
        assert "last Ogg page" in bad(b"".join(ogg_pages(clip(kind, 4))[:-1]))
    data = clip("flac")
    assert "after 12288 of its 16000" in bad(data[: data.rindex(b"\xff\xf8\x75")])


def test_ogg_with_no_mark_of_its_end_is_whole_once_it_is_copied():
    *pages, last = ogg_pages(data := clip("opus", 3))
    unmarked = b"".join(pages) + sealed(patched(last, 5, "B", 0))
    assert "-c copy out.ogg" in bad(unmarked)
    with av.open(io.BytesIO(unmarked)) as old, av.open(file := io.BytesIO(), "w", "ogg") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
    assert_near(decoded(file.getvalue()), plain(data), 0)


def test_a_cut_raises_where_no_header_has_the_length():
    assert "within an MP3 frame" in bad(untagged(clip("mp3", 1, 44100))[:-9])
    assert "cut short" in bad(by_ffmpeg("flac", "flac", piped=True)[:-9])
    assert "within a sample" in bad(by_ffmpeg("wav", "pcm_s16le", channels=2, piped=True)[:-2])


@pytest.mark.parametrize("kind", ["flac", "vorbis", "opus"])
def test_any_changed_byte_raises_or_changes_no_sample(kind):
    data, rng = clip(kind, 3), np.random.default_rng(0)
    places = [*range(60), *rng.integers(60, len(data), 150), len(data) - 1]
    rows = [patched(data, at, "B", data[at] ^ 1 << rng.integers(8)) for at in places]
    found, ok = fastio.pad(rows, DecodeAudio(16000, decoded="ok"))
    assert ok.sum() < 50 and all(np.array_equal(row, plain(data)) for row in found[ok])


@pytest.mark.parametrize("kind", ["vorbis", "opus"])
def test_a_missing_ogg_page_raises(kind):
    pages = ogg_pages(clip(kind, 6))
    for k in range(1, len(pages)):
        assert "Ogg page" in bad(b"".join(pages[:k] + pages[k + 1 :]))


def test_mp3_frames_that_were_overwritten_or_lost_raise():
    data = clip("mp3", 2, 44100)
    frames = mp3_frames(data)
    for whole in (data, untagged(data)):
        assert "damaged" in bad(whole[:3000] + bytes(1500) + whole[4500:])
        assert "damaged" in bad(whole[:3000] + whole[4500:])
    assert "damaged" in bad(b"".join(frames[:20] + frames[21:]))


@pytest.mark.parametrize("kind", ["wav", "flac", "vorbis", "opus"])
def test_other_joined_files_raise(kind):
    for second in (clip(kind, 2), clip(kind, 1, seed=1), clip(kind, 3, seed=2)):
        assert bad(clip(kind, 2) + second, fastio.FastioError)


def test_unlike_mp3s_that_are_joined_raise():
    assert "unlike MP3" in bad(clip("mp3") + clip("mp3", 1, 44100), FormatError)


def test_a_wav_whose_header_claims_too_little_raises():
    assert "31000 bytes follow" in bad(patched(clip("wav"), 40, "<I", 1000))


def test_a_wav_with_a_nan_raises():
    assert "NaN" in bad(encoded(np.array([0, np.nan, 0]), 16000, "WAV", "FLOAT"))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        None,
        id3(20),
        encoded(voice(0), 16000),
        encoded(voice(0), 16000) + b"LIST\4\0\0\0INFO",
    ],
    ids=range(5),
)
def test_an_empty_clip_raises(data):
    assert bad(data) == "the clip is empty"


@pytest.mark.parametrize(
    ("format", "codec", "name"),
    [
        ("adts", "aac", "AAC"),
        ("ipod", "aac", "M4A"),
        ("webm", "libopus", "WebM"),
        ("aiff", "pcm_s16be", "AIFF"),
        ("mp2", "mp2", "MP2"),
        ("ogg", "flac", "Ogg of FLAC"),
        ("wav", "mp2", "codec 0x0050"),
    ],
)
def test_another_codec_is_refused_by_name(format, codec, name):
    assert name in bad(by_ffmpeg(format, codec, 0.1), FormatError)


def test_mp3_of_a_free_bit_rate_is_refused_by_name():
    assert "free bit rate" in bad(patched(clip("mp3"), 2, "B", 0x08), FormatError)


def test_what_is_no_audio_raises():
    assert "does not start as WAV, FLAC" in bad(b"<html>Not found</html>")


def test_each_thread_gets_its_own_clips_verdict():
    """libsndfile keeps the error of an opening in a global, which sound clips must not see."""
    pages = ogg_pages(sound := clip("vorbis", 0.1))
    setup = pages[1].index(b"\5vorbis") + 7
    pages[1] = sealed(pages[1][:setup].ljust(len(pages[1]), b"\0"))
    assert bad(b"".join(pages))
    with pytest.raises(soundfile.LibsndfileError):
        plain(b"".join(pages[:1]))
    stop = threading.Event()

    def fail_to_open():
        while not stop.is_set():
            try:
                soundfile.info(io.BytesIO(b"no audio at all"))
            except soundfile.LibsndfileError:
                stop.wait(0.0001)

    (other := threading.Thread(target=fail_to_open)).start()
    try:
        rule = DecodeAudio(16000, decoded="ok")
        loader = fastio.Loader([sound, pages[0], b"".join(pages)] * 99, 9, collate=rule, index="i")
        assert all(np.array_equal(ok, numbers % 3 == 0) for _, ok, numbers in loader)
    finally:
        stop.set()
        other.join()


def test_a_bad_clip_can_be_marked_instead():
    rule = DecodeAudio(16000, lengths="n", mask="mask", decoded="ok")
    damaged = patched(clip("flac", 0.5), 3000, "<I", 0)
    rows, lengths, mask, ok = fastio.pad([b"", clip("mp3"), damaged], rule)
    assert (ok.tolist(), lengths.tolist()) == ([False, True, False], [0, 16000, 0])
    assert not rows[::2].any() and not mask[::2].any()
    assert_near(rows[1], plain(clip("mp3")))


def test_a_header_past_a_limit_is_refused_at_once_in_little_memory(program):
    script = """
        import resource, fastio
        from tests.audio.support import *
        wav, flac = clip("wav"), clip("flac")
        silence = encoded(np.zeros(2**22, np.int16), 100, "FLAC")
        last = ogg_pages(clip("opus", 3))[-1]
        clips = [
            patched(wav, 22, "<H", 65535),
            patched(wav, 24, "<I", 2**32 - 1),
            silence,
            clip("opus", 3).replace(last, sealed(patched(last, 6, "<q", 2**50))),
            patched(flac, 22, ">I", 2**32 - 1),
            patched(wav, 24, "<I", 1),
        ]
        decoded(wav)
        with open("/proc/self/statm") as file:
            size = int(file.read().split()[0]) * resource.getpagesize() + 2**26
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
        for data in clips:
            try:
                decoded(data)
            except fastio.CorruptDataError as error:
                print(error.cause)
    """
    causes = program(script).splitlines()
    limits = [re.findall(r"FASTIO_MAX_AUDIO_(\w+) raises it", cause) for cause in causes]
    assert limits == [["CHANNELS"], ["RATE"], ["SAMPLES"], ["SAMPLES"], [], []]


@pytest.mark.parametrize(("name", "least"), [("SAMPLES", 48000), ("CHANNELS", 2), ("RATE", 48000)])
def test_each_limit_can_be_raised(monkeypatch, name, least):
    data = clip("flac", 1, 48000, 2)
    monkeypatch.setenv(f"FASTIO_MAX_AUDIO_{name}", str(least - 1))
    assert f"FASTIO_MAX_AUDIO_{name} raises it" in bad(data)
    monkeypatch.setenv(f"FASTIO_MAX_AUDIO_{name}", str(least))
    assert_near(decoded(data), plain(data, 16000))
