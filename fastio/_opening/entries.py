"""What `fastio.open` was given, as the paths that it names and that its globs match."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastio._base.names import is_hidden, natural_key
from fastio._formats.megatron import index_for_prefix
from fastio._storage import bulk
from fastio._storage.local import paths_matching, source_of
from fastio._storage.paths import common_folder
from fastio._storage.patterns import Exclusion
from fastio._storage.remote.session import Session
from fastio._storage.source import Source


class Entry(NamedTuple):
    """A path that was named, or a glob."""

    source: Source  # for a glob, the folder above its first wildcard
    pattern: str | None = None
    matches: Sequence[str] = ()  # relative to `source`, in natural order

    def leaves_suffix_open(self) -> bool:
        """Whether it stands for the paperwork beside the data too, as a folder and `*` do."""
        return self.pattern is None or self.pattern.endswith(("*", "?", "]", "/"))

    def outermost(self) -> list[str]:
        """The matches, but for folders that hold other matches, as those of `**` do."""
        above: set[str] = set()
        for folder in map(os.path.dirname, self.matches):
            while folder and folder not in above:
                above.add(folder)
                folder = os.path.dirname(folder)
        return [path for path in self.matches if path not in above]


def entries_of(
    texts: list[str], exclude: list[str], session: Session, takes_prefixes: bool
) -> tuple[list[Entry], Exclusion]:
    """Those that are not excluded, and what tells that of the files below them."""
    bulk.prepare(source_of(text, session) for text in texts)
    entries = [_entry(text, session, takes_prefixes) for text in texts]
    is_one_folder = len(entries) == 1 and entries[0].source.is_folder()
    tops = [e.source if e.pattern or is_one_folder else e.source.parent for e in entries]
    excluded = Exclusion(exclude, common_folder([top.path for top in tops]))
    kept = []
    for text, (source, pattern, matches) in zip(texts, entries, strict=True):
        if excluded(source.path):
            continue
        if not (matches if pattern else source.exists()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
        if excluded:
            matches = [path for path in matches if not excluded(source.child(path).path)]
        if matches or not pattern:
            kept.append(Entry(source, pattern, matches))
    return kept, excluded


def _entry(text: str, session: Session, takes_prefixes: bool) -> Entry:
    if not text:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), text)
    source = source_of(text, session)
    if source.is_file():
        return Entry(source)
    if source.exists() or not glob.has_magic(text):
        # Megatron makes a folder with its prefix's own name, for a cache. In a store, to look for
        # the index of every folder would take another round trip.
        is_plain = source.is_remote and source.is_folder() and "cache" not in source.subfolders()
        return Entry((takes_prefixes and not is_plain and index_for_prefix(source)) or source)
    found = paths_matching(text, session)
    fixed = source_of(re.split(r"[*?[]", text)[0] + "_", session).parent
    top = common_folder([fixed.path, *found])
    start, written = len(os.path.join(top, "")), text.split("/")

    def is_skipped(name: str) -> bool:  # A glob gives dot names only where it asks for them.
        return name[0] != "." and is_hidden(name) and name not in written

    matches = [path[start:] for path in found if path[start:]]
    matches = [path for path in matches if not any(map(is_skipped, path.split("/")))]
    return Entry(source_of(top, session), text, sorted(matches, key=natural_key))
