"""Globs, braces and `exclude=`."""

from __future__ import annotations

import fnmatch
import glob
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence

from fastio._base.names import is_hidden
from fastio._storage.paths import absolute
from fastio._storage.remote.urls import is_url, is_web

_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
_MOST_SPELLINGS = 2**20


def expand_braces(text: str) -> list[str]:
    """What `{000..127}` and `{a,b}` stand for, as in a shell. A URL's query stays as it is."""
    path, mark, query = text.partition("?") if is_web(text) else (text, "", "")
    parts = _BRACES.split(path)
    choices = [_choices(part) if k % 2 else [part] for k, part in enumerate(parts)]
    if math.prod(map(len, choices)) > _MOST_SPELLINGS:
        raise ValueError(f"braces may stand for at most {_MOST_SPELLINGS:,} paths")
    return ["".join(chosen) + mark + query for chosen in itertools.product(*choices)]


def _choices(inside: str) -> list[str]:
    if "," in inside:
        return inside.split(",")
    ends = inside.split("..")
    first, last = map(int, ends)
    width = max(map(len, ends)) if any(end[0] == "0" and end[1:] for end in ends) else 1
    step = 1 if first <= last else -1
    return [f"{k:0{width}}" for k in range(first, last + step, step)[: _MOST_SPELLINGS + 1]]


class Exclusion:
    """Says which paths `exclude=` leaves out: those that match, or whose folder below `root` does.

    A pattern is tried on the name and on the path from `root`. One with a slash is also tried on
    the whole path, as it stands and as seen from the working folder.
    """

    def __init__(self, patterns: Sequence[str] = (), root: str = "") -> None:
        self._prefix = os.path.join(root, "")
        self._matchers = {pattern: _matcher(pattern) for pattern in patterns}
        self._used: set[str] = set()
        self._folders: dict[str, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._matchers)

    def __call__(self, path: str) -> bool:
        if not self._matchers or f"{path}/" == self._prefix or "/" not in path[1:]:
            return False
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self(folder)
        used = [
            pattern
            for pattern, match in self._matchers.items()
            if match(name)
            or match(path.removeprefix(self._prefix))
            or ("/" in pattern and match(path))
        ]
        self._used.update(used)
        return bool(used) or self._folders[folder]

    def is_hidden(self, name: str) -> bool:
        """For a walk. To exclude what it skips anyway is no mistake."""
        if is_hidden(name):
            self(self._prefix + name)
            return True
        return False

    def check_used(self) -> None:
        """A misspelt name would leave held-out data in."""
        for pattern in self._matchers:
            if pattern not in self._used and not glob.has_magic(pattern):
                raise ValueError(
                    f"exclude={pattern!r} matches no file or folder of the data in {self._prefix}"
                )


def _matcher(pattern: str) -> Callable[[str], object]:
    plain = pattern.rstrip("/")
    spellings = {plain, plain.replace("**/", "")}
    if "/" in pattern:
        spellings.add(plain if is_url(plain) else absolute(plain))
    either = (f"{fnmatch.translate(text)}|{re.escape(text)}" for text in sorted(spellings))
    return re.compile("|".join(either)).fullmatch
