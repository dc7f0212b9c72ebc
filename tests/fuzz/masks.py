"""The targets for masks: the core's PNG decoder, and all that follows a crop."""

import io
import random
import struct
import warnings
import zlib

import numpy as np
from PIL import Image

import fastio
from tests.images.support import batch_of, chunk, encoded, exif_of, nearest, png

BITS = (1, 2, 4, 8, 16)
DTYPES = ("uint8", "int8", "int16", "int32", "int64")
SHAPE = (9, 21)


def _image(height, width, orientation=1):
    """Of that shape once it is upright."""
    sides = (height, width) if orientation > 4 else (width, height)
    return encoded(Image.new("RGB", sides, (200, 90, 30)), exif=exif_of(orientation))


def _pillows_values(data):
    mask = Image.open(io.BytesIO(data))
    stretch = 255 // (2 ** data[24] - 1) if mask.mode == "L" else 1
    return np.asarray(mask).astype(np.int64) // stretch


def mask_file(folder, data):
    """Any bytes. Few changes get past a PNG's checksums."""
    rules = {0: fastio.DecodeImage(SHAPE), 1: fastio.DecodeMask(0, dtype="int32")}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            batch_of([(_image(*SHAPE), data)], rules)
    except fastio.FastioError:
        return False
    return True


def mask_file_seeds(folder):
    values = np.arange(SHAPE[0] * SHAPE[1]).reshape(SHAPE) // 11
    texts = chunk(b"tEXt", b"by\0me") + chunk(b"eXIf", exif_of(1).tobytes()[6:])
    np.save(array := io.BytesIO(), values.astype(np.uint8))
    files = [png(values % 2**bits, bits, range(5), extra=texts) for bits in BITS]
    return [*files, png(values, palette=True), array.getvalue()]


def mask_rows(folder, data):
    """Eight bytes of options, then a PNG's filtered rows, which get sound checksums."""
    width, kind, dtype, crop, orientation, out_height, out_width, seed = data[:8].ljust(8, b"\0")
    width, bits, has_palette = width + 1, BITS[kind % 5], kind // 5 % 2 and kind % 5 < 4
    stride = 1 + (width * bits + 7) // 8
    if not (height := len(data[8:]) // stride):
        return False
    mask = b"\x89PNG\r\n\x1a\n"
    mask += chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, 3 * has_palette))
    mask += chunk(b"PLTE", bytes(768)) if has_palette else b""
    mask += chunk(b"IDAT", zlib.compress(data[8 : 8 + height * stride])) + chunk(b"IEND", b"")

    size, crop = (1 + out_height % 9, 1 + out_width % 40), ("random", "center", "pad")[crop % 3]
    jitter, layout = fastio.ColorJitter(1, 1, 1, 0.5, grey=0.3), ("CHW", "HWC")[seed % 2]
    rules = {
        "image": fastio.DecodeImage(size, crop, flip=True, boxes="box", augment=jitter),
        "mask": fastio.DecodeMask("image", 7, dtype=DTYPES[dtype % 5]),
        "twice": fastio.DecodeImage(size[::-1], like="image", layout=layout, augment=jitter),
        "boxes": fastio.Boxes("image", "xywh"),
    }
    record = {"image": _image(height, width, 1 + orientation % 8), "mask": mask}
    record |= {"twice": _image(2 * height, 2 * width + seed % 2), "boxes": [[0, 0, width, height]]}
    random.seed(seed)
    try:
        batch = batch_of([record], rules)
    except fastio.FastioError:
        return False
    # The box is the whole image, and so becomes the part of the output that is no letterbox.
    left, top, right, bottom = map(round, batch["boxes"][0, 0].tolist())
    expected = np.full(size, 7)
    inner = expected[top:bottom, left:right]
    inner[...] = nearest(_pillows_values(mask), batch["box"][0], inner.shape)
    assert np.array_equal(batch["mask"][0], expected)
    return True


def mask_rows_seeds(folder):
    for kind in range(9):
        row = bytes(19) + bytes(range(90, 113))
        rows = [bytes([y % 5]) + row[: (21 * BITS[kind % 5] + 7) // 8] for y in range(7)]
        yield bytes([20, kind, 3, kind, kind, 6, 16, kind]) + b"".join(rows)
