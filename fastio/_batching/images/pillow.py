"""Decoding with Pillow, for all that the core does not take, and the verdict on a bad image."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

from fastio._base.extras import require
from fastio._base.limits import IMAGE_BYTES, IMAGE_PIXELS, IMAGE_SCANS
from fastio._base.names import LFS_ADVICE, LFS_POINTER
from fastio._core import survey_jpeg
from fastio.errors import CorruptDataError

_CUT = "the image is cut short"


@functools.cache
def pillow() -> Any:
    """PIL.Image, with every plugin imported, so that no loader thread has to."""
    module = require("PIL.Image", "decoding images", "pillow")
    module.init()
    return module


def check_size(nbytes: int) -> None:
    if nbytes > IMAGE_BYTES.get():
        raise CorruptDataError(IMAGE_BYTES.refusal(f"an image that takes {nbytes:,} bytes"))


def _check_sides(width: int, height: int) -> None:
    if width * height > IMAGE_PIXELS.get():
        raise CorruptDataError(IMAGE_PIXELS.refusal(f"an image of {width:,} x {height:,}"))
    check_size(4 * width * height)


def _check_jpeg(data: bytes) -> None:
    jpeg = survey_jpeg(data)
    if jpeg is None:
        return
    width, height = jpeg["width"], jpeg["height"]
    _check_sides(width, height)
    if not jpeg["has_end"]:
        raise CorruptDataError(f"{_CUT}: its {len(data):,} bytes of JPEG have no end marker")
    if jpeg["is_too_short"]:
        raise CorruptDataError(f"{_CUT}: {len(data):,} bytes can't hold {width:,} x {height:,}")
    check_size(jpeg["decoded_nbytes"])
    if jpeg["n_scans"] > IMAGE_SCANS.get():
        raise CorruptDataError(IMAGE_SCANS.refusal(f"a JPEG of {jpeg['n_scans']:,} scans"))


def _what_else(data: bytes) -> str:
    if not data:
        return "it is empty, and so no image"
    if data.startswith(LFS_POINTER):
        return LFS_ADVICE
    if data.removeprefix(b"\xef\xbb\xbf")[:256].lstrip().startswith(b"<"):
        return "it is a web page or XML, as a failed download leaves, and no image"
    return f"it is no image that Pillow knows; it starts with {data[:12]!r}"


@contextlib.contextmanager
def _refusals(data: bytes) -> Iterator[None]:
    """Pillow's plugins raise errors of any type."""
    try:
        yield
    except (CorruptDataError, MemoryError):
        raise
    except pillow().UnidentifiedImageError:
        raise CorruptDataError(_what_else(data)) from None
    except Exception as error:
        raise CorruptDataError(f"Pillow refuses the image: {error}") from None


def header_of(data: bytes) -> Any:
    """The image, with nothing decoded. Raises CorruptDataError, which names no file."""
    with _refusals(data):
        return pillow().open(io.BytesIO(data))


def decoded(data: bytes) -> Any:
    """The image in RGB. Raises CorruptDataError, which names no file."""
    _check_jpeg(data)
    image = header_of(data)
    _check_sides(*image.size)
    if image.format == "EPS":
        raise CorruptDataError("it is PostScript, which Pillow would run as a program")
    # Some libraries turn Pillow's own check off for the whole process.
    if image.format == "PNG" and data.rfind(b"IEND") < 0:
        raise CorruptDataError(f"{_CUT}: its {len(data):,} bytes of PNG have no end marker")
    with _refusals(data):
        image.load()
        image.info.pop("transparency", None)  # RGB has none, and Pillow would warn of that.
        return image if image.mode == "RGB" else image.convert("RGB")
