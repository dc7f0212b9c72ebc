"""A job's output does not open until it is finished. A plain saver's opens with a warning."""

import pickle

import pytest

import fastio
from fastio import CorruptDataError, IncompleteFileWarning, Saver
from fastio._formats.fio import writer

JOBS = [{"state": 0}, {"state": 0, "shard_size": 1}, {"part": (0, 1)}]


def crash(path, records, **options):
    with pytest.raises(KeyError), Saver(path, "a", **options) as saver:
        for record in records:
            saver.save(record)
            saver.flush(options.get("state"))
        raise KeyError
    return path


def assert_refused(source, records):
    with pytest.raises(CorruptDataError, match=r"data.*did not finish.*partial=True"):
        fastio.open(source)
    ds = fastio.open(source, partial=True)
    assert list(ds) == list(pickle.loads(pickle.dumps(ds))) == records


@pytest.mark.parametrize("options", JOBS, ids=str)
@pytest.mark.parametrize("records", [[], [1, 2]])
def test_a_job_opens_once_it_is_closed(tmp_path, options, records):
    path = crash(tmp_path / "data", records, **options)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for source in (path, files, path / "*.fio" if path.is_dir() else tmp_path / "d*"):
        assert_refused(source, records)
    Saver(path, "a", **options).close()
    assert list(fastio.open(path)) == records


def test_one_unfinished_file_keeps_a_folder_of_files_from_opening(save, tmp_path):
    save([0], "data-0.fio")
    crash(tmp_path / "data-1.fio", [1], state=0)
    assert_refused(tmp_path, [0, 1])


@pytest.mark.parametrize("shape", [{}, {"shard_size": 1}], ids=str)
def test_a_plain_saver_that_fails_too_does_not_end_a_job(tmp_path, shape):
    path = crash(tmp_path / "data", [1], state=0, **shape)
    assert_refused(crash(path, [2, 3], **shape), [1, 2, 3])


@pytest.mark.parametrize("records", [[], [2]])
def test_a_plain_append_to_a_finished_job_opens_after_a_crash(save, records):
    path = crash(save([1], state=0), records)
    with pytest.warns(IncompleteFileWarning):
        assert list(fastio.open(path)) == [1, *records]
    assert list(fastio.open(path, partial=True)) == [1, *records]


def test_workers_read_on_while_a_later_job_appends(save):
    path = save([1], "data", part=(0, 1))
    pickled = pickle.dumps(fastio.open(path))
    crash(path, [2], part=(0, 1))
    assert list(pickle.loads(pickled)) == [1]


def test_a_job_of_the_first_release_is_known_without_its_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(writer.Settings, "flags", 0)
    assert_refused(crash(tmp_path / "data.fio", [1], state=0), [1])
    Saver(tmp_path / "data", part=(1, 2)).close()
    assert_refused(crash(tmp_path / "data", [1], part=(0, 2)), [1])
    with pytest.warns(IncompleteFileWarning):
        assert list(fastio.open(crash(tmp_path / "plain.fio", [1]))) == [1]
