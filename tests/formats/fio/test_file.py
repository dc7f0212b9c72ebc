"""The .fio file as a stored thing: its promises, its growth, and its description in the docs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import fastio
from fastio._formats.fio import structs
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.writer import FileWriter, Settings, open_file
from fastio._storage.local import source_of
from tests.oracles import PlainFio, assert_same
from tests.samples import VALUES, tokens

HERE = Path(__file__).parents[2]


def test_a_version_1_file_opens_whole_and_takes_more_records(tmp_path, io):
    path = tmp_path / "v1.fio"
    path.write_bytes((HERE / "data/version-1.fio").read_bytes())
    records = [{"x": value} for value in VALUES]
    ds = fastio.open(path, io=io)
    assert_same(list(ds), records * 2)  # plain, then compressed
    assert (ds.metadata, ds.keys[3], ds.properties[3]) == ({"about": "v1"}, "key-3", ["p", "3"])
    with fastio.Saver(path, "a", state=0) as saver:
        assert saver.state == {"done": True}
        saver.save("more")
    assert_same(PlainFio(path).records, [*records, *records, "more"])


def test_a_version_1_folder_opens_whole(io):
    assert list(fastio.open(HERE / "data/version-1-shards", io=io)) == [0, 1, 2]


def test_the_dump_in_the_docs_is_what_the_saver_writes(tmp_path, monkeypatch):
    page = (HERE.parent / "docs/format.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.urandom", lambda count: bytes(range(count)))
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    data = Path("two.fio").read_bytes()
    rows = re.findall(r"^([0-9a-f]{4})  ((?:[0-9a-f]{2} ?)+)", page, re.M)
    assert len(rows) > 20
    for at, shown in rows:
        expected = bytes.fromhex(shown)
        assert data[int(at, 16) :][: len(expected)] == expected, at
    for text in re.findall(r"^[0-9a-f]{4}  (\{.*\})$", page, re.M):
        assert text.encode() in data


def test_committed_bytes_are_never_rewritten(tmp_path):
    with fastio.Saver(tmp_path / "a.fio") as saver:
        before = np.zeros(0, np.uint8)
        for record in tokens(300):
            saver.save(record)
            if record["label"] % 25 == 0:
                saver.flush()
                after = np.fromfile(tmp_path / "a.fio", np.uint8)[structs.BODY_OFFSET :]
                # Only the index's reserved room, which was empty, is ever filled in.
                assert not before[before != after[: len(before)]].any()
                before = after


def test_opening_reads_as_much_for_many_records_and_flushes_as_for_few(tmp_path):
    def bytes_read_by_opening(count):
        with fastio.Saver(tmp_path / f"{count}.fio") as saver:
            for number in range(count):
                saver.save(number)
                if number % 2000 == 0:
                    saver.flush()
        fastio.open(tmp_path / f"{count}.fio")
        before = Path("/proc/thread-self/io").read_text()
        fastio.open(tmp_path / f"{count}.fio", io="pread")
        return int(Path("/proc/thread-self/io").read_text().split()[1]) - int(before.split()[1])

    if not Path("/proc/thread-self/io").exists():
        pytest.skip("this system does not count the bytes that a thread reads")
    assert bytes_read_by_opening(100_000) < bytes_read_by_opening(1000) + 1000


def test_an_unknown_block_or_directory_entry_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fastio._formats.fio.directory.to_text",
        lambda value: json.dumps({**value, "new": 1}).encode(),
    )
    writer = open_file(str(tmp_path / "a.fio"), "x", Settings(live=True))
    for number in range(4):
        writer.frames.append(number, None, None)
        writer._write_block(b"NEXT", b"from a later release")
        if number == 1:
            writer.commit()
    assert list(fastio.open(tmp_path / "a.fio")) == [0, 1, 2, 3]
    writer.close()


def test_an_unknown_required_feature_is_refused_by_name(save, monkeypatch):
    monkeypatch.setattr(
        "fastio._formats.fio.directory.to_text",
        lambda value: json.dumps({**value, "requires": ["time-travel"]}).encode(),
    )
    with pytest.raises(fastio.FormatError, match=r"data\.fio.*time-travel"):
        fastio.open(save([1]))


def test_a_newer_version_is_refused_by_number(tmp_path):
    path = str(tmp_path / "a.fio")
    FileWriter.create(path, Settings(), replace=False, version=2).close()
    for attempt in (fastio.open, lambda path: fastio.Saver(path, "a")):
        with pytest.raises(fastio.FormatError, match="version 2"):
            attempt(path)


def test_a_cut_file_and_a_foreign_file_raise(save, io, tmp_path):
    path = save(tokens(50))
    data = path.read_bytes()
    for size in (0, 5, 70, 9000, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(fastio.CorruptDataError, match=r"data\.fio.*cut short"):
            fastio.open(path, io=io)
    path.write_bytes(b"\x01\x02 something else entirely")
    for format in (None, "fio"):
        with pytest.raises(fastio.FormatError, match=r"data\.fio"):
            fastio.open(path, format)


def test_damage_to_one_field_spares_the_others_and_max_length_does_not_hide_it(save, io):
    path = save([{"image": np.full(100, k, "u1"), "label": k} for k in (1, 2, 3)])
    data = bytearray(path.read_bytes())
    data[data.index(bytes([2] * 100)) + 99] = 0
    path.write_bytes(data)
    ds = fastio.open(path, io=io)
    assert ds.select("label").batch([0, 1, 2])["label"].tolist() == [1, 2, 3]
    for read in (
        lambda: ds[1],
        lambda: ds.batch([2, 1], fastio.Pad(max_length=3)),
        lambda: list(ds),
    ):
        with pytest.raises(fastio.CorruptDataError, match=r"record 1.*'image'") as caught:
            read()
        assert (caught.value.path, caught.value.index) == (str(path), 1)
    assert fastio.open(path, io=io, verify=False)[1]["image"][99] == 0


def test_lengths_come_from_the_index_which_is_checked(save):
    records = tokens(100)
    path = save(records)
    contents, data = Contents(source_of(path)), bytearray(path.read_bytes())
    data[int(contents.column(0)[5])] ^= 1
    path.write_bytes(data)
    assert fastio.open(path).lengths("tokens").tolist() == [len(r["tokens"]) for r in records]
    data[contents.directory.extents[0] + 8 * 64] ^= 1
    path.write_bytes(data)
    with pytest.raises(fastio.CorruptDataError, match="index"):
        fastio.open(path).lengths("tokens")


def test_pread_takes_one_call_a_record_once_the_index_has_been_seen(save):
    def calls():
        return int(Path("/proc/thread-self/io").read_text().split("syscr:")[1].split()[0])

    if not Path("/proc/thread-self/io").exists():
        pytest.skip("this system does not count a thread's reads")
    count = 5000  # in extents both smaller and larger than what is read of the index at once
    ds = fastio.open(save([np.full(1 + k % 300, k) for k in range(count)]), io="pread")
    order = np.random.default_rng(0).permutation(count)
    for most in (count + 100, count + 50):
        before = calls()
        assert ds.batch(order)[:, 0].tolist() == order.tolist()
        assert count <= calls() - before < most
