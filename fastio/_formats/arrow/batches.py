"""The record batches of an IPC file or stream: where their arrays lie, and decoding the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastio._base.failures import corrupt
from fastio._base.limits import UNPACKED_BYTES
from fastio._formats.arrow.contents import Contents, Message, message_at
from fastio._formats.base import Numbers
from fastio._formats.tables.columns import Column
from fastio._formats.tables.library import decoding, pyarrow
from fastio._formats.tables.messages import DICTIONARY, batch_of, nodes_of
from fastio._formats.tables.row_groups import RowGroups
from fastio._formats.tables.types import is_encoded, is_exotic, types_in
from fastio.errors import CorruptDataError, FormatError

Extents = dict[str, tuple[range, range]]  # each column's arrays and buffers, among a batch's

_USUAL_RATIO = 2  # of a compressed batch; no header gives its real size


class Batches(RowGroups):
    def __init__(self, contents: Contents) -> None:
        self.file, self.schema = contents.file, contents.schema
        self._schema_message, self._dictionaries = contents.schema_message, contents.dictionaries
        self._places = np.array(contents.places, np.int64).reshape(-1, 3)
        batches = contents.batches
        is_compressed = any(batch.is_compressed for batch in batches)
        self.counts = np.array([batch.count for batch in batches], np.int64)
        self.nbytes = self._places[:, 2] * (_USUAL_RATIO if is_compressed else 1)
        with decoding("its schema"):
            self._extents, n_arrays, n_buffers = _extents_of(contents)
            is_usual = self._extents is not None and not (is_compressed or contents.is_big_endian)
            self.is_plain = is_usual and not any(is_encoded(field.type) for field in self.schema)
        self.shares = {}
        self._headers: dict[str, tuple[Numbers, Numbers]] = {}  # for `locate`, which frees them
        if self._extents is not None:
            arrays = _table_of([batch.arrays for batch in batches], n_arrays)
            buffers = _table_of([batch.buffers for batch in batches], n_buffers)
            for name, (own_arrays, own_buffers) in self._extents.items():
                self.shares[name] = max(int(buffers[:, own_buffers, 1].sum()), 0)
                if is_usual:
                    self._headers[name] = arrays[:, own_arrays], buffers[:, own_buffers]

    def locate(self, columns: Iterable[Column]) -> dict[str, Numbers]:
        headers, self._headers, found = self._headers, {}, {}
        for column in columns:
            if (name := column.name) in headers and not column.is_encoded:
                bodies = self._places[:, 1:]
                found[name], sound = nodes_of([column.tree], self.counts, *headers[name], bodies)
                if not sound.all():
                    cause = f"the buffers of column {name!r} do not fit their record batch"
                    first = self.counts[: sound.argmin()].sum()
                    raise corrupt(self.file.name, f"{cause}, so the file is damaged", first)
        return found

    def _buffers(self, message: Message, names: list[str]) -> tuple[bool, list[list[int]]]:
        """Whether it is compressed, and the place and size of each buffer that `names` need."""
        is_dictionary = message.kind == DICTIONARY
        batch = batch_of(message.header.table(1) if is_dictionary else message.header)
        buffers = np.frombuffer(batch.buffers, np.uint64).reshape(-1, 2)
        if not is_dictionary and self._extents is not None:
            wanted = [k for name in names for k in self._extents[name][1] if k < len(buffers)]
            buffers = buffers[wanted]
        return batch.is_compressed, buffers[buffers[:, 1] > 0].tolist()

    def _messages_at(self, starts: Iterable[int]) -> list[Message]:
        return [message for start in starts if (message := message_at(self.file, start))]

    def places(self, groups: range, names: list[str]) -> list[tuple[int, int]]:
        return [
            (message.body + place, message.body + place + nbytes)
            for message in self._messages_at(self._places[groups, 0].tolist())
            for place, nbytes in self._buffers(message, names)[1]
        ]

    def decode(self, groups: range, names: list[str]) -> Iterator[Any]:
        ipc, numbers = pyarrow().ipc, sorted(map(self.schema.get_field_index, names))
        options = ipc.IpcReadOptions(included_fields=numbers, use_threads=False)
        for batch in groups:
            stream = pyarrow().py_buffer(self._as_stream(batch, names))
            with decoding("its record batch"):
                yield from ipc.open_stream(stream, options=options)

    def _as_stream(self, batch: int, names: list[str]) -> np.ndarray:
        """A stream of this record batch and its dictionaries. Other columns' buffers are zeros."""
        latest: dict[int, list[int]] = {}
        for number, is_delta, start, before in self._dictionaries:
            if before <= batch:
                latest[number] = [*latest.get(number, ()), start] if is_delta else [start]
        starts = sorted(start for own in latest.values() for start in own)
        messages = self._messages_at([*starts, int(self._places[batch, 0])])
        at, nbytes = len(self._schema_message), 0
        # Pages of zeros that are never touched take no memory.
        stream = np.zeros(at + sum(message.stop - message.start for message in messages), np.uint8)
        stream[:at] = np.frombuffer(self._schema_message, np.uint8)
        for message in messages:
            body = at + message.body - message.start
            self.file.read_into(message.start, stream[at:body])
            is_compressed, buffers = self._buffers(message, names)
            for place, stored in buffers:
                if place + stored > message.body_nbytes:
                    raise CorruptDataError("a buffer lies outside its record batch")
                claimed = self.file.read(message.body + place, 8) if is_compressed else b""
                nbytes += max(int.from_bytes(claimed, "little", signed=True), stored)
                if nbytes > UNPACKED_BYTES.get():
                    raise FormatError(UNPACKED_BYTES.refusal("its record batch"))
                self.file.read_into(message.body + place, stream[body + place :][:stored])
            at = body + message.body_nbytes
        return stream


def _extents_of(contents: Contents) -> tuple[Extents | None, int, int]:
    """And the totals. None if the number of buffers is not the same in every batch or version."""
    extents, is_ = {}, pyarrow().types
    n_arrays = n_buffers = 0
    for field in contents.schema:
        firsts = n_arrays, n_buffers
        for type_ in types_in(field.type):
            if is_exotic(type_) or (contents.is_old and is_.is_union(type_)):
                return None, 0, 0
            n_arrays += 1
            if is_.is_union(type_):
                n_buffers += 2 if type_.mode == "dense" else 1
            elif not is_.is_null(type_):
                n_buffers += type_.num_buffers
        extents[field.name] = range(firsts[0], n_arrays), range(firsts[1], n_buffers)
    return extents, n_arrays, n_buffers


def _table_of(headers: list[bytes], count: int) -> Numbers:
    """The `count` pairs of numbers that each batch lists."""
    if any(len(header) != 16 * count for header in headers):
        raise CorruptDataError("a record batch does not have the arrays that the schema calls for")
    return np.frombuffer(b"".join(headers), np.int64).reshape(len(headers), count, 2)
