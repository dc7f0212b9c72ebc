import gc
import gzip
import os
import pickle
import random
import resource
import subprocess
import sys
import threading

import numpy as np
import pytest

import fastio
from tests.codecs.support import assert_same
from tests.formats.support import assert_reads, count_refusals


def write(folder, contents):
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def record(data, label=0):
    return np.frombuffer(data, np.uint8), label


def open_files(folder, **options):
    return fastio.open(folder, format="files", **options)


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_files_are_sorted_and_labelled_by_their_top_folder(tmp_path, io):
    odd = os.fsdecode(b"good/caf\xe9")
    write(tmp_path, {"good/z": b"1", odd: b"2", "bad/deep/er": b"", "loose": b"3", "bad/.h": b"4"})
    write(tmp_path, {".cache/x/y": b"", "__MACOSX/good/z": b"", "README.md": b""})
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "bad/pipe")
    ds = open_files(tmp_path, io=io)
    assert list(ds.keys) == ["bad/deep/er", odd, "good/z"]
    assert ds.metadata["classes"] == ["bad", "empty", "good"]
    assert_reads(ds, [record(b""), record(b"2", 2), record(b"1", 2)])
    assert ds[0][0].flags.writeable


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, {"elsewhere/a": b"1", "set/x/b": b"2"})
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/x/up").symlink_to(tmp_path / "set")
    (tmp_path / "set/x/c").symlink_to("b")
    assert list(open_files(tmp_path / "set").keys) == ["linked/a", "x/b", "x/c"]


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("*.exe", ["a/b/y.exe", "a/x.exe"]),
        ("**/*.exe", ["a/b/y.exe", "a/x.exe"]),
        ("x*", ["a/x.exe", "c/x.txt"]),
        ("c/*", ["c/x.txt"]),
    ],
)
def test_a_pattern_chooses_files_and_keeps_the_classes(tmp_path, pattern, keys):
    write(tmp_path, dict.fromkeys(["a/x.exe", "a/b/y.exe", "c/x.txt"], b""))
    ds = open_files(tmp_path, pattern=pattern)
    assert list(ds.keys) == keys
    assert ds.metadata["classes"] == ["a", "c"]


