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
from fastio._reading.diagnosis import sure_cause
from fastio._reading.file_records import list_record_files
from fastio._reading.search import Group, Search
from fastio._storage import bulk
from fastio._storage.local import source_of
from fastio._storage.remote.session import Session
from fastio.errors import FastioError

_MOST_DOUBTS = 3


@dataclass
class Found:
    format: str
    options: Options
    shards: list[Shard]
    passed_over: list[str]
    doubts: list[str]


def list_paths(
    source: Any, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]
) -> tuple[str | None, list[str]]:
    """The format and the files that `open_shards` would open."""
    search = Search(named, extra, exclude)
    session = Session(None)
    with session.opening():
        groups = search.groups(session.adopt_all(source))
        return search.format(), [path for group in groups for path in group.paths]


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
        if cause := sure_cause(error.path or path):
            raise unsupported(error.path or path, f"{error.cause}; {cause}") from None
        raise
    # Any text opens as JSON lines.
    if _formats.load(name).is_text and shard.count < 16 and (cause := sure_cause(path)):
        raise unsupported(path, cause)
    return shard


def open_shards(source: Any, named: str | None, options: Options, exclude: Sequence[str]) -> Found:
    search = Search(named, options.extra, exclude)
    if named is not None:
        _check_options(named, options)
    if options.extra.get("record") == "file":
        listing = list_record_files(search, source)
        options, groups = (
            dataclasses.replace(options, listing=listing),
            [Group([listing.root.path], False)],
        )
    else:
        groups = search.groups(source)
    name = search.format()
    if name is None:
        raise ValueError(f"no shards are left to open in {source!r}")
    _check_options(name, options)
    format = _formats.load(name)
    if name not in search.formats.values() or len(set(search.formats.values())) > 1:
        options = dataclasses.replace(options, is_format_named=True)  # It has had its warning.
    if format.takes_partitions and search.partition_names:
        paths = [path for group in groups for path in group.paths]
        options = dataclasses.replace(
            options, partitions=partitions_of(search.partition_names, paths)
        )
    shards: list[Shard] = []
    listed = [path for group in groups for path in group.paths]
    all_opened = iter(
        bulk.for_each(lambda k: _open(name, listed[k], options), listed, format.opens_by_headers)
    )
    for paths, whole in groups:
        opened = [next(all_opened) for _ in paths]
        shards += format.arrange(opened, options, search.is_excluded) if whole else opened

    doubts = search.doubts[:_MOST_DOUBTS]
    opened_paths = {path for group in groups for path in group.paths}
    if search.passed_over:
        opened_paths.update(file.path for shard in shards for file in shard.files())
    if unread := [path for path in search.unread if path not in opened_paths]:
        doubts.append(
            f"{some_of(unread)} may be data too, but {'is' if len(unread) == 1 else 'are'} not read"
            f" with these shards of {name}; open it by itself, or leave it out with exclude="
        )
    # A thousand shards of one kind say the same thing.
    doubts += next((shard.doubts for shard in shards if shard.doubts), [])
    options = format.unify(shards, options)
    doubts += format.compare(shards, options) or []
    return Found(
        name, options, shards, [p for p in search.passed_over if p not in opened_paths], doubts
    )
