import io
import pickle
import random
import zlib

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import fastio
from fastio import DecodeImage
from tests.images.support import assert_like_pillow, decode, encoded, exif_of, jpeg, picture


def any_jpeg(rng):
    width, height = (rng.choice([rng.randint(1, 40), rng.randint(41, 260)]) for _ in range(2))
    image = picture(width, height, rng.randrange(99)).convert(rng.choice(["RGB"] * 4 + ["L"]))
    return encoded(
        image,
        quality=rng.choice([30, 90, 96]),
        subsampling=rng.randrange(3),
        progressive=rng.random() < 0.3,
        restart_marker_blocks=rng.choice([0, 0, 3]),
        exif=exif_of(rng.choice([1, rng.randint(2, 8)])),
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_crop_of_any_jpeg_has_pillows_pixels(route, left_to_pillow, seed):
    rng = random.Random(seed)
    random.seed(seed)
    sources = [any_jpeg(rng) for _ in range(12)] * 3
    size = rng.randint(1, 90), rng.randint(1, 90)
    images, boxes = decode(sources, size, "random", flip=True, scale=(0.002, 1), ratio=(0.2, 5))
    assert images.shape == (36, *size, 3) and images.dtype == np.uint8 and boxes.dtype == np.int32
    assert_like_pillow(images, boxes, sources)
    assert len(left_to_pillow) == (36 if route == "pillow" else 0)


@pytest.mark.parametrize("subsampling", range(3))
@pytest.mark.parametrize("progressive", [False, True])
def test_a_crop_that_is_not_resized_is_exact(subsampling, progressive):
    data = jpeg(120, 90, subsampling=subsampling, progressive=progressive)
    share = 81 / (120 * 90)
    random.seed(0)
    images, boxes = decode([data] * 400, 9, "random", scale=(share, share), ratio=(1, 1))
    whole = decode([data], (90, 120))[0][0]
    assert np.array_equal(whole, Image.open(io.BytesIO(data)))
    for image, (left, top, right, bottom, _) in zip(images, boxes, strict=True):
        assert np.array_equal(image, whole[top:bottom, left:right])


def test_a_progressive_jpeg_without_its_last_scans_is_smoothed_as_pillow_does(left_to_pillow):
    data = jpeg(300, 200, progressive=True)
    second = data.index(b"\xff\xc4", data.index(b"\xff\xda"))
    sources = [data[:second] + b"\xff\xd9"] * 40
    assert_like_pillow(*decode(sources, 50, "random", scale=(0.02, 0.1)), sources)
    assert not left_to_pillow


KINDS = {
    "grey": lambda image: encoded(image.convert("L")),
    "CMYK": lambda image: encoded(image.convert("CMYK")),
    "JPEG in RGB": lambda image: encoded(image, keep_rgb=True),
    "rotated by EXIF": lambda image: encoded(image, exif=exif_of(6)),
    "bytes after the end": lambda image: encoded(image) + b"\xff\xd8 and more",
    "junk between markers": lambda image: encoded(image).replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "MPO": lambda image: encoded(image, "MPO", save_all=True, append_images=[image.rotate(90)]),
    "PNG": lambda image: encoded(image, "PNG"),
    "palette": lambda image: encoded(image.convert("P"), "PNG", transparency=bytes(range(9))),
    "alpha": lambda image: encoded(image.convert("RGBA"), "PNG"),
    "one bit": lambda image: encoded(image.convert("1"), "PNG"),
    "GIF": lambda image: encoded(image, "GIF"),
    "WebP": lambda image: encoded(image, "WEBP"),
    "TIFF": lambda image: encoded(image, "TIFF"),
    "BMP": lambda image: encoded(image, "BMP"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_read_beside_plain_jpegs(kind):
    sources = [jpeg(), KINDS[kind](picture(83, 61)), jpeg(seed=1)]
    assert_like_pillow(*decode(sources, (24, 40), "random", flip=True), sources)


@pytest.mark.parametrize("sides", [(1, 1), (1, 3000), (20_000, 1), (2, 2), (1500, 900)])
@pytest.mark.parametrize("crop", ["center", "random", None])
def test_extreme_shapes(route, sides, crop):
    sources = [jpeg(*sides)]
    for size in (1, 33):
        assert_like_pillow(*decode(sources, size, crop), sources)


def test_both_decoders_and_every_instruction_set_give_the_same_bytes(program):
    script = """
        import random, zlib
        from tests.images.support import decode, exif_of, jpeg
        random.seed(0)
        sources = [jpeg(200, 150), jpeg(31, 400, progressive=True), jpeg(exif=exif_of(7))] * 5
        print(zlib.crc32(decode(sources, (45, 70), "random", flip=True)[0]))
    """
    assert program(script) == program(script, FASTIO_ISA="portable", FASTIO_JPEG="pillow")


def test_resizing_is_pinned():
    pixels = (np.arange(57 * 91 * 3) ** 2 % 251).astype(np.uint8).reshape(57, 91, 3)
    images, _ = decode([encoded(Image.fromarray(pixels), "BMP")], (64, 24), None)
    assert zlib.crc32(images) == 843924921


@pytest.mark.parametrize(
    ("sides", "size", "fraction", "box"),
    [
        ((100, 60), 30, 1, [20, 0, 80, 60]),
        ((60, 101), 30, 1, [0, 20, 60, 80]),
        ((100, 60), (10, 40), 1, [0, 17, 100, 42]),
        ((500, 375), 224, 0.875, [86, 23, 414, 351]),
        ((3, 3), 8, 0.01, [1, 1, 2, 2]),
    ],
)
def test_the_central_box(sides, size, fraction, box):
    assert decode([jpeg(*sides)], size, crop_fraction=fraction)[1].tolist() == [[*box, 0]]


def torchvision_like_box(rng, width, height, scale, ratio):
    for _ in range(10):
        area, shape = width * height * rng.uniform(*scale), np.exp(rng.uniform(*np.log(ratio)))
        across, down = round((area * shape) ** 0.5), round((area / shape) ** 0.5)
        if 0 < across <= width and 0 < down <= height:
            left, top = rng.randint(0, width - across), rng.randint(0, height - down)
            return left, top, left + across, top + down
    across, down = min(width, round(height * ratio[1])), min(height, round(width / ratio[0]))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


@pytest.mark.parametrize("sides", [(40, 30), (12, 90)])
def test_random_boxes_are_distributed_as_torchvisions(sides):
    random.seed(0)
    rng, count = random.Random(1), 6000
    boxes = decode([jpeg(*sides)] * count, 1, "random", flip=True)[1]
    expected = np.array(
        [torchvision_like_box(rng, *sides, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(count)]
    )
    for measure in (*np.eye(4, dtype=int), [-1, 0, 1, 0], [0, -1, 0, 1], [-1, 1, 1, -1]):
        ours, theirs = (
            np.bincount(b @ measure + 99, minlength=200) for b in (boxes[:, :4], expected)
        )
        assert np.abs(np.cumsum(ours - theirs)).max() < 0.04 * count
    assert 0.47 < boxes[:, 4].mean() < 0.53


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", ml_dtypes.bfloat16, "float32", "float64"])
@pytest.mark.parametrize("size", [(5, 7), (20, 75)])
def test_layouts_and_dtypes(layout, dtype, size):
    sources = [jpeg(), jpeg(seed=1, exif=exif_of(8))]
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected, options = decode(sources, size)[0], {}
    if dtype == "float32":  # each step in float32, as in torchvision
        expected, mean, std = map(np.float32, (expected, mean, std))
    if dtype != "uint8":
        expected, options = (
            ((expected / 255 - mean) / std).astype(dtype),
            {"mean": mean, "std": std},
        )
    found = fastio.pad(sources, DecodeImage(size, layout=layout, dtype=dtype, **options))
    assert found.dtype == dtype and found.flags.c_contiguous
    assert np.array_equal(found, expected if layout == "HWC" else expected.transpose(0, 3, 1, 2))


def test_a_float_is_from_0_to_1_by_default():
    found = fastio.pad([jpeg()], DecodeImage(9, dtype="float64", layout="HWC"))
    assert np.array_equal(found, decode([jpeg()], 9)[0] / 255)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": (1, 2, 3)},
        {"size": 2.5},
        {"size": 70_000},
        {"crop": "centre"},
        {"crop_fraction": 1.5},
        {"scale": (1, 0.5)},
        {"ratio": (0, 1)},
        {"flip": 0.5},
        {"exif": "yes"},
        {"layout": "NCHW"},
        {"dtype": "int32"},
        {"mean": 0.5},
        {"std": 0, "dtype": "float32"},
        {"mean": (1, 2), "dtype": "float32"},
        {"std": 1e-9, "dtype": "float16"},
        {"boxes": 1.5},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecodeImage(**{"size": 8, **options})


def test_a_rule_is_a_value():
    rule = DecodeImage([8, 8], "random", scale=np.array([0.5, 1]), dtype=np.float32, mean=0.5)
    same = DecodeImage(8, "random", scale=(0.5, 1), dtype="float32", mean=[0.5] * 3)
    assert rule == same == pickle.loads(pickle.dumps(rule)) and hash(rule) == hash(same)
