import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

import fastio
from fastio import Boxes, DecodeImage, Pad
from fastio._base.failures import is_bad_record
from tests.images.support import batch_of, encoded, exif_of, jpeg, stored_as


def drawn(rng):
    """A record with up to three boxes, each of which lights one colour. It is stored turned."""
    width, height, orientation = rng.randint(40, 90), rng.randint(40, 90), rng.randint(1, 8)
    planes, boxes = [Image.new("L", (width, height)) for _ in range(3)], []
    for plane in planes[: rng.randint(0, 3)]:
        left, right = sorted(rng.sample(range(-4, width + 4, 4), 2))
        top, bottom = sorted(rng.sample(range(-4, height + 4, 4), 2))
        ImageDraw.Draw(plane).rectangle((left, top, right - 1, bottom - 1), 255)
        boxes.append([left, top, right, bottom])
    image = stored_as(Image.merge("RGB", planes), orientation)
    return {"image": encoded(image, "PNG", exif=exif_of(orientation)), "boxes": boxes}


def assert_boxes_hold_their_colours(images, boxes, valid):
    height, width = images.shape[2:]
    x, y = np.arange(width) + 0.5, np.arange(height)[:, None] + 0.5
    for image, own, are_valid in zip(images, boxes, valid, strict=True):
        for plane, (left, top, right, bottom), is_valid in zip(image, own, are_valid, strict=False):
            depth = np.minimum(np.minimum(x - left, right - x), np.minimum(y - top, bottom - y))
            assert (plane[depth > 1.5] > 127).all() and (plane[depth < -0.5] < 128).all()
            assert is_valid == plane.any() == bool(left or top or right or bottom)
            assert 0 <= left <= right <= width and 0 <= top <= bottom <= height


@pytest.mark.parametrize("crop", ["random", "center", "pad", None])
def test_boxes_stay_on_what_they_mark(crop):
    rng = random.Random(0)
    random.seed(0)
    records = [drawn(rng) for _ in range(40)]
    rules = {
        "boxes": Boxes("image", "xyxy", valid="keep"),
        "image": DecodeImage((100, 121), crop, flip=True),
        "large": DecodeImage((150, 130), like="image", source="image"),
        "large boxes": Boxes("large", "xyxy", valid="large keep", source="boxes"),
    }
    batch = batch_of(records, rules)
    assert set(batch) == {*rules, "keep", "large keep"}
    assert batch["boxes"].shape == (40, 3, 4) and batch["boxes"].dtype == np.float32
    assert 20 < batch["keep"].sum() <= sum(len(record["boxes"]) for record in records)
    assert_boxes_hold_their_colours(batch["image"], batch["boxes"], batch["keep"])
    assert_boxes_hold_their_colours(batch["large"], batch["large boxes"], batch["large keep"])


BOXES = [[[2, 1, 3, 4.5], [0, 0, 1, 2], [6, 2, 9, 0], [9, 3, 30, 30]], [], [[4, 4, 2, 2]]]
RULES = {
    "image": DecodeImage(20),
    "boxes": Boxes("image", "xywh", valid="keep"),
    "labels": Pad(),
}


def in_parquet(records, box_type):
    table = pa.Table.from_pylist(records)
    pq.write_table(table.set_column(1, "boxes", pa.array(BOXES, pa.list_(box_type))), "a.parquet")
    return fastio.open("a.parquet")


@pytest.mark.parametrize("form", ["lists", "arrays", "parquet", "fixed"])
def test_rows_keep_their_places_in_any_format(make, save, form):
    image = jpeg(14, 10)  # Its central box is from 2 to 12, and is doubled.
    records = [{"image": image, "boxes": own, "labels": list(range(len(own)))} for own in BOXES]
    if form == "arrays":
        records = [r | {"boxes": np.reshape(r["boxes"], (-1, 4))} for r in records]
    if form in ("lists", "arrays"):
        ds = fastio.open(save(records))
    else:
        ds = in_parquet(records, pa.list_(pa.float32(), 4 if form == "fixed" else -1))
    batch, none = ds.batch([0, 1, 2], RULES), [0, 0, 0, 0]
    expected = [[[0, 2, 6, 11], none, none, [14, 6, 20, 20]], [none] * 4, [[4, 8, 8, 12]]]
    expected[2] += [none] * 3
    assert batch["boxes"].tolist() == expected
    assert batch["labels"][batch["keep"]].tolist() == [0, 3, 0]
    empty = ds.batch([1], RULES)
    assert empty["boxes"].shape == (1, 0, 4) and empty["keep"].shape == (1, 0)


def test_an_image_that_is_marked_as_bad_has_no_boxes():
    rules = {"image": DecodeImage(8, decoded="ok"), "boxes": Boxes("image", "xyxy", valid="keep")}
    batch = batch_of([{"image": b"", "boxes": [[1, 1, 5, 5]]}], rules)
    assert not (batch["ok"].any() or batch["keep"].any() or batch["boxes"].any())


def test_a_path_names_the_boxes_of_a_struct():
    record = {"image": jpeg(10, 10), "objects": {"bbox": [[1, 2, 3, 4]]}}
    rules = {"image": DecodeImage(10), "boxes": Boxes("image", "xywh", source="objects.bbox")}
    assert batch_of([record], rules)["boxes"].tolist() == [[[1, 2, 4, 6]]]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([1, 2, 3, 4], r"has shape \(4,\), and Boxes needs \(n, 4\)"),
        ([[1, 2, 3]], r"has the box \[1, 2, 3\], and Boxes needs \(n, 4\)"),
        (np.array([[1.0, 2, 3]]), r"has the box \[1, 2, 3\]"),
        (np.array([[1.0, 2, 3, 4, 5]]), r"has the box \[1, 2, 3, 4, 5\]"),
        ([[1, 2, 3, 4], [1, 2]], "nested lists of unequal length"),
        ([[1, 2, np.inf, 4]], "finite"),
        (None, "None"),
        ("1,2,3,4", "text"),
        ([[20, 5, 10, 10]], "ends before it starts.*format='xywh'"),
        ([[0.1, 0.2, 0.5, 0.7]], "shares of the image"),
    ],
)
def test_bad_boxes_are_named_in_any_batch(save, boxes, cause):
    sound = np.array([[1.0, 2, 3, 4]])
    ds = fastio.open(save([{"image": jpeg(), "boxes": own} for own in (sound, boxes)]))
    rules = {"image": DecodeImage(8), "boxes": Boxes("image", "xyxy")}
    for indices in ([0, 1], [1]):
        with pytest.raises(ValueError, match=f"data.fio, record 1: 'boxes' .*{cause}") as caught:
            ds.batch(indices, rules)
        assert is_bad_record(caught.value)


def test_the_format_must_be_a_known_one():
    with pytest.raises(ValueError, match="format must be 'xyxy' or 'xywh'"):
        Boxes("image", "cxcywh")
