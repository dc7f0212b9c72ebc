"""The target for encoded images: the marker walk, the borrowed JPEG library, and resizing."""

import random
import warnings

import fastio
from tests.images.support import encoded, exif_of, jpeg, picture

VIEWS = {
    0: fastio.DecodeImage((5, 37), "random", scale=(0.01, 1), flip=True),
    1: fastio.DecodeImage(3, crop_fraction=0.3, layout="HWC", dtype="float16", source=0),
}


def image(folder, data):
    random.seed(len(data))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fastio.concat([[(data,)]]).batch([0, 0], VIEWS)
    except fastio.CorruptDataError:
        return False
    return True


def image_seeds(folder):
    options = [{"subsampling": k} for k in range(3)]
    options += [{"progressive": True}, {"restart_marker_blocks": 2}]
    options += [{"exif": exif_of(6)}, {"xmp": b'<x tiff:Orientation="3"/>'}]
    others = [encoded(picture(20, 9).convert(mode)) for mode in ("L", "CMYK")]
    return [*(jpeg(70, 35, quality=20, **o) for o in options), *others]
