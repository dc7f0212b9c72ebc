"""Paths, as the kernel reads them."""

from __future__ import annotations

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


def resolved(path: str) -> str:
    """With every link followed, for replacing the file itself."""
    path = absolute(path)
    return path if os.pardir in path.split(os.sep) else os.path.realpath(path)
