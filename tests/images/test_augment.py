import colorsys
import itertools
import pickle
import random

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import fastio
from fastio import ColorJitter, DecodeImage
from tests.images.support import encoded, jpeg, picture, write_folder

ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


def augmented(image, *steps, count=1):
    """At its own size, in HWC."""
    rule = DecodeImage(image.size[::-1], layout="HWC", augment=steps)
    return fastio.pad([encoded(image, "BMP")] * count, rule).astype(int)


@pytest.mark.parametrize("name", ENHANCERS)
@pytest.mark.parametrize("factor", [0, 0.37, 1, 1.4, 9])
def test_each_change_is_within_a_level_of_pillows(photos, name, factor):
    for photo in photos:
        found = augmented(photo, ColorJitter(**{name: (factor, factor)}))[0]
        assert np.abs(found - np.asarray(ENHANCERS[name](photo).enhance(factor))).max() <= 1


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.03, 1 / 3, 0.5])
def test_a_hue_is_turned_as_in_hsv(photos, turn):
    for image in (picture(37, 21), photos[0].resize((40, 30))):
        found = augmented(image, ColorJitter(hue=(turn, turn)))[0].reshape(-1, 3)
        colors = [colorsys.rgb_to_hsv(*pixel) for pixel in np.reshape(image, (-1, 3)).tolist()]
        expected = [colorsys.hsv_to_rgb((hue + turn) % 1, *rest) for hue, *rest in colors]
        assert np.abs(found - expected).max() <= 0.52


def test_the_changes_come_in_every_order_equally_often():
    random.seed(0)
    image = picture(9, 7)
    amounts = {"brightness": 1.6, "contrast": 1.7, "saturation": 2.5, "hue": 0.2}
    steps = [ColorJitter(**{name: (amount, amount)}) for name, amount in amounts.items()]
    orders = [augmented(image, *order).tobytes() for order in itertools.permutations(steps)]
    jitter = ColorJitter(*[(amount, amount) for amount in amounts.values()])
    found = [pixels.tobytes() for pixels in augmented(image, jitter, count=2400)]
    assert set(found) == set(orders) and len(set(orders)) == 24
    assert all(60 < found.count(order) < 140 for order in orders)


def test_factors_and_chances_are_drawn_from_their_ranges():
    random.seed(0)
    image = Image.new("RGB", (1, 1), (100, 0, 0))
    pixels = augmented(image, ColorJitter(1.5, p=0.8, grey=0.25), count=4000)[:, 0, 0]
    is_grey = pixels[:, 0] == pixels[:, 1]
    reds = pixels[~is_grey, 0]
    assert abs(is_grey.mean() - 0.25) < 0.03 and abs((reds == 100).mean() - 0.2) < 0.03
    assert np.abs(np.quantile(reds[reds != 100], [0, 0.25, 0.5, 1]) - [0, 62, 125, 250]).max() < 8


def test_grey_is_pillows(photos):
    found = augmented(photos[0], ColorJitter(grey=1))[0]
    assert np.array_equal(found, photos[0].convert("L").convert("RGB"))


def solarize(pixels, generator):
    return ImageOps.solarize(Image.fromarray(pixels), 99)


def nothing(pixels, generator):
    return pixels


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_steps_run_in_order_before_the_mean_and_inside_a_letterbox(route, layout, dtype):
    darker, source = ColorJitter((0.5, 0.5)), [jpeg(40, 20)]
    plain = fastio.pad(source, DecodeImage((10, 20), layout="HWC"))[0]
    options = {"layout": layout, "dtype": dtype, "mean": 0.5, "std": 0.25}
    for steps, inner in [
        ([darker], plain // 2),
        ([darker, solarize], solarize(plain // 2, None)),
        ([solarize, darker, nothing], np.asarray(solarize(plain, None)) // 2),
    ]:
        found = fastio.pad(source, DecodeImage(20, "pad", augment=steps, **options))[0]
        expected = (np.pad(inner, ((5, 5), (0, 0), (0, 0))) / 255 - 0.5) / 0.25
        assert np.allclose(
            found if layout == "HWC" else found.transpose(1, 2, 0), expected, atol=1e-6
        )


def test_a_function_leaves_the_decoding_to_the_core_and_changes_no_draw(left_to_pillow):
    def drawn(*steps):
        random.seed(0)
        return fastio.pad([jpeg()] * 9, DecodeImage(16, "random", flip=True, augment=steps))

    jitter = ColorJitter(0.4, 0.4, 0.4, 0.1, grey=0.3)
    assert np.array_equal(drawn(nothing), drawn())
    assert np.array_equal(drawn(nothing, jitter), drawn(ColorJitter(), jitter))
    assert not left_to_pillow and not np.array_equal(drawn(jitter), drawn())


def test_functions_with_one_repr_are_told_apart():
    class Fill:
        def __init__(self, level):
            self.level = level

        def __repr__(self):
            return "Fill()"

        def __call__(self, pixels, generator):
            return np.full_like(pixels, self.level)

    assert [augmented(picture(2, 2), Fill(level)).max() for level in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda pixels, _: pixels[1:], r"uint8 of shape \(7, 8, 3\); it must .* \(8, 8, 3\)"),
        (lambda pixels, _: pixels / 2, "float64"),
        (lambda pixels, _: None, "None"),
    ],
)
def test_a_wrong_result_names_the_file_and_is_never_marked_or_skipped(tmp_path, function, cause):
    ds = write_folder(tmp_path, [jpeg()])
    rule = DecodeImage(8, augment=function, decoded="ok")
    with pytest.raises(ValueError, match=f"0000.jpg, record 0: <lambda>, in augment=, .*{cause}"):
        list(fastio.Loader(ds, 1, collate=rule, skip_bad=5))


def test_a_functions_own_error_keeps_its_type(tmp_path):
    rule = DecodeImage(8, augment=lambda pixels, _: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        list(fastio.Loader(write_folder(tmp_path, [jpeg()]), 1, collate=rule, skip_bad=5))
    assert "0000.jpg" in getattr(caught.value, "__notes__", ["0000.jpg"])[0]  # 3.10 has no notes.


def test_a_rule_with_steps_pickles():
    rule = DecodeImage(8, augment=[ColorJitter(0.4, hue=0.1, p=0.5), solarize])
    assert pickle.loads(pickle.dumps(rule)) == rule


@pytest.mark.parametrize(
    ("make_rule", "cause"),
    [
        (lambda: ColorJitter(-0.1), "brightness must be a number from 0 to 99"),
        (lambda: ColorJitter(contrast=(2, 1)), "contrast must be"),
        (lambda: ColorJitter(saturation="1"), "saturation must be"),
        (lambda: ColorJitter(hue=0.6), "hue must be a number from 0 to 0.5"),
        (lambda: ColorJitter(grey=2), "grey must be a chance"),
        (lambda: DecodeImage(8, augment=[ColorJitter]), "augment must list"),
        (lambda: DecodeImage(8, augment="jitter"), "augment must list"),
    ],
)
def test_bad_options_are_refused(make_rule, cause):
    with pytest.raises(ValueError, match=cause):
        make_rule()
