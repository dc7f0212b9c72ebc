"""Clips from several encoders, and the plain way to decode them."""

import functools
import io
import struct
import zlib

import numpy as np
import soundfile
import soxr

import fastio

# By name: soundfile's format and subtype.
KINDS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}
OPUS_TOLERANCE = 0.02  # of a crop, as docs/audio.md states it


def voice(count, rate=16000, channels=1, seed=0):
    """Syllables of a gliding tone, in noise that differs by channel."""
    rng, times = np.random.default_rng(seed), np.arange(count) / rate
    phase = 2 * np.pi * np.cumsum(150 + 40 * np.sin(3 * times + seed)) / rate
    tone = np.sin(phase) + np.sin(2 * phase) / 2 + np.sin(5 * phase) / 4
    loudness = np.maximum(np.sin(20 * times + seed), 0.02)
    samples = loudness[:, None] * (0.2 * tone[:, None] + rng.normal(0, 0.02, (count, channels)))
    return samples.astype(np.float32)


def encoded(samples, rate, format="WAV", subtype=None, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format, **options)
    return file.getvalue()


@functools.cache
def clip(kind, seconds=1.0, rate=16000, channels=1, seed=0, **options):
    samples = voice(round(seconds * rate), rate, channels, seed)
    return encoded(samples, rate, *KINDS[kind], **options)


class _Pipe(io.BytesIO):
    def seekable(self):
        return False


@functools.cache
def by_ffmpeg(format, codec, seconds=4, rate=16000, channels=1, kbits=0, piped=False):
    import av

    layout, file = ["mono", "stereo"][channels - 1], _Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, rate, {"strict": "-2"}, layout=layout)
        if kbits:
            stream.bit_rate = 1000 * kbits
        samples = (voice(round(seconds * rate), rate, channels) * 2**15).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def rate_of(data):
    return soundfile.info(io.BytesIO(data)).samplerate


def plain(data, rate=None, channel=None):
    samples, own = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    mono = samples.mean(1) if channel is None else samples[:, channel]
    return mono if rate in (None, own) else soxr.resample(mono, own, rate)


def decoded(data, rate=16000, seconds=None, **options):
    """One clip's row, without its padding."""
    rows, lengths = fastio.pad([data], fastio.DecodeAudio(rate, seconds, lengths="n", **options))
    return rows[0, ..., : lengths[0]]


def assert_near(found, expected, tolerance=1e-6):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance


def assert_crops_are_slices(data, rate, tolerance=0.0, count=12):
    whole = decoded(data, rate)
    rng = np.random.default_rng(len(data))
    lengths = rng.integers(1, min(rate // 2, len(whole)), count + 3)
    starts = rng.integers(0, len(whole) - lengths + 1)
    starts[:3] = 0, 1, len(whole) - lengths[2]
    ds = fastio.merge({"clip": [data] * len(starts), "at": starts / rate, "for": lengths / rate})
    rule = fastio.DecodeAudio(rate, start="at", duration="for", lengths="n", starts="first")
    batch = ds.batch(range(len(ds)), {"clip": rule})
    assert (batch["n"].tolist(), batch["first"].tolist()) == (lengths.tolist(), starts.tolist())
    for row, start, length in zip(batch["clip"], starts, lengths, strict=True):
        assert_near(row[:length], whole[start : start + length], tolerance)


def patched(data, at, layout, *values):
    return data[:at] + struct.pack(layout, *values) + data[at + struct.calcsize(layout) :]


def ogg_pages(data):
    """As many as are whole, from its start."""
    pages = []
    while data[:4] == b"OggS" and len(data) > 27:
        size = 27 + data[26] + sum(data[27 : 27 + data[26]])
        pages.append(data[:size])
        data = data[size:]
    return pages


_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def sealed(page):
    """With its checksum, which is zlib's with the bits in the other order, and no inversions."""
    crc = ~zlib.crc32(patched(page, 22, "<I", 0).translate(_REVERSED), 0xFFFFFFFF) % 2**32
    return patched(page, 22, "<I", int(f"{crc:032b}"[::-1], 2))


def mp3_frames(data):
    """Of MPEG-1 with no ID3 tag."""
    frames, kbits = [], [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320]
    while data:
        rate = [44100, 48000, 32000][data[2] >> 2 & 3]
        size = 144_000 * kbits[data[2] >> 4] // rate + (data[2] >> 1 & 1)
        frames.append(data[:size])
        data = data[size:]
    return frames


def id3(size):
    """A tag that is full of what starts an MP3 frame."""
    digits = bytes(size >> shift & 127 for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + digits + (b"\xff\xfb\x90\0" * size)[:size]
