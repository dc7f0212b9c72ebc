"""`fastio convert`."""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

import fastio
from fastio._base.failures import corrupt
from fastio._formats.fio.chain import follow_chain, is_shard_name, list_shards
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.structs import CLOSED, REPLACING
from fastio._formats.fio.writer import COMMIT_BYTES
from fastio._storage.local import source_of
from fastio._storage.paths import absolute
from fastio._storage.remote.urls import is_url
from fastio._views.reader import digest
from fastio._views.shard_set import ShardSet
from fastio.cli import _destination
from fastio.cli._encoder import Encoder
from fastio.cli._jobs import encode_in_parallel
from fastio.cli._sources import PATH, Opener, OpeningCommand, files_of, opening
from fastio.cli._terminal import counted, progress, say

_COMMIT_SECONDS = 10


def _arrays(context: Any, parameter: Any, entries: Sequence[str]) -> dict[str, Any]:
    arrays = {}
    for entry in entries:
        name, _, text = entry.rpartition("=") if "=" in entry else (entry, "", None)
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            if text is None or np.dtype(text).kind in "biuf":
                arrays[name] = None if text is None else np.dtype(text)
                continue
        raise click.BadParameter(f"{text!r} is not a dtype such as float32 or uint16")
    return arrays


@click.command(cls=OpeningCommand)
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1)
@click.argument("dest", type=PATH)
@click.option("--compression", type=click.Choice(["zstd", "none"]), help="Compress each field.")
@_destination.shard_size_option
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Decode in N processes."
)
@click.option("--resume", is_flag=True, help="Finish DEST if it was begun, and else begin it.")
@_destination.overwrite_option
@click.option(
    "--array",
    "arrays",
    metavar="FIELD[=DTYPE]",
    multiple=True,
    callback=_arrays,
    help="Store this field, such as nested lists of numbers, as an array.",
)
@opening
def convert(
    sources: tuple[str, ...],
    dest: str,
    compression: str | None,
    shard_size: int | None,
    jobs: int,
    resume: bool,
    overwrite: bool,
    arrays: dict[str, Any],
    opener: Opener,
) -> None:
    """Copy datasets of any format into .fio.

    Order, keys, properties and metadata are kept. Until it is finished, DEST does not open; the
    same command with --resume finishes it. --overwrite keeps the old data until it has succeeded.

    \b
    Examples:
      fastio convert 'train-*.tfrecord' train.fio
      fastio convert molecules/ shards/ --shard-size 1GB --jobs 8 --array X=float32
      fastio convert images/ images.fio --format files --pattern '*.jpg' --resume
    """
    if not sources:
        raise click.UsageError("give a SOURCE and then a DEST, as in: convert data.h5 data.fio")
    _destination.check_name(dest, sharded=shard_size is not None)
    if resume and overwrite:
        raise click.UsageError("give --resume or --overwrite, not both")
    compression = None if compression == "none" else compression
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastio.IncompleteFileWarning)  # It is an error instead.
        datasets = _open_all(opener, sources)
    if not opener.partial:
        _check_finished(datasets)
    _check_apart(dest, sources, datasets)
    total = sum(map(len, datasets))
    job = {
        "sources": _identity(datasets),
        "--compression": compression,
        "--shard-size": shard_size,
        "--fields": opener.fields,
        "--array": {name: str(dtype) for name, dtype in arrays.items()},
        "format options": files_of(datasets[0]).options.extra,
    }
    if os.path.lexists(dest) and not overwrite:
        _destination.check_is_fio(dest)
        if not resume:
            raise click.UsageError(f"{dest} exists; --overwrite replaces it, --resume finishes it")
        if _is_finished(dest, job):
            say(f"{dest}: {counted(total, 'record')}, already complete")
            return

    encoder = Encoder(datasets, compression is not None, arrays)
    # A mistake in the options shows at the first record, and should leave nothing at DEST.
    list(encoder(0, min(total, 1)))
    state = {"convert": job}
    with _destination.saving(
        dest,
        "w" if overwrite else "a" if resume else "x",
        shard_size,
        compression=compression,
        metadata=fastio.concat(datasets).metadata,
        state=state,
    ) as saver:
        start = len(saver)
        _copy(encoder, saver, total, jobs, state)
    say(f"{dest}: {counted(total, 'record')}" + (f", resumed at {start:,}" if start else ""))


