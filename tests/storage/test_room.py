"""The cache's bound: what goes when, and what that costs."""

import contextlib
import gzip
import os
import random
import re
import shutil
import time

import pytest

import fastio
from fastio._storage import bulk
from fastio._storage import cache as caching
from fastio._storage.cache import contents, drafts, entries, locks, room
from tests.storage.test_cache import cache, taken, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("cache")

KIB = 1024


def put(name, kind="piece", nbytes=4 * KIB):
    with drafts.drafting(str(name), kind) as draft:
        draft.fill([bytes(nbytes)])
        draft.publish(f"{kind}-{entries.digest(name)}")
    now = time.time_ns()  # The kernel's own clock is too coarse to order them.
    os.utime(draft.path, ns=(now, now))
    return draft.path


def counted():
    return sum(item.nbytes for item in room.items())


def test_an_eviction_looks_only_at_what_it_evicts(monkeypatch):
    paths = [put(k) for k in range(1000)]
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(counted()))
    opened, censuses, real_open, census = [], [], locks.opened, room.Census
    monkeypatch.setattr(locks, "opened", lambda *a: opened.append(a[0]) or real_open(*a))
    monkeypatch.setattr(room, "Census", lambda most: censuses.append(most) or census(most))
    paths += [put(k) for k in range(1000, 1800)]
    is_there = list(map(os.path.exists, paths))
    assert is_there == sorted(is_there) and 900 < sum(is_there) < 1000
    assert sorted(set(opened) & set(paths)) == sorted(paths[: is_there.count(False)])
    assert len(censuses) == 1


def test_what_is_used_while_it_waits_in_the_queue_stays(monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(800 * KIB))
    paths = [put(k) for k in range(120)]
    time.sleep(0.02)
    assert room.mark_used(paths[50])
    paths += [put(k) for k in range(120, 180)]
    assert list(map(os.path.exists, paths[49:52])) == [False, True, False]


def test_the_count_is_never_too_low_and_a_count_ahead_corrects_it(cache, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(most := 600 * KIB))
    rng, paths, items = random.Random(0), [], contents.items

    def while_others_write():
        for item in items():
            yield item
            if rng.random() < 0.02:
                with monkeypatch.context() as patch:
                    patch.setattr(contents, "items", items)
                    put(f"meanwhile-{rng.random()}")

    for step in range(500):
        paths.append(put(step, rng.choice(["piece", "index"]), rng.randrange(30 * KIB)))
        if step % 7 == 0 and os.path.exists(path := rng.choice(paths)):
            os.unlink(path)
        if step % 97 == 0:
            with open(cache / ".fastio-ledger", "r+b") as ledger:
                ledger.seek(rng.randrange(48, 400))
                ledger.write(rng.randbytes(100))
        if room.is_count_due():
            with monkeypatch.context() as patch:
                patch.setattr(contents, "items", while_others_write)
                room.count_ahead()
            assert room.usage()[0] < counted() + 100 * KIB
        assert counted() <= room.usage()[0] <= most + 8 * KIB and taken(cache) <= most


def test_the_queue_names_nothing_outside_the_cache(cache, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(40 * KIB))
    put(0)
    mine = [tmp_path / f"piece-{'0' * 24}", cache / f"run-{'a' * 24}" / "model.pt"]
    with open(cache / ".fastio-ledger", "ab") as ledger:
        for path in mine:
            path.parent.mkdir(exist_ok=True)
            path.write_text("the user's own")
            ledger.write(b"\0" + f"9999999999.0/{os.path.relpath(path, cache)}".encode())
    paths = [put(k) for k in range(1, 10)]
    assert not os.path.exists(paths[0]) and all(path.exists() for path in mine)


def test_indexes_go_last_but_leave_data_half(monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(800 * KIB))
    indexes = [put(f"index {k}", "index") for k in range(40)]
    data = [put(k) for k in range(200)]
    assert all(map(os.path.exists, indexes)) and not os.path.exists(data[0])
    indexes += [put(f"index {k}", "index") for k in range(40, 200)]
    data = [put(k) for k in range(200, 400)]
    assert 45 <= sum(map(os.path.exists, indexes)) <= 50 and os.path.exists(indexes[-1])
    assert os.path.exists(put("large", nbytes=700 * KIB))


