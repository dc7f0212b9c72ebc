"""Every image rule at once, on records of which some are bad."""

import json

import numpy as np

import fastio
from tests.formats.test_tar import write
from tests.images.support import encoded, picture, png

COUNT, BAD = 24, [3, 8, 13, 17, 22]


def noisy(pixels, generator):
    return pixels ^ generator.integers(0, 4, pixels.shape, np.uint8)


JITTER = fastio.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8, grey=0.2)
RULES = {
    "image": fastio.DecodeImage(12, "random", flip=True, source=("jpg", "webp"), augment=JITTER),
    "twice": fastio.DecodeImage(24, like="image", source=("jpg", "webp"), augment=[noisy, JITTER]),
    "mask": fastio.DecodeMask("image", source="png"),
    "boxes": fastio.Boxes("image", "xywh", valid="keep", source="json.boxes"),
}


def write_tar(path, is_sound=False):
    members = {}
    for k in range(COUNT):
        suffix, format = ("jpg", "JPEG") if k % 5 else ("webp", "WEBP")
        members[f"{k}.{suffix}"] = encoded(picture(40 + k, 30, k), format)
        members[f"{k}.png"] = png(np.asarray(picture(40 + k, 30, k))[..., 0], filters=[k % 5])
        members[f"{k}.json"] = json.dumps({"boxes": [[k, 2, 15, 20], [1, k, 30, 5]]}).encode()
    if not is_sound:
        members |= {"3.jpg": b"<html>", "8.png": png(np.zeros((9, 2), int)), "13.json": b"{"}
        members["17.json"] = b'{"boxes": [[1, 2, 3]]}'
        del members["22.jpg"]
    return write(path, members)


def rows_of(batches):
    """The bytes of each row's outputs."""
    return [
        tuple(np.asarray(batch[name][row]).tobytes() for name in [*RULES, "keep"])
        for batch in batches
        for row in range(len(batch["image"]))
    ]
