"""The messages of an IPC file or stream. Only their headers are read."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastio._base.failures import errors_in, refused, unsupported
from fastio._base.limits import UNPACKED_BYTES
from fastio._core import File
from fastio._formats.tables.annotations import class_names
from fastio._formats.tables.joined import require_one_file
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.messages import (
    CONTINUATION,
    DAMAGED,
    DICTIONARY,
    RECORD_BATCH,
    SCHEMA,
    Batch,
    Flat,
    batch_of,
    schema_message,
)
from fastio._storage import bulk
from fastio.errors import CorruptDataError, FormatError

MAGIC = b"ARROW1"
_MOST_PADDING = 2**16
_CUT = "it is cut short, in the middle of a record batch"


class Message(NamedTuple):
    start: int
    body: int  # where it starts
    body_nbytes: int
    header: Flat
    kind: int
    version: int


def _message_at(file: File, start: int, is_modern: bool | None = None) -> Message | None:
    """None for the marker at a stream's end. Before version 0.15 there was no CONTINUATION."""
    head = file.read(start, min(8, file.size - start))
    if is_modern is None:
        is_modern = head.startswith(CONTINUATION)
    text = start + (8 if is_modern else 4)
    if text > file.size:
        raise CorruptDataError(_CUT)
    nbytes = int.from_bytes(head[4:8] if is_modern else head[:4], "little")
    if is_modern and not head.startswith(CONTINUATION):
        raise CorruptDataError(DAMAGED)
    if not nbytes:
        return None
    if text + nbytes > file.size:
        raise CorruptDataError(_CUT)
    root = Flat(file.read(text, nbytes))
    body_nbytes = root.number(3, "<Q")
    if text + nbytes + body_nbytes > file.size:
        raise CorruptDataError(_CUT)
    return Message(
        start, text + nbytes, body_nbytes, root.table(2), root.number(1, "B"), root.number(0, "<h")
    )


