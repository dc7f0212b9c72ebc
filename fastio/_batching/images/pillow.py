"""Decoding with Pillow, for all that the core does not take, and the verdict on a bad image."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

from fastio._base.extras import require
from fastio._base.failures import bad_record
from fastio._base.limits import IMAGE_BYTES, IMAGE_PIXELS, IMAGE_SCANS
from fastio._base.names import LFS_ADVICE, LFS_POINTER
from fastio._batching.images.modes import as_rgb
from fastio._core import image_limits, parse_jpeg
from fastio.errors import CorruptDataError, FastioError

_CUT = "the image is cut short"

ORIENTATION = "orientation"  # in the `info` of a decoded image: EXIF's number, from 1 to 8
_ORIENTATION_TAG = 0x0112
_PNG_BITS_AT = 24
_TURNS = {  # that make it upright
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


@functools.cache
def pillow() -> Any:
    """PIL.Image, with every plugin imported, so that no loader thread has to."""
    module = require("PIL.Image", "decoding images", "pillow")
    module.init()
    return module


@contextlib.contextmanager
def bad_image() -> Iterator[None]:
    """Marks the verdicts within as a record's own fault. A failed read names its file."""
    try:
        yield
    except FastioError as error:
        if error.path is None:
            bad_record(error)
        raise


def check_size(nbytes: int) -> None:
    if nbytes > image_limits()["nbytes"]:
        raise CorruptDataError(IMAGE_BYTES.refusal(f"an image that takes {nbytes:,} bytes"))


def _check_sides(width: int, height: int) -> None:
    if width * height > image_limits()["pixels"]:
        raise CorruptDataError(IMAGE_PIXELS.refusal(f"an image of {width:,} x {height:,}"))
    check_size(4 * width * height)


def _check_jpeg(data: bytes, jpeg: dict[str, int]) -> None:
    width, height = jpeg["width"], jpeg["height"]
    _check_sides(width, height)
    if not jpeg["has_end"]:
        raise CorruptDataError(f"{_CUT}: its {len(data):,} bytes of JPEG have no end marker")
    if jpeg["is_too_short"]:
        raise CorruptDataError(f"{_CUT}: {len(data):,} bytes can't hold {width:,} x {height:,}")
    check_size(jpeg["decoded_nbytes"])
    if jpeg["n_scans"] > image_limits()["scans"]:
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
    except (FastioError, MemoryError):
        raise
    except pillow().UnidentifiedImageError:
        raise CorruptDataError(_what_else(data)) from None
    except Exception as error:
        raise CorruptDataError(f"Pillow refuses the image: {error}") from None


def header_of(data: bytes) -> Any:
    """The image, with nothing decoded. Raises CorruptDataError, which names no file."""
    with _refusals(data):
        return pillow().open(io.BytesIO(data))


def decoded(data: bytes, convert: Callable[[Any, int], Any] = as_rgb) -> Any:
    """The image in RGB, the way up that it is stored. Its errors name no file.

    `convert` may make something else of the loaded image and, for a PNG, its bits for a sample.
    """
    jpeg = parse_jpeg(data)
    if jpeg is not None:
        _check_jpeg(data, jpeg)
    image = header_of(data)
    _check_sides(*image.size)
    if image.format == "EPS":
        raise CorruptDataError("it is PostScript, which Pillow would run as a program")
    # Some libraries turn Pillow's own check off for the whole process.
    if image.format == "PNG" and data.rfind(b"IEND") < 0:
        raise CorruptDataError(f"{_CUT}: its {len(data):,} bytes of PNG have no end marker")
    with _refusals(data):
        # Pillow turns a TIFF as it loads it, and then forgets how.
        turned = _orientation_of(image) if image.format == "TIFF" else None
        image.load()
        # A JPEG's is the core's, so that both decoders agree.
        orientation = turned or (jpeg["orientation"] if jpeg else _orientation_of(image))
        image = convert(image, data[_PNG_BITS_AT] if image.format == "PNG" else 0)
        if turned:
            image = _turned(image, {6: 8, 8: 6}.get(turned, turned))
        image.info[ORIENTATION] = orientation
        return image


def upright(data: bytes) -> Any:
    """As `decoded`, but turned as its orientation says."""
    image = decoded(data)
    return _turned(image, image.info[ORIENTATION])


def _orientation_of(image: Any) -> int:
    """An image is no less sound for EXIF that can't be read."""
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
        return int(orientation) if orientation in _TURNS else 1
    except Exception:
        return 1


def _turned(image: Any, orientation: int) -> Any:
    turn = _TURNS.get(orientation)
    return image if turn is None else image.transpose(pillow().Transpose[turn])
