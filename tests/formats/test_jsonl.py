import gzip
import json
import random

import numpy as np
import pytest

import fastio
from fastio._codecs import lines
from tests.codecs.support import assert_same, random_json
from tests.formats.support import assert_reads, count_refusals

VALUES = [{"text": "é\u2028\x85", "n": 2**70}, [float("nan")], None, "", 7]
TEXT = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in VALUES)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT[:-1].encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        ("\n \n" + TEXT.replace("\n", " \n\r\n\t\n  ")).encode("utf-8-sig"),
        TEXT.replace("\n", "\n\ufeff").encode(),
    ],
    ids=["clean", "unended", "windows", "powershell", "blanks", "joined"],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, data, pack):
    (tmp_path / "a").write_bytes(pack(data))
    assert_reads(fastio.open(tmp_path / "a"), VALUES)


@pytest.mark.parametrize("block_nbytes", [5, 300, 2**20])
def test_lines_may_be_longer_than_any_read(tmp_path, monkeypatch, block_nbytes):
    monkeypatch.setattr(lines, "_BLOCK_NBYTES", block_nbytes)
    rng = random.Random(0)
    values = [{"long": "x" * 9000}, *(random_json(rng) for _ in range(200))]
    text = "".join(json.dumps(value) + rng.choice(["\n", "\r\n", "\n\n"]) for value in values)
    (tmp_path / "a").write_bytes(text.rstrip().encode())
    assert_reads(fastio.open(tmp_path / "a"), values)


def test_plain_and_gzip_shards_batch_together(tmp_path):
    (tmp_path / "2.jsonl").write_text('{"t": [1], "y": 0}\n')
    (tmp_path / "3.jsonl").write_text("")
    (tmp_path / "10.jsonl.gz").write_bytes(
        gzip.compress(b'{"y": 1, ') + gzip.compress(b'"t": [2, 3]}')
    )
    expected = {"t": np.array([[1, 0], [2, 3]]), "y": np.array([0, 1])}
    assert_same(fastio.open(tmp_path).batch([0, 1]), expected)


@pytest.mark.parametrize("data", [b"", b"\n\r\n", b"\xef\xbb\xbf", gzip.compress(b"")])
def test_a_file_with_no_values_has_no_records(tmp_path, data):
    (tmp_path / "a.jsonl").write_bytes(data)
    assert_reads(fastio.open(tmp_path / "a.jsonl"), [])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("line", [b'{"a": ', b"1 2", b"{'a': 1}", b'"caf\xe9"'])
def test_a_bad_line_raises_with_its_number(tmp_path, line, pack):
    (tmp_path / "a").write_bytes(pack(b"[1]\n\n\r\n" + line + b"\n[3]\n"))
    ds = fastio.open(tmp_path / "a")
    assert ds.read([2, 0]) == [[3], [1]]
    with pytest.raises(fastio.CorruptDataError, match=r"line 4\b.*bad JSON") as caught:
        ds.read([0, 1])
    assert (caught.value.path, caught.value.index) == (str(tmp_path / "a"), 1)


@pytest.mark.parametrize("text", ["a,b\n1,2\n", "Some words.\n", json.dumps({"a": 1}, indent=2)])
def test_other_text_is_not_taken_for_jsonl(tmp_path, text):
    (tmp_path / "a").write_text(text)
    with pytest.raises(fastio.FormatError):
        fastio.open(tmp_path / "a")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a").write_text('1\n"' + "x" * 2**22 + '"\n')
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000")
    with pytest.raises(fastio.FormatError, match=r"line 2 .*FASTIO_MAX_UNPACKED_BYTES"):
        fastio.open(tmp_path / "a")


def test_damaged_text_is_refused_or_harmless(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(TEXT.encode())
    assert count_refusals(tmp_path / "a.jsonl") > 150


def test_damaged_gzip_never_gives_other_values(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert count_refusals(tmp_path / "a.gz", check=lambda found: assert_same(found, VALUES)) > 250
