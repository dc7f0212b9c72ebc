"""A JSON value on each line."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fastio._base.failures import unsupported
from fastio._codecs import json_values, lines
from fastio._core import File
from fastio._formats.base import Format, Options, Probe, Shard
from fastio._formats.text import (
    LINES_SUFFIXES,
    SEVERAL_LINES,
    TextShard,
    head_of,
    starts_array_of_objects,
    suffix_of,
)
from fastio._storage import cache
from fastio._storage.source import Source
from fastio.errors import FastioError

_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]").search
# A first line that only opens a bracket, or ends within one, and a next that does not start afresh.
_INDENTED = re.compile(
    rb"\s*(?:[\[{\s]*[\[{][ \t\r]*\n\s*[^\s]|[\[{][^\n]*,[ \t\r]*\n[ \t]+[\"{])"
).match


def _scan(text: File) -> cache.Arrays:
    starts, sizes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for block in lines.blocks(text.read, text.size):
        starts.append(block.offset + block.starts)
        sizes.append(block.ends - block.starts)
    return np.concatenate(starts), np.concatenate(sizes)


def _parses(line: bytes) -> bool:
    try:
        json_values.loads(line.decode(errors="replace").encode())  # Reading names a wrong encoding.
    except FastioError:
        return False
    return True


class Jsonl(Format):
    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder:
            return False
        (head, whole), suffix = head_of(probe), suffix_of(probe.source)
        if _CONTROL(head):
            return False
        # Text with no lines, or with a bad first one, has only its name to go by.
        if suffix in LINES_SUFFIXES:
            return True
        first, ended, _ = head.lstrip().partition(b"\n")
        if suffix in (".csv", ".tsv") and not first.startswith((b"{", b"[")):  # It has one column.
            return False
        return _parses(first) if ended or whole else first.startswith((b"{", b"[", b'"'))

    def open(self, source: Source, options: Options) -> Shard:
        shard = TextShard(source, options.io, "jsonl", _scan)
        if _INDENTED(head := shard.head()) and not _is_one_bad_line(head):
            raise unsupported(source.path, SEVERAL_LINES)
        return shard

    def check(self, shards: Sequence[TextShard], options: Options) -> None:
        """json.dump of a whole list gives one line, under whatever name."""
        lone = [s for s in shards if s.count == 1 and starts_array_of_objects(s.head())]
        if not lone or options.is_format_named:
            return
        if not any(s.count > 1 and starts_array_of_objects(s.head()) for s in shards):
            raise unsupported(
                lone[0].path,
                "it is one line with an array of objects; format='json' gives a record for each"
                " object, and format='jsonl' one for the line",
            )


def _is_one_bad_line(head: bytes) -> bool:
    """Whether a whole value follows the first line, flush left, as it does not in indented text."""
    second = head.lstrip().split(b"\n", 2)[1].rstrip()
    return second[:1] in (b"{", b"[") and _parses(second)


FORMAT = Jsonl()
