"""The job that saves a dataset, or finishes saving it.

Each commit has a state, which says what the job is and how many of the source's records it has
read. So a job may save any number of records for each that it reads.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fastio._base.failures import corrupt
from fastio._base.progress import progress
from fastio._formats.fio.structs import CLOSED, REPLACING
from fastio._formats.fio.writer import COMMIT_BYTES, Settings
from fastio._saving.destination import Destination, DestinationError
from fastio._saving.frames import Encode
from fastio._saving.workers import encode_in_order
from fastio._storage.paths import absolute
from fastio._storage.remote.urls import is_url
from fastio._views.reader import Reader, digest
from fastio._views.shard_set import ShardSet

COMMIT_SECONDS = 10


def save(
    reader: Reader,
    encode: Encode,
    destination: Destination,
    options: Mapping[str, Any],
    metadata: Mapping[str, Any],
    jobs: int = 1,
    named: Sequence[str] = (),
) -> int | None:
    """Returns the source's record that it began at, or None if the job had been finished before.

    Args:
        reader: The source. It is only counted and checked; `encode` reads it.
        encode: Makes what is saved for a run of records.
        destination: Where to save, and whether to overwrite or to resume.
        options: All else that decides the result, by name. To resume, each must have the same repr.
        metadata: That of the result.
        jobs: How many processes encode.
        named: The paths that the source was opened by, which the destination must keep clear of.
    """
    sources = [files for files, _ in reader.shard_sets()]
    _check_complete(sources)
    destination.check(*_paths_read(sources, named))
    options = {**options, "shard_size": destination.shard_size}
    job = {name: repr(value) for name, value in options.items()}
    job["sources"] = _identity(reader)
    if _is_finished(destination, job):
        return None
    # A mistake in the options shows at the first record, and should leave nothing behind.
    list(encode(range(min(reader.count, 1))))

    settings = Settings(metadata=metadata, auto_commit=False, is_job=True)
    with destination.writing(settings, {"job": job, "read": 0}) as writer:
        start = read = writer.state["read"] if writer.state else 0
        nbytes, committed_at = 0, time.monotonic()
        results = encode_in_order(encode, range(start, reader.count), jobs)
        with contextlib.closing(results), progress("Saving", reader.count, done=start) as advance:
            for encoded in results:
                encoded.write_to(writer)
                advance(encoded.records)
                read, nbytes = read + encoded.records, nbytes + len(encoded.frames)
                if nbytes >= COMMIT_BYTES or time.monotonic() - committed_at >= COMMIT_SECONDS:
                    writer.commit({"job": job, "read": read})
                    nbytes, committed_at = 0, time.monotonic()
        writer.commit({"job": job, "read": read}, CLOSED)
    return start


def _check_complete(sources: list[ShardSet]) -> None:
    shards = (shard for files in sources if not files.options.partial for shard in files)
    if shard := next((shard for shard in shards if shard.incomplete), None):
        cause = "a copy would pass for whole; partial=True copies what is there"
        raise corrupt(shard.path, f"{shard.incomplete}, and {cause}")


def _paths_read(sources: list[ShardSet], named: Sequence[str]) -> tuple[list[str], set[str]]:
    """All of them, and the folders among them that are read by listing them."""
    paths = [path for path in named if os.path.exists(path)]
    listed = set(filter(os.path.isdir, map(absolute, paths)))
    for files in sources:
        paths += files.paths + [file.path for shard in files for file in shard.files()]
        if files.format == "files" or files.options.listing is not None:
            listed.update(filter(os.path.isdir, files.paths))
        else:  # A folder that is one shard is read through files with fixed names.
            listed.difference_update(files.paths)
    return paths, listed


def _identity(reader: Reader) -> str:
    """Stays the same only while the same records are read from the same files."""
    facts: list[Any] = [reader.fingerprint(), *reader.signature()]
    for files, selection in reader.shard_sets():
        facts += [files.format, selection, sorted(files.options.extra.items())]
        facts += [path if is_url(path) else os.path.realpath(path) for path in files.paths]
        if files.format != "fio":  # The others' signatures have only a sample of their content.
            facts += [
                file.identity() for shard in files for file in shard.files() if file.is_file()
            ]
    return digest(facts)


def _is_finished(destination: Destination, job: dict[str, str]) -> bool:
    """Raises if another job began it. It opens no writer, which would mark it as unfinished."""
    shards = destination.committed()
    state, flags = (shards[-1].state(), shards[-1].slot.flags) if shards else (None, 0)
    if state is None and not flags & CLOSED and not any(shard.count for shard in shards):
        return False  # It was not begun, or was killed before its first commit.
    begun = state.get("job") if isinstance(state, dict) else None
    if not isinstance(begun, dict):
        cause = "was not begun by this job"
    elif name := next((name for name in job if begun.get(name) != job[name]), None):
        cause = f"was begun with {name}= {begun.get(name)}, not {job[name]}"
        if name == "sources":
            cause = "was begun with other sources or options, or the sources have changed since"
    else:
        return flags & (CLOSED | REPLACING) == CLOSED  # After REPLACING, a writer has to tidy up.
    raise DestinationError(f"{destination.path} {cause}; overwrite=True starts afresh")
