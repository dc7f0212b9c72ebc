"""The target for clips: the parsers of WAV, FLAC, MP3 and Ogg, whole and in crops."""

import random

import fastio
from tests.audio.flac_writer import random_flac
from tests.audio.support import by_ffmpeg, clip, encoded, id3, ogg_pages, sealed, voice

VIEWS = {
    0: fastio.DecodeAudio(16000),
    1: fastio.DecodeAudio(16000, 0.03, crop="random", features=fastio.LogMel(8), source=0),
}


def audio(folder, data):
    """Most Ogg pages get their checksums back, or no change would reach what lies behind them."""
    random.seed(len(data))
    if len(data) % 8 and (pages := ogg_pages(data)):
        whole = b"".join(sealed(page) if len(page) > 27 else page for page in pages)
        data = whole + data[len(whole) :]
    try:
        fastio.concat([[(data,)]]).batch([0, 0], VIEWS)
    except fastio.FastioError:
        return False
    return True


def audio_seeds(folder):
    wavs = [("WAV", "PCM_24"), ("WAVEX", "FLOAT"), ("RF64", "ULAW"), ("WAV", "IMA_ADPCM")]
    return [
        *(encoded(voice(99, channels=2), 8000, *types) for types in wavs),
        id3(9) + clip("mp3", 0.5) + clip("mp3", 0.1),
        by_ffmpeg("mp3", "libmp3lame", 2, kbits=8),
        by_ffmpeg("flac", "flac", 0.2, piped=True),
        clip("flac", 0.6),
        *(b"".join(random_flac(random.Random(k), 8 * k, k)[0]) for k in (1, 2, 3)),
        clip("vorbis", 0.5),
        by_ffmpeg("ogg", "libopus", 2.1, kbits=6),
    ]
