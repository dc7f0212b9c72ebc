"""Bad arguments, bad results and failures: a clear error, and nothing lost."""

import os
import resource
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastio
from tests.saving.support import by_loop, documents, forking_pool, opens, records, uneven


def said(caught):
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("path", "options", "advice"),
    [
        ("out.fio", {"format": "parquet"}, "denies format="),
        ("out.fio", {"shard_size": "1GB"}, "no suffix"),
        ("out.parquet", {"part": (0, 2)}, "no suffix"),
        ("out.fio", {"executor": ThreadPoolExecutor()}, "no suffix"),
        ("out", {"executor": ThreadPoolExecutor(), "part": (0, 1)}, "not both"),
        ("out", {"resume": True, "overwrite": True}, "not both"),
        ("out", {"part": (2, 2)}, "0 <= i < n"),
        ("out", {"format": "csv"}, "'fio' or 'parquet'"),
        ("out.jsonl", {}, "suffix .jsonl"),
        ("out", {"batch_size": 0}, "batch_size"),
        ("out", {"jobs": 0}, "jobs"),
        ("out", {"executor": 4}, "Executor"),
        ("out", {"function": "tokenize"}, "function of a batch"),
        ("data.fio", {"overwrite": True}, "is also a source"),
    ],
)
def test_wrong_arguments_change_nothing(ds, tmp_path, path, options, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        ds.save(tmp_path / path, **options)
    assert os.listdir(tmp_path) == ["data.fio"]


@pytest.mark.parametrize(
    ("result", "kind", "cause"),
    [
        ({"a": [1, 2], "b": [1]}, ValueError, "'a' has 2, 'b' has 1"),
        ({"a": [1, "one"]}, ValueError, "'a' changes from number to text"),
        ({"a": "text"}, TypeError, "'a' must have a value for each record"),
        ({"a": np.float32(1)}, TypeError, "'a' must have a value for each record"),
        ({0: [1]}, TypeError, "must be a string"),
        ([{"a": 1}], TypeError, "columns by name"),
        (None, TypeError, "not NoneType"),
        ({"a": [object()]}, (TypeError, ValueError), "'a'"),
    ],
)
def test_a_bad_first_result_names_its_records_and_leaves_nothing(ds, to, result, kind, cause):
    with pytest.raises(kind, match=f"records 0 to 9 .*data.fio, record 0.*{cause}"):
        ds.save(function=lambda batch: result, batch_size=10, **to)
    assert os.listdir(to["path"].parent) == ["data.fio"]


@pytest.mark.parametrize("way", ["caller", "threads", "parts"])
@pytest.mark.parametrize(
    ("early", "late", "cause"),
    [
        ({"a": [1]}, {"a": ["1"]}, "from number to text"),
        ({"a": [[1]]}, {"a": [["1"]]}, "from list of number to list of text"),
        ({"a": np.ones((1, 2), "f4")}, {"a": np.ones((1, 2))}, r"\(float32\) to .*\(float64\)"),
        ({"a": [1]}, {"b": [1]}, r"from \['a'\] to \['b'\]"),
    ],
)
def test_types_may_not_change_between_batches(ds, folder, way, early, late, cause):
    def run(**how):
        ds.save(function=lambda b: late if b["n"][0] else early, batch_size=50, **folder, **how)

    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=f"50 to 99.*{cause}"):
        if way == "parts":
            run(part=(0, 2))
        run(**{"caller": {}, "threads": {"executor": pool}, "parts": {"part": (1, 2)}}[way])
    assert not opens(folder["path"])


def test_nulls_empty_lists_and_whole_numbers_leave_a_type_open(ds, to, monkeypatch):
    monkeypatch.setattr("fastio._saving.shard_files._ROW_GROUP_NBYTES", 1)

    def function(batch):
        n = batch["n"][0]
        return {"x": [n / 8 if n > 20 else n], "y": [["a"] if n > 40 else []], "z": [n or None]}

    saved = ds.save(function=function, batch_size=10, **to)
    assert records(saved) == by_loop(documents(100), function, 10)


@pytest.mark.parametrize("way", ["caller", "jobs", "pool"])
def test_a_functions_error_keeps_its_type_and_names_its_records(ds, tmp_path, way):
    def divide(batch):
        return {"x": [1 / (n - 57) for n in batch["n"]]}

    with forking_pool() as pool, pytest.raises(ZeroDivisionError) as caught:
        how = {"caller": {}, "jobs": {"jobs": 2}, "pool": {"executor": pool}}[way]
        ds.save(tmp_path / "out", divide, batch_size=10, **how)
    assert "in divide" in said(caught) and "records 50 to 59" in said(caught)
    with pytest.raises(fastio.CorruptDataError, match=r"did not finish.*resume=True"):
        fastio.open(tmp_path / "out")
    assert way == "pool" or len(fastio.open(tmp_path / "out", partial=True)) == 50


def test_a_killed_worker_is_an_error_and_a_resume_finishes(ds, folder, tmp_path):
    def function(batch):
        if 50 in batch["n"] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return uneven(batch)

    with forking_pool() as pool, pytest.raises(RuntimeError) as caught:
        ds.save(function=function, batch_size=5, executor=pool, **folder)
    assert "terminated abruptly" in said(caught) and "at records" in said(caught)
    assert not opens(folder["path"])
    result = ds.save(function=function, batch_size=5, resume=True, **folder)
    assert records(result) == by_loop(documents(100), uneven, 5)


def test_a_full_disk_names_the_file_and_a_resume_finishes(ds, to, monkeypatch):
    def noise(batch):
        return {"x": [np.random.default_rng(n).bytes(5000 if n > 60 else 1) for n in batch["n"]]}

    monkeypatch.setattr("fastio._saving.outputs.COMMIT_SECONDS", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (17_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*/out"):
            ds.save(function=noise, batch_size=10, **to)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not opens(to["path"])
    result = ds.save(function=noise, batch_size=10, resume=True, **to)
    assert records(result) == by_loop(documents(100), noise, 10)


def test_workers_that_do_not_share_the_disk_say_so(ds, tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *task):
            (tmp_path / "out" / "job.unfinished").unlink(missing_ok=True)
            return super().submit(*task)

    with Elsewhere() as executor, pytest.raises(FileNotFoundError, match="must share"):
        ds.save(tmp_path / "out", executor=executor)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_never_written_into(ds, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "data.parquet").write_text("mine")
    for how in ({"overwrite": True}, {"resume": True}, {"part": (0, 2)}):
        with pytest.raises(ValueError, match=r"holds data\.parquet"):
            ds.save(tmp_path / "mine", **how)
    assert os.listdir(tmp_path / "mine") == ["data.parquet"]