def test_a_disk_that_fills_before_the_bound_is_met_by_evicting(monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(10**12))
    monkeypatch.setattr(room, "_free_nbytes", lambda: max(400 * KIB - counted(), 0))
    paths = [put(k) for k in range(100)]
    assert os.path.exists(paths[-1]) and 200 * KIB < counted() < 400 * KIB


# Whole copies


def shards(folder, count):
    """Each unpacks to 100 KB."""
    folder.mkdir()
    for k in range(count):
        write(folder / f"{k:02}.jsonl.gz", [f'[{k}, "{"x" * 990}"]'] * 100, gzip.compress)
    return folder


def in_memory_nbytes():
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "memfd:fastio" in line]
    return sum(int(stop, 16) - int(start, 16) for start, stop in spans)


def test_compressed_shards_go_through_a_small_cache(tmp_path, cache, monkeypatch, io):  # noqa: F811
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "1500000")
    monkeypatch.setattr(caching.copies, "in_memory", None)
    ds = fastio.open(shards(tmp_path / "set", 40), io=io)
    for number in range(0, 4000, 50):
        assert ds[number][0] == number // 100 and taken(cache) <= 1_500_000


def test_no_shard_is_closed_while_all_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "2600000")
    ds = fastio.open(shards(tmp_path / "set", 20))
    expected = [[number // 100, "x" * 990] for number in range(0, 2000, 100)]
    assert ds.read(range(0, 2000, 100)) == expected == ds.read(range(0, 2000, 100))
    monkeypatch.setattr(caching.copies, "_copy", None)
    for k in [*range(20), *range(20)]:
        caching.make_way(at_once=True)
        assert ds[100 * k] == expected[k]


@pytest.mark.parametrize("trouble", ["full", "small"])
def test_copies_in_memory_keep_to_a_limit(tmp_path, monkeypatch, trouble):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    if trouble == "full":
        monkeypatch.setattr(os, "pwrite", full)
    else:
        monkeypatch.setenv("FASTIO_CACHE_BYTES", "50000")
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "650000")
    others = in_memory_nbytes()
    ds = fastio.open(shards(tmp_path / "set", 20))
    for number in range(0, 2000, 50):
        assert ds[number][0] == number // 100 and in_memory_nbytes() - others < 700_000
    said = "No space left.*FASTIO_CACHE_DIR" if trouble == "full" else "FASTIO_CACHE_BYTES"
    files = ds._reader.files
    with pytest.raises(OSError, match=rf"{said}.*FASTIO_MAX_UNPACKED_BYTES.*set/06\.jsonl\.gz"):
        [files.shard(k) for k in range(20)]  # as a batch holds them
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "3000000")
    assert len([files.shard(k) for k in range(20)]) == 20


def test_shards_that_open_together_take_turns_where_room_is_short(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "300000")
    monkeypatch.setattr(caching.copies, "in_memory", None)
    files = fastio.open(shards(tmp_path / "set", 12))._reader.files
    assert bulk.in_threads(lambda k: files.shard(k).count, range(12), True) == [100] * 12


def test_the_advice_suits_the_disk(monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", str(10**12))
    monkeypatch.setattr(room, "_free_nbytes", lambda: 10**9)
    assert room.capacity() == 10**9
    assert room.how_to_hold(5e8).endswith("FASTIO_CACHE_BYTES=500000000")
    assert re.search("FASTIO_CACHE_DIR .*cache has only 1,000.0 MB", room.how_to_hold(2e9))


@pytest.mark.parametrize("moment", ["before", "at the rename"])
def test_a_draft_that_took_the_place_of_a_deleted_one_is_not_published_for_it(moment, monkeypatch):
    rename = os.rename
    with contextlib.ExitStack() as others:

        def replace(*paths):
            shutil.rmtree(entries.folder())
            others.enter_context(drafts.drafting("file", "piece")).write(b"half")
            if paths:
                rename(*paths)

        with drafts.drafting("file", "piece") as draft:
            draft.fill([b"the whole"])
            if moment == "before":
                replace()
            else:
                monkeypatch.setattr(os, "rename", replace)
            with pytest.raises(entries.NotStoredError):
                draft.publish("piece-" + 24 * "0")
        left = [name.partition("-")[0] for name in os.listdir(entries.entry_of("file"))]
        assert left == (["draft"] if moment == "before" else [])
