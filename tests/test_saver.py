import collections
import enum
import gc
import os
import signal
import subprocess
import sys
import threading
import types

import ml_dtypes
import numpy as np
import pytest

import fastio
from fastio._formats.fio import writer
from tests.oracles import PlainFio, assert_same
from tests.samples import DTYPES, VALUES, random_array, random_record, tokens


def read_unfinished(path):
    with pytest.warns(fastio.IncompleteFileWarning, match=path.name):
        return list(fastio.open(path))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_every_kind_of_field_comes_back_equal_and_of_its_type(save, io, compression):
    rng = np.random.default_rng(0)
    values = VALUES + [random_array(rng, dtype, (3, 20)) for dtype in DTYPES]
    records = [{"x": value, "nested": [[value]]} for value in values]
    path = save(records, compression=compression)
    assert_same(list(fastio.open(path, io=io)), records)
    assert_same(PlainFio(path).records, records)


@pytest.mark.parametrize("seed", range(4))
def test_random_records_survive_flushes_and_appends(tmp_path, io, seed):
    rng, path, records = np.random.default_rng(seed), tmp_path / "a.fio", []
    for _ in range(4):
        with fastio.Saver(path, "a", compression=[None, "zstd"][rng.integers(2)]) as saver:
            for _ in range(rng.integers(0, 900)):
                records.append(random_record(rng))
                saver.save(records[-1])
                if rng.random() < 0.003:
                    saver.flush()
            assert len(saver) == len(records)
    order = rng.permutation(len(records))
    assert_same(fastio.open(path, io=io).read(order), [records[k] for k in order])
    assert_same(PlainFio(path).records, records)


def test_more_schemas_than_the_directory_lists_go_in_their_frames(tmp_path, io):
    records = [{f"name{k}": np.arange(k % 5)} for k in range(writer.MAX_SCHEMAS + 50)]
    with fastio.Saver(tmp_path / "a.fio") as saver:
        for record in records:
            saver.save(record, key="last" if record is records[-1] else None)
    plain = PlainFio(tmp_path / "a.fio")
    assert plain.directory["inline"] and len(plain.directory["schemas"]) < len(records)
    ds = fastio.open(tmp_path / "a.fio", io=io)
    assert_same(list(ds), records)
    assert_same(plain.records, records)
    assert ds.index_of("last") == len(records) - 1
    assert ds.select(["name1033"]).batch([1033, 1033])["name1033"].tolist() == [[0, 1, 2]] * 2


def test_arrays_of_any_layout_and_tensors_are_saved_by_value(save):
    torch = pytest.importorskip("torch")
    grid = np.arange(24, dtype="f4").reshape(4, 6)
    tensor = torch.tensor(grid, requires_grad=True)
    given = [grid.T, grid[::-2, 1::2], np.broadcast_to(grid, (2, 4, 6)), tensor.T, tensor[0, 1]]
    expected = [*given[:3], grid.T, np.array(1, "f4"), grid.astype(ml_dtypes.bfloat16)]
    assert_same(fastio.open(save([[*given, tensor.bfloat16()]]))[0], expected)


def test_a_record_larger_than_the_write_buffer_keeps_its_place(save, io):
    big = np.random.default_rng(0).integers(0, 255, 3_000_001, dtype="u1")
    records = [{"a": 1}, {"a": big, "b": "x", "c": big[:700_000], "d": big[:600_000]}, {"a": 2}]
    assert_same(list(fastio.open(save(records), io=io)), records)


def test_other_mappings_are_saved_as_dicts(save):
    records = [collections.UserDict(a=1), types.MappingProxyType({"a": collections.Counter("x")})]
    assert_same(list(fastio.open(save(records))), [{"a": 1}, {"a": {"x": 1}}])


