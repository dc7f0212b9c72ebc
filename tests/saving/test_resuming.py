"""`resume=` and `overwrite=`, after errors and after kills at random moments."""

import argparse
import contextlib
import dataclasses
import functools
import os
import random
import signal
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import fastio
from fastio._saving import outputs
from fastio._saving.places import DestinationError
from tests.faults.effort import effort
from tests.saving.support import Flaky, by_loop, documents, opens, records, uneven

EXPECTED = by_loop(documents(100), uneven, 10)


def snapshot(path):
    return {p: p.read_bytes() for p in [path, *path.glob("*")] if p.is_file()}


def test_resume_begins_finishes_and_returns(ds, to):
    function = Flaky()
    run = functools.partial(ds.save, function=function, batch_size=10, **to)
    with pytest.raises(ConnectionError):
        run(resume=True)
    assert not opens(to["path"])
    assert records(run(resume=True)) == records(run(resume=True)) == EXPECTED
    again = 0 if to["path"].suffix == ".parquet" else 70
    assert function.firsts == [*range(0, 80, 10), *range(again, 100, 10)]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        run()


def test_a_job_may_be_resumed_in_another_way(ds, folder):
    with ThreadPoolExecutor(2) as pool:
        for first, then in (({"executor": pool}, {}), ({}, {"executor": pool})):
            run = functools.partial(ds.save, function=Flaky(), batch_size=10, **folder)
            with pytest.raises(ConnectionError):
                run(overwrite=True, **first)
            assert records(run(resume=True, **then)) == EXPECTED
            assert records(run(resume=True, executor=pool)) == EXPECTED
            assert not [name for name in os.listdir(folder["path"]) if "part-" not in name]


def test_resume_refuses_another_job_and_changes_nothing(ds, save, to):
    ds.save(function=uneven, **to)
    before = snapshot(to["path"])
    for source, changes, cause in [
        (ds.subset(range(99)), {}, "other sources"),
        (ds.map(dict), {}, "other sources"),
        (fastio.open(save(documents(100), "twin.fio")), {}, "other sources"),
        (ds, {"function": lambda batch: uneven(batch)}, "another function"),
        (ds, {"function": None}, "another function"),
        (ds, {"batch_size": 5}, "batch_size= 1000, not 5"),
        (ds, {"compression": "zstd"}, "compression"),
        (ds, {"collate": fastio.Pad()}, "collate="),
        (ds, {"metadata": {"model": "b"}}, "metadata"),
    ]:
        with pytest.raises(ValueError, match=f"{cause}.*overwrite=True"):
            source.save(**{"function": uneven, **to, **changes}, resume=True)
    assert snapshot(to["path"]) == before


def defined(text, **names):
    exec(text, names)
    return names["function"]


SCALED = """
def helper(n): return n * SCALE * options.factor * weights[0]
def function(batch, step=1):
    global calls
    calls += 1
    print(DEVICE)
    return {"x": [helper(n) * step for n in batch["n"]]}
"""


def test_what_the_code_refers_to_may_change_only_if_the_results_do_not(ds, to, capsys):
    def run(text=SCALED, step=1, factor=1, **changes):
        names = {"SCALE": 1, "DEVICE": "a", "calls": 0, "weights": np.ones(2), **changes}
        function = defined(text, options=types.SimpleNamespace(factor=factor), **names)
        ds.save(function=functools.partial(function, step=step), batch_size=60, resume=True, **to)
        return capsys.readouterr().out.split()

    assert run() == ["a", "a"]
    assert run(f"# A comment\n{SCALED}", calls=9) == []
    assert run(DEVICE="b") == ["b"]
    for changes in ({"SCALE": 2}, {"step": 2}, {"factor": 2}, {"weights": np.zeros(2)}):
        with pytest.raises(ValueError, match=f"{next(iter(changes))}.*records 60 to 99"):
            run(**changes)
    with pytest.raises(ValueError, match="another function"):
        run(SCALED.replace("n * SCALE", "n + SCALE"))


@dataclasses.dataclass
class Settings:
    k: int


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda k: {"a": [{"k": k}]}, "held['a'][0]['k']"),
        (lambda k: {k, "a"}, "int(1 in held)"),
        (lambda k: argparse.Namespace(k=k), "sum(vars(held).values())"),
        (Settings, "sum(vars(held).values())"),
        (lambda k: (np.append(np.zeros(999), k),), "held[0].sum()"),
        (lambda k: [lambda: k], "held[0]()"),
        (lambda k: Path("k.txt").write_text("k" * k) and "k.txt", "len(open(held).read())"),
    ],
)
def test_a_change_inside_what_the_function_holds_is_seen(ds, tmp_path, monkeypatch, make, use):
    monkeypatch.chdir(tmp_path)
    text, calls = f"def function(batch): calls.append(1); return {{'x': [{use}]}}", []
    function = defined(text, held=make(1), calls=calls)
    for _ in range(2):
        ds.save("out", function, resume=True)
    assert calls == [1]
    with pytest.raises(ValueError, match=r"'(held|file k\.txt)' was another"):
        ds.save("out", defined(text, held=make(2), calls=calls), resume=True)


def test_a_change_in_the_last_weight_is_seen(ds, tmp_path):
    torch = pytest.importorskip("torch")

    model = torch.nn.Sequential(torch.nn.Linear(1, 50), torch.nn.Linear(50, 1)).bfloat16()
    function = lambda batch: {"y": model(torch.ones(1, 1).bfloat16()).float()}  # noqa: E731
    ds.save(tmp_path / "out", function)
    model[1].weight.data[0, -1] = 1e6
    with pytest.raises(ValueError, match="'model' was another"):
        ds.save(tmp_path / "out", function, resume=True)


