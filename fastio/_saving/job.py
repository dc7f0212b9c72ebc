"""`ds.save`, and so `fastio convert`: from their arguments to a job, and running that."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from fastio._base.checks import checked_int
from fastio._base.failures import corrupt
from fastio._base.job_files import Part, part_name
from fastio._base.progress import progress
from fastio._saving import identity
from fastio._saving.arrow import TableCopier, pyarrow
from fastio._saving.chunks import Encode
from fastio._saving.computing import Computer, seeded
from fastio._saving.copying import Copier
from fastio._saving.destination import Destination, DestinationError
from fastio._saving.outputs import Found, Output
from fastio._saving.parts import Job, PartSaver
from fastio._saving.places import Place, place_of
from fastio._saving.spreading import count_parts, save_all_parts
from fastio._saving.tasks import check_workers
from fastio._storage.paths import absolute
from fastio._views.reader import Reader
from fastio._views.shard_set import ShardSet
from fastio.collate import Rules, collation
from fastio.saver import check_settings, checked_part, parse_size

FORMATS = ("fio", "parquet")


def destination_of(
    path: Any,
    format: str | None,
    shard_size: Any,
    storage_options: Mapping[str, Any] | None,
    **how: Any,
) -> Destination:
    """By the rule of `ds.save`: a format's suffix names a file, and any other path a folder."""
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be 'fio' or 'parquet', not {format!r}")
    place = place_of(path, storage_options)
    suffix = next((name for name in FORMATS if os.fsdecode(path).endswith(f".{name}")), None)
    if suffix and format not in (None, suffix):
        raise DestinationError(f"{place.path} ends in .{suffix}, which denies format={format!r}")
    if suffix and shard_size is not None:
        raise DestinationError(f"{place.path} is one file; shard_size= needs a path with no suffix")
    return Destination(place, format or suffix or "fio", suffix is None, **how)


def save(
    reader: Reader,
    destination: Destination,
    function: Callable[[Any], Any] | None = None,
    *,
    batch_size: int = 1000,
    collate: Rules = None,
    jobs: int = 1,
    executor: Executor | None = None,
    shard_size: int | str | None = None,
    compression: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    copier: Copier | None = None,
    options: Mapping[str, Any] | None = None,
    named: Sequence[str] = (),
    may_fork: bool = False,
) -> int | None:
    """Returns how many records had been read before, or None if the job had been finished.

    Most arguments are those of `ds.save`. The rest are the command's.

    Args:
        copier: One that changes the records as it copies them.
        options: All else that decides the result, by name. To resume, each must have the same repr.
        named: The paths that the source was opened by, which the destination must keep clear of.
        may_fork: As for `in_order`.
    """
    if not (function is None or callable(function)):
        raise TypeError(f"function must be a function of a batch, not {function!r:.60}")
    jobs, batch_size = check_workers(jobs, executor), checked_int("batch_size", batch_size, 1)
    check_settings(compression, metadata)
    shard_size = None if shard_size is None else parse_size(shard_size)
    if destination.part is not None:
        destination = dataclasses.replace(destination, part=checked_part(destination.part))
    place, format, is_folder = destination.place, destination.format, destination.is_folder
    part = destination.part
    if part is not None and executor is not None:
        raise ValueError("give part= or executor=, not both: an executor runs all the parts")
    if not is_folder and (part is not None or executor is not None):
        raise DestinationError(
            f"{place.path} is one file, but under {'part=' if part else 'executor='} each worker"
            " writes its own shards; give a path with no suffix, and format= for Parquet"
        )
    if format == "parquet":
        pyarrow("parquet")
    sources = [files for files, _ in reader.shard_sets()]
    _check_complete(sources)
    destination.check(*_paths_read(sources, named))

    is_copy = function is None and collate is None
    metadata = {**(reader.metadata() if is_copy else {}), **(metadata or {})}
    encode: Encode
    if not is_copy:
        rules = None if collate is None else collation(collate)
        how = batch_size, rules, format, compression is not None
        encode = Computer(seeded(reader), function or _unchanged, *how)
    elif format == "parquet":
        encode = TableCopier(seeded(reader), True, copier)
    else:
        encode = copier or Copier(seeded(reader), compression is not None)
    code, values = identity.of_code(reader, function, collate)
    chosen = {"format": format, "shard_size": shard_size, "compression": compression or "none"}
    chosen |= {"batch_size": batch_size, **(options or {})}
    facts = {name: repr(value) for name, value in chosen.items()}
    facts |= {"data": identity.of_data(reader), "files": identity.of_files(reader), **code}
    facts["metadata"] = identity.of_value(metadata)
    output = Output(place, format, is_folder, shard_size, compression, metadata)
    job = Job(
        reader, encode, batch_size, 1 if is_copy else batch_size, facts, values, output, may_fork
    )

    with destination.saving(lambda hidden: _is_begun(_moved(job, hidden))) as target:
        return None if target is None else _run(_moved(job, target), destination, jobs, executor)


