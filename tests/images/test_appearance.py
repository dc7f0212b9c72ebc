"""An image comes as a viewer shows it: upright, scaled to 8 bits, and on white."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import fastio
from fastio import DecodeImage
from fastio._batching.images.pillow import upright
from tests.images.support import assert_like_pillow, decode, encoded, exif_of, jpeg, picture

# The second is Pillow's own, as it opens such a JPEG.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Corrupt EXIF")


def whole(data, height, width, **options):
    return decode([data], (height, width), None, **options)[0][0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_is_applied(route, left_to_pillow, format, orientation):
    data = encoded(picture(83, 50), format, exif=exif_of(orientation))
    stored = Image.open(io.BytesIO(encoded(picture(83, 50), format)))
    twin = encoded(stored, "PNG", exif=exif_of(orientation))  # Pillow 10.0 turns a TIFF twice.
    turned = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(twin))))
    assert np.array_equal(whole(data, *turned.shape[:2]), turned)
    assert np.array_equal(whole(data, 50, 83, exif=False), stored)
    assert np.array_equal(upright(data), turned)
    assert bool(left_to_pillow) == (route == "pillow" or format != "JPEG")


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("crop", ["random", "center"])
def test_boxes_and_flips_are_those_of_the_upright_image(orientation, crop):
    data = jpeg(150, 70, exif=exif_of(orientation))
    twin = encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), "BMP")
    found = []
    for source in (data, twin):
        random.seed(0)
        found.append(decode([source] * 20, (17, 30), crop, flip=True))
    (images, boxes), (twin_images, twin_boxes) = found
    assert np.array_equal(boxes, twin_boxes) and set(boxes[:, 4]) == {0, 1}
    assert np.abs(images.astype(int) - twin_images).max() <= 1


def test_views_of_one_image_may_differ_in_exif():
    data = jpeg(200, 90, exif=exif_of(6))
    options = {"crop": "random", "scale": (0.05, 0.1), "layout": "HWC", "source": "x"}
    rules = {
        "a": DecodeImage(16, boxes="a boxes", **options),
        "b": DecodeImage(16, boxes="b boxes", exif=False, **options),
    }
    batch = fastio.concat([[{"x": data}]]).batch([0] * 10, rules)
    assert_like_pillow(batch["a"], batch["a boxes"], [data] * 10)
    assert_like_pillow(batch["b"], batch["b boxes"], [jpeg(200, 90)] * 10)


def directory(order, *entries, at=8):
    """EXIF whose entries are (tag, type, value)."""
    packed = [
        struct.pack(order + ("HHII" if kind == 4 else "HHIH2x"), tag, kind, 1, value)
        for tag, kind, value in entries
    ]
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(order + "IH", at, len(entries))
    return b"Exif\0\0" + start + b"".join(packed) + bytes(4)


XMP = b"http://ns.adobe.com/xap/1.0/\0"
THUMBNAILS = directory("<", (0x10F, 3, 1))[:-4] + struct.pack("<IHHHIII", 26, 1, 0x112, 3, 1, 6, 0)
SEGMENTS = {
    "little-endian": ([directory("<", (0x10F, 3, 1), (0x112, 3, 6))], 6),
    "big-endian, as a long": ([directory(">", (0x112, 4, 8))], 8),
    "XMP's attribute": ([XMP + b'<x tiff:Orientation="3"/>'], 3),
    "XMP's element": ([directory("<"), XMP + b"<tiff:Orientation>5</tiff:Orientation>"], 5),
    "EXIF over XMP": ([XMP + b'<x tiff:Orientation="3"/>', directory("<", (0x112, 3, 1))], 1),
    "only the thumbnail's": ([THUMBNAILS], 1),
    "zero": ([directory("<", (0x112, 3, 0))], 1),
    "nine": ([directory("<", (0x112, 3, 9))], 1),
    "a directory past the end": ([directory("<", (0x112, 3, 6), at=2**32 - 1)], 1),
    "cut": ([directory("<", (0x112, 3, 6))[:20]], 1),
    "no TIFF": ([b"Exif\0\0garbage, and no more"], 1),
}


@pytest.mark.parametrize("case", SEGMENTS)
def test_a_jpegs_orientation_is_found_however_it_is_written(route, case):
    bodies, orientation = SEGMENTS[case]
    segments = b"".join(b"\xff\xe1" + (len(body) + 2).to_bytes(2, "big") + body for body in bodies)
    data = jpeg()[:2] + segments + jpeg()[2:]
    assert np.array_equal(whole(data, 20, 20), whole(jpeg(exif=exif_of(orientation)), 20, 20))


def test_damaged_exif_does_not_make_a_png_bad():
    data = encoded(picture(9, 5), "PNG", exif=b"garbage, and no more")
    assert np.array_equal(whole(data, 5, 9), picture(9, 5))


def png(rows, width, bits, color_type, **chunks):
    """Of the kinds that Pillow can't write."""
    parts = {"IHDR": struct.pack(">IIBB3x", width, len(rows), bits, color_type), **chunks}
    parts |= {"IDAT": zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)), "IEND": b""}
    named = [name.encode() + body for name, body in parts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in named
    )


