"""Masks and boxes, whose bytes may arrive before those of the image that they follow."""

import tarfile

import fastio
from tests.images.recipe import BAD, COUNT, RULES, rows_of, write_tar


def test_a_tar_with_bad_records(upload, tmp_path):
    path = write_tar(tmp_path / "a.tar")
    near, far = (
        fastio.Loader(fastio.open(source), 5, collate=RULES, skip_bad=len(BAD))
        for source in (path, upload(path))
    )
    assert rows_of(far) == rows_of(near)
    assert sorted(error.index for error in far.skipped) == BAD


def test_an_object_for_each_image_and_mask(upload, tmp_path):
    ds = fastio.open(write_tar(tmp_path / "a.tar", is_sound=True))
    (folder := tmp_path / "files").mkdir()
    with tarfile.open(tmp_path / "a.tar") as tar:
        for member in tar:
            name = member.name.replace("webp", "jpg")
            (folder / name).write_bytes(tar.extractfile(member).read())
    url, numbers = upload(folder), list(range(COUNT))
    far = fastio.merge({"jpg": numbers, "png": numbers, "json": ds.column("json")})
    far = far.with_files("jpg", url + "/{}.jpg").with_files("png", url + "/{}.png")
    found, expected = (rows_of(fastio.Loader(one, 5, collate=RULES)) for one in (far, ds))
    assert found == expected
