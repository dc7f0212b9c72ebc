"""From what the user names to a format and its open shards."""

from __future__ import annotations

import errno
import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastio import _formats
from fastio._base.failures import unsupported
from fastio._formats.base import HEAD_BYTES, Options, Probe, Shard
from fastio._storage.local import source_of, sources_matching
from fastio.errors import FormatError

_NOTES = re.compile(r"(?i)\..*|_SUCCESS|(readme|licen[cs]e|notice|changelog)(\.\w+)?")
# What people keep beside their shards. Such a file is data only where nothing else is.
_SIDECARS = (".json", ".txt", ".md", ".csv", ".yaml", ".yml", ".log", ".idx", ".index")


class _Group(NamedTuple):
    paths: list[str]
    whole: bool  # whether they are all that their folder holds


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def is_beside_shards(name: str) -> bool:
    """Whether a file of this name is passed over in a folder of shards."""
    return bool(_NOTES.fullmatch(name)) or name.lower().endswith(_SIDECARS)


def _listing(folder: str) -> list[str]:
    return sorted((child.path for child in source_of(folder).children()), key=natural_key)


def _naming(path: str) -> tuple[str, str]:
    """What files that are named alike have in common: a suffix, or else all but their digits."""
    stem, suffix = os.path.splitext(re.sub(r"[0-9]+", "0", os.path.basename(path)))
    return "" if suffix else stem, suffix


