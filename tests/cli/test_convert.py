import collections
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import lmdb
import numpy as np
import pytest

import fastio
from fastio._formats.fio.frames import Encoded
from fastio._saving import outputs
from fastio.cli import main

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
SHAPES = pytest.mark.parametrize("shape", [[], ["--shard-size", "40kB"]], ids=["file", "folder"])


def documents(count):
    return [
        {"n": k, "tokens": list(range(k, k + k % 50)), "text": f"é{k}", "more": {"a": [k, None]}}
        for k in range(count)
    ]


def passes_for_complete(path):
    try:
        fastio.open(path).close()
    except (fastio.FastioError, FileNotFoundError):
        return False
    return True


def snapshot(path):
    return {p: p.read_bytes() for p in [path, *path.glob("**/*")] if p.is_file()}


@SHAPES
@pytest.mark.parametrize("options", [[], ["--jobs", "3"], ["-j2", "--compression", "zstd"]])
def test_order_keys_and_properties_are_kept(run, gzjson, tmp_path, shape, options):
    records, dest = documents(3000), tmp_path / "dest"
    result = run("convert", gzjson(records), dest, *shape, *options)
    assert result == (0, f"{dest}: 3,000 records\n", "")
    assert dest.is_dir() == bool(shape)
    with fastio.open(dest) as ds:
        assert list(ds) == records
        assert ds.keys == [f"id-{k}" for k in range(3000)]
        assert ds.properties == [[f"p{k % 3}"] for k in range(3000)]
        assert ds.lengths("tokens").tolist() == [k % 50 for k in range(3000)]
        assert ds.batch([2, 1])["tokens"].tolist() == [[2, 3], [1, 0]]
    run("verify", dest)


def test_shards_keep_to_their_size(run, gzjson, tmp_path):
    run("convert", gzjson(documents(3000)), tmp_path / "dest", "--shard-size", "100kB", "-j2")
    sizes = [path.stat().st_size for path in sorted((tmp_path / "dest").glob("*.fio"))]
    assert len(sizes) > 3
    assert all(100_000 <= size < 115_000 for size in sizes[:-1])


def test_compression_makes_the_file_smaller_and_can_be_undone(run, save, tmp_path):
    source = save([{"x": np.zeros(300_000 * (k % 2), np.int64)} for k in range(6)])
    run("convert", source, tmp_path / "packed.fio", "--compression", "zstd", "-j2")
    run("convert", tmp_path / "packed.fio", tmp_path / "plain.fio", "-j2")
    assert (tmp_path / "packed.fio").stat().st_size < 20_000
    assert (tmp_path / "plain.fio").stat().st_size > 7_200_000
    np.testing.assert_equal(list(fastio.open(tmp_path / "plain.fio")), list(fastio.open(source)))


def test_sources_of_several_formats_are_joined_with_their_metadata(run, save, jsonl, tmp_path):
    first = save([{"n": 0}], keys=[b"raw"], metadata={"vocab": "gpt2"})
    run("convert", first, jsonl([{"n": 1}, {"n": 2}]), tmp_path / "dest.fio")
    ds = fastio.open(tmp_path / "dest.fio")
    assert list(ds) == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert (ds.metadata, ds.keys) == ({"vocab": "gpt2"}, [b"raw", None, None])


def test_all_of_a_folders_shards_are_checked_as_the_folder(run, refused, save, tmp_path):
    shards = sorted(save([0, 1, 2, 3], "shards", shard_size=1).iterdir())
    run("convert", shards[2], shards[0], tmp_path / "some.fio")
    assert list(fastio.open(tmp_path / "some.fio")) == [2, 0]
    shards.pop(1).unlink()
    assert "missing" in refused("convert", *shards, tmp_path / "all.fio", status=1)


def test_an_empty_source_gives_an_empty_dataset(run, gzjson, tmp_path):
    run("convert", gzjson([]), tmp_path / "dest", "--shard-size", "1MB", "-j2")
    assert len(fastio.open(tmp_path / "dest")) == 0


