"""What a folder holds. A LayoutWarning that a test does not expect fails it."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle

import h5py
import numpy as np
import pytest
import zstandard

import fastio
from fastio import FormatError, LayoutWarning

ROWS = [{"text": f"é {k}", "y": k} for k in range(4)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()
NOTE = '{"rows": 8}'
PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "XZ": lzma.compress}
OPAQUE = bytes(range(1, 250))


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


@pytest.mark.parametrize("source", ["d", "d/*"])
@pytest.mark.parametrize("suffix", ["jsonl", "json", "JSON", "json.gz", "txt"])
def test_what_people_keep_beside_shards_is_passed_over_in_silence(make, source, suffix):
    pack = gzip.compress if suffix.endswith("gz") else bytes
    make({f"d/train-{k}.{suffix}": pack(LINES) for k in range(2)})
    notes = {"stats.json": NOTE, "about.json": NOTE, "dataset_info.json": '{\n "text": 1\n}'}
    notes |= {"index.json": '[{"file": "train-0"}]', "labels.txt": "0\n1\n", "VERSION": "1\n"}
    notes |= {"README.md": "# d", "prepare.py": "pass", "_SUCCESS": "", "preview.png": OPAQUE}
    notes |= {"Thumbs.db": OPAQUE, f"__MACOSX/d/train-0.{suffix}": OPAQUE, "meta.pkl": OPAQUE}
    notes |= {f"train-0.{suffix}:Zone.Identifier": "[Zone]", "train-0_stats.json": NOTE}
    make({f"d/{name}": data for name, data in notes.items()})
    assert list(fastio.open(source)) == ROWS * 2


@pytest.mark.parametrize("note", ["stats.json", "about.json", "stats.json.gz", "labels.txt"])
@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("part-0.data", OPAQUE, "unknown"),
        ("shard.00000.mds", OPAQUE, "MDS"),
        ("train.csv", "a,b\n1,2\n", "CSV"),
        ("train/a.npy", npy([1]), r"\*\*"),
    ],
)
def test_a_note_is_never_the_dataset(make, note, name, data, cause):
    text = b"0\n1\n" if note.endswith("txt") else NOTE.encode()
    make({f"d/{note}": gzip.compress(text) if note.endswith("gz") else text, f"d/{name}": data})
    with pytest.raises(FormatError, match=f"{name.split('/')[0]}: .*{cause}"):
        fastio.open("d")


def test_a_folder_of_nothing_but_a_note_raises_and_the_note_can_be_named(make):
    make({"d/stats.json": NOTE})
    with pytest.raises(FormatError, match=r"stats\.json: it looks like a note"):
        fastio.open("d")
    assert list(fastio.open("d/stats.json")) == [{"rows": 8}]


def test_a_file_for_each_record_and_a_last_shard_of_one_line_are_data(make):
    make({f"d/{k}.json": json.dumps(row) for k, row in enumerate(ROWS)} | {"d/about.json": NOTE})
    assert list(fastio.open("d")) == ROWS
    make({"e/train.json": LINES, "e/val.json": json.dumps(ROWS[0])})
    assert list(fastio.open("e")) == [*ROWS, ROWS[0]]


def test_a_manifest_of_lines_is_data_where_nothing_else_is(make):
    make({"d/manifest.json": LINES, "d/audio/a.wav": OPAQUE})
    assert list(fastio.open("d")) == ROWS


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_shards_may_be_compressed_or_not_and_twins_count_once(make, ending, suffix):
    pack = PACKERS[ending]
    plain, packed = (f"d/p%d.{suffix}", f"d/p%d.{suffix}.{ending}")
    make({plain % 0: LINES, packed % 1: pack(LINES), plain % 2: LINES, packed % 2: pack(LINES)})
    assert list(fastio.open("d")) == ROWS * 3
    make({plain % 2: LINES.splitlines()[0]})
    with pytest.warns(LayoutWarning, match="content differs"):
        assert len(fastio.open("d")) == 13


def test_a_damaged_compressed_shard_beside_plain_ones_raises(make):
    make({"d/p0.jsonl": LINES, "d/p1.jsonl.gz": gzip.compress(LINES)[:12]})
    with pytest.raises(fastio.CorruptDataError, match=r"p1\.jsonl\.gz"):
        fastio.open("d")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p1.jsonl.7z", OPAQUE),
        ("p1.jsonl.crdownload", OPAQUE),
        ("p1.json", LINES),
        ("more.json", json.dumps(ROWS, indent=1)),
        ("p1.csv", "text,y\na,1\n"),
        ("val/p0.jsonl", LINES),
    ],
)
def test_what_may_be_data_is_named_until_it_is_excluded(make, name, data):
    make({"d/p0.jsonl": LINES, f"d/{name}": data})
    name = name.split("/")[0]
    with pytest.warns(LayoutWarning, match=f"{name} may be data.*exclude=") as caught:
        assert list(fastio.open("d")) == ROWS
    assert [warning.filename for warning in caught] == [__file__]
    assert list(fastio.open("d", exclude=name)) == ROWS


def test_a_format_that_has_become_known_does_not_change_what_a_folder_is(make):
    make({"d/a.npy": npy([1, 2]), "d/rows.json": json.dumps(ROWS)})
    with pytest.warns(LayoutWarning, match=r"rows\.json"):
        assert list(fastio.open("d")) == [1, 2]
    assert list(fastio.open("d", "json")) == ROWS
    assert list(fastio.open("d", "npz")) == [1, 2]


def test_a_shard_that_is_named_like_paperwork_is_read(make):
    make({"d/a.jsonl": LINES, "d/license.jsonl": LINES})
    assert len(fastio.open("d")) == 8


@pytest.mark.parametrize("name", ["p0.jsonl.bak", "p0 (1).jsonl", "p0 - Copy.jsonl"])
def test_a_shard_that_looks_like_a_copy_is_read_with_a_warning(make, name):
    make({"d/p0.jsonl": LINES, f"d/{name}": LINES})
    with pytest.warns(LayoutWarning, match="copy of"):
        assert len(fastio.open("d")) == 8


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jsonl", POINTER, "LFS"),
        ("a.npy", POINTER, "LFS"),
        ("a.json", '{"t": "你好"}\n{"t": "x"}\n'.encode("gbk"), "UTF-8"),
        ("a.jsonl", '{"t": "é"}\n'.encode("cp1252"), "UTF-8"),
        ("a.jsonl", '{"t": 1}\n'.encode("utf-16-le"), "UTF-8"),
        ("a.json", json.dumps(ROWS[0], indent=2), "several lines"),
        (
            "a.jsonl",
            "".join(json.dumps(row, indent="\t") + "\r\n" for row in ROWS),
            "several lines",
        ),
        ("a.tsv", "a\tb\n1\t2\n", "CSV"),
        ("a.csv.gz", gzip.compress(b'"a"\n"b"\n'), "CSV"),
        ("a.safetensors", (9).to_bytes(8, "little") + b'{"x": {}}', "safetensors"),
        ("a.npy", OPAQUE, "no header"),
        ("a.pkl", pickle.dumps(ROWS), "pickle"),
        ("a.h5", "<!DOCTYPE html><html>", "download"),
    ],
)
def test_a_refusal_says_what_the_file_is(make, name, data, cause):
    make({name: data})
    with pytest.raises(fastio.FastioError, match=cause) as caught:
        list(fastio.open(name))
    assert caught.value.path == os.path.abspath(name) and len(caught.value.cause) < 250


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("p1.jsonl", {"d/p0.jsonl": LINES}),
        ("p1.npy", {"d/p0.npy": npy([1])}),
        ("p1/data.mdb", {}),
        ("p1/data.bin", {"d/p1/index.txt": "a\t0\t999\n"}),
    ],
)
def test_a_pointer_among_the_shards_is_named(make, name, others):
    make({f"d/{name}": POINTER, **others})
    with pytest.raises(FormatError, match=f"{name}: .*LFS"):
        fastio.open("d")


def test_a_lock_file_beside_a_database_and_sidecars_of_shards_are_no_data(make):
    make({"d/a.h5-lock": OPAQUE, "d/a.json": LINES, "d/a.h5.md5": "0"})
    with h5py.File("d/a.h5", "w") as file:
        file["x"] = [1]
    assert len(fastio.open("d")) == 1


def test_dot_dot_means_what_it_means_to_the_kernel(make):
    make({"big/train/a": "", "big/x.jsonl": "1", "x.jsonl": "2", "big/y": "3", "y": "4"})
    os.symlink("big/train", "train")
    assert [fastio.open(path)[0] for path in ("train/../x.jsonl", "train/../x.*")] == [1, 1]
    assert fastio.RecordFile("train/../y", [0], [1]).fetch([0])[0].tobytes() == b"3"
    for options in ({}, {"part": (0, 1)}):
        with fastio.Saver(f"train/../out{len(options)}", **options) as saver:
            saver.save(5)
        assert fastio.open(f"big/out{len(options)}")[0] == 5
        with pytest.raises(FileNotFoundError):
            fastio.Saver("missing/../out", "w", **options)
    with pytest.raises(FileNotFoundError):
        fastio.open("missing/../x.jsonl")
