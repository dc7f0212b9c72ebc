import re

import numpy as np
import pytest

import fastio
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.structs import BODY_OFFSET
from fastio._storage.local import source_of


def marked(count):
    return [{"mark": b"<record %d>" % k, "n": k, "x": np.arange(k % 7)} for k in range(count)]


@pytest.fixture
def repair(run, tmp_path):
    """Repairs, checks what must always hold, and returns the report and the new dataset."""

    def repair(source, *options):
        files = sorted(source.iterdir()) if source.is_dir() else [source]
        before, dest = [file.read_bytes() for file in files], tmp_path / "saved"
        report = run("repair", source, dest, *options).out
        assert [file.read_bytes() for file in files] == before
        run("verify", dest)
        return report.replace(f"{source}: ", "").replace(f"{dest}: ", ""), fastio.open(dest)

    return repair


def numbers(ds):
    return [record["n"] for record in ds]


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("count", [0, 1000])
def test_a_sound_file_is_copied_whole(repair, save, compression, count):
    records = [{**record, "text": "ab" * 50} for record in marked(count)]
    path = save(records, keys=range(count), metadata={"a": 1}, compression=compression)
    report, ds = repair(path)
    assert report == f"{count:,} records recovered, none lost\n"
    np.testing.assert_equal(list(ds), records)
    assert (list(ds.keys or []), ds.metadata) == (list(range(count)), {"a": 1})
    packed = Contents(source_of(ds._reader.files.paths[0])).directory.compressed
    assert packed == bool(compression and count)


def test_the_lost_records_are_named(repair, save, spoil):
    path = save(marked(1000))
    for number in (0, 500, 501, 502, 999):
        spoil(path, b"<record %d>" % number)
    report, ds = repair(path)
    assert report.splitlines() == [
        "lost record 0",
        "lost records 500 to 502 (3)",
        "lost record 999",
        "995 records recovered, 5 lost",
    ]
    assert numbers(ds) == [*range(1, 500), *range(503, 999)]


def test_with_its_header_and_its_index_gone(repair, refused, save):
    path = save(marked(1000), metadata={"a": 1})
    data, cut = path.read_bytes(), int(Contents(source_of(path)).column(0)[-1]) + 5
    path.write_bytes(bytes(BODY_OFFSET) + data[BODY_OFFSET:cut])
    refused("info", path, status=1)
    report, ds = repair(path)
    assert (numbers(ds), ds.metadata) == (list(range(999)), {"a": 1})
    assert "header is gone" in report
    assert "any records from 999 on are lost (its last 5 bytes held no sound record)" in report


def test_with_all_of_its_start_gone(repair, save):
    path = save(marked(1000), metadata={"a": 1})
    data, cut = path.read_bytes(), int(Contents(source_of(path)).column(0)[300])
    path.write_bytes(data[cut:])
    report, ds = repair(path)
    assert (numbers(ds), ds.metadata) == (list(range(300, 1000)), {})
    assert "lost records 0 to 299 (300)\nlost its metadata, if it had any\n" in report


def test_a_cut_file_knows_how_many_it_had(repair, save):
    path = save(marked(1000))
    path.write_bytes(path.read_bytes().partition(b"<record 600>")[0])
    assert repair(path)[0] == "lost records 600 to 999 (400)\n600 records recovered, 400 lost\n"


def save_and_fail(path, **options):
    with pytest.raises(InterruptedError), fastio.Saver(path, state=0, **options) as saver:
        for record in marked(10):
            saver.save({**record, "large": bytes(1 << 20)})  # Too large to wait in a buffer.
            if record["n"] == 3:
                saver.flush(state=4)
        raise InterruptedError


def test_records_beyond_the_last_commit_are_recovered_and_called_so(repair, tmp_path):
    save_and_fail(tmp_path / "data.fio")
    report, ds = repair(tmp_path / "data.fio")
    assert numbers(ds) == list(range(10))
    assert report.splitlines() == [
        "recovered records 4 to 9 (6) from beyond the last commit",
        "it was never closed, so any records from 10 on are lost",
        "10 records recovered, 0 known to be lost",
    ]


def test_shards_that_never_came_to_count_are_beyond_the_last_commit(repair, tmp_path):
    save_and_fail(tmp_path / "shards", shard_size="3MB")
    report, ds = repair(tmp_path / "shards")
    assert numbers(ds) == list(range(10))
    assert re.findall(r"(\d)\.fio: recovered (.*) from beyond", report) == [
        ("1", "records 1 to 2 (2)"),
        ("2", "records 0 to 2 (3)"),
        ("3", "record 0"),
    ]


def test_a_folder_with_shards_missing_ruined_and_foreign(repair, save, tmp_path):
    folder = save(marked(6), "shards", shard_size=1, part=(0, 3), metadata={"a": 1})
    save(marked(2), "shards", shard_size=1, part=(2, 3))
    other = save(marked(2), "other", shard_size=1, part=(2, 3))
    shards = sorted(folder.iterdir())
    shards[1].unlink()
    shards[3].write_bytes(b"x" * 100)
    shards[5].unlink()
    shards[7].write_bytes(max(other.iterdir()).read_bytes())
    report, ds = repair(folder, "--shard-size", "1MB")
    assert (numbers(ds), ds.metadata) == ([0, 2, 4, 0], {"a": 1})
    assert re.findall(r"0000(\d)-of-00003-00000(\d)\.fio: (missing|not a|left out)", report) == [
        ("0", "3", "not a"),
        ("2", "1", "left out"),
        ("0", "1", "missing"),
        ("0", "5", "missing"),
        ("1", "0", "missing"),
    ]
    assert report.endswith("4 records recovered, at least 5 whole shards lost\n")


def test_nothing_is_written_when_nothing_can_be_saved(refused, save, jsonl, tmp_path):
    path, dest = save(marked(10)), tmp_path / "saved"
    assert "not a .fio file" in refused("repair", jsonl([1, 2]), dest, status=1)
    assert "No such file" in refused("repair", tmp_path / "absent", dest, status=1)
    path.write_bytes(path.read_bytes()[:BODY_OFFSET])
    assert "no sound record" in refused("repair", path, dest, status=1)
    assert not dest.exists()


def test_the_destination_is_never_the_source_nor_replaced_unasked(run, refused, save):
    path, other = save([1]), save([2], "other.fio")
    assert "source" in refused("repair", path, path, "--overwrite", status=2)
    assert "exists" in refused("repair", path, other, status=2)
    assert (fastio.open(path)[0], fastio.open(other)[0]) == (1, 2)
    run("repair", path, other, "--overwrite")
    assert fastio.open(other)[0] == 1