def test_records_with_more_schemas_than_a_file_lists(run, jsonl, tmp_path):
    records = [{f"name-{k}": [k]} for k in range(1500)]
    run("convert", jsonl(records), tmp_path / "dest.fio", "-j2")
    assert list(fastio.open(tmp_path / "dest.fio")) == records


def test_a_top_level_list_of_numbers_becomes_one_field(run, jsonl, tmp_path):
    records = [list(range(1000)), [7], [], [1, 2.5]]
    run("convert", jsonl(records), tmp_path / "once.fio")
    run("convert", tmp_path / "once.fio", tmp_path / "twice.fio")
    for name in ("once.fio", "twice.fio"):
        ds = fastio.open(tmp_path / name)
        assert (ds.fields, list(ds)) == ([0], records)
        assert ds.lengths(0).tolist() == [1000, 1, 0, 2]
        assert ds.batch([1, 2, 3]).tolist() == [[7, 0], [0, 0], [1, 2.5]]
        assert ds.batch([0, 2]).dtype == np.int64


def test_fields_are_chosen_by_name_or_position(run, refused, save, jsonl, tmp_path):
    run("convert", jsonl([{"a": 1, "b": 2, "7": 3}]), tmp_path / "named.fio", "--fields", "b,a")
    run("convert", tmp_path / "source.jsonl", tmp_path / "digits.fio", "--fields", "7")
    run("convert", save([(1, "x", 3)]), tmp_path / "placed.fio", "--fields", "2", "--fields", "0")
    assert fastio.open(tmp_path / "named.fio")[0] == {"b": 2, "a": 1}
    assert fastio.open(tmp_path / "digits.fio")[0] == {"7": 3}
    assert fastio.open(tmp_path / "placed.fio")[0] == (3, 1)
    line = refused("convert", tmp_path / "named.fio", tmp_path / "no", "--fields", "c", status=2)
    assert "no field 'c'" in line
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_empty_list_becomes_an_array_that_batches_with_the_others(run, jsonl, tmp_path, jobs):
    source = jsonl({"boxes": [[1, 2, 3, 4]] * n, "square": [[1] * n] * n} for n in (0, 3, 0, 1))
    run(
        "convert", source, tmp_path / "a.fio", "--array=boxes=float32", "--array=square", "-j", jobs
    )
    batch = fastio.open(tmp_path / "a.fio").batch(
        [0, 2, 3], {"boxes": fastio.Pack(), "square": fastio.Pad()}
    )
    assert (batch["boxes"].tolist(), batch["boxes"].dtype) == ([[1, 2, 3, 4]], np.float32)
    assert (batch["square"].tolist(), batch["square"].dtype) == ([[[0]], [[0]], [[1]]], np.int64)


def test_array_stores_nested_lists_as_arrays(run, jsonl, tmp_path):
    source = jsonl([{"X": [[1, 2.5]], "t": [1]}, {"X": [[3, 4], [5, 6]], "t": [65535, 2]}])
    run("convert", source, tmp_path / "dest.fio", "--array", "X=float32", "--array", "t=uint16")
    batch = fastio.open(tmp_path / "dest.fio").batch([0, 1])
    assert batch["X"].tolist() == [[[1, 2.5], [0, 0]], [[3, 4], [5, 6]]]
    assert (batch["X"].dtype, batch["t"].dtype) == (np.float32, np.uint16)


@pytest.mark.parametrize(
    ("value", "array", "cause"),
    [
        ([[1], [2, 3]], "x", "different lengths"),
        (["a"], "x", "more than numbers"),
        ([256], "x=uint8", "uint8 can't hold"),
        ([0.5], "x=int32", "int32 can't hold"),
        ([1e9], "x=float16", "float16 can't hold"),
    ],
)
def test_array_never_changes_a_value_silently(refused, jsonl, tmp_path, value, array, cause):
    source = jsonl([{"x": [1]}, {"x": value}])
    line = refused("convert", source, tmp_path / "dest.fio", "--array", array, status=1)
    assert f"{source}, record 1: field 'x'" in line
    assert cause in line


