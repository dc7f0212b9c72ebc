"""A file that is one JSON value. Each element of its array, or of that under a key, is a record."""

from __future__ import annotations

import codecs
import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.failures import corrupt, some_of, unsupported
from fastio._codecs import json_values, lines
from fastio._core import File, JsonArrayScanner
from fastio._formats.base import HEAD_BYTES, RECORD, Fields, Format, Option, Options, Probe, Shard
from fastio._formats.text import (
    LINES_SUFFIXES,
    TextShard,
    head_of,
    starts_array_of_objects,
    suffix_of,
    text_of,
)
from fastio._storage import cache
from fastio._storage.source import Source
from fastio._storage.streams import buffers_of, within_limit
from fastio.errors import FastioError, FormatError

_BUFFER_NBYTES = 2**20
_starts_as_json = re.compile(rb'\s*(?:\[\s*(?:[][{"\d-]|true|false|null)|\{\s*["}])').match
_array_member = re.compile(rb'("(?:[^"\\]|\\.)*")\s*:\s*(?=\[)').match


def _elements(text: File, start: int, stop: int, brackets: bytes) -> NDArray[np.int64]:
    """The offset and size of each element of the array, or member of the object."""
    scanner = JsonArrayScanner(start, brackets)
    found = [np.zeros((0, 2), np.int64)]
    for buffer in buffers_of(text, start, stop, _BUFFER_NBYTES):
        try:
            found.append(scanner.feed(buffer))
        except ValueError as error:
            cause = (
                f"{error}; values of several lines each need jq -c . to put each on a line, which"
                " is format='jsonl'"
            )
            raise lines.bad_line(text.name, text.read, scanner.offset, cause) from None
    if not scanner.closed:
        raise corrupt(text.name, "the JSON is cut short", scanner.count)
    return np.concatenate(found)


def _array_under(text: File, start: int, key: str | None) -> tuple[int, int]:
    """Where one of an object's arrays starts and stops."""
    arrays = {}
    for offset, nbytes in _elements(text, start, text.size, b"{}").tolist():
        if member := _array_member(text.read(offset, min(nbytes, HEAD_BYTES))):
            arrays[json_values.loads(member[1])] = offset + member.end(), offset + nbytes
    if key in arrays:
        return arrays[key]
    cause = "it is one JSON object" + ("" if key is None else f", with no array under {key!r}")
    if arrays:
        largest = max(arrays, key=lambda name: arrays[name][1] - arrays[name][0])
        listed = some_of(list(map(repr, arrays)), 12)
        cause += f"; key={largest!r} reads the records of one of its arrays ({listed})"
    raise unsupported(text.name, f"{cause}; record='file' reads each such file as one record")


def _scan(text: File, key: str | None) -> cache.Arrays:
    head = text.head(HEAD_BYTES)
    start, stop = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8), text.size
    if head[start:].lstrip().startswith(b"{"):
        start, stop = _array_under(text, start, key)
    elif key is not None:
        raise unsupported(text.name, f"it is no JSON object, so leave out key={key!r}")
    return tuple(_elements(text, start, stop, b"[]").T)


def _first_line(buffers: Iterable[bytes]) -> tuple[bool, bool]:
    """Whether the first line is all of the text, and whether it ends with a closing bracket."""
    last, ended = b"", False
    for buffer in buffers:
        if not ended:
            buffer = buffer if last else buffer.removeprefix(codecs.BOM_UTF8).lstrip()
            line, newline, buffer = buffer.partition(b"\n")
            last, ended = line.rstrip()[-1:] or last, bool(newline)
        if buffer.strip():
            return False, last in b"]}"
    return True, last in b"]}"


class Json(Format):
    options = (Option("key", "the key of the array in a JSON object.", metavar="KEY"), RECORD)
    records = ("row", "file")

    def sniff(self, probe: Probe) -> bool:
        (head, whole), suffix = head_of(probe), suffix_of(probe.source)
        if probe.extra.get("record") == "file" and suffix == ".json":
            return True
        if not _starts_as_json(head):
            return False
        if probe.extra.get("key") is not None:
            return True
        if suffix in LINES_SUFFIXES and not starts_array_of_objects(head):
            return False
        is_alone, is_closed = _first_line([head])
        if is_alone and not whole:
            stored = probe.source.open("pread")
            with contextlib.suppress(FastioError):  # Opening it says why.
                is_alone, is_closed = cache.index(
                    stored, "one line", lambda: [np.array(_first_line(text_of(stored)))]
                )[0].tolist()
        if not is_alone:
            return not is_closed
        return suffix == ".json" or (suffix not in LINES_SUFFIXES and head.lstrip()[:1] == b"[")

    def open(self, source: Source, options: Options) -> Shard:
        key = options.extra.get("key")
        under = "" if key is None else f" {key!r}"
        shard = TextShard(source, options.io, f"json{under}", functools.partial(_scan, key=key))
        shard.version += under
        return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        if options.is_format_named or options.extra:
            return
        filled = [shard for shard in shards if shard.count]
        if len(filled) > 1 and not any(starts_array_of_objects(s.head()) for s in filled):
            raise unsupported(
                filled[0].path,
                "it and the files beside it are arrays of plain values or lists; record='file'"
                " gives a record for each file, and format='json' one for each element",
            )

    def read_file(self, source: Source, options: Options, fields: Fields) -> Any:
        value = json_values.loads(b"".join(within_limit(text_of(source.open("pread")), "its text")))
        if (key := options.extra.get("key")) is None:
            return value
        if not isinstance(value, dict) or key not in value:
            raise FormatError(f"it has nothing under key={key!r}")
        return value[key]


FORMAT = Json()
