"""A JSON value on each line, plain or gzip."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import failure, placed
from fastio._base.layouts import Name
from fastio._codecs import inflate, json_values, lines
from fastio._core import File
from fastio._formats.base import HEAD_BYTES, Format, Options, Probe, Shard
from fastio._formats.ranges import ByteRanges
from fastio._storage import cache
from fastio._storage.source import Source
from fastio._storage.streams import FileStream, pieces_of
from fastio.errors import FastioError

_NAMED_SO = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE).search
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]").search


class JsonlShard(Shard):
    def __init__(self, source: Source, io: str) -> None:
        stored = source.open(io)
        self._text = _as_utf8(stored, io)
        self._starts, sizes = cache.index(stored, "jsonl", lambda: _scan(self._text))
        super().__init__(source, len(sizes), stored.identity)
        self._lines = ByteRanges(self._text, self._starts, sizes)

    def read(self, numbers: NDArray[np.int64], fields: tuple[Name, ...] | None) -> list[Any]:
        stored = self._lines.read(numbers)
        records: list[Any] = []
        try:
            for line in stored:
                records.append(json_values.loads(line))
        except FastioError as error:
            number = int(numbers[len(records)])
            line_number = lines.number_at(self._text.read, int(self._starts[number]))
            message = f"{self.path}, line {line_number} (record {number}): {error.cause}"
            raise failure(type(error), self.path, error.cause, number, message) from error
        return records


def _as_utf8(stored: File, io: str) -> File:
    head = stored.read(0, min(stored.size, HEAD_BYTES))
    compressed = inflate.wrapper_of(head) == "gzip"
    wide = lines.is_utf16(inflate.peek(head, "gzip", 2) if compressed else head)

    def unpack() -> Iterable[bytes]:
        stream = FileStream(stored)
        pieces = inflate.stream(stream) if compressed else pieces_of(stream)
        return lines.from_utf16(pieces) if wide else pieces

    return cache.unpacked(stored, io, unpack, "text") if compressed or wide else stored


def _scan(text: File) -> cache.Arrays:
    starts, sizes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    try:
        for block in lines.blocks(text.read, text.size):
            starts.append(block.offset + block.starts)
            sizes.append(block.ends - block.starts)
    except FastioError as error:
        raise placed(error, text.name) from error
    return np.concatenate(starts), np.concatenate(sizes)


class Jsonl(Format):
    has_whole_lists = True

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        head, whole = probe.head, probe.size <= len(probe.head)
        if inflate.wrapper_of(head) == "gzip":
            head = inflate.peek(head, "gzip", HEAD_BYTES)
            whole = whole and len(head) < HEAD_BYTES
        if lines.is_utf16(head):
            head = head.decode("utf-16", "ignore").encode()
        if _CONTROL(head):
            return False
        # Text with no lines, or with a bad first one, has only its name to go by.
        if _NAMED_SO(probe.source.path):
            return True
        first, ended, _ = head.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")
        if not (ended or whole):
            return first.startswith((b"{", b"[", b'"'))
        with contextlib.suppress(FastioError):
            json_values.loads(first)
            return True
        return False

    def open(self, source: Source, options: Options) -> Shard:
        return JsonlShard(source, options.io)


FORMAT = Jsonl()
