"""Descriptions in the cache, so that a dataset's second opening on a machine opens no shard.

They are found by the stamps of the files that a listing has now, so any change makes them anew.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

from fastio import _formats
from fastio._core import decode_object, encode_object
from fastio._formats.base import Options, Shard, size_and_stamp
from fastio._opening.discovery import Found, without_short_shard
from fastio._opening.survey import Surveyed, completed, listed_in, passed_over_by, survey
from fastio._storage.cache import arrays
from fastio._storage.cache.entries import digest
from fastio._views.descriptions import VERSION, Descriptions
from fastio._views.shard_set import ShardSet

_LEAST_SHARDS = 16
_TICK_NS, _COARSE_TICK_NS = 2 * 10**7, 2 * 10**9  # of a file system's clock, with room to spare


def kept_or_surveyed(found: Found, has_classes: bool, drop_short_shard: bool) -> ShardSet:
    key = _key_of(found)
    fresh: list[Surveyed] = []  # once this process has opened the shards

    def make() -> Iterator[np.ndarray]:
        fresh[:] = fresh or [survey(found, has_classes)]
        described, options, shards, _ = fresh[0]

        def shard(k: int) -> Shard:
            source = options.source_of(described.paths[k])
            return shards.get(k) or _formats.open_shard(found.format, source, options)

        value = completed(described, found.format, shard).to_value()
        given = found.options.extra
        added = {name: one for name, one in options.extra.items() if one is not given.get(name)}
        data = encode_object({**value, "extra": added, "schema": options.schema})
        yield np.array([len(data)])
        yield np.frombuffer(data + bytes(-len(data) % 8), np.int64)

    kept = None if key is None else _decoded(arrays.shared("descriptions", key, make), found)
    shards: dict[int, Shard] = {}
    if kept is None or fresh:
        if kept is None and key is not None:
            arrays.forget("descriptions", key)
        described, options, shards, passed_over = fresh[0] if fresh else survey(found, has_classes)
        described = described if kept is None else kept[0]
    else:
        found.options.exclusion.check_used()
        described, options = kept
        passed_over = passed_over_by(described, found.seen)
    if drop_short_shard:
        described = without_short_shard(described)
        shards.pop(len(described.paths), None)
    if options.session is not None and not options.session.is_used:
        options = options.changed(session=None)
    files = ShardSet(found.format, options, described, kept_as=key)
    files.adopt(shards)
    files.passed_over = passed_over
    return files


def _key_of(found: Found) -> str | None:
    """None where they are not worth keeping, or where a change could go unnoticed."""
    listed, options = listed_in(found), found.options
    if len(listed) < _LEAST_SHARDS or found.format == "files" or options.key() is None:
        return None
    if found.format == "fio" and not any(source.is_remote for source in listed):
        return None  # Its header is as quickly read as its stamp.
    stamps, now = [source.stamp() if source.is_file() else () for source in listed], time.time_ns()
    for changed_ns in (stamp[2] for stamp in stamps if len(stamp) > 2):
        # Another change within the same tick would leave the stamp as it is.
        if now - changed_ns < (_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS):
            return None
    paths, wholes = [source.path for source in listed], [group.is_whole for group in found.groups]
    return digest(VERSION, found.format, options.key(), paths, wholes, stamps)


def _decoded(numbers: np.ndarray, found: Found) -> tuple[Descriptions, Options] | None:
    """None if a file has changed that is not among those listed, such as Megatron's other one."""
    value = decode_object(numbers[1:].tobytes()[: numbers[0]])
    described, options = Descriptions.from_value(value), found.options
    listed = {source.path for source in listed_in(found)}
    for k, path in enumerate(described.paths):
        if k in described.files or path not in listed:
            files = list(map(options.source_of, described.files_of(k)))
            if size_and_stamp(files)[1] != described.stamps[k]:
                return None
    extra = {**options.extra, **value["extra"]}
    return described, options.changed(extra=extra, schema=value["schema"])
