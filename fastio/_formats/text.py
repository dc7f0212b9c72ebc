"""What the formats of JSON text share: decompressing, and reading records by their byte ranges."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from fastio._base.failures import failure, reworded
from fastio._codecs import json_values, lines
from fastio._codecs.compressions import compression_of, contents, peek, without_suffix
from fastio._core import File, JsonListReader
from fastio._formats.base import HEAD_BYTES, Fields, Numbers, Probe
from fastio._formats.ranges import ByteRanges, EncodedShard
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import FastioError

LINES_SUFFIXES = (".jsonl", ".ndjson")
SEVERAL_LINES = (
    "its JSON values run over several lines each; jq -c . puts each on a line of its own, and"
    " format='json' reads a file that is one array"
)

starts_array_of_objects = re.compile(rb"\s*\[\s*\{").match


def head_of(probe: Probe) -> tuple[bytes, bool]:
    """The text's start in UTF-8, with no byte-order mark, and whether that is all of it."""
    head, compression = probe.head, compression_of(probe.head)
    if compression is not None:
        head = peek(probe.source.open("pread"), compression, HEAD_BYTES)
    whole = len(head) < HEAD_BYTES or (compression is None and len(head) == probe.size)
    if lines.is_utf16(head):
        head = head.decode("utf-16", "ignore").encode()
    return head.removeprefix(codecs.BOM_UTF8), whole


def suffix_of(source: Source) -> str:
    """In lower case, and before any of a compression."""
    return "." + without_suffix(source.name).rpartition(".")[2].lower()


def text_of(stored: File) -> Iterable[bytes]:
    """The file's text, decompressed and in UTF-8, a buffer at a time."""
    compression = compression_of(stored.head(16))
    buffers = contents(stored, compression)
    return lines.from_utf16(buffers) if lines.is_utf16(peek(stored, compression, 2)) else buffers


class TextShard(EncodedShard):
    """`scan` gives the offset and size of each record's text."""

    growth = json_values.GROWTH

    def __init__(
        self, source: Source, io: str, kind: str, scan: Callable[[File], cache.Arrays]
    ) -> None:
        stored = text = source.open(io)
        head = stored.head(16)
        if compression_of(head) or lines.is_utf16(head):
            text = cache.unpacked(stored, io, lambda: text_of(stored), "text")
        self._starts, sizes = cache.index(stored, kind, lambda: scan(text))
        super().__init__(source, ByteRanges(text, self._starts, sizes), json_values.loads)
        self.watch(stored)
        self._lines = lines.Counter(text.read)

    def head(self) -> bytes:
        """The start of the text, with no byte-order mark."""
        return self.ranges.file.head(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)

    def likeness(self) -> object:
        return super().likeness(), bool(starts_array_of_objects(self.head()))

    def read_for_batch(self, numbers: Numbers, fields: Fields) -> list[Any]:
        return self.read_with(JsonListReader(json_values.loads), numbers)

    def raise_in(self, number: int, error: Exception) -> NoReturn:
        if not isinstance(error, FastioError):
            raise error
        line = self._lines.number_at(int(self._starts[number]))
        message = f"{self.path}, line {line} (record {number}): {error.cause}"
        found = failure(type(error), self.path, error.cause, number, message)
        raise reworded(error, found) from error