@pytest.mark.parametrize("max_length", [None, 0, 1000])
def test_plain_and_gzip_files_are_widened_shifted_and_padded(tmp_path, max_length):
    rng = random.Random(0)
    contents = [b"x" + rng.randbytes(rng.choice([0, 999, 5000, 300_000])) for _ in range(12)]
    for number, data in enumerate(contents):
        packed = gzip.compress(data[:500]) + gzip.compress(data[500:])
        write(tmp_path, {f"{number // 6}/{number:02}": data if number % 3 else packed})
    contents = [data[:max_length] for data in contents]
    ds = open_files(tmp_path, max_length=max_length)
    assert_reads(ds, [record(data, number // 6) for number, data in enumerate(contents)])
    assert ds[0][0].flags.writeable
    assert ds.lengths(0).tolist() == list(map(len, contents))
    expected = np.zeros((12, max(map(len, contents))), np.int16)
    for row, data in zip(expected, contents, strict=True):
        row[: len(data)] = np.frombuffer(data, np.uint8).astype(np.int16) + 1
    batch = ds.batch(range(12), {0: fastio.Pad(dtype="int16", shift=1)})
    assert_same(batch, (expected, np.arange(12) // 6))


def test_gunzip_can_be_turned_off(tmp_path):
    packed = gzip.compress(b"data")
    write(tmp_path, {"a": packed})
    ds = open_files(tmp_path, gunzip=False)
    assert_reads(ds, [record(packed)])
    assert ds.lengths(0).tolist() == [len(packed)]


@pytest.mark.parametrize(
    "data",
    [
        b"\x1f\x8b",
        b"\x1f\x8bnot gzip",
        b"\x1f\x8b\x08 but no gzip",
        b"\x1f\x8b\x08\0" + b"\xff" * 40,
    ],
)
def test_a_file_that_merely_starts_like_gzip_is_read_raw(tmp_path, data):
    write(tmp_path, {"a": data})
    assert_reads(open_files(tmp_path), [record(data)])


def test_a_cut_gzip_stream_raises_unless_max_length_comes_first(tmp_path):
    data = random.Random(0).randbytes(5000)
    write(tmp_path, {"a": b"", "b.gz": gzip.compress(data)[:3000]})
    with pytest.raises(fastio.CorruptDataError, match=r"b\.gz, record 1: .*cut short"):
        open_files(tmp_path)[1]
    assert_same(open_files(tmp_path, max_length=2000)[1], record(data[:2000]))


def test_a_bomb_is_unpacked_only_as_far_as_allowed(tmp_path, monkeypatch):
    write(tmp_path, {"a": gzip.compress(bytes(10**7), 1)})
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000")
    assert open_files(tmp_path, max_length=1000)[0][0].shape == (1000,)
    with pytest.raises(fastio.FormatError, match="FASTIO_MAX_UNPACKED_BYTES"):
        open_files(tmp_path)[0]


def test_a_vanished_file_is_named_and_labels_do_not_need_it(tmp_path):
    write(tmp_path, {"a/x": b"1", "b/gone": b"2"})
    ds = open_files(tmp_path)
    (tmp_path / "b/gone").unlink()
    assert ds.select([1]).read([0, 1]) == [(0,), (1,)]
    with pytest.raises(FileNotFoundError, match="gone"):
        ds.batch([0, 1])


def test_a_worker_refuses_a_folder_that_has_changed(tmp_path):
    write(tmp_path, {"a/x": b"1"})
    pickled = pickle.dumps(open_files(tmp_path))
    (tmp_path / "a/x").rename(tmp_path / "a/y")
    with pytest.raises(fastio.FastioError):
        pickle.loads(pickled)[0]


def test_a_batch_may_have_more_files_than_there_are_descriptors(tmp_path):
    write(tmp_path, {f"{number:03}": bytes([number % 256]) for number in range(600)})
    program = f"""
import resource, sys, fastio
resource.setrlimit(resource.RLIMIT_NOFILE, (128, {resource.getrlimit(resource.RLIMIT_NOFILE)[1]}))
print(fastio.open(sys.argv[1], format="files").batch(range(600))[0].sum())
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], timeout=60)
    assert int(printed) == sum(number % 256 for number in range(600))


@pytest.mark.parametrize("options", [{"max_length": -1}, {"pattern": 3}])
def test_a_bad_option_is_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        open_files(tmp_path, **options)


def test_damaged_gzip_gives_its_data_or_its_own_bytes_or_an_error(tmp_path):
    data = bytes(random.Random(0).choices(b"abcd", k=900))
    write(tmp_path, {"a.gz": gzip.compress(data)})

    def check(found):
        assert found[0][0].tobytes() in (data, (tmp_path / "a.gz").read_bytes())

    assert count_refusals(tmp_path / "a.gz", tmp_path, check=check, format="files") > 250


def test_a_glob_gives_every_file_that_it_matches(tmp_path):
    contents = {"1.jpg": b"one", "2.txt": b"two", "10.bin": b"", "README": b"mine"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for pattern in ("*", "**"):
        ds = fastio.open(tmp_path / pattern, format="files")
        assert [(bytes(content), label) for content, label in ds] == [
            (content, 0) for content in contents.values()
        ]
    assert fastio.open(tmp_path / "*.*", format="files", exclude="*.txt").keys == [
        "1.jpg",
        "10.bin",
    ]


def test_names_sort_as_whole_paths_do(tmp_path):
    rng = random.Random(0)
    pieces = ["a", "a-b", "a.b", "a0", "\xe9", "\U0001f600", os.fsdecode(b"\xff"), "a b"]
    names = {"/".join(rng.choices(pieces, k=rng.randint(1, 4))) + ".x" for _ in range(150)}
    write(tmp_path, {name: os.fsencode(name) for name in names})
    ds = open_files(tmp_path, classes=False)
    assert list(ds.keys) == sorted(names)
    assert [content.tobytes() for (content,) in ds] == list(map(os.fsencode, sorted(names)))


def test_large_folders_are_listed_ahead_and_stay_in_order(tmp_path):
    names = [f"{k:02}/{n}" for k in range(14) for n in range(1 if k in (0, 5) else 70)]
    write(tmp_path, dict.fromkeys([*names, "03.x", "03/in/a"], b""))
    threads = threading.active_count()
    assert list(open_files(tmp_path, classes=False).keys) == sorted([*names, "03.x", "03/in/a"])
    assert threading.active_count() == threads


def test_an_open_folder_keeps_no_object_for_each_file_and_no_descriptor(tmp_path):
    write(tmp_path, {f"{number % 3}/{number}": b"x" for number in range(3000)})
    open_files(tmp_path).batch([0])
    gc.collect()
    blocks, descriptors = sys.getallocatedblocks(), len(os.listdir("/dev/fd"))
    ds = open_files(tmp_path)
    assert sum(len(labels) for _, labels in fastio.Loader(ds, 500)) == len(list(ds)) == 3000
    gc.collect()
    assert sys.getallocatedblocks() - blocks < 500 and len(os.listdir("/dev/fd")) == descriptors


def test_the_records_before_a_vanished_file_are_still_iterated(tmp_path):
    write(tmp_path, {f"{number:02}": b"x" for number in range(40)})
    ds, seen = open_files(tmp_path), []
    (tmp_path / "30").unlink()
    with pytest.raises(FileNotFoundError, match="30"):
        seen.extend(ds)
    assert len(seen) == 30
