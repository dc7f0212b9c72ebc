import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fastio
from fastio import CorruptDataError, IncompleteFileWarning, Saver

SIZE = 20_000  # room for eight records


def record(number):
    return {"n": number, "tokens": np.full(500, number, "u2")}


def fill(folder, numbers, mode="x", shard_size=SIZE, **options):
    with Saver(folder, mode, shard_size=shard_size, **options) as saver:
        for number in numbers:
            saver.save(record(number), key=f"key-{number}")
    return len(saver)


def fill_part(folder, part, parts):
    return fill(folder, range(100 * part, 100 * part + 20), part=(part, parts))


def numbers_in(source, **options):
    with fastio.open(source, **options) as ds:
        return [found["n"] for found in ds]


def unfinished(folder, is_job=True):
    if not is_job:
        with pytest.warns(IncompleteFileWarning):
            return numbers_in(folder)
    with pytest.raises(CorruptDataError, match=r"did not finish.*partial=True"):
        fastio.open(folder)
    return numbers_in(folder, partial=True)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shards"


@pytest.fixture
def parts(folder):
    """Three parts of three shards each, and the numbers in them."""
    for part in (2, 0, 1):
        fill_part(folder, part, 3)
    assert len(os.listdir(folder)) == 9
    return [100 * part + k for part in range(3) for k in range(20)]


def test_shards_read_as_one_dataset(folder, io):
    assert fill(folder, range(100), metadata={"vocab": "gpt2"}) == 100
    shards = sorted(folder.iterdir())
    assert all(SIZE <= shard.stat().st_size < SIZE + 3000 for shard in shards[:-1])
    ds = fastio.open(folder, io=io)
    assert ds.batch([99, 0, 50])["tokens"][:, 0].tolist() == [99, 0, 50]
    assert (ds.index_of("key-77"), ds.metadata) == (77, {"vocab": "gpt2"})
    assert ds.lengths("tokens").tolist() == [500] * 100
    assert [n for shard in shards for n in numbers_in(shard)] == list(range(100))


@pytest.mark.parametrize(("count", "shards"), [(0, 1), (1, 1), (3, 3)])
def test_a_shard_is_begun_only_for_a_record_and_takes_at_least_one(folder, count, shards):
    fill(folder, range(count), shard_size=1)
    assert (numbers_in(folder), len(os.listdir(folder))) == (list(range(count)), shards)


def test_mode_x_refuses_what_exists_and_leaves_no_trace(folder, tmp_path):
    fill(folder, range(20))
    (tmp_path / "file").write_text("mine")
    before = sorted(tmp_path.glob("**/*"))
    for path in (folder, tmp_path, tmp_path / "file"):
        with pytest.raises(FileExistsError):
            Saver(path, shard_size=SIZE)
    with pytest.raises(NotADirectoryError, match="need a folder"):
        Saver(tmp_path / "file", "w", shard_size=SIZE)
    assert sorted(tmp_path.glob("**/*")) == before


def test_mode_w_replaces_only_the_shards_and_disturbs_no_reader(folder):
    fill(folder, range(40))
    (folder / "README.md").write_text("mine")
    old = fastio.open(folder, io="mmap")
    fill(folder, [7], "w")
    assert sorted(os.listdir(folder)) == ["README.md", "part-00000-of-00001-000000.fio"]
    assert (numbers_in(folder), old[39]["n"]) == ([7], 39)


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_folder_that_could_never_open_is_refused_at_the_start(save, tmp_path, mode):
    save([1], "other.fio")
    with pytest.raises(FileExistsError, match=r"other\.fio"):
        Saver(tmp_path, mode, shard_size=SIZE)


def test_mode_a_creates_then_fills_the_last_shard(folder, tmp_path):
    assert [fill(folder, range(k, k + 5), "a") for k in range(0, 20, 5)] == [5, 10, 15, 20]
    assert numbers_in(folder) == list(range(20))
    assert len(os.listdir(folder)) == 3
    with pytest.raises(ValueError, match="append to its folder"):
        Saver(min(folder.iterdir()), "a")


def test_an_append_changes_the_metadata_as_it_does_in_one_file(folder, tmp_path):
    for path, size in ((folder, SIZE), (tmp_path / "one.fio", None)):
        fill(path, range(20), shard_size=size, metadata={"version": 1, "vocab": "gpt2"})
        fill(path, range(20), "a", size, metadata={"version": 2})
        fill(path, range(20), "a", size)
        assert fastio.open(path).metadata == {"version": 2, "vocab": "gpt2"}
    assert fastio.open(max(folder.iterdir())).metadata == {"version": 2, "vocab": "gpt2"}


