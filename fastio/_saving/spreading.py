"""Running all the parts of a job as tasks, each of which reads its share and writes its shards.

The job's marker holds a token for this run. A task works only while it finds its own token there,
so those of a run that has failed, or has been resumed elsewhere, soon stop by themselves.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import math
import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor

from fastio._base.job_files import Listing, Part
from fastio._base.progress import progress
from fastio._saving.chunks import records_name
from fastio._saving.column_types import Types
from fastio._saving.destination import is_locked
from fastio._saving.parts import Job, PartSaver
from fastio._saving.places import OnDisk
from fastio._saving.tasks import in_order

_PART_NBYTES = 1 << 30  # of the source, at most
_LOOK_SECONDS = 1
_STOPPING_SECONDS = 10
_LONGEST_STALL_SECONDS = 600


def count_parts(job: Job, jobs: int) -> int:
    """An executor does not say how many workers it has, and that may change. So it goes by size."""
    batches = -(-job.reader.count // job.batch_size)
    nbytes = int(job.reader.shards().used.sum())
    wanted = max(8 * math.ceil(math.sqrt(batches) / 4), nbytes // _PART_NBYTES, 4 * jobs)
    return max(min(wanted, batches), 1)


def _check(job: Job, part: Part) -> Iterator[None]:
    job.check(job.output.find(part, job.output.listing()).state)
    yield


def _save(job: Job, token: str, part: Part) -> Iterator[Types | None]:
    """It may run twice, at once or long after: a part that is finished is never touched."""
    output, looked_at = job.output, 0.0

    def require_wanted(is_committing: bool) -> None:
        nonlocal looked_at
        if is_committing or time.monotonic() - looked_at >= _LOOK_SECONDS:
            note, looked_at = output.note(None), time.monotonic()
            if note is None:
                cause = "a worker does not find the job there; all must share that disk or bucket"
                raise FileNotFoundError(errno.ENOENT, cause, output.place.path)
            if note["token"] != token:
                cause = "the job was given up, or another run has taken it over"
                raise OSError(errno.ECANCELED, cause, output.place.path)

    seen, since = None, time.monotonic()
    while not (found := output.find(part, output.listing())).is_done:
        require_wanted(True)
        if found.state != seen:
            seen, since = found.state, time.monotonic()
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(output.locked(part))
            except BlockingIOError:  # The same task runs elsewhere, and may finish it.
                if time.monotonic() - since > _LONGEST_STALL_SECONDS:
                    raise
                time.sleep(0.1)
                continue
            if isinstance(output.place, OnDisk):  # It may have changed before the lock was ours.
                found = output.find(part, output.listing())
            if found.is_done:
                break
            job.check(found.state)
            saver = PartSaver(job, part, found, "a", require_wanted)
            try:
                saver.save(1, lambda count: None)
            except FileExistsError:  # The same task has put this shard first.
                if output.find(part, output.listing()).shards <= found.shards:
                    raise
                continue
            yield saver.types
            return
    if cause := job.difference(found.state):
        raise job.refusal(cause)
    yield found.state["types"]


def save_all_parts(
    job: Job, listing: Listing, count: int, jobs: int, executor: Executor | None
) -> None:
    output, parts = job.output, [(k, count) for k in range(count)]

    def name(part: Part) -> str:
        return records_name(job.reader, job.records_of(part))

    if listing.shards:  # On a worker, since the check may call the function.
        list(in_order(functools.partial(_check, job), [min(listing.shards)], name, 1, executor))
    if listing.is_finished:
        return
    marker, token = output.marker(None), os.urandom(8).hex()
    note = {"job": job.facts, "parts": count, "token": token}
    marker.write(json.dumps(note).encode(), replace=listing.has_markers)
    work, types = functools.partial(_save, job, token), None
    results = in_order(work, parts, name, jobs, executor, job.may_fork)
    try:
        with contextlib.closing(results), progress("Saving", job.reader.count) as advance:
            for part, own in zip(parts, results, strict=True):
                types = job.joined(types, own, job.records_of(part))
                advance(len(job.records_of(part)))
    except BaseException:
        with contextlib.suppress(OSError):
            _give_up(job, note)
        raise
    names = output.listing()
    drafts = [name for name in names.names if name.startswith(".fastio-") and name.endswith(".tmp")]
    output.place.remove([*names.markers.values(), *drafts])
    output.place.remove([os.path.basename(marker.path)])


def _give_up(job: Job, note: dict[str, object]) -> None:
    """Stops the tasks that are still running, and waits a little for them."""
    output, marker = job.output, job.output.marker(None)
    if output.note(None) != note:
        return
    marker.write(json.dumps({**note, "token": None}).encode())
    deadline = time.monotonic() + _STOPPING_SECONDS
    while is_locked(output.place) and time.monotonic() < deadline:
        time.sleep(0.02)
    if not output.listing().parts:
        output.place.remove([os.path.basename(marker.path)])