def _unchanged(batch: Any) -> Any:
    return batch


def _moved(job: Job, place: Place) -> Job:
    return dataclasses.replace(job, output=dataclasses.replace(job.output, place=place))


def _is_begun(job: Job) -> bool:
    output = job.output
    listing = output.listing()
    part = listing.parts[0] if listing.parts else (0, 1)
    state = (output.is_folder and output.note(None)) or output.latest(part, listing)
    return job.difference(state, is_own=False) is None


def _run(job: Job, destination: Destination, jobs: int, executor: Executor | None) -> int | None:
    output, part = job.output, destination.part
    listing = output.listing()
    names = [name for own in listing.shards.values() for name in own.values()]
    if any(not name.endswith(output.format) for name in names):
        raise job.refusal(f"was begun with another format= than {output.format!r}")
    note = output.note(None) if listing.has_markers else None
    if note is not None and (cause := job.difference(note, is_own=part is None)):
        raise job.refusal(cause)
    if note is not None and part is not None:
        raise job.refusal("was begun by an executor, and resume=True finishes it without part=")
    if part is None:
        count = note["parts"] if note else listing.parts[0][1] if listing.parts else None
        count = count or (1 if executor is None else count_parts(job, jobs))
        if count > 1 or note or executor is not None:
            job.check_beside((count, count), listing, None)
            save_all_parts(job, listing, count, jobs, executor)
            return None if listing.is_finished else 0
    mode = "a" if destination.resume else "w" if destination.overwrite else "x"
    return _save_here(job, part or (0, 1), "x" if mode == "w" and output.is_folder else mode, jobs)


def _save_here(job: Job, part: Part, mode: str, jobs: int) -> int | None:
    output, own = job.output, job.records_of(part)
    with output.locked(part):
        listing = output.listing()
        if mode != "a" and part in listing.parts:
            raise FileExistsError(
                f"{output.place.path} has {part_name(*part)}; resume=True finishes it, and"
                " overwrite=True in every part replaces the folder's data"
            )
        found = output.find(part, listing) if mode == "a" else Found()
        job.check(found.state)
        job.check_beside(part, listing, None)
        before = None
        if not found.is_done:
            saver = PartSaver(job, part, found, mode)
            before = len(own) - len(saver.left)
            with progress("Saving", len(own), done=before) as advance:
                saver.save(jobs, advance)
        if output.is_folder and (part in listing.markers or not found.is_done):
            output.place.remove([os.path.basename(output.marker(part).path)])
    return before


def _check_complete(sources: list[ShardSet]) -> None:
    for files in sources:
        if files.descriptions.incomplete and not files.options.partial:
            k, how = min(files.descriptions.incomplete.items())
            cause = "a copy would pass for whole; partial=True copies what is there"
            raise corrupt(files.paths[k], f"{how}, and {cause}")


def _paths_read(sources: list[ShardSet], named: Sequence[str]) -> tuple[list[str], set[str]]:
    """All of them, and the folders among them that are read by listing them."""
    paths = [path for path in named if os.path.exists(path)]
    listed = set(filter(os.path.isdir, map(absolute, paths)))
    for files in (files for files in sources if files.format != "memory"):
        paths += files.paths + [path for some in files.descriptions.files.values() for path in some]
        if files.format == "files" or files.options.listing is not None:
            listed.update(filter(os.path.isdir, files.paths))
        else:  # A folder that is one shard is read through files with fixed names.
            listed.difference_update(files.paths)
    return paths, listed