@pytest.mark.parametrize(
    "source",
    [
        lambda values: fastio.open(pa.table({"v": values})),
        lambda values: fastio.merge([{"v": values}]),
        lambda values: fastio.concat([values.tolist()]),
    ],
)
def test_one_changed_value_in_memory_is_seen(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "README.md").touch()
    values = np.arange(9000)
    for _ in range(2):
        source(values.copy()).save(".", resume=True)
    values[5003] = -1
    with pytest.raises(ValueError, match="other sources"):
        source(values).save(".", resume=True)


def test_parts_of_two_jobs_never_mix(ds, folder):
    ds.save(function=uneven, batch_size=10, part=(1, 2), **folder)
    for changes, kind, cause in [
        ({"part": (1, 2)}, FileExistsError, "part-00001-of-00002"),
        ({"part": (0, 3)}, ValueError, "in 2 parts"),
        ({"batch_size": 20}, ValueError, "batch_size"),
        ({"function": dict}, ValueError, "another function"),
    ]:
        with pytest.raises(kind, match=cause):
            ds.save(**{"function": uneven, "batch_size": 10, "part": (0, 2), **changes}, **folder)
    for part in (1, 0):
        ds.save(function=uneven, batch_size=10, part=(part, 2), resume=True, **folder)
    assert records(fastio.open(folder["path"])) == EXPECTED


def test_an_overwrite_keeps_the_old_data_and_can_be_resumed(ds, to):
    old = ds.subset(range(30))
    old.save(**to)
    before, function = snapshot(to["path"]), Flaky()
    with pytest.raises(ConnectionError):
        ds.save(function=function, batch_size=10, overwrite=True, **to)
    assert snapshot(to["path"]) == before
    assert records(old.save(resume=True, **to)) == documents(30)
    if to["path"].suffix != ".parquet":  # which is saved all at once
        assert records(ds.save(function=function, batch_size=10, resume=True, **to)) == EXPECTED
        assert function.firsts.count(0) == 1
    assert records(old.save(overwrite=True, **to)) == documents(30)
    assert not list(to["path"].parent.rglob(".*"))


def test_parts_overwrite_once_all_are_whole(ds, folder):
    ds.subset(range(30)).save(folder["path"], shard_size=1)
    (folder["path"] / "README.md").write_text("mine")
    run = functools.partial(ds.save, function=uneven, batch_size=10, **folder)
    for part in (2, 0):
        run(part=(part, 3), overwrite=True)
        assert records(fastio.open(folder["path"])) == documents(30)
    with pytest.raises(FileExistsError, match=r"must not mix.*resume=True"):
        run(part=(0, 3), overwrite=True)
    for part in range(3):
        run(part=(part, 3), resume=True)
    assert records(fastio.open(folder["path"])) == EXPECTED
    assert len(os.listdir(folder["path"])) == 4


def killed_at(step, action):
    """Whether it was: in a child, just before that many changes to the disk."""
    if not (pid := os.fork()):
        left = [step]

        def counted(function):
            def call(*arguments, **options):
                left[0] -= 1
                if left[0] == 0:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments, **options)

            return call

        try:
            for name in ("fsync", "pwrite", "rename", "link", "unlink", "mkdir", "rmdir"):
                setattr(os, name, counted(getattr(os, name)))
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.parametrize("seed", range(effort(16, 800)))
def test_kills_at_random_moments_lose_nothing(ds, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(outputs, "COMMIT_SECONDS", 0)
    chance, format, way = random.Random(seed), ["fio", "parquet"][seed % 2], seed // 2 % 4
    path = tmp_path / (f"out.{format}" if way == 0 else "out")
    size = 14_500 if format == "fio" else 600
    options = {"format": format, "batch_size": 25, "shard_size": None if way == 0 else size}
    expected, old = by_loop(documents(100), uneven, 25), None
    if seed // 8 % 2:
        old = records(ds.subset(range(40)).save(path, **options))
    ds.save(tmp_path / "warm.parquet", uneven)  # so that no child has to import anything

    def run(**how):
        with ThreadPoolExecutor(2) if way == 3 else contextlib.nullcontext() as executor:
            for part in [(1, 2), (0, 2)] if way == 2 else [None]:
                ds.save(path, uneven, executor=executor, part=part, **options, **how)

    def go_on():
        """Overwrites the old data, unless an overwrite has begun."""
        found = records(fastio.open(path)) if opens(path) else None
        assert found in (old, expected)
        if old and found == old:
            with contextlib.suppress(DestinationError):
                return run(resume=True)
            return run(overwrite=True)
        return run(resume=True)

    kills = 0
    while kills < 6 and killed_at(chance.randint(1, chance.choice([15, 80, 300])), go_on):
        kills += 1
    go_on()
    assert records(fastio.open(path)) == expected


def test_resume_tells_views_apart(make):
    make({"a/1.txt": "a", "b/1.txt": "b", "data.csv": "id,x,y\n1,,2\n"})

    def views():
        ds = fastio.open("data.csv")
        for source in (ds, ds.map(dict)):
            yield from (source.stack("v", ["x", "y"], fill=fill) for fill in (0, 1))
            yield source.stack("v", ["y", "x"], fill=0)
        yield from (ds.with_files("id", f"{folder}/{{}}.txt") for folder in "ab")
        yield from (ds.frames({"y": offsets}) for offsets in ([0], [0, 1]))

    for k, view in enumerate(views()):
        view.save(f"{k}.fio")
        for other, again in enumerate(views()):
            refused = pytest.raises(ValueError, match="overwrite=True")
            with contextlib.nullcontext() if other == k else refused:
                again.save(f"{k}.fio", resume=True)
