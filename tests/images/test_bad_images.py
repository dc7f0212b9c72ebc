import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import fastio
from fastio import CorruptDataError, DecodeImage
from tests.images.support import (
    assert_like_pillow,
    claiming,
    decode,
    encoded,
    jpeg,
    picture,
    with_scans,
    write_folder,
)


def png_claiming(side):
    data = encoded(picture(8, 8), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


BAD = {
    "empty": (b"", "it is empty"),
    "a page": (b"\n<!DOCTYPE html><title>404</title>", "a web page"),
    "a pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "text": (b"Permission denied" * 9, "no image that Pillow knows"),
    "cut at the foot": (jpeg(64, 400)[:-300], "cut short"),
    "cut before the end marker": (jpeg()[:-2], "cut short"),
    "cut in the header": (jpeg()[:100], "cut short"),
    "cut progressive": (jpeg(progressive=True)[:-200], "cut short"),
    "cut, with a thumbnail": (jpeg(comment=jpeg(8, 8))[:-200], "cut short"),
    "cut PNG": (encoded(picture(40, 40), "PNG")[:-300], "cut short"),
    "cut BMP": (encoded(picture(40, 40), "BMP")[:-300], "truncated"),
    "billions": (claiming(jpeg(), 65_000, 65_000), "FASTIO_MAX_IMAGE_PIXELS"),
    "billions in PNG": (png_claiming(60_000), "exceeds limit"),
    "millions": (claiming(jpeg(progressive=True), 9000, 9000), "can't hold 9,000 x 9,000"),
    "no rows": (claiming(jpeg(), 64, 0), "image"),
    "scans": (with_scans(500), "500 scans .*FASTIO_MAX_IMAGE_SCANS"),
    "PostScript": (encoded(picture(8, 8), "EPS"), "PostScript"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_named_or_marked(tmp_path, route, name):
    data, cause = BAD[name]
    ds = write_folder(tmp_path, sources := [jpeg(), jpeg(seed=1), data, jpeg(seed=2)])
    with pytest.raises(CorruptDataError, match=rf"b/0002\.jpg, record 2: .*{cause}") as caught:
        ds.batch([3, 2, 0], {0: DecodeImage(8, crop_fraction=0.1)})
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "b/0002.jpg"), 2)

    rule = DecodeImage(8, layout="HWC", boxes="boxes", decoded="ok")
    images, labels, boxes, ok = ds.batch(range(4), rule)
    assert ok.dtype == bool and ok.tolist() == [True, True, False, True]
    assert not images[2].any() and not boxes[2].any() and labels.tolist() == [0, 0, 1, 1]
    assert_like_pillow(images[ok], boxes[ok], sources[:2] + sources[3:])


def test_a_marked_row_is_zeros_in_floats_and_in_every_view():
    rules = {
        "a": DecodeImage(4, dtype="float32", mean=0.5, source="x"),
        "b": DecodeImage(6, source="x", decoded="ok"),
    }
    batch = fastio.merge({"x": [b"", jpeg()]}).batch([0, 1], rules)
    assert not batch["a"][0].any() and not batch["b"][0].any() and batch["a"][1].any()


def test_a_cut_is_seen_though_pillow_was_told_to_overlook_it(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    sources = [BAD[name][0] for name in ("cut at the foot", "cut PNG")]
    assert not fastio.pad(sources, DecodeImage(4, decoded="ok"))[1].any()


@pytest.mark.parametrize(
    ("variable", "data", "least"),
    [
        ("FASTIO_MAX_IMAGE_PIXELS", jpeg(), 64 * 48),
        ("FASTIO_MAX_IMAGE_PIXELS", encoded(picture(64, 48), "PNG"), 64 * 48),
        ("FASTIO_MAX_IMAGE_BYTES", jpeg(), 64 * 48 * 4),
        ("FASTIO_MAX_IMAGE_BYTES", jpeg(progressive=True), 64 * 48 * 7),
        ("FASTIO_MAX_IMAGE_BYTES", jpeg().ljust(20_000), 20_000),
        ("FASTIO_MAX_IMAGE_SCANS", with_scans(120), 120),
    ],
)
def test_a_limit_follows_its_variable(monkeypatch, route, variable, data, least):
    monkeypatch.setenv(variable, str(least))
    assert_like_pillow(*decode([data], 8), [data])
    monkeypatch.setenv(variable, str(least - 1))
    with pytest.raises(CorruptDataError, match=variable):
        decode([data], 8)


def test_bombs_take_no_memory_and_a_batch_only_that_of_one_image(program, tmp_path):
    large = jpeg(1000, 1000, quality=98)
    write_folder(tmp_path, [data for data, _ in BAD.values()] + [large] * 60)
    script = """
        import re, sys, fastio
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1000
        ds, rule = fastio.open(sys.argv[1], format="files"), fastio.DecodeImage(8, decoded="ok")
        ds.batch([0], rule)
        before = peak()
        print(ds.batch(range(len(ds)), rule)[2].sum(), peak() - before)
    """
    sound, grown = map(int, program(script, tmp_path).split())
    assert sound == 60 and grown < 20e6 < 60 * len(large) / 2


def test_damage_to_the_container_is_never_a_marked_row(save, io, route):
    path = save([{"image": jpeg(seed=k)} for k in range(3)])
    content = bytearray(path.read_bytes())
    content[content.index(jpeg(seed=1)) + 900] ^= 1
    path.write_bytes(content)
    with pytest.raises(CorruptDataError, match=r"record 1: .*checksum"):
        fastio.open(path, io=io).batch([0, 1, 2], DecodeImage(8, decoded="ok"))


def test_a_file_that_shrinks_under_its_mapping_raises(save):
    path = save([jpeg(200, 200, seed=k) for k in range(3)])
    ds = fastio.open(path, io="mmap")
    with open(path, "r+b") as file:
        file.truncate(path.read_bytes().index(jpeg(200, 200, seed=2)) + 5000)
    with pytest.raises(CorruptDataError, match=r"data.fio, record .*cut short after it was opened"):
        ds.batch([0, 2], DecodeImage(8))


def pillow_reads(data):
    try:
        return Image.open(io.BytesIO(data)).convert("RGB")
    except Exception:
        return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_what_pillow_refuses_is_refused_wherever_the_crop_falls(monkeypatch, options):
    monkeypatch.setenv("FASTIO_MAX_IMAGE_PIXELS", "100000")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    rng, sound, sources = random.Random(0), jpeg(40, 96, **options), []
    for _ in range(700):
        data = bytearray(sound)
        at = rng.randrange(rng.choice([200, len(data)]))
        data[at : at + rng.randrange(3)] = rng.choice([b"", b"\xff"]) + rng.randbytes(1)
        sources.append(bytes(data))
    random.seed(0)
    images, boxes, ok = decode(sources, 8, "random", scale=(0.02, 0.1), decoded="ok")
    assert 100 < ok.sum() < 650
    assert all(pillow_reads(sources[k]) for k in np.flatnonzero(ok))
    assert_like_pillow(images[ok], boxes[ok], [sources[k] for k in np.flatnonzero(ok)])
