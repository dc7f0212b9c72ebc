"""Finding the files that are the records, for record="file"."""

from __future__ import annotations

import os
from typing import Any

from fastio import _formats
from fastio._base.names import natural_key
from fastio._formats.listing import Listing
from fastio._reading.folders import is_no_data, may_hold_data, naming
from fastio._reading.search import Search
from fastio._storage.local import source_of
from fastio._storage.paths import common_folder
from fastio._storage.remote.urls import is_url


def list_record_files(search: Search, source: Any) -> Listing:
    """For record="file". The first few files of each naming speak for the rest."""
    files: list[tuple[str, int]] = []
    roots = []
    for where, matches in search.entries(source):
        found: list[tuple[str, int]] = []
        for entry in map(source_of, [where] if matches is None else matches):
            if not entry.is_folder():
                if matches is None or not is_no_data(entry.name):
                    found.append((entry.path, entry.size()))
                    roots.append(entry.parent.path)
            elif matches is None or "**" not in where:
                below = sorted(entry.walk(bool, is_no_data), key=lambda file: natural_key(file[0]))
                found += [(entry.child(name).path, size) for name, size in below]
                roots.append(entry.path)
        found = [file for file in found if not search.is_excluded(file[0])]
        is_named = matches is None and not source_of(where).is_folder()
        kept = _of_known_namings(search, [path for path, _ in found], is_named)
        if not kept and (search.unread or not search.exclude):
            raise search.nothing_in(where)
        files += [file for file in found if naming(file[0]) in kept]
    root = common_folder(roots)
    if any(map(is_url, roots)) and not is_url(root):
        raise ValueError("record='file' takes files of one bucket; fastio.concat joins more")
    start = len(os.path.join(root, ""))
    return Listing(source_of(root), ((path[start:], 0, size) for path, size in files))


def _of_known_namings(search: Search, paths: list[str], is_named: bool) -> set[tuple[str, str]]:
    by_naming: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        by_naming.setdefault(naming(path), []).append(path)
    kept = set()
    for key, alike in by_naming.items():
        name = next(filter(None, map(search.sniffer.attempt, alike[:8])), None)
        if name and (is_named or "file" in _formats.load(name).records):
            search.formats[alike[0]] = name
            kept.add(key)
        else:
            search.passed_over += alike
            search.unread += filter(may_hold_data, alike)
    return kept