@pytest.mark.parametrize(
    "value",
    [
        object(),
        {1, 2},
        [1, [print]],
        np.array([None]),
        np.ma.masked_array([1, 2], [0, 1]),
        enum.IntEnum("Colour", "red").red,
        bytearray(b"x"),
        np.zeros(1, [("a", "O")]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_cannot_be_saved_names_its_field_and_costs_nothing(tmp_path, value):
    with fastio.Saver(tmp_path / "a.fio") as saver:
        saver.save({"ok": 0})
        with pytest.raises(TypeError, match=r"a\.fio, record 1: field 'bad'"):
            saver.save({"ok": 1, "bad": value})
        saver.save({"ok": 2})
    assert list(fastio.open(tmp_path / "a.fio")) == [{"ok": 0}, {"ok": 2}]


def test_names_keys_and_endless_nesting_are_refused(tmp_path):
    loop = []
    loop.append(loop)
    with fastio.Saver(tmp_path / "a.fio") as saver:
        with pytest.raises(TypeError, match="name must be a string"):
            saver.save({1: 2})
        with pytest.raises(TypeError, match="key"):
            saver.save(1, key=1.5)
        with pytest.raises(TypeError, match="properties"):
            saver.save(1, properties=[1])
        with pytest.raises(ValueError, match=r"field 'x'.*FASTIO_MAX_DEPTH"):
            saver.save({"x": loop})
        assert len(saver) == 0
    assert list(fastio.open(tmp_path / "a.fio")) == []


@pytest.mark.parametrize(
    "options",
    [{"mode": "r"}, {"compression": "gzip"}, {"shard_size": "big"}, {"part": (2, 2)}],
    ids=str,
)
def test_a_bad_option_creates_nothing(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fastio.Saver(tmp_path / "a.fio", **options)
    assert os.listdir(tmp_path) == []


def test_mode_x_refuses_and_mode_w_leaves_open_readers_alone(save, io):
    path = save([1, 2, 3])
    with pytest.raises(FileExistsError):
        fastio.Saver(path)
    old = fastio.open(path, io=io)
    save(["new"], mode="w")
    assert (list(old), list(fastio.open(path))) == ([1, 2, 3], ["new"])
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "name", ["x.parquet", "x.H5", "x.npy", "x.jsonl", "x.csv", "x.tar", "x.fio.gz", "x.arrow/"]
)
@pytest.mark.parametrize("options", [{}, {"mode": "w"}, {"mode": "a"}, {"part": (0, 2)}], ids=str)
def test_another_formats_suffix_is_refused(tmp_path, name, options):
    with pytest.raises(ValueError, match=r"x\..* would hold the \.fio format"):
        fastio.Saver(f"{tmp_path}/{name}", **options)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["x", "x.bin", "x.dat", "x.parquet.fio", "v1.5", "json"])
def test_a_suffix_that_promises_nothing_is_taken(save, name):
    assert list(fastio.open(save([1], name))) == [1]


def test_fio_data_under_another_suffix_is_still_appended_to(save, tmp_path):
    save([1]).rename(tmp_path / "x.npy")
    assert list(fastio.open(save([2], "x.npy", mode="a"))) == [1, 2]


def test_appending_merges_metadata_and_refuses_other_files(save, tmp_path):
    save([1], metadata={"a": 1, "b": np.arange(2)})
    ds = fastio.open(save([2], mode="a", metadata={"a": 2}))
    assert_same((list(ds), ds.metadata), ([1, 2], {"a": 2, "b": np.arange(2)}))
    (tmp_path / "notes").write_text("not a dataset")
    with pytest.raises(fastio.FormatError, match="notes"):
        fastio.Saver(tmp_path / "notes", "a")
    assert (tmp_path / "notes").read_text() == "not a dataset"


@pytest.mark.parametrize("mode", "xwa")
def test_a_second_saver_is_refused_even_after_a_reader_has_come_and_gone(tmp_path, mode):
    with fastio.Saver(tmp_path / "a.fio") as saver:
        saver.save(1)
        assert read_unfinished(tmp_path / "a.fio") == []
        with pytest.raises(BlockingIOError):
            fastio.Saver(tmp_path / "a.fio", mode)
        saver.flush()
        assert read_unfinished(tmp_path / "a.fio") == [1]
    assert list(fastio.open(tmp_path / "a.fio")) == [1]
    with pytest.raises(ValueError, match="closed"):
        saver.save(2)


def test_an_exception_or_a_dropped_saver_keeps_the_records_but_says_so(tmp_path):
    path = tmp_path / "a.fio"
    with pytest.raises(KeyError), fastio.Saver(path) as saver:
        saver.save(1)
        raise KeyError
    assert read_unfinished(path) == [1]
    fastio.Saver(path, "a").save(2)
    gc.collect()
    assert read_unfinished(path) == [1, 2]


def test_a_saver_commits_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_BYTES", 1 << 20)
    with fastio.Saver(tmp_path / "a.fio") as saver:
        for _ in range(25):
            saver.save(bytes(100_000))
        assert 10 <= len(read_unfinished(tmp_path / "a.fio")) < 25


def test_a_killed_saver_leaves_every_flushed_record(tmp_path):
    script = """if True:
        import fastio, os, sys
        saver = fastio.Saver(sys.argv[1])
        for k in range(5000):
            saver.save([k, bytes(1000)])
            if k == 1999:
                saver.flush()
        os.kill(os.getpid(), 9)"""
    path = tmp_path / "a.fio"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert [record[0] for record in read_unfinished(path)] == list(range(2000))
    with fastio.Saver(path, "a") as saver:
        saver.save([-1])
    assert [record[0] for record in PlainFio(path).records] == [*range(2000), -1]


def test_a_job_with_a_state_restarts_without_repeats(tmp_path):
    path = tmp_path / "a.fio"

    def job(stop_at):
        with fastio.Saver(path, "a", state={"line": 0}) as saver:
            for line in range(saver.state["line"], 10):
                saver.save(line)
                if line == stop_at:
                    raise InterruptedError
                if line % 3 == 0:
                    saver.flush(state={"line": line + 1})

    for stop_at in (0, 5, 8):
        with pytest.raises(InterruptedError):
            job(stop_at)
    with pytest.raises(fastio.CorruptDataError, match=r"a\.fio: the job .*partial=True"):
        fastio.open(path)
    assert list(fastio.open(path, partial=True)) == list(range(7))
    job(None)
    job(None)
    assert list(fastio.open(path)) == list(range(10))
    assert PlainFio(path).state == {"line": 10}


def test_a_state_is_required_where_it_was_given_and_must_cover_the_records(tmp_path):
    with fastio.Saver(tmp_path / "a.fio", state=0) as saver:
        saver.save(1)
        with pytest.raises(ValueError, match="state"):
            saver.flush()
        with pytest.raises(TypeError, match="JSON"):
            saver.flush(state={1, 2})
    with pytest.raises(ValueError, match="records after its last state"):
        fastio.Saver(tmp_path / "a.fio", "a", state=0)
    assert list(fastio.open(tmp_path / "a.fio")) == [1]
    with fastio.Saver(tmp_path / "b.fio") as saver, pytest.raises(ValueError, match="first state"):
        saver.flush(state=1)


def test_a_forked_child_neither_saves_nor_commits(tmp_path):
    with fastio.Saver(tmp_path / "a.fio") as saver:
        saver.save(1)
        if (pid := os.fork()) == 0:
            try:
                saver.close()
                saver.save(2)
            except ValueError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        assert read_unfinished(tmp_path / "a.fio") == []
    assert list(fastio.open(tmp_path / "a.fio")) == [1]


def test_threads_may_share_a_saver(tmp_path):
    with fastio.Saver(tmp_path / "a.fio", compression="zstd") as saver:
        threads = [
            threading.Thread(target=lambda k=k: [saver.save([k, bytes(900)]) for _ in range(1000)])
            for k in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    counts = collections.Counter(record[0] for record in fastio.open(tmp_path / "a.fio"))
    assert counts == dict.fromkeys(range(3), 1000)


def test_a_call_from_inside_a_save_is_refused_and_harms_nothing(tmp_path):
    class Meddling(collections.UserDict):
        def keys(self):
            assert len(saver) == 1
            for call in (saver.flush, saver.close, lambda: saver.save(0)):
                with pytest.raises(RuntimeError, match="inside one of its own calls"):
                    call()
            return ["x"]

    with fastio.Saver(tmp_path / "a.fio") as saver:
        saver.save({"x": 1})
        saver.save(Meddling(x=2, unlisted=3))
    assert list(fastio.open(tmp_path / "a.fio")) == [{"x": 1}, {"x": 2}]


def test_zstd_shrinks_what_it_can(save):
    records = [{"x": np.arange(5000) % 10}] * 20
    assert save(records, "b", compression="zstd").stat().st_size < save(records).stat().st_size / 9


def test_overhead_is_under_48_bytes_a_record(save):
    records = tokens(8200)  # just past a doubling, where the index has the most room to spare
    payload = sum(record["tokens"].nbytes + 8 for record in records)
    assert (save(records).stat().st_size - payload) / len(records) < 48
