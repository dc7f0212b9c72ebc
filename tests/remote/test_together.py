"""Images, tables, tar, rows and blocks at once, from a store and from a disk."""

import io
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import fastio
from fastio import DecodeImage, Loader, MixSampler
from tests.formats import test_tar
from tests.formats.tables import written

pytestmark = pytest.mark.parametrize("bucket", ["moto"], indirect=True)

COUNT = 48


def jpeg(number):
    pixels = np.random.default_rng(number).integers(0, 256, (200 + number, 300, 3), np.uint8)
    Image.fromarray(pixels).save(
        out := io.BytesIO(), "PNG" if number % 13 == 0 else "JPEG", quality=95
    )
    return out.getvalue()


def write_images(folder, kind):
    folder.mkdir()
    for shard, numbers in enumerate(np.split(np.arange(COUNT), 2)):
        if kind == "tar":
            test_tar.write(folder / f"{shard}.tar", {f"{n}.image": jpeg(n) for n in numbers})
        else:
            table = pa.table({"image": [{"bytes": jpeg(n), "path": None} for n in numbers]})
            (folder / f"{shard}.{kind}").write_bytes(written(kind, table, 7))
    return folder


@pytest.mark.parametrize("kind", ["parquet", "stream", "tar"])
@pytest.mark.parametrize("cache_bytes", [10**9, 10**6])
def test_images_by_blocks_are_the_same_from_a_store(
    upload, tmp_path, monkeypatch, kind, cache_bytes
):
    def epoch(source, **options):
        rule = {"image": DecodeImage(32, "random", flip=True)}
        batches = list(
            Loader(fastio.open(source), 8, shuffle="blocks", collate=rule, index="i", **options)
        )
        return {
            i: image.tobytes() for b in batches for i, image in zip(b["i"], b["image"], strict=True)
        }

    folder = write_images(tmp_path / "images", kind)
    expected, url = epoch(folder, threads=0), upload(folder)
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(cache_bytes))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this order keeps going back")
        shares = epoch(url, rank=0, world_size=2) | epoch(url, rank=1, world_size=2)
    assert len(expected) == COUNT and shares == expected


def test_a_mix_of_windows_over_hive_folders_is_the_same_from_a_store(upload, tmp_path):
    tokens = [np.full(100 + n % 50, n, np.int32) for n in range(6000)]
    table = pa.table({"tokens": tokens, "lang": ["en", "fr"] * 3000})
    pq.write_to_dataset(table, tmp_path / "set", ["lang"], row_group_size=500)

    def epoch(source):
        ds = fastio.open(source)
        is_english = np.array(ds.column("lang")) == "en"
        parts = [
            ds.filter(keep).windows(256, "tokens", targets="y")
            for keep in (is_english, ~is_english)
        ]
        sampler = MixSampler(parts, [3, 1], shuffle="blocks")
        return np.concatenate(
            [batch["y"] for batch in Loader(fastio.concat(parts), 64, sampler=sampler)]
        )

    rows = epoch(upload(tmp_path / "set"))
    assert np.array_equal(rows, epoch(tmp_path / "set")) and abs((rows % 2).mean() - 0.25) < 0.02