def test_parts_read_in_order_whatever_order_they_were_saved_in(folder, parts):
    assert numbers_in(folder) == parts


def test_mode_len_and_lock_concern_one_part(folder, parts):
    with pytest.raises(FileExistsError):
        fill_part(folder, 1, 3)
    for shard in folder.glob("part-00001-*"):
        shard.unlink()
    with Saver(folder, "a", part=(0, 3)) as first, Saver(folder, "w", part=(1, 3)) as second:
        assert (len(first), len(second)) == (20, 0)
        for mode in "xwa":
            with pytest.raises(BlockingIOError):
                Saver(folder, mode, part=(0, 3))
        first.save(record(20))
        second.save(record(111))
    assert numbers_in(folder) == [*range(21), 111, *parts[40:]]


@pytest.mark.parametrize("mode", "xw")
def test_a_finished_part_is_replaced_only_once_its_files_are_removed(folder, parts, mode):
    with pytest.raises(FileExistsError, match=r"remove the folder.*part-00001-of-00003-\*\.fio"):
        Saver(folder, mode, part=(1, 3))
    assert numbers_in(folder) == parts and len(os.listdir(folder)) == 9
    for shard in folder.glob("part-00001-of-00003-*.fio"):
        shard.unlink()
    fill(folder, [7], mode, part=(1, 3))
    assert numbers_in(folder) == [*parts[:20], 7, *parts[40:]]


def test_mode_w_replaces_a_part_that_failed(folder):
    fill_part(folder, 1, 2)
    with pytest.raises(KeyError), Saver(folder, part=(0, 2), shard_size=1) as saver:
        saver.save(record(0))
        saver.save(record(1))
        raise KeyError
    fill(folder, [7], "w", part=(0, 2))
    assert numbers_in(folder) == [7, *range(100, 120)]


def test_another_number_of_parts_needs_mode_w(folder, parts):
    for mode in "xa":
        with pytest.raises(ValueError, match="one of 3 parts, not of 2"):
            Saver(folder, mode, part=(0, 2))
    fill(folder, [1], "w", part=(1, 2))
    with pytest.raises(CorruptDataError, match="part 0 of 2 is missing"):
        fastio.open(folder)
    fill(folder, [0], "w", part=(0, 2))
    assert numbers_in(folder) == [0, 1]


def test_one_unfinished_part_makes_the_folder_incomplete(folder, parts):
    with Saver(folder, "a", part=(1, 3)):
        assert unfinished(folder) == parts


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_process_pool_fills_one_folder(folder, start):
    with ProcessPoolExecutor(2, multiprocessing.get_context(start)) as pool:
        assert list(pool.map(fill_part, [folder] * 12, range(12), [12] * 12)) == [20] * 12
    assert numbers_in(folder) == [100 * part + k for part in range(12) for k in range(20)]


RANK = """
import os, sys, fastio
part = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
with fastio.Saver(sys.argv[1], part=part, shard_size=1) as saver:
    for k in range(3):
        saver.save({"n": 10 * part[0] + k})
"""


def test_torchrun_ranks_fill_one_folder(folder, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "rank.py").write_text(RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *local, tmp_path / "rank.py", folder], check=True, timeout=120)
    assert numbers_in(folder) == [0, 1, 2, 10, 11, 12]


def test_any_missing_shard_is_named(folder, parts, tmp_path):
    for shard in list(folder.iterdir()):
        rest = sorted(set(parts) - set(numbers_in(shard)))
        shard.rename(tmp_path / "aside")
        for source in (folder, folder / "*.fio", folder / "*", folder / "**", [folder]):
            with pytest.raises(CorruptDataError, match="is missing") as caught:
                fastio.open(source)
            assert caught.value.path == str(shard) and "partial=True" in str(caught.value)
            assert numbers_in(source, partial=True) == rest
        with pytest.raises(CorruptDataError, match="is missing"):
            Saver(folder, "a", part=(int(shard.name[5:10]), 3))
        (tmp_path / "aside").rename(shard)


