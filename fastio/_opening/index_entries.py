"""What an index holds of one shard, and finding that out. This is the work of its tasks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastio import _formats
from fastio._base.field_paths import top_fields
from fastio._base.layouts import Layout, Name, layout_from_json, layout_of
from fastio._core import Request
from fastio._formats.base import MOST_LAYOUTS, Description, Options, Shard
from fastio._formats.listing import LISTING
from fastio._formats.whole_files import ListedShard
from fastio._opening.discovery import open_shard
from fastio._opening.survey import Row, row_of
from fastio._storage import bulk, scans
from fastio._views.descriptions import PROBED_RECORDS
from fastio._views.field_types import is_array
from fastio._views.index_file import checksum_of
from fastio._views.lengths import LONGEST, TOTAL, starts_from, summary_of
from fastio._views.numbering import Indices, in_stretches, spread
from fastio._views.shard_set import ShardSet, opened
from fastio._views.stored import Stored
from fastio._views.stored_lengths import stretches_of

_READ_AT_ONCE = 4  # shards whose records are read, of the many whose headers may be
_SMALL_SCAN_NBYTES = 64
_MOST_SUMMED_NBYTES = 2**24, 2**31  # where opening reads only headers, and else

# A stretch's summary, and its lengths unless they are all the same.
Stretch = tuple[tuple[int, int, int], np.ndarray | None]
# For each field of arrays: its shape in the first record, and its lengths.
Measured = dict[Name, tuple[list[int], list[Stretch]]]


class Entry(NamedTuple):
    row: Row
    scans: dict[str, list[np.ndarray]]
    blocks: np.ndarray | None  # each one's records and bytes
    lengths: Measured
    checksum: int  # 0 for none


def entries_of(format: str, options: Options, paths: list[str]) -> list[Entry]:
    sources, reading = list(map(options.source_of, paths)), threading.Semaphore(_READ_AT_ONCE)

    def entry(k: int) -> Entry:
        noted: dict[str, scans.Arrays] = {}

        def note(kind: str, scan: Callable[[], scans.Arrays]) -> scans.Arrays:
            noted[kind] = scan()
            return noted[kind]

        with scans.kept_by(note):
            shard = opened(open_shard, format, sources[k], options)
        with reading:
            return entry_of(format, shard, options, noted)

    return bulk.for_each(entry, sources, _formats.load(format).opens_by_headers)


def entry_of(format: str, shard: Shard, options: Options, noted: dict[str, scans.Arrays]) -> Entry:
    row = row_of(shard)
    described, traits = row.description, row.description.traits
    if isinstance(shard, ListedShard):
        noted = {LISTING: shard.listing.arrays()}
    elif described.held and described.grain:  # It is unpacked anyway, and then quickly scanned.
        noted = {k: v for k, v in noted.items() if sum(a.nbytes for a in v) <= _SMALL_SCAN_NBYTES}
    if not traits.has_all_fields:
        traits = traits._replace(fields=shard.all_field_names(), has_all_fields=True)
    lengths: Measured = {}
    if shard.count:
        reader = Stored(ShardSet.of(format, options, [shard]))
        layouts = traits.layouts if _formats.load(format).opens_by_headers else None
        is_probed = layouts is None and format != "files"
        # A record that is damaged, or that only `allow_pickle` opens, raises when it is read.
        with contextlib.suppress(ValueError):
            if is_probed:
                layouts = _layouts_of(reader, spread(shard.count, PROBED_RECORDS))
                traits = traits._replace(layouts=_storable(layouts))
            if layouts and (names := _arrays_in(layouts[0], options)):
                lengths, seen = _measured(reader, shard, names)
                traits = traits._replace(layouts=_storable((*layouts, *seen)))
    blocks = shard.blocks() if traits.has_own_blocks else None
    return Entry(
        row._replace(description=described._replace(traits=traits)),
        {kind: list(map(_narrowed, arrays)) for kind, arrays in noted.items()},
        blocks and _narrowed(np.stack([np.diff(blocks.bounds), blocks.nbytes], 1)),
        lengths,
        _checksum(format, shard, described),
    )


def _checksum(format: str, shard: Shard, described: Description) -> int:
    """It tells a copy from an edit. It is left out where it would cost far more than an opening."""
    most = _MOST_SUMMED_NBYTES[not _formats.load(format).opens_by_headers]
    if format == "fio" or shard.source.is_remote or not described.stamp or described.size > most:
        return 0
    return checksum_of(shard.files())


def _layouts_of(reader: Stored, indices: Indices) -> tuple[Layout, ...]:
    return _layouts_in(reader.filled(indices))


def _layouts_in(request: Request) -> tuple[Layout, ...]:
    """A field that was decoded comes twice in its row's layout, and the later one counts."""
    return tuple(
        layout_of(layout.form, {field.name: field for field in layout.fields}.values())
        for layout in dict.fromkeys(request.layouts())
    )


def _storable(layouts: tuple[Layout, ...]) -> tuple[Layout, ...] | None:
    """A decoded record's names may be of any type."""
    distinct = tuple(dict.fromkeys(layouts))
    with contextlib.suppress(ValueError, TypeError):
        if len(distinct) <= MOST_LAYOUTS:
            return tuple(layout_from_json(layout.to_json()) for layout in distinct)
    return None


def _arrays_in(layout: Layout, options: Options) -> list[Name]:
    numbers = layout.field_numbers()
    wanted = numbers if options.fields is None else top_fields(options.fields, numbers)
    return [name for name in wanted if name in numbers and is_array(layout.fields[numbers[name]])]


def _measured(reader: Stored, shard: Shard, names: list[Name]) -> tuple[Measured, list[Layout]]:
    """The lengths of those fields that all records have, and the layouts that it came across."""
    found: dict[Name, list[Stretch]] = {name: [] for name in names}
    seen: dict[Layout, None] = {}
    stretches = stretches_of(shard.count)
    listed = {name: shard.lengths_in(name, stretches) for name in names}
    for records in stretches:
        columns = {name: next(listed[name])[1] for name in found}
        # One pass serves all the fields that the shard does not list.
        unknown = np.flatnonzero(np.any([column < 0 for column in columns.values()], 0))
        for some in in_stretches(len(unknown), 4096 if reader.native else 64):
            request = reader.filled(unknown[some] + records.start)
            seen.update(dict.fromkeys(_layouts_in(request) if len(seen) <= MOST_LAYOUTS else ()))
            for name, column in columns.items():
                with contextlib.suppress(ValueError):  # A record lacks the field.
                    column[unknown[some]] = request.lengths(name)
        for name, column in columns.items():
            if (column < 0).any():
                del found[name]
                continue
            summary = summary_of(starts_from(column))
            is_even = summary[TOTAL] == summary[LONGEST] * len(column)
            found[name].append((summary, None if is_even else _narrowed(column)))
    shapes = {name: reader.select((name,)).shapes(np.zeros(1, np.int64))[0] for name in found}
    return {name: (next(iter(shapes[name].values()))[1], found[name]) for name in found}, list(seen)


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    least, most = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    for dtype in (np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32):
        if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
            return numbers.astype(dtype)
    return numbers.astype(np.int64)
