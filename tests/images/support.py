"""Images to test with, and what Pillow makes of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

import fastio


def picture(width, height, seed=0):
    """Patches of strong colour with some noise: edges show any slip of a pixel."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(0, 256, (height // 5 + 1, width // 7 + 1, 3))
    pixels = patches.repeat(5, 0).repeat(7, 1)[:height, :width]
    noisy = pixels + rng.integers(-30, 30, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def encoded(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def jpeg(width=64, height=48, seed=0, **options):
    return encoded(picture(width, height, seed), **options)


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def stored_as(upright, orientation):
    """The image that this orientation turns into the upright one."""
    turned = upright.copy()
    turned.info["exif"] = exif_of({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    return ImageOps.exif_transpose(turned)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(values, bits=8, filters=(0,), palette=False, extra=b""):
    """A PNG of one channel, whose rows take these filters in turn. Its data is in two chunks."""
    height, width = values.shape
    each_bit = np.unpackbits(values.astype(">u2")[..., None].view(np.uint8), axis=2)[..., -bits:]
    rows = np.packbits(each_bit.reshape(height, -1), axis=1).astype(int)
    step = max(bits // 8, 1)
    padded = np.pad(rows, ((1, 0), (step, 0)))
    left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.array([left, above, corner])
    paeth = np.take_along_axis(near, abs(left + above - corner - near).argmin(0)[None], 0)[0]
    guesses = [0 * rows, left, above, (left + above) // 2, paeth]
    kinds = np.resize(filters, height)
    lines = [[kind, *(rows[y] - guesses[kind][y]) % 256] for y, kind in enumerate(kinds)]
    data = zlib.compress(np.array(lines, np.uint8).tobytes())
    head = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, 3 * palette))
    head += chunk(b"PLTE", bytes(range(255, -1, -1)) * 3) if palette else b""
    body = chunk(b"IDAT", data[:5]) + chunk(b"IDAT", data[5:])
    return b"\x89PNG\r\n\x1a\n" + head + extra + body + chunk(b"IEND", b"")


def nearest(values, box, size, sides=None):
    """A mask's crop, the plain way. `box` is of an image with these `sides`, as (height, width)."""
    left, top, right, bottom, flipped = map(int, box)
    places = []
    for start, stop, n, own, whole in zip(
        (top, left), (bottom, right), size, values.shape, sides or values.shape, strict=True
    ):
        centres = 2 * n * start + (2 * np.arange(n) + 1) * (stop - start)
        places.append(centres * own // (2 * n * whole))
    return values[np.ix_(*places)][:, :: -1 if flipped else 1]


def batch_of(records, rules):
    return fastio.concat([records]).batch(range(len(records)), rules)


def by_pillow(data, box, size):
    """In HWC. `size` is (height, width)."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = image.convert("RGB").crop(tuple(box[:4])).resize(size[::-1], Image.BILINEAR)
    return np.asarray(image)[:, :: -1 if box[4] else 1]


def assert_like_pillow(images, boxes, sources):
    assert len(images) == len(boxes) == len(sources)
    for image, box, data in zip(images, boxes.tolist(), sources, strict=True):
        expected = by_pillow(data, box, image.shape[:2])
        assert np.abs(image.astype(int) - expected).max() <= 2, box


def decode(sources, size, crop="center", **options):
    """Images in HWC, and their boxes."""
    rule = fastio.DecodeImage(size, crop, layout="HWC", boxes="boxes", **options)
    return fastio.pad(sources, rule)


def claiming(data, width, height):
    """A JPEG whose header gives another size."""
    at = max(data.find(b"\xff\xc0"), data.find(b"\xff\xc2")) + 5
    return data[:at] + height.to_bytes(2, "big") + width.to_bytes(2, "big") + data[at + 4 :]


def with_scans(count):
    """A progressive JPEG that repeats its last scan."""
    data = jpeg(progressive=True)
    last = data[data.rfind(b"\xff\xda") : -2]
    return data[:-2] + last * (count - data.count(b"\xff\xda")) + b"\xff\xd9"


def write_folder(folder, sources):
    """The first half are of class a. Returns the dataset."""
    for number, data in enumerate(sources):
        path = folder / "ab"[2 * number >= len(sources)] / f"{number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return fastio.open(folder, format="files")
