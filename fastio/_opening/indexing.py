"""Making an index. docs/indexes.md specifies the file, and `_views/index_file.py` reads it."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import os
import posixpath
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastio import _formats
from fastio._base.layouts import Name
from fastio._base.names import is_hidden
from fastio._core import encode_object
from fastio._formats.base import Options, Shard
from fastio._formats.index_mark import MARK, is_index
from fastio._opening.discovery import Found, open_shard, without_short_shard
from fastio._opening.from_index import GRANTS, plain_option, renamed
from fastio._opening.index_entries import Entry, entries_of, entry_of
from fastio._opening.survey import (
    Row,
    completed,
    examples_among,
    listed_in,
    needs_all,
    open_together,
    passed_over_by,
)
from fastio._saving.places import new_file
from fastio._saving.tasks import check_workers, run_all
from fastio._storage.paths import common_folder
from fastio._storage.remote import secrets, urls
from fastio._storage.source import Source
from fastio._views.descriptions import VERSION, Descriptions
from fastio.saver import Saver

_SHARDS_IN_A_TASK = 256, 4  # where only their headers are read, and else
_TASKS_OF_AN_EXECUTOR = 256


@dataclasses.dataclass(frozen=True)
class Workers:
    jobs: int
    executor: Executor | None
    may_fork: bool

    def __post_init__(self) -> None:
        check_workers(self.jobs, self.executor)

    def entries(self, format: str, options: Options, paths: list[str]) -> Iterator[Entry]:
        n_tasks = _TASKS_OF_AN_EXECUTOR if self.executor else 8 * self.jobs
        most = _SHARDS_IN_A_TASK[not _formats.load(format).opens_by_headers]
        size = max(min(len(paths) // n_tasks, most), 1)
        tasks = [paths[at : at + size] for at in range(0, len(paths), size)]
        work = functools.partial(entries_of, format, options)
        how = self.jobs, self.executor, self.may_fork
        results = run_all(work, tasks, _name_of, "Indexing", " tasks", *how)
        with contextlib.closing(results):
            for entries in results:
                yield from entries


def _name_of(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


class _Writer:
    """Saves each shard's records as they come, and keeps what the last record needs."""

    def __init__(self, saver: Saver) -> None:
        self._saver, self._count = saver, 0
        self.rows: list[Row] = []
        self._entries: list[tuple[int, int, int]] = []
        self._lengths: dict[Name, list[tuple[int, ...]]] | None = None
        self._shapes: dict[Name, list[list[int]]] = {}
        self._save(MARK, VERSION)

    def _save(self, field: str, value: Any) -> int:
        """Returns its number, or 0 where there is nothing to save."""
        if value is None:
            return 0
        self._saver.save({field: value})
        self._count += 1
        return self._count - 1

    def add(self, entry: Entry) -> None:
        self.rows.append(entry.row)
        scans = self._save("scans", entry.scans or None)
        self._entries.append((scans, self._save("blocks", entry.blocks), entry.checksum))
        if not entry.row.description.count:
            return
        if self._lengths is None:
            self._lengths = {name: [] for name in entry.lengths}
        # A field's lengths are of use only if every shard has them.
        for name in self._lengths.keys() - entry.lengths.keys():
            del self._lengths[name]
        for name, rows in self._lengths.items():
            shape, stretches = entry.lengths[name]
            rows += [(*summary, self._save("lengths", lengths)) for summary, lengths in stretches]
            least, most = self._shapes.setdefault(name, [shape, shape])
            if len(shape) == len(least):
                self._shapes[name] = [list(map(min, least, shape)), list(map(max, most, shape))]

    def finish(self, header: dict[str, Any]) -> None:
        lengths = [
            [name, np.array(rows, np.int64), np.array(self._shapes[name], np.int64)]
            for name, rows in (self._lengths or {}).items()
        ]
        entries = np.array(self._entries, np.int64)
        self._saver.save({**header, "entries": entries, "lengths": lengths})


@contextlib.contextmanager
def _saving(path: str, storage_options: Any) -> Iterator[Saver]:
    with new_file(path, storage_options, replace=True) as draft:
        try:
            with Saver(draft, compression="zstd") as saver:
                yield saver
        except OSError as error:
            if error.filename == draft and not urls.is_url(path):
                error.filename = path  # The draft lay beside it, and has gone.
            raise


class _OptionsChangedError(Exception):
    """The shards are to be read with other options than they were described with."""


