"""The libraries that the core borrows to decode without the GIL: Pillow's libjpeg-turbo for JPEGs,
and isal's ISA-L for masks.

Neither package promises that its library can be reached, so each must first give the right bytes.
"""

from __future__ import annotations

import functools
import io
import os
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastio._base.extras import imported
from fastio._batching.images.pillow import pillow
from fastio._core import Isal, Libjpeg

VARIABLE = "FASTIO_JPEG"


class JpegDecoder(NamedTuple):
    library: Libjpeg | None  # None where Pillow decodes everything
    description: str


def jpeg_decoder() -> JpegDecoder:
    """Raises ModuleNotFoundError without Pillow."""
    choice = os.environ.get(VARIABLE, "auto")
    if choice not in ("auto", "pillow"):
        raise ValueError(f"{VARIABLE} must be 'auto' or 'pillow', not {choice!r}")
    return _find(choice == "pillow")


@functools.cache
def _find(is_refused: bool) -> JpegDecoder:
    name = f"Pillow {pillow().__version__}"
    if is_refused:
        return JpegDecoder(None, f"{name} alone, as {VARIABLE} asks")
    extension = imported("PIL._imaging")
    try:
        library = Libjpeg(_addresses_in(extension))
        if not _agrees_with_pillow(library):
            raise OSError("it gives other pixels")
    except (OSError, AttributeError) as error:
        return JpegDecoder(None, f"{name} alone, since its JPEG library can't be borrowed: {error}")
    version = getattr(extension, "libjpeg_turbo_version", "")
    return JpegDecoder(library, f"libjpeg-turbo {version} in the core, and {name}")


@functools.cache
def inflater() -> Isal | None:
    """None where Pillow must decode every mask."""
    sample = bytes(number**2 // 97 % 7 for number in range(5000))
    try:
        library = Isal(_addresses_in(imported("isal.igzip_lib")))
    except (ImportError, OSError, AttributeError):
        return None
    return library if library.inflate(zlib.compress(sample), len(sample)) == sample else None


def _addresses_in(extension: Any) -> Callable[[str], int]:
    """A symbol is also looked for in the libraries that the extension was linked with."""
    ctypes = imported("ctypes")
    handle = ctypes.CDLL(extension.__file__)
    return lambda name: ctypes.cast(handle[name], ctypes.c_void_p).value


def _agrees_with_pillow(library: Libjpeg) -> bool:
    pixels = (np.arange(96 * 160 * 3) ** 2 // 97).astype(np.uint8).reshape(96, 160, 3)
    box = (69, 37, 110, 70)
    for options in ({"subsampling": 0}, {"subsampling": 2}, {"progressive": True}):
        pillow().fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
        expected = np.asarray(pillow().open(file).crop(box))
        found = library.decode(file.getvalue(), box)
        if found is None or not np.array_equal(found[..., :3], expected):
            return False
    return True
