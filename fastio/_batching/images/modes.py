"""From each of Pillow's modes to 8-bit RGB, or to a mask's values.

Pillow's own `convert` clips, and drops transparency.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio.errors import FormatError

_BITS_TAG, _PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 258, 262, 0  # TIFF's
_WHITE = (255, 255, 255)


def as_rgb(image: Any, png_bits: int) -> Any:
    pillow = imported("PIL.Image")
    if png_bits:
        _scale_clear_color(image, png_bits)
    if image.mode == "F" or image.mode.startswith("I"):
        image = pillow.fromarray(_as_bytes(image))
    elif _may_be_transparent(image):
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if (alpha := image.getchannel("A")).getextrema()[0] < 255:
            ground = pillow.new("RGB", image.size, _WHITE)
            ground.paste(image, mask=alpha)
            return ground
    return image if image.mode == "RGB" else image.convert("RGB")


def as_stored(image: Any, png_bits: int) -> Any:
    if image.mode == "L" and png_bits in (2, 4):  # Pillow stretches these greys to 8 bits.
        return image.point([level // (255 // (2**png_bits - 1)) for level in range(256)])
    # Greys are often saved as RGB, and WebP has no other way. Other formats may have had 16 bits.
    if image.mode == "RGB" and (png_bits == 8 or image.format in ("WEBP", "BMP", "JPEG")):
        red, green, blue = image.split()
        if red.tobytes() == green.tobytes() == blue.tobytes():
            return red
    return image


def _scale_clear_color(png: Any, bits: int) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the one colour that stands for clear."""
    clear = png.info.get("transparency")
    if png.mode == "L" and isinstance(clear, int) and clear < 2**bits:
        png.info["transparency"] = clear * 255 // (2**bits - 1)
    elif png.mode == "RGB" and clear is not None and bits == 16:
        png.info["transparency"] = tuple(level >> 8 for level in clear)


def _may_be_transparent(image: Any) -> bool:
    has_clear_colors = image.mode == "P" and image.palette and image.palette.mode == "RGBA"
    return (
        bool(has_clear_colors) or image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
    )


def _as_bytes(image: Any) -> Any:
    """A grey image of more than 8 bits, scaled by the range of its type."""
    # Pillow gives 16-bit PGMs, and in older versions PNGs, the mode of 32-bit integers.
    if not (
        image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
    ):
        held = "floats" if image.mode == "F" else "signed or 32-bit integers"
        raise FormatError(
            f"the image holds {held}, which have no fixed black and white; read it with Pillow in"
            " a function for ds.map, and scale it there"
        )
    tags = image.tag_v2 if image.format == "TIFF" else {}
    white = 2 ** tags.get(_BITS_TAG, (16,))[0] - 1
    values = np.asarray(image).astype(np.uint32)
    grey = ((values * 255 + white // 2) // white).astype(np.uint8)
    if tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:  # Pillow inverts only 8 bits and fewer.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return grey
