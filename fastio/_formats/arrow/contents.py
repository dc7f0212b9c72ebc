"""The messages of an IPC file or stream. Only their headers are read."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fastio._base.failures import placed, refused, unsupported
from fastio._core import File
from fastio._formats.tables import messages
from fastio._formats.tables.labels import class_names
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.messages import CONTINUATION, DICTIONARY, RECORD_BATCH, SCHEMA, Flat
from fastio._formats.tables.row_groups import require_one_file
from fastio._storage import bulk
from fastio.errors import CorruptDataError, FastioError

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

    @property
    def stop(self) -> int:
        return self.body + self.body_nbytes


def message_at(file: File, start: int, is_modern: bool | None = None) -> Message | None:
    """None for the marker at a stream's end. Before version 0.15 there was no CONTINUATION."""
    head = file.read(start, min(8, file.size - start))
    if is_modern is None:
        is_modern = head.startswith(CONTINUATION)
    text = start + (8 if is_modern else 4)
    if text > file.size:
        raise CorruptDataError(_CUT)
    nbytes = int.from_bytes(head[4:8] if is_modern else head[:4], "little")
    if is_modern and not head.startswith(CONTINUATION):
        raise CorruptDataError(messages.DAMAGED)
    if not nbytes:
        return None
    if text + nbytes > file.size:
        raise CorruptDataError(_CUT)
    root = Flat(file.read(text, nbytes))
    body_nbytes = root.number(3, "<Q")
    if text + nbytes + body_nbytes > file.size:
        raise CorruptDataError(_CUT)
    kind, version = root.number(1, "B"), root.number(0, "<h")
    return Message(start, text + nbytes, body_nbytes, root.table(2), kind, version)


class Contents:
    """A file's schema, and the record batches that have rows."""

    def __init__(self, file: File, partial: bool) -> None:
        self.file, self._partial = file, partial
        self.batches: list[messages.Batch] = []
        self.places: list[tuple[int, int, int]] = []  # the first three of each one's Message
        self.is_old = False  # Before version 5, a union had one more buffer.
        # Each dictionary's id, whether it adds to the last, its start, and the batches before it.
        self.dictionaries: list[tuple[int, int, int, int]] = []
        is_file = file.head(len(MAGIC)) == MAGIC
        count = 0
        try:
            for message in self._in_footer() if is_file else self._in_stream():
                count += self._note(message)
        except FastioError as error:
            raise placed(error, file.name, count or None) from error.__cause__

    def _note(self, message: Message) -> int:
        header = message.header
        self.is_old |= message.version < 4
        if message.kind == DICTIONARY:
            number, is_delta = header.number(0, "<q"), header.number(2, "B")
            self.dictionaries.append((number, is_delta, message.start, len(self.batches)))
            return 0
        if message.kind != RECORD_BATCH:
            raise CorruptDataError("it holds a message that is no record batch, or is damaged")
        if (batch := messages.batch_of(header)).count:
            self.batches.append(batch)
            self.places.append(message[:3])
        return batch.count

    def _begin(self, message: bytes, header: Flat) -> None:
        self.schema_message, self.is_big_endian = message, bool(header.number(0, "<h"))
        with decoding("its schema"):
            self.schema = pyarrow().ipc.open_stream(message).schema

    def _in_footer(self) -> Iterator[Message]:
        file = self.file
        tail = file.read(max(file.size - 10, 0), min(file.size, 10))
        nbytes = int.from_bytes(tail[:4], "little")
        if not tail.endswith(MAGIC) or nbytes > file.size - 18:
            raise CorruptDataError("it has no footer, so it is cut short or still being written")
        footer = Flat(file.read(file.size - 10 - nbytes, nbytes))
        self._begin(messages.schema_message(footer), footer.table(1))
        blocks = struct.iter_unpack("<QI4xQ", footer.structs(3, 24))
        require_one_file(file, MAGIC, max(map(sum, blocks), default=0), file.size - 10 - nbytes)
        for member, kind in ((2, DICTIONARY), (3, RECORD_BATCH)):
            listed = list(struct.iter_unpack("<QI4xQ", footer.structs(member, 24)))
            bulk.prepare_reads({file: [(start, start + size) for start, size, _ in listed]})
            for start, header_nbytes, body_nbytes in listed:
                message = message_at(file, start) if start < file.size else None
                listed_as = start, start + header_nbytes, body_nbytes
                if not message or message.kind != kind or message[:3] != listed_as:
                    raise CorruptDataError("its footer does not lead to its record batches")
                yield message

    def _in_stream(self) -> Iterator[Message]:
        file = self.file
        is_modern = file.head(4) == CONTINUATION
        try:
            message = message_at(file, 0, is_modern)
        except CorruptDataError:
            if is_modern or file.size < 4:
                raise CorruptDataError("its schema is cut short or damaged") from None
            message = None
        if message is None or message.kind != SCHEMA:
            raise refused(file.name, "is not an Arrow file or stream")
        self._begin(file.read(0, message.body), message.header)
        while (start := message.stop) < file.size:
            if (message := message_at(file, start, is_modern)) is not None:
                yield message
            elif (message := self._next_stream(start + 4 + 4 * is_modern, is_modern)) is None:
                return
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
            message = message_at(file, start, is_modern)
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
