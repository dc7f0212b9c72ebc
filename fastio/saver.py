"""Saving records."""

from __future__ import annotations

import contextlib
import json
import operator
import os
import re
import weakref
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from fastio._base import exits
from fastio._base.failures import warn
from fastio._codecs.columns import as_lists, checked_columns
from fastio._core import Gate, encode_object
from fastio._formats.fio.frames import Encoded, FrameBuffer
from fastio._formats.fio.part_writer import PartWriter
from fastio._formats.fio.structs import CLOSED
from fastio._formats.fio.writer import FileWriter, Settings, open_file
from fastio._storage.remote.urls import refuse_url
from fastio.errors import IncompleteFileWarning

Writer = FileWriter | PartWriter

_OTHER_SUFFIX = re.compile(
    r"(?i)\.(parquet|pq|arrow|feather|ipc|orc|avro|h5|hdf5?|he5|nc|mat|np[yz]|jsonl?|ndjson|[ct]sv"
    r"|txt|tfrecords?|l?mdb|sqlite3?|pkl|pickle|pth?|safetensors|msgpack|zarr"
    r"|tar|tgz|zip|gz|bz2|xz|lz4|zstd?)$"
)

_savers: weakref.WeakSet[Saver] = weakref.WeakSet()


def _disown_in_child() -> None:
    for saver in list(_savers):
        saver._disown()


os.register_at_fork(after_in_child=_disown_in_child)


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as "500MB" (10**6) or "1GiB" (2**30)."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower(), re.ASCII)
    if match is not None:
        unit = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1 if match[2] else 0)
        if (nbytes := int(Decimal(match[1]) * unit)) > 0:
            return nbytes
    raise ValueError(f"shard_size must be a number of bytes or a size such as '1GB', not {size!r}")


def check_suffix(path: str) -> None:
    """Refuses a name that promises another format."""
    if match := _OTHER_SUFFIX.search(path.rstrip(os.sep)):
        raise ValueError(
            f"{path} would hold the .fio format, which its suffix {match[0]} denies;"
            " end the path of a file in .fio, and give a folder no suffix"
        )


def check_settings(compression: Any, metadata: Any) -> None:
    if compression not in (None, "zstd"):
        raise ValueError(f"compression must be None or 'zstd', not {compression!r}")
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    try:
        encode_object(metadata)
    except TypeError as error:
        raise TypeError(f"metadata: {error}") from None


def checked_part(part: Any) -> tuple[int, int]:
    with contextlib.suppress(TypeError, ValueError):
        number, parts = map(operator.index, part)
        if 0 <= number < parts < 2**32:
            return number, parts
    raise ValueError(f"part must be (i, n) with 0 <= i < n, not {part!r}")


def _as_json(state: Any) -> Any:
    """A copy of the state, in the types that a restart would get."""
    try:
        return json.loads(json.dumps(state))
    except TypeError as error:
        raise TypeError(f"state must be a JSON value: {error}") from None


def open_writer(
    path: str, mode: str, settings: Settings, state: Any, shard_size: Any = None, part: Any = None
) -> Writer:
    """A writer that is ready for records. The arguments are those of a Saver."""
    refuse_url(path)
    if not (settings.live or (mode == "a" and os.path.exists(path))):
        check_suffix(path)
    writer: Writer
    if shard_size is None and part is None:
        writer = open_file(path, mode, settings)
    else:
        size = None if shard_size is None else parse_size(shard_size)
        part = None if part is None else checked_part(part)
        writer = PartWriter(path, mode, settings, size, part)
    try:
        if state is not None and writer.has_records_after_state:
            raise ValueError(
                f"{path} has records after its last state, so carrying on would repeat them; its"
                " job has finished, or saved without a state"
            )
        writer.begin(state if writer.state is None else None)
    except BaseException:
        writer.close()
        raise
    return writer


def _commit(writer: Writer, state: Any) -> None:
    writer.commit(state)


def _splice(writer: Writer, encoded: Encoded) -> None:
    encoded.write_to(writer)


def _abandon(writer: Writer) -> None:
    """Leaves the file marked as incomplete. Records that need no state are committed."""
    try:
        if writer.settings.auto_commit and not writer.is_hidden:
            writer.commit()
    finally:
        writer.close()


def _drop(writer: Writer, path: str) -> None:
    """Abandons a saver that was never closed. It warns, since no error has told the user."""
    _abandon(writer)
    if writer.is_hidden and writer.count:
        warn(
            f"{path} keeps its old data and not the {writer.count:,} new records, since their saver"
            " ended before any flush() or close()",
            IncompleteFileWarning,
        )


