"""A saving job that is restarted after each mishap, and what must be true of its files."""

import contextlib
import functools
import os
import warnings
from dataclasses import dataclass, field, replace

import numpy as np

import fastio

_NOISE = np.random.default_rng(0).integers(0, 50_000, 400_000, np.int32)
LARGE = 1 << 20  # added to a run's number, it makes some records larger than the saver's buffer


@functools.lru_cache(maxsize=4096)
def record(number, run):
    """It depends on the run too, so that an earlier run's uncommitted record can't pass for it."""
    length = 300_000 if run >= LARGE and number % 29 == 7 else (number * 37 + run) % 90
    fields = {"tokens": _NOISE[number % 1000 :][:length], "number": number, "run": run}
    if number % 5 == 3:
        fields["text"] = f"record {number} " * 12
    if number % 11 == 10:
        fields[f"rare-{number % 7}"] = {"nested": [number, None]}
    return fields


class LiveSaver(fastio.Saver):
    """The saver behind compat.DataSaver."""

    _live = True


@dataclass(frozen=True)
class Job:
    compression: str | None = None
    shard_size: int | None = None
    stateful: bool = False
    live: bool = False
    part: bool = False

    def __str__(self):
        return "-".join(name for name, value in vars(self).items() if value) or "plain"

    def open(self, path, mode="a"):
        saver = (LiveSaver if self.live else fastio.Saver)(
            path,
            mode,
            compression=self.compression,
            shard_size=self.shard_size,
            part=(0, 1) if self.part else None,
            state=0 if self.stateful else None,
            metadata={"job": str(self)},
        )
        assert saver.state == (len(saver) if self.stateful else None)
        return saver

    def flush(self, saver):
        saver.flush(len(saver) if self.stateful else None)


JOBS = [
    Job(),
    Job(compression="zstd"),
    Job(stateful=True),
    Job(live=True),
    Job(shard_size=16_000),
    Job(shard_size=16_000, part=True),
    Job(shard_size=16_000, stateful=True, compression="zstd"),
]


@dataclass
class Ledger:
    """What the job has been told."""

    runs: list = field(default_factory=list)  # of each record given to `save`
    flushed: int = 0
    opened: bool = False
    whole: int | None = None  # the count, if the last run to open the file got as far as `close`
    flushing: int = 0  # the count when `flush` was first called

    def copy(self):
        return replace(self, runs=list(self.runs))


def work(job, path, run, ledger, rng, count, mode="a", survives=(), flushes=0.06):
    """Saves `count` more records, with flushes. A call that raises `survives` is given up."""
    with job.open(path, mode) as saver:
        assert ledger.flushed <= len(saver) <= len(ledger.runs)
        del ledger.runs[len(saver) :]
        ledger.opened, ledger.whole = True, None
        for step in range(count):
            number = len(saver)
            ledger.runs[number:] = [run]
            with contextlib.suppress(*survives):
                saver.save(record(number, run), key=f"key-{number}")
            if rng.random() < flushes or (flushes and step == count - 1):
                ledger.flushing = ledger.flushing or len(saver)
                with contextlib.suppress(*survives):
                    job.flush(saver)
                    ledger.flushed = len(saver)
        ledger.flushing = ledger.flushing or len(saver)
        # A clean close would commit records that have no state, and so end the job for good.
        if job.stateful and saver.state != len(saver):
            job.flush(saver)
        ledger.whole = len(saver)
    ledger.flushed = len(saver)


def is_absent(path):
    if os.path.isdir(path):
        return all(name.startswith(".") for name in os.listdir(path))
    return not os.path.exists(path)


def read_runs(job, path, io="auto"):
    """The run of each record, once all are found to be whole, and whether it is unfinished."""
    is_refused = False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastio.IncompleteFileWarning)
        try:
            dataset = fastio.open(path, io=io)
        except fastio.CorruptDataError as error:
            if not (job.stateful or job.part) or "did not finish" not in str(error):
                raise
            dataset, is_refused = fastio.open(path, io=io, partial=True), True
    with dataset:
        records = dataset.read(range(len(dataset)))
        for number, found in enumerate(records):
            expected = record(number, found["run"])
            assert found["tokens"].tobytes() == expected["tokens"].tobytes()
            assert {**found, "tokens": None} == {**expected, "tokens": None}
        if records:
            assert dataset.lengths("tokens").tolist() == [len(r["tokens"]) for r in records]
            assert list(dataset.keys) == [f"key-{number}" for number in range(len(records))]
        assert dataset.metadata == {"job": str(job)}
    warned = any(w.category is fastio.IncompleteFileWarning for w in caught)
    assert not (warned and (job.stateful or job.part)), "an unfinished job has opened"
    return [found["run"] for found in records], warned or is_refused


def check(job, path, ledger, io="auto"):
    """Each flushed record is there, and nothing that was not saved. Returns the records' runs."""
    if is_absent(path):
        assert not ledger.opened, "the file is gone"
        return []
    runs, is_unfinished = read_runs(job, path, io)
    assert len(runs) >= ledger.flushed, "flushed records are lost"
    assert runs == ledger.runs[: len(runs)], "there are records that this run did not save"
    if not (is_unfinished or job.live):
        assert len(runs) == ledger.whole, "a silent short read"
    return runs


def make_old(job, path, rng, count):
    """What mode "w" is to replace, as `read_runs` gives it. A finished part would be refused."""
    work(job, path, 0, Ledger(), rng, count)
    if job.part:
        with contextlib.suppress(KeyError), job.open(path):
            raise KeyError
    return [0] * count, job.part


def check_replacing(job, path, old, ledger):
    """The old records, whole, until a flush has been asked for. Returns the records' runs."""
    if not ledger.flushed and read_runs(job, path) == old:
        return old[0]
    assert ledger.flushing, "the old records went before the first flush"
    runs = check(job, path, ledger)
    assert len(runs) >= ledger.flushing, "neither the old records are there nor the new"
    return runs


def check_appending(job, path, runs):
    with job.open(path) as saver:
        assert len(saver) == len(runs)
        for number in range(len(runs), len(runs) + 3):
            saver.save(record(number, 999), key=f"key-{number}")
        job.flush(saver)
    assert read_runs(job, path) == ([*runs, 999, 999, 999], False)
    beside = [*os.listdir(os.path.dirname(path)), *(os.listdir(path) if job.shard_size else ())]
    assert not [name for name in beside if name.endswith(".new")], "a replacement was left behind"