RAMP = np.linspace(0, 65535, 300).astype(np.uint16).reshape(10, 30)
DEEP = {
    "PNG": lambda: encoded(Image.fromarray(RAMP), "PNG"),
    "PNG in colour": lambda: png(RAMP.repeat(3, 1).astype(">u2"), 30, 16, 2),
    "TIFF": lambda: encoded(Image.fromarray(RAMP), "TIFF"),
    "big-endian TIFF": lambda: encoded(Image.fromarray(RAMP.astype(">u2")), "TIFF"),
    "TIFF whose white is zero": lambda: encoded(Image.fromarray(~RAMP), "TIFF", tiffinfo={262: 0}),
    "PGM": lambda: b"P5 30 10 65535\n" + RAMP.astype(">u2").tobytes(),
    "PGM of 12 bits": lambda: b"P5 30 10 4095\n" + (RAMP >> 4).astype(">u2").tobytes(),
    "JPEG 2000": lambda: encoded(Image.fromarray(RAMP), "JPEG2000"),
}


@pytest.mark.parametrize("kind", DEEP)
def test_more_than_8_bits_are_scaled(kind):
    assert np.abs(whole(DEEP[kind](), 10, 30) - RAMP[..., None] / 257).max() < 1


def test_a_dark_image_of_16_bits_is_not_stretched():
    assert whole(encoded(Image.fromarray(RAMP // 257), "PNG"), 10, 30).max() == 1


@pytest.mark.parametrize(("dtype", "held"), [("f4", "floats"), ("i4", "32-bit integers")])
def test_numbers_with_no_range_raise(save, dtype, held):
    ds = fastio.open(save([jpeg(), encoded(Image.fromarray(RAMP.astype(dtype)), "TIFF")]))
    with pytest.raises(fastio.FormatError, match=f"data.fio, record 1: .*{held}.*ds.map"):
        ds.batch([0, 1], DecodeImage(8))
    assert ds.batch([0, 1], DecodeImage(8, decoded="ok"))[1].tolist() == [True, False]
    assert np.array_equal(ds.map(lambda data: np.asarray(Image.open(io.BytesIO(data))))[1], RAMP)


def of(mode, *pixels):
    image = Image.new(mode, (len(pixels), 1))
    image.putdata(pixels)
    return image


def paletted():
    image = of("P", 0, 1, 2)
    image.putpalette([9, 9, 9, 0, 0, 0, 0, 0, 0])
    return image


RGBA = of("RGBA", (9, 9, 9, 0), (0, 0, 0, 255), (0, 0, 0, 51))
KEYED = np.array([[0x0A0B, 0, 52428]], ">u2")
CLEAR_BLACK_GREY = {
    "PNG": lambda: encoded(RGBA, "PNG"),
    "WebP": lambda: encoded(RGBA, "WEBP", lossless=True),
    "TIFF": lambda: encoded(RGBA, "TIFF"),
    "grey": lambda: encoded(RGBA.convert("LA"), "PNG"),
    "palette": lambda: encoded(paletted(), "PNG", transparency=bytes([0, 255, 51])),
    "GIF": lambda: encoded(of("L", 9, 0, 204), "GIF", transparency=9),
    "a clear grey": lambda: encoded(of("L", 9, 0, 204), "PNG", transparency=9),
    "a clear colour": lambda: encoded(
        of("L", 9, 0, 204).convert("RGB"), "PNG", transparency=(9, 9, 9)
    ),
    "a clear grey of 4 bits": lambda: png([b"\x10\xc0"], 3, 4, 0, tRNS=b"\0\1"),
    "a clear grey of 16 bits": lambda: png(KEYED, 3, 16, 0, tRNS=b"\x0a\x0b"),
    "a clear colour of 16 bits": lambda: png(KEYED.repeat(3, 1), 3, 16, 2, tRNS=b"\x0a\x0b" * 3),
    "alpha of 16 bits": lambda: png(np.array([[9, 0, 0, 65535, 0, 13107]], ">u2"), 3, 16, 4),
}


@pytest.mark.parametrize("kind", CLEAR_BLACK_GREY)
def test_transparency_lies_on_white(kind):
    assert whole(CLEAR_BLACK_GREY[kind](), 1, 3).tolist() == [[[255] * 3, [0] * 3, [204] * 3]]
