"""Saving one part of a job, or finishing it. A job without parts has one."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from fastio._base.job_files import Listing, Part, part_name
from fastio._core import crc32c
from fastio._formats.fio.frames import Encoded
from fastio._saving.chunks import Chunk, Encode, RecordsError, records_name
from fastio._saving.column_types import Types, joined_types
from fastio._saving.destination import DestinationError
from fastio._saving.outputs import ByShards, Found, InPlace, Output, State
from fastio._saving.references import Digests, Values
from fastio._saving.tasks import in_order
from fastio._views.reader import Reader

_RUN_SECONDS = 0.1
_RUN_NBYTES = 2 << 20
_MOST_RECORDS = 1 << 16  # in a run, unless a batch has more
_CAUSES = {
    "data": "other sources or options, or the sources have changed since",
    "files": "other sources or options, or the sources have changed since",
    "function": "another function or tokenizer",
    "collate": "other rules in collate=",
    "metadata": "other metadata",
}


@dataclass(frozen=True)
class Job:
    """All that a worker needs to save a part."""

    reader: Reader
    encode: Encode
    batch_size: int
    step: int  # a run's length is a multiple of it
    facts: dict[str, str]  # all that decides the result
    values: Values
    output: Output
    may_fork: bool = False

    def records_of(self, part: Part) -> range:
        """Whole batches. Where there are too few, it is the first part that has one."""
        batches = -(-self.reader.count // self.batch_size)
        start, stop = (-(-k * batches // part[1]) * self.batch_size for k in (part[0], part[0] + 1))
        return range(self.reader.count)[start:stop]

    def difference(self, state: Any, is_own: bool = True) -> str | None:
        """Another machine's part may have been read from its own copy of the files."""
        begun = state.get("job") if isinstance(state, dict) else None
        if not isinstance(begun, dict) or "data" not in begun:
            return "was not begun by this job"
        for name, fact in self.facts.items():
            if begun.get(name) != fact and (is_own or name != "files"):
                return "was begun with " + _CAUSES.get(
                    name, f"{name}= {begun.get(name)}, not {fact}"
                )
        return None

    def refusal(self, cause: str) -> DestinationError:
        return DestinationError(f"{self.output.place.path} {cause}; overwrite=True starts afresh")

    def check(self, state: Any) -> None:
        """Raises unless this job may go on from the state."""
        if state is None:
            return
        if cause := self.difference(state):
            raise self.refusal(cause)
        changed = self.values.first_change(state["values"])
        if changed is not None and state.get("last"):
            run, checksum = range(state["last"][0], state["read"]), state["last"][1]
            if [_checksum(chunk) for chunk in self.encode(run)] != [checksum]:
                raise self.refusal(
                    f"was begun when the function's {changed!r} was another, and the function"
                    f" gives other results for {records_name(self.reader, run)}"
                )

    def check_beside(self, part: Part, listing: Listing, types: Types | None) -> None:
        """Raises unless the folder's other parts are of this job."""
        others = [other for other in listing.parts if other != part]
        if not others:
            return
        other = next((other for other in others if other[1] != part[1]), others[0])
        if other[1] != part[1]:
            raise self.refusal(f"was begun in {other[1]} parts, not in {part[1]}")
        if (state := self.output.latest(other, listing)) is None:
            return
        if cause := self.difference(state, is_own=False):
            raise self.refusal(f"has {part_name(*other)}, which {cause}")
        self.joined(state["types"], types, self.records_of(part))

    def joined(self, old: Types | None, new: Types | None, run: range) -> Types | None:
        try:
            return joined_types(old, new)
        except RecordsError as error:
            where = records_name(self.reader, run)
            raise RecordsError(f"the function's result for {where}: {error}") from None

    def chunks(self, numbers: range, jobs: int) -> Generator[Chunk, None, None]:
        """Each run is cut to take a moment and a few megabytes, going by those before it."""
        # glibc keeps free memory up to twice the largest block that it has freed. Until it has
        # freed a large one, it gives each buffer back to the kernel, and the next faults in anew.
        bytes(16 << 20)
        size, encode = self.step, self.encode

        def runs(left: range) -> Iterator[range]:
            while left:
                run, left = left[:size], left[size:]
                yield run

        def timed(run: range) -> Iterator[tuple[Chunk, float]]:
            began = time.monotonic()
            for chunk in encode(run):
                yield chunk, time.monotonic() - began
                began = time.monotonic()

        def name(run: range) -> str:
            return records_name(self.reader, run)

        results = in_order(timed, runs(numbers), name, jobs, may_fork=self.may_fork)
        with contextlib.closing(results):
            for chunk, seconds in results:
                share = max(seconds / _RUN_SECONDS, chunk.data.nbytes / _RUN_NBYTES, 1e-9)
                fitting = min(int(chunk.records / share), 2 * size, _MOST_RECORDS)
                size = max(fitting // self.step, 1) * self.step
                yield chunk


def _checksum(chunk: Chunk) -> int:
    if isinstance(chunk.data, Encoded):
        return crc32c(
            chunk.data.frames, crc32c(ascii([one.fields for one in chunk.data.layouts]).encode())
        )
    checksum = crc32c(str(chunk.data.schema).encode())
    for batch in chunk.data.to_batches():
        checksum = crc32c(batch.serialize().to_pybytes(), checksum)
    return checksum


class PartSaver:
    """It creates nothing before its first chunk, so an early mistake leaves nothing behind."""

    def __init__(
        self,
        job: Job,
        part: Part,
        found: Found,
        mode: str,
        require_wanted: Callable[[bool], None] | None = None,
    ) -> None:
        """`mode` is "a" to go on from what is there, and else "x" or "w".

        A task of a job that runs all its parts itself has `require_wanted`, which raises once that
        job has been given up. Its argument says that a commit is about to follow.
        """
        self._job, self._part, self._found, self._mode = job, part, found, mode
        self._require_wanted = require_wanted or (lambda is_committing: None)
        self._is_task = require_wanted is not None
        self._has_marker = job.output.is_folder and not self._is_task
        self._writer: InPlace | ByShards | None = None
        self._last: Chunk | None = None
        self._values: Digests | None = None
        own, begun = job.records_of(part), found.state or {}
        self.left = range(begun.get("read", own.start), own.stop)
        self.types: Types | None = begun.get("types")

    def _state(self, is_last: bool = False) -> State:
        job, read = self._job, self.left.start
        if self._values is None or is_last:  # Looking may take a while.
            self._values = job.values.steady()
        state = {"job": job.facts, "values": self._values, "read": read, "types": self.types}
        if self._values and self._last is not None:
            state["last"] = read - self._last.records, _checksum(self._last)
        elif self._found.state:
            state["last"] = self._found.state.get("last")
        return state

    def _mark(self, replace: bool) -> None:
        if self._has_marker:
            note = {"job": self._job.facts, "types": self.types, "nonce": os.urandom(8).hex()}
            self._job.output.marker(self._part).write(json.dumps(note).encode(), replace)

    def _opened(self) -> InPlace | ByShards:
        if self._writer is None:
            output, part, found, mode = self._job.output, self._part, self._found, self._mode
            self._mark(replace=mode == "a")
            if output.commits_in_place:
                self._writer = InPlace(
                    output, part, found, self._state(), "a" if mode == "a" else "x"
                )
            else:
                self._writer = ByShards(output, part, found, mode == "w", self._is_task)
        return self._writer

    def _commit(self, is_last: bool = False) -> None:
        self._require_wanted(True)
        self._opened().commit(self._state(is_last), is_last)

    def save(self, jobs: int, advance: Callable[[int], Any]) -> None:
        job = self._job
        try:
            with contextlib.closing(job.chunks(self.left, jobs)) as chunks:
                while chunk := self._next(chunks):
                    self._require_wanted(False)
                    writer = self._opened()
                    try:
                        writer.write(chunk.data)
                    except RecordsError as error:
                        where = records_name(job.reader, self.left[: chunk.records])
                        raise RecordsError(f"{where}: {error}") from None
                    self.left, self._last = self.left[chunk.records :], chunk
                    advance(chunk.records)
                    if self.left and writer.is_due:
                        self._commit()
            if job.output.format == "parquet" and not job.records_of(self._part):
                self._opened().write(self._no_rows())
            if self._has_marker:
                self._opened()
                job.check_beside(self._part, job.output.listing(), self.types)
            self._commit(is_last=True)
        finally:
            if self._writer is not None:
                self._writer.close()

    def _next(self, chunks: Iterator[Chunk]) -> Chunk | None:
        """If that fails, what came before it is sound, and is committed."""
        try:
            chunk = next(chunks, None)
            if chunk is not None and chunk.types != self.types:
                old = self.types
                self.types = self._job.joined(old, chunk.types, self.left[: chunk.records])
                if self._writer is not None and self.types != old:
                    self._mark(replace=True)
            return chunk
        except BaseException as error:
            # After Ctrl-C, nobody wants to wait for a shard to be uploaded.
            is_quick = isinstance(error, Exception) or self._job.output.commits_in_place
            if self._writer is not None and is_quick:
                with contextlib.suppress(OSError, ValueError):
                    self._commit()
            raise

    def _no_rows(self) -> Any:
        """Other programs take a folder's columns from any one file, so an empty one needs them."""
        job = self._job
        last = max(job.reader.count - 1, 0) // job.step * job.step
        tables = [chunk.data for chunk in job.encode(range(last, job.reader.count))]
        return tables[0].slice(0, 0) if tables else job.encode.empty()  # type: ignore[attr-defined]
