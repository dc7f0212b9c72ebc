"""Packages that are imported on first use, which may be in a loader's thread."""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
from types import ModuleType

_LONGEST_WAIT_SECONDS = 60

# A child that is forked in the middle of another thread's import would wait for that import for
# ever. So a fork waits for the threads that are importing, and new imports wait for the fork.
_importing: list[int] = []
_forking: set[int] = set()
_imported: set[str] = set()


def _before_fork() -> None:
    me, deadline = threading.get_ident(), time.monotonic() + _LONGEST_WAIT_SECONDS
    _forking.add(me)
    while set(_importing) - {me} and time.monotonic() < deadline:
        time.sleep(0.002)


def _in_child() -> None:
    _forking.clear()
    _importing[:] = [thread for thread in _importing if thread == threading.get_ident()]


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _forking.discard(threading.get_ident()),
    after_in_child=_in_child,
)


def imported(module: str) -> ModuleType:
    if module in _imported and (found := sys.modules.get(module)) is not None:
        return found
    me = threading.get_ident()
    is_outermost = me not in _importing
    _importing.append(me)
    try:
        while is_outermost and _forking - {me}:
            _importing.remove(me)
            try:
                time.sleep(0.002)
            finally:
                _importing.append(me)
        found = importlib.import_module(module)
    finally:
        _importing.remove(me)
    _imported.add(module)
    return found


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import `module`, or say which package `purpose` needs."""
    try:
        return imported(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        raise ModuleNotFoundError(
            f"{purpose} needs the package {package}: pip install {package}", name=error.name
        ) from error
