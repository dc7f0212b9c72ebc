"""Paths, as the kernel reads them."""

from __future__ import annotations

import itertools
import os


def absolute(path: str) -> str:
    """Links keep their names, but `..` after one leads out of its target, which abspath ignores."""
    steps = path.split(os.sep)
    if os.pardir not in steps:
        return os.path.abspath(path)
    end = len(steps) - steps[::-1].index(os.pardir)
    folder = os.sep.join(steps[:end])
    if not os.path.isdir(folder):  # It leads nowhere, and using it must say so.
        return os.path.join(os.getcwd(), path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), *steps[end:]))


def common_folder(paths: list[str]) -> str:
    """As os.path.commonpath, which would spoil a URL's two slashes."""
    levels = zip(*(path.split("/") for path in paths), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared) or os.sep


def resolved(path: str) -> str:
    """With every link followed, for replacing the file itself."""
    path = absolute(path)
    return path if os.pardir in path.split(os.sep) else os.path.realpath(path)
