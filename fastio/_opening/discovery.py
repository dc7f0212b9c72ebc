"""From what the user names to a format and its open shards."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fastio import _formats
from fastio._base.extras import imported
from fastio._base.failures import unsupported, warn
from fastio._core import File
from fastio._formats.base import Options, Shard, probe_of
from fastio._formats.index_mark import MARK
from fastio._storage import bulk
from fastio._storage.local import source_of
from fastio._storage.patterns import expand_braces
from fastio._storage.remote.session import Session
from fastio._storage.remote.urls import is_web, spelled
from fastio._storage.source import Source
from fastio._views.descriptions import Descriptions
from fastio.errors import FastioError

Path = str | bytes | os.PathLike


class Group(NamedTuple):
    sources: list[Source]
    is_whole: bool  # whether they are all of their series that their folder holds


class Found(NamedTuple):
    format: str
    options: Options  # that open each shard
    groups: list[Group]
    seen: list[str]  # the files that were considered


def spelled_out(source: Any, session: Session) -> list[str]:
    """A path, a glob or a list of them, as a list with no braces and no secrets."""
    is_one = isinstance(source, Path)
    if not (is_one or isinstance(source, Iterable)) or hasattr(source, "read"):
        raise TypeError(f"expected a path, a glob or a list of paths, not {source!r}")
    texts = []
    for text in map(spelled, [source] if is_one else map(os.fspath, source)):
        is_plain = "{" not in text or (not is_web(text) and source_of(text, session).exists())
        texts += [text] if is_plain else expand_braces(text)
    return session.adopt_all(texts)


def check_options(name: str, options: Options) -> None:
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


def lone_file(texts: list[str], options: Options) -> tuple[Source, File] | None:
    """The file, opened, if just one was named."""
    if len(texts) != 1 or not texts[0]:
        return None
    source = options.source_of(texts[0])
    if source.is_remote:
        if glob.has_magic(source.path):
            return None
        bulk.prepare([source])
    try:
        return (source, source.open("pread")) if source.is_file() else None
    except (PermissionError, FileNotFoundError):  # The search says so.
        return None


def find_shards(source: Any, named: str | None, options: Options, exclude: Any) -> Found:
    """`source` and `exclude` are as the user gave them."""
    assert options.session is not None
    return shards_among(spelled_out(source, options.session), named, options, exclude)


def shards_among(
    texts: list[str],
    named: str | None,
    options: Options,
    exclude: Any,
    lone: tuple[Source, File] | None = None,
) -> Found:
    """A `lone_file` that is one shard of a known format needs no search."""
    assert options.session is not None
    if lone and not exclude and named != "files" and options.extra.get("record") != "file":
        source, file = lone
        name = _formats.sniff(probe_of(source, options.extra, file)) if named is None else named
        if name is not None:
            check_options(name, options)
            return Found(name, options, [Group([source], False)], [])
    patterns = spelled_out(exclude or (), options.session)
    return imported("fastio._opening.search").searched(texts, named, options, patterns)


def _sure_cause(source: Source) -> str | None:
    return imported("fastio._opening.diagnosis").sure_cause(source)


def open_shard(name: str, source: Source, options: Options) -> Shard:
    """An error says what the file is instead, where that is plain to see."""
    try:
        shard = _formats.open_shard(name, source, options)
    except FastioError as error:
        source = options.source_of(error.path) if error.path else source
        if (cause := _sure_cause(source)) and cause != error.cause:
            raise unsupported(source.path, f"{error.cause}; {cause}") from None
        raise
    if name == "fio" and tuple(shard.field_names() or ())[:1] == (MARK,):
        raise unsupported(
            source.path,
            "it is an index, which opens only by itself; fastio.concat joins it with other data,"
            " and exclude= leaves it out",
        )
    # Any text opens as JSON lines.
    if name == "jsonl" and shard.count < 16 and (cause := _sure_cause(source)):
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