@dataclasses.dataclass
class Indexing:
    found: Found
    destination: Source
    workers: Workers
    has_classes: bool
    drop_short_shard: bool

    def run(self) -> dict[str, Any]:
        """Returns the options that the index lacks, and needs to be opened."""
        destination, (self._format, self._options, *_) = self.destination, self.found
        if destination.exists() and not is_index(destination):
            raise FileExistsError(errno.EEXIST, "It exists, and is no index", destination.path)
        _stored_options(self._options, self._format, str)  # It may refuse, before any work.
        self._paths = [source.path for source in listed_in(self.found)]
        self._together: list[Shard] = []  # all of them, where they had to be opened here
        self._passed_over: list[str] | None = None
        if needs_all(self.found):
            opened = open_together(self.found, self.has_classes)
            self._together, self._options, self._passed_over = opened
            self._paths = [shard.path for shard in self._together]
        self._options.exclusion.check_used()
        if self._format == "files":
            _check_outside(destination, self._together, self._options)
        try:
            return self._write(is_checked=bool(self._together))
        except _OptionsChangedError as error:
            self._options = error.args[0]
        return self._write(is_checked=True)

    def _write(self, is_checked: bool) -> dict[str, Any]:
        format, options = self._format, self._options
        assert options.session is not None
        with _saving(self.destination.path, options.session.options) as saver:
            writer = _Writer(saver)
            if format == "files" or options.listing is not None:  # They have been walked here.
                for shard in self._together:
                    writer.add(entry_of(format, shard, options, {}))
            else:
                for entry in self.workers.entries(format, options, self._paths):
                    writer.add(entry)
            described = self._described(writer.rows, is_checked)
            left_out = self._passed_over
            if left_out is None:
                left_out = passed_over_by(described, self.found.seen)
            if self.drop_short_shard:
                described = without_short_shard(described)
            header = _header(format, options, described, left_out, self.destination)
            writer.finish(header)
        withheld = {name: options.extra[name] for name in header["options"]["withheld"]}
        return {**withheld, "data": _data_of(header, described, options)}

    def _described(self, rows: list[Row], is_checked: bool) -> Descriptions:
        format, options = self._format, self._options
        described = Descriptions.of([row.description for row in rows])
        shards = dict(enumerate(self._together))
        if not shards:
            described = described._replace(examples=(examples := examples_among(rows)))
            shards = {
                k: open_shard(format, options.source_of(self._paths[k]), options) for k in examples
            }
        changed = None if is_checked else _formats.load(format).check([*shards.values()], options)
        if changed is not None:
            raise _OptionsChangedError(changed)
        return completed(described, format, shards.__getitem__)


def _data_of(header: dict[str, Any], described: Descriptions, options: Options) -> Any:
    """Its maker has named the data's place, and so may send keys there."""
    assert options.session is not None
    if header["root"] and not header["has_keys"]:
        return header["root"]
    return list(map(options.session.url_of, described.paths))


def _check_outside(destination: Source, shards: list[Shard], options: Options) -> None:
    """The folder would have one more record than its index."""
    if is_hidden(destination.name) or options.extra.get("pattern") or options.listing is not None:
        return
    for shard in shards:
        is_beside_classes = destination.parent.path == shard.path and shard.metadata.get("classes")
        if destination.path.startswith(f"{shard.path}/") and not is_beside_classes:
            raise ValueError(
                f"{destination.path} would become a record of {shard.path}; put it elsewhere"
            )


def _header(
    format: str, options: Options, described: Descriptions, passed_over: list[str], index: Source
) -> dict[str, Any]:
    assert options.session is not None
    paths = {*described.paths, *(path for some in described.files.values() for path in some)}
    is_listed = format == "files" or options.listing is not None
    root = common_folder([path if is_listed else posixpath.dirname(path) for path in paths])
    if any(map(urls.is_url, paths)) and not (urls.is_url(root) and urls.split(root)[0][-1] != "/"):
        root = ""
    whole = {path: options.session.url_of(path) for path in paths}
    has_keys = any(any(secrets.secrets_in_url(url)) for url in filter(urls.is_web, whole.values()))

    def name_of(path: str) -> str:
        path = path if has_keys else whole.get(path, path)
        return path[len(root) :].lstrip("/") if root else path

    return {
        "format": format,
        "options": _stored_options(options, format, name_of),
        "path": index.path,
        "root": root,
        "relative_root": _relative(root, index.parent.path),
        "has_keys": has_keys,
        "shards": renamed(described, name_of).to_value(),
        "passed_over": [name_of(path) for path in passed_over if path.startswith(root)],
    }


def _relative(root: str, folder: str) -> str | None:
    """None unless both are on a disk, or in one bucket."""
    (here, path), (there, start) = (
        urls.split(one) if urls.is_url(one) else ("", one) for one in (root, folder)
    )
    return os.path.relpath(f"/{path}", f"/{start}") if root and here == there else None


def _stored_options(options: Options, format: str, name_of: Any) -> dict[str, Any]:
    kinds = {option.name: option.kind for option in _formats.load(format).options}
    extra, withheld = {}, []
    for name, given in options.extra.items():
        value = plain_option(name, given)
        if callable(value) or (name in GRANTS and value):
            withheld.append(name)
        elif name not in GRANTS:
            extra[name] = name_of(value) if kinds.get(name) == "path" and value else value
            try:
                encode_object(value)
            except TypeError:
                raise TypeError(f"an index can't hold {name}={given!r:.80}") from None
    return {
        "fields": options.fields,
        "extra": extra,
        "withheld": withheld,
        "partial": options.partial,
        "is_listed": options.listing is not None,
        "partitions": [list(partition) for partition in options.partitions],
        "schema": options.schema,
    }
