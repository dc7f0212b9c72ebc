"""Recipes beyond classification: two jittered views, an image with its mask, and tars."""

from __future__ import annotations

import functools
import io
import os
import random
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastio
from perf.bench import Bench, can_import
from perf.harness import Pass, Section, in_new_process, rate, size_mb
from perf.jpeg_pipelines import BATCH_SIZE, SIDE, Job
from perf.photos import photographs, write_jpegs, write_masks
from perf.workloads import warm

OURS, PILLOW = "fastio Loader", "DataLoader with Pillow"
CORES = 2
Range = tuple[float, float]


class Colors(NamedTuple):
    """The defaults are BYOL's."""

    ranges: tuple[Range, ...] = ((0.6, 1.4), (0.6, 1.4), (0.8, 1.2), (-0.1, 0.1))
    p: float = 0.8
    grey: float = 0.2


def _jittered(image: Any, colors: Colors) -> Any:
    """The calls that torchvision makes for a PIL image."""
    from PIL import Image, ImageEnhance

    def turned(image: Any, turn: float) -> Any:
        hues, *rest = image.convert("HSV").split()
        hues = Image.fromarray(np.asarray(hues) + np.int32(turn * 255).astype(np.uint8))
        return Image.merge("HSV", (hues, *rest)).convert("RGB")

    enhancers = [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color]
    for k in random.sample(range(4), 4) if random.random() < colors.p else ():
        amount = random.uniform(*colors.ranges[k])
        image = turned(image, amount) if k == 3 else enhancers[k](image).enhance(amount)
    return image.convert("L").convert("RGB") if random.random() < colors.grey else image


def _cut(image: Any, box: Any, is_flipped: bool, is_mask: bool = False) -> Any:
    from PIL import Image

    image = image.crop(box).resize((SIDE, SIDE), Image.NEAREST if is_mask else Image.BILINEAR)
    return image.transpose(Image.FLIP_LEFT_RIGHT) if is_flipped else image


def _two_views(job: Job, colors: Colors, path: str) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        views = [_cut(image, job.box(*image.size), job.flips()) for _ in range(2)]
    return [np.array(_jittered(view, colors)) for view in views]


def _with_mask(job: Job, path: str) -> Any:
    from PIL import Image

    with Image.open(path) as image, Image.open(_mask_of(job, path)) as mask:
        box, is_flipped = job.box(*image.size), job.flips()
        return np.array(_cut(image, box, is_flipped)), np.array(_cut(mask, box, is_flipped, True))


def _mask_of(job: Job, path: str) -> str:
    return f"{job.folder}-masks/{os.path.basename(path)[:-4]}.png"


class _PerItem:
    def __init__(self, job: Job, load: Callable[[str], Any]) -> None:
        self.paths, self.load = [path for path, _ in job.files()], load

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.paths[index])


def _contestants(job: Job, colors: Colors | None) -> dict[str, Pass]:
    """Of two views with these colours, or with None of an image and its mask."""
    from torch.utils.data import DataLoader

    paths = [os.path.relpath(path, job.folder) for path, _ in job.files()]
    numbers = np.array([int(Path(path).stem) for path in paths])
    ds = fastio.merge({"image": np.array(paths)}).with_files("image", f"{job.folder}/{{}}")
    rules: dict[str, Any]
    if colors is None:
        ds = fastio.merge([ds, {"mask": numbers}])
        ds = ds.with_files("mask", f"{job.folder}-masks/{{:06}}.png")
        rules = {"image": job.rule(), "mask": fastio.DecodeMask("image")}
        load = functools.partial(_with_mask, job)
    else:
        jitter = fastio.ColorJitter(*colors.ranges, p=colors.p, grey=colors.grey)
        rules = dict.fromkeys("ab", job.rule(source="image", augment=jitter))
        load = functools.partial(_two_views, job, colors)
    ours = fastio.Loader(ds, BATCH_SIZE, shuffle=job.is_random, collate=rules)
    workers: Any = {"num_workers": job.cores, "persistent_workers": True} if job.cores > 1 else {}
    theirs = DataLoader(_PerItem(job, load), BATCH_SIZE, shuffle=job.is_random, **workers)
    return {OURS: lambda: ours, PILLOW: lambda: theirs}


