"""Every way of running `ds.save` saves what a plain loop does."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio.dataset import reader_of
from tests.saving.support import Twice, by_loop, documents, forking_pool, opens, records, uneven


@pytest.mark.parametrize("seed", range(30))
def test_any_way_equals_a_plain_loop(save, tmp_path, seed):
    chance = random.Random(seed)
    source, batch_size = (
        documents(chance.choice([0, 1, 7, 64, 150])),
        chance.choice([1, 7, 16, 999]),
    )
    ds, path = fastio.open(save(source, "source", shard_size=15_000)), tmp_path / "out"
    function = chance.choice([uneven, uneven, None])
    options = {
        "batch_size": batch_size,
        "format": chance.choice(["fio", "parquet"]),
        "shard_size": chance.choice([None, 14_000]),
        "compression": chance.choice([None, "zstd"]),
    }
    way = ["caller", "file", "parts", "threads", "twice", "pool"][seed % 6]
    if way == "parts":
        count = chance.choice([1, 2, 5])
        for part in chance.sample(range(count), count):
            assert not opens(path)
            assert ds.save(path, function, part=(part, count), **options) is None
    elif way in ("caller", "file"):
        if way == "file":
            path, options["shard_size"] = path.with_suffix(f".{options['format']}"), None
        ds.save(path, function, **options)
    else:
        with {"threads": ThreadPoolExecutor, "twice": Twice, "pool": forking_pool}[way]() as pool:
            ds.save(path, function, executor=pool, **options)
    expected = by_loop(source, function, batch_size) if function else source
    assert records(fastio.open(path)) == expected
    assert path.is_file() or all(name.startswith("part-") for name in os.listdir(path))


def test_jobs_take_a_lambda_and_the_result_lines_up(ds, tmp_path):
    offset, source = 10, documents(100)
    function = lambda batch: {"m": [n + offset for n in batch["n"]], "pid": [os.getpid()] * 5}  # noqa: E731
    result = ds.save(tmp_path / "out", function, batch_size=5, jobs=2)
    assert len(set(result.column("pid").tolist()) - {os.getpid()}) == 2
    merged = fastio.merge([ds, result.select("m")])
    assert records(merged) == [{**record, "m": record["n"] + 10} for record in source]
    result = ds.save(tmp_path / "out.parquet", uneven, batch_size=7, jobs=3)
    assert records(result) == by_loop(source, uneven, 7)


def test_a_script_needs_no_guard_and_keeps_its_own_errors(program, save):
    text = """
        import sys, threading, time, fastio
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        class OddError(Exception): pass
        def check(batch):
            if batch["n"] == [2]:
                raise OddError("two")
            return batch
        print("began")
        try:
            fastio.open(sys.argv[1]).save("out", check, batch_size=1, jobs=2)
        except OddError as error:
            print(error.args[0].split()[0], len(fastio.open("out", partial=True)))
    """
    assert program(text, save(documents(9))) == "began\ntwo 2\n"


def test_a_task_that_runs_long_after_the_job_changes_nothing(ds, folder):
    executor = Twice()
    ds.save(function=uneven, batch_size=25, executor=executor, **folder)
    ds.subset(range(3)).save(overwrite=True, **folder)
    before = {path: path.read_bytes() for path in folder["path"].iterdir()}
    for task in executor.tasks:
        task()
    assert {path: path.read_bytes() for path in folder["path"].iterdir()} == before


def test_a_part_reads_only_its_share(save, tmp_path):
    seen = []
    ds = fastio.open(save(documents(100))).map(lambda record: seen.append(record["n"]) or record)
    ds.save(tmp_path / "out", uneven, batch_size=10, part=(1, 3))
    assert seen == list(range(40, 70))


def test_a_copy_keeps_keys_properties_and_metadata(tmp_path, to):
    with fastio.Saver(tmp_path / "source.fio", metadata={"a": 1, "b": np.arange(2)}) as saver:
        for n in range(5):
            saver.save({"n": n, "m": -n}, f"k{n}", properties=["odd"] * (n % 2))
    view = fastio.open(tmp_path / "source.fio").subset([3, 2]).select("n")
    copy = view.save(metadata={"a": 2}, **to)
    assert records(copy) == [{"n": 3}, {"n": 2}]
    assert (list(copy.keys), list(copy.properties)) == (["k3", "k2"], [["odd"], []])
    np.testing.assert_equal(copy.metadata, {"a": 2, "b": np.arange(2)})


def test_a_tables_lists_come_as_datasets_gives_them(tmp_path):
    table = pa.table({"ids": pa.array([[5, 6], [7]], pa.list_(pa.int8())), "y": [0.5, 1.5]})
    pq.write_table(table, tmp_path / "source.parquet")
    given = []
    ds = fastio.merge([fastio.open(tmp_path / "source.parquet"), {"x": np.eye(2)}]).subset([1, 0])
    ds.save(tmp_path / "out", lambda batch: given.append(batch) or {})
    assert repr([given[0]["ids"], given[0]["y"]]) == "[[[7], [5, 6]], [1.5, 0.5]]"
    assert given[0]["x"][0].tolist() == [0, 1]


@pytest.mark.parametrize("is_merged", [False, True])
def test_so_do_the_lists_inside_its_structs(tmp_path, is_merged):
    ds, given = fastio.open(pa.table({"s": [{"ids": [5, 6]}, {"ids": [7]}]})), []
    ds = fastio.merge([ds, {"x": np.eye(2)}]) if is_merged else ds
    ds.select("s.ids").save(tmp_path / "out", lambda batch: given.append(batch) or {})
    assert [ids + [0] for ids in given[0]["s.ids"]] == [[5, 6, 0], [7, 0]]  # noqa: RUF005


def test_collate_gives_batches_and_random_choices_go_by_the_record(save, tmp_path):
    from tests.images.support import jpeg

    ds = fastio.open(save({"jpg": jpeg(40, 30), "ids": [1] * n} for n in range(8)))
    ds = ds.map(lambda record, rng: {**record, "noise": rng.random()}, rng=True)
    rules = {"jpg": fastio.DecodeImage(8, "random"), "ids": fastio.Pad(lengths="count")}
    whole = ds.save(tmp_path / "whole", collate=rules, batch_size=4)
    for part in (1, 0):
        ds.save(tmp_path / "parts", collate=rules, batch_size=4, part=(part, 2))
    assert records(fastio.open(tmp_path / "parts")) == records(whole)
    assert [(len(one["ids"]), one["count"]) for one in whole] == [(n | 3, n) for n in range(8)]
    assert len({one["jpg"].tobytes() for one in whole}) == len(set(whole.column("noise"))) == 8


def test_a_function_may_use_its_arrays_again(ds, to):
    buffer = np.empty((10, 2), np.float32)

    def embed(batch):
        buffer[:] = np.array(batch["n"])[:, None]
        return {"vector": buffer, "first": pa.array(buffer.reshape(-1)[:10])}

    result = ds.save(function=embed, batch_size=10, **to)
    assert result.batch(range(100))["vector"].tolist() == [[n, n] for n in range(100)]
    assert result.column("first").tolist() == [n // 10 * 10 + n % 10 // 2 for n in range(100)]


def test_other_programs_read_a_folder_of_parquet_only_once_it_is_whole(ds, tmp_path):
    path, options = tmp_path / "out", {"batch_size": 50, "format": "parquet", "shard_size": 1}

    def double(batch):
        if 50 in batch["n"] and not (tmp_path / "mended").exists():
            raise KeyError
        return {"m": [2 * n for n in batch["n"]]}

    with pytest.raises(KeyError):
        ds.save(path, double, **options)
    with pytest.raises(pa.ArrowInvalid, match="unfinished"):
        pq.read_table(path)
    assert not opens(path / "*.parquet") and len(fastio.open(path, partial=True)) == 50
    (tmp_path / "mended").touch()
    for part in range(4):  # Two are empty.
        ds.save(tmp_path / "parts", double, part=(part, 4), **options)
    assert pq.read_table(tmp_path / "parts")["m"].to_pylist() == list(range(0, 200, 2))
    assert {pq.read_schema(one).names[0] for one in (tmp_path / "parts").iterdir()} == {"m"}


def test_a_terminal_gets_a_progress_bar(ds, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ds.save(tmp_path / "here")
    assert "Saving" in capsys.readouterr().err
    with ThreadPoolExecutor() as executor:
        ds.save(tmp_path / "there", executor=executor)
    assert "Saving" in capsys.readouterr().err


@pytest.mark.parametrize("function", [None, uneven])
def test_a_part_of_an_index_opens_few_other_shards(ds, folder, tmp_path, function):
    source = tmp_path / "source"
    for k in range(10):
        ds.save(source, batch_size=10, part=(k, 10), format=folder["format"])
    indexed = fastio.index(source, tmp_path / "index.fio")
    indexed.save(function=function, batch_size=10, part=(3, 5), **folder)
    ((files, _),) = reader_of(indexed).shard_sets()
    assert {6, 7} <= files._open.keys() <= {0, 6, 7}
