"""The classic DataSaver's file: raw arrays, then a pickled footer that describes them."""

from __future__ import annotations

import math
import operator
import re
from typing import Any

import numpy as np

from fastio._base.failures import corrupt, placed
from fastio._base.layouts import Layout, layout_of
from fastio._base.limits import FIELDS, UNPACKED_BYTES
from fastio._codecs import pickles
from fastio._codecs.arrays import checked_shape
from fastio._core import File, Table
from fastio._formats.base import Format, Options, Probe, Shard
from fastio._storage.source import Source
from fastio.errors import CorruptDataError, FormatError

_HEADER_NBYTES = 8
# How each protocol begins a tuple or list whose first item is a list.
_FOOTER_START = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\(?\]|\(\(l|\(\]|\(lp", re.DOTALL).match


def _read_footer(file: File, footer: int, allow_pickle: bool) -> Any:
    nbytes = file.size - footer
    if footer < _HEADER_NBYTES or nbytes <= 0:
        cause = f"the footer should be at byte {footer:,} of {file.size:,}"
        raise CorruptDataError(f"{cause}; the file is cut short, or is no datasaver file")
    if not _starts_footer(file, footer):
        raise CorruptDataError(f"there is no datasaver footer at byte {footer:,}")
    if nbytes > UNPACKED_BYTES.get():
        raise FormatError(UNPACKED_BYTES.refusal("the footer"))
    match pickles.loads(file.read(footer, nbytes), allow_pickle):
        case [list(offsets), list(descriptions), comment] if len(offsets) == len(descriptions):
            return offsets, descriptions, comment
    raise CorruptDataError("the footer is not (offsets, descriptions, comment)")


def _starts_footer(file: File, footer: int) -> bool:
    return _FOOTER_START(file.read(footer, min(file.size - footer, 13))) is not None


def _table(file: File, footer: int, offsets: list[Any], descriptions: list[Any]) -> Table:
    layouts: dict[tuple[Any, ...], int] = {}
    which: list[int] = []
    dims: list[int] = []
    ends: list[int] = []
    # A pickle can name one long description for every record, at two bytes a time.
    arrays_left = file.size + UNPACKED_BYTES.get() // 256
    max_fields = FIELDS.get()
    for number, (offset, arrays) in enumerate(zip(offsets, descriptions, strict=True)):
        try:
            arrays_left -= len(arrays)
            if len(arrays) > max_fields:
                raise FormatError(FIELDS.refusal(f"a record of {len(arrays):,} arrays"))
            if arrays_left < 0:
                raise FormatError(UNPACKED_BYTES.refusal("the index that the footer describes"))
            end = start = operator.index(offset)
            kinds = []
            for shape, dtype, nbytes in arrays:
                shape = checked_shape(shape)
                end += _checked_nbytes(shape, dtype, nbytes)
                kinds.append((dtype, len(shape)))
                dims += shape
            if start < _HEADER_NBYTES or end > footer:
                raise ValueError("it lies outside the data")
        except FormatError as error:
            raise placed(error, file.name, number) from None
        except (ValueError, TypeError) as error:
            raise corrupt(file.name, f"its footer entry is damaged: {error}", number) from error
        which.append(layouts.setdefault(tuple(kinds), len(layouts)))
        ends.append(end)
    starts = np.array(offsets, np.int64)
    # The format has no checksum, but a changed offset makes two records overlap.
    order = np.lexsort((stops := np.array(ends, np.int64), starts))
    overlaps = np.flatnonzero(stops[order[:-1]] > starts[order[1:]])
    if len(overlaps):
        first, second = order[overlaps[0] : overlaps[0] + 2]
        raise corrupt(file.name, f"the footer has it overlap record {second}", first)
    described = [_layout(kinds) for kinds in layouts or [()]]
    return Table(file, described, starts, np.array(dims, np.int64), np.array(which, np.int64))


def _checked_nbytes(shape: tuple[int, ...], dtype: Any, claimed: Any) -> int:
    if not isinstance(dtype, np.dtype) or dtype.subdtype is not None:
        raise ValueError("an array has no dtype")
    if dtype.hasobject:
        raise FormatError("it holds an object array, of which only memory addresses were saved")
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes != operator.index(claimed):
        raise ValueError(f"an array of shape {shape} and dtype {dtype} has another size")
    if not nbytes and math.prod(filter(None, shape)) * max(dtype.itemsize, 1) >= 2**63:
        raise ValueError(f"no array can have the shape {shape}")
    return nbytes


def _layout(kinds: tuple[Any, ...]) -> Layout:
    return layout_of("list", [(n, "array", dtype, rank) for n, (dtype, rank) in enumerate(kinds)])


class Datasaver(Format):
    def sniff(self, probe: Probe) -> bool:
        if probe.is_folder or probe.size < _HEADER_NBYTES:
            return False
        footer = int.from_bytes(probe.head[:_HEADER_NBYTES], "little")
        if not _HEADER_NBYTES <= footer < probe.size:
            return footer == 0 and probe.size == _HEADER_NBYTES
        return _starts_footer(probe.source.open("pread"), footer)

    def open(self, source: Source, options: Options) -> Shard:
        file = source.open(options.io)
        footer = int.from_bytes(file.read(0, _HEADER_NBYTES), "little")
        if footer == 0 and file.size == _HEADER_NBYTES:
            offsets, descriptions, comment = [], [], None
        else:
            offsets, descriptions, comment = _read_footer(file, footer, options.allow_pickle)
        shard = Shard(source, len(offsets))
        shard.segment = _table(file, footer, offsets, descriptions)
        # A saver that goes on moves the footer, and rewrites the header.
        shard.watch(file, _HEADER_NBYTES, max(footer, _HEADER_NBYTES))
        shard.metadata = {"comment": comment}
        return shard


FORMAT = Datasaver()