class Saver:
    """Writes records to a .fio file, or with `shard_size` or `part` to a folder of them.

        with fastio.Saver("train.fio") as saver:
            saver.save({"tokens": [5, 6, 7], "label": 1})

    Args:
        path: The file or folder. It may not have another format's suffix.
        mode: "x" refuses an existing path, and "a" appends or creates. "w" replaces the old data at
            the first `flush()` or at a clean close; with `part`, it refuses a finished part.
        compression: None or "zstd", for each field alone.
        metadata: Any values that a field can hold. An append updates what the file has.
        state: A first JSON value. Records then count only from each `flush(state=...)`, so that a
            restart repeats nothing.
        shard_size: Bytes, or text such as "1GB", after which a new shard begins.
        part: `(i, n)`, for one of n savers that fill one folder.

    With `state` or `part` it is a job, whose output does not open until it is closed.
    """

    _live = False  # True for compat.DataSaver

    def __init__(
        self,
        path: str | os.PathLike[str],
        mode: str = "x",
        *,
        compression: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        state: Any = None,
        shard_size: int | str | None = None,
        part: tuple[int, int] | None = None,
    ) -> None:
        if mode not in ("x", "w", "a"):
            raise ValueError(f"mode must be 'x', 'w' or 'a', not {mode!r}")
        check_settings(compression, metadata)
        state = _as_json(state)
        settings = Settings(
            compress=compression is not None,
            metadata=dict(metadata or {}),
            auto_commit=state is None,
            live=self._live,
            is_job=state is not None or part is not None,
        )
        self._path = os.fsdecode(path)
        writer = open_writer(self._path, mode, settings, state, shard_size, part)
        self._state = state if writer.state is None else writer.state
        self._count_at_state = writer.count
        self._auto_commit, self._compress = settings.auto_commit, settings.compress
        self._writer = weakref.proxy(writer)  # so that closing frees its buffers
        self._gate = Gate(writer, self._path, self._live)
        self._finalizer = weakref.finalize(self, _drop, writer, self._path)
        self._finalizer.atexit = False  # It would close the file under an exit hook that saves.
        _savers.add(self)
        exits.call_at_exit(self)

    @property
    def state(self) -> Any:
        """The state last committed, or None."""
        return _as_json(self._state)

    def __len__(self) -> int:
        return self._gate.count()

    def __bool__(self) -> bool:
        return True

    def save(self, record: Any, key: Any = None, *, properties: Any = None) -> None:
        """Add a record.

        Args:
            record: A dict, a list, a tuple or a single value.
            key: A str, bytes or an int, by which `index_of` finds it.
            properties: A list of str to keep beside it.
        """
        if key is not None and type(key) is not str:
            key = key.item() if isinstance(key, np.generic) else key
            if type(key) not in (str, bytes, int):
                raise TypeError(f"a key must be a str, bytes or an int, not {type(key).__name__}")
        if properties is not None:
            if isinstance(properties, str) or not all(type(p) is str for p in properties):
                raise TypeError(f"properties must be a list of str, not {properties!r}")
            properties = list(properties)
        self._gate.save(record, key, properties)
        if exits.has_begun and self._auto_commit:  # Nothing else will run that could commit it.
            self._gate.call(_commit, None)

    def save_batch(self, columns: Mapping[str, Any]) -> None:
        """Add a dict record for each row of some columns. If one can't be saved, none is added.

            saver.save_batch({"id": ids, "vector": model(batch)})

        Args:
            columns: By name, and of one length: lists, arrays, tensors or Arrow arrays.
        """
        buffer, columns = FrameBuffer(self._compress), as_lists(checked_columns(columns))
        try:
            buffer.frames.append_columns(list(columns), list(columns.values()))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self._path}, row {buffer.frames.count} of the batch: {error}") from None
        self._gate.call(_splice, buffer.take())
        if exits.has_begun and self._auto_commit:
            self._gate.call(_commit, None)

    def _at_exit(self) -> None:
        if self._finalizer.peek() is None:
            return
        if self._writer.is_hidden:
            self._finalizer.detach()
            self._gate.close(_drop, self._path)
        elif self._auto_commit:
            self._gate.call(_commit, None)

    def flush(self, state: Any = None) -> None:
        """Put all that is saved on disk. Under mode "w", the first flush replaces the old data.

        Args:
            state: The JSON value to commit with the records, if the saver has a state.
        """
        self._gate.call(self._flush, state)

    def _flush(self, writer: Writer, state: Any) -> None:
        if self._auto_commit and state is not None:
            raise ValueError("flush(state=...) needs a saver that was given a first state=")
        if not self._auto_commit and state is None:
            raise ValueError("this saver has a state, so it needs flush(state=...)")
        state = _as_json(state)
        writer.commit(state)
        if state is not None:
            self._state, self._count_at_state = state, writer.count
        writer.publish()

    def close(self) -> None:
        """Flush, and mark the file as complete."""
        self._gate.close(self._finish, True)

    def _finish(self, writer: Writer, clean: bool) -> None:
        self._finalizer.detach()
        if not clean:
            _abandon(writer)
            return
        with contextlib.closing(writer):
            # The state is written again, since the last shard may have begun after it.
            is_current = not self._auto_commit and self._count_at_state == writer.count
            writer.commit(self._state if is_current else None, CLOSED)
            writer.publish()

    def _disown(self) -> None:
        self._finalizer.detach()
        self._gate.disown("belongs to the process that opened it; give each its own part=")

    def __enter__(self) -> Saver:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if kind is None:
            self.close()
        else:
            # The file is marked as incomplete either way, and the first error says more.
            with contextlib.suppress(OSError):
                self._gate.close(self._finish, False)

    def __reduce__(self) -> Any:
        raise TypeError("a Saver can't go to another process; give each its own, with part=")
