"""Clips in a bucket: the same samples, and only the bytes that a crop needs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio import DecodeAudio
from tests.audio.support import KINDS, assert_near, clip, encoded, plain, voice
from tests.formats.test_tar import archive

CLIPS = [clip(kind, 3) for kind in KINDS]


@pytest.fixture
def bucket(moto):
    return moto


@pytest.mark.parametrize("store", ["folder", "tar", "fio"])
@pytest.mark.parametrize("cache_bytes", [None, "0"])
def test_clips_and_durations_from_a_bucket(upload, tmp_path, save, monkeypatch, store, cache_bytes):
    if cache_bytes:
        monkeypatch.setenv("FASTIO_CACHE_BYTES", cache_bytes)
    files = {f"{k}.clip": data for k, data in enumerate(CLIPS)}
    (tmp_path / "a.tar").write_bytes(archive(files))
    (tmp_path / "clips").mkdir()
    for name, data in files.items():
        (tmp_path / "clips" / name).write_bytes(data)
    if store == "folder":
        ds, field = fastio.open(upload(tmp_path / "clips"), "files"), 0
    else:
        path = tmp_path / "a.tar" if store == "tar" else save([{"clip": data} for data in CLIPS])
        ds, field = fastio.open(upload(path)), "clip"
    rule = DecodeAudio(16000, 1, crop="center")
    (batch,) = fastio.Loader(ds, 5, shuffle=False, collate={field: rule})
    assert_near(batch[field], fastio.pad(CLIPS, rule), 0)
    assert ds.durations(field).tolist() == [3] * 5


@pytest.mark.parametrize("store", ["folder", "named files", "tar"])
def test_crops_of_long_recordings_fetch_a_small_part(upload, proxy, tmp_path, store):
    samples = np.tile(voice(160_000), (50, 1))
    (folder := tmp_path / "long").mkdir()
    names = [f"{k}.{format}" for k in range(3) for format in ("WAV", "FLAC")]
    for k, name in enumerate(names):
        data = encoded(samples, 16000, name[2:]) if k < 2 else (folder / names[k % 2]).read_bytes()
        (folder / name).write_bytes(data)
    url, whole = upload(folder), plain(data)
    if store == "folder":
        ds = fastio.open(url, "files", classes=False)
    elif store == "tar":
        members = {f"{k}.clip": (folder / name).read_bytes() for k, name in enumerate(names)}
        (tmp_path / "a.tar").write_bytes(archive(members))
        ds = fastio.open(upload(tmp_path / "a.tar"))
        shutil.rmtree(next(Path(os.environ["FASTIO_CACHE_DIR"]).glob("a.tar-*")))
        proxy.fetched.clear()  # Finding the members took a pass.
    else:
        ds = fastio.concat([[(name,) for name in names]]).with_files(0, url + "/{}")
    rule = DecodeAudio(16000, 1, crop="random", starts="at")
    field = ds.fields[0]
    assert ds.durations(field).tolist() == [500] * 6
    for batch in fastio.Loader(ds, 1, collate={field: rule}, threads=1, prefetch=1):
        (row,), (at,) = batch.values() if store == "tar" else batch
        assert_near(row, whole[at : at + 16000], 2**-15)
    assert proxy.fetched_nbytes < sum(path.stat().st_size for path in folder.iterdir()) / 20
