"""`ds.save`: tokenising beside datasets, a second process or Dask worker, and memory.

The text is real and does not repeat: the source and documentation of the installed packages.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fastio
from perf.bench import Bench, can_import
from perf.harness import Section, in_new_process, private_mb, seconds_of
from perf.workloads import warm
from tests.saving.cluster import dask_cluster

TOKENIZER = "openai-community/gpt2"
OURS, THEIRS = "ds.save, 2 jobs", "datasets' load_dataset and map, 2 processes"
_FILES, _DOCUMENT_CHARACTERS, _GROUP_ROWS = 8, 3000, 1000  # the last two much as in FineWeb


def _documents() -> Iterator[str]:
    roots = {Path(sysconfig.get_path("stdlib")), Path(np.__file__).resolve().parents[1]}
    for root in sorted(roots):
        paths = sorted(p for p in root.rglob("*") if p.suffix in (".py", ".md", ".rst", ".txt"))
        for k in np.random.default_rng(0).permutation(len(paths)):
            text = paths[k].read_text("utf-8", "replace") if paths[k].is_file() else ""
            for start in range(0, len(text), _DOCUMENT_CHARACTERS):
                yield text[start : start + _DOCUMENT_CHARACTERS]


def corpus(bench: Bench) -> tuple[Path, float]:
    """A folder of Parquet, and the megabytes of its text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder = bench.folder("corpus")
    if not any(folder.iterdir()):
        texts, left = [], 100e6 * bench.scale
        for text in _documents():
            texts.append(text)
            if (left := left - len(text)) < 0 and len(texts) >= _FILES:
                break
        for k in range(_FILES):
            own = texts[k * len(texts) // _FILES : (k + 1) * len(texts) // _FILES]
            pq.write_table(pa.table({"text": own}), folder / f"{k}.parquet", _GROUP_ROWS)
    warm(folder)
    return folder, pq.read_table(folder).nbytes / 1e6


def _fetch_tokenizer() -> None:
    fastio.Tokenize(TOKENIZER)


@contextlib.contextmanager
def _tokenizer_at_hand() -> Iterator[None]:
    """It is downloaded first, if need be, so that no turn waits for the Hub."""
    in_new_process(_fetch_tokenizer)
    with mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"):
        yield


def _lengths(batch: dict[str, Any]) -> dict[str, Any]:
    return {"length": [len(text) for text in batch["text"]]}


def _digest(values: Any) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(np.asarray(value, np.int64).tobytes() + b",")
    return digest.hexdigest()


def by_fastio(folder: str, work: str, tokenizes: bool) -> list[Any]:
    """Seconds to get ready, seconds of work, and a digest of the result."""
    os.environ["FASTIO_CACHE_DIR"] = f"{work}/cache"
    began = time.perf_counter()
    import pyarrow.parquet  # noqa: F401  # as datasets has, before its clock starts

    function = fastio.Tokenize(TOKENIZER, end=False) if tokenizes else _lengths
    ready = time.perf_counter()
    saved = fastio.open(folder).save(f"{work}/saved", function, jobs=2)
    ended = time.perf_counter()
    return [ready - began, ended - ready, _digest(next(iter(one.values())) for one in saved)]


def by_datasets(folder: str, work: str, tokenizes: bool) -> list[Any]:
    """As `by_fastio`. The files in which `map` keeps its result count as saved."""
    os.environ["HF_DATASETS_OFFLINE"] = "1"
    began = time.perf_counter()
    import datasets

    datasets.disable_progress_bars()
    function: Callable[[Any], Any] = _lengths
    if tokenizes:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)

        def function(batch: Any) -> Any:
            return tokenizer(batch["text"], return_attention_mask=False, verbose=False)

    ready = time.perf_counter()
    ds = datasets.Dataset.from_parquet(sorted(map(str, Path(folder).iterdir())), cache_dir=work)
    saved = ds.map(function, batched=True, num_proc=2, remove_columns=["text"])
    ended = time.perf_counter()
    (column,) = saved.data.columns
    values = (value.values if tokenizes else value.as_py() for value in column)
    return [ready - began, ended - ready, _digest(values)]


def _copied(files: list[Path], copies: int, folder: Path) -> Path:
    folder.mkdir()
    for k, file in enumerate(files * copies):
        shutil.copy(file, folder / f"{k:03}.parquet")
    return folder


