"""`ds.durations`: each clip's seconds, from its headers, kept in the cache for each shard.

A bad clip counts as 0 seconds on the way, and is read again at the end, to raise its error.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio._base.checks import field_names
from fastio._base.failures import is_bad_record
from fastio._base.layouts import Name
from fastio._base.partial_reads import reading_parts
from fastio._batching.audio.durations import Duration
from fastio._core import by_member
from fastio._formats.whole_files import ListedShard
from fastio._storage import bulk, cache
from fastio._storage.cache.entries import digest, stamp_of
from fastio._storage.source import Source
from fastio._views.concat import Concat
from fastio._views.merged import Merged
from fastio._views.numbering import Indices, in_stretches
from fastio._views.reader import Reader
from fastio._views.renumbered import Renumbered
from fastio._views.stored import Stored
from fastio._views.with_files import WithFiles
from fastio.collate import collation

Names = tuple[Name, ...]  # a field, or its alternatives
Seconds = NDArray[np.float64]

_AT_ONCE = 128  # records
_LEAST_SHARE = 0.01  # of a shard's records, for which all of them are measured and kept


def durations_of(reader: Reader, field: Any, fill: float | None) -> Seconds:
    names = field_names(field)
    if fill is not None and not isinstance(fill, Real):
        raise TypeError(f"fill must be a number of seconds or None, not {fill!r}")
    reader.check_fields(names)
    seconds = _find(reader, names, np.arange(reader.count))
    for index in np.flatnonzero(seconds == 0):
        try:
            seconds[index] = _read(reader.select(names), names, np.array([index]), None)[0]
        except ValueError as error:
            if not is_bad_record(error):
                raise
            if fill is None:
                error.args = (f"{error}; fill=0 gives a bad clip that duration", *error.args[1:])
                raise
            seconds[index] = fill
    return seconds


def _find(reader: Reader, names: Names, indices: Indices) -> Seconds:
    """Goes through the views that leave a field as it is stored."""
    seconds = np.zeros(len(indices))
    if isinstance(reader, Concat | Renumbered):
        for parent, within, positions in reader.origins(indices):
            seconds[... if positions is None else positions] = _find(parent, names, within)
    elif isinstance(reader, Stored):
        files = reader.files
        for k, within, positions in by_member(files.starts, indices):
            shard = range(files.starts[k], files.starts[k] + files.counts[k])
            version = functools.partial(_version_of_shard, reader, k)
            seconds[positions] = _kept(reader, names, shard, within, files.paths[k], version)
    elif isinstance(reader, WithFiles) and names == reader.outputs and not reader.selection:
        version = functools.partial(_version_of_files, reader)
        seconds = _kept(reader, names, range(reader.count), indices, reader.describe(), version)
    elif isinstance(reader, Merged) and (member := _member_with(reader, names)):
        seconds = _find(member, names, indices)
    else:
        seconds = _measure(reader, names, indices)
    return seconds


def _member_with(merged: Merged, names: Names) -> Reader | None:
    own = [reader for name, reader in merged.members if name is None]
    return next((one for one in own if set(names) <= set(one.fields(quickly=True))), None)


def _kept(
    reader: Reader,
    names: Names,
    records: range,
    within: Indices,
    entry: str,
    version: Callable[[], Any],
) -> Seconds:
    """Those `within` some records, all of which the cache keeps under one entry."""

    def scan() -> list[Any]:
        return [_measure(reader, names, np.arange(records.start, records.stop)).view(np.int64)]

    if len(within) >= _LEAST_SHARE * len(records):
        with contextlib.suppress(ValueError, FileNotFoundError):  # It may be in other records.
            (kept,) = cache.index(f"durations-{digest(entry)}", repr(names), scan, version())
            return kept.view(np.float64)[within]
    return _measure(reader, names, within + records.start)


def _version_of_shard(reader: Stored, k: int) -> Any:
    files, options = reader.files, reader.files.options
    source = options.source_of(files.paths[k])
    if not source.is_folder():
        stamps: Any = source.stamp()
    elif isinstance(shard := files.shard(k), ListedShard):
        stamps = _stamps(map(source.child, shard.keys or ()))
    else:
        stamps = list(map(stamp_of, shard.watched))
    how = files.format, options.fields, sorted(options.extra.items()), reader.selection
    return stamps, files.counts[k], files.descriptions.versions[k], how


def _version_of_files(reader: WithFiles) -> Any:
    return [_stamps(reader.sources(indices)) for indices in in_stretches(reader.count)]


def _stamps(sources: Iterable[Source]) -> str:
    hashed = hashlib.blake2b()
    for source in sources:
        with contextlib.suppress(FileNotFoundError):  # Its record is a bad one.
            hashed.update(ascii((source.path, source.stamp())).encode())
    return hashed.hexdigest()


def _measure(reader: Reader, names: Names, indices: Indices) -> Seconds:
    selected = reader.select(names)

    def measure(some: Indices) -> Seconds:
        try:
            return _read(selected, names, some, "is decoded")
        except ValueError as error:  # for a record that lacks the field, or its file
            if not is_bad_record(error):
                raise
        halves = np.array_split(some, 2)
        return np.concatenate(list(map(measure, halves))) if len(some) > 1 else np.zeros(1)

    parts = [indices[start : start + _AT_ONCE] for start in range(0, len(indices), _AT_ONCE)]
    found = bulk.in_threads(measure, parts, False) if reader.native else map(measure, parts)
    return np.concatenate([np.zeros(0), *found])


def _read(selected: Reader, names: Names, indices: Indices, decoded: str | None) -> Seconds:
    name = 0 if isinstance(names[0], int) else names[0]
    rule = Duration(decoded, names if len(names) > 1 else None)
    with reading_parts(0):
        batch = selected.request(indices, collation({name: rule})).batch()
    if not isinstance(batch, np.ndarray):
        batch = batch[name]
    return batch[:, 0]
