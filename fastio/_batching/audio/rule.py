"""The `DecodeAudio` rule, and its features."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fastio import _core
from fastio._base.checks import checked_int
from fastio._base.keys import AUDIO_CROPS
from fastio._batching.audio.libraries import addresses
from fastio._batching.decoding import DecodingRule
from fastio._batching.fields import Unlisted
from fastio._batching.outputs import Output, array_output
from fastio._batching.rule import Context

_MOST_RATE, _MOST_SAMPLES = 768_000, 2**40
# As in fastio_audio.h
_LEAST_RATE, _MEL_RATE, _MEL_WINDOW, _MEL_HOP, _MOST_MELS = 100, 16_000, 400, 160, 256


@dataclass(frozen=True)
class LogMel:
    """Whisper's log-mel features, for `DecodeAudio`: 100 frames a second, of 25 ms each.

        rule = fastio.DecodeAudio(16000, 30, features=fastio.LogMel())

    Args:
        mels: The number of bands: 80, or 128 for large-v3 and turbo.
    """

    mels: int = 80

    def __post_init__(self) -> None:
        vars(self)["mels"] = checked_int("mels", self.mels, 1, of_rule=True)
        if self.mels > _MOST_MELS:
            raise ValueError(f"mels must be at most {_MOST_MELS}, not {self.mels}")


@dataclass(frozen=True)
class DecodeAudio(DecodingRule):
    """Decode a field's WAV, FLAC, MP3, Vorbis or Opus to float32 `(batch, samples)`.

        batch = ds.batch([0, 1], {"flac": fastio.DecodeAudio(16000, lengths="lengths")})

    Rows are padded with zeros. A clip that is cut short or damaged raises.

    Args:
        rate: Samples a second. A clip of another rate is resampled.
        seconds: Fixes the width, which is otherwise that of the batch's longest clip.
        crop: The part to keep of a clip that is longer than `seconds`: "start", "center" or
            "random". With None, such a clip raises.
        features: `LogMel()` gives `(batch, mels, frames)` instead. `multiple_of`, `lengths` and
            `mask` then count frames.
        channel: "mean" of all channels, or the number of one, from 0.
        multiple_of: The width is rounded up to this.
        start: Names a field of seconds: where a row's segment of a long recording starts.
        duration: Names a field of seconds: how long that segment lasts.
        lengths: Names an int64 output of each row's length before padding.
        mask: Names a bool output, which is false for the padding.
        starts: Names an int64 output of each row's first sample in its clip, at `rate`.
        decoded: Names a bool output. A bad clip then gives zeros and false, instead of an error.
        source: The field, if the output has another name; or several, of which a record has one.
    """

    rate: int
    seconds: float | None = None
    _: KW_ONLY
    crop: str | None = None
    features: LogMel | None = None
    channel: int | str = "mean"
    multiple_of: int = 1
    start: str | int | None = None
    duration: str | int | None = None
    lengths: str | int | None = None
    mask: str | int | None = None
    starts: str | int | None = None
    decoded: str | int | None = None
    source: str | int | tuple[str, ...] | None = None

    _sources = ("source", "start", "duration")
    _extras: ClassVar = {
        "lengths": "lengths",
        "mask": "mask",
        "starts": "crops",
        "decoded": "decoded",
    }
    _noun = "clip"
    _suffixes = ("wav", "flac", "mp3", "ogg", "opus")
    _seed_word = AUDIO_CROPS

    @property
    def _is_random(self) -> bool:
        return self.crop == "random"

    @property
    def _reads_parts(self) -> bool:
        return any(option is not None for option in (self.crop, self.start, self.duration))

    @property
    def _key(self) -> Any:
        return vars(self)["_key"], *_core.audio_limits()  # which a recipe holds too

    def _prepare(self, rules: Any) -> None:
        addresses()

    def _checked(self) -> dict[str, Any]:
        rate, channel = checked_int("rate", self.rate, _LEAST_RATE, of_rule=True), self.channel
        if rate > _MOST_RATE:
            raise ValueError(f"rate must be at most {_MOST_RATE}, not {rate}")
        if self.crop not in ("start", "center", "random", None):
            raise ValueError(f"crop must be 'start', 'center', 'random' or None, not {self.crop!r}")
        if self.crop is not None and self.seconds is None:
            raise ValueError(f"crop={self.crop!r} needs seconds=, the length to keep")
        if isinstance(channel, str) and channel != "mean":
            raise ValueError(f"channel must be 'mean' or a number, not {channel!r}")
        if not isinstance(self.features, LogMel | None):
            raise ValueError(f"features must be fastio.LogMel() or None, not {self.features!r}")
        if self.features is not None and rate != _MEL_RATE:
            raise ValueError(f"LogMel needs rate={_MEL_RATE}, as Whisper does, not {rate}")
        if not isinstance(channel, str):
            channel = checked_int("channel", channel, 0, of_rule=True)
        return {
            "rate": rate,
            "seconds": _seconds(self.seconds, rate, 1 if self.features is None else _MEL_WINDOW),
            "channel": channel,
            "multiple_of": checked_int("multiple_of", self.multiple_of, 1, of_rule=True),
        }

    def _outputs(self, context: Context) -> dict[Any, Output]:
        n_samples = round((self.seconds or 0) * self.rate)
        output = Output(context.fields["source"], "decode", 1, np.dtype(np.float32))
        output.decoder = _core.AudioDecoder(addresses(), self, n_samples, self._stream(context))
        output.extras, output.multiple_of = self._core_extras(), self.multiple_of
        if self.features is None:
            output.fill, width = bytes(4), n_samples
        else:  # The decoder pads, with what silence becomes in that row.
            output.rank, output.axis, width = 2, 1, n_samples // _MEL_HOP
        output.widths = (width,) if width else ()
        outputs: dict[Any, Output] = {context.name: output}
        for option in self._given(("start", "duration")):  # The decoder finds them by this order.
            field = context.fields[option]
            if not field.is_numeric():
                raise field.error(f"must hold a number of seconds, for {option}=")
            seconds = array_output(field, "pad", np.dtype(np.float64))
            outputs[Unlisted((context.name, option))] = seconds
        return outputs


def _seconds(seconds: Any, rate: int, least_samples: int) -> float | None:
    if seconds is None:
        return None
    is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (is_number and least_samples / rate <= float(seconds) <= _MOST_SAMPLES / rate):
        raise ValueError(
            f"seconds must be None, or from {least_samples / rate:g} to"
            f" {_MOST_SAMPLES // rate:,}, not {seconds!r}"
        )
    return float(seconds)