def _beside_datasets(
    bench: Bench, section: Section, text: tuple[Path, float], tokenizes: bool, goal: float | None
) -> None:
    """Each turn is a new process with an empty cache."""
    folder, mb = text
    digests, whole = set(), {OURS: list[float](), THEIRS: list[float]()}

    def turn(name: str, way: Callable[..., Any]) -> float:
        with tempfile.TemporaryDirectory(dir=bench.root) as work:
            starting, seconds, digest = in_new_process(way, folder, work, tokenizes)
        digests.add(digest)
        whole[name].append(mb / (starting + seconds))
        return mb / seconds

    ways = {OURS: by_fastio, THEIRS: by_datasets}
    section.in_turns("MB/s", {name: functools.partial(turn, name, ways[name]) for name in ways})
    if len(digests) > 1:
        raise SystemExit(f"{THEIRS} does not give the records that {OURS} gives")
    section.ratio(OURS, THEIRS, goal)
    with_imports = [section.add(f"{name}, with imports", "MB/s", whole[name]) for name in ways]
    section.ratio(*(row.name for row in with_imports))


def tokenizing(bench: Bench) -> None:
    section = bench.section("Parquet text to saved GPT-2 tokens, 100 MB")
    section.rounds = min(section.rounds, 2)
    if all(can_import(module, section) for module in ("datasets", "transformers", "fastokens")):
        with _tokenizer_at_hand():
            _beside_datasets(bench, section, corpus(bench), True, 8)
    section = bench.section("The same text, with a function that only measures it", is_long=True)
    if can_import("datasets", section):
        _beside_datasets(bench, section, corpus(bench), False, 2)
        section = bench.section("The same, on ten copies of the text", is_long=True)
        folder, mb = corpus(bench)
        with tempfile.TemporaryDirectory(dir=bench.root) as work:
            folder = _copied(sorted(folder.iterdir()), 10, Path(work, "text"))
            _beside_datasets(bench, section, (folder, 10 * mb), False, None)


def _busy(batch: dict[str, Any]) -> dict[str, Any]:
    """Plain Python, which holds the GIL."""
    return {"sum": [sum(k * k % 7 for k in range(n, n + 2000)) for n in batch["n"]]}


def spreading(bench: Bench) -> None:
    section = bench.section("A function that holds the GIL", is_long=True)
    if not can_import("distributed", section):
        return
    from distributed import Client

    folder, count = bench.folder("spreading"), bench.count(64_000)
    with fastio.Saver(folder / "numbers.fio") as saver:
        saver.save_batch({"n": list(range(count))})
    ds, results = fastio.open(folder / "numbers.fio"), set()

    def turn(**how: Any) -> float:
        seconds = seconds_of(lambda: ds.save(folder / "saved", _busy, **how))
        results.add(fastio.open(folder / "saved").column("sum").tobytes())
        shutil.rmtree(folder / "saved")
        return count / seconds

    with dask_cluster(folder) as cluster, Client(cluster) as client:
        ways = {"1 job": {}, "2 jobs": {"jobs": 2}}
        ways["2 Dask workers"] = {"executor": client.get_executor()}
        section.in_turns("records/s", {n: functools.partial(turn, **w) for n, w in ways.items()})
    if len(results) > 1:
        raise SystemExit("the ways of running a job do not give the same records")
    section.ratio("2 jobs", "1 job", 1.7)
    section.ratio("2 Dask workers", "1 job", 1.6)


def peak_mb(folder: str, work: str) -> float:
    """Of private memory while one process tokenises, above what it had before."""
    os.environ["FASTIO_CACHE_DIR"] = f"{work}/cache"
    function, ended = fastio.Tokenize(TOKENIZER), threading.Event()
    seen = [private_mb()]

    def watch() -> None:
        while not ended.wait(0.01):
            seen.append(private_mb())

    threading.Thread(target=watch, daemon=True).start()
    fastio.open(folder).save(f"{work}/saved", function)
    ended.set()
    return max(seen) - seen[0]


def memory(bench: Bench) -> None:
    section = bench.section("Private memory that tokenising adds, at its peak")
    if not all(can_import(module, section) for module in ("transformers", "fastokens")):
        return
    files = sorted(corpus(bench)[0].iterdir())[: _FILES // 2]
    for name, copies in (("50 MB of text", 1), ("ten copies of it", 10)):
        with tempfile.TemporaryDirectory(dir=bench.root) as work:
            folder = _copied(files, copies, Path(work, "text"))
            section.add(name, "MB", [in_new_process(peak_mb, folder, work)])
    section.ratio("ten copies of it", "50 MB of text", 1.15, at_most=True)
