"""`fastio repair`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import click

import fastio
from fastio._base.failures import corrupt, unsupported
from fastio._base.progress import progress
from fastio._base.records import merged
from fastio._formats.fio.chain import Key, list_shards, shard_name
from fastio._formats.fio.frames import Encoded
from fastio._formats.fio.salvage import Salvage
from fastio._formats.fio.structs import CLOSED, CONTINUED
from fastio._formats.fio.writer import Settings
from fastio._saving.destination import Destination
from fastio._storage.local import source_of
from fastio._storage.remote.urls import is_url
from fastio._storage.source import Source
from fastio.cli._destinations import destination_of
from fastio.cli._options import PATH, overwrite_option, shard_size_option
from fastio.cli._terminal import counted, say
from fastio.saver import Writer, open_writer


@click.command("repair")
@click.argument("source", type=PATH)
@click.argument("dest", type=PATH)
@shard_size_option
@overwrite_option
def command(source: str, dest: str, shard_size: int | None, overwrite: bool) -> None:
    """Copy every sound record of damaged .fio data.

    SOURCE is a file or a folder of shards, and is never changed. Its header and its index may be
    gone. The report numbers records as their own file did.

    \b
    Examples:
      fastio repair broken.fio saved.fio
      fastio repair shards/ saved/ --shard-size 1GB
    """
    if is_url(dest):
        raise click.UsageError("repair writes to a disk; fastio convert can then upload it")
    destination = destination_of(dest, "fio", shard_size, overwrite=overwrite)
    top = source_of(source)
    source, is_folder = top.path, top.is_folder()
    paths = dict(sorted(list_shards(top).items())) if is_folder else {(0, 1, 0): top}
    if not paths:
        raise unsupported(source, "no saver's shards are here; name one .fio file")
    sizes = [shard.size() for shard in paths.values()]
    destination.check([source, *(s.path for s in paths.values())], [source] if is_folder else [])

    found, notes = _search(paths, 2 * sum(sizes), is_folder)
    salvages = list(found.values())
    is_empty = salvages and all(salvage.is_closed and not salvage.count for salvage in salvages)
    if not (is_empty or any(salvage.runs for salvage in salvages)):
        raise corrupt(source, "no sound record was found in it")
    by_part = {key[0]: salvage.metadata for key, salvage in found.items() if salvage.metadata}
    settings = Settings(metadata=merged(by_part.values()), is_job=True)
    with (
        _writing(destination, settings, shard_size) as writer,
        progress("Copying", sum(sizes), "B") as advance,
    ):
        for salvage in salvages:
            for frames in salvage.frames():
                Encoded(frames, salvage.layouts, salvage.has_times).write_to(writer)
                advance(len(frames))
        writer.commit(flags=CLOSED)

    if is_folder:
        notes += _missing(source, paths, found)
    for line in (*_report(found), *notes):
        say(line)
    lost = sum(len(numbers) for salvage in salvages for numbers in salvage.lost)
    if notes:
        besides = f" and {counted(lost, 'other record')}" if lost else ""
        verdict = f"at least {counted(len(notes), 'whole shard')}{besides} lost"
    elif not all(salvage.is_closed for salvage in salvages):
        verdict = f"{lost:,} known to be lost"
    else:
        verdict = f"{lost:,} lost" if lost else "none lost"
    say(f"{dest}: {counted(writer.count, 'record')} recovered, {verdict}")


@contextlib.contextmanager
def _writing(destination: Destination, settings: Settings, size: int | None) -> Iterator[Writer]:
    with destination.saving() as place:
        assert place is not None
        with contextlib.closing(open_writer(place.path, "x", settings, None, size)) as writer:
            yield writer


def _search(
    paths: dict[Key, Source], nbytes: int, is_folder: bool
) -> tuple[dict[Key, Salvage], list[str]]:
    found: dict[Key, Salvage] = {}
    notes = []
    foreign = None  # the part whose remaining shards are an earlier saver's
    with progress("Searching", nbytes, "B") as advance:
        for (part, parts, shard), path in paths.items():
            try:
                salvage = Salvage(path, advance)
            except fastio.FastioError as error:
                if not is_folder:
                    raise
                notes.append(f"{error}; all its records are lost")
                continue
            before, preamble = found.get((part, parts, shard - 1)), salvage.preamble
            if before and preamble and preamble.previous_id != before.file_id:
                foreign = part, parts
            if foreign == (part, parts):
                notes.append(f"{path.path}: left out, since another saver wrote the shards before")
            else:
                found[part, parts, shard] = salvage
    return found, notes


def _missing(folder: str, paths: dict[Key, Source], found: dict[Key, Salvage]) -> Iterator[str]:
    wanted = {(part, parts, 0) for parts in {key[1] for key in paths} for part in range(parts)}
    for (part, parts, shard), salvage in found.items():
        continued = salvage.slot is not None and salvage.slot.flags & CONTINUED
        wanted.update((part, parts, k) for k in range(shard + (2 if continued else 1)))
    for key in sorted(wanted - paths.keys()):
        yield f"{os.path.join(folder, shard_name(*key))}: missing; all its records are lost"


def _report(found: dict[Key, Salvage]) -> Iterator[str]:
    uncommitted = None  # the part whose remaining shards never came to count
    for key, salvage in found.items():
        slot = salvage.slot
        committed = 0 if uncommitted == key[:2] else slot.records if slot else None
        for line in _findings(salvage, committed):
            yield f"{salvage.path}: {line}"
        if slot is not None and not slot.flags & CONTINUED:
            uncommitted = key[:2]


def _findings(salvage: Salvage, committed: int | None) -> Iterator[str]:
    for numbers in salvage.lost:
        yield f"lost {_spell(numbers)}"
    if salvage.metadata_lost:
        older = "; an earlier version is kept" if salvage.metadata else ""
        yield ("lost its metadata" if salvage.slot else "lost its metadata, if it had any") + older
    if salvage.slot is None:
        yield "its header is gone, so which records were committed is not known"
    if committed is not None:
        for numbers in salvage.recovered:
            if late := range(max(numbers.start, committed), numbers.stop):
                yield f"recovered {_spell(late)} from beyond the last commit"
    if not salvage.is_closed:
        why = "it is not known where it ended" if salvage.slot is None else "it was never closed"
        rest = f"any records from {salvage.count} on are lost"
        if nbytes := salvage.unexplained_bytes:
            rest += f" (its last {counted(nbytes, 'byte')} held no sound record)"
        yield f"{why}, so {rest}"


def _spell(numbers: range) -> str:
    if len(numbers) == 1:
        return f"record {numbers[0]}"
    return f"records {numbers[0]} to {numbers[-1]} ({len(numbers):,})"
