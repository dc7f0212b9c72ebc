"""Images that take another's crop, and `crop="pad"`."""

import random

import numpy as np
import pytest
from PIL import Image

from fastio import CorruptDataError, DecodeImage
from tests.images.support import (
    assert_like_pillow,
    batch_of,
    encoded,
    exif_of,
    jpeg,
    picture,
    stored_as,
)


def leader(**options):
    return DecodeImage(12, "random", flip=True, layout="HWC", boxes="box", **options)


def follower(size=20, like="image", **options):
    return DecodeImage(size, like=like, layout="HWC", **options)


def test_a_follower_has_the_crop_at_its_own_size_and_changes_no_leader(route, left_to_pillow):
    records = [{"clean": jpeg(70, 50, 1), "image": jpeg(70, 50, exif=exif_of(3))}] * 12
    rules = {"clean": follower(boxes="own"), "large": follower((30, 17), "clean", source="image")}
    random.seed(0)
    batch = batch_of(records, rules | {"image": leader()})
    assert np.array_equal(batch["own"], batch["box"])
    assert_like_pillow(batch["clean"], batch["box"], [records[0]["clean"]] * 12)
    assert_like_pillow(batch["large"], batch["box"], [records[0]["image"]] * 12)
    assert len(left_to_pillow) == (24 if route == "pillow" else 0)
    random.seed(0)
    assert np.array_equal(batch_of(records, {"image": leader()})["image"], batch["image"])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_smaller_image_is_cut_between_its_pixels(photos, orientation):
    """Pillow also reads around a box, so only the inner pixels can be compared."""
    large = photos[orientation % len(photos)].resize((180, 120))
    small = large.reduce(3)
    stored = encoded(stored_as(small, orientation), "PNG", exif=exif_of(orientation))
    records = [{"image": encoded(large), "small": stored}] * 10
    batch = batch_of(records, {"image": leader(), "small": follower((23, 31))})
    for found, box in zip(batch["small"].astype(int), batch["box"], strict=True):
        expected = np.asarray(small.resize((31, 23), Image.BILINEAR, tuple(box[:4] / 3)))
        assert np.abs(found - expected[:, :: -1 if box[4] else 1])[2:-2, 2:-2].max() <= 2


def test_two_fields_may_follow_each_other():
    record = {"a": jpeg(50, 40), "b": jpeg(50, 40, 1)}
    rules = {name: DecodeImage(9, "random", boxes=f"{name} box") for name in "ab"}
    rules |= {"a as b": follower(like="b", source="a"), "b as a": follower(like="a", source="b")}
    batch = batch_of([record] * 8, rules)
    assert_like_pillow(batch["a as b"], batch["b box"], [record["a"]] * 8)
    assert_like_pillow(batch["b as a"], batch["a box"], [record["b"]] * 8)


def test_another_shape_raises_or_is_marked_and_so_is_a_bad_leader(route):
    sound = {"image": jpeg(60, 40), "clean": jpeg(30, 20)}
    records = [sound, sound | {"clean": jpeg(30, 22)}, sound | {"image": b""}]
    with pytest.raises(CorruptDataError, match=r"record 1: the image 'clean' is 30 x 22.*60 x 40"):
        batch_of(records[:2], {"image": leader(), "clean": follower()})
    rules = {"image": leader(decoded="ok"), "clean": follower(decoded="clean ok")}
    batch = batch_of(records, rules)
    assert batch["ok"].tolist() == [True, True, False]
    assert batch["clean ok"].tolist() == batch["clean"].any((1, 2, 3)).tolist() == [1, 0, 0]
    assert not batch_of(records[2:], rules | {"clean": follower()})["clean"].any()


@pytest.mark.parametrize("options", [{"crop": "random"}, {"flip": True}, {"exif": False}])
def test_a_follower_has_no_crop_of_its_own(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is that of 'image'"):
        DecodeImage(8, like="image", **options)


def test_a_circle_of_followers_is_refused():
    with pytest.raises(ValueError, match="circle"):
        batch_of([{"a": jpeg(), "b": jpeg()}], {"a": follower(like="b"), "b": follower(like="a")})


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_pad_fits_the_whole_image_on_black(route, layout, dtype):
    rng, floats = random.Random(0), {} if dtype == "uint8" else {"mean": 0.25, "std": 0.5}
    sides = [(rng.randint(1, 80), rng.randint(1, 80)) for _ in range(12)] + [(300, 1), (1, 300)]
    images = [picture(*pair) for pair in sides]
    sources = [encoded(stored_as(image, 6), "PNG", exif=exif_of(6)) for image in images]
    rule = DecodeImage((21, 34), "pad", layout=layout, dtype=dtype, **floats)
    batch = batch_of([{"image": data} for data in sources], {"image": rule})["image"]
    batch = batch if layout == "HWC" else batch.transpose(0, 2, 3, 1)
    for found, image in zip((batch * 0.5 + 0.25) * 255 if floats else batch, images, strict=True):
        scale = min(34 / image.width, 21 / image.height)
        width, height = (max(int(side * scale + 0.5), 1) for side in image.size)
        expected = Image.new("RGB", (34, 21))
        place = (34 - width) // 2, (21 - height) // 2
        expected.paste(image.resize((width, height), Image.BILINEAR), place)
        assert np.abs(found.astype(float) - np.asarray(expected)).max() <= 2.3


def test_a_followers_letterbox_has_the_same_shares():
    white = encoded(Image.new("RGB", (50, 31), "white"))
    rules = {
        "image": DecodeImage(10, "pad"),
        "large": DecodeImage(30, like="image", source="image"),
    }
    batch = batch_of([{"image": white}], rules)
    assert np.array_equal(batch["large"], batch["image"].repeat(3, 2).repeat(3, 3))
    assert batch["image"][0, 0, :, 0].tolist() == [0, 0, *[255] * 6, 0, 0]