def pickled(path, values):
    with lmdb.open(str(path)) as env, env.begin(write=True) as transaction:
        for k, value in enumerate(values):
            transaction.put(b"%d" % k, pickle.dumps(value))
    return path


def test_pickles_run_only_when_allowed(run, refused, tmp_path):
    source = pickled(tmp_path / "db", [collections.UserDict(a=1)])
    assert "--allow-pickle" in refused("convert", source, tmp_path / "safe.fio", status=1)
    assert "--allow-pickle" in run("verify", source, status=1).out
    run("convert", source, tmp_path / "loaded.fio", "--allow-pickle")
    run("convert", source, tmp_path / "raw.fio", "--codec", "raw")
    assert list(fastio.open(tmp_path / "loaded.fio")) == [{"a": 1}]
    assert pickle.loads(fastio.open(tmp_path / "raw.fio")[0]) == {"a": 1}


def test_what_a_saver_refuses_is_stored_as_nearly_as_can_be(run, refused, tmp_path):
    source = pickled(tmp_path / "db", [{1: b"x"}, [np.array(["a", None], object)]])
    run("convert", source, tmp_path / "dest.fio")
    assert list(fastio.open(tmp_path / "dest.fio")) == [{1: b"x"}, [["a", None]]]
    source = pickled(tmp_path / "sets", [{"a": 1}, {"a": {1}}])
    line = refused("convert", source, tmp_path / "no.fio", "-j2", status=1)
    assert "record 1: field 'a': a value of type set" in line