def _open_all(opener: Opener, sources: Sequence[str]) -> list[fastio.Dataset]:
    folder = os.path.dirname(absolute(sources[0]))
    if len(sources) > 1 and is_shard_name(os.path.basename(sources[0])) and os.path.isdir(folder):
        shards = list_shards(source_of(folder))
        if list(map(absolute, sources)) == [shards[key].path for key in sorted(shards)]:
            sources = [folder]  # The shell expanded `folder/*`, which may lack a part.
    # Every page of a mapping that has been read would count as this process's memory.
    try:
        return [opener(sources, "pread")]
    except fastio.FormatError:
        if len(sources) == 1:
            raise
    return [opener(source, "pread") for source in sources]  # They may be of several formats.


def _check_finished(datasets: list[fastio.Dataset]) -> None:
    for shard in (shard for dataset in datasets for shard in files_of(dataset)):
        if shard.incomplete is not None:
            cause = "a copy would pass for whole; --partial copies what is there"
            raise corrupt(shard.path, f"{shard.incomplete}, and {cause}")


def _check_apart(dest: str, sources: Sequence[str], datasets: list[fastio.Dataset]) -> None:
    read = [source for source in sources if os.path.exists(source)]
    listed = set(filter(os.path.isdir, map(absolute, read)))
    for files in map(files_of, datasets):
        read += files.paths + [file.path for shard in files for file in shard.files()]
        if files.format == "files" or files.options.listing is not None:
            listed.update(filter(os.path.isdir, files.paths))
        else:  # A folder that is one shard is read through files with fixed names.
            listed.difference_update(files.paths)
    _destination.check_apart(dest, read, listed)


def _resolved(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def _identity(datasets: list[fastio.Dataset]) -> str:
    return digest(
        *(
            (files.format, list(map(_resolved, files.paths)), _versions(files), files.counts)
            for files in map(files_of, datasets)
        )
    )


def _is_finished(dest: str, job: dict[str, Any]) -> bool:
    """Raises unless it is this job's. It only reads: a saver would mark it as unfinished."""
    if os.path.isdir(dest):
        _destination.check_only_shards(dest)
        shards = list_shards(source_of(dest))
        if not shards and job["--shard-size"]:
            return False
        if not shards or any(parts != 1 for _, parts, _ in shards):
            raise click.UsageError(f"{dest} was not begun by this command, so it can't be resumed")
        chain = follow_chain(
            source_of(dest), 0, 1, {key[2]: Contents(shard) for key, shard in shards.items()}
        )
    else:
        chain = [Contents(source_of(dest))]
    state, closed = chain[-1].state(), bool(chain[-1].slot.flags & CLOSED)
    if state is None and not closed and not any(contents.count for contents in chain):
        return False  # It was killed before its first commit.
    begun = state.get("convert") if isinstance(state, dict) else None
    if not isinstance(begun, dict):
        raise click.UsageError(f"{dest} was not begun by fastio convert, so it can't be resumed")
    for name, value in reversed(job.items()):
        if begun.get(name) != value:
            what = f"{name} {begun.get(name)}, not {value}"
            if name == "sources":
                what = "other sources, or they have changed since"
            raise click.UsageError(f"{dest} was begun with {what}; --overwrite starts afresh")
    return closed and not chain[-1].slot.flags & REPLACING  # A saver would tidy up after that.


def _copy(encode: Encoder, saver: fastio.Saver, total: int, jobs: int, state: Any) -> None:
    """A record is saved for each that is read, so the saver's length is the place to go on from."""
    start = len(saver)
    pieces = encode(start, total) if jobs == 1 else encode_in_parallel(encode, start, total, jobs)
    unsaved_bytes, saved_at = 0, time.monotonic()
    with contextlib.closing(pieces), progress("Converting", total, done=start) as advance:
        for piece in pieces:
            saver._splice(piece.frames, piece.layouts)
            advance(piece.records)
            unsaved_bytes += len(piece.frames)
            if unsaved_bytes >= COMMIT_BYTES or time.monotonic() - saved_at >= _COMMIT_SECONDS:
                saver._commit(state)
                unsaved_bytes, saved_at = 0, time.monotonic()
    saver._commit(state)


def _versions(files: ShardSet) -> list[Any]:
    """With each file's time, since a shard's version is only a sample of its content."""
    if files.format == "fio" or files.options.listing is not None:
        return [one.version for one in files.descriptions]
    return [(s.version, [f.identity() for f in s.files() if f.is_file()]) for s in files]
