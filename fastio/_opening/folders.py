"""Which of a folder's files are data, and which are notes, copies or of another format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse

from fastio import _formats
from fastio._base.failures import errors_in, unsupported
from fastio._base.names import is_note, is_picture
from fastio._codecs import compressions
from fastio._codecs.compressions import compression_of, without_suffix
from fastio._codecs.inflate import wrapper_of
from fastio._formats import index_mark
from fastio._formats.base import Options, probe_of
from fastio._formats.text import head_of
from fastio._opening.series import Series, series_of, split_suffix
from fastio._storage import bulk, cache
from fastio._storage.source import Source

_SNIFFED = 8  # files of a series, before its format counts as unknown
_first_key = re.compile(rb'\s*(\[)?\s*\{\s*("[^"]*")').match


def sniff(source: Source, options: Options, names: Sequence[str] | None = None) -> str | None:
    return _formats.sniff(probe_of(source, options.extra), names)


def format_of(folder: Source, paths: list[str], options: Options) -> str | None:
    """That of a series. One whose first files are damaged or empty still has a format."""
    found = (sniff(folder.child(path), options) for path in paths[:_SNIFFED])
    name = next(filter(None, found), None)
    if name == "json" and not options.extra:  # Among shards of lines, one line is a record.
        bulk.prepare(map(folder.child, paths))
        if any(sniff(folder.child(path), options) == "jsonl" for path in paths[1:]):
            return "jsonl"
    return name


def of_format(folder: Source, series: Series, name: str, options: Options) -> Series:
    """The series of this format, with those that are named so but that no format knows."""
    kept = {
        key
        for key, paths in series.items()
        if any(sniff(folder.child(path), options, (name,)) for path in paths[:_SNIFFED])
    }
    suffixes = [f"{suffix}." for key in kept if (suffix := split_suffix(series[key][0])[1])]
    return {
        key: paths
        for key, paths in series.items()
        if key in kept
        or (
            (not kept or any(suffix in f"{paths[0].lower()}." for suffix in suffixes))
            and format_of(folder, paths, options) is None
        )
    }


def without_notes(
    folder: Source, series: Series, sizes: Mapping[str, int], options: Options
) -> Series:
    """Drops the text and pictures that are smaller than the main series, and unlike it."""
    if len(series) < 2:
        return series
    alone = [key for key, paths in series.items() if len(paths) == 1][:_SNIFFED]
    indexes = [key for key in alone if index_mark.is_index(folder.child(series[key][0]))]
    series = {key: paths for key, paths in series.items() if key not in indexes} or series
    stems = {split_suffix(path)[0] for key in series if not is_note(key) for path in series[key]}
    stems.update(path for key in series if not is_note(key) for path in series[key])  # a.tar.idx

    def is_index(path: str) -> bool:
        stem, suffix = split_suffix(path)
        return suffix in (".idx", ".index") and stem in stems

    series = {k: kept for k, paths in series.items() if (kept := [*filterfalse(is_index, paths)])}
    nbytes = {key: sum(sizes[path] for path in paths) for key, paths in series.items()}
    pictures = sum(count for key, count in nbytes.items() if is_picture(key))
    main = max(series, key=lambda key: (not (is_note(key) or is_picture(key)), nbytes[key]))

    def is_dropped(key: str) -> bool:
        stem, suffix = split_suffix(series[key][0])
        is_sidecar = all(split_suffix(path)[0] in stems for path in series[key])
        if not (suffix or nbytes[key]):
            return True
        if is_picture(key):
            return pictures < nbytes[main]
        if not is_note(key) or nbytes[key] >= nbytes[main]:
            return False
        if series_of(stem + split_suffix(series[main][0])[1]) == main and not is_sidecar:
            return False  # such as p1.json beside p0.jsonl
        return not _is_alike(folder.child(series[main][0]), folder.child(series[key][0]), options)

    return {key: paths for key, paths in series.items() if key == main or not is_dropped(key)}


def _is_alike(shard: Source, note: Source, options: Options) -> bool:
    """Whether a small file may hold more of the records, as a test split does."""
    format = sniff(note, options)
    if format == "csv":  # Splits differ in their columns, so any table beside tables may be one.
        return sniff(shard, options) == "csv"
    if format not in (None, "json", "jsonl"):  # such as an index of Megatron's that lacks its .bin
        return True
    theirs, ours = (_first_key(head_of(probe_of(source, {}))[0]) for source in (shard, note))
    if theirs and ours and theirs[2] == ours[2]:
        return True
    if split_suffix(shard.name)[1] != split_suffix(note.name)[1]:
        return False
    return bool(ours[1] or format == "jsonl") if ours else not theirs


def without_twins(folder: Source, paths: list[str]) -> list[str]:
    """A shard that is there both plain and compressed counts once."""
    firsts: dict[tuple[str, str], str] = {}
    for path in sorted(paths, key=lambda path: without_suffix(path) != path):
        first = firsts.setdefault(split_suffix(path), path)
        if first != path and _content_of(folder.child(first)) != _content_of(folder.child(path)):
            raise unsupported(
                folder.child(path).path,
                f"it is named as a copy of {first}, but its content differs; leave one out with"
                " exclude=, or give both in a list",
            )
    return [path for path in paths if firsts[split_suffix(path)] == path]


def _content_of(source: Source) -> tuple[int, int]:
    file = source.open("pread")
    head = file.read(0, min(file.size, 16))
    is_zlib = source.name.lower().endswith(".zz")
    compression = wrapper_of(head) if is_zlib else compression_of(head)
    with errors_in(source.path):
        return cache.checksum(
            file, "its contents", lambda: compressions.contents(file, compression)
        )