def _check(landscapes: Path, is_jittered: bool) -> None:
    """Only the order of the changes is left to chance. Pillow's hues are coarse."""
    whole = Job(landscapes, 1, (0.9999, 1), (1.3333, 1.3334), is_random=False)
    fixed = Colors(((0.8, 0.8), (0.8, 0.8), (0.8, 0.8), (0.1, 0.1)), 1, 0)
    found = []
    for one in _contestants(whole, fixed if is_jittered else None).values():
        (batch,) = one()
        found.append([np.array(part, int) for part in (batch.values() if not found else batch)])
    tolerances = (3, 3) if is_jittered else (0.5, 0.02)
    for ours, theirs, tolerance in zip(*found, tolerances, strict=True):
        if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > tolerance:
            raise SystemExit(f"{PILLOW} does not give the batch that {OURS} gives")


def _race(rounds: int, folder: str, landscapes: str, is_jittered: bool) -> dict[str, list[float]]:
    """Whole epochs, in turns, in a process that has only two cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    _check(Path(landscapes), is_jittered)
    passes = _contestants(Job(Path(folder), CORES), Colors() if is_jittered else None)
    turns = {name: functools.partial(rate, one, np.inf) for name, one in passes.items()}
    for turn in turns.values():
        turn()
    section = Section("", rounds)
    section.in_turns("records/s", turns)
    return {name: row.samples for name, row in section.rows.items()}


def _can_run(section: Section) -> bool:
    if not photographs():
        section.notes.append("scikit-learn and scikit-image, which have the photos, are missing")
    return bool(photographs()) and can_import("PIL", section) and can_import("torch", section)


def _photos(bench: Bench, name: str, count: int, *sizes: Any) -> Path:
    folder = bench.root / name
    if not folder.exists():
        write_jpegs(bench.folder(name), count, *sizes)
        write_masks(folder, bench.folder(f"{name}-masks"))
    warm(folder)
    return folder


def _against_pillow(bench: Bench, title: str, is_jittered: bool, goal: float) -> Section:
    section = bench.section(f"{title}: two cores")
    if _can_run(section):
        count = max(bench.count(1536) // BATCH_SIZE, 1) * BATCH_SIZE
        folder = _photos(bench, "photos", count)
        landscapes = _photos(bench, "wide-photos", 16, [(500, 375)])
        for name, samples in in_new_process(
            _race, bench.rounds, folder, landscapes, is_jittered
        ).items():
            section.add(name, "records/s", samples)
        section.ratio(OURS, PILLOW, goal)
        if not is_jittered:
            nbytes = 1e3 * size_mb(bench.root / "photos-masks") / count
            section.notes.append(
                f"A mask has {nbytes:.1f} KB. Half have a palette, and half greys."
            )
    return section


def views(bench: Bench) -> None:
    _against_pillow(bench, f"two random views of {SIDE}, each with colour jitter", True, 5)


def masks(bench: Bench) -> None:
    _against_pillow(bench, f"a JPEG and its PNG mask, cropped alike to {SIDE}", False, 2.8)


def tars(bench: Bench) -> None:
    section = bench.section("JPEGs with a caption and a class, from eight tars and from .fio")
    if not _can_run(section):
        return
    count = max(bench.count(1536) // BATCH_SIZE, 1) * BATCH_SIZE
    job, folder = Job(_photos(bench, "photos", count), CORES), bench.folder("photo-tars")
    for shard in range(8):
        with tarfile.open(folder / f"{shard}.tar", "w") as tar:
            for path, label in job.files()[shard::8]:
                caption = f"a photograph of class {label}"
                texts = {"txt": caption.encode(), "cls": b"%d" % label}
                for suffix, data in {"jpg": Path(path).read_bytes(), **texts}.items():
                    info = tarfile.TarInfo(f"{Path(path).stem}.{suffix}")
                    info.size = len(data)
                    tar.addfile(info, io.BytesIO(data))
    in_tars = fastio.open(folder)
    passes: dict[str, Pass] = {}
    for name, ds in {"tars": in_tars, ".fio": in_tars.save(bench.root / "photos.fio")}.items():
        loader = fastio.Loader(ds, BATCH_SIZE, collate={"jpg": job.rule()})
        passes[name] = functools.partial(iter, loader)
    section.race(passes)
    section.ratio(*passes, 0.9)
