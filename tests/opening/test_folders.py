"""Which files of a folder, or of those that a glob matches, are the shards."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import re
import uuid

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import fastio
import fastio.compat
from fastio import CorruptDataError, FormatError
from tests.formats.test_token_files import pair

ROWS = [{"text": f"é {k}", "y": k} for k in range(4)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()
NOTE = '{"rows": 8}'
PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "XZ": lzma.compress}
OPAQUE = bytes(range(1, 250))


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def lines(*numbers):
    return "".join(json.dumps({"y": k}) + "\n" for k in numbers)


def parquet(*numbers):
    pq.write_table(pa.table({"y": numbers}), out := io.BytesIO())
    return out.getvalue()


def ys(source, *arguments, **options):
    return [int(record["y"]) for record in fastio.open(source, *arguments, **options)]


def advice_for(folder):
    """What each of the calls that the error gives reads."""
    with pytest.raises(FormatError, match="more than one series") as caught:
        fastio.open(folder)
    calls = re.findall(r"fastio\.open\(.*\)", str(caught.value))
    return [sorted(int(record["y"]) for record in eval(call)) for call in calls]


@pytest.mark.parametrize("source", ["d", "d/*"])
@pytest.mark.parametrize("suffix", ["jsonl", "json", "JSON", "json.gz", "txt"])
def test_what_people_keep_beside_shards_is_passed_over_in_silence(make, source, suffix):
    pack = gzip.compress if suffix.endswith("gz") else bytes
    make({f"d/train-{k}.{suffix}": pack(LINES) for k in range(2)})
    notes = {"stats.json": NOTE, "about.json": NOTE, "dataset_info.json": '{\n "text": 1\n}'}
    notes |= {"index.json": '[{"file": "train-0"}]', "labels.txt": "0\n1\n", "VERSION": "1\n"}
    notes |= {"README.md": "# d", "prepare.py": "pass", "_SUCCESS": "", "preview.png": OPAQUE[:9]}
    notes |= {"Thumbs.db": OPAQUE, f"__MACOSX/d/train-0.{suffix}": OPAQUE, "meta.pkl": OPAQUE}
    notes |= {f"train-0.{suffix}:Zone.Identifier": "[Zone]", "train-0_stats.json": NOTE}
    make({f"d/{name}": data for name, data in notes.items()})
    assert list(fastio.open(source)) == ROWS * 2


@pytest.mark.parametrize("note", ["stats.json", "stats.json.gz", "labels.txt"])
@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("part-0.data", OPAQUE, "damaged"),
        ("shard.00000.mds", OPAQUE, "MDS"),
        ("cat/0.jpg", b"\xff\xd8\xff" + OPAQUE, "format='files'"),
    ],
    ids=["unknown", "mds", "images"],
)
def test_a_note_is_never_the_dataset(make, note, name, data, cause):
    text = b"0\n1\n" if note.endswith("txt") else NOTE.encode()
    make({f"d/{note}": gzip.compress(text) if note.endswith("gz") else text, f"d/{name}": data})
    with pytest.raises(FormatError, match=f"{name}: .*{cause}"):
        fastio.open("d")


def test_a_folder_of_nothing_but_paperwork_raises_and_a_file_can_be_named(make):
    make({"d/index.json": json.dumps(ROWS), "d/README.md": ""})
    with pytest.raises(FormatError, match=r"no shards.*index\.json"):
        fastio.open("d")
    assert list(fastio.open("d/index.json")) == ROWS


@pytest.mark.parametrize(
    "name",
    [
        "{k}.parquet",
        "train-0000{k}-of-00003.parquet",
        "train-0000{k}-of-00003-{hex}.parquet",
        "model.{next}_of_3.parquet",
        "part-0000{k}-{uuid}-c000.snappy.parquet",
        "{hex}.parquet",
        "CC-MAIN-201{k}-20/000_0000{k}.parquet",
        "2024-01-0{k}T00/data_v2_{k}.PARQUET",
        "sample/10BT/{k}.parquet",
        "city={word}/{uuid}-0.parquet",
        "part-0000{k}",
    ],
)
def test_names_that_differ_in_numbers_ids_and_hive_values_are_one_series(make, name):
    for k, word in enumerate(["Oslo", "Rome", "San%20Jos%C3%A9"]):
        id = uuid.uuid5(uuid.NAMESPACE_DNS, word)
        make({"d/" + name.format(k=k, next=k + 1, hex=id.hex[:16], uuid=id, word=word): parquet(k)})
    make({"d/_SUCCESS": "", "d/_temporary/0/part-0.parquet": parquet(9), "d/.cache/x": parquet(9)})
    assert sorted(ys("d")) == sorted(ys("d/**")) == sorted(ys("d", "parquet")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("train.jsonl", "test.jsonl"),
        ("train{}.json", "test.json"),
        ("geography.json", "state_law.json"),
        ("train/{}.jsonl", "val/{}.jsonl"),
        ("split=a/{}.jsonl", "split=b/{}.jsonl"),
        ("set=train/{}.jsonl", "set=test/{}.jsonl"),
        ("data_v1_{}.jsonl", "data_v2_{}.jsonl"),
        ("v1.0/{}.jsonl", "v1.1/{}.jsonl"),
        ("100BT/{}.jsonl", "10BT/{}.jsonl"),
        ("p{}.jsonl", "more/p{}.jsonl"),
        ("p{}.jsonl", "p{} (1).jsonl"),
        ("p{}.jsonl", "p0.jsonl.bak"),
        ("p{}.jsonl", "p2.jsonl.part"),
        ("p{}.jsonl", "p2.json"),
        ("train.jsonl", "test.json"),
        ("{}.jsonl", "x{}.jsonl"),
        ("{}.jsonl", "0x.jsonl"),
        ("a [1] {}.jsonl", "b*{}.jsonl"),
    ],
)
def test_two_series_raise_with_a_call_for_each_and_one_for_all(make, one, other):
    ours = {f"d/{one.format(k)}": lines(k, k, k) for k in range(2)}
    theirs = {f"d/{other.format(k)}": lines(7 + k, 7 + k) for k in range(2)}
    make({**ours, **theirs, "d/README.md": "# d"})
    each = [sorted(ys(list(files), "jsonl")) for files in (ours, theirs)]
    *found, whole = advice_for("d")
    assert sorted(found) == each and whole == each[0] + each[1]


def test_a_stray_file_of_another_format_raises_until_a_format_is_named(make):
    make({"d/p0.parquet": parquet(0), "d/p1.parquet": parquet(1), "d/mean.npy": npy([5])})
    with pytest.raises(FormatError, match=r"(?s)mean\.npy.*p0\.parquet and 1 more"):
        fastio.open("d")
    assert ys("d", "parquet") == ys("d", exclude="mean.npy") == ys("d/*", "parquet") == [0, 1]
    assert list(fastio.open("d", "npz")) == [5]


def test_a_named_format_does_not_hide_a_shard_that_it_cannot_read(make):
    make({"d/p0.jsonl": LINES, "d/p1.jsonl.7z": b"7z\xbc\xaf" + OPAQUE})
    with pytest.raises(FormatError, match=r"p1\.jsonl\.7z"):
        fastio.open("d", "jsonl")


def test_notes_and_pictures_that_outweigh_the_shards_are_not_dropped(make):
    make({"d/metadata.jsonl": LINES, **{f"d/{name}.jpg": OPAQUE[:60] for name in "abc"}})
    make({"e/mean.npy": npy([1]), "e/annotations.json": json.dumps({"images": ROWS * 9})})
    for folder, name in {"d": "a.jpg", "e": "annotations.json"}.items():
        with pytest.raises(FormatError, match=name):
            fastio.open(folder)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_gap_in_a_counted_series_raises_unless_it_is_meant(make, first, absent):
    names = [f"d/train-{first + k:05}-of-00003.parquet" for k in range(3)]
    make({name: parquet(k) for k, name in enumerate(names) if k != absent})
    make({"d/test-00000-of-00001.parquet": parquet(9)})
    left = [k for k in range(3) if k != absent]
    for source, exclude in [("d", "test-*"), ("d/train-*", None), ("d/**/tr*.parquet", None)]:
        with pytest.raises(CorruptDataError, match=r"of-00003\.parquet: .*missing.*partial=True"):
            fastio.open(source, exclude=exclude)
        assert ys(source, exclude=exclude, partial=True) == left
    assert ys([names[k] for k in left]) == left
    assert ys(names[left[0]].replace("train", "*")) == left[:1]
    assert ys("d/train-*", exclude=os.path.basename(names[absent])) == left


def test_two_exports_in_one_folder_raise(make):
    make(
        {
            "d/t-0-of-1.parquet": parquet(0, 1),
            **{f"d/t-{k}-of-2.parquet": parquet(k) for k in (0, 1)},
        }
    )
    assert advice_for("d")[:2] == [[0, 1], [0, 1]]
    make({f"e/t-0-of-1-{letter * 16}.parquet": parquet(0) for letter in "ab"})
    with pytest.raises(FormatError, match="two exports"):
        fastio.open("e")


@pytest.mark.parametrize(
    "log", ["_delta_log/00.json", ".hoodie/1.commit", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize("source", ["all/t", "all"])
def test_a_table_whose_log_deletes_rows_raises(make, log, source):
    make({"all/t/part-0.parquet": parquet(0), f"all/t/{log}": "{}"})
    with pytest.raises(FormatError, match=r"(Delta|Hudi|Iceberg).*list"):
        fastio.open(source, "parquet")
    assert ys(["all/t/part-0.parquet"]) == [0]


def test_datasets_own_folders_go_by_their_manifests(make):
    import datasets

    for k in range(2):
        saved = datasets.Dataset.from_dict({"y": [2 * k, 2 * k + 1]})
        saved.save_to_disk(f"d/{k}", num_shards=2)
    datasets.load_from_disk("d/0").map(lambda row: {"y": 9})  # which leaves a cache-*.arrow
    assert ys("d") == [0, 1, 2, 3] and ys("d/0") == [0, 1]
    os.remove("d/1/data-00000-of-00002.arrow")
    for source in ("d", "d/1"):
        with pytest.raises(CorruptDataError, match=r"00000-of-00002.*state\.json lists it"):
            fastio.open(source)
    assert ys("d", partial=True) == [0, 1, 3]


def test_folders_that_are_one_shard_each_are_a_series(make):
    for k in range(2):
        fastio.compat.create_mmap([("id", {"y": k}, [])], f"d/{k}")
        make({f"d/{k}/valid.txt": ""})
    assert ys("d") == ys("d/*") == ys("d/**") == [0, 1]


def test_a_glob_is_taken_as_written(make):
    make({"d/train.json": lines(0, 1, 2), "d/test.json": lines(3), "d/x.md": lines(4)})
    make({"d/.old.json": lines(9), "d/_temporary/a.json": lines(9), "d/__MACOSX/a.json": OPAQUE})
    assert ys("d/*.json") == ys("d/**/*.json") == ys("d/*") == [3, 0, 1, 2]
    assert ys("d/*.md") == [4] and ys("d/_temporary/*.json", "jsonl") == [9]


def test_braces_are_a_list(make):
    make({f"d/{split}-{k:03}.jsonl": lines(k) for split in "ab" for k in range(12)})
    make({"{x,y}.jsonl": lines(5)})
    assert ys("d/a-{008..011}.jsonl") == [8, 9, 10, 11] and ys("d/a-00{2..1}.*") == [2, 1]
    assert ys("d/{b,a}-00{3,1}.jsonl") == [3, 1, 3, 1] and ys("{x,y}.jsonl") == [5]
    with pytest.raises(FileNotFoundError, match="a-012"):
        fastio.open("d/a-{010..013}.jsonl")
    with pytest.raises(ValueError, match="at most"):
        fastio.open("d/{0..99999999999}.jsonl")


@pytest.mark.parametrize(
    "source", ["d", "d/**/*.jsonl", "d/*", ["d/0/0.jsonl", "d/1/0.jsonl"]], ids=str
)
@pytest.mark.parametrize("exclude", ["1", "d/1", "./d/1/", "1/0.jsonl", "*/1/*", "**/1", "{1,1}"])
def test_exclude_acts_on_files_and_on_their_folders(make, source, exclude):
    make({"d/0/0.jsonl": lines(0), "d/1/0.jsonl": lines(1)})
    assert ys(source, exclude=exclude) == [0]
    assert ys(source, exclude=os.path.abspath("d/1")) == [0]


def test_an_exclude_that_matches_nothing_raises_unless_it_has_a_wildcard(make):
    make({"latest/0.jsonl": lines(0), "latest/README.md": "", "latest/.git/HEAD": ""})
    with pytest.raises(ValueError, match="exclude='tset' matches no"):
        fastio.open("latest", exclude="tset")
    assert ys("latest", exclude=["*test*", "README.md", ".git"]) == [0]


def test_a_megatron_prefix_wins_over_the_folder_that_training_makes(make):
    make(pair([[1, 2], [3]], stem="corpus"))
    make({"corpus/cache/0a1b-document_index.npy": npy([1, 0, 2])})
    assert fastio.open("corpus").lengths("tokens").tolist() == [2, 1]


def test_files_that_are_a_record_each_need_be_no_series(make):
    make({f"d/{name}.npy": npy([k]) for k, name in enumerate(["a/x", "b/y10", "b/y9"])})
    make({"d/labels.csv": "a,b\n", "d/README.md": ""})
    ds = fastio.open("d", record="file")
    assert list(ds.keys) == ["a/x.npy", "b/y9.npy", "b/y10.npy"]
    assert ds.batch(range(3)).tolist() == [[0], [2], [1]]
    assert list(fastio.open("d/b/*.npy", record="file", exclude="y9.npy").keys) == ["y10.npy"]
    make({"d/b/y9.npy.bak": npy([2])})
    with pytest.raises(FormatError, match=r"y9\.npy\.bak"):
        fastio.open("d", record="file")


@pytest.mark.parametrize("ending", PACKERS)
@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_shards_may_be_compressed_or_not_and_twins_count_once(make, ending, suffix):
    pack = PACKERS[ending]
    plain, packed = (f"d/p%d.{suffix}", f"d/p%d.{suffix}.{ending}")
    make({plain % 0: LINES, packed % 1: pack(LINES), plain % 2: LINES, packed % 2: pack(LINES)})
    assert list(fastio.open("d")) == ROWS * 3
    make({plain % 2: LINES.splitlines()[0]})
    with pytest.raises(FormatError, match=r"content differs.*exclude="):
        fastio.open("d")
    assert list(fastio.open("d", exclude=plain % 2)) == ROWS * 3


def test_a_damaged_compressed_shard_beside_plain_ones_raises(make):
    make({"d/p0.jsonl": LINES, "d/p1.jsonl.gz": gzip.compress(LINES)[:12]})
    with pytest.raises(fastio.CorruptDataError, match=r"p1\.jsonl\.gz"):
        fastio.open("d")


def test_a_shard_that_is_named_like_paperwork_is_read(make):
    make({"d/license.jsonl": LINES, "d/LICENSE": "MIT"})
    assert list(fastio.open("d")) == ROWS


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jsonl", POINTER, "LFS"),
        ("a.npy", POINTER, "LFS"),
        ("a.json", '{"t": "你好"}\n{"t": "x"}\n'.encode("gbk"), "UTF-8"),
        ("a.jsonl", '{"t": "é"}\n'.encode("cp1252"), "UTF-8"),
        ("a.jsonl", '{"t": 1}\n'.encode("utf-16-le"), "UTF-8"),
        ("a.json", json.dumps(ROWS[0], indent=2) * 2, "several lines"),
        (
            "a.jsonl",
            "".join(json.dumps(row, indent="\t") + "\r\n" for row in ROWS),
            "several lines",
        ),
        ("a.txt", "a\tb\n1\t2\n3\t4\n", "format=.csv."),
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
