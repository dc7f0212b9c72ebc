"""Audio: whole utterances, crops of long recordings, and Whisper's features, on one core each.

Both sides read the same folder of files. The usual way is soundfile, soxr and `pad_sequence`.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastio
from perf.bench import Bench, can_import
from perf.harness import Pass, Section
from perf.workloads import warm

RATE, BATCH_SIZE, CROP_SECONDS = 16_000, 32, 2
OURS, USUAL, EXTRACTOR = "fastio Loader", "soundfile, soxr and pad_sequence", "Whisper's extractor"
_TURN_SECONDS, _DISTINCT = 0.15, 8
# Each kind's suffix and stored rate. MP3 is at soundfile's default, a variable bit rate.
KINDS = {"WAV": ("wav", RATE), "FLAC": ("flac", RATE), "48 kHz MP3": ("mp3", 48_000)}


def voice(seconds: float, rate: int, seed: int) -> np.ndarray:
    """Syllables of a gliding tone and its harmonics, in a little noise. As 16 kHz FLAC it takes
    about 60% of its WAV, as LibriSpeech does.
    """
    rng, times = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(3 * times + seed)) / rate
    tone = sum(np.sin(k * phase) / k for k in range(1, 12))
    loudness = np.maximum(np.sin(2 * np.pi * 3.3 * times + seed), 0)
    return (0.15 * loudness * tone + rng.normal(0, 0.003, len(times))).astype(np.float32)


def _written(bench: Bench, kind: str, count: int, lengths: list[float]) -> Path:
    """Encoding is slow, so a few clips are each copied to many files."""
    import soundfile

    suffix, rate = KINDS[kind]
    folder = bench.folder(f"{suffix}-{lengths[0]}")
    paths = [folder / f"{k:05}.{suffix}" for k in range(max(bench.count(count), len(lengths)))]
    for k, path in enumerate(paths):
        if k >= len(lengths):
            path.write_bytes(paths[k % len(lengths)].read_bytes())
        elif not path.exists():
            soundfile.write(path, voice(lengths[k], rate, k), rate)
    warm(folder)
    return folder


def _utterances(bench: Bench, kind: str) -> Path:
    return _written(bench, kind, 256, np.linspace(8, 12, _DISTINCT).tolist())


def _ours(folder: Path, rule: Any) -> Pass:
    ds = fastio.open(folder, "files", classes=False)
    return lambda: fastio.Loader(ds, BATCH_SIZE, shuffle=False, collate={0: rule}, threads=0)


def _load(path: Path, start: int | None = None) -> np.ndarray:
    """With `start`, a crop from that sample on."""
    import soundfile
    import soxr

    with soundfile.SoundFile(path) as file:
        rate = file.samplerate
        if start is not None:
            file.seek(start * rate // RATE)
        samples = file.read(-1 if start is None else CROP_SECONDS * rate, "float32")
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def _padded(clips: list[np.ndarray]) -> Any:
    import torch

    return torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True)


def _usual(folder: Path, join: Callable[[list[Any]], Any], starts: Any = None) -> Pass:
    paths = sorted(folder.iterdir())
    jobs = list(zip(paths, [None] * len(paths) if starts is None else starts, strict=True))

    def batches() -> Iterator[Any]:
        for first in range(0, len(jobs), BATCH_SIZE):
            yield (join([_load(*job) for job in jobs[first : first + BATCH_SIZE]]),)

    return batches


def _cpu_rate(batches: Iterator[Any]) -> float:
    count, began = 0, time.process_time()
    while (seconds := time.process_time() - began) < _TURN_SECONDS:
        count += len(next(batches)[0])
    return count / seconds


def _race(
    section: Section, passes: dict[str, Pass], goal: float, agree: Callable[..., Any]
) -> None:
    import torch

    ours, theirs = (np.asarray(next(iter(one()))[0]) for one in passes.values())
    if ours.shape != theirs.shape or not agree(np.abs(ours - theirs)):
        raise SystemExit(f"{list(passes)[1]} does not give the batches that {OURS} gives")
    turns = {
        name: functools.partial(
            _cpu_rate, itertools.chain.from_iterable(one() for one in itertools.repeat(one))
        )
        for name, one in passes.items()
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for turn in turns.values():
            turn()
        section.in_turns("records/s", turns, collect=False, slices=3)
    finally:
        torch.set_num_threads(threads)
    section.ratio(*passes, goal)


def _can_run(section: Section, *more: str) -> bool:
    return all(can_import(module, section) for module in ("soundfile", "soxr", "torch", *more))


def utterances(bench: Bench) -> None:
    for kind, goal in zip(KINDS, (3, 1.1, 1.1), strict=True):
        section = bench.section(f"10 s utterances to 16 kHz, per core: {kind}")
        if _can_run(section):
            folder = _utterances(bench, kind)
            rule = fastio.DecodeAudio(RATE, lengths="lengths")
            passes = {OURS: _ours(folder, rule), USUAL: _usual(folder, _padded)}
            _race(section, passes, goal, lambda errors: errors.max() < 1e-6)


def crops(bench: Bench) -> None:
    for kind, goal in zip(KINDS, (4, 1.7, 3), strict=True):
        section = bench.section(f"2 s of a 3-minute file, per core: {kind}")
        if _can_run(section):
            folder = _written(bench, kind, 64, [180 * max(min(bench.scale, 1), 0.05)] * 2)
            ours = _ours(folder, fastio.DecodeAudio(RATE, CROP_SECONDS, crop="random", starts="at"))
            starts = np.concatenate([at for _, at in ours()]).tolist()
            passes = {OURS: ours, USUAL: _usual(folder, _padded, starts)}
            # The usual way is wrong just after a seek in MP3, and where it resamples a crop's ends.
            _race(section, passes, goal, lambda errors: errors[:, 4000:-200].max() < 1e-5)


def whisper(bench: Bench) -> None:
    section = bench.section("10 s utterances of FLAC to Whisper's features, per core")
    if _can_run(section, "transformers"):
        from transformers import WhisperFeatureExtractor

        extractor, folder = WhisperFeatureExtractor(), _utterances(bench, "FLAC")

        def extracted(clips: list[np.ndarray]) -> Any:
            """One by one is the extractor's quicker way, since its arrays then stay in cache."""
            each = [extractor(clip, sampling_rate=RATE, return_tensors="np") for clip in clips]
            return np.concatenate([one["input_features"] for one in each])

        rule = fastio.DecodeAudio(RATE, 30, features=fastio.LogMel(), lengths="lengths")
        passes = {OURS: _ours(folder, rule), EXTRACTOR: _usual(folder, extracted)}
        _race(section, passes, 3.5, lambda errors: errors.max() < 1e-4)
