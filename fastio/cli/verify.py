"""`fastio verify`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast

import click
import numpy as np

import fastio
from fastio import _formats
from fastio._base.failures import corrupt, unsupported
from fastio._base.layouts import Hidden
from fastio._base.machine import count_cores
from fastio._formats.base import Options, Shard
from fastio._formats.fio import FioShard
from fastio._formats.fio.audit import Audit, Run
from fastio._opening.discovery import find_shards
from fastio._storage.remote.session import Session
from fastio._storage.remote.urls import shown
from fastio._storage.streams import FileStream, pieces_of
from fastio._views.shard_set import ShardSet
from fastio._views.stored import Stored
from fastio.cli._images import bad_images, image_fields, why_not_decoded
from fastio.cli._sizes import reading_pace, weigh
from fastio.cli._sources import PATH, Opener, OpeningCommand, files_of, opening
from fastio.cli._terminal import (
    BAD_DATA,
    complain,
    counted,
    explain,
    progress,
    say,
    to_json,
    with_flags,
)

Advance = Callable[[int], Any]

_MOST_THREADS = 8
_IMAGES_AT_ONCE = 32
_TROUBLES = (ValueError, OSError)


@click.command(cls=OpeningCommand)
@click.argument("path", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--images/--no-images", default=True, help="Decode every image (the default).")
@opening
def verify(path: str, as_json: bool, images: bool, opener: Opener) -> int:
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
    if not (opened or as_json or unopened[1:]):
        raise unopened[0]
    total = sum(sum(files.counts) for files in opened)

    listed, count = [], 0
    with progress("Verifying", total) as advance:
        problems = _problems(opened, unopened, opener.partial, advance)
        for problem in itertools.chain(problems, *map(_check_images, opened if images else [])):
            count += 1
            message = with_flags(explain(problem))
            if not as_json:
                say(message)
                continue
            where = getattr(problem, "path", None) or getattr(problem, "filename", None)
            index = getattr(problem, "index", None)
            listed.append({"path": where or shown(path), "index": index, "message": message})
    if as_json:
        name = opened[0].format if opened else None
        say(to_json({"ok": not count, "format": name, "records": total, "problems": listed}))
    elif not count:
        say(f"{shown(path)}: ok, {counted(total, 'record')}")
    if count:
        complain(f"{shown(path)}: {counted(count, 'problem')} in {counted(total, 'record')}")
    return BAD_DATA if count else 0


def _open_what_opens(opener: Opener, path: str) -> tuple[list[ShardSet], list[Exception]]:
    """One shard that is damaged or missing should not hide the state of the others."""
    try:
        return [files_of(opener(path))], []
    except _TROUBLES as error:
        problems: dict[str, Exception] = {str(error): error}
        refused = getattr(error, "path", None)
    opener = dataclasses.replace(opener, partial=True)
    with contextlib.suppress(*_TROUBLES):
        files = files_of(opener(path))
        # An unfinished job is named with its shard.
        is_named = any(shard.incomplete and shard.path == refused for shard in files)
        return [files], [] if is_named else list(problems.values())
    try:
        options = Options(extra=opener.extra, partial=True, session=Session(None))
        name, _, groups, _ = find_shards(path, opener.format, options, opener.exclude)
    except _TROUBLES:
        return [], list(problems.values())
    opened, paths = [], [source.path for group in groups for source in group.sources]
    for shard in paths if len(paths) > 1 and opener.extra.get("record") != "file" else ():
        try:
            opened.append(files_of(dataclasses.replace(opener, format=name)(shard)))
        except (*_TROUBLES, click.UsageError) as error:
            problems.setdefault(str(error), error)
    return opened, list(problems.values())


def _problems(
    opened: list[ShardSet], unopened: list[Exception], partial: bool, advance: Advance
) -> Iterator[Exception]:
    yield from unopened
    for files in opened:
        for shard in files:
            if shard.incomplete is not None and not partial:
                yield corrupt(shard.path, f"it is incomplete: {shard.incomplete}")
            if files.format == "fio":
                yield from _check_fio(Audit(cast(FioShard, shard).contents), advance)
            elif _formats.load(files.format).has_endless_records:
                yield from _check_in_pieces(shard, advance)
            else:
                yield from _check_by_reading(
                    ShardSet.of(files.format, files.options, [shard]), advance
                )


def _check_fio(audit: Audit, advance: Advance) -> Iterator[Exception]:
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = min(count_cores(), _MOST_THREADS)
    running: deque[Future[Run]] = deque()

    def finish(leave: int) -> Iterator[Exception]:
        while len(running) > leave:
            run = running.popleft().result()
            advance(run.records)
            yield from audit.follow(run)

    yield from audit.check_head()
    with ThreadPoolExecutor(threads) as pool:
        for numbers in audit.runs():
            running.append(pool.submit(audit.check_run, numbers))
            yield from finish(4 * threads)
        yield from finish(0)
    yield from audit.check_tail()


def _check_images(files: ShardSet) -> Iterator[Exception]:
    from concurrent.futures import ThreadPoolExecutor

    fields = files.options.fields
    reader = Stored(files, () if fields is None else (fields,))
    names = image_fields(reader, files)
    if not names:
        return
    if cause := why_not_decoded():
        yield unsupported(files.paths[0], f"{cause}; --no-images verifies the rest")
        return

    def check(start: int) -> list[Exception]:
        stop = min(start + _IMAGES_AT_ONCE, reader.count)
        return [error for name in names for error in bad_images(reader, files, name, start, stop)]

    threads, starts = count_cores(), range(0, reader.count, _IMAGES_AT_ONCE)
    with progress("Decoding images", reader.count) as advance, ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), 16 * threads):  # so that Ctrl-C waits for few
            some = starts[first : first + 16 * threads]
            for start, problems in zip(some, pool.map(check, some), strict=True):
                advance(min(_IMAGES_AT_ONCE, reader.count - start))
                yield from problems


def _check_in_pieces(shard: Shard, advance: Advance) -> Iterator[Exception]:
    """Opening it has checked all that can be, so this finds only what the disk can't read."""
    try:
        for file in shard.watched:
            deque(pieces_of(FileStream(file)), 0)
    except _TROUBLES as error:
        yield error
    advance(shard.count)


def _check_by_reading(files: ShardSet, advance: Advance) -> Iterator[Exception]:
    fields = files.options.fields
    reader, pace = Stored(files, () if fields is None else (fields,)), reading_pace([files.format])
    hidden = [name for name in Hidden if reader.has(name)]

    def read(start: int, count: int) -> int:
        indices = np.arange(start, start + count, dtype=np.int64)
        for name in hidden:
            reader.hidden(name, indices)
        return weigh(reader.read(indices))

    start = 0
    while start < reader.count:
        count = min(pace.step, reader.count - start)
        try:
            pace.took(count, read(start, count))
        except _TROUBLES:
            for number in range(start, start + count):
                try:
                    read(number, 1)
                except _TROUBLES as error:
                    yield _placed(error, files.paths[0], number)
        advance(count)
        start += count


def _placed(error: Exception, path: str, number: int) -> Exception:
    """The error, with `path` and `index` whatever its type."""
    if getattr(error, "index", None) is not None:
        return error
    if isinstance(error, fastio.FastioError):
        return corrupt(path, error.cause, number)
    if isinstance(error, OSError) or f"record {number}" not in str(error):
        return corrupt(path, explain(error), number)
    return fastio.CorruptDataError(str(error), path, number)
