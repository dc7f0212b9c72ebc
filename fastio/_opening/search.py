"""From folders and globs to the shards and their one format. docs/folders.md has the rule."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import NamedTuple

from fastio import _formats
from fastio._base.failures import failure, some_of, unsupported
from fastio._base.names import is_never_data, is_note, natural_key
from fastio._base.partitions import values_in
from fastio._formats.base import Options, probe_of
from fastio._formats.listing import Listing
from fastio._opening import folders, manifests
from fastio._opening.diagnosis import diagnose
from fastio._opening.entries import Entry
from fastio._opening.series import by_series, by_suffix, series_of, several_series, split_suffix
from fastio._storage import bulk
from fastio._storage.paths import common_folder
from fastio._storage.remote.urls import is_url
from fastio._storage.source import Source
from fastio.errors import FormatError

Sizes = dict[str, int]  # of files, by relative path

# The formats whose shard may be a folder, and the file that such a folder has.
_FOLDER_FORMATS = {"lmdb": "data.mdb", "gzjson": "data.bin"}
_AT_ONCE = 128
_MANIFESTS = ("dataset_dict.json", "state.json")


class Group(NamedTuple):
    sources: list[Source]
    is_whole: bool  # whether they are all of their series that their folder holds


class Search:
    """Finds shards and their one format, without opening them."""

    def __init__(self, named: str | None, options: Options) -> None:
        self._named, self._options, self._excluded = named, options, options.exclusion
        self._formats: dict[str, str] = {}  # each with the first shard that has it
        self.passed_over: list[str] = []
        self.partition_names: dict[str, None] = {}  # of Hive's folders, below what was named

    def groups(self, entries: list[Entry]) -> list[Group]:
        groups = []
        for entry in entries:
            found = self._matched(entry) if entry.pattern else self._at(entry.source)
            if not found and not self._excluded:
                raise self._nothing_in(entry.pattern or entry.source.path)
            groups += found
        return groups

    def record_files(self, entries: list[Entry]) -> Listing:
        """For record="file", whose files need be no series."""
        files: list[tuple[str, int]] = []
        roots = set()
        for entry in entries:
            top = entry.source
            sizes: Sizes = {}
            if entry.pattern is None and not top.is_folder():
                top, entry = top.parent, Entry(top.parent, top.name, [top.name])
            for path in entry.outermost() if entry.pattern else [""]:
                source = top.child(path) if path else top
                is_folder = source.is_folder()
                roots.add((source if is_folder else source.parent).path)
                if is_folder:
                    sizes.update((os.path.join(path, p), n) for p, n in self._walk(source).items())
                else:
                    sizes[path] = source.size()
            kinds = by_suffix(sizes)
            if _leaves_suffix_open(entry):
                kinds = self._data_among(top, by_suffix(self._maybe_data(top, sizes)), sizes)
                for suffix, paths in kinds.items():  # such as a.npy.part beside b.npy
                    if split_suffix(split_suffix(paths[0])[0])[1] in kinds.keys() - {suffix, ""}:
                        raise several_series(top.path, list(kinds.values()), None)
            if not kinds and not self._excluded:
                raise self._nothing_in(entry.pattern or top.path)
            self._note_formats(top, kinds)
            kept = sorted(itertools.chain(*kinds.values()), key=natural_key)
            files += [(top.child(path).path, sizes[path]) for path in kept]
        root = common_folder(list(roots))
        if any(map(is_url, roots)) and not is_url(root):
            raise ValueError("record='file' takes files of one bucket; fastio.concat joins more")
        start = len(os.path.join(root, ""))
        return Listing(
            self._options.source_of(root), ((path[start:], 0, size) for path, size in files)
        )

    def format(self) -> str | None:
        firsts = self._formats
        if firsts.keys() == {"json", "jsonl"} and len(by_suffix(firsts.values())) == 1:
            return "jsonl"  # Among shards of lines, one line is a record.
        if len(firsts) > 1:
            (one, here), (other, there) = list(firsts.items())[:2]
            message = (
                f"{here} is {one} but {there} is {other}; choose with format=, exclude= or a glob,"
                " or join them with fastio.concat"
            )
            raise failure(FormatError, here, f"{there} is in another format", message=message)
        return next(iter(firsts), None)

    def _at(self, source: Source) -> list[Group]:
        if source.is_folder() and not self._is_one_shard(source):
            return self._in_folder(source)
        name = self._named or folders.sniff(source, self._options)
        if name is None:
            raise _unknown(source)
        self._formats.setdefault(name, source.path)
        return [Group([source], False)]

    def _is_one_shard(self, folder: Source) -> bool:
        names = tuple(name for name in _FOLDER_FORMATS if self._named in (None, name))
        return folders.sniff(folder, self._options, names) is not None

    def _in_folder(self, folder: Source) -> list[Group]:
        first_passed = len(self.passed_over)
        sizes = self._walk(folder)
        listed = self._by_manifests(folder, sizes, self.passed_over[first_passed:])
        if listed is not None:
            self._formats.setdefault("arrow", folder.path)
            return [Group(list(map(folder.child, listed)), False)] if listed else []
        series = self._data_among(folder, by_series(self._with_folder_shards(folder, sizes)), sizes)
        if len(series) > 1:
            looked_at = itertools.islice(series.values(), 32)
            formats = {folders.format_of(folder, paths, self._options) for paths in looked_at}
            if formats == {None}:
                raise _unknown(folder.child(max(series.values(), key=len)[0]), folder)
            formats -= {"json"} if "jsonl" in formats else set()
            one = formats.pop() if len(formats) == 1 else None
            raise several_series(folder.path, list(series.values()), one)
        self._note_formats(folder, series, is_searched=True)
        return self._grouped(folder, list(itertools.chain(*series.values())), is_glob=False)

    def _walk(self, folder: Source) -> Sizes:
        """The files below it that may be data, in natural order."""

        def is_skipped(name: str) -> bool:
            if manifests.is_table_log(name):
                raise manifests.table_refusal(folder.path, name)
            return self._excluded.is_hidden(name)

        def is_wanted(path: str) -> bool:
            is_excluded = self._excluded(f"{folder.path}/{path}")
            return not is_excluded and bool(self._maybe_data(folder, [path]))

        return dict(sorted(folder.walk(is_wanted, is_skipped), key=lambda f: natural_key(f[0])))

    def _maybe_data(self, top: Source, paths: Iterable[str]) -> list[str]:
        kept = []
        for path in paths:
            if is_never_data(os.path.basename(path)):
                self.passed_over.append(top.child(path).path)
            else:
                kept.append(path)
        return kept

    def _by_manifests(self, folder: Source, sizes: Sizes, passed: list[str]) -> list[str] | None:
        """The shards, if the folder lists its own. Those that a subfolder's omits leave `sizes`."""
        found = [os.path.split(path) for path in passed if os.path.basename(path) in _MANIFESTS]
        for path in sorted({path for path, _ in found}) if self._named in (None, "arrow") else ():
            inner = self._options.source_of(path)
            names = {child.name for child in inner.children()}
            listed = manifests.listed_shards(inner, names, self._excluded, self._options.partial)
            if listed is not None and path == folder.path:
                return listed
            for name in () if listed is None else names.difference(listed):
                sizes.pop(f"{path[len(folder.path) + 1 :]}/{name}", None)
        return None

    def _with_folder_shards(self, top: Source, sizes: Sizes) -> list[str]:
        """A subfolder that is one shard, as an LMDB is, takes the place of its files."""
        places = map(os.path.split, sizes)
        shards = {
            folder
            for folder, name in places
            if name in _FOLDER_FORMATS.values() and self._is_one_shard(top.child(folder))
        }
        paths: dict[str, None] = {}
        for path, nbytes in list(sizes.items()):
            if (folder := os.path.dirname(path)) in shards:
                path, sizes[folder] = folder, sizes.get(folder, 0) + nbytes
            paths[path] = None
        return list(paths)

    def _data_among(self, top: Source, series: folders.Series, sizes: Sizes) -> folders.Series:
        kept = series
        # In a store, what is sniffed next comes together with what the first shards open by.
        first = (paths[:_AT_ONCE] for paths in itertools.islice(series.values(), 8))
        bulk.prepare(map(top.child, itertools.chain(*first)))
        if self._named is not None:
            kept = folders.of_format(top, series, self._named, self._options)
        kept = folders.without_notes(top, kept, sizes, self._options)
        dropped = set(itertools.chain(*series.values())).difference(*kept.values())
        self.passed_over += [top.child(path).path for path in dropped]
        return kept

    def _matched(self, entry: Entry) -> list[Group]:
        top, paths = entry.source, entry.outermost()
        inner = {path for path in paths if top.child(path).is_folder()}
        files = [path for path in paths if path not in inner]
        if _leaves_suffix_open(entry):  # Then it matches what lies beside the shards too.
            inner = set(self._maybe_data(top, inner))
            sizes = {path: top.child(path).size() for path in self._maybe_data(top, files)}
            series = by_series(self._with_folder_shards(top, sizes))
            files = list(itertools.chain(*self._data_among(top, series, sizes).values()))
            if inner and all(is_note(path) for path in files):
                files = self._unless_notes(top, files)
        bulk.prepare(map(top.child, files[:_AT_ONCE]))
        self._note_formats(top, by_suffix(files))
        groups = []
        ordered = sorted([*files, *inner], key=natural_key)
        for is_folder, run in itertools.groupby(ordered, inner.__contains__):
            if is_folder:
                for path in run:
                    self.partition_names.update(dict.fromkeys(values_in(f"{path}/")))
                    groups += self._at(top.child(path))
            else:
                groups += self._grouped(top, list(run), is_glob=True)
        return groups

    def _unless_notes(self, top: Source, paths: list[str]) -> list[str]:
        """Of text that lies beside matched folders, only JSON lines are records."""
        kept = [p for p in paths if folders.sniff(top.child(p), self._options) == "jsonl"]
        self.passed_over += [top.child(path).path for path in paths if path not in kept]
        return kept

    def _grouped(self, top: Source, paths: list[str], is_glob: bool) -> list[Group]:
        """The shards by their folders, each of which is checked for missing ones."""
        groups = []
        kept = folders.without_twins(top, paths)
        self.passed_over += [top.child(path).path for path in set(paths).difference(kept)]
        for within, run in itertools.groupby(kept, os.path.dirname):
            folder, names = top.child(within) if within else top, list(map(os.path.basename, run))
            self.partition_names.update(dict.fromkeys(values_in(f"{within}/")))
            whole = not is_glob or self._is_whole(folder, names)
            if whole and not self._options.partial:
                manifests.check_counts(folder, names, self._excluded)
            groups.append(Group(list(map(folder.child, names)), whole))
        return groups

    def _is_whole(self, folder: Source, names: list[str]) -> bool:
        """Whether a glob has matched every file that the folder has of a counted series."""
        keys = {series_of(name) for name in names if manifests.counted(name)}
        stems = set(map(split_suffix, names))
        return bool(keys) and all(
            split_suffix(child.name) in stems or self._excluded(child.path)
            for child in folder.children()
            if series_of(child.name) in keys
        )

    def _note_formats(self, top: Source, series: folders.Series, is_searched: bool = False) -> None:
        for paths in series.values():
            name = self._named or folders.format_of(top, paths, self._options)
            if name is None:
                raise _unknown(top.child(paths[0]), top if is_searched else None)
            self._formats.setdefault(name, top.child(paths[0]).path)

    def _nothing_in(self, where: str) -> FormatError:
        wanted = f"the format {self._named}" if self._named else "a known format"
        cause = f"there are no shards here in {wanted}"
        if self.passed_over:
            cause += f"; {some_of(self.passed_over)} can be read only by name, or as its own format"
        return unsupported(where, cause)


def _unknown(source: Source, searched: Source | None = None) -> FormatError:
    cause = diagnose(probe_of(source, {})) or (
        f"it may be damaged at its start; fastio reads {', '.join(_formats.NAMES)}"
    )
    if searched is None:
        return unsupported(source.path, f"unknown format: {cause}")
    return unsupported(
        searched.path,
        f"there are no shards here in a known format ({source.path}: {cause});"
        " format='files' reads any folder's files as bytes",
    )


def _leaves_suffix_open(entry: Entry) -> bool:
    return entry.pattern is None or entry.pattern.endswith(("*", "?", "]", "/"))
