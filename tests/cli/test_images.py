import sys

import numpy as np
import pytest
from PIL import Image

from fastio._batching.images import pillow
from tests.images.support import encoded, jpeg, picture, write_folder

SOURCES = [
    jpeg(60, 40),
    jpeg(80, 50, progressive=True),
    encoded(picture(10, 90).convert("L")),
    encoded(picture(20, 20).convert("P"), "PNG"),
    jpeg(70, 30),
]


def test_info_gives_the_sizes_and_kinds(run, tmp_path):
    write_folder(tmp_path, [*SOURCES, b"<html>"])
    report = run("info", tmp_path, "--format", "files", "--json").json
    assert report["tokens"] == {} and "images" not in report["fields"]["1"]
    assert report["fields"]["0"]["images"] == {
        "records": 6,
        "width": {"min": 10, "median": 60, "max": 80},
        "height": {"min": 20, "median": 40, "max": 90},
        "kinds": {
            "JPEG RGB": 2,
            "JPEG RGB, progressive": 1,
            "JPEG L": 1,
            "PNG P": 1,
            "no image": 1,
        },
    }
    shown = run("info", tmp_path, "--format", "files").out
    assert "width   10..80, median 60" in shown and "2  JPEG RGB\n" in shown
    assert "padding" not in shown


def test_info_finds_images_in_structs_and_not_in_other_bytes(run, save):
    path = save([{"image": {"bytes": data, "path": None}, "blob": b"BM, no"} for data in SOURCES])
    fields = run("info", path, "--json").json["fields"]
    assert fields["image"]["images"]["records"] == 5 and "images" not in fields["blob"]


def test_verify_names_each_image_that_wont_decode(run, tmp_path):
    bad = {3: b"", 40: jpeg(50, 300)[:-200], 41: b"<html>", 69: SOURCES[3][:-40]}
    write_folder(tmp_path, [bad.get(k, SOURCES[k % 5]) for k in range(70)])
    problems = run("verify", tmp_path, "--format", "files", "--json", status=1).json["problems"]
    assert [(p["path"], p["index"]) for p in problems] == [
        (str(tmp_path / "ab"[k >= 35] / f"{k:04}.jpg"), k) for k in bad
    ]
    assert "cut short" in problems[1]["message"] and "web page" in problems[2]["message"]
    assert "ok, 70 records" in run("verify", tmp_path, "--format", "files", "--no-images").out


def test_verify_sees_a_download_that_failed_altogether(run, tmp_path):
    write_folder(tmp_path, [b"<html>"] * 3)
    assert "3 problems" in run("verify", tmp_path, "--format", "files", status=1).err


def test_verify_tells_a_bad_image_from_a_bad_checksum(run, save):
    sources = [jpeg(seed=k) for k in range(6)]
    path = save([{"image": data[:-9] if k == 4 else data} for k, data in enumerate(sources)])
    content = bytearray(path.read_bytes())
    content[content.index(sources[1]) + 900] ^= 1
    path.write_bytes(content)
    first, second = run("verify", path, status=1).out.splitlines()
    assert "record 1" in first and "checksum" in first
    assert "record 4: the image is cut short" in second and "'image'" in second


def test_a_sheet_has_each_image_and_its_label(run, tmp_path):
    colors = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    sources = [encoded(Image.new("RGB", (30, 30), color), "PNG") for color in colors]
    write_folder(tmp_path / "data", [*sources, b""])
    arguments = ["head", tmp_path / "data", "--format", "files", "--sheet", tmp_path / "out.png"]
    assert "4 images" in run(*arguments).out
    sheet = np.asarray(Image.open(tmp_path / "out.png"))
    tiles = [t for half in np.array_split(sheet, 2) for t in np.array_split(half, 2, axis=1)]
    assert [tuple(tile[120, 100]) for tile in tiles] == [*colors, (255, 228, 225)]

    (tmp_path / "data/b").rename(tmp_path / "data/zebra")
    run(*arguments)
    changed = np.flatnonzero((np.asarray(Image.open(tmp_path / "out.png")) != sheet).any((1, 2)))
    assert changed.min() > 0.85 * len(sheet)  # only the text below the second row


def test_a_sheet_turns_a_photo_upright_and_passes_an_image_of_floats(run, save, tmp_path):
    stored, exif = Image.new("RGB", (192, 192), "blue"), Image.Exif()
    stored.paste("red", (0, 0, 192, 96))
    exif[0x0112] = 3  # to be turned by 180 degrees
    images = encoded(stored, "PNG", exif=exif), encoded(Image.new("F", (9, 9)), "TIFF")
    path = save([{"image": data} for data in images])
    assert "2 images" in run("head", path, "--sheet", tmp_path / "out.png").out
    assert Image.open(tmp_path / "out.png").getpixel((100, 20)) == (0, 0, 255)
    assert "record 1" in run("verify", path, status=1).out


def test_a_sheet_of_no_images_is_refused(refused, save, tmp_path):
    path, out = save([{"x": b"text"}]), tmp_path / "out.png"
    assert "nothing to draw" in refused("head", path, "--sheet", out, status=1)
    assert "no JSON" in refused("head", path, "--sheet", out, "--json", status=2)
    assert not out.exists()


@pytest.mark.parametrize("command", ["info", "verify"])
def test_without_pillow_the_rest_is_still_done(run, save, monkeypatch, command):
    path = save([{"image": data} for data in SOURCES])
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    monkeypatch.setattr(pillow, "pillow", pillow.pillow.__wrapped__)
    if command == "info":
        assert "pip install pillow" in run(command, path).err
    else:
        said = run(command, path, status=1).out
        assert "pip install pillow" in said and "--no-images" in said
        assert "ok" in run(command, path, "--no-images").out


def test_the_version_names_the_decoder(run, monkeypatch):
    assert "image decoder: libjpeg-turbo" in run("--version").out
    monkeypatch.setenv("FASTIO_JPEG", "pillow")
    assert f"image decoder: Pillow {Image.__version__} alone" in run("--version").out
