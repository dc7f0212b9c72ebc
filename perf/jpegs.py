"""Images: decoding and augmenting JPEGs, and opening a folder of very many."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf import jpeg_pipelines as pipelines
from perf.bench import Bench, can_import
from perf.harness import Pass, Section, in_new_process, memory_mb, private_mb, rate, size_mb
from perf.jpeg_pipelines import BATCH_SIZE, SIDE, Job
from perf.photos import photographs, write_jpegs
from perf.workloads import warm

OURS = "fastio Loader"
Pipeline = Callable[[Job], Pass]

# Each with the mean difference from fastio's pixels that it is allowed.
IN_WORKERS: dict[str, tuple[Pipeline, float]] = {
    OURS: (pipelines.loader, 0),
    "DataLoader with Collate": (pipelines.collate, 0),
    "DataLoader with Pillow": (pipelines.pillow, 0.5),
    "DataLoader with OpenCV, not antialiased": (pipelines.opencv, 6),
    "DataLoader with simplejpeg, not antialiased": (pipelines.simplejpeg, 6),
}
ON_ONE_CORE: dict[str, tuple[Pipeline, float]] = {
    OURS: (pipelines.loader, 0),
    "DALI on the CPU": (pipelines.dali, 1),
    "FFCV": (pipelines.ffcv, 6),
    "Pillow": (pipelines.pillow, 0.5),
}


def _race(cores: int, rounds: int, folder: str, landscapes: str) -> dict[str, Any]:
    """Whole epochs, in turns, in a process that has only so many cores."""
    faulthandler.dump_traceback_later(400, exit=True)  # A peer that hangs must not hang the run.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    section, passes, expected = Section("", rounds), {}, None
    # A crop that can only be the whole image lets the pixels be compared.
    whole = Job(Path(landscapes), 1, (0.9999, 1), (1.3333, 1.3334), is_random=False)
    for name, (pipeline, tolerance) in (IN_WORKERS if cores > 1 else ON_ONE_CORE).items():
        try:
            (images,) = [np.array(images, np.int16) for images, _ in pipeline(whole)()]
        except ImportError as error:
            section.notes.append(f"{name} won't run here, so it was not measured: {error}")
            continue
        expected = images if expected is None else expected
        if images.shape != expected.shape or np.abs(images - expected).mean() > tolerance:
            raise SystemExit(f"{name} does not give the images that {OURS} gives")
        passes[name] = pipeline(Job(Path(folder), cores))
        rate(passes[name], np.inf)
    turns = {name: functools.partial(rate, one, np.inf) for name, one in passes.items()}
    section.in_turns("records/s", turns)
    if cores == 1:  # With these peers' libraries loaded together, a plain exit never ends.
        atexit.register(os._exit, 0)
        atexit.register(sys.stdout.flush)
    return {"rows": {n: row.samples for n, row in section.rows.items()}, "notes": section.notes}


def _section(bench: Bench, name: str, cores: int, count: int) -> Section:
    section = bench.section(f"JPEGs, randomly cropped to {SIDE} and flipped: {name}")
    if not (can_import("PIL", section) and can_import("torch", section)):
        return section
    if not photographs():
        section.notes.append("scikit-learn and scikit-image, which have the photos, are missing")
        return section
    count = max(bench.count(count) // BATCH_SIZE, 1) * BATCH_SIZE
    folder, landscapes = bench.folder(f"jpegs-{cores}"), bench.folder("landscapes")
    write_jpegs(folder, count)
    write_jpegs(landscapes, BATCH_SIZE, [(500, 375)])
    warm(folder)
    found = in_new_process(_race, cores, bench.rounds, folder, landscapes)
    for contestant, samples in found["rows"].items():
        section.add(contestant, "records/s", samples)
    section.notes += [f"A file has {1e3 * size_mb(folder) / count:.0f} KB.", *found["notes"]]
    return section


def jpegs(bench: Bench) -> None:
    section = _section(bench, "two cores", 2, 2048)
    for name in list(IN_WORKERS)[2:]:
        section.ratio(OURS, name, 2.5 if "Pillow" in name else None)
    section = _section(bench, "one core", 1, 768)
    for name in list(ON_ONE_CORE)[1:]:
        section.ratio(OURS, name, None if name == "Pillow" else 1.8)
    if OURS in section.rows:
        _sideways(bench)


def _sideways(bench: Bench) -> None:
    section = bench.section("the same JPEGs, stored on their sides with an EXIF orientation")
    passes, firsts = {}, []
    for name in ("sideways", "upright"):
        folder = bench.folder(name)
        write_jpegs(folder, 8 * BATCH_SIZE, sideways=name == "sideways")
        warm(folder)
        passes[name] = pipelines.loader(Job(folder, 1))
        firsts.append(next(iter(passes[name]()))[0].astype(np.int16))
    if np.abs(firsts[0] - firsts[1]).mean() > 3:  # Each was compressed by itself.
        raise SystemExit("the sideways JPEGs do not give the upright ones' crops")
    section.race(passes, same=False)
    section.ratio(*passes, 0.9)


def _opening(folder: str, by_fastio: bool) -> dict[str, float]:
    """The other way is ImageFolder's: a list of each file's path and label."""
    before, began = private_mb(), time.perf_counter()
    if by_fastio:
        found: Any = fastio.open(folder, format="files")
    else:
        found = [
            (os.path.join(top, name), label)
            for label, within in enumerate(sorted(os.listdir(folder)))
            for top, _, names in sorted(os.walk(os.path.join(folder, within), followlinks=True))
            for name in sorted(names)
            if name.lower().endswith((".jpg", ".jpeg", ".png"))
        ]
    seconds = time.perf_counter() - began
    peak_mb = memory_mb("VmHWM")
    return {"s": seconds, "MB": private_mb() - before, "peak": peak_mb, "count": len(found)}


def many_files(bench: Bench) -> None:
    """The files are hard links, which are quick to make, and take few inodes."""
    classes, each = max(bench.count(1_300_000) // 1300, 1), min(bench.count(1_300_000), 1300)
    section = bench.section(f"opening a folder of {classes * each:,} files")
    folder = bench.folder("many-files")
    for label in range(classes):
        (within := folder / f"n{label:08}").mkdir()
        (first := within / f"n{label:08}_0.JPEG").write_bytes(b"image")
        for number in range(1, each):
            os.link(first, f"{within}/n{label:08}_{number}.JPEG")
    runs: dict[str, list[Any]] = {"fastio.open": [], "os.walk, as ImageFolder does": []}
    for _ in range(min(bench.rounds, 3)):
        for name, results in runs.items():
            results.append(in_new_process(_opening, folder, name == "fastio.open"))
            if results[-1]["count"] != classes * each:
                raise SystemExit(f"{name} does not find every file")
    for name, results in runs.items():
        section.add(name, "s", [r["s"] for r in results]).peak_mb = results[0]["peak"]
        section.add(f"{name}, kept", "bytes a file", [1e6 * r["MB"] / r["count"] for r in results])
    section.ratio("fastio.open", "os.walk, as ImageFolder does", 1, at_most=True)
    section.bound("fastio.open", 5)
    section.bound("fastio.open, kept", 100)