@pytest.mark.parametrize("part", range(3))
def test_a_missing_part_is_named_unless_it_is_excluded(folder, parts, part):
    for shard in folder.glob(f"part-0000{part}-*"):
        shard.unlink()
    for source in (folder, folder / "*.fio"):
        with pytest.raises(CorruptDataError, match=f"part {part} of 3 is missing"):
            fastio.open(source)
    rest = [n for n in parts if n // 100 != part]
    assert numbers_in(folder, exclude=f"part-0000{part}-*") == rest
    assert numbers_in(sorted(folder.iterdir())) == numbers_in(folder, partial=True) == rest


def test_globs_and_exclude_choose_shards(folder, parts):
    assert numbers_in(folder / "*.fio") == parts
    assert numbers_in(folder / "part-00001-*") == parts[20:40]
    for shard in folder.iterdir():
        left_out = numbers_in(shard)
        assert numbers_in(folder, exclude=shard.name) == [n for n in parts if n not in left_out]
    assert numbers_in(folder, exclude="*-00000[12].fio") == [n for n in parts if n % 100 < 8]


def test_shards_of_another_run_and_copies_are_refused(folder, parts, tmp_path):
    name = "part-00001-of-00003-000001.fio"
    shutil.copy(folder / name, folder / "copy.fio")
    with pytest.raises(CorruptDataError, match="same shard"):
        fastio.open(folder / "*.fio")
    (folder / "copy.fio").unlink()
    fill_part(tmp_path / "other", 1, 3)
    shutil.copy(tmp_path / "other" / name, folder)
    for partial in (False, True):
        with pytest.raises(CorruptDataError, match="two runs"):
            fastio.open(folder, partial=partial)


def test_renamed_shards_keep_their_order(folder, parts):
    for k, shard in enumerate(sorted(folder.iterdir(), reverse=True)):
        shard.rename(folder / f"{k}.fio")
    assert numbers_in(folder) == parts


def test_with_a_state_new_shards_appear_only_at_a_flush(folder):
    with Saver(folder, shard_size=SIZE, state=0) as saver:
        for stop in (3, 40, 41, 70):
            start = len(saver)
            for number in range(start, stop):
                saver.save(record(number))
            assert unfinished(folder) == list(range(start))
            saver.flush(state=stop)
            assert unfinished(folder) == list(range(stop))
    assert numbers_in(folder) == list(range(70))
    with Saver(folder, "a", shard_size=SIZE, state=0) as saver:
        assert saver.state == 70


def test_records_after_the_last_state_stop_a_restart(folder):
    fill(folder, range(20), state=0)
    with pytest.raises(ValueError, match="after its last state"):
        Saver(folder, "a", shard_size=SIZE, state=0)
    assert numbers_in(folder) == list(range(20))


@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_keeps_failing_saves_each_record_once(folder, seed):
    chance, failures = random.Random(seed), 0
    while True:
        try:
            with Saver(folder, "a", shard_size=SIZE, state={"next": 0}) as saver:
                assert len(saver) == saver.state["next"]
                for number in range(len(saver), 120):
                    saver.save(record(number))
                    if chance.random() < 0.05:
                        raise InterruptedError
                    if chance.random() < 0.1:
                        saver.flush(state={"next": number + 1})
            break
        except InterruptedError:
            failures += 1
    assert failures
    assert numbers_in(folder) == list(range(120))
    assert len(os.listdir(folder)) == len(list(folder.glob("*.fio"))) <= 18


@pytest.mark.parametrize("then", ["leave", "close", "go on"])
@pytest.mark.parametrize("state", [None, 0])
def test_ctrl_c_in_a_change_of_shards_loses_nothing(tmp_path, fsyncs, then, state):
    for sync in range(1, 100):
        folder, fsyncs.left = tmp_path / str(sync), 0
        saver = Saver(folder, shard_size=SIZE, state=state)
        fsyncs.left = sync
        try:
            while len(saver) < 20:
                saver.save(record(len(saver)))
        except KeyboardInterrupt:
            pass
        else:
            fsyncs.left = 0
            saver.close()
            break
        while then == "go on" and len(saver) < 30:
            saver.save(record(len(saver)))
        if then == "leave":
            saver.__exit__(KeyboardInterrupt)
            kept = len(saver) if state is None else 0
            assert unfinished(folder, is_job=state is not None) == list(range(kept))
        else:
            saver.close()
            assert numbers_in(folder) == list(range(len(saver)))
    assert 5 < sync < 99


def test_a_reader_always_finds_a_whole_prefix_while_shards_are_added(folder):
    fill(folder, [])
    writer = multiprocessing.get_context("fork").Process(
        target=fill, args=(folder, range(400), "a")
    )
    writer.start()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IncompleteFileWarning)
        while writer.is_alive():
            found = numbers_in(folder)
            assert found == list(range(len(found)))
            writer.join(0.005)
    assert numbers_in(folder) == list(range(400))
