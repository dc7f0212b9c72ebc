"""Every byte is changed, and every length is cut to."""

import functools
import os
import random
import shutil
import tracemalloc
import warnings

import numpy as np
import pytest

import fastio
from fastio._formats.fio import writer
from tests.faults import probes
from tests.faults.effort import SOAK, effort, tally


def save_small(path, **options):
    with fastio.Saver(path, "a", metadata={"name": "small"}, state=0, **options) as saver:
        for n in range(len(saver), len(saver) + 2):
            record = {"tokens": np.arange(20 * n, dtype="i4") // 8, "label": n, "text": "é" * n}
            saver.save({**record, "extra": [None, n] if n % 2 else 1.5}, key=f"key-{n}")
        saver.flush(len(saver))


@pytest.fixture(params=["plain", "zstd", "inline-schemas", "shards"])
def small(request, tmp_path, monkeypatch):
    """Four records, from two runs."""
    if request.param == "inline-schemas":
        monkeypatch.setattr(writer, "MAX_SCHEMAS", 1)
    options = {"zstd": {"compression": "zstd"}, "shards": {"shard_size": 12_900}}
    for _ in range(2):
        save_small(tmp_path / "small", **options.get(request.param, {}))
    path = tmp_path / "small"
    return path, sorted(path.glob("*.fio")) if path.is_dir() else [path]


def look_at(path, refusals=fastio.FastioError, **options):
    try:
        ds = fastio.open(path, **options)
    except fastio.FastioError:
        return {}
    rule = fastio.Pad(dtype="int64", max_length=3, mask="mask")
    questions = {
        "about": lambda: [len(ds), ds.fields, ds.metadata],
        "keys": lambda: list(ds.keys),
        "lengths": lambda: ds.lengths("tokens"),
        "batch": lambda: ds.select(["tokens", "label", "text"]).batch([3, 0, 1, 2]),
        "cut batch": lambda: ds.select("tokens").batch([3, 0, 1, 2], rule),
        **{n: functools.partial(ds.__getitem__, n) for n in range(len(ds))},
    }
    return probes.answers(questions, refusals)


def places(data, rng):
    """Every offset. The quick version passes over most of the long runs of zeros."""
    busy = np.convolve(np.frombuffer(data, np.uint8) != 0, np.ones(17), "same") > 0
    return [at for at in range(len(data)) if SOAK or busy[at] or rng.random() < 0.01]


def changed_bytes(files, share=1.0):
    """Changes one byte at a time, in place."""
    rng = random.Random(0)
    for file in files:
        data = file.read_bytes()
        with open(file, "r+b", buffering=0) as opened:
            for at in places(data, rng):
                flips = [1 << rng.randrange(8), rng.choice([data[at] or 255, 255])]
                for flip in effort([rng.choice(flips)] * (rng.random() < share), flips):
                    os.pwrite(opened.fileno(), bytes([data[at] ^ flip]), at)
                    yield f"{file.name}: byte {at} ^ {flip}"
                os.pwrite(opened.fileno(), data[at : at + 1], at)


def cuts(files, share=1.0):
    rng = random.Random(0)
    for file in files:
        data = file.read_bytes()
        for length in reversed(places(data, rng)):
            if SOAK or not length or rng.random() < share:
                os.truncate(file, length)
                yield f"{file.name}: cut to {length}"
        file.write_bytes(data)


def test_a_changed_byte_gives_the_right_data_or_an_error(small, io):
    path, files = small
    right, trials, noticed = look_at(path, (), io=io), 0, 0
    for damage in changed_bytes(files, 0.25 if path.is_file() else 0.1):
        found = look_at(path, io=io)
        assert found == {name: right[name] for name in found}, damage
        trials, noticed = trials + 1, noticed + (len(found) < len(right))
    assert 0 < noticed < trials
    tally(trials, "changed bytes")


def test_a_closed_file_that_is_cut_anywhere_does_not_open(small, io):
    path, files = small
    trials = 0
    for _ in cuts(files, 0.1):
        with pytest.raises(fastio.FastioError):
            fastio.open(path, io=io)
        trials += 1
    tally(trials, "cuts")


def test_without_checksums_only_the_values_can_be_wrong(small, io):
    path, files = small
    right, trials = look_at(path, (), io=io), 0
    for damage in changed_bytes(files, 0.07):
        found = look_at(path, io=io, verify=False)
        for name in found.keys() & {"about", "lengths"}:
            assert found[name] == right[name], damage
        trials += 1
    tally(trials, "changed bytes")

    for file in files:
        file.write_bytes(file.read_bytes().replace("ééé".encode(), "èéé".encode()))
    assert fastio.open(path, io=io, verify=False)[3]["text"] == "èéé"
    with pytest.raises(fastio.CorruptDataError, match="checksum"):
        fastio.open(path, io=io)[3]


def test_appending_to_a_damaged_file_is_refused_or_loses_nothing_more(tmp_path):
    path, copy = tmp_path / "small", tmp_path / "copy"
    save_small(path)
    save_small(path)
    trials = 0
    for damage in changed_bytes([path], 0.03):
        before = look_at(path)
        shutil.copy(path, copy)
        try:
            save_small(copy)
        except fastio.FastioError:
            assert copy.read_bytes() == path.read_bytes(), damage
        else:
            after = look_at(copy)
            assert {4, 5} <= after.keys(), damage
            assert all(after[n] == before[n] for n in range(4) if n in before), damage
        trials += 1
    tally(trials, "appends")


@pytest.mark.parametrize("name", sorted(probes.FORMATS.keys() - {"fio"}))
def test_damage_to_another_format_is_read_or_refused(name, tmp_path, io):
    options, files = probes.write(name, tmp_path / "data", 3)
    right = probes.frozen(list(fastio.open(tmp_path / "data", **options)))
    # These have a checksum over the records, though not always over how many there are.
    checked, trials = name in ("tfrecord", "jsonl", "npz"), 0
    tracemalloc.start()
    try:
        for damage in (d for harm in (changed_bytes, cuts) for d in harm(files, 0.1)):
            trials += 1
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    ds = fastio.open(tmp_path / "data", io=io, **options)
                found = probes.frozen(ds.read(range(min(len(ds), 100))))
            except fastio.FastioError:
                continue
            assert not checked or found[1] == right[1][: len(found[1])], damage
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    tally(trials, "changed bytes and cuts")
