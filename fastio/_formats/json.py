"""A file that is one JSON array. Each element is a record."""

from __future__ import annotations

import codecs
import contextlib
import re

import numpy as np

from fastio._base.failures import corrupt, failure
from fastio._codecs import lines
from fastio._core import File, JsonArrayScanner
from fastio._formats.base import Format, Options, Probe, Shard
from fastio._formats.text import TextShard, as_utf8, head_of, starts_array_of_objects, suffix_of
from fastio._storage import cache
from fastio._storage.source import Source
from fastio._storage.streams import FileStream, pieces_of
from fastio.errors import CorruptDataError, FastioError

_BLOCK_NBYTES = 2**20
_is_empty_array = re.compile(rb"\s*\[\s*\]\s*").fullmatch


def _scan(text: File) -> cache.Arrays:
    marked = text.read(0, min(text.size, 3)) == codecs.BOM_UTF8
    scanner = JsonArrayScanner(len(codecs.BOM_UTF8) if marked else 0)
    found = [np.zeros((0, 2), np.int64)]
    while scanner.offset < text.size:
        block = text.read(scanner.offset, min(_BLOCK_NBYTES, text.size - scanner.offset))
        try:
            found.append(scanner.feed(block))
        except ValueError as error:
            cause = f"{error}; a value on each line is format='jsonl', which jq -c . writes"
            line = lines.number_at(text.read, scanner.offset)
            raise failure(
                CorruptDataError, text.name, cause, message=f"{text.name}, line {line}: {cause}"
            ) from None
    if not scanner.closed:
        raise corrupt(text.name, "the JSON array is cut short", scanner.count)
    return tuple(np.concatenate(found).T)


def _line_shape(source: Source) -> tuple[bool, bool]:
    """Whether the first line is all of the text, and whether it ends as an array does."""
    stored = source.open("pread")

    def scan() -> cache.Arrays:
        text = as_utf8(stored, "pread")
        last, ended = b"", False
        for piece in pieces_of(FileStream(text)):
            if not ended:
                piece = piece if last else piece.removeprefix(codecs.BOM_UTF8).lstrip()
                line, newline, piece = piece.partition(b"\n")
                last, ended = line.rstrip()[-1:] or last, bool(newline)
            if piece.strip():
                return [np.array([False, last == b"]"])]
        return [np.array([True, last == b"]"])]

    is_alone, is_closed = cache.index(stored, "first line", scan)[0].tolist()
    return bool(is_alone), bool(is_closed)


class Json(Format):
    has_whole_lists = is_text = may_be_compressed = True
    generation = 1

    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        (head, whole), is_named_so = head_of(probe), suffix_of(probe.source) == ".json"
        if not starts_array_of_objects(head):
            return is_named_so and whole and _is_empty_array(head) is not None
        try:
            is_alone, is_closed = _line_shape(probe.source)
        except FastioError:  # Opening it says why.
            return is_named_so
        return is_named_so if is_alone else not is_closed

    def formerly(self, source: Source) -> str | None:
        with contextlib.suppress(FastioError):
            return "jsonl" if all(_line_shape(source)) else None
        return None

    def open(self, source: Source, options: Options) -> Shard:
        return TextShard(source, options.io, "json", _scan)


FORMAT = Json()
