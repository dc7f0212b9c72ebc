"""Finding the shards that a path, a glob or a list names, and their one format."""

from __future__ import annotations

import errno
import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fastio import _formats
from fastio._base.failures import failure, unsupported
from fastio._base.names import is_litter, natural_key
from fastio._base.partitions import partition_of, values_in
from fastio._formats.base import probe_of
from fastio._reading.diagnosis import diagnose
from fastio._reading.folders import Sniffer, Sorting, is_no_data, may_hold_data, naming
from fastio._reading.notes import has_note_name
from fastio._storage import bulk
from fastio._storage.local import source_of, sources_matching
from fastio.errors import FormatError


class Group(NamedTuple):
    paths: list[str]
    whole: bool  # whether they are all that their folder holds


def _listing(folder: str) -> list[str]:
    return sorted((child.path for child in source_of(folder).children()), key=natural_key)


class Search:
    """Finds shards and their one format, without opening them."""

    def __init__(self, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]) -> None:
        self.named = named
        self.takes_all = named is not None and _formats.load(named).takes_whole_folder
        self.exclude = exclude
        self.sniffer = Sniffer(named, extra)
        self.formats: dict[str, str] = {}  # by path
        self.of_empty: str | None = None  # An empty file goes by its neighbours, if it has any.
        self.passed_over: list[str] = []
        self.unread: list[str] = []  # those of them that may be data
        self.doubts: list[str] = []
        self.partition_names: dict[str, None] = {}  # of Hive's folders, below what was named

    def is_excluded(self, path: str) -> bool:
        names = (os.path.basename(path), path, os.path.relpath(path)) if self.exclude else ()
        return any(
            name == pattern or fnmatch.fnmatchcase(name, pattern)
            for name in names
            for pattern in self.exclude
        )

    def entries(self, source: Any) -> Iterator[tuple[str, list[str] | None]]:
        """Each path that `source` names, or each glob with what it matches."""
        if not isinstance(source, str | bytes | os.PathLike):
            if not isinstance(source, Iterable) or hasattr(source, "read"):
                raise TypeError(f"expected a path, a glob or a list of paths, not {source!r}")
            for entry in source:
                yield from self.entries(os.fspath(entry))
            return
        text = os.fsdecode(source)
        path = source_of(text).path
        if text and source_of(text).exists():
            yield from [] if self.is_excluded(path) else [(path, None)]
            return
        matches = sorted((match.path for match in sources_matching(text)), key=natural_key)
        if not matches and not self.is_excluded(path):
            for name in _formats.NAMES if self.named is None else [self.named]:
                if (meant := _formats.load(name).completed(source_of(path))) is not None:
                    yield meant.path, None
                    return
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
        yield text, matches

    def groups(self, source: Any) -> list[Group]:
        groups = []
        bulk.prepare(source if isinstance(source, list) else [source])
        for where, matches in self.entries(source):
            if matches is not None:
                self._note_partitions(where, matches)
            found = self._path(where) if matches is None else self._matches(matches, "**" in where)
            if not any(group.paths for group in found) and (self.unread or not self.exclude):
                raise self.nothing_in(where)
            groups += found
        return groups

    def nothing_in(self, where: str) -> Exception:
        """Names the likeliest data, and what it is."""
        if self.sniffer.unreadable is not None:
            return self.sniffer.unreadable
        wanted = f"the format {self.named}" if self.named else "a known format"
        cause = f"there are no shards here in {wanted}"
        seen = self.unread or [
            path for path in self.passed_over if not is_no_data(os.path.basename(path))
        ]
        for path in sorted(seen, key=lambda path: has_note_name(path) or path.endswith(".json"))[
            :1
        ]:
            cause += f" ({path}: {self._explain(path)})"
        return unsupported(where, f"{cause}; format='files' reads any folder's files as bytes")

    def _explain(self, path: str) -> str:
        probe = probe_of(source_of(path), {})
        if name := self.sniffer.format_of(probe, any_format=True):
            is_note = _formats.load(name).is_text and self.named in (None, name)
            return (
                "it looks like a note; name it to read it all the same"
                if is_note
                else f"it is {name}"
            )
        if probe.is_folder:
            return "a glob with ** looks into folders, as does record='file'"
        return diagnose(probe) or "its format is unknown"

    def _path(self, path: str) -> list[Group]:
        probe = probe_of(source_of(path), self.sniffer.extra)
        taken = self.named and (not probe.is_folder or self.takes_all)
        name = self.named if taken else self.sniffer.format_of(probe)
        if name is None and probe.is_folder:
            return [Group(self._in_folder(path), True)]
        if name is None:
            known = (
                f"unknown format, or damaged at its start; fastio reads {', '.join(_formats.NAMES)}"
            )
            cause = diagnose(probe)
            raise unsupported(path, known if cause is None else f"unknown format: {cause}")
        if probe.size or probe.is_folder:
            self.formats[path] = name
        else:
            self.of_empty = name
        return [Group([path], False)]

    def _in_folder(self, folder: str) -> list[str]:
        paths = _listing(folder)
        names = set(map(os.path.basename, paths))
        if "_delta_log" in names and self.named is None:
            self.doubts.append(
                f"{folder} is a Delta table, whose log is not read, so rows that were deleted or"
                " rewritten may come too; list its current files, or accept that with format="
            )
        for name in _formats.NAMES if self.named is None else [self.named]:
            if listed := _formats.load(name).listed_in(source_of(folder), names):
                shards = [shard.path for shard in listed if not self.is_excluded(shard.path)]
                self.formats.update(dict.fromkeys(shards, name))
                self.passed_over += sorted(set(paths).difference(shards))
                return shards
        return self._shards_among(self._with_partitions(paths), with_subfolders=True)

    def _with_partitions(self, paths: list[str]) -> list[str]:
        """What Hive's folders hold takes their place, unless there is other data beside them."""
        folders = {
            p for p in paths if partition_of(os.path.basename(p)) and source_of(p).is_folder()
        }
        if not folders:
            return paths
        below, names = [], {}
        for folder in sorted(folders, key=natural_key):
            for name, _ in source_of(folder).walk(bool, lambda name: name.startswith(("_", "."))):
                below.append(os.path.join(folder, name))
                names.update(dict.fromkeys(values_in(f"{os.path.basename(folder)}/{name}")))
        beside = [path for path in paths if path not in folders]
        first = next(
            filter(None, (self.sniffer.attempt(p) for p in below if may_hold_data(p))), None
        )
        others = set(Sorting(beside, self.sniffer, False).shards.values())
        if first is None or not _formats.load(first).takes_partitions or others - {first}:
            return paths
        self.partition_names.update(names)
        return beside + sorted(below, key=natural_key)

    def _note_partitions(self, pattern: str, matches: list[str]) -> None:
        """Those that the pattern's own wildcards stand for."""
        fixed = len(os.path.dirname(source_of(re.split(r"[*?[]", pattern)[0] + "_").path))
        for path in matches:
            below = path[fixed:] + ("/" if "=" in os.path.basename(path) else "")
            self.partition_names.update(dict.fromkeys(values_in(below)))

    def _matches(self, matches: list[str], recursive: bool) -> list[Group]:
        matched = set(matches)
        if recursive:  # `**` goes into __MACOSX too.
            matches = [path for path in matches if not any(map(is_litter, path.split(os.sep)))]
        kept = set(self._shards_among(matches, with_subfolders=False))
        inner = {  # A recursive pattern has matched what the folders hold already.
            path: self._path(path)
            for path in matches
            if not (recursive or path in kept or self.is_excluded(path))
            and source_of(path).is_folder()
            and not is_litter(os.path.basename(path))
        }
        self.passed_over = [path for path in self.passed_over if path not in inner]
        self.unread = [
            path for path in self.unread if path not in matched or not source_of(path).is_folder()
        ]
        wanted = [p for p in matches if p in kept or any(g.paths for g in inner.get(p, ()))]
        groups: list[Group] = []
        for folder, run in itertools.groupby(wanted, lambda p: p in kept and os.path.dirname(p)):
            paths = list(run)
            if not folder:
                groups += [group for path in paths for group in inner[path]]
                continue
            namings = set(map(naming, paths))
            alike = [p for p in _listing(folder) if naming(p) in namings and p not in matched]
            groups.append(Group(paths, all(os.path.basename(p)[0] == "." for p in alike)))
        return groups

    def _shards_among(self, paths: list[str], with_subfolders: bool) -> list[str]:
        paths = [path for path in paths if not self.is_excluded(path)]
        if self.named and self.takes_all:  # Any file is data then, even an empty one or a README.
            paths = [
                p for p in paths if source_of(p).is_file() and not is_litter(os.path.basename(p))
            ]
            self.formats.update(dict.fromkeys(paths[:1], self.named))
            return paths
        sorting = Sorting(paths, self.sniffer, with_subfolders)
        self.formats.update({path: name for path, name in sorting.shards.items() if name})
        self.passed_over += sorting.passed_over
        self.unread += sorting.unread
        self.doubts += sorting.doubts
        return list(sorting.shards)

    def format(self) -> str | None:
        firsts = {name: path for path, name in reversed(self.formats.items())}
        if self.named is None and len(self.formats) > 1:
            firsts = self._as_formerly(firsts)
        if len(firsts) > 1:
            (one, here), (other, there) = list(reversed(firsts.items()))[:2]
            raise failure(
                FormatError,
                here,
                f"{there} is in another format",
                message=(
                    f"{here} is {one} but {there} is {other}; choose with format=, exclude="
                    " or a glob, or join them with fastio.concat"
                ),
            )
        return next(iter(firsts), self.of_empty)

    def _as_formerly(self, firsts: dict[str, str]) -> dict[str, str]:
        """Several files that an earlier release read as one dataset are still read so."""
        former = {
            _formats.load(name).formerly(source_of(path)) or name
            for path, name in self.formats.items()
        }
        if len(former) > 1 or former == firsts.keys():
            return firsts
        (older,) = former
        newer = next(name for name in firsts if name != older)
        self.doubts.append(
            f"{firsts[newer]} is read as {older}, like the files beside it, but alone it would"
            f" be {newer}, with other records; choose with format={newer!r} or format={older!r}"
        )
        return {older: firsts[newer]}
