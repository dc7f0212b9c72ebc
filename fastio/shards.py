"""From what the user names to a format and its open shards."""

from __future__ import annotations

import errno
import fnmatch
import glob
import os
import re
import stat
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fastio import formats
from fastio._core import Source
from fastio.errors import FormatError
from fastio.formats.base import HEAD_BYTES, Options, Probe, Shard

# What people keep beside their shards. Such a file is data only where nothing else is.
_NOTES = re.compile(r"(?i)[._].*|(readme|license|licence|notice|changelog)\b.*")
_SIDECARS = (".json", ".txt", ".md", ".csv", ".yaml", ".yml", ".log", ".idx", ".index")


def natural_key(path: str) -> tuple[list[Any], str]:
    """Sorts `2` before `10`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def _probe(path: str, extra: Mapping[str, Any]) -> Probe:
    if stat.S_ISDIR(os.stat(path).st_mode):
        return Probe(path, True, 0, b"", extra)
    source = Source(path, "pread")
    return Probe(path, False, source.size, source.read(0, min(source.size, HEAD_BYTES)), extra)


def _sniff(probe: Probe, named: str | None) -> str | None:
    candidates = formats.NAMES if named is None else (named,)
    return next((name for name in candidates if formats.load(name).sniff(probe)), None)


def _is_named_like(path: str, patterns: set[tuple[str, str]]) -> bool:
    stem, suffix = _pattern(path)
    return any(suffix == other[1] and (suffix or stem == other[0]) for other in patterns)


def _pattern(path: str) -> tuple[str, str]:
    return os.path.splitext(re.sub(r"[0-9]+", "0", os.path.basename(path)))


class _Search:
    """Finds shards and their one format, without opening them."""

    def __init__(self, named: str | None, extra: Mapping[str, Any], exclude: Sequence[str]) -> None:
        self.named = named
        self.extra = extra
        self.exclude = exclude
        self.found: dict[str, str] = {}  # each format seen, and a path that is in it

    def is_excluded(self, path: str) -> bool:
        names = (os.path.basename(path), path, os.path.relpath(path)) if self.exclude else ()
        return any(
            name == pattern or fnmatch.fnmatchcase(name, pattern)
            for name in names
            for pattern in self.exclude
        )

    def groups(self, source: Any) -> list[tuple[list[str], bool]]:
        """Runs of shards, each with whether it is all that its folder holds."""
        if not isinstance(source, str | bytes | os.PathLike):
            if not isinstance(source, Iterable):
                raise TypeError(f"expected a path, a glob or a list of paths, not {source!r}")
            return [group for entry in source for group in self.groups(os.fspath(entry))]
        text = os.fsdecode(source)
        if os.path.lexists(text) or not re.search(r"[*?[]", text):
            return self._path(os.path.abspath(text)) if text else self._missing(text)
        matches = sorted(map(os.path.abspath, glob.glob(text, recursive=True)), key=natural_key)
        if not matches:
            return self._missing(text, "No file matches the pattern")
        if "**" in text:  # It lists the folders as well as what they hold.
            matches = [path for path in matches if not os.path.isdir(path)]
        if any(map(os.path.isdir, matches)):
            return [group for path in matches for group in self._path(path)]
        folders: dict[str, list[str]] = {}
        for path in self._shards_among(matches, text):
            folders.setdefault(os.path.dirname(path), []).append(path)
        matched = set(matches)
        return [
            (paths, self._is_all_of(folder, paths, matched)) for folder, paths in folders.items()
        ]

    def _missing(self, text: str, why: str = os.strerror(errno.ENOENT)) -> Any:
        raise FileNotFoundError(errno.ENOENT, why, text)

    def _is_all_of(self, folder: str, paths: list[str], matched: set[str]) -> bool:
        patterns = set(map(_pattern, paths))
        listed = (os.path.join(folder, name) for name in os.listdir(folder))
        return all(path in matched for path in listed if _pattern(path) in patterns)

    def _path(self, path: str) -> list[tuple[list[str], bool]]:
        if self.is_excluded(path):
            return []
        probe = _probe(path, self.extra)
        whole = self.named and getattr(formats.load(self.named), "WHOLE_FOLDER", False)
        name = (
            self.named if self.named and (whole or not probe.is_dir) else _sniff(probe, self.named)
        )
        if name is not None:
            if probe.size or probe.is_dir or name == "fio":
                self.found.setdefault(name, path)
            else:  # An empty file takes the format of its neighbours, if it has any.
                self.empty_format = name
            return [([path], False)]
        if not probe.is_dir:
            known = ", ".join(formats.NAMES)
            raise FormatError(
                f"{path}: unknown format, or damaged at its start; fastio reads {known}"
            )
        entries = sorted((os.path.join(path, name) for name in os.listdir(path)), key=natural_key)
        return [(self._shards_among(entries, path), True)]

    empty_format: str | None = None

    def _shards_among(self, paths: list[str], where: str) -> list[str]:
        paths = [
            path
            for path in paths
            if not _NOTES.fullmatch(os.path.basename(path)) and not self.is_excluded(path)
        ]
        sniffed: dict[str, str | None] = {}
        for sidecars in (False, True):
            for path in paths:
                if path.lower().endswith(_SIDECARS) == sidecars:
                    sniffed[path] = self._try(path)
            if any(sniffed.values()):
                break
        known = {path: name for path, name in sniffed.items() if name is not None}
        if not known and not (paths or self.exclude):
            raise FormatError(f"{where}: there are no shards here")
        if not known and paths:
            wanted = f"the format {self.named}" if self.named else "a known format"
            raise FormatError(
                f"{where}: no file here is in {wanted}"
                f" ({os.path.basename(paths[0])} is not); format='files' reads any files as bytes"
            )
        for path, name in known.items():
            self.found.setdefault(name, path)
        # One that can't be read but is named like the others is kept, for opening it to say why.
        patterns = set(map(_pattern, known))
        return [
            path
            for path in paths
            if path in known
            or (_is_named_like(path, patterns) and not _is_plain_folder(path, known))
        ]

    def _try(self, path: str) -> str | None:
        try:
            probe = _probe(path, self.extra)
        except (OSError, FormatError):
            return None
        if not (probe.size or probe.is_dir):
            return None
        return _sniff(probe, self.named)

    def format(self, source: Any) -> str:
        if len(self.found) > 1:
            (one, here), (other, there) = list(self.found.items())[:2]
            raise FormatError(
                f"{here} is {one} but {there} is {other}; choose with format=, exclude= or a glob,"
                " or join them with fastio.concat"
            )
        name = next(iter(self.found), self.empty_format)
        if name is None:
            raise ValueError(f"no shards are left to open in {source!r}")
        return name


def _is_plain_folder(path: str, known: Mapping[str, str]) -> bool:
    return os.path.isdir(path) and _pattern(path) not in map(_pattern, known)


def open_shards(
    source: Any, named: str | None, options: Options, exclude: Sequence[str]
) -> tuple[str, list[Shard]]:
    if named is not None:
        formats.load(named)
    search = _Search(named, options.extra, exclude)
    groups = search.groups(source)
    name = search.format(source)
    module = formats.load(name)
    for option in options.extra.keys() - set(module.OPTIONS):
        offered = ", ".join(module.OPTIONS) or "none"
        raise ValueError(f"{name} has no option {option!r}; its options are: {offered}")
    arrange: Callable[..., list[Shard]] | None = getattr(module, "arrange", None)
    shards: list[Shard] = []
    for paths, whole in groups:
        opened = [module.open_shard(path, options) for path in paths]
        shards += arrange(opened, options, search.is_excluded) if whole and arrange else opened
    if not shards:
        raise ValueError(f"no shards are left to open in {source!r}")
    return name, shards


def equal_shards(paths: Sequence[str], counts: Sequence[int], stacklevel: int = 2) -> int:
    """How many shards to keep so that all are as long as the first: all, or all but the last."""
    for k, count in enumerate(counts):
        if count == counts[0]:
            continue
        if k < len(counts) - 1 or count > counts[0]:
            raise ValueError(
                f"{paths[k]} has {count:,} rows but {paths[0]} has {counts[0]:,};"
                " only the last shard may be shorter"
            )
        warnings.warn(
            f"dropping the last shard, {paths[k]}: it has {count} rows and the others {counts[0]}",
            stacklevel=stacklevel + 1,
        )
        return k
    return len(counts)
