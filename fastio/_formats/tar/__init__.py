"""Tar shards, by WebDataset's convention: the members that share a stem are one record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastio._base.failures import corrupt, errors_in, refused, some_of, unsupported
from fastio._base.layouts import layout_of
from fastio._base.sequences import LazySequence
from fastio._codecs import compressions
from fastio._core import File, Members
from fastio._formats.base import DECODE, Format, Numbers, Option, Options, Probe, Shard
from fastio._formats.tar.contents import UNUSUAL, decoder_of, field_of
from fastio._formats.tar.index import scan, split_name
from fastio._formats.tar.members import BLOCK, is_header, member_at
from fastio._storage import cache
from fastio._storage.source import Source

_COMPARED_KEYS = 256


def _names_at(file: File, dot: str | None, starts: Numbers) -> Iterator[tuple[str, str]]:
    """The key and the field of the members whose headers start there."""
    for start in starts.tolist():
        with errors_in(file.name):
            member = member_at(file, start)
        if member is None or (named := split_name(member.name, dot)) is None:
            raise corrupt(file.name, f"the header at byte {start:,} has changed")
        yield named


def _compression_of(head: bytes) -> str | None:
    return None if is_header(head) else compressions.compression_of(head)


class _Archive(Shard):
    def __init__(
        self, source: Source, file: File, index: cache.Arrays, dot: str | None, decodes: bool
    ) -> None:
        starts, offsets, sizes, fields, forms, numbers = index
        bounds, which = np.flatnonzero(np.append(numbers >= 0, True)), numbers[numbers >= 0]
        super().__init__(source, len(which))
        used, members = np.unique(fields, return_index=True)
        names = [name for _, name in _names_at(file, dot, starts[members])]
        self._names = dict(zip(used.tolist(), names, strict=True))
        decoders = {name: found for name in names if decodes and (found := decoder_of(name))}
        layouts = []
        for record in np.unique(which, return_index=True)[1].tolist():
            own = slice(*bounds[record : record + 2])
            named = zip(map(self._names.__getitem__, fields[own]), forms[own], strict=True)
            layouts.append(layout_of("dict", [field_of(n, f, n in decoders) for n, f in named]))
        classes = [f for f, n in self._names.items() if not field_of(n, 0, n in decoders).rank]
        # These are copies, so that the rest of the index is freed.
        sizes = np.where(np.isin(fields, classes) & (forms != UNUSUAL), forms, sizes)
        self.segment = Members(file, layouts, which, offsets.copy(), sizes, decoders)
        self.index_nbytes = 24 + 16 * len(sizes) // max(self.count, 1)
        firsts = starts[bounds[:-1]]
        self.keys = LazySequence(
            self.count, lambda rows: [key for key, _ in _names_at(file, dot, firsts[rows])]
        )

    def field_names(self) -> list[str]:
        return list(self._names.values())


class Tar(Format):
    options = (DECODE, Option("dot", "the dot that ends a stem: first or last.", metavar="WHICH"))

    def sniff(self, probe: Probe) -> bool:
        head = probe.head[:BLOCK]
        if compression := _compression_of(head):
            head = compressions.peek(probe.source.open("pread"), compression, BLOCK)
        if compressions.without_suffix(probe.source.name).lower().endswith((".tar", ".tgz")):
            return is_header(head) or b"ustar" in head or head == bytes(BLOCK)  # or has no members
        return head[257:262] == b"ustar" and is_header(head)

    def open(self, source: Source, options: Options) -> Shard:
        dot, is_row = options.extra.get("dot"), options.extra.get("record") == "row"
        if dot not in (None, "first", "last"):
            raise ValueError(f"dot must be 'first' or 'last', not {dot!r}")
        stored = source.open(options.io)
        compression = _compression_of(stored.head(BLOCK))
        file = compressions.unpacked(stored, compression, options.io)
        head = file.head(BLOCK)
        if len(head) == BLOCK and any(head) and not (is_header(head) or b"ustar" in head):
            raise refused(source.path, "is not a tar archive")
        index = cache.index(stored, f"tar members {dot} {is_row}", lambda: scan(file, dot, is_row))
        shard = _Archive(source, file, index, dot, options.extra.get("decode") in (None, True))
        shard.watch(stored)
        return shard

    def check(self, shards: Sequence[Any], options: Options) -> None:
        """Archives of the same stems, with no field in common, hold half of each record."""
        filled = [shard for shard in shards if shard.count]
        if not filled or options.extra.get("record") is not None:
            return
        first, names = filled[0], set(filled[0].field_names())
        for other in (shard for shard in filled if names.isdisjoint(shard.field_names())):
            if set(first.keys[:_COMPARED_KEYS]).intersection(other.keys[:_COMPARED_KEYS]):
                raise unsupported(
                    other.path,
                    f"it has the {some_of(other.field_names())} of stems whose"
                    f" {some_of(first.field_names())} is in {first.path}; open each, and"
                    " fastio.merge puts them side by side, or pass record='row' to read them end"
                    " to end",
                )


FORMAT = Tar()
