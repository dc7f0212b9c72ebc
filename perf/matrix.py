"""Every format, read in four ways, beside the plain way with its own library."""

from __future__ import annotations

import functools
import gc
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from perf.bench import Bench
from perf.harness import Section, Steps, check_same, drained, turns_of
from perf.plain_ways import CASES, Case, Openers, Way
from perf.report import number
from perf.workloads import BATCH_SIZE, shuffled, sync, warm

TURN_SECONDS = 0.05
ITEMS, ITERATION, IN_ORDER, SHUFFLED = "ds[i]", "iteration", "batches in order", "batches shuffled"
FIRST = "opening and a first pass in order"


def cell(
    section: Section,
    line: str,
    column: str,
    ours: Steps,
    plain: Steps,
    goal: float | None = 1,
    whole: bool = False,
) -> None:
    names = f"{line}, {column}", f"{line}, {column}, the plain way"
    seconds = None if whole else TURN_SECONDS
    turns = {names[0]: turns_of(ours, seconds), names[1]: turns_of(plain, seconds)}
    section.in_turns("records/s", turns, collect=whole)
    section.ratio(*names, goal)
    target = section.targets[-1]
    target.name = f"{names[0]} / the plain way"
    rate = number(section.rows[names[0]].median)
    section.grid.setdefault(line, {})[column] = f"{target.value:.2f} ({rate})"


def _ways(way: Callable[[], Way], count: int) -> dict[str, Callable[[], Iterable[Any]]]:
    mixed = shuffled(count, BATCH_SIZE)
    order = np.concatenate(mixed).tolist()
    runs = np.split(np.arange(count), range(BATCH_SIZE, count, BATCH_SIZE))
    return {
        ITEMS: lambda: map(way().item, order),
        ITERATION: lambda: way().records(),
        IN_ORDER: lambda: map(way().run, runs),
        SHUFFLED: lambda: map(way().batch, mixed),
    }


def _steps(column: str, one: Callable[[], Iterable[Any]], count: int) -> Iterator[int]:
    if column in (ITEMS, ITERATION):
        return drained(one(), count)
    return (min(BATCH_SIZE, count - k * BATCH_SIZE) for k, _ in enumerate(one()))


def _as_parts(one: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    for value in one():
        if isinstance(value, dict):
            yield [value[name] for name in sorted(value)]
        else:
            yield value if isinstance(value, tuple | list) else [value]


def _line(section: Section, name: str, case: Case, openers: Openers, count: int) -> None:
    ours, plain = (_ways(o if case.loads_whole else functools.cache(o), count) for o in openers)
    for way in (ours, plain):  # to map the pages and fill the caches
        deque(way[IN_ORDER](), 0)
    for column in ours:
        pair = {name: ours[column], "the plain way": plain[column]}
        check_same({who: functools.partial(_as_parts, one) for who, one in pair.items()}, 2)
        steps = [functools.partial(_steps, column, one, count) for one in pair.values()]
        goal = case.goals.get(column, None if column == ITEMS else 1)
        cell(section, name, column, *steps, goal, case.loads_whole)


def _first_pass(section: Section, name: str, openers: Openers, count: int, folder: Path) -> None:
    gc.collect()  # libhdf5 would share its chunks with a file that is still open.
    ours, plain = (
        functools.partial(_steps, IN_ORDER, _ways(opener, count)[IN_ORDER], count)
        for opener in openers
    )

    def uncached() -> Iterable[int]:
        os.environ["FASTIO_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        return ours()

    with mock.patch.dict(os.environ):
        cell(section, name, FIRST, uncached, plain, whole=True)


def _measure(bench: Bench, section: Section, name: str, case: Case) -> None:
    folder, count = bench.folder("matrix"), bench.count(case.count)
    try:
        openers = case.write(folder, count)
        sync(folder)
        warm(folder)
        _line(section, name, case, openers, count)
        if case.caches:
            _first_pass(section, name, openers, count, folder)
    finally:
        shutil.rmtree(folder)


def formats(bench: Bench) -> None:
    """PERF_FORMATS is a pattern that chooses among the lines."""
    section = bench.section("every format: times the plain way (and records a second)")
    for name, case in CASES.items():
        if re.search(os.environ.get("PERF_FORMATS", ""), name):
            try:
                _measure(bench, section, name, case)
            except ImportError as error:
                section.notes.append(f"{name} was not measured: {error}")
