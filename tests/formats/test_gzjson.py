import gzip
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import fastio
from fastio._codecs import lines
from tests.codecs.support import assert_same, random_json
from tests.formats.support import assert_reads, count_refusals

IDS = ["a", "", "a", "é\u2028\x85\x0b", " spaced ", "\ufb01"]
VALUES = [{"x": [1, 2]}, None, float("nan"), 2**70, "\ud800", [1.5]]
PROPERTIES = [["1", "b c"], [], ["", ""], ["語"], ["x", ""], ["", "y"]]


def write(folder, values=VALUES, ids=IDS, properties=PROPERTIES):
    data, text = b"", ""
    for value, key, cells in zip(values, ids, properties, strict=True):
        start, data = len(data), data + gzip.compress(json.dumps(value).encode())
        text += f"{key}\t{start}\t{len(data)}\t" + "\t".join(cells) + "\n"
    folder.mkdir(exist_ok=True)
    (folder / "data.bin").write_bytes(data)
    (folder / "index.txt").write_bytes(text.encode())
    return text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", "\n\n \r\n\t\t\t\n")).encode("utf-8-sig"),
        lambda text: text[:-1].encode(),
        lambda text: text.replace("\n", "\n\ufeff").encode(),
        lambda text: text.replace("\t0\t", "\t 0 \t").encode(),
    ],
)
def test_an_index_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "index.txt").write_bytes(save(write(tmp_path)))
    ds = fastio.open(tmp_path)
    assert_reads(ds, VALUES)
    assert list(ds.keys) == IDS
    assert list(ds.properties) == PROPERTIES
    assert ds.index_of("a") == 0


def test_the_locale_does_not_matter(tmp_path):
    write(tmp_path)
    program = "import fastio, sys; print(ascii(list(fastio.open(sys.argv[1]).keys)))"
    env = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path], env=env, timeout=60
    )
    assert printed.decode().strip() == ascii(IDS)


@pytest.mark.parametrize("block_nbytes", [7, 100, 2**20])
def test_a_split_is_any_lines_in_any_order(tmp_path, monkeypatch, block_nbytes):
    monkeypatch.setattr(lines, "_BLOCK_NBYTES", block_nbytes)
    rng = random.Random(block_nbytes)
    values = [random_json(rng) for _ in range(200)]
    rows = write(tmp_path / "set", values, range(200), [[]] * 200).splitlines()
    chosen = rng.choices(range(200), k=120)
    (tmp_path / "split").write_text("\n".join(rows[i].rstrip("\t") for i in chosen))
    ds = fastio.open(tmp_path / "set", index=tmp_path / "split")
    assert_reads(ds, [values[i] for i in chosen])
    assert list(ds.keys) == list(map(str, chosen))
    assert not any(ds.properties)


def test_other_files_are_named_as_ordinary_paths(tmp_path, monkeypatch):
    write(tmp_path / "set")
    (tmp_path / "set/data.bin").rename(tmp_path / "d")
    (tmp_path / "set/index.txt").rename(tmp_path / "i")
    monkeypatch.chdir(tmp_path)
    assert_reads(fastio.open("set", index="i", data="d"), VALUES)


def test_batches_join_the_common_padding(tmp_path):
    write(tmp_path, [{"t": [1], "y": 0}, {"t": [2, 3], "y": 1}], "ab", [[], []])
    expected = {"t": np.array([[2, 3], [1, 0]]), "y": np.array([1, 0])}
    assert_same(fastio.open(tmp_path).batch([1, 0]), expected)


def test_both_files_may_be_empty(tmp_path):
    write(tmp_path, [], [], [])
    ds = fastio.open(tmp_path)
    assert_reads(ds, [])
    assert list(ds.keys) == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"a 0 20", "separated by tabs"),
        (b"a\t0", "separated by tabs"),
        (b"a\t\t20", "not a byte offset"),
        (b"a\t-1\t20", "not a byte offset"),
        (b"a\t0\t2e1", "not a byte offset"),
        (b"a\t0\t" + b"9" * 30, "not a byte offset"),
        (b"id\tstart\tend", "not a byte offset"),
        (b"a\t20\t0", "before its start"),
        (b"a\t0\t99999999999", "cut short"),
        (b"caf\xe9\t0\t20", "not UTF-8"),
    ],
)
def test_a_bad_line_raises_with_its_number(tmp_path, line, cause):
    text = write(tmp_path).encode()
    (tmp_path / "index.txt").write_bytes(text + b"\r\n" + line + b"\n" + text)
    with pytest.raises(fastio.CorruptDataError, match=rf"line 8\b.*{cause}") as caught:
        fastio.open(tmp_path)
    assert "index.txt" in str(caught.value)


def test_lines_that_end_in_carriage_returns_are_not_taken_for_one(tmp_path):
    (tmp_path / "index.txt").write_bytes(write(tmp_path).replace("\n", "\r").encode())
    with pytest.raises(fastio.CorruptDataError, match="carriage returns"):
        fastio.open(tmp_path)


@pytest.mark.parametrize("format", [None, "gzjson"])
def test_a_missing_index_is_named(tmp_path, format):
    write(tmp_path)
    (tmp_path / "index.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"index\.txt"):
        fastio.open(tmp_path, format=format)


def test_editing_the_index_does_not_disturb_an_open_dataset(tmp_path):
    write(tmp_path)
    ds = fastio.open(tmp_path)
    (tmp_path / "index.txt").write_text("other\t0\t5\n")
    assert list(ds.keys) == IDS


def test_a_damaged_record_is_named_and_the_others_read(tmp_path):
    write(tmp_path)
    data = bytearray((tmp_path / "data.bin").read_bytes())
    data[-6] ^= 1
    (tmp_path / "data.bin").write_bytes(data)
    ds = fastio.open(tmp_path)
    assert ds[0] == VALUES[0]
    with pytest.raises(fastio.CorruptDataError, match=r"data\.bin, record 5") as caught:
        ds.read([0, 5])
    assert caught.value.index == 5


def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch):
    write(tmp_path, ["x" * 5000], ["a"], [[]])
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000")
    with pytest.raises(fastio.FormatError, match=r"record 0.*FASTIO_MAX_UNPACKED_BYTES"):
        fastio.open(tmp_path)[0]


def test_damaged_data_never_gives_other_values(tmp_path):
    write(tmp_path)
    refusals = count_refusals(
        tmp_path / "data.bin", tmp_path, check=lambda r: assert_same(r, VALUES)
    )
    assert refusals > 200
