import random
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFilter

import fastio
from fastio import CorruptDataError, DecodeImage, DecodeMask, FormatError
from fastio._base.failures import is_bad_record
from tests.formats.test_tar import write
from tests.images.support import (
    batch_of,
    chunk,
    encoded,
    exif_of,
    jpeg,
    nearest,
    picture,
    png,
    stored_as,
)


def patches(width, height, most=255, seed=0):
    """Flat stretches of all lengths, and some noise."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, most + 1, (height // 6 + 1, width // 19 + 1))
    values = values.repeat(6, 0).repeat(19, 1)[:height, :width]
    values = np.array([np.roll(row, y // 2) for y, row in enumerate(values)])
    return np.where(rng.random(values.shape) < 0.01, rng.integers(0, most + 1), values)


def rules(size=(9, 14), crop="random", **options):
    image = DecodeImage(size, crop, flip=crop == "random", boxes="box")
    return {"mask": DecodeMask("image", **options), "image": image}  # the leader last, on purpose


def assert_follows(batch, masks, sides=None):
    for found, box, values in zip(batch["mask"], batch["box"], masks, strict=True):
        assert np.array_equal(found, nearest(values, box, found.shape, sides))


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_any_png_gives_its_stored_values(route, left_to_pillow, bits):
    rng, records, masks = random.Random(bits), [], []
    for seed in range(30):
        width, height = rng.randint(1, 90), rng.randint(1, 40)
        masks.append(patches(width, height, 2**bits - 1, seed))
        filters = rng.choices(range(5), k=rng.choice([1, 7]))
        data = png(masks[-1], bits, filters, palette=bits < 16 and seed % 2)
        records.append({"image": jpeg(width, height), "mask": data})
    for dtype in ("uint8" if bits < 16 else "uint16", "int32", "int64"):
        batch = batch_of(records, rules((rng.randint(1, 50), rng.randint(1, 99)), dtype=dtype))
        assert batch["mask"].dtype == dtype
        assert_follows(batch, masks)
    assert len(left_to_pillow) == (180 if route == "pillow" else 0)


def test_real_photos_and_masks_line_up_with_pillows(photos, left_to_pillow):
    masks = [photo.filter(ImageFilter.GaussianBlur(3)).quantize(9, dither=0) for photo in photos]
    masks += [Image.fromarray(np.asarray(mask)) for mask in masks]  # Pillow filters only greys.
    pairs = zip(photos * 2, masks, strict=True)
    records = [{"image": encoded(photo), "mask": encoded(mask, "PNG")} for photo, mask in pairs]
    # At a prime size, no centre falls on the border of two pixels, where Pillow's floats decide.
    batch = batch_of(records, rules((97, 101)))
    for found, box, mask in zip(batch["mask"], batch["box"].tolist(), masks, strict=True):
        expected = np.asarray(mask.crop(box[:4]).resize((101, 97), Image.NEAREST))
        differs = found != expected[:, :: -1 if box[4] else 1]
        differs[48], differs[:, 50] = False, False  # but for the middle one
        assert not differs.any()
    assert not left_to_pillow


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_shows_the_upright_image_once_its_own_exif_is_applied(route, orientation):
    upright, exif = patches(40, 24).astype(np.uint8), exif_of(orientation)
    image = encoded(stored_as(picture(40, 24), orientation), exif=exif)
    turned = stored_as(Image.fromarray(upright), orientation)
    forms = [png(upright), encoded(turned, "PNG", exif=exif), encoded(turned, "TIFF", exif=exif)]
    records = [{"image": image, "mask": mask} for mask in forms * 6]
    assert_follows(batch_of(records, rules()), [upright] * 18)


def test_a_mask_of_the_stored_pixels_needs_exif_off():
    values = patches(40, 24)
    records = [{"image": jpeg(40, 24, exif=exif_of(6)), "mask": png(values)}]
    with pytest.raises(CorruptDataError, match=r"40 x 24.*24 x 40.*give 'image' exif=False"):
        batch_of(records, rules())
    image = DecodeImage(8, "random", exif=False, boxes="box")
    assert_follows(batch_of(records, rules() | {"image": image}), [values])


@pytest.mark.parametrize(("width", "height"), [(25, 18), (26, 19), (202, 150), (101, 76)])
def test_a_mask_of_another_size_takes_the_same_shares(route, width, height):
    values = patches(width, height)
    batch = batch_of([{"image": jpeg(101, 75), "mask": png(values)}] * 20, rules())
    assert_follows(batch, [values] * 20, (75, 101))


def test_arrays_and_other_formats_are_masks_too():
    values = patches(30, 20, 1)
    grey = Image.fromarray(values.astype(np.uint8))
    forms = [values, values > 0, values.astype(">f4"), np.asfortranarray(values), values.tolist()]
    forms += [encoded(grey, kind) for kind in ("TIFF", "BMP", "GIF")]
    forms += [encoded(Image.fromarray(values > 0), "TIFF"), {"bytes": png(values), "path": None}]
    for mask in forms:
        assert_follows(batch_of([{"image": jpeg(30, 20), "mask": mask}] * 2, rules()), [values] * 2)


def test_one_channel_may_be_stored_as_three_or_on_an_axis():
    values = patches(64, 48).astype(np.uint8)
    greys = Image.fromarray(values).convert("RGB")
    masks = [encoded(greys, "PNG"), encoded(greys, "WEBP", lossless=True), values[..., None]]
    assert_follows(batch_of([{"image": jpeg(), "mask": m} for m in masks], rules()), [values] * 3)


def test_a_letterbox_and_a_bad_image_give_the_value(route):
    values = patches(20, 10, 99)
    records = [{"image": image, "mask": png(values)} for image in (jpeg(20, 10), b"gone")]
    image = DecodeImage((15, 20), "pad", decoded="ok")
    batch = batch_of(records, {"image": image, "mask": DecodeMask("image", -100, dtype="int64")})
    assert np.array_equal(batch["mask"][0], np.pad(values, ((2, 3), (0, 0)), constant_values=-100))
    assert (batch["mask"][1] == -100).all() and batch["ok"].tolist() == [True, False]


def test_two_views_share_a_masks_decoding():
    values = patches(50, 40)
    views = {name: DecodeImage(8, "random", source="jpg", boxes=f"{name} box") for name in "ab"}
    views |= {f"{name} mask": DecodeMask(name, source="png") for name in "ab"}
    batch = batch_of([{"jpg": jpeg(50, 40), "png": png(values, filters=[4])}] * 20, views)
    for name in "ab":
        assert_follows({"mask": batch[f"{name} mask"], "box": batch[f"{name} box"]}, [values] * 20)


def test_a_tuple_keeps_its_order():
    pair = {0: DecodeMask(1), 1: DecodeImage((3, 4), boxes="box")}
    mask, image, label, box = batch_of([(png(patches(8, 6)), jpeg(8, 6), 7)], pair)
    assert (mask.shape, image.shape, label, box.shape) == ((1, 3, 4), (1, 3, 3, 4), 7, (1, 5))


WIDE = np.pad(np.zeros((47, 64), int), ((0, 1), (0, 0)), constant_values=300)
SOUND = png(patches(64, 48), filters=range(5))


def greys_as_16_bit_colors():
    """Pillow keeps only their high bytes."""
    head = chunk(b"IHDR", SOUND[16:24] + b"\x10\2\0\0\0")
    return SOUND[:8] + head + with_data((b"\0" + b"\0\7" * 3 * 64) * 48)[33:]


def with_data(rows):
    return SOUND[:33] + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("mask", "kind", "cause", "is_bad"),
    [
        (png(patches(64, 46)), CorruptDataError, "is 64 x 46.*'image', 64 x 48$", True),
        (encoded(picture(64, 48), "PNG"), FormatError, "as a colour image does", False),
        (greys_as_16_bit_colors(), FormatError, "as a colour image does", False),
        (png(WIDE, 16), FormatError, "holds 300, which uint8 can't hold; dtype='int64'", False),
        (b"", CorruptDataError, "empty", True),
        (SOUND[:-30], CorruptDataError, "cut short", True),
        (SOUND[:-18] + b"\xff" + SOUND[-17:], CorruptDataError, "Pillow refuses", True),
        (with_data(bytes(65 * 47) + b"\5" * 65), CorruptDataError, "Pillow refuses", True),
        (b"\x93NUMPY\x01\x00\5\0{'a':", CorruptDataError, "no sound .npy", True),
    ],
)
def test_a_bad_mask_is_named_wherever_the_crop_falls(make, route, mask, kind, cause, is_bad):
    members = {"0.image": jpeg(), "0.mask": SOUND, "1.image": jpeg(), "1.mask": mask}
    ds = fastio.open(write("a.tar", members))
    centre = rules() | {"image": DecodeImage(4, crop_fraction=0.1)}
    with pytest.raises(kind, match=f"a.tar, record 1: the mask 'mask'.*{cause}") as caught:
        ds.batch([0, 1], centre)
    assert is_bad_record(caught.value) == is_bad
    if "dtype=" in cause:
        assert ds.batch([1], rules((48, 64), None, dtype="int64"))["mask"].max() == 300


@pytest.mark.parametrize(
    ("make_rules", "cause"),
    [
        (lambda: DecodeMask("image", dtype="float32"), "dtype must be an integer"),
        (lambda: DecodeMask("image", -1), "uint8 can't hold value=-1"),
        (lambda: DecodeMask(None), "like must name"),
        (lambda: DecodeMask(["image"]), "like must be a name"),
        (lambda: DecodeMask("image"), "in the same dict of rules, which has none"),
        (lambda: rules() | {"mask": DecodeMask("jpg")}, "like='jpg' must name.*has 'image'"),
    ],
)
def test_bad_options_are_refused(make_rules, cause):
    with pytest.raises(ValueError, match=cause):
        batch_of([{"image": jpeg(), "mask": SOUND}], make_rules())
