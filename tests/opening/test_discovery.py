import os
import pickle

import pytest

import fastio


@pytest.fixture
def folder(save, tmp_path):
    for number, records in ((10, [4]), (2, [2, 3]), (1, [0, 1]), (3, [])):
        save(records, f"shard-{number}.fio", metadata={"first": number, f"m{number}": 0})
    for name in ("README.md", "_SUCCESS", ".hidden.fio", "info.json", "prepare.py"):
        (tmp_path / name).write_text('{"not": "data"}\n' if "json" in name else "not data")
    (tmp_path / "logs").mkdir()
    return tmp_path


def test_a_folder_or_glob_reads_in_natural_order_and_a_list_in_its_own(folder, save, io):
    for source in (folder, str(folder / "shard-*.fio"), folder / "*", os.fsencode(folder / "**")):
        ds = fastio.open(source, io=io)
        assert list(ds) == ds.batch(range(5)).tolist() == [0, 1, 2, 3, 4]
    assert ds.metadata == {"first": 1, "m1": 0, "m2": 0, "m3": 0, "m10": 0}
    save([5], "logs/license-plates.fio")
    assert list(fastio.open(folder / "*")) == [5, 0, 1, 2, 3, 4]
    assert list(fastio.open([folder / "shard-10.fio", folder / "shard-1.fio"])) == [4, 0, 1]


def test_exclude_drops_shards_without_opening_them(folder):
    (folder / "shard-2.fio").write_bytes(b"ruined")
    assert list(fastio.open(folder, exclude="*-2.fio")) == [0, 1, 4]
    assert list(fastio.open(folder, exclude=["shard-1*", folder / "shard-2.fio"])) == []
    with pytest.raises(ValueError, match="no shards"):
        fastio.open(folder, exclude="*")


@pytest.mark.parametrize("content", [b"", b"\x01ruined" * 9])
def test_an_unreadable_file_named_like_the_shards_raises(folder, content):
    (folder / "shard-2.fio").write_bytes(content)
    with pytest.raises(fastio.FastioError, match=r"shard-2\.fio"):
        fastio.open(folder)


def test_a_broken_link_among_the_shards_raises(folder):
    (folder / "shard-4.fio").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match=r"shard-4\.fio"):
        fastio.open(folder)


def test_only_a_short_last_shard_is_dropped(folder):
    with pytest.raises(ValueError, match=r"shard-3\.fio has 0 rows but .*shard-1\.fio has 2"):
        fastio.open(folder, drop_short_shard=True)
    with pytest.warns(UserWarning, match=r"shard-10\.fio.* 1 rows"):
        ds = fastio.open(folder, exclude="shard-3.fio", drop_short_shard=True)
    assert list(ds) == [0, 1, 2, 3]


def test_nothing_to_open_is_said_plainly(tmp_path):
    for source in (tmp_path / "absent.fio", tmp_path / "*.fio", ""):
        with pytest.raises(FileNotFoundError):
            fastio.open(source)
    with pytest.raises(fastio.FormatError, match="no shards"):
        fastio.open(tmp_path)
    with pytest.raises(ValueError, match="no shards"):
        fastio.open([])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fastio.FormatError, match="not a regular file"):
        fastio.open(tmp_path / "pipe")


@pytest.mark.parametrize("options", [{"io": "fast"}, {"format": "xlsx"}, {"codec": "raw"}], ids=str)
def test_a_bad_option_is_named(save, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fastio.open(save([1]), **options)


def test_a_name_with_glob_characters_is_taken_as_it_is(save):
    assert list(fastio.open(save([1], "a[0].fio"))) == [1]


def test_a_relative_path_survives_a_change_of_folder(save, tmp_path, monkeypatch):
    monkeypatch.chdir(save([1]).parent)
    ds = fastio.open("data.fio")
    monkeypatch.chdir("/")
    assert list(pickle.loads(pickle.dumps(ds))) == [1]


def test_an_open_file_is_not_taken_for_a_list_of_paths(save):
    with open(save([1]), "rb") as file, pytest.raises(TypeError, match="expected a path"):
        fastio.open(file)
