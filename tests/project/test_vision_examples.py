"""Each example learns a small task, which it could not if its targets did not follow its images."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.formats.test_tar import write
from tests.images.support import encoded, write_folder

EXAMPLES = Path(__file__).parents[2] / "examples"
COLORS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs an example, and gives its lines."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", ["", *arguments, "--batch-size=8", "--size=32"])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def losses(lines):
    return [float(line.split()[-1]) for line in lines if line.startswith("epoch")]


def scene(number):
    """A coloured box on grey, its class from 0, and its left, top, width and height."""
    rng = np.random.default_rng(number)
    left, top, width, height = rng.integers((0, 0, 20, 20), (34, 18, 30, 30)).tolist()
    image = Image.new("RGB", (64, 48), "grey")
    image.paste([*COLORS.values()][number % 3], (left, top, left + width, top + height))
    return image, number % 3, [left, top, width, height]


def stripes(number):
    """Of one of eight colours, either way up, which every crop shows."""
    color = [60 + 160 * (number >> bit & 1) for bit in range(3)]
    pixels = np.tile(np.outer(np.arange(48) // 4 % 2, color).astype(np.uint8), (48, 1, 1))
    return Image.fromarray(pixels if number & 8 else pixels.transpose(1, 0, 2))


def test_segmentation(train, make):
    for number in range(40):
        image, label, (left, top, width, height) = scene(number)
        mask = Image.new("L", image.size)
        mask.paste(1 + label, (left, top, left + width, top + height))
        make({f"images/{number}.jpg": encoded(image), f"masks/{number}.png": encoded(mask, "PNG")})
    lines = train("segmentation.py", "images", "masks", "--classes=4", "--epochs=12")
    assert float(lines[-1].split()[4]) > 0.93


def test_detection(train, make):
    images, annotations = [], []
    for number in range(40):
        image, label, box = scene(number)
        images.append({"id": 900 - number, "file_name": f"{number}.jpg", "width": 64})
        annotations.append({"image_id": 900 - number, "category_id": 7 * label, "bbox": box})
        make({f"images/{number}.jpg": encoded(image if number else image.point(lambda _: 128))})
    annotations[0]["iscrowd"] = 1  # which leaves an image with no boxes
    annotations.append({**annotations[1], "bbox": [0.5, 0.5, 2, 2]})
    categories = [{"id": 7 * label, "name": name} for label, name in enumerate(COLORS)]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    make({"coco.json": json.dumps(coco)})
    found = losses(train("detection.py", "images", "coco.json", "--epochs=16"))
    assert found[-1] < 0.5 * found[0]


def test_simclr(train):
    write_folder(Path("images"), [encoded(stripes(number)) for number in range(32)])
    found = losses(train("simclr.py", "images", "--epochs=12"))
    assert found[-1] < 0.8 * found[0]


def test_captions(train):
    members = {}
    for number in range(32):
        suffix, name = ["jpg", "png", "webp", "jpg"][number % 4], [*COLORS][number % 3]
        members[f"{number}.{suffix}"] = encoded(scene(number)[0], suffix.replace("jpg", "JPEG"))
        members[f"{number}.txt"] = f"A {name} box".encode()
    members |= {
        "4.jpg": b"<html>",
        "9.png": members["9.png"][:60],
        "20.txt": b"\xff",
        "7.json": b"{",
    }
    del members["14.webp"], members["15.txt"]
    Path("tars").mkdir()
    write("tars/0.tar", members)
    lines = train("captions.py", "tars", "--epochs=8")
    assert losses(lines)[-1] < 0.8 * losses(lines)[0]
    assert len(lines) == 8 * 6 and all("0.tar" in line for line in lines[:5])
