"""Mode "w" keeps the old data until the first flush or a clean close."""

import os
import shutil

import pytest

import fastio
from fastio import Saver
from fastio._formats.fio import writer
from fastio._storage import disk
from fastio.cli import main

OLD = list(range(5))

SHAPES = pytest.mark.parametrize(
    "options", [{}, {"state": 0}, {"shard_size": 1}, {"shard_size": 1, "state": 0}], ids=str
)


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def path(save, options):
    return save(OLD, "data", **options)


@SHAPES
@pytest.mark.parametrize("count", [0, 2, 9])
def test_an_error_leaves_the_old_data_and_nothing_else(path, options, count, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_BYTES", 1)
    monkeypatch.setattr(writer, "MAINTENANCE_BYTES", 1)
    before = names_in(path.parent)
    with pytest.raises(KeyError), Saver(path, "w", **options) as saver:
        for _ in range(count):
            saver.save("new")
        assert (len(saver), list(fastio.open(path))) == (count, OLD)
        with pytest.raises(BlockingIOError):
            Saver(path, "a", **options)
        raise KeyError
    assert (list(fastio.open(path)), names_in(path.parent)) == (OLD, before)


@SHAPES
@pytest.mark.parametrize("count", [0, 2, 9])
@pytest.mark.parametrize("flushes", [False, True])
def test_a_flush_or_a_close_replaces_it(path, save, options, count, flushes):
    with Saver(path, "w", **options) as saver:
        for _ in range(count):
            saver.save("new")
        if flushes:
            saver.flush(options.get("state"))
            assert list(fastio.open(path, partial=True)) == ["new"] * count
            with pytest.raises(BlockingIOError):
                Saver(path, "a", **options)
    assert list(fastio.open(path)) == ["new"] * count
    assert names_in(path) == names_in(save(["new"] * count, "fresh", **options))
    assert sorted(os.listdir(path.parent)) == ["data", "fresh"]
    assert main(["verify", str(path)]) == 0


@SHAPES
def test_a_dataset_can_be_rewritten_from_itself(path, options):
    with Saver(path, "w", **options) as saver:
        for number in fastio.open(path):
            saver.save(-number)
    assert list(fastio.open(path)) == [-number for number in OLD]


@SHAPES
def test_a_saver_that_is_dropped_says_that_the_old_data_stays(path, options):
    before = names_in(path.parent)
    with pytest.warns(fastio.IncompleteFileWarning, match="data keeps its old data"):
        Saver(path, "w", **options).save("new")
    assert (list(fastio.open(path)), names_in(path.parent)) == (OLD, before)


def test_so_does_one_that_is_open_at_exit(save, program):
    path = save(OLD)
    printed = program(
        """
        import fastio, sys
        sys.stderr = sys.stdout
        saver = fastio.Saver(sys.argv[1], "w")
        saver.save("new")
        """,
        path,
    )
    assert "keeps its old data" in printed
    assert (list(fastio.open(path)), names_in(path.parent)) == (OLD, [path.name])


@SHAPES
def test_new_data_that_was_removed_replaces_nothing(path, options):
    saver = Saver(path, "w", **options)
    for _ in range(3):
        saver.save("new")
    max(path.parent.rglob(".*.new")).unlink()
    with pytest.raises(FileNotFoundError, match="removed"):
        saver.close()
    assert list(fastio.open(path)) == OLD


def test_parts_of_another_number_stay_until_then(save):
    for part in range(2):
        path = save([part], "data", part=(part, 2))
    for options in ({"part": (0, 3)}, {"shard_size": 1}):
        with pytest.raises(KeyError), Saver(path, "w", **options) as saver:
            saver.save("new")
            raise KeyError
        assert list(fastio.open(path)) == [0, 1]
    assert list(fastio.open(save(["new"], "data", mode="w", shard_size=1))) == ["new"]


def test_the_commands_read_shards_that_still_have_their_hidden_names(save, tmp_path, monkeypatch):
    def rename(source, target):
        if source.endswith("1.new"):
            shutil.copytree(path, tmp_path / "crashed")
        os.rename(source, target)

    path = save(OLD, "data", shard_size=1)
    monkeypatch.setattr(disk, "rename", rename)
    save(["a", "b", "c"], "data", mode="w", shard_size=1)
    for command in ("convert", "repair"):
        assert main([command, str(tmp_path / "crashed"), str(tmp_path / command)]) == 0
        assert list(fastio.open(tmp_path / command)) == ["a", "b", "c"]
