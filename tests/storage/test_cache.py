import gzip
import os
import pickle
import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
import zstandard

import fastio
from fastio._codecs import inflate, lines
from fastio.cli import main


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write(path, values, pack=bytes):
    path.write_bytes(pack("".join(f"{value}\n" for value in values).encode()))
    return path


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_second_open_neither_scans_nor_unpacks(tmp_path, cache, monkeypatch, pack):
    path = write(tmp_path / "a", range(9), pack)
    fastio.open(path)
    monkeypatch.delattr(lines, "blocks")
    monkeypatch.delattr(inflate, "stream")
    assert list(fastio.open(path)) == list(range(9))
    assert sorted(os.listdir(tmp_path)) == ["a", "cache"]


def test_the_folder_follows_the_xdg_rules(tmp_path, monkeypatch):
    path = write(tmp_path / "a", [1])
    monkeypatch.delenv("FASTIO_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for setting, folder in [("", "home/.cache"), (tmp_path / "xdg", "xdg")]:
        monkeypatch.setenv("XDG_CACHE_HOME", str(setting))
        fastio.open(path)
        assert len(list((tmp_path / folder / "fastio").glob("a-*"))) == 1


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path, cache):
    path = write(tmp_path / "a", [1, 23])
    status = path.stat()
    fastio.open(path)
    write(path, [12, 3])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(fastio.open(path)) == [12, 3]


def test_a_new_version_replaces_the_unpacked_copy(tmp_path, cache):
    for version in range(3):
        assert list(fastio.open(write(tmp_path / "a", [version], gzip.compress))) == [version]
    assert len(list(cache.glob("*/unpack*"))) == 1


def test_a_damaged_index_or_a_cut_copy_is_made_again(tmp_path, cache):
    path = write(tmp_path / "a", range(5), gzip.compress)
    fastio.open(path).close()
    index = max(cache.glob("*/index-*"), key=os.path.getsize)
    [copy] = cache.glob("*/unpacked*")
    whole = index.read_bytes()
    for at in range(len(whole)):
        for broken in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            index.write_bytes(broken)
            assert list(fastio.open(path)) == list(range(5))
    os.truncate(copy, 4)
    assert list(fastio.open(path)) == list(range(5))


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_memory_stands_in_for_a_folder_that_cannot_be_written(tmp_path, cache, io):
    cache.write_text("a file, which stops even root")
    datasets = [fastio.open(write(tmp_path / str(n), [n], gzip.compress), io=io) for n in range(3)]
    datasets.append(pickle.loads(pickle.dumps(datasets.pop(0))))
    assert [ds[0] for ds in datasets] == [1, 2, 0]


def test_memory_stands_in_for_a_disk_that_fills(tmp_path, cache, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert list(fastio.open(write(tmp_path / "a", [1, 2], gzip.compress))) == [1, 2]
    assert not list(cache.glob("*/unpack*"))


def test_on_disk_only_a_likely_bomb_meets_the_limit(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("FASTIO_MAX_UNPACKED_BYTES", "1000")
    usual = write(tmp_path / "usual", random.Random(0).sample(range(10**6), 5000), gzip.compress)
    bomb = write(tmp_path / "bomb", [0] * 10**6, inflate.gzip)
    with pytest.raises(fastio.FormatError, match=r"bomb: .*FASTIO_MAX_UNPACKED_BYTES"):
        fastio.open(bomb)
    assert not list(cache.glob("*/unpack*"))
    assert len(fastio.open(usual)) == 5000
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(bomb))
    with pytest.raises(fastio.FormatError, match="FASTIO_CACHE_DIR"):
        fastio.open(usual)


def test_ranks_that_start_together_share_one_copy(tmp_path, cache):
    path = write(tmp_path / "a", range(200_000), gzip.compress)
    program = "import fastio, sys; input(); print(fastio.open(sys.argv[1], io='pread')[-1])"
    command = [sys.executable, "-c", program, path]
    ranks = [subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0) for _ in range(3)]
    for rank in ranks:
        rank.stdin.write(b"\n")
    assert [int(rank.communicate(timeout=60)[0]) for rank in ranks] == [199_999] * 3
    assert len(list(cache.glob("*/unpack*"))) == 1


def test_an_edit_in_the_middle_that_keeps_size_and_time_is_unpacked_again(tmp_path, cache):
    values = list(range(10_000, 20_000))
    path = write(tmp_path / "a", values, lambda data: zstandard.compress(data, -(2**17)))
    status = path.stat()
    assert fastio.open(path)[5000] == 15_000
    path.write_bytes(path.read_bytes().replace(b"15000", b"99999"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and fastio.open(path)[5000] == 99_999


def test_a_touched_file_keeps_its_unpacked_copy(tmp_path, cache, monkeypatch):
    path = write(tmp_path / "a", [1, 2], gzip.compress)
    fastio.open(path)
    os.utime(path, (1, 1))
    monkeypatch.delattr(inflate, "stream")
    assert list(fastio.open(path)) == [1, 2]


def test_nodes_with_other_files_at_one_path_leave_each_others_entries(tmp_path, cache, monkeypatch):
    kept = set()
    for node in range(3):
        monkeypatch.setattr(os, "uname", lambda node=node: SimpleNamespace(nodename=f"node-{node}"))
        assert list(fastio.open(write(tmp_path / "a", [node], gzip.compress))) == [node]
        assert kept < (kept := set(cache.glob("*/*")))


def test_the_folder_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FASTIO_CACHE_DIR", "~/scratch")
    fastio.open(write(tmp_path / "a", [1]))
    assert os.listdir(tmp_path / "home" / "scratch") and not (tmp_path / "~").exists()


def taken(cache):
    return sum(path.lstat().st_blocks * 512 for path in cache.rglob("*"))


def numbers(tmp_path, k):
    return write(tmp_path / f"{k}.jsonl.gz", [f'"{k}{"x" * 999}"'] * 100, gzip.compress)


def copies(cache):
    return sorted(path.parent.name[0] for path in cache.glob("*/unpacked-*"))


def test_what_was_used_longest_ago_goes_first(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "420000")
    paths = [numbers(tmp_path, k) for k in range(5)]
    for k in (0, 1, 2, 0, 3, 4):
        assert fastio.open(paths[k])[0][0] == str(k)
        assert taken(cache) <= 420_000
        for path in cache.glob("*/*"):  # A file's time is only as fine as the kernel's tick.
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert copies(cache) == ["0", "3", "4"]


def test_an_open_copy_outlasts_clearing(tmp_path, cache, io):
    with fastio.open(numbers(tmp_path, 7), io=io) as ds:
        assert ds[0][0] == "7" and main(["cache", "--clear"]) == 0
        assert copies(cache) == ["7"] and ds[99][0] == "7"


def test_the_command_shows_and_clears_only_what_is_the_caches(tmp_path, cache, capsys):
    assert main(["cache", "--clear"]) == 0 and not cache.exists()
    fastio.open(numbers(tmp_path, 7)).close()
    [entry] = cache.glob("7*")
    (entry / f"draft-{'0' * 24}").write_bytes(b"what a killed process left")
    mine = [cache / "notes.txt", cache / f"run-{'a' * 24}" / "index.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's own")
    capsys.readouterr()
    assert main(["cache"]) == 0
    assert "7.jsonl.gz  (draft, index, unpacked)" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert not entry.exists() and all(path.exists() for path in mine)


def test_a_bound_that_is_no_number_is_named(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("FASTIO_CACHE_BYTES", "10GB")
    with pytest.raises(ValueError, match="FASTIO_CACHE_BYTES must be a whole number"):
        fastio.open(numbers(tmp_path, 0))