class Contents:
    """`places` has, for each record batch, its start, its body's start and its body's size."""

    def __init__(self, file: File, partial: bool) -> None:
        self.file, self._partial = file, partial
        self.batches: list[Batch] = []
        self.is_old = False  # Before version 5, a union had one more buffer.
        self._places: list[tuple[int, int, int]] = []
        # Each dictionary's id, whether it adds to the last, its start, and the batches before it.
        self._dictionaries: list[tuple[int, bool, int, int]] = []
        is_file = file.read(0, min(file.size, len(MAGIC))) == MAGIC
        count = 0
        messages = self._in_footer() if is_file else self._in_stream()
        while True:
            with errors_in(file.name, count or None):
                if (message := next(messages, None)) is None:
                    break
                count += self._note(message)
        self.places = np.array(self._places, np.int64).reshape(-1, 3)
        self._places = []

    def _note(self, message: Message) -> int:
        header = message.header
        self.is_old |= message.version < 4
        if message.kind == DICTIONARY:
            is_delta = bool(header.number(2, "B"))
            self._dictionaries.append(
                (header.number(0, "<q"), is_delta, message.start, len(self.batches))
            )
            return 0
        if message.kind != RECORD_BATCH:
            raise CorruptDataError("it holds a message that is no record batch, or is damaged")
        self.batches.append(batch_of(header))
        self._places.append(message[:3])
        return self.batches[-1].count

    def _begin(self, message: bytes, header: Flat) -> None:
        self._schema_message, self.is_big_endian = message, bool(header.number(0, "<h"))
        with decoding("its schema"):
            self.schema = pyarrow().ipc.open_stream(message).schema

    def _in_footer(self) -> Iterator[Message]:
        file = self.file
        tail = file.read(max(file.size - 10, 0), min(file.size, 10))
        nbytes = int.from_bytes(tail[:4], "little")
        if not tail.endswith(MAGIC) or nbytes > file.size - 18:
            raise CorruptDataError("it has no footer, so it is cut short or still being written")
        footer = Flat(file.read(file.size - 10 - nbytes, nbytes))
        self._begin(schema_message(footer), footer.table(1))
        blocks = struct.iter_unpack("<QI4xQ", footer.structs(3, 24))
        require_one_file(file, MAGIC, max(map(sum, blocks), default=0), file.size - 10 - nbytes)
        for member, kind in ((2, DICTIONARY), (3, RECORD_BATCH)):
            listed = list(struct.iter_unpack("<QI4xQ", footer.structs(member, 24)))
            bulk.prepare_reads({file: [(start, start + size) for start, size, _ in listed]})
            for start, header_nbytes, body_nbytes in listed:
                message = _message_at(file, start) if start < file.size else None
                if not message or (message.kind, message.body, message.body_nbytes) != (
                    kind,
                    start + header_nbytes,
                    body_nbytes,
                ):
                    raise CorruptDataError("its footer does not lead to its record batches")
                yield message

    def _in_stream(self) -> Iterator[Message]:
        file = self.file
        is_modern = file.read(0, min(file.size, 4)) == CONTINUATION
        try:
            message = _message_at(file, 0, is_modern)
        except CorruptDataError:
            if is_modern or file.size < 4:
                raise CorruptDataError("its schema is cut short or damaged") from None
            message = None
        if message is None or message.kind != SCHEMA:
            raise refused(file.name, "is not an Arrow file or stream")
        self._begin(file.read(0, message.body), message.header)
        start = message.body + message.body_nbytes
        while start < file.size:
            if (message := _message_at(file, start, is_modern)) is None:
                if (
                    message := self._next_stream(start + (8 if is_modern else 4), is_modern)
                ) is None:
                    return
            else:
                yield message
            start = message.body + message.body_nbytes
        if not self._partial:
            raise unsupported(
                file.name,
                "the stream has no end marker, so its writer is running or did not finish;"
                " partial=True reads the records that are there",
            )

    def _next_stream(self, start: int, is_modern: bool) -> Message | None:
        """The schema of a stream that follows another. Their records are read end to end."""
        file, left = self.file, self.file.size - start
        if left <= _MOST_PADDING and not any(file.read(start, left)):
            return None
        message = None
        with contextlib.suppress(CorruptDataError), decoding("its schema"):
            message = _message_at(file, start, is_modern)
            if message is not None and message.kind == SCHEMA:
                schema = pyarrow().ipc.open_stream(file.read(start, message.body - start)).schema
                # The metadata says what the numbers of a ClassLabel mean.
                if schema.equals(self.schema) and class_names(schema) == class_names(self.schema):
                    return message
        if self._partial:
            return None
        is_stream = message is not None and message.kind == SCHEMA
        what = "a second stream, with other columns, follows" if is_stream else "other bytes follow"
        raise unsupported(
            file.name,
            f"{what} the end of its stream, at byte {start:,}; partial=True reads the records"
            " before that",
        )

    def places_of(self, batch: int, wanted: set[int] | None) -> list[tuple[int, int]]:
        """Where the buffers of this record batch that `as_stream` reads start and stop."""
        message = _message_at(self.file, int(self.places[batch, 0]))
        if message is None:
            return []
        buffers = np.frombuffer(batch_of(message.header).buffers, np.uint64).reshape(-1, 2).tolist()
        return [
            (message.body + place, message.body + place + nbytes)
            for k, (place, nbytes) in enumerate(buffers)
            if wanted is None or k in wanted
        ]

    def as_stream(self, batch: int, wanted: set[int] | None) -> Any:
        """A stream of only this record batch, in which only the `wanted` buffers are read."""
        latest: dict[int, list[int]] = {}
        for number, is_delta, start, before in self._dictionaries:
            if before <= batch:
                latest[number] = [*latest.get(number, ()), start] if is_delta else [start]
        starts = [
            *sorted(start for own in latest.values() for start in own),
            int(self.places[batch, 0]),
        ]
        messages = [message for start in starts if (message := _message_at(self.file, start))]
        sizes = [message.body + message.body_nbytes - message.start for message in messages]
        # Pages of zeros that are never touched take no memory.
        stream = np.zeros(len(self._schema_message) + sum(sizes), np.uint8)
        at = len(self._schema_message)
        stream[:at] = np.frombuffer(self._schema_message, np.uint8)
        nbytes = 0
        for message, size in zip(messages, sizes, strict=True):
            is_last = message is messages[-1]
            listed = batch_of(message.header if is_last else message.header.table(1))
            buffers = np.frombuffer(listed.buffers, np.uint64).reshape(-1, 2).tolist()
            body = at + message.body - message.start
            self.file.read_into(message.start, stream[at:body])
            for k, (place, stored) in enumerate(buffers):
                if not stored or (is_last and wanted is not None and k not in wanted):
                    continue
                if place + stored > message.body_nbytes:
                    raise CorruptDataError("a buffer lies outside its record batch")
                claimed = self.file.read(message.body + place, 8) if listed.is_compressed else b""
                nbytes += max(int.from_bytes(claimed, "little", signed=True), stored)
                if nbytes > UNPACKED_BYTES.get():
                    raise FormatError(UNPACKED_BYTES.refusal("its record batch"))
                self.file.read_into(
                    message.body + place, stream[body + place : body + place + stored]
                )
            at += size
        return pyarrow().py_buffer(stream)
