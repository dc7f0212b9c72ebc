"""From what the user names to a format and its open shards."""

from __future__ import annotations

import dataclasses
import glob
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastio import _formats
from fastio._base.failures import some_of, unsupported, warn
from fastio._base.partitions import partitions_of
from fastio._formats.base import Options, Shard
from fastio._formats.index_mark import MARK, is_index
from fastio._opening.class_folders import plan_classes
from fastio._opening.diagnosis import sure_cause
from fastio._opening.entries import entries_of, spelled_out
from fastio._opening.search import Group, Search
from fastio._storage import bulk
from fastio._storage.source import Source
from fastio._views.descriptions import Descriptions
from fastio.errors import FastioError


class Found(NamedTuple):
    format: str
    options: Options  # that open each shard
    groups: list[Group]
    seen: list[str]  # the files that were considered


def _check_options(name: str, options: Options) -> None:
    format, record = _formats.load(name), options.extra.get("record")
    offered = [option.name for option in format.options]
    for option in options.extra.keys() - {"record", *offered}:
        raise ValueError(
            f"{name} has no option {option!r}; its options are: {', '.join(offered) or 'none'}"
        )
    if record not in (None, *format.records):
        raise ValueError(
            f"for {name}, record must be {' or '.join(map(repr, format.records))}, not {record!r}"
        )


def index_among(texts: list[str], options: Options) -> Source | None:
    """The index, if that is what was named."""
    if len(texts) != 1 or not texts[0]:
        return None
    source = options.source_of(texts[0])
    bulk.prepare([source])
    if (source.is_remote and glob.has_magic(source.path)) or not is_index(source):
        return None
    return source


def find_shards(source: Any, named: str | None, options: Options, exclude: Any) -> Found:
    """`source` and `exclude` are as the user gave them."""
    assert options.session is not None
    return shards_among(spelled_out(source, options.session), named, options, exclude)


def shards_among(texts: list[str], named: str | None, options: Options, exclude: Any) -> Found:
    assert options.session is not None
    patterns = spelled_out(exclude or (), options.session)
    if named is not None:
        _check_options(named, options)
    entries, exclusion = entries_of(texts, patterns, options.session, named in (None, "megatron"))
    options = dataclasses.replace(options, exclusion=exclusion)
    if entries and named == "files":
        roots, options = plan_classes(entries, options)
        return Found(named, options, [Group(roots, False)], [])
    search = Search(named, options)
    if options.extra.get("record") == "file":
        listing = search.record_files(entries)
        groups = [Group([listing.root], False)]
        options = dataclasses.replace(options, listing={listing.root.path: listing})
    else:
        groups = [group for entry in entries for group in search.groups(entry)]
    name = search.format()
    if name is None:
        raise ValueError(f"no shards are left to open in {some_of(texts) or 'an empty list'}")
    _check_options(name, options)
    if _formats.load(name).takes_partitions and search.partition_names:
        paths = [source.path for group in groups for source in group.sources]
        partitions = partitions_of(search.partition_names, paths)
        options = dataclasses.replace(options, partitions=partitions)
    return Found(name, options, groups, search.seen)


def open_shard(name: str, source: Source, options: Options) -> Shard:
    """An error says what the file is instead, where that is plain to see."""
    try:
        shard = _formats.open_shard(name, source, options)
    except FastioError as error:
        source = options.source_of(error.path) if error.path else source
        if (cause := sure_cause(source)) and cause != error.cause:
            raise unsupported(source.path, f"{error.cause}; {cause}") from None
        raise
    if name == "fio" and tuple(shard.field_names() or ())[:1] == (MARK,):
        raise unsupported(
            source.path,
            "it is an index, which opens only by itself; fastio.concat joins it with other data,"
            " and exclude= leaves it out",
        )
    # Any text opens as JSON lines.
    if name == "jsonl" and shard.count < 16 and (cause := sure_cause(source)):
        raise unsupported(source.path, cause)
    return shard


def equal_shards(paths: Sequence[str], counts: Sequence[int]) -> int:
    """How many shards to keep so that all are as long as the first: all, or all but the last."""
    for k, count in enumerate(counts):
        if count == counts[0]:
            continue
        if k < len(counts) - 1 or count > counts[0]:
            raise ValueError(
                f"{paths[k]} has {count:,} rows but {paths[0]} has {counts[0]:,};"
                " only the last shard may be shorter"
            )
        warn(f"dropping the last shard, {paths[k]}: it has {count} rows and the others {counts[0]}")
        return k
    return len(counts)


def without_short_shard(described: Descriptions) -> Descriptions:
    is_whole = equal_shards(described.paths, described.counts.tolist()) == len(described.paths)
    return described if is_whole else described.without_last()
