"""`fastio verify`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click
import numpy as np

import fastio
from fastio._base.extras import imported
from fastio._base.failures import corrupt, unsupported
from fastio._base.machine import count_cores
from fastio._base.progress import Advance, progress
from fastio._formats.base import Options
from fastio._formats.fio import FioShard
from fastio._formats.fio.audit import audit
from fastio._opening.discovery import find_shards
from fastio._saving.chunks import runs_of
from fastio._saving.copying import entries_of
from fastio._storage.remote.session import Session
from fastio._storage.remote.urls import shown
from fastio._storage.streams import buffers_of
from fastio._views.reader import Reader
from fastio.cli import _images, _options
from fastio.cli._options import PATH, Opener, OpeningCommand, files_of, pass_opener
from fastio.cli._terminal import BAD_DATA, complain, counted, explain, say, to_json, with_flags
from fastio.dataset import reader_of

_MOST_AUDITING_THREADS = 8
_IMAGES_AT_ONCE = 32
_READ_ERRORS = (ValueError, OSError)


@click.command("verify", cls=OpeningCommand)
@click.argument("path", type=PATH)
@_options.json_option
@click.option("--images/--no-images", default=True, help="Decode every image (the default).")
@pass_opener
def command(opener: Opener, path: str, as_json: bool, images: bool) -> int:
    """Read everything, and name each bad record.

    In .fio that covers every checksum, the index, both copies of the header, and that the saver
    finished. Other formats are checked as far as they allow: each record is read and decoded.
    Where a field holds encoded images, each must decode too.

    \b
    Examples:
      fastio verify train.fio
      fastio verify 'data/*.tfrecord' --json
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastio.IncompleteFileWarning)  # It is a problem instead.
        opened, unopened = _open_what_opens(opener, path)
    if len(unopened) == 1 and not (opened or as_json):
        raise unopened[0]
    total, listed, count = sum(map(len, opened)), [], 0
    with progress("Verifying", total) as advance:
        checks = [_check(dataset, opener.options["partial"], advance) for dataset in opened]
        checks += [_check_images(dataset) for dataset in opened if images]
        for problem in itertools.chain(unopened, *checks):
            count += 1
            message = with_flags(explain(problem))
            if as_json:
                where = getattr(problem, "path", None) or getattr(problem, "filename", None)
                index = getattr(problem, "index", None)
                listed.append({"path": where or shown(path), "index": index, "message": message})
            else:
                say(message)
    if as_json:
        name = files_of(opened[0]).format if opened else None
        say(to_json({"ok": not count, "format": name, "records": total, "problems": listed}))
    elif not count:
        say(f"{shown(path)}: ok, {counted(total, 'record')}")
    if count:
        complain(f"{shown(path)}: {counted(count, 'problem')} in {counted(total, 'record')}")
    return BAD_DATA if count else 0


def _open_what_opens(opener: Opener, path: str) -> tuple[list[fastio.Dataset], list[Exception]]:
    """One shard that is damaged or missing should not hide the state of the others."""
    try:
        return [opener(path)], []
    except _READ_ERRORS as error:
        first = error
    with contextlib.suppress(*_READ_ERRORS):
        dataset = opener(path, partial=True)
        unfinished = [shard.path for shard in files_of(dataset) if shard.incomplete]
        # `_check` reports an unfinished job with its shard.
        return [dataset], [] if getattr(first, "path", None) in unfinished else [first]
    given, common = opener.options, {"no_classes", *inspect.signature(fastio.open).parameters}
    extra = {name: value for name, value in given.items() if name not in common}
    try:
        options = Options(extra=extra, partial=True, session=Session(None))
        found = find_shards(path, given.get("format"), options, given["exclude"])
    except _READ_ERRORS:
        return [], [first]
    paths = [source.path for group in found.groups for source in group.sources]
    if len(paths) < 2 or extra.get("record") == "file":
        return [], [first]
    opened, problems = [], dict[str, Exception]({str(first): first})
    for shard in paths:
        try:
            opened.append(opener(shard, format=found.format, partial=True))
        except (*_READ_ERRORS, click.UsageError) as error:
            problems.setdefault(str(error), error)
    return opened, list(problems.values())


def _in_threads(
    function: Callable[[Any], Any], items: Iterable[Any], threads: int
) -> Iterator[Any]:
    """`map`, in threads. Unlike an executor's, it runs few items ahead, so Ctrl-C waits for few."""
    with imported("concurrent.futures").ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(function, item) for item in items)
        running = deque(itertools.islice(futures, 4 * threads))
        while running:
            running.extend(itertools.islice(futures, 1))
            yield running.popleft().result()


def _check(dataset: fastio.Dataset, partial: bool, advance: Advance) -> Iterator[Exception]:
    files = files_of(dataset)
    in_threads = functools.partial(_in_threads, threads=min(count_cores(), _MOST_AUDITING_THREADS))
    for k, start in enumerate(files.starts.tolist()):
        try:
            shard = files.shard(k)
        except _READ_ERRORS as error:  # An index opens although a shard has changed or gone.
            yield error
            advance(files.counts[k])
            continue
        if shard.incomplete is not None and not partial:
            yield corrupt(shard.path, f"it is incomplete: {shard.incomplete}")
        if isinstance(shard, FioShard):
            yield from audit(shard.contents, in_threads, advance)
        elif _options.may_exceed_memory(dataset):
            try:  # Opening has checked its size, so this finds only what the disk can't read.
                deque(buffers_of(shard.watched[0]), maxlen=0)
            except _READ_ERRORS as error:
                yield error
            advance(shard.count)
        else:
            for run in runs_of(range(start, start + shard.count)):
                yield from _unreadable(reader_of(dataset), run)
                advance(len(run))


def _unreadable(reader: Reader, run: range) -> Iterator[Exception]:
    """An error for each record that can't be read, with its `path` and `index`."""
    try:
        entries = entries_of(reader, np.arange(run.start, run.stop))
        deque(itertools.chain.from_iterable(entries), maxlen=0)
    except _READ_ERRORS as error:
        path, number = reader.locate(run.start)[0][:2]
        if len(run) > 1:
            for half in runs_of(run, (len(run) + 1) // 2):
                yield from _unreadable(reader, half)
        elif getattr(error, "index", None) is not None:
            yield error
        elif isinstance(error, fastio.FastioError):
            yield corrupt(path, error.cause, number)
        elif isinstance(error, OSError) or f"record {number}" not in str(error):
            yield corrupt(path, explain(error), number)
        else:
            yield fastio.CorruptDataError(str(error), path, number)


def _check_images(dataset: fastio.Dataset) -> Iterator[Exception]:
    names = _images.image_fields(dataset)
    if not names:
        return
    if cause := _images.why_not_decoded():
        yield unsupported(files_of(dataset).paths[0], f"{cause}; --no-images verifies the rest")
        return

    def check(run: range) -> tuple[range, list[Exception]]:
        return run, [error for name in names for error in _images.bad_images(dataset, name, run)]

    runs = runs_of(range(len(dataset)), _IMAGES_AT_ONCE)
    with progress("Decoding images", len(dataset)) as advance:
        for run, problems in _in_threads(check, runs, count_cores()):
            advance(len(run))
            yield from problems