def test_format_options_reach_the_reader(run, tmp_path):
    for name in ("cats/a.jpg", "cats/a.txt", "dogs/b.jpg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    options = ["--format", "files", "--pattern", "*.jpg", "--max-length", "3"]
    run("convert", tmp_path / "in", tmp_path / "dest.fio", *options)
    ds = fastio.open(tmp_path / "dest.fio")
    assert [(bytes(content), label) for content, label in ds] == [(b"cat", 0), (b"dog", 1)]
    assert (ds.keys, ds.metadata) == (["cats/a.jpg", "dogs/b.jpg"], {"classes": ["cats", "dogs"]})


def test_one_class_keeps_one_label(run, make, jsonl):
    for name, classes in {"a": ["cat"], "b": ["cat", "dog"], "c": ["dog", "emu"]}.items():
        make({f"{name}/{one}/0.txt": one for one in classes})
        run("convert", name, f"{name}.fio", "--format", "files")
    assert fastio.open(["a.fio", "b.fio"]).metadata == {"classes": ["cat", "dog"]}
    with pytest.raises(ValueError, match=r"b\.fio has the classes cat, dog, but .*c\.fio"):
        fastio.open(["b.fio", "c.fio"])
    for more in ([], [jsonl([1])]):
        run("convert", "a.fio", "b.fio", *more, "ab.fio", "--overwrite")
        assert fastio.open("ab.fio").metadata == {"classes": ["cat", "dog"]}
        assert main(["convert", "b.fio", "c.fio", *map(str, more), "bc.fio"])
        assert not os.path.exists("bc.fio")
    run("convert", "c", "bare.fio", "--format", "files", "--no-classes")
    assert [list(map(bytes, record)) for record in fastio.open("bare.fio")] == [[b"dog"], [b"emu"]]


@pytest.mark.skipif(not CORPUS.exists(), reason="the sample files are not here")
def test_every_command_takes_the_sample_files(run, tmp_path):
    samples = json.loads((CORPUS / "expected.json").read_text())
    samples = [s for s in samples if "records" in s and not s["options"]]
    samples = [s for s in samples if s["path"].split("/")[0] in fastio._formats.NAMES]
    assert len(samples) > 10
    for k, sample in enumerate(samples):
        source, dest = CORPUS / sample["path"], tmp_path / f"{k}.fio"
        run("convert", source, dest)
        for path in (source, dest):
            assert run("info", path, "--json").json["records"] == sample["records"]
            assert run("verify", path, "--json").json["records"] == sample["records"]
            run("info", path)
            run("head", path)
        everything = ["--json", "--keys", "-n", sample["records"]]
        assert run("head", dest, *everything).json == run("head", source, *everything).json


@SHAPES
def test_an_existing_destination_is_refused_unless_overwritten(
    run, refused, jsonl, tmp_path, shape
):
    dest = tmp_path / "dest"
    run("convert", jsonl(documents(900), "old.jsonl"), dest, *shape)
    before = snapshot(dest)
    assert "exists" in refused("convert", jsonl([{"n": 1}]), dest, *shape, status=2)
    assert snapshot(dest) == before
    for other in (shape, [] if shape else ["--shard-size", "1MB"], shape):
        run("convert", tmp_path / "source.jsonl", dest, "--overwrite", *other)
        assert (list(fastio.open(dest)), dest.is_dir()) == ([{"n": 1}], bool(other))


@SHAPES
def test_a_mistake_that_the_first_record_shows_costs_no_data(refused, run, jsonl, tmp_path, shape):
    source = jsonl([{"tokens": [1]}])
    run("convert", source, tmp_path / "old.fio")
    before = snapshot(tmp_path)
    for dest in ("old.fio", "new.fio"):
        options = ["--overwrite", "--array", "token", *shape]
        assert "'tokens'" in refused("convert", source, tmp_path / dest, *options, status=1)
    assert snapshot(tmp_path) == before


@SHAPES
@pytest.mark.parametrize("command", ["convert", "repair"])
def test_a_destination_named_like_another_format_is_refused(
    refused, save, tmp_path, shape, command
):
    assert ".fio format" in refused(command, save([1]), tmp_path / "a.h5", *shape, status=2)
    assert not (tmp_path / "a.h5").exists()


@SHAPES
@pytest.mark.parametrize("old_size", [None, 40_000])
def test_an_overwrite_that_fails_keeps_the_old_data(
    refused, save, jsonl, tmp_path, monkeypatch, shape, old_size
):
    monkeypatch.setattr(outputs, "COMMIT_BYTES", 1)
    dest, source = save(documents(900), "dest", shard_size=old_size), jsonl(documents(3000))
    source.write_text(source.read_text() + "{bad\n")
    before = snapshot(tmp_path)
    assert "record 3000" in refused("convert", source, dest, "--overwrite", *shape, status=1)
    assert snapshot(tmp_path) == before and len(os.listdir(tmp_path)) == 2


@SHAPES
@pytest.mark.parametrize("old_size", [None, 40_000])
@pytest.mark.parametrize("command", ["convert", "repair"])
def test_an_overwrite_that_is_interrupted_leaves_the_old_data_or_the_new(
    run, save, fsyncs, shape, old_size, command
):
    old, new = ([bytes([k]) * 30_000] * count for k, count in enumerate((4, 3)))
    source, dest = save(new), save(old, "dest", shard_size=old_size)
    fsyncs.left = 0
    run(command, source, dest, "--overwrite", *shape)
    found = []
    for k in range(1, 1 - fsyncs.left):
        fsyncs.left = 0
        dest = save(old, f"dest-{k}", shard_size=old_size)
        fsyncs.left = k
        run(command, source, dest, "--overwrite", *shape, status=130)
        found.append(list(fastio.open(dest)))
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert old in found and new in found


@pytest.mark.parametrize("options", [{}, {"shard_size": 1}, {"part": (0, 1)}], ids=str)
def test_unfinished_data_is_copied_only_with_partial(run, refused, tmp_path, options):
    source, dest = tmp_path / "source", tmp_path / "dest.fio"
    with pytest.raises(KeyError), fastio.Saver(source, **options) as saver:
        saver.save(1)
        saver.save(2)
        raise KeyError
    line = refused("convert", source, dest, status=1)
    assert "did not finish" in line and "--partial" in line and not dest.exists()
    assert run("verify", source, status=1).err.endswith("1 problem in 2 records\n")
    assert run("verify", source, "--partial").out.endswith("ok, 2 records\n")
    assert run("convert", source, dest, "--partial").err == ""
    assert list(fastio.open(dest)) == [1, 2]


@SHAPES
def test_a_repair_that_is_interrupted_does_not_open(run, save, tmp_path, monkeypatch, shape):
    def interrupt(*arguments):
        write_to(*arguments)
        raise KeyboardInterrupt

    write_to = Encoded.write_to
    monkeypatch.setattr(Encoded, "write_to", interrupt)
    run("repair", save(documents(900)), tmp_path / "dest", *shape, status=130)
    with pytest.raises(fastio.CorruptDataError, match="did not finish"):
        fastio.open(tmp_path / "dest")


def test_a_pickle_that_holds_itself_stops_only_what_would_copy_it(run, refused, tmp_path):
    looped, shared = [], []
    looped.append(looped)
    for _ in range(90):
        shared = [shared, shared]
    source = pickled(tmp_path / "db", [{"a": looped}, {"a": shared}])
    for name in ("info", "head", "verify"):
        run(name, source)
    assert f"{source}, record 0" in run("head", source, "--json", status=1).err
    assert "record 0" in refused("convert", source, tmp_path / "dest.fio", status=1)


def test_overwrite_never_destroys_a_source(run, refused, save, tmp_path):
    file, folder = save([1]), save([1, 2], "shards", shard_size=1)
    os.link(file, tmp_path / "hard.fio")
    os.symlink(folder, tmp_path / "soft")
    shard = min(folder.glob("*.fio"))
    before = snapshot(tmp_path)
    for source, dest in [
        (file, file),
        (file, tmp_path / "hard.fio"),
        (tmp_path / "d*.fio", file),
        (folder, tmp_path / "soft"),
        (folder, shard),
        (shard, folder),
        (folder / "*.fio", tmp_path / "soft"),
        (folder, folder / "new.fio"),
    ]:
        for options in (["--overwrite"], ["--resume"], ["--overwrite", "--shard-size", "1MB"]):
            assert "source" in refused("convert", source, dest, *options, status=2)
    assert snapshot(tmp_path) == before


def test_overwrite_never_destroys_what_is_not_fio(run, refused, save, jsonl, tmp_path):
    source, other = jsonl([{"n": 1}]), jsonl([{"n": 2}], "other.jsonl")
    folder = save([1, 2], "shards", shard_size=1)
    (folder / "README.md").write_text("mine")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("mine")
    before = snapshot(tmp_path)
    assert "not a .fio" in refused("convert", source, other, "--overwrite", status=2)
    assert "not a .fio" in refused("convert", source, other, status=2)
    assert "README.md" in refused("convert", source, folder, "--overwrite", status=2)
    sharded = ["--overwrite", "--shard-size", "1MB"]
    assert "cat.jpg" in refused("convert", source, tmp_path / "photos", *sharded, status=2)
    assert snapshot(tmp_path) == before
    run("convert", source, folder, *sharded)
    assert ((folder / "README.md").read_text(), len(fastio.open(folder))) == ("mine", 1)


@SHAPES
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_bad_record_leaves_the_destination_incomplete(
    refused, gzjson, spoil, tmp_path, shape, jobs
):
    source = gzjson(documents(1000))
    start = int((source / "index.txt").read_text().splitlines()[900].split("\t")[1])
    spoil(source / "data.bin", start + 20)
    line = refused("convert", source, tmp_path / "dest", "-j", jobs, *shape, status=1)
    assert "data.bin, record 900" in line
    assert not passes_for_complete(tmp_path / "dest")


@SHAPES
def test_resume_checks_the_job_and_changes_nothing_if_it_differs(
    run, refused, save, jsonl, tmp_path, shape
):
    source, dest = jsonl(documents(900)), tmp_path / "dest"
    resume = [dest, "--resume", *shape]
    run("convert", source, *resume)
    before = snapshot(dest)
    assert "already complete" in run("convert", source, *resume, "-j2").out
    assert "--fields" in refused("convert", source, *resume, "--fields", "n", status=2)
    assert "zstd" in refused("convert", source, *resume, "--compression", "zstd", status=2)
    assert "--shard-size" in refused("convert", source, *resume, "--shard-size=9MB", status=2)
    assert "sources" in refused("convert", source, source, *resume, status=2)
    jsonl(documents(900)[::-1])
    os.utime(source, (1, 1))
    assert "changed" in refused("convert", source, *resume, status=2)
    assert snapshot(dest) == before
    assert "not begun by" in refused("convert", source, save([1]), "--resume", status=2)


@SHAPES
def test_resume_after_an_interrupt_at_any_sync(run, gzjson, tmp_path, monkeypatch, fsyncs, shape):
    records = [{"n": k, "text": "x" * 30_000} for k in range(12)]
    source = gzjson(records)
    monkeypatch.setattr(outputs, "COMMIT_BYTES", 1)
    run("convert", source, tmp_path / "whole", *shape)
    syncs, resumed = -fsyncs.left, 0
    for k in range(1, syncs + 1):
        fsyncs.left, dest = k, tmp_path / f"dest-{k}"
        assert run("convert", source, dest, *shape, status=130).err.endswith("interrupted\n")
        assert not passes_for_complete(dest) or len(fastio.open(dest)) == 12
        resumed += "resumed at" in run("convert", source, dest, "--resume", *shape).out
        assert list(fastio.open(dest)) == records
    assert resumed > 3


# The command, made to commit often and to stand still once it has saved something.
STALLING = """
import sys
from fastio._formats.fio.frames import Encoded
from fastio._saving import outputs
from fastio.cli import main
outputs.COMMIT_BYTES = 1
write_to = Encoded.write_to
def stall(encoded, writer):
    committed = writer.count
    write_to(encoded, writer)
    if committed > 1000:
        Encoded.write_to = write_to
        print("stalled", flush=True)
        sys.stdin.readline()
Encoded.write_to = stall
sys.exit(main(sys.argv[1:]))
"""


def running_in_group(group):
    stats = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats.append((int(path.parent.name), path.read_text().rpartition(")")[2].split()))
        except OSError:  # It has ended.
            continue
    return [pid for pid, stat in stats if int(stat[2]) == group and stat[0] != "Z"]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers through /proc")
@SHAPES
@pytest.mark.parametrize("blow", ["ctrl-c", "kill", "kill a worker"])
def test_no_worker_outlives_a_blow_and_resume_finishes(run, jsonl, tmp_path, shape, blow):
    records = documents(30_000)
    source, dest = jsonl(records), tmp_path / "dest"
    arguments = ["convert", source, dest, "-j2", *(["--shard-size", "300kB"] if shape else [])]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, *arguments],
        **pipes,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "stalled\n"
        workers = set(running_in_group(process.pid)) - {process.pid}
        assert len(workers) == 2
        if blow == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid if blow == "kill" else min(workers), signal.SIGKILL)
        _, said = process.communicate(timeout=60)
    assert (process.returncode, said.strip().partition(", at record")[0]) == {
        "ctrl-c": (130, "fastio: interrupted"),
        "kill": (-9, ""),
        "kill a worker": (1, "fastio: a worker process ended by signal 9"),
    }[blow]
    deadline = time.monotonic() + 20
    while running_in_group(process.pid):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not passes_for_complete(dest)
    assert "resumed at" in run(*arguments, "--resume").out
    assert fastio.open(dest).read(range(30_000)) == records


def test_resume_after_the_disk_refuses_a_write(run, jsonl, tmp_path):
    records = documents(20_000)
    source, dest = jsonl(records), tmp_path / "dest.fio"
    fastio.open(source).close()  # Its index is cached now, so only DEST is written.
    often = STALLING.replace("committed > 1000", "False")
    failed = subprocess.run(
        [sys.executable, "-c", often, "convert", source, dest, "-j2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (failed.returncode, failed.stderr) == (1, f"fastio: {dest}: File too large\n")
    assert not passes_for_complete(dest)
    assert "resumed at" in run("convert", source, dest, "--resume").out
    assert fastio.open(dest).read(range(20_000)) == records
