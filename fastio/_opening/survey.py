"""Describing every shard of a dataset, and checking that they belong together.

Not all need to be open at once: the checks see a few examples of each `Shard.likeness`.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastio import _formats
from fastio._base.extras import imported
from fastio._base.limits import MEMORY_BYTES
from fastio._core import encode_object, next_use
from fastio._formats.base import Description, Format, Options, Shard
from fastio._opening.discovery import Found, open_shard
from fastio._storage import bulk, cache
from fastio._storage.cache.entries import digest
from fastio._storage.source import Source
from fastio._views import shard_set
from fastio._views.descriptions import Descriptions
from fastio._views.shard_set import opened
from fastio.errors import FastioError

_OPENED_AT_ONCE = 1024
_MOST_REMOTE_NBYTES = min(MEMORY_BYTES // 8, 2**28)  # The cache has what reopening them takes.
_MOST_COSTED_FIELDS = 256


class Row(NamedTuple):
    description: Description
    likeness: str
    n_examples: int


def row_of(shard: Shard) -> Row:
    return Row(shard.describe(), digest(shard.likeness()), shard.n_examples)


def examples_among(rows: Sequence[Row]) -> list[int]:
    counts, examples = Counter[str](), []
    for k, row in enumerate(rows):
        counts[row.likeness] += 1
        if counts[row.likeness] <= row.n_examples:
            examples.append(k)
    return examples


def listed_in(found: Found) -> list[Source]:
    return [source for group in found.groups for source in group.sources]


def needs_all(found: Found) -> bool:
    """Whether its shards are put in order, or checked, only with all of them at hand."""
    is_arranged = type(_formats.load(found.format)).arrange is not Format.arrange
    return is_arranged or found.format == "files" or found.options.listing is not None


def open_together(found: Found, has_classes: bool) -> tuple[list[Shard], Options, list[str]]:
    """The shards in order, the options that reopen them, and the files that were left out."""
    name, options, groups, seen = found
    format, listed = _formats.load(name), listed_in(found)
    each = iter(
        bulk.for_each(
            lambda k: opened(open_shard, name, listed[k], options), listed, format.opens_by_headers
        )
    )
    shards: list[Shard] = []
    for sources, is_whole in groups:
        own = [next(each) for _ in sources]
        shards += format.arrange(own, options) if is_whole else own
    options.exclusion.check_used()
    if name == "files":
        check_classes = imported("fastio._opening.class_folders").check_classes
        seen = check_classes(shards, options, has_classes)
    elif options.listing is None:
        options = format.check(shards, options) or options
    if not seen:
        return shards, options, []
    used = {file.path for shard in shards for file in shard.files()}
    if name != "files" and options.listing is not None:
        used = {shards[0].source.child(key).path for key in shards[0].keys or ()}
    return shards, options, [path for path in seen if path not in used]


class _Survey:
    """Keeps those open that fit into memory, until the cache needs the room of their copies."""

    def __init__(self, name: str, listed: list[Source]) -> None:
        self._name, self._listed = name, listed
        self.open: dict[int, Shard] = {}
        self._opened_at: dict[int, int] = {}
        self._room_nbytes = 0
        cache.holders.add(self)

    def held_copies(self) -> list[tuple[int, Callable[[], None]]]:
        pinning = [k for k, shard in self.open.copy().items() if shard.copies_nbytes]
        return [(self._opened_at[k], functools.partial(self._release, k)) for k in pinning]

    def _release(self, k: int) -> None:
        self.open.pop(k, None)

    def shard(self, k: int, options: Options) -> Shard:
        return self.open.get(k) or opened(open_shard, self._name, self._listed[k], options)

    def _row(self, options: Options, start: int, at: int) -> Row:
        k = start + at
        shard = self.shard(k, options)
        self._room_nbytes -= shard.held_nbytes()
        if self._room_nbytes >= 0 or not k:
            self._opened_at[k], self.open[k] = next_use(), shard
        return row_of(shard)

    def rows(self, options: Options) -> list[Row]:
        by_headers, rows = _formats.load(self._name).opens_by_headers, list[Row]()
        is_remote = any(source.is_remote for source in self._listed)
        self._room_nbytes = _MOST_REMOTE_NBYTES if is_remote else shard_set.MOST_HELD_NBYTES
        for start in range(0, len(self._listed), _OPENED_AT_ONCE):
            some = self._listed[start : start + _OPENED_AT_ONCE]
            rows += bulk.for_each(functools.partial(self._row, options, start), some, by_headers)
        return rows


class Surveyed(NamedTuple):
    described: Descriptions
    options: Options  # that reopen the shards
    shards: dict[int, Shard]  # those that are open
    passed_over: list[str]


def survey(found: Found, has_classes: bool) -> Surveyed:
    if needs_all(found):
        shards, options, passed_over = open_together(found, has_classes)
        described = Descriptions.of([shard.describe() for shard in shards])
        return Surveyed(described, options, dict(enumerate(shards)), passed_over)
    surveyed, options = _Survey(found.format, listed_in(found)), found.options
    rows = surveyed.rows(options)
    options.exclusion.check_used()
    examples = examples_among(rows)
    shown = {k: surveyed.shard(k, options) for k in examples}  # This may have others let go.
    shown = dict(sorted((surveyed.open | shown).items()))
    changed = _formats.load(found.format).check(list(shown.values()), options)
    if changed is not None:  # It has made those that it saw follow them.
        surveyed.open, options = shown, changed
        del shown
        rows = surveyed.rows(options)
    described = Descriptions.of([row.description for row in rows])._replace(examples=examples)
    return Surveyed(described, options, surveyed.open, passed_over_by(described, found.seen))


def passed_over_by(described: Descriptions, seen: list[str]) -> list[str]:
    used = {*described.paths, *(path for paths in described.files.values() for path in paths)}
    return [path for path in seen if path not in used]


def completed(described: Descriptions, name: str, shard: Callable[[int], Shard]) -> Descriptions:
    """With all else that is asked of a dataset before its records are."""
    examples = list(map(shard, described.examples or range(len(described.paths))))
    metadata = None
    # What is damaged, or can't be stored, is left to whoever asks for it.
    with contextlib.suppress(FastioError, TypeError):
        metadata = encode_object(_formats.load(name).metadata(examples))
    largest = max(examples, key=lambda one: one.count)
    names = list(largest.field_names() or ())[:_MOST_COSTED_FIELDS]
    costs = [
        (field, largest.cached_nbytes(fields) / max(largest.nbytes(), 1))
        for field, fields in [(None, None), *((field, (field,)) for field in names)]
    ]
    return described._replace(metadata=metadata, costs=costs)