class _Search:
    """Finds shards and their one format, without opening them."""

    def __init__(self, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]) -> None:
        self.named = named
        self.takes_all = named is not None and _formats.load(named).takes_whole_folder
        self.extra = extra
        self.exclude = exclude
        self.found: dict[str, str] = {}  # each format seen, and a path that is in it
        self.of_empty: str | None = None  # An empty file goes by its neighbours, if it has any.
        self.unreadable: Exception | None = None

    def is_excluded(self, path: str) -> bool:
        names = (os.path.basename(path), path, os.path.relpath(path)) if self.exclude else ()
        return any(
            name == pattern or fnmatch.fnmatchcase(name, pattern)
            for name in names
            for pattern in self.exclude
        )

    def groups(self, source: Any) -> list[_Group]:
        if not isinstance(source, str | bytes | os.PathLike):
            if not isinstance(source, Iterable) or hasattr(source, "read"):
                raise TypeError(f"expected a path, a glob or a list of paths, not {source!r}")
            return [group for entry in source for group in self.groups(os.fspath(entry))]
        text = os.fsdecode(source)
        path = source_of(text).path
        if text and source_of(text).exists():
            return [] if self.is_excluded(path) else self._required(self._path(path), path)
        matches = sorted((match.path for match in sources_matching(text)), key=natural_key)
        if not matches and not self.is_excluded(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
        return self._required(self._matches(matches, recursive="**" in text), text)

    def _required(self, groups: list[_Group], where: str) -> list[_Group]:
        if not (self.exclude or any(group.paths for group in groups)):
            wanted = f"the format {self.named}" if self.named else "a known format"
            raise self.unreadable or unsupported(
                where,
                f"there are no shards here in {wanted};"
                " format='files' reads any folder's files as bytes",
            )
        return groups

    def _path(self, path: str) -> list[_Group]:
        probe = self._probe(path)
        taken = self.named and (not probe.is_folder or self.takes_all)
        name = self.named if taken else self._sniff(probe)
        if name is None and probe.is_folder:
            return [_Group(self._shards_among(_listing(path)), True)]
        if name is None:
            known = ", ".join(_formats.NAMES)
            raise unsupported(
                path, f"unknown format, or damaged at its start; fastio reads {known}"
            )
        if probe.size or probe.is_folder:
            self.found.setdefault(name, path)
        else:
            self.of_empty = name
        return [_Group([path], False)]

    def _matches(self, matches: list[str], recursive: bool) -> list[_Group]:
        kept, matched = set(self._shards_among(matches)), set(matches)
        inner = {  # A recursive pattern has matched what the folders hold already.
            path: self._path(path)
            for path in matches
            if not (recursive or path in kept or self.is_excluded(path))
            and source_of(path).is_folder()
        }
        wanted = [p for p in matches if p in kept or any(g.paths for g in inner.get(p, ()))]
        groups: list[_Group] = []
        for folder, run in itertools.groupby(wanted, lambda p: p in kept and os.path.dirname(p)):
            paths = list(run)
            if not folder:
                groups += [group for path in paths for group in inner[path]]
                continue
            namings = set(map(_naming, paths))
            alike = [p for p in _listing(folder) if _naming(p) in namings and p not in matched]
            groups.append(_Group(paths, all(os.path.basename(p)[0] == "." for p in alike)))
        return groups

    def _shards_among(self, paths: list[str]) -> list[str]:
        if self.named and self.takes_all:  # Any file is data then, even an empty one or a README.
            paths = [p for p in paths if source_of(p).is_file() and not self.is_excluded(p)]
            if paths:
                self.found.setdefault(self.named, paths[0])
            return paths
        paths = [
            path
            for path in paths
            if not _NOTES.fullmatch(os.path.basename(path)) and not self.is_excluded(path)
        ]
        known: dict[str, str] = {}
        for sidecars in (False, True):
            tried = [] if known else [p for p in paths if p.lower().endswith(_SIDECARS) == sidecars]
            known.update({path: name for path in tried if (name := self._try(path))})
        for path, name in known.items():
            self.found.setdefault(name, path)
        # One that can't be read but is named like the others is kept, for opening it to say why.
        namings = set(map(_naming, known))
        return [path for path in paths if path in known or _naming(path) in namings]

    def _probe(self, path: str) -> Probe:
        source = source_of(path)
        if source.is_folder():
            return Probe(source, True, 0, b"", self.extra)
        file = source.open("pread")
        return Probe(source, False, file.size, file.read(0, min(file.size, HEAD_BYTES)), self.extra)

    def _sniff(self, probe: Probe) -> str | None:
        candidates = _formats.NAMES if self.named is None else (self.named,)
        return next((name for name in candidates if _formats.load(name).sniff(probe)), None)

    def _try(self, path: str) -> str | None:
        try:
            probe = self._probe(path)
        except (OSError, FormatError) as error:
            self.unreadable = self.unreadable or error
            return None
        return self._sniff(probe) if probe.size or probe.is_folder else None

    def format(self) -> str | None:
        if len(self.found) > 1:
            (one, here), (other, there) = list(self.found.items())[:2]
            raise FormatError(
                f"{here} is {one} but {there} is {other}; choose with format=, exclude= or a glob,"
                " or join them with fastio.concat"
            )
        return next(iter(self.found), self.of_empty)


def list_paths(
    source: Any, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]
) -> tuple[str | None, list[str]]:
    """The format and the files that `open_shards` would open."""
    search = _Search(named, extra, exclude)
    paths = [path for group in search.groups(source) for path in group.paths]
    return search.format(), paths


def open_shards(
    source: Any, named: str | None, options: Options, exclude: Sequence[str]
) -> tuple[str, list[Shard]]:
    search = _Search(named, options.extra, exclude)
    groups = search.groups(source)
    name = search.format()
    if name is None:
        raise ValueError(f"no shards are left to open in {source!r}")
    format = _formats.load(name)
    offered = [option.name for option in format.options]
    for option in options.extra.keys() - set(offered):
        raise ValueError(
            f"{name} has no option {option!r}; its options are: {', '.join(offered) or 'none'}"
        )
    shards: list[Shard] = []
    for paths, whole in groups:
        opened = [format.open(source_of(path), options) for path in paths]
        shards += format.arrange(opened, options, search.is_excluded) if whole else opened
    format.compare(shards)
    return name, shards
