"""What a job has saved in a file or a folder, and the writers that add to it.

Each commit has a state: what the job is, and how many of the source's records it has read. The
state is in the data's own files, so the two never disagree, and a finished folder has only shards.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastio._base.job_files import JOB, Listing, Part, marker_name, part_name
from fastio._formats.fio.chain import follow_chain
from fastio._formats.fio.contents import Contents
from fastio._formats.fio.part_writer import PartLock
from fastio._formats.fio.structs import CLOSED, CONTINUED, NO_ID
from fastio._formats.fio.writer import COMMIT_BYTES, Settings
from fastio._saving import shard_files
from fastio._saving.places import OnDisk, Place
from fastio.saver import open_writer

State = dict[str, Any]

COMMIT_SECONDS = 3
SHARD_NBYTES = 256 * 10**6
SHARD_SECONDS = 600  # A slow function with small results should not have hours at stake.


class Found(NamedTuple):
    """A part as of its last commit."""

    state: Any = None  # None if it has not begun; and not a job's if something else saved it
    is_done: bool = False
    shards: int = 0
    link: Any = None  # what the next shard needs of the last


@dataclass(frozen=True)
class Output:
    place: Place
    format: str
    is_folder: bool
    shard_size: int | None
    compression: str | None
    metadata: Mapping[str, Any]

    @property
    def commits_in_place(self) -> bool:
        """Otherwise, only a whole file can be committed."""
        return self.format == "fio" and isinstance(self.place, OnDisk)

    @property
    def settings(self) -> Settings:
        return Settings(self.compression is not None, self.metadata, auto_commit=False, is_job=True)

    def listing(self) -> Listing:
        return Listing(self.place.names() if self.is_folder else [])

    def marker(self, part: Part | None) -> Place:
        """Of a part, or of a job that runs all its parts itself."""
        return self.place.child(marker_name(JOB if part is None else part_name(*part), self.format))

    def note(self, part: Part | None) -> State | None:
        """What the marker holds, if it is there."""
        text = self.marker(part).read()
        return json.loads(text) if text else None

    def find(self, part: Part, listing: Listing) -> Found:
        """It only reads."""
        source, names = self.place.source(), listing.shards.get(part, {})
        if not (names if self.is_folder else source.exists()):
            return Found()
        if source.is_remote or self.format != "fio":
            last = source.child(names[max(names)]) if names else source
            if len(names) != max(names, default=-1) + 1 or last.is_folder():
                return Found("a shard is missing", True)
            if self.format == "parquet":
                state, is_last, schema = shard_files.parquet_state(last)
                return Found(state or "foreign", is_last, len(names), schema)
            chain = [Contents(last)]
        elif self.is_folder:
            shards = {k: Contents(source.child(name)) for k, name in names.items()}
            chain = follow_chain(source, *part, shards)
        elif source.is_folder():
            return Found("foreign", True)
        elif not source.size():  # only a name, which a killed job had claimed
            return Found()
        else:
            chain = [Contents(source)]
        state, is_done = chain[-1].state(), chain[-1].slot.flags & (CLOSED | CONTINUED) == CLOSED
        if state is None and (is_done or any(shard.count for shard in chain)):
            state = "foreign"
        return Found(state, is_done, len(names), chain[-1].preamble.file_id)

    def latest(self, part: Part, listing: Listing) -> Any:
        """The state of a part that another process may be saving."""
        return (part in listing.markers and self.note(part)) or self.find(part, listing).state

    @contextlib.contextmanager
    def locked(self, part: Part) -> Iterator[None]:
        """Raises BlockingIOError if another has it. A bucket has no locks, and needs none."""
        if not (self.is_folder and isinstance(self.place, OnDisk)):
            yield
            return
        with contextlib.closing(PartLock(self.place.path, part[0], ".job.lock")):
            yield


class InPlace:
    """Writes .fio on a disk, and commits every few seconds."""

    def __init__(self, output: Output, part: Part, found: Found, state: State, mode: str) -> None:
        size = (output.shard_size or SHARD_NBYTES) if output.is_folder else None
        path, own = output.place.path, part if output.is_folder else None
        self._writer = open_writer(path, mode, output.settings, state, size, own)
        if self._writer.state != found.state:
            self.close()
            raise BlockingIOError(errno.EAGAIN, "Another saver has written to it meanwhile", path)
        self._nbytes, self._since = 0, time.monotonic()

    def write(self, data: Any) -> None:
        data.write_to(self._writer)
        self._nbytes += data.nbytes

    @property
    def is_due(self) -> bool:
        return self._nbytes >= COMMIT_BYTES or time.monotonic() - self._since >= COMMIT_SECONDS

    def commit(self, state: State, is_last: bool = False) -> None:
        self._writer.commit(state, CLOSED if is_last else 0)
        self._nbytes, self._since = 0, time.monotonic()

    def close(self) -> None:
        self._writer.close()


class ByShards:
    """Writes each shard aside, and commits by putting it in its place.

    Of two that save one part, the first to put a shard wins, and the other gets FileExistsError.
    """

    def __init__(
        self, output: Output, part: Part, found: Found, replace: bool, is_contested: bool
    ) -> None:
        self._output, self._part, self._how = output, part, (replace, is_contested)
        self._number, self._link = found.shards, found.link
        self._file: shard_files.FioFile | shard_files.ParquetFile | None = None
        self._open = contextlib.ExitStack()

    def _current(self) -> shard_files.FioFile | shard_files.ParquetFile:
        if self._file is not None:
            return self._file
        output, (part, parts) = self._output, self._part
        name = f"{part_name(part, parts)}-{self._number:06}.{output.format}"
        self._target = output.place.child(name) if output.is_folder else output.place
        self._draft = draft = self._open.enter_context(self._target.drafting())
        self._since = time.monotonic()
        if output.format == "parquet":
            how = output.compression, output.metadata, output.shard_size, self._link
            self._file = shard_files.ParquetFile(draft, *how)
        elif output.is_folder:
            shard = {"shard": self._number, "previous_id": self._link or NO_ID}
            self._file = shard_files.FioFile(
                draft, output.settings, part=part, parts=parts, **shard
            )
        else:
            self._file = shard_files.FioFile(draft, output.settings)
        self._open.callback(self._file.close)
        return self._file

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        """pyarrow's errors name no file."""
        try:
            yield
        except OSError as error:
            if error.errno is None or error.filename is not None:
                raise
            path = self._target.path if isinstance(self._target, OnDisk) else self._draft
            raise OSError(error.errno, os.strerror(error.errno), path) from None

    def write(self, data: Any) -> None:
        file = self._current()
        with self._naming():
            file.write(data)

    @property
    def is_due(self) -> bool:
        output = self._output
        if self._file is None or not output.is_folder:
            return False
        is_old = output.shard_size is None and time.monotonic() - self._since >= SHARD_SECONDS
        return is_old or self._file.nbytes >= (output.shard_size or SHARD_NBYTES)

    def commit(self, state: State, is_last: bool = False) -> None:
        if not is_last and (self._file is None or not self._output.is_folder):
            return
        file = self._current()
        with self._naming():
            file.finish(state, is_last)
        self._target.put(self._draft, *self._how)
        self._number, self._link = self._number + 1, file.link
        self.close()

    def close(self) -> None:
        self._file = None
        self._open.close()
