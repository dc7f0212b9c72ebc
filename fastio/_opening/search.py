"""From folders and globs to the shards and their one format. docs/folders.md has the rule."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable

from fastio import _formats
from fastio._base.failures import failure, some_of, unsupported
from fastio._base.names import is_never_data, is_note, natural_key
from fastio._base.partitions import partitions_of, values_in
from fastio._formats.base import Options
from fastio._formats.listing import Listing
from fastio._opening import folders, manifests
from fastio._opening.class_folders import plan_classes
from fastio._opening.diagnosis import unknown_format
from fastio._opening.discovery import Found, Group, check_options
from fastio._opening.entries import Entry, entries_of
from fastio._opening.series import Series, by_series, by_suffix, several_series, split_suffix
from fastio._storage import bulk
from fastio._storage.paths import common_folder
from fastio._storage.remote.urls import is_url
from fastio._storage.source import Source
from fastio.errors import FormatError

Sizes = dict[str, int]  # of files, by relative path

# The formats whose shard may be a folder, and the file that such a folder has.
_FOLDER_FORMATS = {"lmdb": "data.mdb", "gzjson": "data.bin"}
_FETCHED_AT_ONCE = 128


def searched(texts: list[str], named: str | None, options: Options, patterns: list[str]) -> Found:
    """`patterns` are those of `exclude=`."""
    assert options.session is not None
    if named is not None:
        check_options(named, options)
    entries, exclusion = entries_of(texts, patterns, options.session, named in (None, "megatron"))
    options = options.changed(exclusion=exclusion)
    if entries and named == "files":
        roots, options = plan_classes(entries, options)
        return Found(named, options, [Group(roots, False)], [])
    search = Search(named, options)
    if options.extra.get("record") == "file":
        listing = search.record_files(entries)
        groups = [Group([listing.root], False)]
        options = options.changed(listing={listing.root.path: listing})
    else:
        groups = [group for entry in entries for group in search.groups(entry)]
    name = search.format()
    if name is None:
        raise ValueError(f"no shards are left to open in {some_of(texts) or 'an empty list'}")
    check_options(name, options)
    if _formats.load(name).takes_partitions and search.partition_names:
        paths = [source.path for group in groups for source in group.sources]
        partitions = partitions_of(search.partition_names, paths)
        options = options.changed(partitions=partitions)
    return Found(name, options, groups, search.seen)


class Search:
    """Finds shards and their one format, without opening them."""

    def __init__(self, named: str | None, options: Options) -> None:
        self._named, self._options, self._excluded = named, options, options.exclusion
        self._formats: dict[str, str] = {}  # each with the first shard that has it
        self.seen: list[str] = []  # every file that was considered
        self.partition_names: dict[str, None] = {}  # of Hive's folders, below what was named

    def groups(self, entry: Entry) -> list[Group]:
        found = self._matched(entry) if entry.pattern else self._at(entry.source)
        self._require(found, entry)
        return found

    def record_files(self, entries: list[Entry]) -> Listing:
        """For record="file", whose files need be no series."""
        files: list[tuple[str, int]] = []
        roots = set()
        for entry in entries:
            if entry.pattern is None and not entry.source.is_folder():
                entry = Entry(entry.source.parent, entry.source.name, [entry.source.name])
            top, sizes = entry.source, Sizes()
            for path in entry.outermost() if entry.pattern else [""]:
                source = top.child(path) if path else top
                roots.add((source if source.is_folder() else source.parent).path)
                below = self._walk(source) if source.is_folder() else {"": source.size()}
                sizes.update((f"{path}/{name}".strip("/"), size) for name, size in below.items())
            kinds = by_suffix(sizes)
            if entry.leaves_suffix_open():
                kinds = self._data_among(top, sizes, by_suffix)
                inner = {split_suffix(split_suffix(paths[0])[0])[1] for paths in kinds.values()}
                if len(kinds) > 1 and inner & kinds.keys() - {""}:  # as a.npy.part beside b.npy
                    raise several_series(top.path, list(kinds.values()), None)
            self._require(kinds, entry)
            kept = self._of_known_formats(top, kinds)
            files += [(top.child(path).path, sizes[path]) for path in kept]
        root = common_folder(list(roots))
        if any(map(is_url, roots)) and not is_url(root):
            raise ValueError("record='file' takes files of one bucket; fastio.concat joins more")
        start = len(os.path.join(root, ""))
        return Listing(self._options.source_of(root), ((p[start:], 0, n) for p, n in files))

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

    def _require(self, found: object, entry: Entry) -> None:
        if not (found or self._excluded):
            cause = f"there are no shards here in {self._named or 'a known format'}"
            others = f"; to read {some_of(self.seen)}, name it" if self.seen else ""
            raise unsupported(entry.pattern or entry.source.path, cause + others)

    def _at(self, source: Source) -> list[Group]:
        if source.is_folder() and not self._is_one_shard(source):
            return self._in_folder(source)
        self._note_format(source, self._named or folders.sniff(source, self._options))
        return [Group([source], False)]

    def _is_one_shard(self, folder: Source) -> bool:
        names = [name for name in _FOLDER_FORMATS if self._named in (None, name)]
        return folders.sniff(folder, self._options, names) is not None

    def _in_folder(self, folder: Source) -> list[Group]:
        if (replacement := manifests.replacement_of(folder)) is not None:
            folder = replacement
        sizes = self._walk(folder)
        if self._named in (None, "arrow") and (
            listed := manifests.apply(folder, sizes, self._options)
        ):
            self._note_format(folder, "arrow")
            return [Group(list(map(folder.child, listed)), False)]
        series = self._data_among(folder, sizes, by_series)
        looked_at = itertools.islice(series.values(), 32)
        formats = {self._named or folders.format_of(folder, p, self._options) for p in looked_at}
        if formats == {None}:
            raise unknown_format(folder.child(max(series.values(), key=len)[0]), folder)
        formats -= {"json"} if "jsonl" in formats else set()
        name = formats.pop() if len(formats) == 1 else None
        if len(series) > 1:
            raise several_series(folder.path, list(series.values()), name)
        paths = next(iter(series.values()), [])
        if paths:
            self._note_format(folder.child(paths[0]), name)
        return self._grouped(folder, paths, is_glob=False)

    def _is_marker(self, path: str) -> bool:
        return manifests.is_marker(path, self._options.partial)

    def _walk(self, folder: Source) -> Sizes:
        """The files below it that are neither hidden nor excluded, in natural order."""

        def is_skipped(name: str) -> bool:
            manifests.refuse_table_log(folder.path, name)
            return self._excluded.is_hidden(name)

        def is_wanted(path: str) -> bool:
            if self._excluded(whole := f"{folder.path}/{path}") or self._is_marker(whole):
                return False
            self.seen.append(whole)
            # Paperwork is left out here already, since it may be a link that leads nowhere.
            return not is_never_data(name := os.path.basename(path)) or name in manifests.NAMES

        return dict(sorted(folder.walk(is_wanted, is_skipped), key=lambda f: natural_key(f[0])))

    def _data_among(
        self, top: Source, sizes: Sizes, grouped: Callable[[Iterable[str]], Series]
    ) -> Series:
        """The series that are left without paperwork, notes, and other formats than one named."""
        shards = {
            folder
            for folder, name in map(os.path.split, sizes)
            if name in _FOLDER_FORMATS.values() and self._is_one_shard(top.child(folder))
        }
        kept: Sizes = {}
        for path, size in sizes.items():
            folder, name = os.path.split(path)
            if folder in shards:  # as an LMDB is, which takes the place of its files
                kept[folder] = kept.get(folder, 0) + size
            elif not is_never_data(name):
                kept[path] = size
        series = grouped(kept)
        # In a store, what is sniffed next comes together with what the first shards open by.
        first = (paths[:_FETCHED_AT_ONCE] for paths in itertools.islice(series.values(), 8))
        bulk.prepare(map(top.child, itertools.chain(*first)))
        if self._named is not None:
            series = folders.of_format(top, series, self._named, self._options)
        return folders.without_notes(top, series, kept, self._options)

    def _matched(self, entry: Entry) -> list[Group]:
        top, paths = entry.source, entry.outermost()
        inner = {path for path in paths if top.child(path).is_folder()}
        files = [p for p in paths if p not in inner and not self._is_marker(top.child(p).path)]
        self.seen += [top.child(path).path for path in files]
        if entry.leaves_suffix_open():  # Then it matches what lies beside the shards too.
            inner = {path for path in inner if not is_never_data(os.path.basename(path))}
            sizes = {path: top.child(path).size() for path in files}
            files = list(itertools.chain(*self._data_among(top, sizes, by_series).values()))
            if inner and all(map(is_note, files)):  # Beside folders, only JSON lines are records.
                files = [p for p in files if folders.sniff(top.child(p), self._options) == "jsonl"]
        bulk.prepare(map(top.child, files[:_FETCHED_AT_ONCE]))
        ordered = sorted([*self._of_known_formats(top, by_suffix(files)), *inner], key=natural_key)
        groups = []
        for is_folder, run in itertools.groupby(ordered, inner.__contains__):
            if not is_folder:
                groups += self._grouped(top, list(run), is_glob=True)
                continue
            for path in run:
                self.partition_names.update(dict.fromkeys(values_in(f"{path}/")))
                groups += self._at(top.child(path))
        return groups

    def _grouped(self, top: Source, paths: list[str], is_glob: bool) -> list[Group]:
        """The shards by their folders, each of which is checked for missing ones."""
        groups = []
        for within, run in itertools.groupby(folders.without_twins(top, paths), os.path.dirname):
            folder, names = top.child(within) if within else top, list(map(os.path.basename, run))
            self.partition_names.update(dict.fromkeys(values_in(f"{within}/")))
            is_whole = not is_glob or manifests.are_all_there(folder, names, self._excluded)
            if is_whole and not self._options.partial:
                manifests.check_counts(folder, names, self._excluded)
            groups.append(Group(list(map(folder.child, names)), is_whole))
        return groups

    def _of_known_formats(self, top: Source, kinds: Series) -> list[str]:
        """Their files in natural order, once each kind's format has been noted."""
        for paths in kinds.values():
            name = self._named or folders.format_of(top, paths, self._options)
            self._note_format(top.child(paths[0]), name)
        return sorted(itertools.chain(*kinds.values()), key=natural_key)

    def _note_format(self, source: Source, name: str | None) -> None:
        if name is None:
            raise unknown_format(source)
        self._formats.setdefault(name, source.path)
