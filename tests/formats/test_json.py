import bz2
import gzip
import json
import lzma
import random

import pytest
import zstandard

import fastio
from fastio import LayoutWarning
from fastio._formats import json as json_format
from tests.codecs.support import random_json
from tests.formats.support import assert_reads, count_refusals

ROWS = [{"a": 'x]"\\', "b": [1, {"c": "}"}]}, {"a": "é,", "b": []}, {}]


@pytest.mark.parametrize("block_nbytes", [1, 7, 2**20])
def test_random_arrays_read_as_the_standard_library_reads_them(tmp_path, monkeypatch, block_nbytes):
    monkeypatch.setattr(json_format, "_BLOCK_NBYTES", block_nbytes)
    rng = random.Random(0)
    for trial in range(40):
        rows = [{"k": random_json(rng), '"\\': "\\" * rng.randrange(3)} for _ in range(trial % 5)]
        text = json.dumps(rows, indent=rng.choice([None, 0, 2, "\t"]))
        (tmp_path / f"{trial}.json").write_text(text)
        assert_reads(fastio.open(tmp_path / f"{trial}.json"), json.loads(text))


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, zstandard.compress, bz2.compress, lzma.compress]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("shape", ["line", "indented", "lines"])
def test_files_as_people_save_them(make, pack, encoding, shape):
    text = {
        "line": json.dumps(ROWS, ensure_ascii=False),
        "indented": json.dumps(ROWS, indent=2, ensure_ascii=False),
        "lines": "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    }[shape]
    data = pack(f"\n{text}\n\n".replace("\n", "\r\n").encode(encoding))
    make({"my données/Été 1.JSON": data})
    for source in ("my données", "my données/*.JSON", "my données/Été 1.JSON"):
        assert list(fastio.open(source)) == ROWS


def test_an_indented_array_may_be_named_jsonl_and_one_line_so_named_stays_a_record(make):
    make({"a.jsonl": json.dumps(ROWS, indent=1), "b.jsonl": json.dumps(ROWS)})
    assert list(fastio.open("a.jsonl")) == list(fastio.open("b.jsonl", "json")) == ROWS
    with pytest.warns(LayoutWarning, match="format='json'"):
        assert list(fastio.open("b.jsonl")) == [ROWS]
    assert list(fastio.open("b.jsonl", "jsonl")) == [ROWS]


def test_several_arrays_of_one_line_stay_a_record_each(make):
    make({"d/0.json": json.dumps(ROWS), "d/1.json": json.dumps(ROWS * 2000) + "\n"})
    with pytest.warns(LayoutWarning, match="format='json'") as caught:
        assert list(fastio.open("d")) == [ROWS, ROWS * 2000]
    assert len(caught) == 1
    assert len(fastio.open("d", "jsonl")) == 2 and len(fastio.open("d", "json")) == 6003
    make({"d/2.json": json.dumps(ROWS, indent=1)})
    assert len(fastio.open("d")) == 6006


def test_lines_that_are_arrays_and_an_array_of_numbers_are_as_they_were(make):
    make({"a.json": (json.dumps(ROWS * 500) + "\n") * 2, "b.json": "[1, 2]"})
    assert list(fastio.open("a.json")) == [ROWS * 500] * 2
    assert list(fastio.open("b.json")) == [[1, 2]] and list(fastio.open("b.json", "json")) == [1, 2]


@pytest.mark.parametrize("indent", [None, 1])
def test_every_cut_raises(make, indent):
    text = json.dumps(ROWS, indent=indent)
    for end in range(len(text)):
        make({f"{end}.json": text[:end]})
        with pytest.raises(fastio.CorruptDataError, match="cut short"):
            fastio.open(f"{end}.json", "json")


@pytest.mark.parametrize(
    "text", ['[\n{"a": 1},\n]', '[\n{"a": 1},\n,{}]', '[\n{"a": 1}\n]{}', "[\n{}\n}"]
)
def test_a_malformed_array_names_its_line(make, text):
    make({"a.json": text})
    with pytest.raises(fastio.CorruptDataError, match=r"a\.json, line 3"):
        fastio.open("a.json")


def test_a_bad_element_spares_the_others(make):
    make({"a.json": '[\n{"a": 1},\n{"a": oops},\n{"a": 3}\n]'})
    ds = fastio.open("a.json")
    assert ds[2] == {"a": 3}
    with pytest.raises(fastio.CorruptDataError, match=r"line 3 \(record 1\)"):
        ds[1]


def test_damage_is_refused_or_harmless(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(ROWS, indent=1))
    assert count_refusals(tmp_path / "a.json", format="json") > 100


def test_a_field_that_the_first_records_lack_can_be_chosen(make):
    make({"a.jsonl": '{"y": 0}\n' * 5 + '{"y": 1, "note": 2}\n'})
    assert fastio.open("a.jsonl").select("note")[5] == {"note": 2}
    with pytest.raises(ValueError, match="no field 'nope'; the fields are 'y', 'note'"):
        fastio.open("a.jsonl", fields=["nope"])
