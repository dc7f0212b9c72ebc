import numpy as np
import pytest

import fastio
from fastio._core import crc32c
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents
from fastio._storage.local import source_of


def marked(count):
    return [{"mark": b"<record %d>" % k, "x": np.arange(k % 7)} for k in range(count)]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_sound_file_passes(run, save, compression):
    records = [{"text": "é" * k, "nested": [k, None], "x": np.zeros(k)} for k in range(300)]
    path = save(records, keys=range(300), metadata={"a": 1}, compression=compression)
    assert run("verify", path) == (0, f"{path}: ok, 300 records\n", "")
    report = run("verify", path, "--json").json
    assert report == {"ok": True, "format": "fio", "records": 300, "problems": []}


def test_each_bad_record_is_named(run, save, spoil):
    path, bad = save(marked(10_000)), [0, 17, 18, 4096, 9999]
    for number in bad:
        spoil(path, b"<record %d>" % number)
    result = run("verify", path, status=1)
    assert [line.split(":")[0] for line in result.out.splitlines()] == [
        f"{path}, record {number}" for number in bad
    ]
    assert "5 problems" in result.err
    problems = run("verify", path, "--json", status=1).json["problems"]
    assert [(p["path"], p["index"]) for p in problems] == [(str(path), number) for number in bad]


def test_a_changed_byte_is_found_wherever_it_means_anything(run, tmp_path):
    path = tmp_path / "data.fio"
    with fastio.Saver(path, metadata={"a": 1}, state=0) as saver:
        for k in range(3):
            saver.save({"x": np.arange(k, dtype="u1")} if k else "text", key=k)
            saver.flush(state=k)
    data, extent = path.read_bytes(), Contents(source_of(path)).directory.extents[0]
    meaningful = [
        *range(structs.PREAMBLE_BYTES),
        *(at + k for at in structs.SLOT_OFFSETS for k in range(structs.SLOT_BYTES)),
        *range(structs.BODY_OFFSET, extent + 3 * 8),
        *range(extent + 64 * 8, len(data)),
    ]
    for at in meaningful[::5]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        run("verify", path, status=1)


def test_a_damaged_column_of_lengths_is_found(run, save, spoil):
    path = save(marked(10))
    spoil(path, Contents(source_of(path)).directory.extents[0] + 64 * 8 + 64 * 4 + 5)
    assert "its index is damaged" in run("verify", path, status=1).out


def test_a_damaged_mirror_is_found_though_the_file_reads(run, save, spoil):
    path = save(marked(3))
    spoil(path, structs.SLOT_OFFSETS[1] + 9)
    assert len(list(fastio.open(path))) == 3
    assert "header at byte 8,192 is damaged" in run("verify", path, status=1).out


def test_a_field_with_a_good_checksum_that_does_not_decode_is_found(run, save):
    path = save(["good", "soon bad"])
    contents, data = Contents(source_of(path)), bytearray(path.read_bytes())
    frame, text = int(contents.column(0)[1]), data.index(b"soon bad")
    data[text] = 0xFF
    data[text - 4 : text] = crc32c(data[text : text + 8]).to_bytes(4, "little")
    check = crc32c(data[frame + 4 : text], contents.preamble.salt) ^ 1
    data[frame : frame + 4] = check.to_bytes(4, "little")
    path.write_bytes(data)
    (problem,) = run("verify", path, "--json", status=1).json["problems"]
    assert problem["index"] == 1
    assert "utf-8" in problem["message"]


def test_an_unclosed_file_fails(run, tmp_path):
    with fastio.Saver(tmp_path / "data.fio") as saver:
        saver.save(1)
        saver.flush()
        assert "incomplete" in run("verify", tmp_path / "data.fio", status=1).out
    run("verify", tmp_path / "data.fio")


def test_a_file_that_is_cut_or_added_to_fails(run, refused, save):
    path = save(marked(100))
    data = path.read_bytes()
    path.write_bytes(data + b"more")
    assert "4 bytes that are no part of it" in run("verify", path, status=1).out
    path.write_bytes(data[:-1])
    assert "cut short" in refused("verify", path, status=1)
    assert run("verify", path, "--json", status=1).json["ok"] is False


def test_a_shard_that_is_missing_or_will_not_open_hides_no_other_damage(run, save, spoil):
    folder = save(marked(5), "shards", shard_size=1)
    shards = sorted(folder.glob("*.fio"))
    spoil(shards[4], b"<record 4>")
    spoil(shards[1], 20)
    problems = run("verify", folder, "--json", status=1).json["problems"]
    assert [(p["path"], p["index"]) for p in problems] == [
        (str(shards[1]), None),
        (str(shards[4]), 0),
    ]
    shards[1].unlink()
    lines = run("verify", folder, status=1).out.splitlines()
    assert len(lines) == 2
    assert "shard 1 of part 0 is missing" in lines[0]


def test_other_formats_are_read_and_decoded(run, gzjson, spoil, tmp_path):
    folder = gzjson([{"n": k} for k in range(500)])
    run("verify", folder)
    lines = (folder / "index.txt").read_text().splitlines()
    for number in (3, 400):
        spoil(folder / "data.bin", int(lines[number].split("\t")[1]) + 12)
    problems = run("verify", folder, "--json", status=1).json["problems"]
    assert [problem["index"] for problem in problems] == [3, 400]

    (tmp_path / "a.jsonl").write_text('{"a": 1}\n{"a": \n{"a": 3}\n')
    assert "line 2" in run("verify", tmp_path / "a.jsonl", status=1).out
