import bz2
import gzip
import json
import lzma
import random

import pytest
import zstandard

import fastio
from fastio._formats import json as json_format
from tests.codecs.support import random_json
from tests.formats.support import assert_reads, count_refusals

ROWS = [{"a": 'x]"\\', "b": [1, {"c": "}"}]}, {"a": "é,", "b": []}, {}]


@pytest.mark.parametrize("block_nbytes", [1, 7, 2**20])
def test_random_arrays_read_as_the_standard_library_reads_them(tmp_path, monkeypatch, block_nbytes):
    monkeypatch.setattr(json_format, "_BUFFER_NBYTES", block_nbytes)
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


def test_one_line_with_an_array_that_is_named_jsonl_needs_a_format(make):
    make({"a.jsonl": json.dumps(ROWS, indent=1), "b.jsonl": json.dumps(ROWS)})
    assert list(fastio.open("a.jsonl")) == list(fastio.open("b.jsonl", "json")) == ROWS
    with pytest.raises(fastio.FormatError, match="format='json'"):
        fastio.open("b.jsonl")
    assert list(fastio.open("b.jsonl", "jsonl")) == [ROWS]


def test_arrays_give_their_elements_whether_or_not_they_are_indented(make):
    make({"d/0.json": json.dumps(ROWS), "d/1.json": json.dumps(ROWS * 2000) + "\n"})
    make({"d/2.json": json.dumps(ROWS, indent=1), "a.json": "[[1, 2], [3]]"})
    assert list(fastio.open("d")) == ROWS * 2002
    assert list(fastio.open("a.json")) == [[1, 2], [3]]


def test_one_line_among_shards_of_lines_is_a_record(make):
    make({"d/0.json": json.dumps(ROWS[0]), "d/1.json": (json.dumps(ROWS[1]) + "\n") * 2})
    assert (
        list(fastio.open("d"))
        == list(fastio.open(["d/0.json", "d/1.json"]))
        == [*ROWS[:2], ROWS[1]]
    )
    make({"e/0.json": (json.dumps(ROWS * 500) + "\n") * 2, "e/1.json": json.dumps(ROWS)})
    assert list(fastio.open("e")) == [ROWS * 500, ROWS * 500, ROWS]


def test_files_of_plain_arrays_may_be_records_or_shards(make):
    make({"d/0.json": "[1, 2]", "d/1.json": "[3]"})
    with pytest.raises(fastio.FormatError, match=r"record='file'.*format='json'"):
        fastio.open("d")
    assert list(fastio.open("d", record="file")) == [[1, 2], [3]]
    assert list(fastio.open("d", "json")) == [1, 2, 3]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_object_lists_its_arrays_for_a_key(make, indent, pack):
    whole = {"info": {"a": [0]}, 'l"ö': [1], "images": ROWS * 200, "text": '"x": [', "none": []}
    make({"a.json": pack(json.dumps(whole, indent=indent).encode("utf-8-sig"))})
    with pytest.raises(fastio.FormatError, match=r"""key='images'.*'l"ö', 'images', 'none'\)"""):
        fastio.open("a.json")
    for key in ('l"ö', "images", "none"):
        assert_reads(fastio.open("a.json", key=key), whole[key])
    with pytest.raises(fastio.FormatError, match="no array under 'info'"):
        fastio.open("a.json", key="info")
    assert list(fastio.open("a.json", record="file")) == [whole]


def test_a_record_in_each_file(make):
    make({f"d/{k}.json": json.dumps(row, indent=k or None) for k, row in enumerate(ROWS)})
    with pytest.raises(fastio.FormatError, match="record='file'"):
        fastio.open("d")
    assert_reads(fastio.open("d", record="file"), ROWS)
    make({"d/3.json": '{"a": '})
    with pytest.raises(fastio.CorruptDataError, match=r"3\.json, record 3: bad JSON"):
        fastio.open("d", record="file")[3]


def test_a_damaged_object_is_refused_or_harmless(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"v": "1", "data": ROWS, "z": [{}]}, indent=1))
    assert count_refusals(tmp_path / "a.json", format="json", key="data") > 100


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
