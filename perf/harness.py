"""Taking turns, and keeping what was measured."""

from __future__ import annotations

import functools
import gc
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# One pass over the data. Each batch is a tuple or a dict of arrays, and is dropped at once.
Pass = Callable[[], Iterable[Any]]
# The same, as the number of records in each of its steps.
Steps = Callable[[], Iterable[int]]

TURN_SECONDS = 0.5
_STEP = 32  # records between looks at the clock


@dataclass
class Row:
    name: str
    unit: str
    samples: list[float]
    note: str = ""
    peak_mb: float | None = None
    file_mb: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Target:
    name: str
    value: float
    goal: float | None
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.goal is None or (self.value <= self.goal) == self.at_most


@dataclass
class Section:
    name: str
    rounds: int
    rows: dict[str, Row] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # If there is one, it is printed in place of the rows: a text by line and column.
    grid: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, name: str, unit: str, samples: Iterable[float]) -> Row:
        row = self.rows[name] = Row(name, unit, list(samples))
        return row

    def in_turns(
        self,
        unit: str,
        contestants: Mapping[str, Callable[[], float]],
        collect: bool = True,
        slices: int = 1,
    ) -> None:
        """Each round calls every contestant `slices` times, starting with another each time.

        Many short turns tell close contestants apart on a machine whose speed drifts.
        """
        names = list(contestants)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(self.rounds * slices):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                if collect:
                    gc.collect()
                samples[name].append(contestants[name]())
        for name in names:
            self.add(name, unit, np.reshape(samples[name], (-1, slices)).mean(1).tolist())

    def race(self, passes: Mapping[str, Pass], same: bool = True) -> None:
        """Records a second, once all have been seen to give the same batches, and warmed up."""
        if same:
            check_same(passes)
        for one in passes.values():
            rate(one, 3 * TURN_SECONDS)
        self.in_turns("records/s", {name: functools.partial(rate, p) for name, p in passes.items()})

    def ratio(
        self, name: str, other: str, goal: float | None = None, at_most: bool = False
    ) -> None:
        if name in self.rows and other in self.rows:
            value = self.rows[name].median / self.rows[other].median
            self.targets.append(Target(f"{name} / {other}", value, goal, at_most))

    def bound(self, name: str, goal: float, at_most: bool = True) -> None:
        row = self.rows[name]
        self.targets.append(Target(f"{name}, in {row.unit}", row.median, goal, at_most))

    def fastest(self, names: Iterable[str]) -> str:
        present = [name for name in names if name in self.rows]
        return max(present, key=lambda name: self.rows[name].median, default="")


def parts(batch: Any) -> list[Any]:
    return list(batch.values() if isinstance(batch, dict) else batch)


def rate(one: Pass, seconds: float = TURN_SECONDS) -> float:
    """Records a second over one pass, or over as much of it as fits in `seconds`."""
    records, clock = 0, time.perf_counter
    began = clock()
    for batch in one():
        records += len(parts(batch)[1])
        if clock() - began > seconds:
            break
    return records / (clock() - began)


def drained(records: Iterable[Any], count: int) -> Iterator[int]:
    """Takes `count` records and drops them, a step at a time."""
    records = iter(records)
    for start in range(0, count, _STEP):
        deque(itertools.islice(records, min(_STEP, count - start)), 0)
        yield min(_STEP, count - start)


def turns_of(one: Steps, seconds: float | None) -> Callable[[], float]:
    """Each turn gives a rate. It goes on where the last one stopped, or with None is one pass."""
    endless = itertools.chain.from_iterable(one() for _ in itertools.count())

    def turn() -> float:
        records, began = 0, time.perf_counter()
        for count in endless if seconds else one():
            records += count
            if seconds and time.perf_counter() - began > seconds:
                break
        return records / (time.perf_counter() - began)

    return turn


def check_same(passes: Mapping[str, Pass], batches: int = 10) -> None:
    expected = None
    for name, one in passes.items():
        arrays = (np.asarray(p) for batch in itertools.islice(one(), batches) for p in parts(batch))
        found = [(array.dtype, array.shape, array.tobytes()) for array in arrays]
        expected = expected or found
        if not found or found != expected:
            raise SystemExit(f"{name} does not give the batches that {next(iter(passes))} gives")


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def private_mb(pid: int | str = "self") -> float:
    """Resident memory that no file backs, and that is therefore the process's own cost."""
    return memory_mb("RssAnon", pid)


def memory_mb(kind: str, pid: int | str = "self") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(kind)) / 1e3


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """The JSON result of a module's function, in a process that has done nothing else."""
    script = (
        f"import json, sys; from {function.__module__} import {function.__name__} as f;"
        "print(json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", script, json.dumps(args, default=str)]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    return json.loads(output.splitlines()[-1])


def size_mb(path: Path) -> float:
    files = [file for file in [path, *path.rglob("*")] if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6
