"""From what the user names to a format and its open shards."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastio import _formats
from fastio._base.failures import some_of, unsupported
from fastio._base.partitions import partitions_of
from fastio._formats.base import Options, Shard
from fastio._reading.class_folders import check_classes, plan_classes
from fastio._reading.diagnosis import sure_cause
from fastio._reading.entries import entries_of, spelled_out
from fastio._reading.search import Group, Search
from fastio._storage import bulk
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio.errors import FastioError


@dataclass
class Found:
    format: str
    options: Options
    shards: list[Shard]
    passed_over: list[str]


def list_paths(
    source: Any, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]
) -> tuple[str | None, list[str]]:
    """The format and the files that `open_shards` would open, whether or not some are missing."""
    with Session(None).opening():
        options = Options(extra=extra, partial=True)
        name, _, groups, _ = _find(spelled_out(source), named, options, spelled_out(exclude))
    return name, [path for group in groups for path in group.paths]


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


def _open(name: str, path: str, options: Options) -> Shard:
    try:
        shard = _formats.open_shard(name, source_of(path), options)
    except FastioError as error:
        if (cause := sure_cause(error.path or path)) and cause != error.cause:
            raise unsupported(error.path or path, f"{error.cause}; {cause}") from None
        raise
    # Any text opens as JSON lines.
    if name == "jsonl" and shard.count < 16 and (cause := sure_cause(path)):
        raise unsupported(path, cause)
    return shard


def _find(
    texts: list[str], named: str | None, options: Options, exclude: list[str]
) -> tuple[str, Options, list[Group], list[str]]:
    """The format, the options that open each shard, the shards, and what was passed over."""
    if named is not None:
        _check_options(named, options)
    entries, exclusion = entries_of(texts, exclude, named in (None, "megatron"))
    options = dataclasses.replace(options, exclusion=exclusion)
    if entries and named is not None and _formats.load(named).takes_whole_folder:
        paths, options = plan_classes(entries, options)
        return named, options, [Group(paths, False)], []
    search = Search(named, options)
    if options.extra.get("record") == "file":
        listing = search.record_files(entries)
        groups = [Group([listing.root.path], False)]
        options = dataclasses.replace(options, listing={listing.root.path: listing})
    else:
        groups = search.groups(entries)
    name = search.format()
    if name is None:
        raise ValueError(f"no shards are left to open in {some_of(texts) or 'an empty list'}")
    _check_options(name, options)
    if _formats.load(name).takes_partitions and search.partition_names:
        paths = [path for group in groups for path in group.paths]
        partitions = partitions_of(search.partition_names, paths)
        options = dataclasses.replace(options, partitions=partitions)
    return name, options, groups, search.passed_over


def open_shards(texts: list[str], named: str | None, options: Options, exclude: list[str]) -> Found:
    has_classes = options.extra.get("classes") is not None
    name, options, groups, passed_over = _find(texts, named, options, exclude)
    format = _formats.load(name)
    shards: list[Shard] = []
    listed = [path for group in groups for path in group.paths]
    all_opened = iter(
        bulk.for_each(lambda k: _open(name, listed[k], options), listed, format.opens_by_headers)
    )
    for paths, whole in groups:
        opened = [next(all_opened) for _ in paths]
        shards += format.arrange(opened, options, options.exclusion) if whole else opened
    options.exclusion.check_used()
    if format.takes_whole_folder:
        passed_over = check_classes(shards, options, has_classes)
    options = format.unify(shards, options)
    if options.extra.get("record") != "file":
        format.compare(shards, options)
    if passed_over:
        companions = {file.path for shard in shards for file in shard.files()}
        passed_over = sorted(set(passed_over) - companions)
    return Found(name, options, shards, passed_over)
