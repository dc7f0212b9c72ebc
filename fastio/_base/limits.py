"""Limits that keep a damaged or hostile file from taking all memory or stack."""

from __future__ import annotations

import os
from typing import NamedTuple

from fastio._base.machine import usable_memory

MAX_RANK = 32  # NumPy 1.26 holds no more, and a file must open everywhere


class Limit(NamedTuple):
    """A limit that an environment variable overrides, so that it reaches worker processes."""

    variable: str
    default: int
    unit: str

    def get(self) -> int:
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        if not (text.isascii() and text.isdigit()):
            raise ValueError(f"{self.variable} must be a whole number, not {text!r}")
        return min(int(text), 2**62)

    def refusal(self, what: str) -> str:
        """The message for `what`, which is past this limit."""
        return f"{what} is past the limit of {self.get():,} {self.unit}; {self.variable} raises it"


MEMORY_BYTES = usable_memory()

UNPACKED_BYTES = Limit("FASTIO_MAX_UNPACKED_BYTES", 2**30, "bytes")
BATCH_BYTES = Limit("FASTIO_MAX_BATCH_BYTES", MEMORY_BYTES, "bytes")
DEPTH = Limit("FASTIO_MAX_DEPTH", 200, "levels")
FIELDS = Limit("FASTIO_MAX_FIELDS", 65_536, "fields")
IMAGE_PIXELS = Limit("FASTIO_MAX_IMAGE_PIXELS", 178_956_970, "pixels")  # as Pillow's own
IMAGE_BYTES = Limit("FASTIO_MAX_IMAGE_BYTES", 2**30, "bytes")
IMAGE_SCANS = Limit("FASTIO_MAX_IMAGE_SCANS", 100, "scans")
AUDIO_SAMPLES = Limit("FASTIO_MAX_AUDIO_SAMPLES", 2**28, "samples")  # 93 minutes at 48 kHz
AUDIO_CHANNELS = Limit("FASTIO_MAX_AUDIO_CHANNELS", 256, "channels")
AUDIO_RATE = Limit("FASTIO_MAX_AUDIO_RATE", 768_000, "Hz")
