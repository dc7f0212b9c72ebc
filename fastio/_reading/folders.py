"""Which of the files in a folder, or of those that a glob matches, are its shards."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fastio import _formats
from fastio._base.failures import errors_in
from fastio._base.names import LFS_POINTER, NOTE_SUFFIXES, is_litter, is_paperwork, template
from fastio._codecs import compressions
from fastio._codecs.compressions import compression_of, without_suffix
from fastio._codecs.inflate import wrapper_of
from fastio._formats.base import Probe, probe_of
from fastio._formats.text import LINES_SUFFIXES, suffix_of
from fastio._reading.notes import Text, data_among, has_note_name, text_of
from fastio._storage import bulk, cache
from fastio._storage.local import source_of
from fastio._storage.source import Source
from fastio.errors import FormatError

# What is never data: code, documents, checksums and locks.
_is_harmless = re.compile(
    r"(?i).*\.(py[c]?|ipynb|sh|bat|pdf|html?|rst|tex|toml|cfg|ini|xml|out|err|crc|md5|sha\d*(sum)?|sig"
    r"|lock|done|dvc)|.*-lock|lock\.mdb|_.*|makefile|dockerfile|(md5|sha\d*)sums?|__pycache__"
).fullmatch
_is_picture = re.compile(r"(?i).*\.(png|jpe?g|gif|svg|webp)").fullmatch
_is_backup = re.compile(
    r"(?i)(.*?)(?:~|\.(?:bak|old|orig|tmp|part))|(.*?)(?: \(\d\)|(?: -)? copy)(\..*)"
).fullmatch


def naming(path: str) -> tuple[str, str]:
    """What files that are named alike have in common: a suffix, or else all but their digits."""
    stem, suffix = os.path.splitext(template(without_suffix(os.path.basename(path))).lower())
    return "" if suffix else stem, suffix


def is_no_data(name: str) -> bool:
    return name.startswith(".") or bool(is_litter(name) or is_paperwork(name))


def is_beside_shards(name: str) -> bool:
    """Whether a file of this name is passed over in a folder of shards."""
    return is_no_data(name) or name.lower().endswith(NOTE_SUFFIXES)


def may_hold_data(path: str) -> bool:
    """By its name and size alone."""
    source = source_of(path)
    name = without_suffix(source.name)
    if _is_harmless(name) or name.lower().endswith(NOTE_SUFFIXES):
        return False
    return not source.is_file() or source.size() > 0


class Sniffer:
    """Finds the format of files: any, or only the one that is `named`."""

    def __init__(self, named: str | None, extra: Mapping[str, Any]) -> None:
        self.named = named
        self.extra = extra
        self.unreadable: Exception | None = None  # the first file that could not be looked at

    def format_of(self, probe: Probe, any_format: bool = False) -> str | None:
        if probe.head.startswith(LFS_POINTER):
            return None
        candidates = _formats.NAMES if self.named is None or any_format else (self.named,)
        return next((name for name in candidates if _formats.load(name).sniff(probe)), None)

    def probe(self, path: str) -> Probe | None:
        try:
            return probe_of(source_of(path), self.extra)
        except (OSError, FormatError) as error:
            self.unreadable = self.unreadable or error
            return None

    def attempt(self, path: str, any_format: bool = False) -> str | None:
        probe = self.probe(path)
        return (
            self.format_of(probe, any_format) if probe and (probe.size or probe.is_folder) else None
        )

    def text(self, path: str) -> Text:
        probe = self.probe(path)
        return Text("unknown") if probe is None else text_of(probe)


class Sorting:
    """`shards` has each one's format, or None for one that can't be read but is named like them."""

    def __init__(self, paths: list[str], sniffer: Sniffer, with_subfolders: bool) -> None:
        self._sniffer = sniffer
        self._with_subfolders = with_subfolders
        self.doubts: list[str] = []
        candidates = [path for path in paths if not is_no_data(os.path.basename(path))]
        self._known: dict[str, str] = {}
        self._notes: set[str] = set()
        self._find_data(candidates)
        newer = self._drop_newer_formats()
        shards = self._with_those_named_alike([path for path in candidates if path not in newer])
        twins = self._twins(shards)
        self.shards = {path: self._known.get(path) for path in shards if path not in twins}
        self.passed_over = [path for path in paths if path not in self.shards]
        left = [path for path in candidates if path not in self.shards and path not in twins]
        self.unread = newer + [path for path in self._maybe_data(left) if path not in newer]
        self._note_backups()

    def _find_data(self, paths: list[str]) -> None:
        sniffer, known = self._sniffer, self._known
        beside = {path for path in paths if path.lower().endswith(NOTE_SUFFIXES)}
        known.update({p: found for p, found in self._formats_of(paths, beside).items() if found})
        for path, name in list(known.items()):
            is_lines = suffix_of(source_of(path)) in LINES_SUFFIXES
            is_suspect = has_note_name(path) or (
                not is_lines and _is_harmless(os.path.basename(path))
            )
            if is_suspect and _formats.load(name).is_text and sniffer.text(path).shape == "value":
                self._notes.add(path)
                if len(known) > 1 or not is_lines:
                    del known[path]
        if known:
            namings, templates = (
                set(map(naming, known)),
                {template(without_suffix(p)) for p in known},
            )
            for path in (path for path in paths if path in beside and naming(path) in namings):
                # such as p1.json beside p0.json.gz
                is_data = template(path) in templates or (
                    sniffer.text(path).has_objects and not has_note_name(path)
                )
                if not is_data:
                    self._notes.add(path)
                elif found := sniffer.attempt(path):
                    known[path] = found
            return
        formats = self._formats_of(paths, set(paths) - beside)
        known.update(
            {p: name for p, name in formats.items() if name and not _formats.load(name).is_text}
        )
        if not known:
            texts = {
                p: sniffer.text(p)
                for p, name in formats.items()
                if name or p.lower().endswith(".json")
            }
            others = [path for path in paths if path not in texts]
            has_others = any(
                p.lower().endswith(".csv") or may_hold_data(p)
                for p in others
                if p not in self._notes
            )
            data = data_among(texts, has_others)
            known.update({path: found for path in data if (found := formats[path])})
            self._notes.update(beside.difference(data))

    def _formats_of(self, paths: list[str], but: set[str]) -> dict[str, str | None]:
        chosen = [path for path in paths if path not in but]
        found = bulk.for_each(lambda k: self._sniffer.attempt(chosen[k]), chosen)
        return dict(zip(chosen, found, strict=True))

    def _drop_newer_formats(self) -> list[str]:
        formats = {name: _formats.load(name) for name in set(self._known.values())}
        oldest = min((format.generation for format in formats.values()), default=0)
        newer = [
            path
            for path, name in self._known.items()
            if formats[name].generation > oldest
            and formats[name].formerly(source_of(path)) not in formats
        ]
        for path in newer:
            del self._known[path]
        return newer

    def _with_those_named_alike(self, paths: list[str]) -> list[str]:
        """One that can't be read is kept, for opening it to say why."""
        namings = set(map(naming, self._known))
        compressible = all(_formats.load(name).may_be_compressed for name in self._known.values())

        def is_alike(path: str) -> bool:
            is_plain = compressible or without_suffix(path) == path
            if naming(path) not in namings or not is_plain or path in self._notes:
                return False
            return not (naming(path)[1] in NOTE_SUFFIXES and has_note_name(path))

        return [path for path in paths if path in self._known or is_alike(path)]

    def _twins(self, shards: list[str]) -> set[str]:
        """The compressed files that hold what another shard does."""
        firsts: dict[str, str] = {}
        twins = set()
        for path in sorted(shards, key=lambda path: without_suffix(path) != path):
            first = firsts.setdefault(without_suffix(path), path)
            if first == path:
                continue
            if _content_of(first) == _content_of(path):
                twins.add(path)
            else:
                self.doubts.append(
                    f"{first} and {path} are both read, since their content differs; if one is a"
                    " stale or partial copy of the other, leave it out with exclude="
                )
        return twins

    def _note_backups(self) -> None:
        for path in self.shards:
            match = _is_backup(path)
            if match and (original := "".join(filter(None, match.groups()))) in self.shards:
                self.doubts.append(
                    f"{path} is read as a shard, but looks like a copy of {original};"
                    " exclude= leaves it out"
                )

    def _maybe_data(self, paths: list[str]) -> Iterator[str]:
        if not self.shards:
            yield from (path for path in paths if path not in self._notes and may_hold_data(path))
            return
        stems = {_stem(path) for path in self.shards}
        templates, namings = set(map(template, stems)), set(map(naming, self.shards))
        names = {without_suffix(path) for path in self.shards}
        is_text = any(_formats.load(name).is_text for name in self._known.values())
        binary = {name for name in self._known.values() if not _formats.load(name).is_text}
        pictures = sum(1 for path in paths if _is_picture(path))
        verdicts: dict[tuple[str, bool], bool] = {}  # One look serves a whole series of files.
        for path in paths:
            source, is_sidecar = source_of(path), _stem(path) in stems
            if source.is_folder():
                if self._with_subfolders and _holds_files_named(source, namings):
                    yield path
            elif without_suffix(path) in names or (
                has_note_name(path) and template(_stem(path)) not in templates
            ):
                continue
            elif naming(path)[1] in NOTE_SUFFIXES:
                key = template(path), is_sidecar
                if key not in verdicts:
                    is_next_shard = (
                        template(_stem(path)) in templates
                        and not is_sidecar
                        and naming(path)[1] != ".idx"
                    )
                    is_next_shard |= not is_sidecar and self._sniffer.attempt(path) in binary
                    verdicts[key] = is_next_shard or (
                        (is_text or not is_sidecar) and self._sniffer.text(path).has_objects
                    )
                if verdicts[key] and not self._is_left_out_on_purpose(path):
                    yield path
            elif may_hold_data(path) and (pictures > 3 or not _is_picture(path)):
                yield from () if self._is_left_out_on_purpose(path) else [path]

    def _is_left_out_on_purpose(self, path: str) -> bool:
        named = self._sniffer.named
        return named is not None and self._sniffer.attempt(path, any_format=True) not in (
            None,
            named,
        )


def _stem(path: str) -> str:
    return os.path.splitext(without_suffix(path))[0]


def _holds_files_named(folder: Source, namings: set[tuple[str, str]]) -> bool:
    with contextlib.suppress(OSError):
        found = itertools.islice(folder.walk(bool, is_no_data), 100)
        return any(naming(name) in namings and not has_note_name(name) for name, _ in found)
    return False


def _content_of(path: str) -> tuple[int, int]:
    file = source_of(path).open("pread")
    head = file.read(0, min(file.size, 16))
    compression = None if without_suffix(path) == path else compression_of(head) or wrapper_of(head)
    with errors_in(path):
        return cache.checksum(
            file, "its contents", lambda: compressions.contents(file, compression)
        )
