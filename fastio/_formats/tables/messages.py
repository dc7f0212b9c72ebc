"""The headers of Arrow's messages, which are FlatBuffers, and the nodes that they describe."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from fastio._base.nests import NO_NULLS
from fastio._formats.base import Numbers
from fastio._formats.tables.types import Tree
from fastio.errors import CorruptDataError

SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
CONTINUATION = b"\xff" * 4
DAMAGED = "a header is damaged"


class Flat:
    """A table of a FlatBuffer. Its members go by their numbers in Arrow's schema files."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self.at = pointer + self._read("<I", pointer)
        self._members = self.at - self._read("<i", self.at)
        self._size = self._read("<H", self._members)

    def _read(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self.data) - struct.calcsize(code):
            raise CorruptDataError(DAMAGED)
        return struct.unpack_from(code, self.data, at)[0]

    def place(self, member: int) -> int:
        """0 if it is absent."""
        at = 4 + 2 * member
        offset = self._read("<H", self._members + at) if at < self._size else 0
        return offset and self.at + offset

    def number(self, member: int, code: str) -> int:
        at = self.place(member)
        return at and self._read(code, at)

    def table(self, member: int) -> Flat:
        if not (at := self.place(member)):
            raise CorruptDataError(DAMAGED)
        return Flat(self.data, at)

    def structs(self, member: int, nbytes: int) -> bytes:
        """A vector of those of this size."""
        if not (at := self.place(member)):
            return b""
        at += self._read("<I", at)
        stop = at + 4 + self._read("<I", at) * nbytes
        if stop > len(self.data):
            raise CorruptDataError(DAMAGED)
        return self.data[at + 4 : stop]


class Batch(NamedTuple):
    """A record batch, or a dictionary's."""

    count: int  # type: ignore[assignment]
    arrays: bytes  # two int64s for each: its length and its count of nulls
    buffers: bytes  # likewise: its place in the body and its size
    is_compressed: bool


def batch_of(header: Flat) -> Batch:
    count = header.number(0, "<q")
    if not 0 <= count < 2**48:
        raise CorruptDataError(DAMAGED)
    return Batch(count, header.structs(1, 16), header.structs(2, 16), bool(header.place(3)))


def schema_message(footer: Flat) -> bytes:
    """A stream's first message: a header that leads into the schema in a file's footer."""
    start = 32 + footer.table(1).at
    version = footer.number(0, "<h") or 3
    text = struct.pack("<I5H2xiIhB5x", 16, 10, 12, 8, 10, 4, 12, start - 20, version, SCHEMA)
    text += footer.data + bytes(-len(footer.data) % 8)
    return CONTINUATION + struct.pack("<i", len(text)) + text


def _count_buffers(tree: Tree) -> int:
    if tree.kind in ("null", "raw", "union"):
        return int(tree.kind != "null")
    return 2 if tree.offset_nbytes or not tree.children else 1


def nodes_of(
    trees: list[Tree], counts: Numbers, arrays: Numbers, buffers: Numbers, bodies: Numbers
) -> tuple[Numbers, np.ndarray]:
    """The nodes of some neighbouring columns in each batch, and whether they are sound there.

    `arrays` and `buffers` are those columns' own, by batch. `bodies` have a place and a size each.
    """
    places, sizes = buffers[..., 0], buffers[..., 1]
    is_within = (places >= 0) & (sizes >= 0) & (sizes <= bodies[:, 1:] - places)
    sound: Any = (is_within | (sizes == 0)).all(1)
    sound &= (arrays[:, 0, 0] == counts) & ((arrays >= 0) & (arrays < 2**48)).all((1, 2))
    nodes, array, buffer = [], 0, 0
    none = np.full(len(counts), NO_NULLS)
    for one in (node for tree in trees for node in tree.walk()):
        validity = data = none
        if one.kind == "raw":
            length = sizes[:, buffer] // (one.size // 8)
        else:
            length, nulls = arrays[:, array].T
            array += 1
        own = range(buffer, buffer := buffer + _count_buffers(one))
        if one.kind not in ("null", "raw", "union"):
            validity = np.where(nulls > 0, bodies[:, 0] + places[:, own[0]], none)
            sound &= (nulls == 0) | (sizes[:, own[0]] >= (length + 7) // 8)
        if len(own) == 2 or one.kind in ("raw", "union"):
            data = bodies[:, 0] + places[:, own[-1]]
            bits = (length + 1) * one.offset_nbytes * 8 if one.offset_nbytes else length * one.size
            sound &= (length == 0) | (sizes[:, own[-1]] >= (bits + 7) // 8)
        nodes.append((length, validity, data))
    return np.array(nodes, np.int64).transpose(2, 0, 1), sound
