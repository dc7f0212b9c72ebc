"""The `fastio` command, timed from outside, with its start-up."""

from __future__ import annotations

import compileall
import functools
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import fastio
from perf.bench import Bench
from perf.classic import proteins
from perf.harness import in_new_process, private_mb, seconds_of, size_mb
from perf.scale import small_records
from perf.workloads import evict, sync

FASTIO = (sys.executable, "-m", "fastio")


def seconds(*words: Any) -> float:
    return seconds_of(lambda: subprocess.run(words, stdout=subprocess.DEVNULL, check=True))


def convert_mb(source: Path, target: Path) -> float:
    process, peak = subprocess.Popen([*FASTIO, "convert", source, target, "--overwrite"]), 0.0
    while True:
        peak = max(peak, private_mb(process.pid))
        try:
            if process.wait(0.01):
                raise SystemExit("fastio convert failed")
            return peak
        except subprocess.TimeoutExpired:
            pass


def disk_mb(*words: str) -> float:
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512 / 1e6


def starting(bench: Bench) -> None:
    """`import fastio` loads little, so the second row has what most programs go on to load."""
    compileall.compile_dir(Path(fastio.__file__).parent, quiet=1)

    def importing(before: str, timed: str) -> float:
        script = f"import time{before}; t = time.time(); {timed}; print(time.time() - t)"
        return 1000 * float(subprocess.check_output([sys.executable, "-c", script]))

    section = bench.section("importing, with fastio after NumPy")
    lines = ["import fastio", "from fastio import open, Loader"]
    turns = {line: functools.partial(importing, ", numpy", line) for line in lines}
    turns["import numpy"] = functools.partial(importing, "", "import numpy")
    section.in_turns("ms", turns, slices=2)
    for line in lines:
        section.ratio(line, "import numpy", 0.5, at_most=True)


def command(bench: Bench) -> None:
    compileall.compile_dir(Path(fastio.__file__).parent, quiet=1)  # as a plain pip install does
    section, target = bench.section("the command", is_long=True), bench.root / "converted.fio"
    few, many = proteins(bench, bench.count(3000)), proteins(bench, bench.count(30_000))
    convert = functools.partial(seconds, *FASTIO, "convert", many, target, "--overwrite", "--jobs")
    section.in_turns("s", {f"convert --jobs {n}": functools.partial(convert, n) for n in "12"})
    section.ratio("convert --jobs 1", "convert --jobs 2", 1.6)
    section.add("convert's memory, 3,000 records", "MB", [convert_mb(few, target)])
    section.add("convert's memory, 30,000 records", "MB", [convert_mb(many, target)])
    section.ratio(*list(section.rows)[:-3:-1], 1.25, at_most=True)

    for times in (1, 10):
        path = bench.stored(bench.workload("tokens", times), "fastio") / "data.fio"
        readers = {
            f"cat, tokens {times}x": ("cat",),
            f"verify, tokens {times}x": (*FASTIO, "verify"),
        }
        section.in_turns("s", {n: functools.partial(seconds, *w, path) for n, w in readers.items()})
        section.ratio(*readers, 0.5)

    path, _ = small_records(bench, 10_000_000)
    sync(path.parent)
    evict(path.parent)
    read = in_new_process(disk_mb, *FASTIO, "info", path)
    # The lengths are 4 bytes in about 50, and the kernel reads around them.
    section.add("info on ten million, share of the file read", "%", [100 * read / size_mb(path)])
    evict(path.parent)  # Pages read one by one would slow the suites that follow.
